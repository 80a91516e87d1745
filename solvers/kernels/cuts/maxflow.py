"""Minimum cuts by push and relabel (Goldberg and Tarjan 1988), with a queue and frequent exact relabelling.

There is no source or sink: a node has an excess, or if that is negative a deficit, and excess flows downhill toward
deficits. Small excesses merge on the way, so weak evidence under strong smoothing, which costs augmenting-path methods
one long path per site, moves in a few waves. In the end, the nodes that still reach a deficit are one side
of a minimum cut.

Most of a picture is far from any border, and its excess need never move. So nodes start asleep, and the search that
measures heights wakes them only until it has passed as much excess as its path could carry. A search that finds no
excess has left nothing out, which makes the cut exact.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.runtime.jit import F32, F64, I32, I64, U32, inline, kernel
from solvers.runtime.lanes import span

# Heights that are no distance. No flow goes to a node with any of them.
CUT_OFF = 2**30  # awake, but with no known way to a deficit
ASLEEP = CUT_OFF + 1  # has no arc with room that leads straight to a deficit
_BEYOND = CUT_OFF + 2  # outside the search's range
# With up to this many arcs a node, going through them all is quicker than a branch that cannot be predicted.
_FEW_ARCS = 6


class Arcs(NamedTuple):
    """Listed, or for a whole grid implied by `steps`, with idle nodes before and after it for steps to land on.

    A node's arcs are numbered by slot, as its site's edges are. An arc leads to its head, and its sister is the arc
    back. Indices are unsigned, which spares each look-up the test for a negative one.
    """

    steps: I64  # by slot; opposite slots differ in their lowest bit
    starts: U32  # (nodes + 1,)
    heads: U32
    sisters: U32


class Preflow(NamedTuple):
    residual: F64  # by arc: the room left in it
    excess: F64  # by node
    heights: I32  # by node: at most its distance to a deficit through nodes that are awake, or one of the above


class Wave(NamedTuple):
    """The search for flow among a range of the nodes. Ranges that do not overlap may be searched at once."""

    start: int
    size: int
    awake: U32  # (size + 1,): the nodes that are awake and have no deficit
    queue: U32  # (size + 1,)
    demands: F32  # (size + 1,), by place in the queue: how much more the path from that node could carry


@inline
def _height(flow: Preflow, wave: Wave, node: Any) -> int:
    return int(flow.heights[node]) if node - np.uint64(wave.start) < np.uint64(wave.size) else _BEYOND


@inline
def arc_count(arcs: Arcs, width: int, node: int) -> int:
    """`width` is `len(arcs.steps)`. It is passed separately so that a common one can be a constant, which unrolls."""
    return width or int(np.int64(arcs.starts[np.uint64(node + 1)]) - np.int64(arcs.starts[node]))


@inline
def arc_at(arcs: Arcs, width: int, node: int, slot: int) -> tuple[Any, Any, Any]:
    """The arc, its head and its sister."""
    if width:
        head = node + arcs.steps[np.uint64(slot)]
        return np.uint64(node * width + slot), np.uint64(head), np.uint64(head * width + (slot ^ 1))
    arc = np.uint64(arcs.starts[node] + slot)
    return arc, np.uint64(arcs.heads[arc]), np.uint64(arcs.sisters[arc])


@kernel
def spend_infinities(arcs: Arcs, flow: Preflow, stack: U32) -> bool:
    """Lets infinite excesses fill all they can, so that what moves later is finite. False if one meets its like."""
    residual, excess, count = flow.residual, flow.excess, 0
    for node in range(len(excess)):
        if excess[node] == np.inf:
            stack[count] = node
            count += 1
    while count:
        count -= 1
        tail = stack[count]
        for slot in range(arc_count(arcs, len(arcs.steps), tail)):
            arc, head, sister = arc_at(arcs, len(arcs.steps), tail, slot)
            room = residual[arc]
            if room == np.inf and excess[head] < np.inf:
                if excess[head] == -np.inf:
                    return False
                stack[count] = head
                count += 1
            excess[head] += room
            residual[arc] = 0.0
            residual[sister] += room
    return True


@kernel
def start_wave(arcs: Arcs, flow: Preflow, wave: Wave) -> int:
    """Wakes the nodes next to a deficit, and returns their number."""
    excess, heights = span(flow.excess, wave.start, wave.size), span(flow.heights, wave.start, wave.size)
    for node in range(wave.size):
        heights[node] = 0 if excess[node] < 0 else ASLEEP
    # On a whole grid, one direction at a time runs on vectors.
    for step in arcs.steps:
        length = wave.size - abs(step)
        if length > 0:
            own, others = span(heights, max(0, -step), length), span(excess, max(0, step), length)
            for node in range(length):
                own[node] = min(own[node], np.int32(1 if others[node] < 0 else ASLEEP))
    count = 0
    for node in range(wave.start, wave.start + wave.size):
        near = flow.heights[np.uint64(node)] == 1
        if len(arcs.steps) == 0 and flow.heights[np.uint64(node)]:
            for head in span(arcs.heads, arcs.starts[node], arc_count(arcs, 0, node)):
                near |= _height(flow, wave, np.uint64(head)) == 0
            flow.heights[np.uint64(node)] = 1 if near else ASLEEP
        wave.awake[np.uint64(count)] = node
        count += near
    return count


@inline
def _find_border(arcs: Arcs, width: int, flow: Preflow, wave: Wave, count: int) -> int:
    """Queues the nodes with room toward a deficit, at height 1, and cuts off all others that are awake."""
    size = 0
    for node in span(wave.awake, 0, count):
        room = 0.0
        if flow.heights[node] <= 1:
            for slot in range(arc_count(arcs, width, node)):
                arc, head, _ = arc_at(arcs, width, node, slot)
                room = max(room, flow.residual[arc] if _height(flow, wave, head) == 0 else 0.0)
        wave.queue[np.uint64(size)], wave.demands[np.uint64(size)] = node, room
        flow.heights[node] = 1 if room > 0 else CUT_OFF
        size += room > 0
    return size


@inline
def _search(
    arcs: Arcs, width: int, flow: Preflow, wave: Wave, count: int, size: int, wake_all: bool
) -> tuple[int, int]:
    """Breadth first from the `size` queued nodes. Returns how many nodes are then awake, and how many it reached."""
    heights, found, demands, front = flow.heights, wave.queue, wave.demands, 0
    while front < size:
        node = found[np.uint64(front)]
        demand, height = demands[np.uint64(front)] - flow.excess[node], heights[node] + 1
        front += 1
        # The heights that this node may replace are CUT_OFF and, if it wakes others, the next one.
        wakes = np.uint64(wake_all | (demand >= 0))
        for slot in range(arc_count(arcs, width, node)):
            _, other, sister = arc_at(arcs, width, node, slot)
            before = _height(flow, wave, other)
            is_open = np.uint64(before - CUT_OFF) <= wakes
            if not (is_open or 0 < width <= _FEW_ARCS):
                continue
            # Where nothing is new, these writes go past the ends of the lists and to the node itself.
            room = flow.residual[sister]
            is_new = is_open & (room > 0)
            wave.awake[np.uint64(count)] = found[np.uint64(size)] = other
            demands[np.uint64(size)] = min(demand, room)
            heights[other if is_new else np.uint64(node)] = height - 1 + is_new
            count += is_new & (before == ASLEEP)
            size += is_new
    return count, size


@kernel
def measure_heights(arcs: Arcs, flow: Preflow, wave: Wave, count: int, wake_all: bool) -> tuple[int, int]:
    """Gives the `count` nodes that are awake their exact heights, and queues those with an excess, the highest first.

    It wakes more nodes, and puts those that it does not reach to sleep. Returns how many are awake and how many queued.
    """
    width, found = len(arcs.steps), wave.queue
    size = _find_border(arcs, width, flow, wave, count)
    if width == 4:
        count, size = _search(arcs, 4, flow, wave, count, size, wake_all)
    elif width == 6:
        count, size = _search(arcs, 6, flow, wave, count, size, wake_all)
    elif width == 8:
        count, size = _search(arcs, 8, flow, wave, count, size, wake_all)
    else:
        count, size = _search(arcs, width, flow, wave, count, size, wake_all)
    # Both lists are filtered in place. CUT_OFF + 1 is ASLEEP.
    reached = queued = 0
    for node in span(wave.awake, 0, count):
        wave.awake[np.uint64(reached)] = node
        reached += flow.heights[node] < CUT_OFF
        flow.heights[node] += flow.heights[node] == CUT_OFF
    for node in span(found, 0, size):
        found[np.uint64(queued)] = node
        queued += flow.excess[node] > 0
    for index in range(queued // 2):
        found[index], found[queued - 1 - index] = found[queued - 1 - index], found[index]
    return reached, queued


@inline
def _discharge(arcs: Arcs, width: int, flow: Preflow, wave: Wave, count: int, queued: int) -> int:
    residual, excess, heights, queue = flow.residual, flow.excess, flow.heights, wave.queue
    # The queue is a ring. A push writes its head to both lists, and a count advances only if the head is new to that
    # list, which spares two branches that cannot be predicted.
    front, back, budget = 0, queued, count + queued
    while front != back and budget > 0:
        node = queue[np.uint64(front)]
        front = front + 1 if front + 1 < len(queue) else 0
        left, height = excess[node], heights[node]
        while left > 0 and height < CUT_OFF:
            # A node with very many arcs counts as several.
            budget, lowest = budget - 1 - (arc_count(arcs, width, node) >> 5), CUT_OFF
            for slot in range(arc_count(arcs, width, node)):
                arc, head, sister = arc_at(arcs, width, node, slot)
                room = residual[arc]
                level = _height(flow, wave, head) if room > 0 else CUT_OFF
                if level >= height:
                    lowest = min(lowest, level)
                    continue
                amount, before = min(room, left), excess[head]
                left, residual[arc], excess[head] = left - amount, room - amount, before + amount
                residual[sister] += amount
                queue[np.uint64(back)], wave.awake[np.uint64(count)] = head, head
                back += (before <= 0) & (before + amount > 0)
                back = back if back < len(queue) else 0
                count += (before < 0) & (before + amount >= 0)
                if left == 0:
                    break
            else:
                height = min(lowest + 1, CUT_OFF)
        excess[node], heights[node] = left, height
    return count


@kernel
def discharge(arcs: Arcs, flow: Preflow, wave: Wave, count: int, queued: int) -> int:
    """Moves excess for about as long as measuring the heights takes. Returns how many nodes are awake."""
    width = len(arcs.steps)
    if width == 4:
        return _discharge(arcs, 4, flow, wave, count, queued)
    if width == 6:
        return _discharge(arcs, 6, flow, wave, count, queued)
    if width == 8:
        return _discharge(arcs, 8, flow, wave, count, queued)
    return _discharge(arcs, width, flow, wave, count, queued)
