"""A run of TRW-S: passes that raise the bound, and between them the moves that turn messages into a good labeling."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.passing.layouts import LayOut, laid_out, layout_memory
from solvers.algorithms.passing.network import edge_work, site_network
from solvers.algorithms.passing.rows import highest_degree
from solvers.algorithms.passing.sweeper import Sweeper
from solvers.algorithms.patience import FREE_WORK, WORTHWHILE_PACE, Patience
from solvers.algorithms.replacing import take_if_lower, try_constant
from solvers.engine.extras import EdgeMessages
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.errors import Refusal
from solvers.model.model import Model, starts_of
from solvers.model.traits import cost_range
from solvers.runtime.jit import F64, I32
from solvers.runtime.work import MILLISECOND, SECOND

# The cuts with proposals may take this many bytes, or this share of what a cut of the whole model would. A proposal
# that differs at more sites, as the first ones can, is taken whole or patch by patch.
_CUT_BYTES, _CUT_SHARE = 8 << 20, 0.125
# Up to this work for a pass, a model is small: all its moves cost little beside Python's own time.
_SMALL_PASS = MILLISECOND
# A small model is decoded in every iteration at first, and now and then once that seldom brings anything new.
_ALWAYS_DECODE, _DECODE_EVERY = 24, 6
# Between two decodings, a large model's passes get this many times the geometric mean of a decoding's work and the
# run's. Such a mean balances the work of all the decodings against how late the last one comes.
_DECODING_WAIT = 0.4
# To improve on a labeling from another method, messages need about this many iterations.
_CATCHING_UP = 16
# After shifting borders gained less for its work than the passes do, they get this many times its work.
_WAIT_AFTER_LOSS = 4
# How far `_shift_borders` looks, in turn. Short shifts mend a border that is off by a site or two, and long ones remove
# thin regions. They roughly double, so that a few in a row can make up any distance.
_SHIFTS = (2, -2, 5, -5, 1, -1, 11, -11)
# With more labels, one site's messages can take long enough to overrun a time limit.
_MANY_LABELS = 1000


def reweighting_memory(model: Model) -> int:
    return moves_memory(model) + layout_memory(model)


def moves_memory(model: Model) -> int:
    """The labeling, a proposal and their flags, and a cut between the two."""
    return 14 * model.sites + _cut_bytes(model)


def _cut_bytes(model: Model) -> int:
    return int(min(cut_memory(model), max(_CUT_BYTES, _CUT_SHARE * cut_memory(model))))


class Reweighting:
    """It holds the messages and the labeling, so `steps` can be called again, in this run or with `run` replaced."""

    def __init__(self, model: Model, run: Run, lay_out: LayOut = laid_out) -> None:
        run.memory.check(reweighting_memory(model), "trws")
        run.reserve(moves_memory(model), "trws")
        self.model, self.run, self.best = model, run, Incumbent(model, run)
        self.network: Sweeper | None = None
        self.bound: float | None = None
        self.patience = Patience(model)
        self._lay_out = lay_out
        self._shifts = itertools.cycle(itertools.product(_SHIFTS, range(len(model.shape))))
        self._degree = 2 * model.edge_count / model.sites
        self._work = 0.0  # of all iterations, with the one under way
        self._pass_work = 0.0  # of their passes alone
        self._next_decoding = self._next_shift = 0.0  # in `_pass_work`
        self._in_vain = 0  # decodings in a row that were not worth their work
        self._may_refine, self._overtaken = True, False

    def steps(self, enough: Callable[[Patience], bool]) -> Steps:
        if self.network is None:
            yield self._progress(0, 0, False)
            self._start()
        for row in itertools.count(1):
            decode = self._decoding_is_due()
            changed = self._iterate(decode)
            refine = self._needs_float64()
            # What the last passes have found is read before the end, unless there is little hope in that.
            may_end = decode or self._is_small or self._in_vain > 0 or self._overtaken
            final = may_end and enough(self.patience) and not refine
            yield self._progress(row, changed, final)
            if final:
                return
            if refine:
                self._may_refine = False
                with suppress(Refusal):
                    self.network = site_network(self.model, self.run, like=self.network)

    def overtaken(self) -> None:
        """Tells it that another method has improved `best`, so that the labelings of the next passes will not."""
        self._overtaken = True
        self.patience.overtaken(self.best.energy)
        if self.network:
            self._next_decoding = self._next_shift = self._pass_work + 2 * _CATCHING_UP * self.network.work

    def _start(self) -> None:
        model, run = self.model, self.run
        if self.best.energy == math.inf:
            try_constant(self.best)
        if model.labels > _MANY_LABELS and highest_degree(model) * edge_work(model) > SECOND * run.seconds_left / 2:
            self.best.sweep()
            raise Stopped("seconds")
        self.network = self._lay_out(model, run)
        # Laying a model out, and the first look at its costs, take about as long as this many passes.
        self.patience.work = 4 * self.network.work
        self._next_shift = 10 * self.network.work
        if self._overtaken:
            self.overtaken()

    @property
    def _is_small(self) -> bool:
        return self.network is not None and self.network.work <= _SMALL_PASS

    def _decoding_is_due(self) -> bool:
        iteration = self.patience.iterations + 1
        if self.run.iterations_left(2) == 1:
            return True
        if self._is_small and not self._overtaken:
            return iteration <= _ALWAYS_DECODE or iteration % _DECODE_EVERY == 0
        return self.network is not None and self._pass_work + 2 * self.network.work >= self._next_decoding

    def _iterate(self, decode: bool) -> int:
        """A forward and a backward pass, and the moves that are due. Returns how many sites changed."""
        network, started = self.network, self._work
        assert network is not None
        self._work += 2 * network.work
        self._pass_work += 2 * network.work
        energy = self.best.energy
        # Each pass smears borders in its own direction, so the mix of both labelings is far better than either.
        # Only a large model's very first pass is too far off to be worth a cut.
        both = decode and (self._is_small or self.patience.iterations > 0)
        network.sweep(self.run, forward=True, decode=both)
        changed = self._decode() if both else 0
        bound = network.sweep(self.run, forward=False, decode=decode)
        pace = math.inf if self.bound is None else (bound - self.bound) / (2 * network.work)
        self.bound = bound if self.bound is None else max(bound, self.bound)
        if decode:
            changed += self._decode()
            self._plan_decoding(energy - self.best.energy, self._work - started - 2 * network.work)
        if decode and len(self.model.offsets) > 1 and self._pass_work > self._next_shift:
            before, energy = self._work, self.best.energy
            changed += self._shift_borders()
            work = self._work - before
            gaining = self.best.energy < energy - max(pace, 0.0) * work
            self._next_shift = self._pass_work + (0 if gaining else _WAIT_AFTER_LOSS * work)
        self.patience.note(self.best.energy, bound + network.slack, self._work - started)
        return changed

    def _plan_decoding(self, gain: float, work: float) -> None:
        excess = self.best.energy - cost_range(self.model).floor
        self._in_vain = self._in_vain + 1 if gain < WORTHWHILE_PACE * work * excess else 0
        self._overtaken = False
        wait = _DECODING_WAIT * math.sqrt(work * self._work) * (1 + self._in_vain)
        self._next_decoding = self._pass_work + wait

    def _decode(self) -> int:
        """Improves the labeling by what the last pass has chosen."""
        best, network = self.best, self.network
        assert network is not None
        if not self._is_small:
            network.polish(self.run)
        proposal = network.labeling()
        differing = self._count_differences(proposal)
        self._work += network.work
        too_many = self._too_many(differing)
        if too_many or self.patience.iterations == 0:
            self._work += self.model.sites * (6 + 3 * self._degree)
            if take_if_lower(best, proposal):
                if not self._is_small:
                    # Polishing has done what a sweep of every site would.
                    best.stale[:] = 0
                return differing
        self._work += differing * (60 + 40 * self._degree)
        return (best.take_patches(proposal) if too_many else best.take_best_mix(proposal)) + best.sweep()

    def _shift_borders(self) -> int:
        """Offers each site of a grid the label of one nearby. Where the bound is loose, messages misplace borders."""
        distance, axis = next(self._shifts)
        shifted = np.roll(self.best.labeling.reshape(self.model.shape), distance, axis).reshape(-1)
        differing = self._count_differences(shifted)
        # Pruning leaves about a third of them to the cut.
        if self._too_many(differing // 3):
            return 0
        self._work += self.model.sites * 10 + differing * (30 + 25 * self._degree)
        return self.best.take_best_mix(shifted, prune=True)

    def _count_differences(self, proposal: I32) -> int:
        self._work += 8 * self.model.sites
        return int(np.count_nonzero(proposal != self.best.labeling))

    def _too_many(self, differing: int) -> bool:
        # A cut of part of a grid lists its arcs, which takes twice the memory for each site.
        whole, allowed = cut_memory(self.model), _cut_bytes(self.model)
        return allowed < whole and 2 * whole * differing > allowed * self.model.sites

    def _needs_float64(self) -> bool:
        """Whether rounding is all that is left of the gap, or all that stands between the run and its target."""
        network, patience = self.network, self.patience
        assert network is not None
        if not self._may_refine or network.arrays()[0].dtype == np.float64:
            return False
        if self.run.stop.has_target and patience.stalled:
            return patience.gap < network.resolution
        # Without a target, a proof is worth a few slow iterations only on a model that is quick anyway.
        return patience.gap < 0.02 * network.slack and (self.run.stop.has_target or self._refining_is_quick)

    @property
    def _refining_is_quick(self) -> bool:
        # Laying the model out again and two iterations take about as long as six passes.
        return 6 * self.model.edge_count * edge_work(self.model) <= FREE_WORK

    def _progress(self, row: int, changed: int, final: bool) -> Progress:
        progress = self.best.progress(row, changed, final, self.bound)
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
