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

import numpy as np

from solvers.algorithms.mean_field import MeanFieldState, mean_field_memory
from solvers.engine.progress import Log, Progress, Steps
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

    tolerance: float = option(1e-4, "Converged once no label changes, nor its probability by more than this.", ge=0)

    def memory(self, model: Model, run: Run) -> int:
        return mean_field_memory(model) + (8 * model.entries if run.include else 0)

    def steps(self, model: Model, run: Run) -> Steps:
        yield from self.steps_from(MeanFieldState(model, run), run, keep_beliefs=bool(run.include))

    def steps_from(self, state: MeanFieldState, run: Run, keep_beliefs: bool = True) -> Steps:
        """Goes on from the state's Q. With `keep_beliefs`, it leaves the last Q there."""
        if not state.feasible:
            yield Progress(0, math.inf, None, lower_bound=math.inf, final=True)
            return
        most = DEFAULT_ITERATIONS if run.stop.iterations is None else run.stop.iterations
        # Otherwise only the last energy is worked out in full, and the others are rough.
        always_full = DENSE not in state.model.kinds or state.model.entries <= _FEW_ENTRIES
        always_full = always_full or run.stop.energy is not None or most == 0

        labeling, energy = state.labeling(), None
        try:
            if always_full:
                energy = state.energy(labeling, run)
            if most:
                state.send(run)
        except Stopped:
            # If there was no time for the filters, nothing is known of the dense term.
            yield _progress(state, 0, labeling, state.local_energy(labeling) if energy is None else energy)
            raise
        if energy is not None:
            yield _progress(state, 0, labeling, energy)

        for iteration in itertools.count(1):
            started = time.perf_counter()
            if iteration > 1:
                state.send(run)
            state.update()
            former, labeling = labeling, state.labeling()
            changed = int(np.count_nonzero(labeling != former))
            settled = state.change <= self.tolerance and not changed
            # The last iteration must leave time for the energy, which takes about as long as another.
            is_last = settled or iteration == most or run.seconds_left < 2 * (time.perf_counter() - started)
            if is_last:
                state.rest(keep_beliefs)
            energy = _energy(state, labeling, run, in_full=always_full or is_last)
            progress = _progress(state, iteration, labeling, energy, changed)
            progress.final = settled
            if iteration == 1 and not always_full:
                # The first update has also found the rough energy of the start.
                rows = [[state.former_rough_energy(former), 0], [energy, changed]]
                progress.log = Log(("energy", "changed"), np.array(rows))
            yield progress
            if settled:
                return
            if is_last:
                raise Stopped("seconds" if iteration < most else "iterations")


def _energy(state: MeanFieldState, labeling: I32, run: Run, in_full: bool) -> float:
    if in_full:
        # Should the run have to stop meanwhile, the rough energy stands, and the driver finds out for itself.
        with suppress(Stopped):
            return state.energy(labeling, run)
    return state.rough_energy(labeling)


def _progress(state: MeanFieldState, iteration: int, labeling: I32, energy: float, changed: int = 0) -> Progress:
    return Progress(
        iteration,
        energy,
        labeling,
        details={"changed": changed},
        # A labeling that an edge forbids gives way to the last one that was allowed.
        definitive=energy < math.inf,
        approximate=True,
        extras=lambda: {"marginals": state.marginals()},
    )
