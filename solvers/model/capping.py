"""A stand-in for a model with huge costs, whose own costs are all moderate.

Each term loses its lowest reachable cost (see `solvers.model.reach`) if that is huge, and what is still huge is capped.

Write m_t for term t's lowest reachable cost, and θ and θ′ for the costs before and after. Capping never lowers a
higher cost below a lower one and never widens a difference, so for every labeling x of the labels that are left

    E(x) = E′(x) + offset + surplus(x)

    offset = Σ m_t − θ′_t(at m_t)          surplus(x) = Σ (θ_t(x) − m_t) − (θ′_t(x) − θ′_t(at m_t)) ≥ 0

So a bound for E′, plus the offset, is a bound for E. The surplus is 0 unless x pays a cost that was capped, and so an
optimum of E′ that pays none is an optimum of E. Each of these sums is formed term by term, where huge costs cancel
exactly.
"""

import dataclasses
import math

import numpy as np

from solvers.kernels.model.huge import Limits, Reach, cap_sites, cap_tables
from solvers.kernels.terms import COST_TYPES, TABLE, Graph, Pairwise, UnaryCosts
from solvers.model.build.cliques import MOST_FACTOR_SITES
from solvers.model.model import Array, Model, starts_of
from solvers.model.reach import ReachableCosts
from solvers.model.scale import exact_sum, first_factor, ordinary_cost, sums_by_member, term_costs
from solvers.model.traits import edge_tables
from solvers.runtime.jit import F64
from solvers.runtime.memory import Memory
from solvers.runtime.parallel import in_chunks

# In ordinary costs. A higher cap would suffice for more models at the first attempt, but leaves float32 fewer digits.
_FIRST_CAP = 2.0**12
_FLOAT64, _FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)


def first_cap(model: Model) -> float:
    """A power of two, so that whole costs stay whole."""
    return _FIRST_CAP * 2.0 ** math.ceil(math.log2(ordinary_cost(model)))


def capping_memory(model: Model) -> int:
    """Bytes for the reachable costs and one stand-in, without the tables that edges have of their own."""
    terms = model.terms
    tables = len(model.shared_costs) + len(terms.factors.tables) + len(terms.graph.weights)
    stored = 8 if COST_TYPES[terms.unary.cost_type] == _FLOAT64 else 4
    scratch = 8 * model.labels * (MOST_FACTOR_SITES if model.factor_count else 2)
    return (1 + stored) * model.entries + 24 * tables + 64 * (first_factor(model) + model.factor_count) + scratch


class CappedModel:
    """`model` is the stand-in for `original`. The module's text defines `offset` and `surplus`."""

    def __init__(self, reachable: ReachableCosts, cap: float, memory: Memory) -> None:
        """An infinite `cap` only takes the lowest costs off. Then no labeling has a surplus."""
        self.original = original = reachable.model
        reach, limits = reachable.reach, Limits(first_cap(original) / 8, cap)
        # A term that allows nothing stays so in the stand-in, and needs no offset.
        self._lows = np.where(np.isfinite(reach.lows), reach.lows, 0.0)
        self._capped_lows = np.where(np.abs(self._lows) > limits.base, 0.0, self._lows)

        graph, pairwise = _with_shared_potential_capped(original, limits)
        sharing = self._sharing_edges(reach)
        numbers = sharing - original.sites
        shared_lows = graph.weights[numbers % max(1, len(graph.weights))] * pairwise.tables[reach.places[sharing]]
        # Without a cap, a huge cost that an edge is forced to pay can come off only in a table of its own.
        forced = (np.abs(shared_lows) > limits.base) & (cap == math.inf)
        self._capped_lows[sharing[~forced]] = shared_lows[~forced]
        if len(pairwise.table_starts) or forced.any():
            graph, pairwise = _with_own_tables(original, graph, pairwise, numbers[forced], reach, limits, memory)

        factors = original.terms.factors._replace(tables=original.terms.factors.tables.copy())
        factor_lows = reach.lows[reach.first_factor :]
        cap_tables(factors.tables, factors.table_starts, np.ones(len(factor_lows)), factor_lows, limits)
        unary = _capped_sites(original, reach, limits)
        terms = original.terms._replace(unary=unary, graph=graph, pairwise=pairwise, factors=factors)
        self.model = dataclasses.replace(original, terms=terms)
        self.shifts = not np.array_equal(self._lows, self._capped_lows)
        self.offset = exact_sum(np.concatenate(self._offset_parts()), ordinary_cost(original)) if self.shifts else 0.0

    def _sharing_edges(self, reach: Reach) -> Array:
        """The terms of the edges that use the shared potential and allow something."""
        model, edges = self.original, slice(self.original.sites, reach.first_factor)
        numbers = np.flatnonzero((reach.places[edges] >= 0) & np.isfinite(reach.lows[edges]))
        table_starts = model.terms.pairwise.table_starts
        return model.sites + (numbers[table_starts[numbers] < 0] if len(table_starts) else numbers)

    def surplus(self, labeling: Array) -> float:
        """For a labeling that the stand-in allows."""
        rises = term_costs(self.original, self.original.terms, labeling) - self._lows
        rises -= term_costs(self.original, self.model.terms, labeling) - self._capped_lows
        return max(0.0, float(rises.sum()))

    def member_offsets(self) -> F64:
        """The offset of each member of a stack, or of the model as its own one member."""
        return sums_by_member(self.original, *self._offset_parts())

    def _offset_parts(self) -> tuple[F64, F64]:
        """Two arrays by term that add up to the offset. Where a term's lowest cost is unchanged, both are 0."""
        changed = self._lows != self._capped_lows
        return np.where(changed, self._lows, 0.0), np.where(changed, -self._capped_lows, 0.0)


