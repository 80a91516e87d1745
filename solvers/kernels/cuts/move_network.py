"""The flow network of a move in which each site either keeps its label or takes a proposed one.

A node's excess is what moving costs its site, and the sites that end on the side of the deficits take the proposal. So
an arc's capacity is paid when its head moves and its tail does not.

An edge's tilt says how its room is shared between its two arcs: -1 if the arc from its lower-numbered site has all of
it, and 1 if that arc is full. Any tilts are a valid flow to start from, and those of a similar move are a good one
(Kohli and Torr 2005; Komodakis, Tziritas and Paragios 2008). A tilt of 0 starts the edge without flow, and
one beyond -1 or 1 counts as that limit.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.cuts.maxflow import CUT_OFF, Arcs, Preflow, arc_at
from solvers.kernels.cuts.moves import attraction, corners
from solvers.kernels.terms import Graph, Terms, link, link_or_loop, slots, table_layout, unary_cost
from solvers.runtime.jit import F32, I32, inline, kernel
from solvers.runtime.lanes import higher, if_less, lower, span

# A float32 tilt is off by up to half this share. What that leaves in a balanced node is dropped, as moving so many
# specks would take as long as starting afresh.
_TILT_ROUNDING = 2.0**-23


class Move(NamedTuple):
    labeling: I32
    proposal: I32  # equal to `labeling` at the sites that have no choice
    sites: I32  # by node; empty when every site is a node, in order
    nodes: I32  # by site, for those in `sites`
    margin: int  # idle nodes before the first site's


@inline
def _difference(cost: float, other: float) -> float:
    """Two infinite costs differ by 0."""
    return cost - other if cost != other else 0.0


@inline
def _split(neither: float, theirs: float, ours: float, both: float) -> tuple[float, float, float, float]:
    """An edge as what it adds to the first site's and the second's cost of moving, and the capacities there and back.

    They must satisfy first + second = both - neither, second + there = theirs - neither and first + back = ours -
    neither. Of the solutions with no negative capacity this is the one with `second` nearest to 0. Each part is worked
    out from the costs and not from another part, so a huge one takes no digits from a small one.

    Costs that are not submodular are raised where one site moves alone, so no move looks better than it is.
    """
    if neither + theirs + ours + both < np.inf:
        room = attraction(neither, theirs, ours, both)
        if room < 0:
            theirs, ours, room = theirs - room / 2, ours - room / 2, 0.0
    elif neither == np.inf and theirs == np.inf:
        return -np.inf, _difference(both, ours), 0.0, 0.0
    elif neither == np.inf and ours == np.inf:
        return both - theirs, -np.inf, 0.0, 0.0
    elif both == np.inf and theirs == np.inf:
        return ours - neither, np.inf, 0.0, 0.0
    elif neither == np.inf:
        return -np.inf, both - ours, 0.0, 0.0
    elif both == np.inf:
        return np.inf, theirs - neither, 0.0, 0.0
    else:
        room = np.inf
    if theirs < neither:
        return both - theirs, theirs - neither, 0.0, room
    if ours < both:
        return ours - neither, both - ours, room, 0.0
    return both - neither, 0.0, theirs - neither, ours - both


@inline
def _cost_of_parting(terms: Terms, held: int, offered: int) -> float:
    """What an edge of weight 1 adds when one of two sites with this same choice moves alone.

    It is -1 unless that is finite, is the same for either site, and is all that the edge does.
    """
    pairwise, labels = terms.pairwise, terms.unary.labels
    if len(pairwise.table_starts):
        return -1.0
    start, own, others = table_layout(pairwise, labels, 0, True, labels, labels)
    neither, both = pairwise.tables[start + (own + others) * held], pairwise.tables[start + (own + others) * offered]
    theirs = pairwise.tables[start + own * held + others * offered]
    ours = pairwise.tables[start + own * offered + others * held]
    return ours - neither if neither == both and theirs == ours and neither <= ours < np.inf else -1.0


@inline
def _site_and_node(move: Move, position: int) -> tuple[int, int]:
    return int(move.sites[position]) if len(move.sites) else position, move.margin + position


@kernel
def place_halves(halves: I32, positions: I32, start: int, stop: int) -> None:
    """Inverts `Graph.halves`, for a range of its positions."""
    for position in range(start, stop):
        positions[np.uint64(halves[position])] = position


@kernel
def pair_halves(positions: I32, twins: I32, start: int, stop: int) -> None:
    """For a range of the edges, gives each of their two positions in `Graph.halves` the other."""
    for edge in range(start, stop):
        first, second = positions[2 * edge], positions[2 * edge + 1]
        twins[np.uint64(first)], twins[np.uint64(second)] = second, first


@inline
def _slot_back(graph: Graph, site: int, slot: int, other: int) -> int:
    """The same edge's slot at its `other` site. On an edge list it is found by bisection, as halves are ascending."""
    if len(graph.steps):
        return slot ^ 1
    half = graph.halves[graph.starts[site] + slot] ^ 1
    first, back, count = graph.starts[np.uint64(other)], 0, slots(graph, other)
    while count > 1:
        step = count >> 1
        back += step * (graph.halves[np.uint64(first + back + step)] <= half)
        count -= step
    return back


