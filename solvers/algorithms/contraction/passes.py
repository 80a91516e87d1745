"""Running a schedule: from the leaves to the roots, back out, and down to labelings."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from solvers.algorithms.contraction.trees import ORDINARY, SUMMED_FIRST, TERM_WORK, TreeSchedule
from solvers.algorithms.ranking import ranked
from solvers.engine.extras import Ranking
from solvers.engine.run import Run
from solvers.kernels.choices import Detours
from solvers.kernels.exact.descent import AXIS_FIELDS, descend, draw_labels
from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.exact.node_tables import FLOOR, FLOOR_BITS, LOGS, MASSES, MINIMA, NodeTables, load_leaves
from solvers.kernels.exact.products import PACKED_ENTRIES, multiply
from solvers.kernels.exact.rotations import STEP_WORK, Rows
from solvers.kernels.exact.tiles import Tiling, empty_tiling
from solvers.model.model import NO_F64, Array, spans, starts_of
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.work import CHUNK

# A product of more work than this is shared among the threads, in parts of about half as much or more. Less would lose
# the gain to waking a thread.
_SHARED_WORK = 300_000
# A product is cut into this many parts if they are not too small, which evens out the threads' shares.
_PARTS = 8
# A result that is at most this large, of sums at least this long, has too few tiles to share: its sums are cut.
_SMALL_RESULT, _LONG_SUM = 65_536, 1024
# The share of the total mass that raising entries to the floor may add, as a power of two.
_TOLERATED_BITS = -45
# The work of loading one entry, and of weighing one choice.
_LOAD_WORK, _CHOICE_WORK = 8, 4
# Samples are sorted before a decision with more choices than this, so that equal ones share the weighing.
_MANY_CHOICES = 64
# Samples go down the tree in batches whose labels stay in cache.
_SAMPLE_BATCH = 256
# Entries are scanned in pieces that stay in the second-level cache.
_SCANNED_ENTRIES = 100_000
_JOIN: dict[int, np.ufunc] = {MINIMA: np.minimum, MASSES: np.add}


def pass_memory(schedule: TreeSchedule, both_ways: bool) -> float:
    """Bytes for the tables, a decision's choices on two threads, the sums that are cut, and the lists of products."""
    tree = schedule.tree
    choices = (tree.terms[schedule.steps] / tree.sizes[schedule.steps]).max()
    cut_sums = _PARTS * min(_SMALL_RESULT, tree.sizes.max())
    return float(8 * (schedule.entries(both_ways) + 2 * choices + cut_sums) + 200 * len(tree.sizes))


def _runs(work: F64, apart: Array) -> Iterator[tuple[int, int]]:
    """Ranges of about a chunk of work each. An item that is `apart` gets one to itself."""
    if not apart.any() and work.sum() <= CHUNK:
        return iter([(0, len(work))])
    chunks = np.cumsum(work) // CHUNK
    breaks = np.flatnonzero((chunks[1:] != chunks[:-1]) | apart[1:] | apart[:-1]) + 1
    return pairwise([0, *breaks.tolist(), len(work)])