def _capped_sites(model: Model, reach: Reach, limits: Limits) -> UnaryCosts:
    """In float32, if the costs were sent in no more and their differences fit."""
    unary = model.terms.unary

    def write(costs: Array) -> bool:
        def write_chunk(start: int, stop: int) -> bool:
            return cap_sites(unary, reach, limits, costs, model.scratch(), start, stop)

        return all(in_chunks(write_chunk, model.sites, model.chunk))

    costs = np.empty(model.entries, _FLOAT64 if COST_TYPES[unary.cost_type] == _FLOAT64 else _FLOAT32)
    if not write(costs):
        costs = np.empty(model.entries, _FLOAT64)
        write(costs)
    return unary._replace(data=costs.view(np.uint8), cost_type=COST_TYPES.index(costs.dtype), negated=False)


def _with_shared_potential_capped(model: Model, limits: Limits) -> tuple[Graph, Pairwise]:
    """Edges go on sharing their potential, as that is what makes them fast. So its table and their weights are capped.

    The tables that edges have of their own are left out.
    """
    graph, pairwise = model.terms.graph, model.terms.pairwise
    size, strengths = len(model.shared_costs), np.abs(graph.weights[graph.weights != 0])
    # A table is followed by its transpose.
    tables = pairwise.tables[: 2 * size if pairwise.kind == TABLE else size].copy()
    if pairwise.kind == TABLE and len(strengths):
        # Under weak edges a table may hold more before its costs are huge.
        weakness = 1 / min(1.0, max(float(np.median(strengths)), 1e-50))
        table_limits = Limits(limits.base * weakness, limits.cap * weakness)
        cap_tables(tables, np.array([0, 2 * size]), np.ones(1), tables.min(keepdims=True), table_limits)
    levels = np.unique(tables[np.isfinite(tables)])
    # Under the strongest weight, even the potential's first step above its lowest cost is as high as the cap.
    step = float(levels[1] - levels[0] if len(levels) > 1 else np.abs(levels).max(initial=0))
    strongest = limits.cap / step if step else math.inf
    return graph._replace(weights=np.clip(graph.weights, -strongest, strongest)), pairwise._replace(tables=tables)


def _with_own_tables(
    model: Model, graph: Graph, pairwise: Pairwise, more: Array, reach: Reach, limits: Limits, memory: Memory
) -> tuple[Graph, Pairwise]:
    """Adds a capped table of weight 1 for each edge that has its own in `model`, and for the edge numbers in `more`."""
    edges, old_starts = model.edge_list(), model.terms.pairwise.table_starts
    own = np.isin(edges.numbers, more)
    if len(old_starts):
        own |= old_starts[edges.numbers] >= 0
    numbers, starts = edges.numbers[own], starts_of(model.label_counts[edges.ends[own]].prod(axis=1))
    memory.reserve(16 * int(starts[-1]), "the capped tables")
    tables = edge_tables(model, np.flatnonzero(own))
    cap_tables(tables, starts, np.ones(len(numbers)), reach.lows[model.sites + numbers], limits)

    count = reach.first_factor - model.sites
    # A grid may have just one weight for each direction.
    weights = np.tile(graph.weights, math.ceil(count / len(graph.weights)))[:count]
    table_starts = np.full(count, -1, np.int64)
    table_starts[numbers], weights[numbers] = len(pairwise.tables) + starts[:-1], edges.weights[own] != 0
    graph = graph._replace(weights=weights, weights_per_site=len(model.offsets))
    return graph, pairwise._replace(tables=np.concatenate([pairwise.tables, tables]), table_starts=table_starts)