@kernel
def list_arcs(terms: Terms, move: Move, arcs: Arcs, start: int, stop: int) -> None:
    """Gives a range of `move.sites` one arc per slot. A slot with no node beyond it gets a closed loop."""
    graph = terms.graph
    for node in range(start, stop):
        site = move.sites[node]
        for slot in range(slots(graph, site)):
            other, arc = link(graph, site, slot)[0], arcs.starts[node] + slot
            head, sister = node, arc
            if other >= 0 and move.labeling[other] != move.proposal[other]:
                head = move.nodes[other]
                sister = arcs.starts[head] + _slot_back(graph, site, slot, other)
            arcs.heads[arc], arcs.sisters[arc] = head, sister


@inline
def _tilt_from(tilts: F32, edge: int, is_lower: bool) -> float:
    """As one of the edge's sites sees it: 1 if its own arc is full."""
    tilt: float = lower(higher(tilts[np.uint64(edge)], -1.0), 1.0)
    return tilt * (2 * is_lower - 1)


@inline
def _without_speck(excess: float, tilted: float) -> float:
    """`tilted` is the size of the flows that the excess was rounded among."""
    return excess if abs(excess) > _TILT_ROUNDING * tilted else 0.0


@kernel
def build_move(
    terms: Terms, move: Move, arcs: Arcs, flow: Preflow, tilts: F32, widest: float, start: int, stop: int
) -> None:
    """Gives a range of the nodes their excess and their arcs' room. Ranges may be built at once.

    `tilts` is by edge number, or empty. Edges with more room than `widest` start without flow.
    """
    graph, labeling, proposal, width = terms.graph, move.labeling, move.proposal, len(arcs.steps)
    for position in range(start, stop):
        site, node = _site_and_node(move, position)
        held, offered = labeling[np.uint64(site)], proposal[np.uint64(site)]
        first_arc = node * width if width else np.int64(arcs.starts[node])
        # What speaks against staying and against moving is summed apart, as both may be infinite.
        extra = _difference(unary_cost(terms.unary, site, offered), unary_cost(terms.unary, site, held))
        staying, moving = max(0.0, -extra), max(0.0, extra)
        # The flow that the tilts send out of the node, with and without its signs.
        sent = tilted = 0.0
        parting = _cost_of_parting(terms, held, offered)
        for slot in range(slots(graph, site)):
            other, edge, weight, _ = link(graph, site, slot)
            there = back = 0.0
            if other >= 0 and held != offered:
                others = (labeling[np.uint64(other)], proposal[np.uint64(other)])
                if (others[0] == held) & (others[1] == offered) & (parting >= 0) & (weight >= 0):
                    there = back = weight * parting
                else:
                    neither, theirs, ours, both = corners(terms, site, slot, (held, offered), others)
                    if others[0] == others[1]:
                        extra = _difference(ours, neither)
                    else:
                        leads = site < other
                        parts = _split(neither, theirs if leads else ours, ours if leads else theirs, both)
                        extra, there, back = (parts[0], parts[2], parts[3]) if leads else (parts[1], parts[3], parts[2])
                    staying, moving = staying + max(0.0, -extra), moving + max(0.0, extra)
                if len(tilts) and tilts[np.uint64(edge)] != 0 and there + back <= widest:
                    half = (there + back) / 2
                    shift = half * _tilt_from(tilts, edge, site < other)
                    sent, tilted, there = sent + (there - half) + shift, tilted + abs(shift), half - shift
            flow.residual[np.uint64(first_arc + slot)] = there
        flow.excess[np.uint64(node)] = _without_speck(_difference(moving, staying) - sent, tilted)


