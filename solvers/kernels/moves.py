"""Moves in which each site either keeps its label or takes a proposed one.

In the flow network of such a move, a site's excess is what moving costs it, and the sites that end on the side of the
deficits take the proposal.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, improves, mark_stale, merged, relabel
from solvers.kernels.maxflow import Arcs, Preflow
from solvers.kernels.terms import Terms, adjacent, degree, edge_layout, label_range, link, slots, unary_cost, weighted
from solvers.runtime.jit import I32, U8, inline, kernel
from solvers.runtime.lanes import span

# Tables that are modular on paper may miss by this much once their probabilities have become costs.
_ROUNDING = 2.0**-48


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


@kernel
def is_submodular(terms: Terms) -> bool:
    """For a model with at most two labels per site."""
    for site in range(terms.graph.sites):
        for slot in range(slots(terms.graph, site)):
            other = link(terms.graph, site, slot)[0]
            if other > site:
                own, others = (0, label_range(terms.unary, site)[1] - 1), (0, label_range(terms.unary, other)[1] - 1)
                neither, theirs, ours, both = corners(terms, site, slot, own, others)
                alike, unlike = neither + both, theirs + ours
                if alike > unlike and not alike - unlike <= _ROUNDING * (abs(theirs) + abs(ours)):
                    return False
    return True


@inline
def _split(neither: float, theirs: float, ours: float, both: float) -> tuple[float, float, float, float]:
    """An edge as what it adds to the first site's and the second's cost of moving, and the capacities there and back.

    Costs that are not submodular are raised where one site moves alone, so no move looks better than it is.
    """
    if neither + theirs + ours + both < np.inf:
        lacking = max(0.0, (neither + both) - (theirs + ours)) / 2
        theirs, ours = theirs + lacking, ours + lacking
    elif neither == np.inf and theirs == np.inf:
        return -np.inf, both - ours if both != ours else 0.0, 0.0, 0.0
    elif neither == np.inf and ours == np.inf:
        return both - theirs, -np.inf, 0.0, 0.0
    elif both == np.inf and theirs == np.inf:
        return ours - neither, np.inf, 0.0, 0.0
    elif neither == np.inf:
        return -np.inf, both - ours, 0.0, 0.0
    elif both == np.inf:
        return np.inf, theirs - neither, 0.0, 0.0
    second = min(max(0.0, both - ours), theirs - neither)
    return (both - neither) - second, second, max(0.0, (theirs - neither) - second), max(0.0, (ours - both) + second)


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


class Move(NamedTuple):
    labeling: I32
    proposal: I32  # equal to `labeling` but at `sites`
    sites: I32
    nodes: I32  # by site: its node, or -1
    margin: int  # idle nodes before the first of `sites`
    twins: I32  # on an edge list, by position in `graph.halves`: the slot of the same edge at its other end


@kernel
def build_move(terms: Terms, move: Move, arcs: Arcs, flow: Preflow, start: int, stop: int) -> None:
    """Gives a range of the sites their excess and one arc per slot. A slot with no node beyond it gets a closed loop.

    A node writes only what is its own, so ranges may be built at once.
    """
    graph, labeling, proposal = terms.graph, move.labeling, move.proposal
    listed = len(arcs.steps) == 0
    for position in range(start, stop):
        site, node = move.sites[position], move.margin + position
        own = (labeling[site], proposal[site])
        staying, moving = unary_cost(terms.unary, site, own[0]), unary_cost(terms.unary, site, own[1])
        for slot in range(slots(graph, site)):
            other, arc = link(graph, site, slot)[0], (arcs.starts[node] if listed else node * len(arcs.steps)) + slot
            head, sister, capacity = node, arc, 0.0
            if other >= 0:
                neither, theirs, ours, both = corners(terms, site, slot, own, (labeling[other], proposal[other]))
                if move.nodes[other] < 0:
                    staying, moving = staying + neither, moving + ours
                else:
                    head, leads = move.nodes[other], site < other
                    if listed:
                        sister = arcs.starts[head] + (
                            slot ^ 1 if len(graph.steps) else move.twins[graph.starts[site] + slot]
                        )
                    parts = _split(neither, theirs if leads else ours, ours if leads else theirs, both)
                    extra, capacity = (parts[0], parts[2]) if leads else (parts[1], parts[3])
                    staying, moving = staying + max(0.0, -extra), moving + max(0.0, extra)
            flow.residual[arc] = capacity
            if listed:
                arcs.heads[arc], arcs.sisters[arc] = head, sister
        flow.excess[node] = moving - staying if moving != staying else 0.0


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
