"""TRW-S and expansion moves in turns, with the work going to whichever is gaining.

Messages carry evidence a few sites further in each iteration. Where smoothing is weak that is far enough, and TRW-S
closes the gap at a fraction of the work of a cut. Where it is strong, regions are wide and TRW-S crawls, while a cut
moves a whole region at once. Only TRW-S gives a bound, so it always has a turn.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress

from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.expansions import Expansions, expansions_memory, is_metric
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.passing.reweighting import Reweighting, moves_memory, reweighting_memory
from solvers.algorithms.passing.units import edge_range, typical_unary
from solvers.algorithms.patience import NEGLIGIBLE_GAIN, WORTHWHILE_PACE, Patience
from solvers.algorithms.replacing import frugal_start
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.engine.stages import stage
from solvers.errors import Refusal
from solvers.kernels.terms import TABLE
from solvers.model.model import Model
from solvers.model.traits import cost_range, is_potts

# Expansion goes first where a site's Potts edges together outweigh its evidence this many times for each label. Below
# that, TRW-S is the quicker to the same energy in the sweep benchmark. With a linear potential it is so for longer.
_STRONG_SMOOTHING = 7.5
# From this many times on, whatever the labels, TRW-S often hands over to expansion.
_MEDIUM_SMOOTHING = 6.0
# After a turn of expansion, TRW-S gets at least this share of its work, to raise the bound and perhaps do better.
_OWED_TO_PASSING = 0.2
# What offering a label to a site is expected to cost, for each of its cliques, once the labeling is good.
_OFFER_WORK = 12
# TRW-S is crawling if, given the work of two cycles of expansion, it would still leave this share of the excess open.
_CRAWLING_GAP = 0.008
# With a gap of this share of the excess, the labeling of TRW-S is mostly noise, and expansion does better from scratch.
_FAR_OFF_GAP = 0.3
# The share of the gap that a cycle is expected to win, after what the bound is still expected to rise.
_EXPECTED_GAIN = 0.3
# With a cut of more bytes, the first turn of expansion is the last, so that the messages need not be held beside it.
# One cycle then takes about the default time limit anyway.
_LARGEST_CUT_BESIDE_MESSAGES = 256 << 20
# Fewer iterations tell little about how fast the gap falls.
_LEAST_WATCHED = 4


def smooths(model: Model) -> bool:
    """Whether every edge is cheapest when its sites agree, and forbids nothing. Expansion moves then do well."""
    edges, pairwise = edge_range(model), model.terms.pairwise
    if edges.repels or edges.forbids or len(pairwise.table_starts):
        return False
    return pairwise.kind != TABLE or bool((model.shared_costs[:: model.labels + 1] == edges.low).all())


def _smoothing_exceeds(model: Model, times: float) -> bool:
    """Whether it has attracting Potts edges, and a site's together outweigh its evidence more than this many times."""
    if not is_potts(model) or not is_metric(model):
        return False
    edges = edge_range(model)
    return 2 * model.edge_count / model.sites * edges.strong * edges.spread > times * typical_unary(model).spread


def expansion_is_likely(model: Model) -> bool:
    return _smoothing_exceeds(model, _MEDIUM_SMOOTHING)


def _expansion_goes_first(model: Model) -> bool:
    return _smoothing_exceeds(model, _STRONG_SMOOTHING * max(4, model.labels))


def _worthwhile_share(work: float) -> float:
    """Of the excess, for a cycle of expansion that takes this much work."""
    return max(NEGLIGIBLE_GAIN, WORTHWHILE_PACE * work)


def _expansion_memory(model: Model, keeps_flows: bool) -> int:
    """With a labeling of its own."""
    return expansions_memory(model, keeps_flows) + 5 * model.sites


def _keeps_flows(model: Model, available: int) -> bool:
    return _expansion_memory(model, keeps_flows=True) <= available


def turns_memory(model: Model, run: Run) -> int:
    """Expansion counts where it goes first, and fits. A later turn takes only what memory is to spare."""
    available = run.memory.available - moves_memory(model)
    expansion = _expansion_memory(model, _keeps_flows(model, available)) if _expansion_goes_first(model) else 0
    return max(reweighting_memory(model), moves_memory(model) + expansion if expansion <= available else 0)


