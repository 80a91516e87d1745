"""One pass of TRW-S on any graph, with a site's labels in the lanes of a vector and messages in 16 bits.

It is the pass of `solvers.kernels.passing.trws`, for graphs whose sites are too irregular to share a vector. A node is
one site, and nodes are numbered in the order of a forward pass. A row, which is a site's costs or a message, is stored
without padding and read as a whole number of vectors, called pieces. The lanes beyond the last label are ignored.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied, tally_value
from solvers.kernels.model.graph import counts_to_starts
from solvers.kernels.model.orders import fetch_edges
from solvers.kernels.passing.trws import in_shorts, shorts_per_cost
from solvers.kernels.terms import Graph, copy, fill, link, slots
from solvers.runtime.jit import F32, I32, I64, U8, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, higher, if_less, like, lower, span
from solvers.runtime.shorts import LARGEST_SHORT, first_lane, floats_at, least, shorts_at, store_shorts

ROWS_SCRATCH = 3
# Stands in the lanes beyond the last label. It is above every cost, so no minimum finds it.
_UNUSED = 1e35


class RowLinks(NamedTuple):
    """Edges are numbered by their earlier node. `later_nodes` and `weights` have a spare one at the end."""

    later_starts: I32  # (nodes + 1,): the first of each node's edges to later nodes
    later_nodes: I32  # by edge: 2 · its later node, plus 1 if that is the edge's first site
    earlier_starts: I32  # (nodes + 1,) into the next two
    earlier_edges: I32  # each node's edges from earlier nodes
    earlier_nodes: I32
    weights: F32  # by edge


class RowState(NamedTuple):
    labels: int
    is_potts: bool
    ramp: F32  # (pieces · lanes): 0, 1, 2, ...
    tables: F32  # (2, labels, pieces · lanes): the potential from 0 to LARGEST_SHORT, and its transpose
    costs: F32  # (nodes, labels), then a spare vector
    messages: U8  # (edges, labels) shorts in units of the edge's weight, then a spare vector
    labeling: F32  # by node, as whole numbers


@kernel
def earliest_neighbours(graph: Graph, sites: I32, ranks: I32, pairs: I32, start: int, stop: int) -> None:
    """Fills a range of `pairs` (sites, 2) with each rank, and the lowest rank among that site and its neighbours."""
    for rank in range(start, stop):
        earliest = rank
        for slot in range(slots(graph, sites[rank])):
            other = link(graph, sites[rank], slot)[0]
            if other >= 0:
                earliest = min(earliest, ranks[other])
        pairs[2 * rank], pairs[2 * rank + 1] = rank, earliest


@kernel
def link_rows(graph: Graph, sites: I32, nodes: I32, scale: float, links: RowLinks, numbers: I64) -> None:
    """Fills `links`. Unless `numbers` is empty, it gets the edge's number here for each edge number of the graph."""
    fill(links.earlier_starts, 0)
    edge = 0
    for node in range(len(sites)):
        links.later_starts[node] = edge
        fetch_edges(graph, sites, nodes, node, len(sites))
        for slot in range(slots(graph, sites[node])):
            other, number, weight, first = link(graph, sites[node], slot)
            if other >= 0:
                # Each edge is written down, and stays only if it leads on. A branch could not be predicted.
                later = nodes[np.uint64(other)]
                links.later_nodes[np.uint64(edge)] = 2 * later + (not first)
                links.weights[np.uint64(edge)] = weight * scale
                if len(numbers) and later > node:
                    numbers[number] = edge
                edge += later > node
    links.later_starts[len(sites)] = edge
    for later in span(links.later_nodes, 0, edge):
        links.earlier_starts[np.uint64((later >> 1) + 1)] += 1
    counts_to_starts(links.earlier_starts)
    for node in range(len(sites)):
        for edge in range(links.later_starts[node], links.later_starts[node + 1]):
            key = (links.later_nodes[edge] >> 1) + 1
            links.earlier_edges[links.earlier_starts[key]], links.earlier_nodes[links.earlier_starts[key]] = edge, node
            links.earlier_starts[key] += 1


@inline
def _lowest_lane(row: Any) -> Any:
    low = row[0]
    for piece in range(1, len(row)):
        low = lower(low, row[piece])
    return least(low)


@inline
def _choose(state: RowState, node: int, costs: Any) -> None:
    """Gives the node the first of its cheapest labels. Overwrites `costs`."""
    low, ramp = _lowest_lane(costs), as_lanes(state.ramp)
    for piece in range(len(costs)):
        costs[piece] = if_less(low, costs[piece], _UNUSED, ramp[piece])
    state.labeling[node] = first_lane(_lowest_lane(costs))


@inline
def _edge_at(links: RowLinks, node: int, later: bool, index: int) -> tuple[Any, Any, Any]:
    """An edge to a later node, or from an earlier one: its number, that node, and whether it is the second site."""
    if later:
        edge = links.later_starts[node] + index
        return edge, links.later_nodes[np.uint64(edge)] >> 1, 1 - (links.later_nodes[np.uint64(edge)] & 1)
    slot = np.uint64(links.earlier_starts[node] + index)
    edge = np.int64(links.earlier_edges[slot])
    return edge, np.int64(links.earlier_nodes[slot]), links.later_nodes[np.uint64(edge)] & 1


@inline
def _count(links: RowLinks, node: int, later: bool) -> int:
    if later:
        return int(links.later_starts[node + 1] - links.later_starts[node])
    return int(links.earlier_starts[node + 1] - links.earlier_starts[node])


@inline
def _load_costs(state: RowState, node: int, out: Any) -> None:
    ramp = as_lanes(state.ramp)
    for piece in range(len(out)):
        stored = floats_at(state.costs, node * state.labels + piece * LANES)
        out[piece] = if_less(ramp[piece], state.labels, stored, _UNUSED)


