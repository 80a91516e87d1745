"""TRW-S in a window: a few sites of a pairwise model whose edges share one potential and whose sites share labels.

Each edge holds a *loan* to each of its two sites: a vector that is added to the site's costs and taken off the edge's.
The loans of an edge never add up to more than its cost at any pair of labels. So, whatever else they are,

    energy ≥ Σ over sites of the lowest entry of (costs + loans),

and a change to a site's costs touches that one term. A site *pulls* on an edge by taking the largest loan that the
other end's leaves, and *pushes* by giving part of it back. Neither lowers the bound. TRW-S is each site in turn pulling
on the edges behind it and pushing equal shares of its belief into those ahead (Kolmogorov 2015).

A loan is stored in float32, lowered by more than all the rounding on its way there. It is worked out anew at each pull,
so no error builds up. An edge that leaves the window is only pulled on.
"""

from typing import NamedTuple

from solvers.kernels.convolve import SCRATCH_ROWS, min_convolve
from solvers.kernels.live.blocks import BLOCK_SITES
from solvers.kernels.terms import (
    Graph,
    Terms,
    add,
    add_row,
    best_label,
    copy,
    link,
    lowest,
    slots,
    table_layout,
    unary_row,
)
from solvers.runtime.jit import F32, F64, I32, I64, inline, kernel
from solvers.runtime.lanes import span

WINDOW_SCRATCH = SCRATCH_ROWS + 6
# A loan is lowered by the first share of its size, twice float32's rounding, and by the second of its edge's largest
# cost, which is far above float64's in finding it.
_LOAN_MARGIN, _EDGE_MARGIN = 2.0**-23, 2.0**-36
# The share of its terms' sizes that is added to a gap, for the rounding in adding them up.
_GAP_MARGIN = 2.0**-42


class Loans(NamedTuple):
    values: F32  # (edge numbers, 2, labels): to the edge's first site, then to its second
    largest: float  # no entry of the potential is larger in size


class Window(NamedTuple):
    sites: I32  # in the order of a forward pass
    places: I32  # by site: where it is in `sites`, or -1


@inline
def _loan(loans: Loans, labels: int, edge: int, to_first: bool) -> F32:
    loan: F32 = span(loans.values, (2 * edge + (not to_first)) * labels, labels)
    return loan


@inline
def _above_lowest(terms: Terms, site: int, scratch: F64) -> F64:
    """The site's costs less their lowest, so that a huge one takes no digits from what is added to them."""
    row = unary_row(terms.unary, site, scratch)
    low = lowest(row)
    for label in range(len(row)):
        row[label] -= low
    return row


@inline
def _add_edge(terms: Terms, edge: int, first: bool, weight: float, other_label: int, row: F64) -> None:
    labels = len(row)
    start, along_own, along_other = table_layout(terms.pairwise, labels, edge, first, labels, labels)
    add_row(terms.pairwise.tables, start + along_other * other_label, along_own, weight, row)


@kernel
def widen(graph: Graph, places: I32, sites: I32, ring: int, size: int) -> int:
    """Appends the new neighbours of `sites[ring:size]` and gives them their places. Returns the new size."""
    for site in span(sites, ring, size - ring):
        for slot in range(slots(graph, site)):
            other = link(graph, site, slot)[0]
            if other >= 0 and places[other] < 0:
                places[other], sites[size] = size, other
                size += 1
    return size


