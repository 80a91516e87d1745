"""One pass of TRW-S over nodes that are either 16 independent sites in float32 lanes, or one site in float64.

Each edge holds one message, in the lanes of the node that is to receive it, and a pass turns it round. For any
messages at all, the energy is the sum over nodes of the belief that they keep and over edges of
`share · belief - old message + potential - new message`; the pass adds up the minimum of each such term as its bound.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.convolve import SCRATCH_ROWS as CONVOLVE_ROWS
from solvers.kernels.convolve import convolve_named, convolve_table, min_convolve
from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied, tally_value
from solvers.kernels.terms import LINEAR, POTTS, TABLE, Pairwise, add, add_row, copy, lowest, table_layout
from solvers.runtime.jit import I32, I64, Floats, inline, kernel
from solvers.runtime.lanes import as_lanes, by_width, gathered, higher, if_less, like, lower, rotated, span, total

SCRATCH_ROWS = CONVOLVE_ROWS + 6


class SweepPlan(NamedTuple):
    """The nodes' order and links. A slot is one end of an edge."""

    order: I32
    rows: I64  # (nodes + 1,): where each node's costs start
    slots: I64  # (2 · nodes + 1,): each node's slots to earlier nodes, then those to later ones
    others: I32  # by slot: the node at the other end
    halves: I64  # by slot: 2 · the edge's number, plus 1 at its second site
    turns: I32  # by slot: how many lanes further on the other end's sites lie
    message_starts: I64  # by slot
    labels: int
    ceiling: float  # no message goes higher; a lower message is always valid, and this keeps them finite


class Beliefs(NamedTuple):
    costs: Floats  # each site's lowest is 0
    messages: Floats
    weights: Floats  # by slot
    labeling: Floats  # by node, as whole numbers


@inline
def slot_weight(plan: SweepPlan, state: Beliefs, slot: int) -> Any:
    """The weight of the slot's edge, in the lanes of the slot's own node."""
    return as_lanes(state.weights)[slot]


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
    """Labels the node, given the labels behind it (slots `start` to `stop`) and the messages from ahead."""
    labeling, weights = as_lanes(state.labeling), as_lanes(state.weights)
    for slot in range(start, stop):
        other = plan.others[slot]
        label, count = rotated(labeling[other], -plan.turns[slot]), plan.rows[other + 1] - plan.rows[other]
        _add_costs(weights[slot], pairwise, plan.labels, plan.halves[slot], label, count, costs)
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
    decode: bool,
    kept: Floats,
    scratch: Floats,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Sends the messages of `order[start:stop]`, in that order or its reverse. `scratch` has SCRATCH_ROWS rows.

    Returns these nodes' part of the bound, and the sum of the magnitudes that its rounding error is proportional to.
    """
    costs, messages, weights = as_lanes(state.costs), as_lanes(state.messages), as_lanes(state.weights)
    rows, labels, magnitude = as_lanes(scratch), plan.labels, 0.0
    work = span(rows, 4 * labels, (SCRATCH_ROWS - 4) * labels)
    bound: Tally = EMPTY_TALLY
    for step in range(start, stop):
        node = plan.order[step if forward else start + stop - 1 - step]
        count = plan.rows[node + 1] - plan.rows[node]
        first, middle, last = plan.slots[2 * node], plan.slots[2 * node + 1], plan.slots[2 * node + 2]
        behind, ahead = ((first, middle), (middle, last)) if forward else ((middle, last), (first, middle))
        belief, source = span(rows, 0, count), span(rows, labels, count)
        copy(span(costs, plan.rows[node], count), belief)
        for slot in range(ahead[0], ahead[1]):
            add(span(messages, plan.message_starts[slot], count), belief)
        if decode:
            copy(belief, source)
            _decode(plan, state, pairwise, node, behind[0], behind[1], source)
        for slot in range(behind[0], behind[1]):
            add(span(messages, plan.message_starts[slot], count), belief)
        if len(kept):
            copy(belief, span(as_lanes(kept), plan.rows[node], count))

        chains = max(middle - first, last - middle, 1)
        share, ending = like(belief[0], 1.0 / chains), chains - (ahead[1] - ahead[0])
        gained = lowest(belief) * (ending / chains) if ending else like(share, 0.0)
        size = gained
        for slot in range(ahead[0], ahead[1]):
            message, low = span(messages, plan.message_starts[slot], count), like(share, np.inf)
            for label in range(count):
                source[label] = share * belief[label] - message[label]
                low = lower(low, source[label])
            other = plan.others[slot]
            out = span(rows, 2 * labels, plan.rows[other + 1] - plan.rows[other])
            low = _send(weights[slot], pairwise, labels, plan.halves[slot], source, low, out, work)
            gained += low
            # If the minimum is infinite, so is the bound; the message only has to stay a number.
            low, top = lower(low, 1e300), like(share, 0.0)
            message, turn = span(messages, plan.message_starts[slot], len(out)), plan.turns[slot]
            for label in range(len(out)):
                value = lower(out[label] - low, plan.ceiling)
                message[label], top = rotated(value, turn), higher(top, value)
            size += higher(low, 0.0 - low) + top
        bound = tallied(bound, total(gained), 1.0)
        magnitude += total(size)
    return tally_value(bound), magnitude
