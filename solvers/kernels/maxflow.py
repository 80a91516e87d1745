"""Minimum cuts by push and relabel (Goldberg and Tarjan 1988), with a queue and frequent exact relabelling.

There is no source or sink: a node has an excess, or if that is negative a deficit, and excess flows downhill toward
deficits. Small excesses merge on the way, so weak evidence under strong smoothing, which costs augmenting-path methods
one long path per site, moves in a few waves. In the end, the nodes that still reach a deficit are one side
of a minimum cut.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.runtime.jit import F64, I32, I64, U32, inline, kernel
from solvers.runtime.lanes import span

CUT_OFF = 2**30


class Arcs(NamedTuple):
    """Listed, or for a whole grid implied by `steps`, with idle nodes before and after it for steps to land on.

    Indices are unsigned, which spares each look-up the test for a negative one.
    """

    steps: I64  # by slot; opposite slots differ in their lowest bit
    starts: U32  # (nodes + 1,)
    heads: U32
    sisters: U32  # the arc back


class Preflow(NamedTuple):
    residual: F64  # by arc
    excess: F64  # by node
    heights: I32  # by node: at most its distance to a deficit, or CUT_OFF
    start: int  # the search keeps to the nodes from here on
    size: int
    open_nodes: U32  # (size + 1,): those without a deficit that are not cut off
    queue: U32  # (size + 1,)


@inline
def _height(flow: Preflow, node: Any) -> int:
    """Beyond the search's range, one more than CUT_OFF."""
    return int(flow.heights[node]) if node - np.uint64(flow.start) < np.uint64(flow.size) else CUT_OFF + 1


@inline
def _degree(arcs: Arcs, width: int, node: int) -> int:
    """`width` is `len(arcs.steps)`. It is passed separately so that the common 4 can be a constant, which unrolls."""
    return width or int(arcs.starts[np.uint64(node + 1)] - arcs.starts[node])


@inline
def _arc(arcs: Arcs, width: int, node: int, slot: int) -> tuple[Any, Any, Any]:
    """The arc, its head and its sister."""
    if width:
        head = node + arcs.steps[np.uint64(slot)]
        return np.uint64(node * width + slot), np.uint64(head), np.uint64(head * width + (slot ^ 1))
    arc = np.uint64(arcs.starts[node] + slot)
    return arc, np.uint64(arcs.heads[arc]), np.uint64(arcs.sisters[arc])


@kernel
def spend_infinities(arcs: Arcs, flow: Preflow) -> bool:
    """Lets infinite excesses fill all they can, so that what moves later is finite. False if one meets its like."""
    residual, excess, stack, count = flow.residual, flow.excess, flow.queue, 0
    for node in range(len(excess)):
        if excess[node] == np.inf:
            stack[count] = node
            count += 1
    while count:
        count -= 1
        tail = stack[count]
        for slot in range(_degree(arcs, len(arcs.steps), tail)):
            arc, head, _ = _arc(arcs, len(arcs.steps), tail, slot)
            if residual[arc] == np.inf and excess[head] < np.inf:
                if excess[head] == -np.inf:
                    return False
                stack[count] = head
                count += 1
            excess[head] += residual[arc]
            residual[arc] = 0.0
    return True


@kernel
def start_search(flow: Preflow) -> int:
    """Returns the number of open nodes."""
    count = 0
    for node in range(flow.start, flow.start + flow.size):
        flow.heights[node], flow.open_nodes[count] = CUT_OFF if flow.excess[node] == np.inf else 0, node
        count += 0 <= flow.excess[node] < np.inf
    return count


@inline
def _measure(arcs: Arcs, width: int, flow: Preflow, count: int) -> tuple[int, int]:
    residual, heights, found, nodes = flow.residual, flow.heights, flow.queue, span(flow.open_nodes, 0, count)
    for node in nodes:
        heights[node] = CUT_OFF
    size = head = 0
    for node in nodes:
        near = False
        for slot in range(_degree(arcs, width, node)):
            arc, other, _ = _arc(arcs, width, node, slot)
            near |= (_height(flow, other) == 0) & (residual[arc] > 0)
        found[np.uint64(size)], heights[node] = node, 1 if near else CUT_OFF
        size += near
    while head < size:
        node = found[np.uint64(head)]
        head, height = head + 1, heights[node] + 1
        for slot in range(_degree(arcs, width, node)):
            _, other, sister = _arc(arcs, width, node, slot)
            new = (_height(flow, other) == CUT_OFF) & (residual[sister] > 0)
            # Writing to the node itself when there is nothing new avoids a branch, and others' nodes.
            found[np.uint64(size)], heights[other if new else np.uint64(node)] = other, height - 1 + new
            size += new
    still_open = queued = 0
    for node in nodes:
        nodes[np.uint64(still_open)] = node
        still_open += heights[node] < CUT_OFF
    for node in span(found, 0, size):
        found[np.uint64(queued)] = node
        queued += flow.excess[node] > 0
    for index in range(queued // 2):
        found[index], found[queued - 1 - index] = found[queued - 1 - index], found[index]
    return still_open, queued


@inline
def _discharge(arcs: Arcs, width: int, flow: Preflow, count: int, queued: int) -> int:
    residual, excess, heights, queue = flow.residual, flow.excess, flow.heights, flow.queue
    front, back, budget = 0, queued, count + queued
    while front != back and budget > 0:
        node = queue[np.uint64(front)]
        front = front + 1 if front + 1 < len(queue) else 0
        left, height = excess[node], heights[node]
        while left > 0 and height < CUT_OFF:
            budget, lowest = budget - 1, CUT_OFF
            for slot in range(_degree(arcs, width, node)):
                arc, head, sister = _arc(arcs, width, node, slot)
                room = residual[arc]
                level = _height(flow, head) if room > 0 else CUT_OFF
                if level >= height:
                    lowest = min(lowest, level)
                    continue
                amount, before = min(room, left), excess[head]
                left, residual[arc], excess[head] = left - amount, room - amount, before + amount
                residual[sister] += amount
                queue[np.uint64(back)], flow.open_nodes[np.uint64(count)] = head, head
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
def measure_heights(arcs: Arcs, flow: Preflow, count: int) -> tuple[int, int]:
    """Gives the first `count` open nodes their exact heights, and queues those with an excess, the highest first.

    Returns how many are still open, and how many are queued.
    """
    return _measure(arcs, 4, flow, count) if len(arcs.steps) == 4 else _measure(arcs, len(arcs.steps), flow, count)


@kernel
def discharge(arcs: Arcs, flow: Preflow, count: int, queued: int) -> int:
    """Moves excess for about as long as measuring the heights takes. Returns the number of open nodes."""
    if len(arcs.steps) == 4:
        return _discharge(arcs, 4, flow, count, queued)
    return _discharge(arcs, len(arcs.steps), flow, count, queued)
