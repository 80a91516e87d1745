"""Sequential tree-reweighted message passing (Kolmogorov 2006).

An iteration is a forward and a backward pass of messages, which raise a lower bound that never falls. Each pass also
reads off a labeling, and a minimum cut takes from it whatever improves the best one so far. An iteration costs
O(edges · labels) for named potentials and O(edges · labels²) for tables. Grids run 16 sites to a vector in float32,
from messages found on coarser grids, and move to float64 only when rounding is all that is left of the gap.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.passing.grid import suits_lanes, warm_network
from solvers.algorithms.passing.network import Network, site_network
from solvers.algorithms.patience import Patience
from solvers.engine.extras import EdgeMessages
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.errors import Refusal
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import Model, starts_of
from solvers.runtime.jit import F64, I32

# Reading off a labeling costs as much as a pass, and late in a run it seldom brings anything new.
_ALWAYS_DECODE = 24
_SETTLING = 3
_SHIFTS = (2, -2, 5, -5, 1, -1, 11, -11)


@dataclass(frozen=True)
class Trws(Solver):
    name = "trws"
    summary = "Sequential tree-reweighted message passing."
    guarantee = "A lower bound that never falls. On most pictures the labeling comes within a fraction of a percent."
    takes = PAIRWISE_MODELS
    provides = frozenset({"messages"})

    def memory(self, model: Model, run: Run) -> int:
        return cut_memory(model) // 2 + (48 * model.edge_count * model.labels if run.include else 0)

    def steps(self, model: Model, run: Run) -> Steps:
        insists = run.stop.has_target or run.stop.iterations is not None
        return Reweighting(model, run).steps(lambda patience: not insists and (patience.stalled or patience.exhausted))


class Reweighting:
    """A run of TRW-S, whose labeling and messages later stages can go on from."""

    def __init__(self, model: Model, run: Run) -> None:
        self.model, self.run, self.best = model, run, Incumbent(model, run)
        self.network: Network | None = None
        self.bound: float | None = None
        self._shifts = itertools.cycle(itertools.product(_SHIFTS, range(len(model.shape))))

    def steps(self, enough: Callable[[Patience], bool]) -> Steps:
        model, run = self.model, self.run
        yield self._progress(0, 0, False)
        self.network = network = warm_network(model, run) if suits_lanes(model) else site_network(model, run)
        patience, may_refine = Patience(model, network.work), network.width > 1
        for iteration in itertools.count(1):
            decode = iteration <= _ALWAYS_DECODE or iteration % 6 == 0
            changed = 0
            for forward in (True, False):
                bound = network.sweep(run, forward, decode)
                changed += self._improve(network.labeling(), iteration == 1) if decode else 0
            if decode and len(model.offsets) > 1 and iteration > _SETTLING and iteration % 2 == 0:
                changed += self._shift_borders()
            self.bound = bound if self.bound is None else max(bound, self.bound)
            patience.note(self.best.energy, bound + network.slack)
            # Rounding is all that is left of the gap, or all that stands between the run and its target.
            refine = may_refine and patience.gap < network.slack * (
                1 if patience.stalled and run.stop.has_target else 0.02
            )
            final = enough(patience) and not refine
            yield self._progress(iteration, changed, final)
            if final:
                return
            if refine:
                may_refine = False
                with suppress(Refusal):
                    self.network = network = site_network(model, run, like=network)

    def _improve(self, proposal: I32, first: bool) -> int:
        if first:
            # The first labelings differ almost everywhere, and nearly always for the better.
            rival = Incumbent(self.model, self.run, proposal)
            if rival.energy < self.best.energy:
                changed, self.best = int(np.count_nonzero(proposal != self.best.labeling)), rival
                return changed
        return self.best.take_best_mix(proposal) + self.best.sweep()

    def _shift_borders(self) -> int:
        """Offers each site of a grid the label of one nearby. Where the bound is loose, messages misplace borders."""
        distance, axis = next(self._shifts)
        shifted = np.roll(self.best.labeling.reshape(self.model.shape), distance, axis).reshape(-1)
        return self.best.take_best_mix(shifted, prune=True)

    def _progress(self, iteration: int, changed: int, final: bool) -> Progress:
        progress = self.best.progress(iteration, changed, final, self.bound)
        progress.extras = lambda: {"messages": self.messages(Run())} if self.network else {}
        return progress

    def beliefs(self) -> F64:
        """Each site's costs plus all the messages that it receives, flat like the costs. It takes two more passes."""
        assert self.network is not None
        return self.network.beliefs(Run())

    def messages(self, run: Run) -> EdgeMessages:
        """Both messages of each edge. It takes two more passes."""
        model, network = self.model, self.network
        assert network is not None
        ends, earlier = model.edge_list().ends, network.earlier_ends()
        edges, counts = np.arange(len(ends)), model.label_counts[ends.T]
        starts = starts_of(counts.reshape(-1))
        both = np.empty(starts[-1])
        for forward, side in ((True, 1 - earlier), (False, earlier)):
            network.sweep(run, forward)
            network.copy_messages(ends[edges, side], both, starts[side * len(ends) + edges])
        return EdgeMessages(ends, both[: starts[len(ends)]], both[starts[len(ends)] :])
