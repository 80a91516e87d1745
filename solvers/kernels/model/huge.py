"""Passes over the terms of a model that has huge costs. `solvers.model.capping` explains what they are for.

Arrays "by term" hold the sites, then the edges by their numbers, then the factors.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.terms import (
    TABLE,
    Terms,
    UnaryCosts,
    edge_layout,
    factor_row,
    factors_of,
    fill,
    has_own_table,
    label_range,
    link,
    read_costs,
    slots,
    unary_cost,
    unary_row,
    weighted,
)
from solvers.runtime.jit import F64, I32, I64, U8, Floats, inline, kernel
from solvers.runtime.lanes import higher, if_less, lower, span


class Reach(NamedTuple):
    """Which labels a good labeling can still take, and the least that each term can then cost."""

    allowed: U8  # like the unary costs
    narrowed: U8  # by site: whether it has lost a label
    lows: F64  # by term
    places: I64  # by term: where in its tables a clique has that lowest cost; -1 for a site or an absent edge
    first_factor: int  # its index among the terms


class Clique(NamedTuple):
    """Scratch that describes an edge or a factor: a cost stands at its table's origin + Σ stride · label."""

    sites: I64
    strides: I64
    digits: I64  # the labels of the entry at hand
    minima: F64  # (64 · labels,): for each site and label, the lowest allowed cost with that label


class SharedPotential(NamedTuple):
    """What spares most edges a search through the potential that they share."""

    lowest_place: int
    highest_place: int
    gentle_weight: float  # an edge whose weight is smaller in size has no huge or infinite cost


@inline
def _largest(values: F64) -> float:
    largest = 0.0
    for index in range(len(values)):
        size = abs(values[index])
        largest = higher(largest, if_less(size, np.inf, size, 0.0))
    return largest