class Turns:
    """`enough` says when TRW-S has no more to give. Unless it `keeps_messages`, they make room for a last turn."""

    def __init__(self, passing: Reweighting, enough: Callable[[Patience], bool], keeps_messages: bool) -> None:
        self._keeps_messages = keeps_messages
        self._passing, self._enough, self._model, self._run = passing, enough, passing.model, passing.run
        self._cycle_work = _OFFER_WORK * self._model.labels * (self._model.sites + 2 * self._model.edge_count)
        self._expanded: float | None = None  # the energy that expansion last left
        self._owed = 0.0  # the work that TRW-S is to reach before it ends

    def steps(self) -> Steps:
        passing, run = self._passing, self._run
        if _expansion_goes_first(self._model):
            yield from stage("expansion", self._expand(from_scratch=True), run)
        while True:
            yield from stage("trws", passing.steps(lambda _: self._passing_is_done() or self._hands_over()), run)
            if not self._hands_over():
                return
            is_done, is_huge = self._passing_is_done(), cut_memory(self._model) > _LARGEST_CUT_BESIDE_MESSAGES
            from_scratch = not is_done and self._is_far_off()
            is_last = is_done or (is_huge and not self._keeps_messages)
            if is_last and not self._keeps_messages:
                passing.network = None
            yield from stage("expansion", self._expand(from_scratch, is_last), run)
            if is_last:
                return

    def _passing_is_done(self) -> bool:
        patience = self._passing.patience
        return self._enough(patience) and (patience.work >= self._owed or patience.stalled or patience.good)

    def _hands_over(self) -> bool:
        """Whether expansion should have the next turn."""
        model, patience = self._model, self._passing.patience
        if not smooths(model) or _expansion_memory(model, keeps_flows=False) > self._run.memory.available:
            return False
        if patience.iterations < _LEAST_WATCHED or patience.gap == math.inf:
            return False
        worthwhile = _worthwhile_share(self._cycle_work) * patience.excess
        if self._expanded is not None:
            # What TRW-S has found since may open the way for about as much again.
            return self._passing_is_done() and self._expanded - self._passing.best.energy > 2 * worthwhile
        if self._passing_is_done():
            return _EXPECTED_GAIN * (patience.gap - patience.raised) > worthwhile
        doublings = math.log2(1 + 2 * self._cycle_work / patience.work)
        return bool(patience.gap * patience.decay**doublings > _CRAWLING_GAP * patience.excess + worthwhile)

    def _is_far_off(self) -> bool:
        """Whether the labeling is still too poor to be a good start for expansion."""
        patience = self._passing.patience
        is_raw = self._expanded is None and self._run.initial is None
        return is_raw and expansion_is_likely(self._model) and patience.gap > _FAR_OFF_GAP * patience.excess

    def _expand(self, from_scratch: bool, is_last: bool = False) -> Steps:
        """A last turn seldom has a second cycle, so it keeps no flows. Without the memory for it, a turn passes."""
        passing, run = self._passing, self._run
        keeps_flows = not is_last and _keeps_flows(self._model, run.memory.available)
        with suppress(Refusal), run.memory.holding(_expansion_memory(self._model, keeps_flows), "expansion"):
            work = yield from _expansions(passing.best, keeps_flows, from_scratch)
            passing.overtaken()
            self._owed = passing.patience.work + _OWED_TO_PASSING * work
        self._expanded = passing.best.energy


def _expansions(best: Incumbent, keeps_flows: bool, from_scratch: bool) -> Generator[Progress, None, int]:
    """Until no move is left, or another cycle of labels is not worth its work. Returns the work of all."""
    labels, floor = best.model.labels, cost_range(best.model).floor
    yield best.progress(0, 0)
    # Its start may be far worse than the best labeling, which must not be lost if the run ends early.
    worker = frugal_start(best.model, best.run) if from_scratch else best
    # From scratch the sites hold label 0, so that one comes last.
    moves, first = Expansions(worker, keeps_flows), int(from_scratch)
    cycle = deque([(worker.energy, 0)], maxlen=labels + 1)
    for row in itertools.count(1):
        changed = moves.expand((first + row - 1) % labels)
        if worker.energy < best.energy:
            best.become(worker)
        yield best.progress(row, changed)
        cycle.append((worker.energy, moves.work))
        gain, work = cycle[0][0] - worker.energy, moves.work - cycle[0][1]
        # From scratch, no other method will make up for an early end, however long a cycle takes.
        worthwhile = NEGLIGIBLE_GAIN if from_scratch else _worthwhile_share(work)
        if moves.settled or (row >= labels and gain <= worthwhile * (worker.energy - floor)):
            break
    return moves.work
