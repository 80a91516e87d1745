"""Sum-product or min-sum propagation on a join graph, in float64.

`solvers.kernels.approximate.clusters` defines the terms.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.algorithms.approximate.join_graph import JoinGraph
from solvers.algorithms.approximate.scales import leaning, moderate_cost
from solvers.algorithms.contraction.factor_graph import factor_graph, factor_graph_memory, written_out
from solvers.engine.extras import row_minima
from solvers.engine.run import Run
from solvers.kernels.approximate.clusters import (
    BLOCK,
    FAR,
    ClusterGraph,
    ClusterScratch,
    Tables,
    add_terms,
    send_messages,
    soft_minima,
)
from solvers.model.build.cliques import Cliques
from solvers.model.model import Array, Model, starts_of
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.work import CHUNK

# A link's entries stop at this many times a moderate cost. Higher would settle conflicts between larger costs in one
# step, but lets a cycle of zeros drive them further from where they belong.
_CEILING = 1e4
# The work of sending over a link: for each entry of either cluster, and for the link itself.
_ENTRY_WORK = 0.7
_LINK_WORK = 60.0


class WrittenTerms(NamedTuple):
    """A model with every term as a table whose lowest entry is 0, so that a large constant costs no precision."""

    label_starts: I64
    costs: F64  # unary
    cliques: Cliques
    constant: float  # what was taken off
    ceiling: float  # see `ClusterGraph`
    leaning: float  # see `leaning`

    @property
    def counts(self) -> I64:
        return np.diff(self.label_starts)


def written_terms(model: Model, run: Run) -> WrittenTerms:
    run.reserve(factor_graph_memory(model), "the model's tables")
    graph = factor_graph(model)
    run.check()
    cliques = written_out(graph, np.ones(model.entries, bool), run)[0]
    costs, unary_floor = _lowered(graph.costs, graph.label_starts)
    tables, clique_floor = _lowered(cliques.tables, cliques.table_starts)
    cliques = cliques._replace(tables=tables)
    ceiling = _CEILING * moderate_cost(model)
    return WrittenTerms(graph.label_starts, costs, cliques, unary_floor + clique_floor, ceiling, leaning(model))


def _lowered(values: F64, starts: I64) -> tuple[F64, float]:
    if not len(values):
        return values, 0.0
    minima = row_minima(values, starts)
    return values - np.minimum(minima, FAR), math.fsum(minima[starts[:-1]])


def lowest_labels(costs: F64, starts: I64) -> I32:
    """The place of the first lowest entry in each row."""
    places = np.flatnonzero(costs == row_minima(costs, starts))
    return np.asarray(places.take(np.searchsorted(places, starts[:-1])) - starts[:-1], np.int32)


def propagation_memory(sizes: F64) -> int:
    """The bytes that `Propagation` takes for a join graph with tables of these sizes."""
    return int(8 * sizes.sum() + 32 * sizes.max() + 96 * len(sizes))


def message_work(join: JoinGraph, sizes: F64) -> F64:
    """The work of each message of an iteration."""
    return _ENTRY_WORK * (sizes.take(join.sends.senders) + sizes.take(join.sends.receivers)) + _LINK_WORK


class Propagation:
    """The tables of a join graph. `soft` makes them sum probabilities, and otherwise they take minima.

    `caution` is that of `JoinGraph.weights`.
    """

    def __init__(self, terms: WrittenTerms, join: JoinGraph, soft: bool, run: Run, caution: float = 0.0) -> None:
        self.terms, self.join, self._soft = terms, join, soft
        run.check()
        counts = terms.counts
        sizes = join.sizes(counts)
        run.reserve(propagation_memory(sizes), "the beliefs")
        table_starts = starts_of(sizes.astype(np.int64))
        tables = Tables(join.starts, join.sites, table_starts, np.zeros(table_starts[-1]))
        weights = join.weights(caution)
        self.graph = ClusterGraph(counts, tables, weights, terms.ceiling)
        self.beliefs = tables.values[: len(terms.costs)]  # the hubs' tables, shaped like the unary costs
        self.beliefs[:] = terms.costs

        block, largest = max(BLOCK, int(counts.max())), int(sizes.max())
        indices = np.zeros(len(counts), np.int64), np.empty(block, np.int64)
        self._scratch = ClusterScratch(*indices, np.empty(block), np.empty(largest, np.int64), *np.empty((3, largest)))
        work = message_work(join, sizes)
        self.pass_work = float(work.sum()) / 2
        self._all_sends, self._all_tables = _chunks(work), _chunks(2 * sizes + 20)
        for start, stop in _chunks(sizes[join.homes] + _LINK_WORK):
            run.check()
            add_terms(self.graph, Tables(*terms.cliques), join.homes, self._scratch, start, stop)

    def iterate(self, run: Run, damping: float) -> float:
        """A forward and a backward pass. Returns the largest change that a site was offered, in nats."""
        change = 0.0
        for start, stop in self._all_sends:
            run.check()
            latest = send_messages(self.graph, self.join.sends, self._scratch, self._soft, damping, start, stop)
            change = max(change, latest)
        return change

    def lean_towards(self, labeling: Array, run: Run) -> None:
        """Leaves the messages as they are when all sites are fairly sure of these labels."""
        bias = np.full(len(self.beliefs), self.terms.leaning)
        bias[self.terms.label_starts[:-1] + labeling] = 0
        self.beliefs += bias
        try:
            self.iterate(run, 0.0)
        finally:
            self.beliefs -= bias

    def labeling(self) -> I32:
        """Each site's label of lowest belief."""
        return lowest_labels(self.beliefs, self.terms.label_starts)

    def log_partition(self) -> float:
        """The Bethe estimate, which is exact on a graph without cycles after one iteration.

        Z is the sum over labelings of the product of the clusters' masses over that of the links'. The estimate puts
        each table's total mass in place of its entry. It is -inf only if the zeros prove that nothing is allowed.
        """
        minima, clusters = np.empty(len(self.join.starts) - 1), self.join.clusters
        for start, stop in self._all_tables:
            soft_minima(self.graph.tables, self._scratch.masses, minima, start, stop)
        if minima.max() == np.inf:
            return -math.inf
        minima *= self.graph.weights
        return float(minima[clusters:].sum() - minima[:clusters].sum() - self.terms.constant)


def _chunks(work: Array) -> list[tuple[int, int]]:
    """Ranges of items that take about a chunk of work each, given every item's work."""
    filled = np.cumsum(work) // CHUNK
    return list(itertools.pairwise([0, *(np.flatnonzero(np.diff(filled)) + 1).tolist(), len(work)]))