@inline
def _build_potts_nodes(
    terms: Terms, width: int, move: Move, arcs: Arcs, flow: Preflow, tilts: F32, widest: float, start: int, stop: int
) -> None:
    graph, labeling, proposal, unit = terms.graph, move.labeling, move.proposal, terms.pairwise.tables[0]
    for position in range(start, stop):
        site, node = _site_and_node(move, position)
        held, offered = labeling[np.uint64(site)], proposal[np.uint64(site)]
        first_arc = node * width if len(arcs.steps) else np.int64(arcs.starts[np.uint64(node)])
        excess = _difference(unary_cost(terms.unary, site, offered), unary_cost(terms.unary, site, held))
        added, tilted, parting = 0.0, 0.0, unit * (held != offered)
        for slot in range(width or slots(graph, site)):
            other, edge, weight = link_or_loop(graph, width, site, slot)
            their_held, their_offered = labeling[np.uint64(other)], proposal[np.uint64(other)]
            if (their_held == held) & (their_offered == offered):
                there = higher(weight * parting, 0.0)
            else:
                neither, theirs = np.int64(held != their_held), np.int64(held != their_offered)
                ours, both = np.int64(offered != their_held), np.int64(offered != their_offered)
                # Both arcs get half of the room. A negative room raises the two costs where one site moves alone.
                half_cost = weight * unit / 2
                there = higher(half_cost * (theirs + ours - neither - both), 0.0)
                added += half_cost * (ours - theirs + both - neither)
            if len(tilts):
                shift = if_less(widest, 2 * there, 0.0, there) * _tilt_from(tilts, edge, site < other)
                added, tilted, there = added - shift, tilted + abs(shift), there - shift
            flow.residual[np.uint64(first_arc + slot)] = there
        flow.excess[np.uint64(node)] = _without_speck(excess + added, tilted)


@kernel
def build_potts_move(
    terms: Terms, move: Move, arcs: Arcs, flow: Preflow, tilts: F32, widest: float, start: int, stop: int
) -> None:
    """`build_move` where every edge has the Potts potential. It reads no table, so it is far quicker."""
    width = 2 * len(terms.graph.steps)
    if width == 4:
        _build_potts_nodes(terms, 4, move, arcs, flow, tilts, widest, start, stop)
    elif width == 6:
        _build_potts_nodes(terms, 6, move, arcs, flow, tilts, widest, start, stop)
    elif width == 8:
        _build_potts_nodes(terms, 8, move, arcs, flow, tilts, widest, start, stop)
    elif width == 0:
        _build_potts_nodes(terms, 0, move, arcs, flow, tilts, widest, start, stop)
    else:
        _build_potts_nodes(terms, width, move, arcs, flow, tilts, widest, start, stop)


@inline
def _tilt(flow: Preflow, arc: Any, sister: Any) -> float:
    there, back = flow.residual[arc], flow.residual[sister]
    return (back - there) / (back + there) if (back + there > 0) & (back + there < np.inf) else 0.0


@kernel
def save_tilts(terms: Terms, move: Move, arcs: Arcs, flow: Preflow, tilts: F32, start: int, stop: int) -> None:
    """For the edges from a range of the nodes to higher-numbered sites."""
    directions = len(arcs.steps) // 2
    # On a whole grid those are the even slots, and an empty one has no room.
    for direction in range(directions):
        for site in range(start, stop):
            arc, _, sister = arc_at(arcs, 2 * directions, move.margin + site, 2 * direction)
            tilts[np.uint64(site * directions + direction)] = _tilt(flow, arc, sister)
    if directions:
        return
    for position in range(start, stop):
        site, node = _site_and_node(move, position)
        for slot in range(slots(terms.graph, site)):
            other, edge, _, _ = link(terms.graph, site, slot)
            if other > site:
                arc, _, sister = arc_at(arcs, 0, node, slot)
                tilts[np.uint64(edge)] = _tilt(flow, arc, sister)


@kernel
def rebase_tilts(
    terms: Terms, before: I32, after: I32, moved: I32, offered: I32, tilts: F32, start: int, stop: int
) -> None:
    """Adapts each label's tilts to a move under a Potts potential, on the edges whose two sites moved together.

    `tilts` is (labels, edge numbers), flat. The range is of the sites in `moved`, and `offered` are the labels that
    have a flow. Where sites went from b to a, what label c costs them is now (c - b) - (a - b). So if one flow has
    evened out c - b and another a - b, their difference evens out c - a. For b itself, the first of them is zero.
    """
    edges = len(tilts) // terms.unary.labels
    for site in span(moved, start, stop - start):
        left, taken = before[site], after[site]
        for slot in range(slots(terms.graph, site)):
            other, edge, _, _ = link(terms.graph, site, slot)
            if other > site and before[other] == left and after[other] == taken:
                tilt = tilts[taken * edges + edge]
                for label in offered:
                    tilts[label * edges + edge] -= tilt
                tilts[left * edges + edge] = -tilt


@kernel
def keep_takers(move: Move, flow: Preflow, start: int, stop: int) -> None:
    """Withdraws the proposal from the sites of a range whose nodes reach no deficit."""
    for position in range(start, stop):
        site, node = _site_and_node(move, position)
        takes = flow.heights[np.uint64(node)] < CUT_OFF
        held, offered = move.labeling[np.uint64(site)], move.proposal[np.uint64(site)]
        move.proposal[np.uint64(site)] = held + takes * (offered - held)
