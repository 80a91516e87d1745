"""Moves in which each site either keeps its label or takes a proposed one: what they cost, and taking them."""

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, improves, mark_stale, merged, relabel
from solvers.kernels.terms import (
    TABLE,
    Graph,
    Terms,
    UnaryCosts,
    adjacent,
    degree,
    edge_layout,
    label_range,
    link,
    slots,
    unary_cost,
    weighted,
)
from solvers.runtime.jit import F32, F64, I32, U8, inline, kernel
from solvers.runtime.lanes import span

# Tables that are modular on paper may miss by this share of their costs once their probabilities have become costs.
_ROUNDING = 2.0**-48
# No two probabilities cost this much together. Rounding is not forgiven in proportion to an entry that is more times
# than this above the table's smaller ones, as that would hide a real violation beside a huge cost.
_ORDINARY = 2048.0
# With this factor and this addition, rounding to float32 never ends below the number itself.
_ROUNDED_UP, _LEAST_FLOAT32 = 1 + 2.0**-22, 2.0**-126


@inline
def corners(
    terms: Terms, site: int, slot: int, own: tuple[int, int], others: tuple[int, int]
) -> tuple[float, float, float, float]:
    """The edge's cost when neither moves, only the neighbour does, only the site does, and both do."""
    other, edge, weight, first = link(terms.graph, site, slot)
    start, along_own, along_other = edge_layout(terms.unary, terms.pairwise, site, other, edge, first)
    tables, stays, moves = terms.pairwise.tables, start + along_own * own[0], start + along_own * own[1]
    return (
        weighted(weight, tables[stays + along_other * others[0]]),
        weighted(weight, tables[stays + along_other * others[1]]),
        weighted(weight, tables[moves + along_other * others[0]]),
        weighted(weight, tables[moves + along_other * others[1]]),
    )


@inline
def attraction(neither: float, theirs: float, ours: float, both: float) -> float:
    """(theirs + ours) - (neither + both) for finite costs, added so that a huge row or column cancels first."""
    return (max(theirs, ours) - max(neither, both)) + (min(theirs, ours) - min(neither, both))


@kernel
def is_submodular(terms: Terms) -> bool:
    """For a model with at most two labels per site."""
    for site in range(terms.graph.sites):
        for slot in range(slots(terms.graph, site)):
            other = link(terms.graph, site, slot)[0]
            if other > site:
                own, others = (0, label_range(terms.unary, site)[1] - 1), (0, label_range(terms.unary, other)[1] - 1)
                neither, theirs, ours, both = corners(terms, site, slot, own, others)
                if theirs + ours == np.inf:
                    continue
                smallest = min(abs(theirs), abs(ours))
                forgiven = _ROUNDING * min(abs(theirs) + abs(ours), _ORDINARY * (1 + smallest))
                if attraction(neither, theirs, ours, both) < -forgiven:
                    return False
    return True


@kernel
def flag_hopeful(terms: Terms, labeling: I32, proposal: I32, hopeful: U8, start: int, stop: int) -> None:
    """Flags the sites of a range whose proposal could pay if their neighbours did what suits it best."""
    for site in range(start, stop):
        own = (labeling[site], proposal[site])
        loss = unary_cost(terms.unary, site, own[1]) - unary_cost(terms.unary, site, own[0])
        for slot in range(slots(terms.graph, site) if own[0] != own[1] else 0):
            other = link(terms.graph, site, slot)[0]
            if other >= 0:
                neither, theirs, ours, both = corners(terms, site, slot, own, (labeling[other], proposal[other]))
                loss += -np.inf if neither + theirs == np.inf else min(ours - neither, both - theirs)
        hopeful[site] = own[0] != own[1] and not loss > 0


@kernel
def measure_pulls(graph: Graph, swing: float, pulls: F32, start: int, stop: int) -> None:
    """At least the most that each site's edges together could give back when it moves.

    `swing` is the most by which two costs of an edge of weight 1 differ, or infinite if that is not known.
    """
    for site in range(start, stop):
        total = 0.0
        for slot in range(slots(graph, site)):
            total += abs(link(graph, site, slot)[2])
        pulls[site] = _ROUNDED_UP * weighted(total, swing) + _LEAST_FLOAT32


