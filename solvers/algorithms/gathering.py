"""Solving an edge list whose neighbours lie far apart, as in a cloud of points, on a copy in which they lie close.

Cuts are quicker there: their searches stay in the cache, and ranges of sites are tiles for threads.
"""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.kernels.model.orders import breadth_first, renumber_edges
from solvers.model.build.graphs import from_ends
from solvers.model.model import EdgeList, Model, fact
from solvers.runtime.jit import I32

# Fewer sites fit in the cache in any order.
_FEWEST_SCATTERED = 10_000
# Sites are scattered if the numbers of neighbours lie this share of all apart. At random it is a third.
_SCATTERED_REACH = 0.05
_SAMPLED_EDGES = 2048


def close_order(model: Model) -> tuple[I32, I32]:
    """An order of an edge list's sites in which neighbours lie close, and each site's rank in it."""
    order, ranks = np.empty(model.sites + 1, np.int32), np.empty(model.sites, np.int32)
    breadth_first(model.terms.graph, order, ranks)
    return order[:-1], ranks


def sampled_edges(model: Model) -> EdgeList:
    """Of an edge list, spread evenly over its sites."""
    graph = model.terms.graph
    positions = np.arange(0, len(graph.halves), 1 + len(graph.halves) // _SAMPLED_EDGES)
    sites, numbers = graph.starts.searchsorted(positions, side="right") - 1, graph.halves[positions] >> 1
    ends = np.stack([sites, graph.neighbours[positions]], axis=1, dtype=np.int32)
    return EdgeList(ends, numbers.astype(np.int64), graph.weights[numbers])


@fact
def typical_reach(model: Model) -> int:
    """How far apart the numbers of neighbours are: on a grid at most, and otherwise on average."""
    if model.offsets:
        return int(np.abs(model.terms.graph.steps).max())
    sample = sampled_edges(model).ends
    return int(np.abs(sample[:, 0] - sample[:, 1]).mean()) if model.edge_count else 0


def is_scattered(model: Model) -> bool:
    """Whether it is a plain edge list that is worth gathering."""
    if model.offsets or model.sites < _FEWEST_SCATTERED or model.factor_count or model.global_terms:
        return False
    if len(model.terms.unary.starts) or len(model.terms.pairwise.table_starts):
        return False
    return typical_reach(model) > _SCATTERED_REACH * model.sites


def gathering_memory(model: Model, run: Run, needed: int) -> int:
    """For the copy, the ranks and two labelings. It is 0 if there will be no copy, which leaves `needed` bytes free."""
    size = len(model.terms.unary.data) + 32 * model.edge_count + 28 * model.sites
    return size if not run.include and is_scattered(model) and size + needed <= run.memory.available else 0


def _gathered(model: Model, run: Run) -> tuple[Model, I32]:
    """The copy, and where each site is in it."""
    order, ranks = close_order(model)
    run.check()
    ends, weights = np.empty((model.edge_count + 1, 2), np.int32), np.empty(model.edge_count + 1)
    renumber_edges(model.terms.graph, order, ranks, ends.reshape(-1), weights)
    run.check()
    topology = from_ends(model.sites, ends[:-1], weights[:-1])
    rows = model.terms.unary.data.reshape(model.sites, -1).take(order, axis=0)
    terms = model.terms._replace(unary=model.terms.unary._replace(data=rows.reshape(-1)), graph=topology.graph)
    mask = None if model.mask is None else model.mask.take(order)
    pinned = ranks.take(model.pinned)
    return Model(terms, (model.sites,), model.edge_count, (), pinned, model.pinned_labels, mask), ranks


def on_gathered_copy(model: Model, run: Run, steps_on: Callable[[Model], Steps], needed: int = 0) -> Steps:
    """The steps on a gathered copy, with labelings in the model's own order, or without a copy on the model itself.

    `needed` is the memory that the steps have yet to reserve.
    """
    if not (memory := gathering_memory(model, run, needed)):
        yield from steps_on(model)
        return
    with run.memory.holding(memory, "the renumbered graph"):
        copy, ranks = _gathered(model, run)
        initial = run.initial
        try:
            if initial is not None:
                run.initial = np.empty_like(initial)
                run.initial[ranks] = initial
            with closing(steps_on(copy)) as steps:
                for progress in steps:
                    progress.labeling = None if progress.labeling is None else progress.labeling.take(ranks)
                    progress.extras = None
                    yield progress
        finally:
            run.initial = initial
