"""Making a model smaller without changing the energy of any allowed labeling."""

from functools import partial

import numpy as np

from solvers.algorithms.contraction.factor_graph import Restriction, factor_graph, factor_graph_memory, restricted
from solvers.engine.run import Run
from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.exact.pruning import find_dependence, prune_labels
from solvers.model.build.cliques import MOST_FACTOR_SITES
from solvers.model.model import Model, places_in_rows, starts_of
from solvers.model.traits import grouped, table_entries
from solvers.runtime.jit import F64, I32
from solvers.runtime.work import CHUNK, chunk_size

# Reading one site of one table entry, in units of work.
_READ_WORK = 4


def pruned(model: Model, run: Run) -> Restriction:
    """The model without the labels that infinite costs rule out, and without the sites that are left with one."""
    if pruned not in model.facts:
        with run.memory.scope():
            run.reserve(factor_graph_memory(model), "elimination")
            core = restricted(model, _possible_labels(factor_graph(model), run), run)
        # Where nothing is pruned the core is the model itself, which its own facts must not hold.
        model.facts[pruned] = core._replace(model=None) if core.model is model else core
    known: Restriction = model.facts[pruned]
    return known._replace(model=model) if known.model is None and len(known.sites) else known


def _possible_labels(graph: FactorGraph, run: Run) -> np.ndarray:
    allowed, count = np.isfinite(graph.costs), len(graph.origins)
    if np.isfinite(graph.tables).all():
        return allowed
    supported, labels = np.zeros(len(allowed), np.uint8), np.zeros(MOST_FACTOR_SITES, np.int64)
    waiting, is_waiting = np.arange(count), np.ones(count, np.uint8)
    budget = CHUNK // _READ_WORK
    while count := prune_labels(graph, allowed.view(np.uint8), supported, waiting, count, is_waiting, labels, budget):
        run.check()
    return allowed


def expanded(model: Model, core: Restriction, values: F64, if_settled: float = 0.0, if_pruned: float = np.inf) -> F64:
    """Values for the labels of `core.model`, as values for all labels. The defaults suit costs."""
    counts = np.diff(core.kept_starts)
    entries = np.repeat(model.label_starts[:-1], counts) + core.kept
    whole = np.full(model.entries, if_pruned)
    whole[entries] = if_settled
    whole[entries[np.repeat(counts > 1, counts)]] = values
    return whole


def expanded_labelings(core: Restriction, labelings: I32) -> I32:
    """`core.expand` for each row."""
    if len(core.sites) == len(core.kept_starts) - 1 and (core.kept == places_in_rows(np.diff(core.kept_starts))).all():
        return labelings
    whole = np.tile(core.expand(None), (len(labelings), 1))
    whole[:, core.sites] = core.kept.take(core.kept_starts[core.sites] + labelings)
    return whole


def sparsest_graph(model: Model, run: Run) -> FactorGraph:
    """The model's factor graph, in which each clique holds only the sites that its table depends on.

    Evidence often leaves tables that are flat along a site, and each of those would widen the model for nothing.
    """
    graph = factor_graph(model)
    cliques, matters = len(graph.origins), np.zeros(len(graph.sites), np.uint8)
    size = chunk_size(_READ_WORK * table_entries(model) / max(1, cliques))
    run.in_turn(partial(find_dependence, graph, matters, np.zeros(MOST_FACTOR_SITES, np.int64)), cliques, size)
    if matters.all():
        return graph
    stays = matters.view(bool)
    starts, sites = starts_of(stays).take(graph.starts), graph.sites[stays]
    member_starts, positions = grouped(sites, model.sites)
    members = np.repeat(np.arange(cliques, dtype=np.int32), np.diff(starts)).take(positions)
    return graph._replace(
        starts=starts, sites=sites, strides=graph.strides[stays], member_starts=member_starts, members=members
    )