@kernel
def pass_window(
    terms: Terms, loans: Loans, window: Window, labeling: I32, proposal: I32, scratch: F64, start: int, stop: int
) -> None:
    """Visits the places from `start` to before `stop`, upward or downward. `scratch` has WINDOW_SCRATCH rows.

    Unless `proposal` (by place) is empty, it also labels each site, given the labels behind it, those of `labeling`
    outside the window, and the loans from ahead.
    """
    graph, labels, step = terms.graph, terms.unary.labels, 1 if stop > start else -1
    source, pulled = span(scratch, labels, labels), span(scratch, 2 * labels, labels)
    choice, work = span(scratch, 3 * labels, labels), span(scratch, 4 * labels, (WINDOW_SCRATCH - 4) * labels)
    for place in range(start, stop, step):
        site = window.sites[place]
        belief, ahead, behind = _above_lowest(terms, site, scratch), 0, 0
        if len(proposal):
            copy(belief, choice)
        for slot in range(slots(graph, site)):
            other, edge, weight, first = link(graph, site, slot)
            if other < 0:
                continue
            loan, other_place = _loan(loans, labels, edge, first), window.places[other]
            if other_place >= 0 and (other_place - place) * step > 0:
                ahead += 1
                if len(proposal):
                    add(loan, choice)
            else:
                behind += other_place >= 0
                theirs, margin = _loan(loans, labels, edge, not first), _EDGE_MARGIN * abs(weight) * loans.largest
                for label in range(labels):
                    source[label] = -theirs[label]
                min_convolve(terms.pairwise, labels, edge, first, weight, source, pulled, work)
                for label in range(labels):
                    loan[label] = pulled[label] - (_LOAN_MARGIN * abs(pulled[label]) + margin)
                if len(proposal):
                    held = proposal[other_place] if other_place >= 0 else labeling[other]
                    _add_edge(terms, edge, first, weight, held, choice)
            add(loan, belief)
        if len(proposal):
            proposal[place] = best_label(choice)

        low, share = lowest(belief), 1 / max(ahead, behind, 1)
        for slot in range(slots(graph, site)):
            other, edge, weight, first = link(graph, site, slot)
            if other >= 0 and window.places[other] >= 0 and (window.places[other] - place) * step > 0:
                # Giving back more than this would not change what the other end can pull.
                loan, most = _loan(loans, labels, edge, first), 4 * abs(weight) * loans.largest
                for label in range(labels):
                    left = loan[label] - min(share * (belief[label] - low), most)
                    loan[label] = left - _LOAN_MARGIN * abs(left)


@kernel
def count_gaps(terms: Terms, loans: Loans, labeling: I32, blocks: I64, gaps: F64, scratch: F64) -> None:
    """Gives each of these blocks its part of the energy less its part of the bound. No huge cost enters that."""
    graph, labels, tables = terms.graph, terms.unary.labels, terms.pairwise.tables
    for block in blocks:
        gap = size = 0.0
        for site in range(block * BLOCK_SITES, min((block + 1) * BLOCK_SITES, len(labeling))):
            belief = _above_lowest(terms, site, scratch)
            paid = belief[labeling[site]]
            for slot in range(slots(graph, site)):
                other, edge, weight, first = link(graph, site, slot)
                if other >= 0:
                    add(_loan(loans, labels, edge, first), belief)
                    if first:
                        entry, along_own, along_other = table_layout(terms.pairwise, labels, edge, True, labels, labels)
                        cost = weight * tables[entry + along_own * labeling[site] + along_other * labeling[other]]
                        paid, size = paid + cost, size + abs(cost)
            low = lowest(belief)
            gap, size = gap + (paid - low), size + abs(paid) + abs(low)
        gaps[block] = gap + _GAP_MARGIN * size


@kernel
def cut_out(terms: Terms, window: Window, labeling: I32, most: float, costs: F64, ends: I32, weights: F64) -> int:
    """Writes the window as a model of its own, given the labels around it, and returns its number of edges.

    Each site's lowest cost is taken off, and no cost is left more than `most` above it.
    """
    graph, labels, edges = terms.graph, terms.unary.labels, 0
    for place in range(len(window.sites)):
        site = window.sites[place]
        row = _above_lowest(terms, site, span(costs, place * labels, labels))
        for label in range(labels):
            row[label] = min(row[label], most)
        for slot in range(slots(graph, site)):
            other, edge, weight, first = link(graph, site, slot)
            if other >= 0 and window.places[other] < 0:
                _add_edge(terms, edge, first, weight, labeling[other], row)
            elif other >= 0 and first:
                ends[2 * edges], ends[2 * edges + 1], weights[edges] = place, window.places[other], weight
                edges += 1
    return edges
