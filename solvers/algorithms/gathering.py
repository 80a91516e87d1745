"""Solving an edge list whose neighbours lie far apart, as in a cloud of points, on a copy in which they lie close.

Cuts are several times quicker there: their searches stay in the cache, and ranges of sites are tiles for threads.
"""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.kernels.model.orders import breadth_first, renumber_edges
from solvers.model.build.graphs import from_ends
from solvers.model.model import Model, fact
from solvers.runtime.jit import I32

# Fewer sites fit in the cache in any order.
_FEWEST_SCATTERED = 10_000
# Sites are scattered if the numbers of neighbours lie this share of all apart. At random it is a third.
_SCATTERED_REACH = 0.05
_SAMPLED_EDGES = 4096


def close_order(model: Model) -> tuple[I32, I32]:
    """An order of an edge list's sites in which neighbours lie close, and each site's rank in it."""
    order, ranks = np.empty(model.sites + 1, np.int32), np.empty(model.sites, np.int32)
    breadth_first(model.terms.graph, order, ranks)
    return order[:-1], ranks


def sampled_edges(model: Model) -> slice:
    return slice(None, None, 1 + model.edge_count // _SAMPLED_EDGES)


@fact
def typical_reach(model: Model) -> int:
    """How far apart the numbers of neighbours are: on a grid at most, and otherwise on average."""
    if model.offsets:
        return int(np.abs(model.terms.graph.steps).max())
    sample = model.ends[sampled_edges(model)]
    return int(np.abs(sample[:, 0] - sample[:, 1]).mean()) if model.edge_count else 0


def is_scattered(model: Model) -> bool:
    """Whether it is a plain edge list that is worth gathering."""
    if model.offsets or model.sites < _FEWEST_SCATTERED or model.factor_count or model.global_terms:
        return False
    if len(model.terms.unary.starts) or len(model.terms.pairwise.table_starts):
        return False
    return typical_reach(model) > _SCATTERED_REACH * model.sites


def gathered_memory(model: Model) -> int:
    """The copy, the ranks, and two labelings in the original's order."""
    return len(model.terms.unary.data) + 32 * model.edge_count + 28 * model.sites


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
    return Model(terms, (model.sites,), model.edge_count, (), topology.ends, pinned, model.pinned_labels, mask), ranks


def on_gathered_copy(model: Model, run: Run, steps_on: Callable[[Model], Steps], needed: int = 0) -> Steps:
    """The steps on a gathered copy, with labelings in the model's own order. They give no extras.

    They run on the model itself unless it `is_scattered`, and the copy leaves the bytes that they have `needed` free.
    """
    if not is_scattered(model) or run.include or gathered_memory(model) + needed > run.memory.available:
        yield from steps_on(model)
        return
    with run.memory.holding(gathered_memory(model), "the renumbered graph"):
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
