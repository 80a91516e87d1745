"""Minimum cuts by push and relabel (Goldberg and Tarjan 1988), with a queue and frequent exact relabelling.

There is no source or sink: a node has an excess, or if that is negative a deficit, and excess flows downhill toward
deficits. Small excesses merge on the way, so weak evidence under strong smoothing, which costs augmenting-path methods
one long path per site, moves in a few waves. In the end, the nodes that still reach a deficit are one side
of a minimum cut.

A round measures heights by a search outward from the deficits, and then moves the excess that it has found. The search
ends once it has found about as much as the deficits can take. Excess from further away would mostly travel in vain,
only to pile up at the same narrow arcs. A search that finds no excess has left nothing out, which makes the cut exact.

Which of a node's arcs matter cannot be predicted. So the loops first set a bit for each that does, without a branch,
and then visit the bits.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.runtime.instructions import lowest_bit, prefetch
from solvers.runtime.jit import F64, I32, I64, U32, inline, kernel
from solvers.runtime.lanes import higher, lower, span

# The height of a node with no known way to a deficit. No flow goes to it.
CUT_OFF = 2**30
# A search looks for this share of the deficits that are left, and at most this many times what the last round has
# delivered. Less makes for more rounds, and more moves excess that is not needed. On photographs, the time changes by
# about a tenth from half to twice these values.
_WANTED_OF_DEFICITS, _WANTED_OF_DELIVERED = 0.5, 4.0
# It goes on until at least this many nodes have an excess, as a large one, such as a seed's, cannot all leave its node.
_FEWEST_SOURCES = 32
# Excess then moves for this many visits to each node that is awake, which takes about as long as the search.
_VISITS_PER_NODE = 1.5
# A node's arcs are taken in groups of this many, one bit each.
_GROUP = 32
# A node's arcs are fetched when it is this many places from the front of a queue.
_AHEAD = 6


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
    heights: I32  # by node: at most its distance to a deficit through nodes that are awake, or CUT_OFF


class Wave(NamedTuple):
    """The search for flow among a range of the nodes. Ranges that do not overlap may be searched at once."""

    start: int
    size: int
    awake: U32  # (size + 1,): the nodes without a deficit that the last search has reached, and those filled since
    queue: U32  # (size + 1,): those of them with an excess


class WaveState(NamedTuple):
    """How far a wave has come."""

    awake: int
    deficits: float  # the sum of those left in the range
    delivered: float  # to them, by the last round
    rounds: int
    visits: int  # by all searches
    is_over: bool


@inline
def _height(flow: Preflow, wave: Wave, node: Any) -> Any:
    """Unsigned, and above CUT_OFF for a node outside the range."""
    is_outside = np.uint32(node - np.uint64(wave.start) >= np.uint64(wave.size))
    return np.uint32(np.uint32(flow.heights[node]) | is_outside << 31)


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


@inline
def _prefetch_node(arcs: Arcs, width: int, flow: Preflow, node: Any) -> None:
    first_arc = np.int64(node) * width if width else np.int64(arcs.starts[node])
    prefetch(flow.excess, np.int64(node))
    prefetch(flow.residual, first_arc)
    if not width:
        prefetch(arcs.heads, first_arc)
        prefetch(arcs.sisters, first_arc)


@inline
def _mark_border(arcs: Arcs, flow: Preflow, wave: Wave, deficit_count: int) -> None:
    """Where heights are 0 at the deficits and CUT_OFF elsewhere, makes them 1 next to a deficit."""
    excess, heights = span(flow.excess, wave.start, wave.size), span(flow.heights, wave.start, wave.size)
    # On a whole grid, one direction at a time runs on vectors.
    for step in arcs.steps:
        length = wave.size - abs(step)
        if length > 0:
            own, others = span(heights, max(0, -step), length), span(excess, max(0, step), length)
            for node in range(length):
                own[node] = min(own[node], np.int32(1 if others[node] < 0 else CUT_OFF))
    if len(arcs.steps):
        return
    # Listed arcs are followed from whichever kind of node is the rarer.
    from_deficits, count = 2 * deficit_count < wave.size, 0
    for node in range(wave.size):
        wave.queue[np.uint64(count)] = node
        count += (heights[node] == 0) == from_deficits
    for node in span(wave.queue, 0, count):
        near = False
        for head in span(arcs.heads, arcs.starts[wave.start + node], arc_count(arcs, 0, wave.start + node)):
            other = np.uint64(np.int64(head) - wave.start)
            other = other if other < np.uint64(wave.size) else np.uint64(node)
            if from_deficits:
                heights[other] = min(heights[other], 1)
            else:
                near |= heights[other] == 0
        heights[node] = 1 if near else heights[node]


@kernel
def start_wave(arcs: Arcs, flow: Preflow, wave: Wave) -> WaveState:
    """Wakes the nodes next to a deficit."""
    excess, heights = span(flow.excess, wave.start, wave.size), span(flow.heights, wave.start, wave.size)
    deficit_count, count, deficits = 0, 0, 0.0
    for node in range(wave.size):
        heights[node] = 0 if excess[node] < 0 else CUT_OFF
        deficit_count += excess[node] < 0
    _mark_border(arcs, flow, wave, deficit_count)
    for node in range(wave.size):
        wave.awake[np.uint64(count)] = wave.start + node
        count, deficits = count + (heights[node] == 1), deficits - lower(excess[node], 0.0)
    return WaveState(count, deficits, np.inf, 0, 0, False)


@inline
def _find_border(arcs: Arcs, width: int, flow: Preflow, wave: Wave, count: int) -> tuple[int, float]:
    """Leaves awake just the nodes with room toward a deficit, at height 1. Returns their number and about that room."""
    size, all_room = 0, 0.0
    for node in span(wave.awake, 0, count):
        room = 0.0
        if flow.heights[node] <= 1:
            for slot in range(arc_count(arcs, width, node)):
                arc, head, _ = arc_at(arcs, width, node, slot)
                room = higher(room, flow.residual[arc] if _height(flow, wave, head) == 0 else 0.0)
        wave.awake[np.uint64(size)], flow.heights[node] = node, 1 if room > 0 else CUT_OFF
        size, all_room = size + (room > 0), all_room + room
    return size, all_room


@inline
def _search(arcs: Arcs, width: int, flow: Preflow, wave: Wave, count: int, wanted: float, is_frugal: bool) -> int:
    """Wakes nodes afresh with their exact heights, breadth first. `count` were awake before. Returns how many now are.

    If it `is_frugal`, it ends once it has found more excess than is `wanted`, or than the border has room for.
    """
    heights, awake, front = flow.heights, wave.awake, 0
    count, room = _find_border(arcs, width, flow, wave, count)
    wanted = min(wanted, room) if is_frugal else np.inf
    most_of_one = wanted / _FEWEST_SOURCES
    while front < count:
        node = awake[np.uint64(front)]
        _prefetch_node(arcs, width, flow, awake[np.uint64(min(front + _AHEAD, count - 1))])
        front, wanted = front + 1, wanted - lower(flow.excess[node], most_of_one)
        if wanted < 0:
            break
        slots, height = arc_count(arcs, width, node), heights[node] + 1
        for first in range(0, slots, _GROUP):
            unreached = 0
            for bit in range(min(_GROUP, slots - first)):
                other = arc_at(arcs, width, node, first + bit)[1]
                unreached |= int(_height(flow, wave, other) == CUT_OFF) << bit
            while unreached:
                _, other, sister = arc_at(arcs, width, node, first + lowest_bit(unreached))
                unreached &= unreached - 1
                # Two arcs may have the same head.
                if flow.residual[sister] > 0 and heights[other] == CUT_OFF:
                    awake[np.uint64(count)], heights[other] = other, height
                    count += 1
    return count


@inline
def _queue_excesses(flow: Preflow, wave: Wave, count: int) -> int:
    """Of the `count` nodes that a search has reached, the highest first. Returns how many."""
    queued = 0
    for place in range(count - 1, -1, -1):
        wave.queue[np.uint64(queued)] = node = wave.awake[np.uint64(place)]
        queued += flow.excess[node] > 0
    return queued


@inline
def _look_around(
    arcs: Arcs, width: int, flow: Preflow, wave: Wave, node: Any, first: int, last: int
) -> tuple[int, Any]:
    """Among a group of slots with room: bits for those that lead down, and the least rise of the others."""
    height, downhill, rise = np.uint32(flow.heights[node]), 0, np.uint32(CUT_OFF)
    for bit in range(last - first):
        arc, head, _ = arc_at(arcs, width, node, first + bit)
        level = np.uint32(_height(flow, wave, head) | np.uint32(flow.residual[arc] <= 0) * CUT_OFF)
        downhill |= int(level < height) << bit
        # A fall wraps round to a huge rise.
        rise = min(rise, np.uint32(level - height))
    return downhill, rise


@inline
def _discharge(arcs: Arcs, width: int, flow: Preflow, wave: Wave, count: int, queued: int) -> tuple[int, float]:
    """Moves the queued excess for a while. Returns how many nodes are awake, and how much deficit it has filled."""
    residual, excess, heights, queue = flow.residual, flow.excess, flow.heights, wave.queue
    # The queue is a ring. A push writes its head to both lists, and a count advances only if the head is new to that
    # list, which spares two branches that cannot be predicted.
    front, back, delivered, budget = 0, queued, 0.0, int(_VISITS_PER_NODE * count) + queued
    while front != back and budget > 0:
        node = queue[np.uint64(front)]
        if front + _AHEAD < back:
            _prefetch_node(arcs, width, flow, queue[np.uint64(front + _AHEAD)])
        front = front + 1 if front + 1 < len(queue) else 0
        left, slots = excess[node], arc_count(arcs, width, node)
        while left > 0 and heights[node] < CUT_OFF:
            least_rise = CUT_OFF
            for first in range(0, slots, _GROUP):
                downhill, rise = _look_around(arcs, width, flow, wave, node, first, min(first + _GROUP, slots))
                budget, least_rise = budget - 1, min(least_rise, int(np.int64(rise)))
                while downhill and left > 0:
                    arc, head, sister = arc_at(arcs, width, node, first + lowest_bit(downhill))
                    downhill &= downhill - 1
                    room, before = residual[arc], excess[head]
                    amount = lower(room, left)
                    left, residual[arc], excess[head] = left - amount, room - amount, before + amount
                    residual[sister] += amount
                    delivered += lower(amount, higher(-before, 0.0))
                    queue[np.uint64(back)], wave.awake[np.uint64(count)] = head, head
                    back += (before <= 0) & (before + amount > 0)
                    back = back if back < len(queue) else 0
                    count += (before < 0) & (before + amount >= 0)
                if left == 0:
                    break
            else:
                heights[node] = min(heights[node] + least_rise + 1, CUT_OFF)
        excess[node] = left
    return count, delivered


@inline
def _run_rounds(
    arcs: Arcs, width: int, flow: Preflow, wave: Wave, state: WaveState, frugal_rounds: int, until: int
) -> WaveState:
    count, deficits, delivered, rounds, visits, is_over = state
    while not is_over and visits < until:
        # Where deficits are huge, what is left of their sum may be only rounding.
        wanted = min(_WANTED_OF_DEFICITS * deficits if deficits > 0 else np.inf, _WANTED_OF_DELIVERED * delivered)
        count = _search(arcs, width, flow, wave, count, wanted, rounds < frugal_rounds)
        queued = _queue_excesses(flow, wave, count)
        rounds, visits, is_over = rounds + 1, visits + count, queued == 0
        count, delivered = _discharge(arcs, width, flow, wave, count, queued)
        deficits -= delivered
    return WaveState(count, deficits, delivered, rounds, visits, is_over)


@kernel
def advance_wave(arcs: Arcs, flow: Preflow, wave: Wave, state: WaveState, frugal_rounds: int, until: int) -> WaveState:
    """Goes on until the wave is over, or has made `until` visits. After `frugal_rounds`, no search ends early."""
    width = len(arcs.steps)
    if width == 4:
        return _run_rounds(arcs, 4, flow, wave, state, frugal_rounds, until)
    if width == 6:
        return _run_rounds(arcs, 6, flow, wave, state, frugal_rounds, until)
    if width == 8:
        return _run_rounds(arcs, 8, flow, wave, state, frugal_rounds, until)
    if width == 0:
        return _run_rounds(arcs, 0, flow, wave, state, frugal_rounds, until)
    return _run_rounds(arcs, width, flow, wave, state, frugal_rounds, until)
