"""The energy of a labeling, the local energy of a site, and how one changes the other.

A tally is three floats: a sum, the rounding error it has lost, and a count of infinite terms. Terms can be added and
taken out again in any order, so a forbidden or huge cost leaves no trace once it is gone. That holds for costs of two
sizes. With more, about 100 bits of the largest sum are kept, and `solvers.model.scale` has an exact sum.
"""

import numpy as np

from solvers.kernels.terms import (
    TABLE,
    UNCOMMITTED,
    Terms,
    UnaryCosts,
    add_row,
    adjacent,
    best_label,
    degree,
    edge_layout,
    factor_row,
    factors_of,
    fill,
    link,
    slots,
    unary_cost,
    unary_row,
    weighted,
)
from solvers.runtime.jit import F64, I32, U8, inline, kernel

Tally = tuple[float, float, float]
EMPTY_TALLY = (0.0, 0.0, 0.0)
STALE = 255
# A constant this large in a site's costs would take half of float64's digits from its neighbours' say.
_HUGE_CONSTANT = 2.0**26


@inline
def tallied(tally: Tally, cost: float, sign: float) -> Tally:
    before, error, infinite = tally
    if cost == np.inf:
        return before, error, infinite + sign
    cost *= sign
    after = before + cost
    taken = after - before
    return after, error + ((before - (after - taken)) + (cost - taken)), infinite


@inline
def tally_value(tally: Tally) -> float:
    return np.inf if tally[2] > 0 else tally[0] + tally[1]


@inline
def merged(tally: Tally, other: Tally) -> Tally:
    after, error, infinite = tallied(tally, other[0], 1.0)
    return after, error + other[1], infinite + other[2]


@inline
def improves(change: Tally) -> bool:
    """Fewer forbidden terms, or as many and a lower sum."""
    return change[2] < 0 or (change[2] == 0 and change[0] + change[1] < 0)


@inline
def mark_stale(terms: Terms, stale: U8, site: int) -> None:
    """Sets every bit for the site and its neighbours. Each kind of local search clears its own as it visits them."""
    stale[site] = STALE
    for index in range(degree(terms.graph, terms.factors, site)):
        other = adjacent(terms.graph, terms.factors, site, index)
        if other >= 0:
            stale[other] = STALE


@inline
def tally_site(terms: Terms, labeling: I32, site: int, label: int, sign: float, once: bool, tally: Tally) -> Tally:
    """Adds `sign` times each committed term with `site` at `label`; with `once`, only those that list it first."""
    unary, graph, pairwise, factors = terms
    tally = tallied(tally, unary_cost(unary, site, label), sign)
    # A named potential costs nothing between equal labels, which is most edges of a picture.
    free_label = label if pairwise.kind != TABLE and len(pairwise.table_starts) == 0 else UNCOMMITTED
    # On a grid, a site is first in the edges of its even slots.
    for slot in range(0, slots(graph, site), 2 if once and len(graph.steps) else 1):
        other, edge, weight, first = link(graph, site, slot)
        if other < 0 or labeling[np.uint64(other)] == free_label:
            continue
        if (first or not once) and labeling[other] != UNCOMMITTED:
            start, own, others = edge_layout(unary, pairwise, site, other, edge, first)
            cost = pairwise.tables[start + own * label + others * labeling[other]]
            tally = tallied(tally, weighted(weight, cost), sign)
    for factor in factors_of(factors, site):
        if not once or factors.sites[factors.starts[factor]] == site:
            start, stride = factor_row(factors, factor, site, labeling)
            if start >= 0:
                tally = tallied(tally, factors.tables[start + stride * label], sign)
    return tally


@inline
def tally_move(terms: Terms, labeling: I32, site: int, label: int, tally: Tally) -> Tally:
    """Adds what moving the site to `label` would change."""
    # A loop over the old label and the new, as a second call would double the compiled code of every caller.
    for held, sign in ((np.int64(labeling[site]), -1.0), (np.int64(label), 1.0)):
        if held != UNCOMMITTED:
            tally = tally_site(terms, labeling, site, int(held), sign, False, tally)
    return tally


@inline
def relabel(terms: Terms, labeling: I32, site: int, label: int, tally: Tally) -> Tally:
    """Moves the site and returns the tally after the move."""
    tally = tally_move(terms, labeling, site, label, tally)
    labeling[site] = label
    return tally


@inline
def _drop_huge_constant(costs: F64) -> None:
    """A site without data, whose costs are all the same 1e30, must still follow its neighbours."""
    if not _HUGE_CONSTANT < abs(costs[0]) < np.inf:
        return
    for label in range(1, len(costs)):
        if costs[label] != costs[0]:
            return
    fill(costs, 0.0)


@inline
def local_energy(terms: Terms, labeling: I32, site: int, scratch: F64) -> F64:
    """E_i over the site's labels, up to a constant, as a view of `scratch`.

    Cliques with another site uncommitted do not count.
    """
    unary, graph, pairwise, factors = terms
    costs = unary_row(unary, site, scratch)
    _drop_huge_constant(costs)
    for slot in range(slots(graph, site)):
        other, edge, weight, first = link(graph, site, slot)
        if other >= 0 and labeling[other] != UNCOMMITTED:
            start, own, others = edge_layout(unary, pairwise, site, other, edge, first)
            add_row(pairwise.tables, start + others * labeling[other], own, weight, costs)
    for factor in factors_of(factors, site):
        start, stride = factor_row(factors, factor, site, labeling)
        if start >= 0:
            add_row(factors.tables, start, stride, 1.0, costs)
    return costs


@kernel
def tally_energy(terms: Terms, labeling: I32, start: int, stop: int) -> Tally:
    """The committed terms whose first site lies in the range."""
    tally: Tally = EMPTY_TALLY
    for site in range(start, stop):
        if labeling[site] != UNCOMMITTED:
            tally = tally_site(terms, labeling, site, labeling[site], 1.0, True, tally)
    return tally


@kernel
def cheapest_labels(unary: UnaryCosts, labeling: I32, scratch: F64, start: int, stop: int) -> None:
    for site in range(start, stop):
        labeling[site] = best_label(unary_row(unary, site, scratch))


@kernel
def commit_rest(terms: Terms, labeling: I32, scratch: F64) -> None:
    """Gives the uncommitted sites their best labels, in index order."""
    for site in range(terms.graph.sites):
        if labeling[site] == UNCOMMITTED:
            labeling[site] = best_label(local_energy(terms, labeling, site, scratch))
