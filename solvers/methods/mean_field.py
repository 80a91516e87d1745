"""Mean-field inference, the solver of dense CRFs (Krähenbühl and Koltun 2011).

Each site holds a distribution Q over its labels, at first proportional to exp(−unary costs). An iteration sets all of
them at once to exp(−unary costs − the expected cost of the site's pairs under the others' Q), normalised. Q
approximates the marginals, with too much confidence, and the labeling is each site's most probable label.
"""

import itertools
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from solvers.algorithms.mean_field import MeanFieldState, mean_field_memory
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver, option
from solvers.model.dense.term import DENSE
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import Model
from solvers.runtime.jit import I32

DEFAULT_ITERATIONS = 10
# Up to this many unary costs, every row of the trace gets the filters' energy, although that doubles the time.
_FEW_ENTRIES = 4096


@dataclass(frozen=True)
class MeanField(Solver):
    name = "mean_field"
    summary = "Mean-field inference: the solver for dense CRFs, with approximate marginals."
    guarantee = "None: the result says `approximate`."
    takes = PAIRWISE_MODELS | {DENSE}
    provides = frozenset({"marginals"})
    takes_huge_costs = True

    tolerance: float = option(1e-4, "Converged once no probability changes by more than this.", ge=0)

    def memory(self, model: Model, run: Run) -> int:
        return mean_field_memory(model) + (8 * model.entries if run.include else 0)

    def steps(self, model: Model, run: Run) -> Steps:
        yield from self.steps_from(MeanFieldState(model, run), run)

    def steps_from(self, state: MeanFieldState, run: Run) -> Steps:
        """Goes on from the state's Q, and leaves the last Q in it."""
        if not state.feasible:
            yield Progress(0, math.inf, None, lower_bound=math.inf, final=True)
            return
        model, most = state.model, DEFAULT_ITERATIONS if run.stop.iterations is None else run.stop.iterations
        has_kernels = DENSE in model.kinds
        always_filters = model.entries <= _FEW_ENTRIES or run.stop.energy is not None

        labeling = state.labeling()
        try:
            energy = state.energy(labeling, run) if always_filters or not most or not has_kernels else None
            if most:
                state.send(run)
        except Stopped:
            # There was no time to build the filters, and so nothing is known of the dense term.
            yield _progress(state, 0, labeling, state.local_energy(labeling))
            raise
        yield _progress(state, 0, labeling, state.rough_energy(labeling) if energy is None else energy)

        for iteration in itertools.count(1):
            started = time.perf_counter()
            if iteration > 1:
                state.send(run)
            state.update()
            labeling, settled = state.labeling(), state.change <= self.tolerance
            # The last iteration must leave time for the energy, which takes about as long as another.
            out_of_time = run.seconds_left < 2 * (time.perf_counter() - started)
            is_last = settled or out_of_time or iteration == most
            energy = state.rough_energy(labeling) if has_kernels else state.local_energy(labeling)
            if has_kernels and (is_last or always_filters):
                # Should the run have to stop meanwhile, the rough energy stands, and the driver finds out for itself.
                with suppress(Stopped):
                    energy = state.energy(labeling, run)
            yield _progress(state, iteration, labeling, energy, settled)
            if is_last:
                raise Stopped("seconds" if iteration < most else "iterations")


def _progress(state: MeanFieldState, iteration: int, labeling: I32, energy: float, final: bool = False) -> Progress:
    return Progress(
        iteration,
        energy,
        labeling,
        details={"largest_change": state.change} if iteration else None,
        final=final,
        # A labeling that an edge forbids gives way to the last one that was allowed.
        definitive=energy < math.inf,
        approximate=True,
        extras=lambda: {"marginals": state.marginals()},
    )