class Contraction:
    """The tables of one schedule. Each `inward` overwrites them, so one set serves every ring and every slice."""

    def __init__(self, graph: FactorGraph, schedule: TreeSchedule, both_ways: bool, run: Run) -> None:
        self._graph, self._schedule, self._tree, self._run = graph, schedule, schedule.tree, run
        tree, steps, nodes = schedule.tree, schedule.steps, len(schedule.tree.sizes)
        children = tree.children[steps]
        swapped = tree.sizes[children[:, 0]] < tree.sizes[children[:, 1]]
        self._larger, self._smaller = np.where(swapped, children[:, ::-1].T, children.T)
        # The outside of a step's larger child takes that child's place, as nothing reads the child after that.
        sizes = np.concatenate([tree.sizes, np.zeros(nodes)]).astype(np.int64)
        sizes[nodes + schedule.roots] = 1
        sizes[nodes + self._smaller] = both_ways * sizes[self._smaller]
        starts = starts_of(sizes)
        starts[nodes + self._larger] = starts[self._larger]
        self._tables = NodeTables(np.empty(starts[-1]), starts, np.empty(2 * nodes), np.empty(2 * nodes))
        self._step_work, self._ring = schedule.step_work, MINIMA
        self._spare_scratch: list[tuple[Tiling, F64]] = []
        self._held = np.zeros(len(tree.counts) - 1, np.int32)

    def inward(self, ring: int, held: I32) -> float:
        """The lowest energy, or -ln Z, with the sliced sites at their labels in `held`. It is 0 for the others.

        Steps of the group `SUMMED_FIRST` sum, whatever the ring.
        """
        tree, tables, steps, roots = self._tree, self._tables, self._schedule.steps, self._schedule.roots
        self._ring, self._held = ring, held
        minima = np.empty(len(tree.sizes) - len(steps))
        for start, stop in _runs(_LOAD_WORK * tree.sizes[: len(minima)], np.zeros(len(minima), bool)):
            self._run.check()
            load_leaves(self._graph, tree, tables, held, ring, minima, start, stop)
        if minima.max() == math.inf:
            return math.inf
        self._multiply_all(np.stack([self._larger, self._smaller, steps], axis=1), np.arange(len(steps)))
        totals = self._as_costs(tables.values[tables.starts[roots]], tables.levels[roots])
        return math.fsum(minima) + math.fsum(totals)

    def _as_costs(self, values: F64, levels: F64) -> F64:
        if self._ring != MASSES:
            return values + levels
        # The exponents are whole numbers, which cancel without rounding.
        fractions, exponents = np.frexp(values)
        with np.errstate(divide="ignore"):
            return np.asarray((levels - exponents) * math.log(2) - np.log(fractions))

    def outward(self) -> F64:
        """Each label's min-marginal or -ln marginal, up to a constant per site, shaped like the unary costs.

        It uses up the tables of `inward`.
        """
        tree, tables, schedule, nodes = self._tree, self._tables, self._schedule, len(self._tree.sizes)
        # Each root's outside is the inverse of its total, so that within every tree the masses add up to about 1.
        outsides, levels = nodes + schedule.roots, -tables.levels[schedule.roots]
        if self._ring == MASSES:
            levels += np.frexp(tables.peaks[schedule.roots])[1]
        tables.values[tables.starts[outsides]] = tables.peaks[outsides] = self._ring == MASSES
        tables.levels[outsides] = levels

        positions = np.arange(len(schedule.steps))[::-1].repeat(2)
        siblings = np.stack([self._smaller, self._larger], axis=1).reshape(-1)[::-1]
        targets = np.stack([self._larger, self._smaller], axis=1).reshape(-1)[::-1]
        parents = schedule.steps[positions]
        operands = np.stack([nodes + parents, siblings])
        operands = np.where(tree.sizes[parents] < tree.sizes[siblings], operands[::-1], operands)
        self._multiply_all(np.stack([*operands, nodes + targets], axis=1), positions)

        sites, counts = len(self._held), tree.counts[:-1].astype(np.int64)
        label_starts, costs = self._graph.label_starts[:-1], np.full(len(self._graph.costs), np.inf)
        entries, firsts = spans(label_starts + self._held, counts), starts_of(counts)[:-1]
        outside = tables.values[spans(tables.starts[nodes : nodes + sites], counts)]
        if self._ring == MASSES:
            with np.errstate(divide="ignore"):
                outside = -np.log(outside / tables.peaks[nodes : nodes + sites].repeat(counts))
        own = self._graph.costs[entries]
        costs[entries] = own - np.minimum.reduceat(own, firsts).repeat(counts) + outside
        return costs

    @property
    def stayed_off_the_floor(self) -> bool:
        """After `inward` with masses: whether no mass is so near the floor that raising its terms could matter."""
        values = self._tables.values[: int(self._tree.sizes.sum())]
        near = FLOOR * 2.0**-_TOLERATED_BITS * self._tree.terms.sum()

        def is_clear(start: int, stop: int) -> bool:
            return not ((values[start:stop] < near) & (values[start:stop] > 0)).any()

        return all(self._run.in_parallel(is_clear, len(values), _SCANNED_ENTRIES))

    @property
    def kept_its_precision(self) -> bool:
        """After `outward` with masses: whether the entries that were raised to the floor add a negligible mass.

        Z is a sum of products in which each entry stands at most once, and the outside of a table is the derivative of
        Z by its entries. So raising entries by the floor adds at most the floor times the sum of the outside, and the
        same holds with the two swapped for the marginals. An entry is raised at most once for each of its terms.
        """
        tables, nodes = self._tables, len(self._tree.sizes)
        bits = np.log2(np.maximum(tables.peaks[:nodes], tables.peaks[nodes:])) - tables.levels[:nodes]
        bits += FLOOR_BITS - tables.levels[nodes:]
        return bool(bits.max() + math.log2(8 * self._tree.terms.sum()) <= _TOLERATED_BITS)

    def _multiply_all(self, products: Rows, positions: I64) -> None:
        """`positions` says which of the schedule's steps each product belongs to."""
        steps, work = self._schedule.steps[positions], self._step_work[positions]
        rings = np.where(self._schedule.groups[steps] == SUMMED_FIRST, LOGS, self._ring)
        if self._ring == LOGS:
            work = work + (TERM_WORK[SUMMED_FIRST] - TERM_WORK[ORDINARY]) * self._tree.terms[steps]
        for start, stop in _runs(work, work > _SHARED_WORK):
            self._run.check()
            if work[start] > _SHARED_WORK:
                self._share(products[start:stop], rings[start:stop], work[start], self._tree.terms[steps[start]])
            else:
                self._multiply(products[start:stop], rings[start:stop], 0, 1, NO_F64)

    def _multiply(self, products: Rows, rings: I64, part: int, parts: int, own: F64) -> float:
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = empty_tiling(), _aligned_zeros(3 * PACKED_ENTRIES)
        peak = multiply(self._tree, self._tables, products, rings, part, parts, own, *scratch)
        self._spare_scratch.append(scratch)
        return peak

    def _share(self, product: Rows, rings: I64, work: float, terms: float) -> None:
        """One product on all threads. Its parts depend on its size alone, so the rounding does too."""
        out, ring, tables = product[0, 2], int(rings[0]), self._tables
        size = int(self._tree.sizes[out % len(self._tree.sizes)])
        parts = max(min(_PARTS, int(2 * work / _SHARED_WORK)), int(work / CHUNK))
        if size > _SMALL_RESULT or terms < _LONG_SUM * size:
            peaks = self._run.in_parallel(lambda part, _: self._multiply(product, rings, part, parts, NO_F64), parts, 1)
            tables.peaks[out] = max(peaks) if ring == MASSES else min(peaks)
            return
        nothing, result = 0.0 if ring == MASSES else np.inf, tables.values[tables.starts[out] :][:size]
        result[:] = nothing

        def partial_sums(first: int, index: int, _: int) -> F64:
            own = np.full(size, nothing)
            self._multiply(product, rings, first + index, parts, own)
            return own

        for first in range(0, parts, _PARTS):
            self._run.check()
            for own in self._run.in_parallel(partial(partial_sums, first), min(_PARTS, parts - first), 1):
                result[:] = -np.logaddexp(-result, -own) if ring == LOGS else _JOIN[ring](result, own)
        tables.peaks[out] = result.max() if ring == MASSES else result.min()

    def _decisions(self) -> tuple[I32, F64]:
        """The steps that take out sites, from the roots down, and how many choices each has."""
        steps = self._schedule.steps[::-1]
        choices = np.round(self._tree.terms[steps] / self._tree.sizes[steps])
        decides = (choices > 1) & (self._schedule.groups[steps] != SUMMED_FIRST)
        return steps[decides], choices[decides]

    def _decision_scratch(self, choices: F64) -> tuple[I64, F64]:
        return np.empty(AXIS_FIELDS * 2 * self._tree.scopes.shape[1], np.int64), np.empty(int(choices.max(initial=0)))

    def best(self, count: int) -> Ranking:
        """After `inward` with minima: the best labelings of the slice, with their energies above its optimum."""
        decisions, choices = self._decisions()
        scratch = self._decision_scratch(choices)
        runs = list(_runs(STEP_WORK + _CHOICE_WORK * choices, np.zeros(len(choices), bool)))

        def walk(labeling: I32, last: Detours, taken: Detours, following: Detours) -> None:
            for start, stop in runs:
                self._run.check()
                descend(self._tree, self._tables, decisions, labeling, last, taken, following, *scratch, start, stop)

        labelings, regrets = ranked(walk, count, np.array([0, len(self._held)]), self._run)
        return Ranking(labelings + self._held, regrets[:, 0])

    def samples(self, count: int, seed: int) -> I32:
        """After `inward` with masses or logs: count × sites."""
        samples, (decisions, choices) = np.zeros((count, len(self._held)), np.int32), self._decisions()

        def draw(steps: I32, choices: F64, order: I64, start: int, stop: int) -> None:
            scratch, are_costs = self._decision_scratch(choices), self._ring != MASSES
            draw_labels(self._tree, self._tables, steps, are_costs, samples, order[start:stop], seed, *scratch)

        work = min(count, _SAMPLE_BATCH) * (STEP_WORK / 4 + _CHOICE_WORK * choices)
        for start, stop in _runs(work, choices > _MANY_CHOICES) if len(decisions) else ():
            self._run.check()
            task = partial(draw, decisions[start:stop], choices[start:stop])
            if choices[start] <= _MANY_CHOICES:
                self._run.in_parallel(partial(task, np.arange(count)), count, _SAMPLE_BATCH)
                continue
            scope = self._tree.scopes[decisions[start]]
            scope = scope[scope < len(self._held)]
            counts = self._tree.counts[scope].astype(np.int64)
            faced = samples[:, scope] @ (np.cumprod(counts) // counts)
            order = np.argsort(faced)
            # Only a sample that faces other choices than the one before it needs them weighed.
            is_new = np.diff(faced[order], prepend=-1) != 0
            for first, last in _runs(STEP_WORK + _CHOICE_WORK * choices[start] * is_new, np.zeros(count, bool)):
                self._run.check()
                task(order, first, last)
        samples += self._held
        return samples


def _aligned_zeros(size: int) -> F64:
    """Starts on a cache line, as a vector that straddles two is slower to load."""
    spare = np.zeros(size + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][:size]
