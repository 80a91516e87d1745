"""Greedy elimination orders, and minimising along one, on a whole model or on a region of it."""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.algorithms.contraction.factor_graph import components
from solvers.engine.run import Run
from solvers.kernels.exact.buckets import BLOCK, Buckets, Work, choose_labels, fill_buckets, pass_buckets
from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.exact.ordering import (
    FINISHED,
    ORDERED,
    TOO_WIDE,
    UNFINISHED,
    Sketch,
    link_sites,
    order_sites,
    score_sites,
)
from solvers.kernels.tournament import tournament
from solvers.model.model import NO_F64, Array, Model, spans, starts_of
from solvers.runtime.jit import F64, I32
from solvers.runtime.work import CHUNK

# If the first this many greedy orders are all too wide, the later ones, which differ only in ties, would be too.
KINDS_OF_ORDER = 4
# The work of placing one site in an order.
SITE_PLANNING_WORK = 4000
# Room for added links. More lets wider orders of large models be found, for 32 bytes each.
_LINKS_FOR_ANY_MODEL, _LINKS_PER_SITE = 2_000_000, 12
# Linking or scoring this many sites takes a few milliseconds.
_SITES_PER_CHUNK = 10_000
# Entries that take about a tenth of a second: no other method is worth trying first.
QUICK_WORK = 3e7


class EliminationPlan(NamedTuple):
    """An elimination order with its separators. It is not `complete` if the search gave up on a table too large."""

    order: I32
    starts: Array  # by position in `order`, and one more, into `separators`
    separators: I32  # the sites that each bucket's message is over
    sizes: F64  # of each bucket's message
    work: float  # entries to compute
    complete: bool

    @property
    def width(self) -> int:
        return int(np.diff(self.starts).max(initial=0))

    @property
    def memory(self) -> int:
        return 8 * int(self.sizes.sum())


def _spare_links(limit: float, sites: int) -> int:
    """Room for the links that elimination adds. Only a narrow model can be large, so there it is less."""
    return min(int(2 * limit) * sites, _LINKS_FOR_ANY_MODEL + _LINKS_PER_SITE * sites)


def plan_region(
    graph: FactorGraph, region: I32, limit: float, biases: F64, run: Run, by_fill: bool = True, appeal: F64 = NO_F64
) -> EliminationPlan:
    """An order for the sites of `region` whose tables have at most 2^`limit` entries.

    It greedily takes the site that adds the fewest links, or without `by_fill` the one with the smallest table, after
    adding `biases` to those scores. `biases` and `appeal` follow `region`. See `order_sites` for `appeal`.
    """
    sites, count = len(graph.label_starts) - 1, len(region)
    places = np.full(sites, -1, np.int32)
    places[region] = np.arange(count, dtype=np.int32)
    orders, counts = np.diff(graph.starts), np.diff(graph.label_starts).astype(np.float64)
    members = graph.members.take(spans(graph.member_starts[region], np.diff(graph.member_starts)[region]))
    room = min(count * count, int((orders.take(members) - 1).sum()) + _spare_links(limit, count)) + 8192
    sketch = Sketch(
        region,
        places,
        states=np.zeros(count, np.uint8),
        bits=np.log2(counts.take(region)),
        reach=np.zeros(count),
        biases=biases,
        first_links=np.full(count, -1, np.int32),
        next_links=np.empty(room, np.int32),
        link_ends=np.empty(room, np.int32),
        pairs=np.zeros(1 << room.bit_length(), np.int64),
        queue=tournament(count),
        counters=np.zeros(2, np.int64),
        order=np.empty(count, np.int32),
        scope_starts=np.zeros(count + 1, np.int64),
        scopes=np.empty(room + count, np.int32),
        near=np.empty(count + 65, np.int32),
    )
    state = TOO_WIDE
    if all(run.in_turn(partial(link_sites, graph, sketch), count, _SITES_PER_CHUNK)):
        run.in_turn(partial(score_sites, sketch, limit, by_fill), count, _SITES_PER_CHUNK)
        state = UNFINISHED
    while state == UNFINISHED:
        run.check()
        state = order_sites(sketch, limit, by_fill, appeal, 2 * CHUNK)
    done = sketch.counters[ORDERED]
    order, scopes = region.take(sketch.order[:done]), sketch.scopes[: sketch.scope_starts[done]]
    # Sites that were held later on drop out of the separators they were in.
    stays = np.isin(scopes, sketch.order[:done]) if len(appeal) else np.ones(len(scopes), bool)
    starts, separators = starts_of(stays).take(sketch.scope_starts[: done + 1]), region.take(scopes[stays])
    sizes = np.multiply.reduceat(np.append(counts.take(separators), 1.0), starts[:-1]) if done else NO_F64
    sizes[starts[:-1] == starts[1:]] = 1
    return EliminationPlan(
        order, starts, separators, sizes, float((sizes * counts.take(order)).sum()), state == FINISHED
    )


def planning_memory(model: Model, limit: float) -> int:
    return 32 * _spare_links(limit, model.sites) + 100 * model.sites + 64 * model.edge_count


def greedy_plan(graph: FactorGraph, limit: float, attempt: int, run: Run, delays: F64 | float = 0.0) -> EliminationPlan:
    """One of an endless series of orders: by least fill, two sweeps, and then by least fill with random ties.

    The sweeps suit grids and strips. `delays`, by site, are added to the scores.
    """
    sites = np.arange(len(graph.label_starts) - 1, dtype=np.int32)
    if attempt in (1, 2):
        ranks = sites if attempt == 1 else np.argsort(components(graph)[1])
        # A step of 100 outweighs any table's bits, so the sweep keeps to its ranks.
        return plan_region(graph, sites, limit, delays + 100 * ranks.astype(np.float64), run, by_fill=False)
    noise = np.random.default_rng(attempt).random(len(sites)) * (1 + attempt % 3) if attempt else np.zeros(len(sites))
    return plan_region(graph, sites, limit, delays + noise, run)


class BucketPass:
    """Minimises along a plan, with little to set up. Sites outside it are held at `labeling`, which is not changed.

    Whole models that are wide, and all other questions, are for `solvers.algorithms.contraction`.
    """

    def __init__(self, graph: FactorGraph, plan: EliminationPlan, labeling: I32, run: Run) -> None:
        self._graph = graph
        ranks, count = np.full(len(labeling), -1, np.int32), len(plan.order)
        ranks[plan.order] = np.arange(count, dtype=np.int32)
        inputs = count + int((graph.member_starts[plan.order + 1] - graph.member_starts[plan.order]).sum())
        message_starts = starts_of(plan.sizes.astype(np.int64))
        lists = np.empty(count, np.int64), np.empty(inputs, np.int64), np.empty(inputs, np.int64)
        self._buckets = Buckets(plan.order, ranks, plan.starts, plan.separators, message_starts, *lists)
        fill_buckets(graph, self._buckets)
        self._work = Work(
            labeling.copy(),
            strides=np.zeros(len(labeling), np.int64),
            offsets=np.empty(BLOCK, np.int64),
            sums=np.empty(BLOCK + int(np.diff(graph.label_starts).max())),
            messages=np.empty(message_starts[-1]),
            cursor=np.zeros(2, np.int64),
        )
        while not pass_buckets(graph, self._buckets, self._work, CHUNK):
            run.check()

    def labeling(self) -> I32:
        choose_labels(self._graph, self._buckets, self._work)
        return self._work.labeling.copy()
