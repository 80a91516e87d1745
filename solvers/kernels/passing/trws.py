"""One pass of TRW-S over nodes that are either 16 independent sites in float32 lanes, or one site in float64.

A site's belief is its costs plus all the messages that it receives. Each edge holds one message, in the lanes of the
node that is to receive it, and a pass turns it round. A slot is one end of an edge, as its own node sees it. The pass
also adds up a lower bound, which `solvers.algorithms.passing.sweeper` derives.

Narrow messages are stored in 16 bits, as whole multiples of their edge's weight. The potential then runs from 0 to
LARGEST_SHORT, so a message at its highest, as it is across a border between labels, is stored exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.convolve import SCRATCH_ROWS as CONVOLVE_ROWS
from solvers.kernels.convolve import convolve_named, convolve_table, min_convolve
from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied, tally_value
from solvers.kernels.terms import LINEAR, POTTS, TABLE, Pairwise, add_row, copy, lowest, table_layout
from solvers.runtime.jit import I32, I64, Floats, inline, kernel
from solvers.runtime.lanes import (
    LANES,
    as_lanes,
    by_width,
    gathered,
    higher,
    if_less,
    like,
    lower,
    rotated,
    span,
    total,
)
from solvers.runtime.shorts import LARGEST_SHORT, shorts_at, store_shorts

SCRATCH_ROWS = CONVOLVE_ROWS + 6
# What a pass does. To decode is to send messages and also label each site, given the labels behind it and the messages
# from ahead. To polish is to send nothing, and give each site its best label beside all its neighbours' labels.
SEND, DECODE, POLISH = range(3)


class SweepPlan(NamedTuple):
    """The nodes' order and links."""

    order: I32
    rows: I64  # (nodes + 1,): where each node's costs start
    slots: I64  # (2 · nodes + 1,): each node's slots to earlier nodes, then those to later ones
    others: I32  # by slot: the node at the other end
    halves: I64  # by slot: 2 · the edge's number, plus 1 at its second site
    turns: I32  # by slot: how many lanes further on the other end's sites lie
    message_starts: I64  # by slot
    labels: int
    ceiling: float  # no message goes higher; a lower message is always valid, and this keeps them finite
    narrow: bool = False


class Beliefs(NamedTuple):
    costs: Floats  # each site's lowest is 0
    messages: Floats
    weights: Floats  # by edge number, in the lanes of the edge's first site
    labeling: Floats  # by node, as whole numbers


@inline
def slot_weight(plan: SweepPlan, state: Beliefs, slot: int) -> Any:
    """The weight of the slot's edge, in the lanes of the slot's own node."""
    half = plan.halves[slot]
    return rotated(as_lanes(state.weights)[np.uint64(half >> 1)], -plan.turns[slot] * (half & 1))


@inline
def shorts_per_cost(weight: Any) -> Any:
    """A little more than 1 / weight, so that rounding does not take one off a message at its highest."""
    return (1 + 2.0**-22) / higher(weight, 1e-30)


@inline
def in_shorts(message: Any, per_cost: Any) -> Any:
    return lower(message * per_cost, LARGEST_SHORT)


@inline
def _received_lanes(weight: Any, narrow: bool, messages: Any, entry: int) -> Any:
    return weight * shorts_at(messages, LANES * entry) if narrow else as_lanes(messages)[np.uint64(entry)]


@inline
def _received_one(weight: Any, narrow: bool, messages: Any, entry: int) -> Any:
    return messages[np.uint64(entry)]


@inline
def _deliver_lanes(value: Any, narrow: bool, per_cost: Any, turn: int, messages: Any, entry: int) -> None:
    if narrow:
        store_shorts(messages, LANES * entry, rotated(in_shorts(value, per_cost), turn), LANES)
    else:
        as_lanes(messages)[np.uint64(entry)] = rotated(value, turn)


@inline
def _deliver_one(value: Any, narrow: bool, per_cost: Any, turn: int, messages: Any, entry: int) -> None:
    messages[np.uint64(entry)] = value


_received, _deliver = by_width(_received_lanes, _received_one), by_width(_deliver_lanes, _deliver_one)


@inline
def _add_messages(plan: SweepPlan, state: Beliefs, start: int, stop: int, belief: Any) -> None:
    for slot in range(start, stop):
        weight, first = slot_weight(plan, state, slot), plan.message_starts[slot]
        for label in range(len(belief)):
            belief[label] += _received(weight, plan.narrow, state.messages, first + label)


@inline
def _send_lanes(
    weight: Any, pairwise: Pairwise, labels: int, half: int, source: Any, low: Any, out: Any, work: Any
) -> Any:
    """Fills `out` with the message, and returns its minimum."""
    if pairwise.kind != TABLE:
        convolve_named(pairwise, weight, source, low, out, work)
        return low
    convolve_table(pairwise.tables, labels * labels * (half & 1), 1, labels, weight, source, out)
    return lowest(out)


@inline
def _send_one(
    weight: Any, pairwise: Pairwise, labels: int, half: int, source: Any, low: Any, out: Any, work: Any
) -> Any:
    min_convolve(pairwise, labels, half >> 1, half & 1 == 1, weight, source, out, work)
    return lowest(out)


