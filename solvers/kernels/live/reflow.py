"""Mending a minimum cut after some nodes' excesses have changed, with work only where the flow must change.

At a minimum cut, side 0 has no deficit, side 1 has no excess, and no arc with room leads from side 0 to side 1. A
change can leave an excess on side 1. It is sent to the deficits of that side, and the nodes that it still reaches when
no more can be sent go over to side 0. A deficit on side 0 is the mirror image, with every arc reversed. So here a
node's *surplus* is what it must not have on its side, a *source* is a node with a surplus, and a *need* is a negative
surplus.

The flow is found by Dinic's method (1970): a search numbers the nodes by level, and flow is sent up the levels, to
needs at any distance. The search follows a path only until it has passed about as much need as could be sent that way.
A search that finds no need has left nothing out, which makes the cut exact.

Most nodes that a search reaches lie beyond the narrow arcs that hold the flow back, and their levels still lead to
needs after those arcs are full. So within a phase only the nodes that were *closed*, because they could not pass on all
that they were offered, are numbered again, below all the others.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.cuts.maxflow import Arcs, arc_at, arc_count
from solvers.runtime.jit import F64, I32, U32, inline, kernel
from solvers.runtime.lanes import span

# Marks that are no level. A node that the search has not reached has the mark of its side.
ON_SIDE_0, ON_SIDE_1, CLOSED = -1, -2, -3
# The sources' first level, which leaves room for levels below it.
_FIRST_LEVEL = 2**30
# A phase ends once it has numbered this many times the nodes of its search. Longer ones save searches, but go on
# without the needs that a new search would find.
_MOST_RENUMBERING = 3
# A search counts on each arc of a path having about this many beside it, and ends once it has found needs of this many
# times what could leave the sources. Less of either makes for smaller searches, but more phases.
_PATHS_ABREAST, _NEEDS_PER_OUTFLOW = 16.0, 4.0


class Reflow(NamedTuple):
    residual: F64  # by arc: the room left in it
    excess: F64  # by node
    marks: I32  # by node: its level in this phase, or one of the above
    slots: U32  # by node: its first arc that may still take flow in this phase
    queue: U32  # the nodes with a surplus, then the others that the search has reached
    amounts: F64  # by place in the queue, what a node's path could carry; then by depth, what is left to send
    path: U32  # by depth; and the queue of the nodes that are numbered again


@inline
def _way(arcs: Arcs, width: int, side: int, node: Any, slot: Any) -> tuple[Any, Any, Any]:
    """The arc that a surplus on this side uses up to leave the node by the slot, where it leads, and the arc back."""
    arc, head, sister = arc_at(arcs, width, node, slot)
    return (arc, head, sister) if side else (sister, head, arc)


@inline
def _number_levels(arcs: Arcs, width: int, flow: Reflow, side: int, sources: int) -> tuple[int, bool]:
    """Breadth first from the queued sources. Returns how many nodes are then queued, and whether any has a need."""
    marks, queue, amounts, sign, unreached = flow.marks, flow.queue, flow.amounts, 2.0 * side - 1, ON_SIDE_0 - side
    size, front, outflow, needs = sources, 0, 0.0, 0.0
    while front < size:
        node, is_source = queue[np.uint64(front)], front < sources
        surplus = sign * flow.excess[node]
        carried = amounts[np.uint64(front)] + surplus
        front += 1
        needs += max(-surplus, 0.0)
        flow.slots[node] = 0
        if carried <= 0 or needs > _NEEDS_PER_OUTFLOW * outflow:
            continue
        level = marks[node] + 1
        for slot in range(arc_count(arcs, width, node)):
            arc, head, _ = _way(arcs, width, side, node, slot)
            if marks[head] == unreached and flow.residual[arc] > 0:
                marks[head], queue[np.uint64(size)] = level, head
                amounts[np.uint64(size)] = min(carried, _PATHS_ABREAST * flow.residual[arc])
                outflow += min(carried, flow.residual[arc]) if is_source else 0.0
                size += 1
    return size, needs > 0


@inline
def _send_from(arcs: Arcs, width: int, flow: Reflow, side: int, source: Any) -> bool:
    """Depth first, up the levels. An amount is carried along, and what finds no need is brought back.

    Returns whether it has sent anything.
    """
    residual, excess, marks, path, amounts = flow.residual, flow.excess, flow.marks, flow.path, flow.amounts
    node: Any = np.uint64(source)
    sign, depth = 2.0 * side - 1, 0
    left = sign * excess[node]
    while True:
        slot, count = np.int64(flow.slots[node]), arc_count(arcs, width, node)
        head, offer, level = node, 0.0, marks[node]
        while left > 0 and slot < count:
            arc, head, back = _way(arcs, width, side, node, slot)
            if marks[head] > level and residual[arc] > 0:
                offer = min(left, residual[arc])
                residual[arc] -= offer
                residual[back] += offer
                break
            slot += 1
        flow.slots[node] = slot
        if offer > 0:
            path[np.uint64(depth)], amounts[np.uint64(depth)] = node, left - offer
            taken = min(offer, -sign * excess[head])
            excess[head] += sign * taken
            node, depth, left = head, depth + 1, offer - taken
        elif depth:
            depth -= 1
            parent = np.uint64(path[np.uint64(depth)])
            if left > 0:
                marks[node] = CLOSED
                arc, _, back = _way(arcs, width, side, parent, np.int64(flow.slots[parent]))
                residual[arc] += left
                residual[back] -= left
            node, left = parent, left + amounts[np.uint64(depth)]
        else:
            has_sent = bool(left < sign * excess[node])
            excess[node], marks[node] = sign * left, CLOSED
            return has_sent


@inline
def _reopen(arcs: Arcs, width: int, flow: Reflow, side: int, sources: int, level: int) -> int:
    """Numbers the closed nodes that the sources still reach, from `level` up. Returns how many there are."""
    marks, queue, size, front = flow.marks, flow.path, 0, 0
    for node in span(flow.queue, 0, sources):
        if flow.excess[node] != 0:
            marks[node], queue[np.uint64(size)] = level, node
            size += 1
    while front < size:
        node = queue[np.uint64(front)]
        front += 1
        flow.slots[node] = 0
        for slot in range(arc_count(arcs, width, node)):
            arc, head, _ = _way(arcs, width, side, node, slot)
            if marks[head] == CLOSED and flow.residual[arc] > 0:
                marks[head], queue[np.uint64(size)] = marks[node] + 1, head
                size += 1
    return size


@kernel
def reflow_phase(arcs: Arcs, flow: Reflow, side: int, count: int) -> tuple[int, int, bool]:
    """One phase for those of the first `count` queued nodes that are on this side and have a surplus.

    Returns how many such nodes there were, which it leaves at the front of the queue, how many nodes it visited, and
    whether it has finished. Then the nodes that it visited are in the queue, and have changed sides.
    """
    marks, queue, width, unreached, sources = flow.marks, flow.queue, len(arcs.steps), ON_SIDE_0 - side, 0
    for node in span(queue, 0, count):
        if marks[node] == unreached and (2 * side - 1) * flow.excess[node] > 0:
            marks[node], queue[sources], flow.amounts[sources] = _FIRST_LEVEL, node, 0.0
            sources += 1
    if width == 4:
        size, found = _number_levels(arcs, 4, flow, side, sources)
    elif width == 8:
        size, found = _number_levels(arcs, 8, flow, side, sources)
    else:
        size, found = _number_levels(arcs, width, flow, side, sources)
    level, visits, has_sent = _FIRST_LEVEL, size, found
    while has_sent:
        has_sent = False
        for node in span(queue, 0, sources):
            has_sent |= _send_from(arcs, width, flow, side, node)
        level -= size
        has_sent &= visits < _MOST_RENUMBERING * size and level > size
        if has_sent:
            visits += _reopen(arcs, width, flow, side, sources, level)
    for node in span(queue, 0, size):
        marks[node] = unreached if found else ON_SIDE_1 + side
    return sources, visits, not found