@inline
def _share(values: F64, part: int, parts: int) -> F64:
    start = len(values) * part // parts
    share: F64 = span(values, start, len(values) * (part + 1) // parts - start)
    return share


@kernel
def largest_entries(terms: Terms, entries: int, scratch: F64, part: int, parts: int) -> tuple[float, float, float]:
    """The largest finite sizes in one of `parts` equal shares of the model.

    They are those of the first `entries` unary costs and the factors, of the edges' weights and of the edges' tables.
    """
    unweighted, stop = _largest(_share(terms.factors.tables, part, parts)), entries * (part + 1) // parts
    for start in range(entries * part // parts, stop, len(scratch)):
        block = span(scratch, 0, min(len(scratch), stop - start))
        read_costs(terms.unary, start, block)
        unweighted = max(unweighted, _largest(block))
    weights, tables = _share(terms.graph.weights, part, parts), _share(terms.pairwise.tables, part, parts)
    return unweighted, _largest(weights), _largest(tables)


@kernel
def list_costs(terms: Terms, labeling: I32, first_factor: int, costs: F64, start: int, stop: int) -> None:
    """Fills `costs`, by term, for the terms whose first site lies in the range."""
    unary, graph, pairwise, factors = terms
    for site in range(start, stop):
        label = labeling[site]
        costs[site] = unary_cost(unary, site, label)
        for slot in range(slots(graph, site)):
            other, edge, weight, first = link(graph, site, slot)
            if other >= 0 and first:
                origin, own, others = edge_layout(unary, pairwise, site, other, edge, True)
                cost = pairwise.tables[origin + own * label + others * labeling[other]]
                costs[graph.sites + edge] = weighted(weight, cost)
        for factor in factors_of(factors, site):
            if factors.sites[factors.starts[factor]] == site:
                origin, stride = factor_row(factors, factor, site, labeling)
                costs[first_factor + factor] = factors.tables[origin + stride * label]


@inline
def _drop_labels(reach: Reach, site: int, start: int, costs: F64, low: float, limit: float) -> bool:
    """Drops the site's labels that cost more than `limit` above `low`, or infinitely much. Returns whether any did."""
    dropped = False
    for label in range(len(costs)):
        if reach.allowed[start + label] and (costs[label] == np.inf or costs[label] - low > limit):
            reach.allowed[start + label], reach.narrowed[site], dropped = 0, 1, True
    return dropped


@kernel
def narrow_sites(unary: UnaryCosts, reach: Reach, limit: float, scratch: F64, start: int, stop: int) -> None:
    """Notes each site's lowest allowed cost, and drops the labels that lie more than `limit` above it."""
    for site in range(start, stop):
        costs, first, low = unary_row(unary, site, scratch), label_range(unary, site)[0], np.inf
        for label in range(len(costs)):
            if reach.allowed[first + label]:
                low = min(low, costs[label])
        reach.lows[site] = low
        _drop_labels(reach, site, first, costs, low, limit)


@inline
def _narrow_clique(
    unary: UnaryCosts, reach: Reach, clique: Clique, order: int, tables: F64, origin: int, weight: float, limit: float
) -> tuple[float, int, bool]:
    """Returns the lowest allowed cost, its place in `tables`, and whether a label was dropped."""
    width, last, low, place = unary.labels, order - 1, np.inf, origin
    row_start, row_length = label_range(unary, clique.sites[last])
    row_minima, digits = span(clique.minima, last * width, row_length), span(clique.digits, 0, last)
    fill(span(clique.minima, 0, order * width), np.inf)
    fill(digits, 0)
    axis = 0
    while axis >= 0:
        index, allowed = origin, True
        for axis in range(last):
            index += clique.strides[axis] * digits[axis]
            allowed &= reach.allowed[label_range(unary, clique.sites[axis])[0] + digits[axis]] != 0
        row_low = np.inf
        for label in range(row_length):
            if not allowed:
                break
            if reach.allowed[row_start + label]:
                cost = weight * tables[index + clique.strides[last] * label]
                row_minima[label], row_low = lower(row_minima[label], cost), lower(row_low, cost)
                if cost < low:
                    low, place = cost, index + clique.strides[last] * label
        for axis in range(last):
            clique.minima[axis * width + digits[axis]] = min(clique.minima[axis * width + digits[axis]], row_low)
        axis = last - 1
        while axis >= 0 and digits[axis] + 1 == label_range(unary, clique.sites[axis])[1]:
            digits[axis], axis = 0, axis - 1
        if axis >= 0:
            digits[axis] += 1
    dropped = False
    for axis in range(order):
        start, count = label_range(unary, clique.sites[axis])
        dropped |= _drop_labels(reach, clique.sites[axis], start, span(clique.minima, axis * width, count), low, limit)
    return low, place, dropped


@kernel
def narrow_cliques(
    terms: Terms,
    reach: Reach,
    shared: SharedPotential,
    clique: Clique,
    limit: float,
    forward: bool,
    start: int,
    stop: int,
) -> bool:
    """`narrow_sites` for the cliques of a range of sites, counted from the first site or from the last.

    A label is dropped once every allowed entry that has it lies too high. Returns whether any label was.
    """
    unary, graph, pairwise, factors = terms
    changed = False
    for step in range(start, stop):
        site = step if forward else graph.sites - 1 - step
        edges, members = slots(graph, site), factors_of(factors, site)
        for index in range(edges + len(members)):
            if index < edges:
                other, edge, weight, first = link(graph, site, index)
                if other < 0 or not first or weight == 0:
                    continue
                term, order, tables = graph.sites + edge, 2, pairwise.tables
                # Between sites that have all their labels, a named potential that attracts can always be 0.
                attracts = pairwise.kind != TABLE and weight * pairwise.weight >= 0
                free = attracts and not (reach.narrowed[site] or reach.narrowed[other])
                if not has_own_table(pairwise, edge) and (free or abs(weight) < shared.gentle_weight):
                    place = shared.lowest_place if weight > 0 else shared.highest_place
                    reach.lows[term], reach.places[term] = weight * tables[place], place
                    continue
                origin, clique.strides[0], clique.strides[1] = edge_layout(unary, pairwise, site, other, edge, True)
                clique.sites[0], clique.sites[1] = site, other
            else:
                factor = members[index - edges]
                position, origin = factors.starts[factor], factors.table_starts[factor]
                if factors.sites[position] != site:
                    continue
                term, order = reach.first_factor + factor, factors.starts[factor + 1] - position
                tables, weight = factors.tables, 1.0
                for axis in range(order):
                    clique.sites[axis] = factors.sites[position + axis]
                    clique.strides[axis] = factors.strides[position + axis]
            low, place, dropped = _narrow_clique(unary, reach, clique, order, tables, origin, weight, limit)
            reach.lows[term], reach.places[term] = low, place
            changed |= dropped
    return changed


class Limits(NamedTuple):
    base: float  # a term whose lowest cost is larger than this in size loses it
    cap: float  # at least 8 times `base`; infinite to cap nothing


@inline
def _shifted(cost: float, low: float, limits: Limits) -> float:
    """Entries far below `low` belong to labels that were dropped, so their cost does not matter."""
    return max(cost - low if limits.base < abs(low) < np.inf else cost, -limits.base)


@inline
def _capped(cost: float, low: float, limits: Limits) -> float:
    """A cost of a term whose lowest is `low`, as the stand-in has it.

    What is still above the cap once `low` is gone comes down to about the cap, where costs that were ordinary keep
    their differences. So the result never falls as `cost` rises, and never rises faster.
    """
    if cost == np.inf:
        return np.inf
    return min(_shifted(cost, low, limits), limits.cap + min(max(cost, -limits.base), limits.base))


@kernel
def cap_sites(
    unary: UnaryCosts, reach: Reach, limits: Limits, out: Floats, scratch: F64, start: int, stop: int
) -> bool:
    """Writes a range of sites' capped costs, infinite for a dropped label. Returns whether `out` is wide enough."""
    fits = True
    for site in range(start, stop):
        costs, first, low = unary_row(unary, site, scratch), label_range(unary, site)[0], reach.lows[site]
        for label in range(len(costs)):
            cost = _capped(costs[label], low, limits) if reach.allowed[first + label] else np.inf
            out[first + label] = cost
            stored = out[first + label]
            # Rounding does no harm to a cost that was capped anyway.
            fits &= stored == cost or limits.cap / 2 < stored <= _shifted(costs[label], low, limits)
    return fits


@kernel
def cap_tables(tables: F64, starts: I64, weights: F64, lows: F64, limits: Limits) -> None:
    """Multiplies each table by its weight and caps it, in place. Table i runs from `starts[i]` to `starts[i + 1]`."""
    for table in range(len(lows)):
        for index in range(starts[table], starts[table + 1]):
            tables[index] = _capped(weighted(weights[table], tables[index]), lows[table], limits)