@inline
def _add_costs_lanes(
    weight: Any, pairwise: Pairwise, labels: int, half: int, other: Any, others: int, out: Any
) -> None:
    """Adds the edge's cost at each label, given the `other` end's label."""
    if pairwise.kind == TABLE:
        row = other * labels
        table = span(pairwise.tables, labels * labels * (1 - (half & 1)), labels * labels)
        for label in range(labels):
            out[label] += weight * gathered(table, row + label)
        return
    weight, cap = weight * pairwise.weight, 1.0 if pairwise.kind == POTTS else pairwise.cap
    for label in range(labels):
        distance = higher(other, 0.0 - other) if pairwise.kind == LINEAR else other * other
        out[label] += weight * lower(distance, cap)
        other -= 1.0


@inline
def _add_costs_one(weight: Any, pairwise: Pairwise, labels: int, half: int, other: Any, others: int, out: Any) -> None:
    start, along_own, along_other = table_layout(pairwise, labels, half >> 1, half & 1 == 0, len(out), others)
    add_row(pairwise.tables, start + along_other * int(other), along_own, weight, out)


_send, _add_costs = by_width(_send_lanes, _send_one), by_width(_add_costs_lanes, _add_costs_one)


@inline
def _decode(plan: SweepPlan, state: Beliefs, pairwise: Pairwise, node: int, start: int, stop: int, costs: Any) -> None:
    """Labels the node, given `costs` and the labels at the other ends of slots `start` to `stop`."""
    labeling = as_lanes(state.labeling)
    for slot in range(start, stop):
        other = plan.others[slot]
        label, count = rotated(labeling[other], -plan.turns[slot]), plan.rows[other + 1] - plan.rows[other]
        _add_costs(slot_weight(plan, state, slot), pairwise, plan.labels, plan.halves[slot], label, count, costs)
    low, best = costs[0], like(costs[0], 0.0)
    candidate = best
    for label in range(1, len(costs)):
        candidate += 1.0
        best, low = if_less(costs[label], low, candidate, best), lower(low, costs[label])
    labeling[node] = best


@kernel
def sweep(
    plan: SweepPlan,
    state: Beliefs,
    pairwise: Pairwise,
    forward: bool,
    task: int,
    kept: Floats,
    scratch: Floats,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Sends the messages of `order[start:stop]`, in that order or its reverse. `scratch` has SCRATCH_ROWS rows.

    `task` is SEND, DECODE or POLISH. Unless `kept` is empty, it gets the beliefs, laid out like the costs.
    Returns these nodes' part of the bound, and the sum of the magnitudes that its rounding error is proportional to.
    """
    costs, rows, labels, magnitude = as_lanes(state.costs), as_lanes(scratch), plan.labels, 0.0
    work = span(rows, 4 * labels, (SCRATCH_ROWS - 4) * labels)
    bound: Tally = EMPTY_TALLY
    for step in range(start, stop):
        node = plan.order[step if forward else start + stop - 1 - step]
        count = plan.rows[node + 1] - plan.rows[node]
        first, middle, last = plan.slots[2 * node], plan.slots[2 * node + 1], plan.slots[2 * node + 2]
        behind, ahead = ((first, middle), (middle, last)) if forward else ((middle, last), (first, middle))
        if task == POLISH:
            behind, ahead = (first, last), (last, last)
        belief, source = span(rows, 0, count), span(rows, labels, count)
        copy(span(costs, plan.rows[node], count), belief)
        _add_messages(plan, state, ahead[0], ahead[1], belief)
        if task != SEND:
            copy(belief, source)
            _decode(plan, state, pairwise, node, behind[0], behind[1], source)
        if task == POLISH:
            continue
        _add_messages(plan, state, behind[0], behind[1], belief)
        if len(kept):
            copy(belief, span(as_lanes(kept), plan.rows[node], count))

        # The edges form chains that run one way through the order. Each one through this node gets an equal share.
        chains = max(middle - first, last - middle, 1)
        share, ending = like(belief[0], 1.0 / chains), chains - (ahead[1] - ahead[0])
        gained = lowest(belief) * (ending / chains) if ending else like(share, 0.0)
        size = gained
        for slot in range(ahead[0], ahead[1]):
            weight, entry, low = slot_weight(plan, state, slot), plan.message_starts[slot], like(share, np.inf)
            for label in range(count):
                source[label] = share * belief[label] - _received(weight, plan.narrow, state.messages, entry + label)
                low = lower(low, source[label])
            other = plan.others[slot]
            out = span(rows, 2 * labels, plan.rows[other + 1] - plan.rows[other])
            low = _send(weight, pairwise, labels, plan.halves[slot], source, low, out, work)
            gained += low
            # If the minimum is infinite, so is the bound; the message only has to stay a number.
            low, top = lower(low, 1e300), like(share, 0.0)
            turn, per_cost = plan.turns[slot], shorts_per_cost(weight)
            for label in range(len(out)):
                value = lower(out[label] - low, plan.ceiling)
                _deliver(value, plan.narrow, per_cost, turn, state.messages, entry + label)
                top = higher(top, value)
            size += higher(low, 0.0 - low) + top
        bound = tallied(bound, total(gained), 1.0)
        magnitude += total(size)
    return tally_value(bound), magnitude
