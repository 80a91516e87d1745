"""Finding the forest in a model, and the passes over it. See `solvers.kernels.forests.forest` for the terms."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from solvers.algorithms.messages import message_work
from solvers.algorithms.ranking import ranked
from solvers.engine.extras import Ranking
from solvers.engine.run import Run
from solvers.kernels.choices import Detours
from solvers.kernels.forests import forest as kernels
from solvers.kernels.forests.backtracking import backtrack, draw_branches, walk_branches
from solvers.kernels.forests.forest import HAS_REPEATS, IS_FOREST, ROOT, SCRATCH_ROWS, Forest, Passes, SharedMasses
from solvers.kernels.terms import COST_TYPES, TABLE
from solvers.model.build.merge import without_repeats
from solvers.model.members import members_of
from solvers.model.model import NO_F64, NO_I64, Array, Model, fact, spans, starts_of
from solvers.runtime.direct import direct
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.work import CHUNK, chunk_size

NO_MASSES = SharedMasses(NO_F64, 0.0, 0.0)
# Trees are handed to the threads in groups of about this much work. Less would be lost to the handing over.
_GROUP_WORK = CHUNK / 8
# The work of a branch whatever its labels, and of one entry of a factor's table.
_BRANCH_WORK, _FACTOR_ENTRY_WORK = 25, 30
# Samples go down the forest in batches whose labels stay in cache.
_SAMPLE_BATCH = 128
# The most entries of the masses that a batch of samples keeps for one branch.
_MOST_KEPT_MASSES = 1 << 16


class Rooted(NamedTuple):
    forest: Forest
    merged: Model | None = None  # the model that the forest belongs to, if repeated cliques had to be merged
    kept_edges: I64 = NO_I64  # then, which of the original edges each of its edges stands for


def empty_forest(sites: int) -> Forest:
    by_branch = np.empty(sites, np.int32), np.empty(sites, np.int32), np.empty(sites, np.int64), np.empty(sites)
    return Forest(*by_branch, NO_I64, np.empty(sites, np.int32))


@fact
def rooted(model: Model) -> Rooted | None:
    """The model as a forest, or `None` if its factor graph has a cycle."""
    if model.offsets and model.edge_count >= model.sites:
        return None
    forest, merged, kept = empty_forest(model.sites), None, NO_I64
    verdict = direct(kernels.grow_forest)(model.terms, forest)
    if verdict == HAS_REPEATS:
        merged, kept = without_repeats(model)
        verdict = kernels.grow_forest(merged.terms, forest)
    if verdict != IS_FOREST:
        return None
    if len(model.terms.unary.starts):
        forest = forest._replace(rows=starts_of(model.label_counts[forest.sites]))
    return Rooted(forest, merged, kept)


def row_starts(model: Model, forest: Forest) -> I64:
    """(branches + 1,): where each branch's row starts in anything shaped like the beliefs."""
    return forest.rows if len(forest.rows) else model.label_starts


def by_site(model: Model, forest: Forest, values: F64) -> F64:
    """Values shaped like the beliefs, laid out like the unary costs."""
    if np.array_equal(forest.sites, np.arange(model.sites, dtype=np.int32)):
        return values
    if len(forest.rows):
        return values.take(spans(forest.rows[forest.places], model.label_counts))
    return values.reshape(model.sites, -1).take(forest.places, axis=0).reshape(-1)


def most_choices(model: Model) -> int:
    """The most that any decision has."""
    table_starts = model.terms.factors.table_starts
    return max(model.labels, int(np.diff(table_starts).max())) if len(table_starts) else model.labels


def _factor_work(model: Model) -> float:
    return _FACTOR_ENTRY_WORK * len(model.terms.factors.tables) / model.sites


def _decision_work(model: Model) -> float:
    return _BRANCH_WORK + 2 * model.labels + _factor_work(model)


def _in_groups(task: Callable[[int, int], None], firsts: I64, branches: int, branch_work: float, run: Run) -> None:
    """Runs `task(start, stop)` side by side on ranges of branches, each of which begins at one of `firsts`."""
    wanted = np.arange(0, branches, 1 + int(_GROUP_WORK / branch_work))
    starts = np.unique(firsts[np.searchsorted(firsts, wanted, side="right") - 1])
    groups = list(pairwise([*starts.tolist(), branches]))
    run.in_parallel(lambda group, _: task(*groups[group]), len(groups), 1)


def _in_order(task: Callable[[int, int], None], start: int, stop: int, size: int, run: Run) -> None:
    run.in_turn(lambda first, last: task(start + first, start + last), stop - start, size)


def _shared_masses(model: Model) -> SharedMasses:
    """For the weight of the last edge, which is nearly always that of all."""
    weights, shared = model.terms.graph.weights, model.terms.pairwise
    if shared.kind != TABLE or not len(weights) or not weights[-1] > 0:
        return NO_MASSES
    costs = weights[-1] * shared.tables[: 2 * model.labels**2]
    lowest = float(costs.min(initial=math.inf))
    return SharedMasses(np.exp(lowest - costs), float(weights[-1]), lowest) if lowest < math.inf else NO_MASSES