@kernel
def offer_label(unary: UnaryCosts, labeling: I32, label: int, pulls: F32, proposal: I32, start: int, stop: int) -> None:
    """Proposes `label` to the sites of a range, except where it costs more than their edges could give back."""
    for site in range(start, stop):
        held = labeling[np.uint64(site)]
        offered = label if label < label_range(unary, site)[1] else held
        loss = unary_cost(unary, site, offered) - unary_cost(unary, site, held)
        proposal[np.uint64(site)] = offered + (loss > pulls[np.uint64(site)]) * (held - offered)


@kernel
def add_removal_losses(
    terms: Terms, labeling: I32, label: int, counted: U8, losses: F64, start: int, stop: int
) -> None:
    """Adds to `losses` (labels,) the least that it costs to move all sites of each label to `label`.

    That holds whichever other sites move with them. `counted` is by site, or empty to count all.
    """
    unary, graph, pairwise, _ = terms
    agreeing_is_free = pairwise.kind != TABLE and len(pairwise.table_starts) == 0
    for site in range(start, stop):
        held = labeling[site]
        if held == label or (len(counted) and not counted[site]):
            continue
        if label >= label_range(unary, site)[1]:
            losses[held] = np.inf
            continue
        loss = unary_cost(unary, site, label) - unary_cost(unary, site, held)
        for slot in range(slots(graph, site)):
            other = link(graph, site, slot)[0]
            if other < 0 or (labeling[other] == held and agreeing_is_free):
                continue
            offered = label if label < label_range(unary, other)[1] else labeling[other]
            neither, theirs, ours, both = corners(terms, site, slot, (held, label), (labeling[other], offered))
            if labeling[other] == held:
                loss += (both - neither) / 2
            else:
                loss += min(ours - neither, both - theirs) if theirs < np.inf else -np.inf
        losses[held] += loss


@kernel
def find_next_best(terms: Terms, labeling: I32, in_use: U8, next_best: I32, losses: F64, start: int, stop: int) -> None:
    """Each site's cheapest other label that is in use, and how much more its unary cost is: infinite if it has none."""
    for site in range(start, stop):
        held = next_best[site] = labeling[site]
        lowest = np.inf
        for label in range(label_range(terms.unary, site)[1]):
            cost = unary_cost(terms.unary, site, label)
            if cost < lowest and in_use[label] and label != held:
                next_best[site], lowest = label, cost
        losses[site] = lowest - unary_cost(terms.unary, site, held)


@kernel
def fuse(terms: Terms, labeling: I32, proposal: I32, sites: I32, queue: I32, stale: U8) -> tuple[int, Tally]:
    """Takes each connected patch of `proposal` that lowers the energy, and marks the sites in and around it stale.

    `sites` are those where the two differ; afterwards they are equal. Returns how many sites changed, and the change in
    energy.
    """
    graph, factors, changed = terms.graph, terms.factors, 0
    change: Tally = EMPTY_TALLY
    for seed in sites:
        if proposal[seed] == labeling[seed]:
            continue
        # A site in the queue holds the label it had, as -1 - label, in `proposal`.
        gain: Tally = EMPTY_TALLY
        head, size, site, index = 0, 0, seed, 0
        while True:
            if site >= 0 and 0 <= proposal[site] != labeling[site]:
                held = labeling[site]
                gain = relabel(terms, labeling, site, proposal[site], gain)
                proposal[site], queue[size] = -1 - held, site
                size += 1
            while head < size and index == degree(graph, factors, queue[head]):
                head, index = head + 1, 0
            if head == size:
                break
            site, index = adjacent(graph, factors, queue[head], index), index + 1
        better = improves(gain)
        for site in span(queue, 0, size):
            if better:
                mark_stale(terms, stale, site)
            else:
                labeling[site] = -1 - proposal[site]
            proposal[site] = labeling[site]
        if better:
            changed, change = changed + size, merged(change, gain)
    return changed, change
