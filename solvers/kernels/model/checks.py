"""Single passes over costs: what is wrong with them, and what they are like."""

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied, tally_value
from solvers.kernels.terms import (
    Graph,
    Terms,
    UnaryCosts,
    factors_of,
    has_own_table,
    label_range,
    link,
    slots,
    unary_row,
)
from solvers.runtime.jit import F64, Floats, inline, kernel
from solvers.runtime.lanes import higher, if_less, lower, span

# Costs that are convex on paper may miss by this share of their size once they have been rounded.
_ROUNDING = 2.0**-50

# The lowest value, the highest finite one, whether all are whole, and whether any is infinite.
Extent = tuple[float, float, bool, bool]


@kernel
def first_outside(values: Floats, low: float, high: float, also: float) -> int:
    """The first index whose value is neither within [low, high] nor equal to `also`, or -1."""
    for start in range(0, len(values), 1024):
        block, good = span(values, start, min(1024, len(values) - start)), 0
        for index in range(len(block)):
            good += ((low <= block[index]) & (block[index] <= high)) | (block[index] == also)
        if good < len(block):
            for index in range(len(block)):
                if not (low <= block[index] <= high or block[index] == also):
                    return start + index
    return -1


@inline
def extent(values: F64) -> Extent:
    low, high, top, fraction = np.inf, -np.inf, -np.inf, 0.0
    for index in range(len(values)):
        value = values[index]
        finite = if_less(value, np.inf, value, 0.0)
        low, top = lower(low, value), higher(top, value)
        high = higher(high, if_less(value, np.inf, value, -np.inf))
        fraction = higher(fraction, finite - np.floor(finite))
    return low, high, fraction == 0, top == np.inf


@inline
def _term_extent(terms: Terms, shared: Extent, site: int, term: int, scratch: F64) -> Extent:
    """Of the site's unary costs (-1), edge slot or factor; all zeros unless the site is that term's first.

    `shared` is the extent of the shared potential. With mixed label counts an edge uses only some of it, which makes
    the result wider than it could be, never narrower.
    """
    unary, graph, pairwise, factors = terms
    weight, values, edges = 1.0, span(scratch, 0, 0), slots(graph, site)
    if term < 0:
        values = unary_row(unary, site, scratch)
    elif term < edges:
        other, edge, weight, first = link(graph, site, term)
        if other < 0 or not first or weight == 0:
            return 0.0, 0.0, True, False
        if has_own_table(pairwise, edge):
            size = label_range(unary, site)[1] * label_range(unary, other)[1]
            values = span(pairwise.tables, pairwise.table_starts[edge], size)
    else:
        factor = factors_of(factors, site)[term - edges]
        if factors.sites[factors.starts[factor]] != site:
            return 0.0, 0.0, True, False
        origin = factors.table_starts[factor]
        values = span(factors.tables, origin, factors.table_starts[factor + 1] - origin)
    low, high, whole, infinite = extent(values) if len(values) else shared
    low, high = (weight * low, weight * high) if weight > 0 else (weight * high, weight * low)
    return low, high, whole and weight == np.floor(weight), infinite


@inline
def _survey_weights(graph: Graph, start: int, stop: int) -> tuple[float, float, bool]:
    """Of the edges whose first site lies in the range: the least weight or 0, their sum, and whether all are whole."""
    least = total = fraction = 0.0
    for site in range(start, stop):
        # On a grid, a site is first in the edges of its even slots.
        for slot in range(0, slots(graph, site), 2 if len(graph.steps) else 1):
            _, _, weight, first = link(graph, site, slot)
            weight *= first
            least, total, fraction = lower(least, weight), total + weight, higher(fraction, weight - np.floor(weight))
    return least, total, fraction == 0


@kernel
def survey(
    terms: Terms, shared: F64, scratch: F64, start: int, stop: int
) -> tuple[float, float, float, float, bool, bool]:
    """The fields of `solvers.model.traits.CostRange`, over the terms whose first site lies in the range."""
    floor: Tally = EMPTY_TALLY
    magnitude, negative, ceiling, whole, forbids = 0.0, 0.0, 0.0, True, False
    shared_extent = extent(shared)
    # Edges whose lowest cost is 0, as under any named potential that attracts, count by their weights alone.
    has_tables = len(terms.pairwise.table_starts) > 0 or len(terms.factors.sites) > 0
    by_weights = shared_extent[0] == 0 and not has_tables
    if by_weights:
        least, total, are_whole = _survey_weights(terms.graph, start, stop)
        by_weights = least >= 0
        if by_weights and total > 0:
            ceiling, whole, forbids = total * shared_extent[1], are_whole and shared_extent[2], shared_extent[3]
    for site in range(start, stop):
        for term in range(-1, 0 if by_weights else slots(terms.graph, site) + len(factors_of(terms.factors, site))):
            low, high, all_whole, infinite = _term_extent(terms, shared_extent, site, term, scratch)
            if low == np.inf:
                return np.inf, 0.0, 0.0, 0.0, True, True
            floor, magnitude, ceiling = tallied(floor, low, 1.0), magnitude + abs(low), ceiling + high
            if term >= 0:
                negative -= min(low, 0.0)
            whole &= all_whole
            forbids |= infinite and term >= 0
    return tally_value(floor), magnitude, negative, ceiling, whole, forbids


@kernel
def sample_spreads(terms: Terms, shared: F64, step: int, of_cliques: F64, of_sites: F64, scratch: F64) -> None:
    """Notes the finite ranges of the terms of every `step`-th site, for as long as there is room."""
    shared_extent, cliques = extent(shared), 0
    for index in range(min(len(of_sites), terms.graph.sites // step)):
        site = index * step
        for term in range(-1, slots(terms.graph, site) + len(factors_of(terms.factors, site))):
            low, high, _, _ = _term_extent(terms, shared_extent, site, term, scratch)
            if term < 0:
                of_sites[index] = high - low
            elif high > low and cliques < len(of_cliques):
                of_cliques[cliques] = high - low
                cliques += 1


@kernel
def fit_parabolas(unary: UnaryCosts, centres: F64, curvatures: F64, scratch: F64, start: int, stop: int) -> bool:
    """Whether each site's costs are convex in the label, with the allowed labels in one run. Stops at the first not.

    Notes each site's cheapest label, and the a of the parabola a·(label - centre)² that has its mean curvature.
    """
    for site in range(start, stop):
        costs = unary_row(unary, site, scratch)
        first, last = 0, len(costs) - 1
        while first < last and costs[first] == np.inf:
            first += 1
        while first < last and costs[last] == np.inf:
            last -= 1
        count = max(0, last - first - 1)
        below, at, above = (
            span(costs, first, count),
            span(costs, min(first + 1, last), count),
            span(costs, last + 1 - count, count),
        )
        bent = falling = 0
        for label in range(count):
            rise, next_rise = at[label] - below[label], above[label] - at[label]
            bent += (next_rise - rise >= -_ROUNDING * (abs(below[label]) + abs(above[label]))) & (at[label] < np.inf)
            falling += rise < 0
        if bent < count:
            return False
        centres[site] = first + falling + (first < last and costs[last] < costs[last - 1])
        curvatures[site] = (
            ((costs[last] - costs[last - 1]) - (costs[first + 1] - costs[first])) / (2 * count) if count else np.inf
        )
    return True