def _empty_passes(model: Model, forest: Forest, and_out: bool, run: Run) -> Passes:
    sites, entries = model.sites, model.entries
    if not and_out:
        return Passes(np.empty(entries), np.empty(sites), NO_I64, NO_F64, NO_F64, NO_F64, NO_F64, NO_F64)
    starts = starts_of(np.where(forest.parents == ROOT, 0, np.diff(row_starts(model, forest))[forest.parents]))
    # The estimate allows for messages as long as the unary costs. They are longer where parents have more labels.
    run.reserve(16 * max(0, int(starts[-1]) - entries), "messages")
    inward, rest, outward, served = np.zeros(starts[-1]), np.empty(starts[-1]), np.zeros(entries), np.zeros(entries)
    return Passes(np.empty(entries), np.empty(sites), starts, inward, rest, np.zeros(sites), outward, served)


def pass_over(model: Model, forest: Forest, run: Run, *, soft: bool, and_out: bool) -> tuple[Passes, I32]:
    """Sends messages from the leaves to the roots and, if asked, back out. `soft` makes it sum-product.

    Min-sum also gives the best labeling, by site.
    """
    terms, passes = model.terms, _empty_passes(model, forest, and_out, run)
    shared = _shared_masses(model) if soft else NO_MASSES
    labels = np.empty(0 if soft else model.sites, np.int32)
    work = _BRANCH_WORK + message_work(model, soft) + _factor_work(model)
    size, item_size = chunk_size(work), COST_TYPES[terms.unary.cost_type].itemsize
    load = partial(direct(kernels.load_beliefs), terms.unary, forest, passes, item_size)

    def solve_trees(start: int, stop: int) -> None:
        scratch = np.empty(max(SCRATCH_ROWS * model.labels, most_choices(model)) + 16)
        propagate = partial(direct(kernels.propagate), terms, forest, passes)
        if stop - start <= size:
            load(start, stop)
        else:
            run.in_parallel(lambda first, last: load(start + first, start + last), stop - start, size)
        for last in range(stop, start, -size):
            if last < stop:
                run.check()
            propagate(True, soft, shared, scratch, max(start, last - size), last)
        if and_out:
            _in_order(partial(propagate, False, soft, shared, scratch), start, stop, size, run)
        if not soft:
            choose = partial(direct(backtrack), terms, forest, passes.beliefs, labels, scratch)
            _in_order(choose, start, stop, chunk_size(_decision_work(model)), run)

    if model.sites * work <= _GROUP_WORK:
        solve_trees(0, model.sites)
    else:
        _in_groups(solve_trees, np.flatnonzero(forest.parents == ROOT), model.sites, work, run)
    return passes, labels if soft else labels.take(forest.places)


def best_labelings(model: Model, forest: Forest, beliefs: F64, count: int, run: Run) -> Ranking:
    """From min-sum beliefs: each member's `count` best, with their energies above its optimum."""
    # Trees are grown in the order of their first sites, so a member's branches are numbered like its sites.
    starts, work = members_of(model).starts, _decision_work(model)

    def walk(labels: I32, last: Detours, taken: Detours, following: Detours) -> None:
        def walk_range(scratch: F64, start: int, stop: int) -> None:
            member = int(starts.searchsorted(start, side="right")) - 1
            walk_branches(
                model.terms, forest, beliefs, labels, starts, member, last, taken, following, scratch, start, stop
            )

        def walk_members(start: int, stop: int) -> None:
            _in_order(partial(walk_range, np.empty(most_choices(model))), start, stop, chunk_size(work), run)

        _in_groups(walk_members, starts[:-1], model.sites, work, run)

    labels, regrets = ranked(walk, count, starts, run)
    return Ranking(labels.take(forest.places, axis=1), regrets)


def drawn_labelings(model: Model, forest: Forest, beliefs: F64, count: int, seed: int, run: Run) -> Array:
    """From sum-product beliefs: count × sites, drawn from P(x)."""
    samples, choices = np.empty((count, model.sites), np.int32), most_choices(model)
    most_rows = min(model.labels, count, _SAMPLE_BATCH, max(1, _MOST_KEPT_MASSES // choices))
    # A power of two, so that a label's row is a few of its bits.
    rows = 1 << (most_rows - 1).bit_length()
    weighings = min(count, _SAMPLE_BATCH, model.labels if rows >= model.labels else _SAMPLE_BATCH)
    work = min(count, _SAMPLE_BATCH) * _BRANCH_WORK + 4 * weighings * _decision_work(model)
    roots = np.flatnonzero(forest.parents == ROOT)

    def draw_trees(first: int, last: int, start: int, stop: int) -> None:
        scratch = np.empty(rows, np.int64), np.empty(rows * choices)
        draw = partial(draw_branches, model.terms, forest, beliefs, samples[first:last], first, seed, *scratch)
        _in_order(draw, start, stop, chunk_size(work), run)

    def draw_batch(first: int, last: int) -> None:
        _in_groups(partial(draw_trees, first, last), roots, model.sites, work, run)

    run.in_parallel(draw_batch, count, _SAMPLE_BATCH)
    return samples.take(forest.places, axis=1)
