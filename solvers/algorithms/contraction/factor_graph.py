"""The exact methods' view of a model, and smaller models made from it."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.exact.factor_graph import FactorGraph, number_components, restrict_tables
from solvers.kernels.model.tables import list_layouts
from solvers.model.build.assemble import assemble
from solvers.model.build.cliques import Cliques
from solvers.model.build.unary import with_counts
from solvers.model.model import NO_I64, Array, Model, fact, places_in_rows, starts_of
from solvers.model.traits import grouped
from solvers.runtime.jit import I32, I64
from solvers.runtime.work import chunk_size


def factor_graph_memory(model: Model) -> int:
    terms = model.terms
    tables = len(terms.pairwise.tables) + len(terms.factors.tables)
    return 8 * (model.entries + tables) + 160 * model.edge_count + 48 * len(terms.factors.sites) + 24 * model.sites


@fact
def factor_graph(model: Model) -> FactorGraph:
    """Its cliques are the edges of `model.edge_list()` whose weight is not 0, then the factors."""
    every, pairwise, factors = model.edge_list(), model.terms.pairwise, model.terms.factors
    present = every.weights != 0
    ends = every.ends[present]
    origins, strides = np.empty(len(ends), np.int64), np.empty(2 * len(ends), np.int64)
    list_layouts(model.terms.unary, pairwise, ends.reshape(-1), every.numbers[present], origins, strides)
    orders = np.concatenate([np.full(len(ends), 2), np.diff(factors.starts)])
    sites = np.concatenate([ends.reshape(-1), factors.sites])
    member_starts, positions = grouped(sites, model.sites)
    return FactorGraph(
        model.label_starts,
        model.costs.astype(np.float64),
        starts_of(orders),
        sites,
        np.concatenate([strides, factors.strides]),
        np.concatenate([origins, len(pairwise.tables) + factors.table_starts[:-1]]),
        np.concatenate([every.weights[present], np.ones(model.factor_count)]),
        np.concatenate([pairwise.tables, factors.tables]),
        member_starts,
        np.repeat(np.arange(len(orders), dtype=np.int32), orders).take(positions),
    )


def table_sizes(graph: FactorGraph, counts: I64) -> I64:
    """Each clique's number of entries, when the sites have these numbers of labels."""
    return np.multiply.reduceat(counts.take(graph.sites), graph.starts[:-1]) if len(graph.sites) else graph.origins


def components(graph: FactorGraph) -> tuple[I32, I32]:
    """Each site's connected component, and the sites in breadth-first order."""
    sites = len(graph.label_starts) - 1
    numbers, order = np.full(sites, -1, np.int32), np.empty(sites, np.int32)
    number_components(graph, numbers, order)
    return numbers, order


def written_out(graph: FactorGraph, allowed: Array, run: Run) -> tuple[Cliques, I64, I32]:
    """Every clique as a table over the `allowed` labels (a mask like the unary costs); and those labels, by site."""
    entries = np.flatnonzero(allowed)
    kept_starts = np.searchsorted(entries, graph.label_starts)
    counts = np.diff(kept_starts)
    kept = (entries - np.repeat(graph.label_starts[:-1], counts)).astype(np.int32)
    table_starts = starts_of(table_sizes(graph, counts))
    # The tables, and the copies that building a model of them makes.
    run.reserve(48 * int(table_starts[-1]), "the reduced model")
    tables, cliques = np.empty(table_starts[-1]), len(graph.origins)
    size = chunk_size(4 * len(tables) / max(1, cliques))
    run.in_parallel(partial(restrict_tables, graph, kept_starts, kept, table_starts, tables), cliques, size)
    return Cliques(graph.starts, graph.sites, table_starts, tables), kept_starts, kept


class Restriction(NamedTuple):
    """A model over the sites that have more than one label left. Its energies plus `constant` are the original's."""

    model: Model | None  # `None` if no such site is left
    constant: float
    sites: I64  # of the original
    kept_starts: I64  # by original site, into `kept`
    kept: I32

    def expand(self, labeling: Array | None) -> I32:
        places = self.kept_starts[:-1].copy()
        if labeling is not None:
            places[self.sites] += labeling
        return self.kept.take(places)

    def contract(self, labeling: Array) -> I32:
        """A label that was not kept becomes the site's first."""
        counts = np.diff(self.kept_starts)
        places = places_in_rows(counts)
        matches = np.add.reduceat(places * (self.kept == np.repeat(labeling, counts)), self.kept_starts[:-1])
        return np.asarray(matches[self.sites], np.int32)


def restricted(model: Model, allowed: Array, run: Run) -> Restriction:
    """Keeps the `allowed` labels and settles the sites that have just one. If a site has none, nothing is allowed."""
    graph = factor_graph(model)
    if not np.logical_or.reduceat(allowed, graph.label_starts[:-1]).all():
        return Restriction(None, math.inf, NO_I64, np.arange(model.sites + 1), np.zeros(model.sites, np.int32))
    if allowed.all() and (counts := model.label_counts).min() > 1:
        kept = places_in_rows(counts).astype(np.int32)
        return Restriction(model, 0.0, np.arange(model.sites), graph.label_starts, kept)
    cliques, kept_starts, kept = written_out(graph, allowed, run)
    counts, costs = np.diff(kept_starts), graph.costs[allowed]
    is_free = counts > 1
    stays = is_free.take(graph.sites)
    starts = starts_of(stays).take(graph.starts)
    cliques = cliques._replace(starts=starts, sites=(np.cumsum(is_free, dtype=np.int32) - 1).take(graph.sites[stays]))
    settled, free_costs = cliques.orders == 0, np.repeat(is_free, counts)
    constant = math.fsum(np.concatenate([costs[~free_costs], cliques.where(settled).tables]))
    smaller = None
    if is_free.any():
        smaller = assemble(with_counts(costs[free_costs], counts[is_free], own=True), cliques=cliques.where(~settled))
    return Restriction(smaller, constant, np.flatnonzero(is_free), kept_starts, kept)