@inline
def _add_messages(links: RowLinks, state: RowState, node: int, later: bool, out: Any) -> None:
    for piece in range(len(out)):
        sums = out[piece]
        for index in range(_count(links, node, later)):
            edge = _edge_at(links, node, later, index)[0]
            sums += shorts_at(state.messages, edge * state.labels + piece * LANES) * links.weights[np.uint64(edge)]
        out[piece] = sums


@inline
def _add_edge_costs(links: RowLinks, state: RowState, node: int, later: bool, out: Any) -> None:
    """Adds what these edges cost at each label, given the labels at their other ends."""
    for index in range(_count(links, node, later)):
        edge, other, other_is_second = _edge_at(links, node, later, index)
        row = len(out) * (other_is_second * state.labels + int(state.labeling[other]))
        for piece in range(len(out)):
            out[piece] += as_lanes(state.tables)[np.uint64(row + piece)] * links.weights[np.uint64(edge)]


@inline
def _polish(links: RowLinks, state: RowState, pieces: int, scratch: F32, start: int, stop: int) -> None:
    costs = span(as_lanes(scratch), 0, pieces)
    for node in range(start, stop):
        _load_costs(state, node, costs)
        _add_edge_costs(links, state, node, False, costs)
        _add_edge_costs(links, state, node, True, costs)
        _choose(state, node, costs)


@kernel
def polish_rows(links: RowLinks, state: RowState, scratch: F32, start: int, stop: int) -> None:
    """Gives each node of the range, in order, its best label beside its neighbours' labels."""
    if len(state.ramp) == LANES:
        _polish(links, state, 1, scratch, start, stop)
    else:
        _polish(links, state, len(state.ramp) // LANES, scratch, start, stop)


@inline
def _old_shorts(links: RowLinks, state: RowState, node: int, later: bool, index: int) -> Any:
    """The first piece of an edge's message."""
    return shorts_at(state.messages, _edge_at(links, node, later, index)[0] * state.labels)


@inline
def _sweep(
    links: RowLinks,
    state: RowState,
    pieces: int,
    forward: bool,
    decode: bool,
    kept: F32,
    scratch: F32,
    start: int,
    stop: int,
) -> tuple[float, float]:
    labels, ramp, tables, rows = state.labels, as_lanes(state.ramp), as_lanes(state.tables), as_lanes(scratch)
    zero = like(ramp[0], 0.0)
    belief, source, out = span(rows, 0, pieces), span(rows, pieces, pieces), span(rows, 2 * pieces, pieces)
    source_by_label = span(scratch, pieces * LANES, labels)
    bound: Tally = EMPTY_TALLY
    magnitude = 0.0
    for step in range(start, stop):
        node = step if forward else start + stop - 1 - step
        _load_costs(state, node, belief)
        _add_messages(links, state, node, forward, belief)
        if decode:
            copy(belief, source)
            _add_edge_costs(links, state, node, not forward, source)
            _choose(state, node, source)
        _add_messages(links, state, node, not forward, belief)
        for label in range(labels if len(kept) else 0):
            kept[node * labels + label] = scratch[label]

        ahead = _count(links, node, forward)
        chains = max(ahead, _count(links, node, not forward), 1)
        share = 1.0 / like(zero, chains)
        gained = _lowest_lane(belief) * share * (chains - ahead)
        size, top = gained, zero
        # A vector of old shorts reaches into the next edge's, so it cannot be read soon after those have been written.
        following = _old_shorts(links, state, node, forward, 0) if ahead else zero
        for index in range(ahead):
            edge = _edge_at(links, node, forward, index)[0]
            weight = like(zero, links.weights[np.uint64(edge)])
            source[0] = share * belief[0] - following * weight
            following = _old_shorts(links, state, node, forward, min(index + 1, ahead - 1))
            for piece in range(1, pieces):
                old = shorts_at(state.messages, edge * labels + piece * LANES)
                source[piece] = share * belief[piece] - old * weight
            if state.is_potts:
                result = source
            else:
                sender_is_second = (links.later_nodes[edge] & 1) == forward
                for piece in range(pieces):
                    best, row = like(zero, _UNUSED), sender_is_second * labels * pieces + piece
                    for label in range(labels):
                        best = lower(best, weight * tables[np.uint64(row + label * pieces)] + source_by_label[label])
                    out[piece] = if_less(ramp[piece], labels, best, _UNUSED)
                result = out
            low, per_cost = _lowest_lane(result), shorts_per_cost(weight)
            for piece in range(pieces):
                # For a Potts edge, this cap is all that there is to the message.
                value = lower(result[piece] - low, weight * LARGEST_SHORT)
                position = edge * labels + piece * LANES
                store_shorts(state.messages, position, in_shorts(value, per_cost), labels - piece * LANES)
                top = higher(top, if_less(ramp[piece], labels, value, 0.0))
            gained += low
            size += higher(low, 0.0 - low)
        bound = tallied(bound, first_lane(gained), 1.0)
        magnitude += first_lane(size - least(0.0 - top) * ahead)
    return tally_value(bound), magnitude


@kernel
def sweep_rows(
    links: RowLinks, state: RowState, forward: bool, decode: bool, kept: F32, scratch: F32, start: int, stop: int
) -> tuple[float, float]:
    """Like `solvers.kernels.passing.trws.sweep`. `scratch` has ROWS_SCRATCH padded rows."""
    # Most models have one piece. As a constant, it leaves no loops over the pieces.
    if len(state.ramp) == LANES:
        return _sweep(links, state, 1, forward, decode, kept, scratch, start, stop)
    return _sweep(links, state, len(state.ramp) // LANES, forward, decode, kept, scratch, start, stop)
