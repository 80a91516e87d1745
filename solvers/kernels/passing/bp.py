"""One pass of damped sum-product messages, as negative logarithms, over the nodes of `solvers.kernels.passing.trws`.

A node's *belief* is its unary cost plus all the messages that it has received. Its *cavity* towards an edge is the
belief without that edge's message, and what it sends over the edge is worked out from that.
"""

from typing import Any, NamedTuple

from solvers.kernels.convolve import SCRATCH_ROWS as CONVOLVE_ROWS
from solvers.kernels.convolve import convolve_named, reach, soft_convolve, soft_lowest
from solvers.kernels.elementary import decay, logarithm
from solvers.kernels.passing.trws import Beliefs, SweepPlan, slot_weight
from solvers.kernels.terms import LINEAR, POTTS, Pairwise, add, copy, fill, lowest
from solvers.runtime.jit import Floats, inline, kernel
from solvers.runtime.lanes import as_lanes, by_width, higher, if_less, like, lower, rotated, span, total

SCRATCH_ROWS = CONVOLVE_ROWS + 3
# In float32, exp(-cost) is a normal number up to a little above this cost.
FLOAT32_RANGE = 80.0
# What a pass does: see `pass_sums`.
SEND, HOLD, MEASURE = range(3)
# Stands in for an infinite cost that is about to be subtracted from another, so that the difference stays infinite.
_FAR = 1e300
# A change in a message is forgiven this share of the entry, as unlikely labels need not settle to the same precision.
_FORGIVEN = 1e-3


class Exchange(NamedTuple):
    """What sum-product needs beside `Beliefs`, whose `messages` hold what edges send to their first sites."""

    to_second: Floats  # what they send to their second sites
    beliefs: Floats  # like the costs
    unit: float  # a stored cost of 1, in nats
    damping: float  # the share of its old value that a message keeps
    leaning: float  # under HOLD, the stored cost of every label but the held one
    may_underflow: bool  # whether an edge's cost can exceed FLOAT32_RANGE


@inline
def _send_lanes(
    weight: Any, pairwise: Pairwise, labels: int, half: int, source: Any, out: Any, exchange: Exchange, work: Any
) -> None:
    """For a named potential: every label pays the cap, and those within its reach get the difference back."""
    width, strength = reach(pairwise, labels), weight * (pairwise.weight * exchange.unit)
    masses, hard = span(work, labels, labels + 2 * width), span(work, 0, labels)
    fill(masses, like(weight, 0.0))
    mass = like(weight, 0.0)
    for label in range(labels):
        masses[width + label] = decay(source[label] * exchange.unit)
        mass += masses[width + label]
    capped = decay(strength * min(1.0 if pairwise.kind == POTTS else pairwise.cap, float(labels * labels)))
    for label in range(labels):
        out[label] = capped * mass + (1.0 - capped) * masses[width + label]
    for step in range(1, width + 1):
        gain = decay(strength * (step if pairwise.kind == LINEAR else step * step)) - capped
        below, above = span(masses, width - step, labels), span(masses, width + step, labels)
        for label in range(labels):
            out[label] += gain * (below[label] + above[label])
    for label in range(labels):
        out[label] = logarithm(higher(out[label], 2e-38)) * (-1 / exchange.unit)
    if exchange.may_underflow:
        # Out of range, the largest term of the sum stands for all of it.
        convolve_named(pairwise, weight, source, like(weight, 0.0), hard, span(work, labels, len(work) - labels))
        for label in range(labels):
            out[label] = if_less(hard[label], FLOAT32_RANGE / exchange.unit, out[label], hard[label])


@inline
def _send_one(
    weight: Any, pairwise: Pairwise, labels: int, half: int, source: Any, out: Any, exchange: Exchange, work: Any
) -> None:
    soft_convolve(pairwise, labels, half >> 1, half & 1 == 1, weight, source, out, work)


@inline
def _soft_lowest_lanes(low: Any, costs: Any, unit: float) -> Any:
    mass = like(low, 0.0)
    for label in range(len(costs)):
        mass += decay((costs[label] - low) * unit)
    return low - logarithm(mass) * (1 / unit)


@inline
def _soft_lowest_one(low: Any, costs: Any, unit: float) -> Any:
    return soft_lowest(costs)


_send, _soft_lowest = by_width(_send_lanes, _send_one), by_width(_soft_lowest_lanes, _soft_lowest_one)


@inline
def _free_energy(costs: Any, unit: float) -> Any:
    """-ln Σ exp(-cost), in stored units."""
    return _soft_lowest(lowest(costs), costs, unit)


@inline
def _cheapest_label(belief: Any) -> Any:
    low, best = belief[0], like(belief[0], 0.0)
    for label in range(1, len(belief)):
        best, low = if_less(belief[label], low, float(label), best), lower(low, belief[label])
    return best


@kernel
def pass_sums(
    plan: SweepPlan,
    state: Beliefs,
    exchange: Exchange,
    pairwise: Pairwise,
    task: int,
    forward: bool,
    scratch: Floats,
    start: int,
    stop: int,
) -> float:
    """Renews the beliefs and labels of the nodes `order[start:stop]`, in that order or its reverse, and does a task.

    SEND renews the messages that they send on in this direction. It returns the most that one node's messages changed,
    in nats and summed over its lanes.
    HOLD keeps the labels, and sets all the nodes' messages to what they would send if they were sure of those.
    MEASURE, going forward, returns the nodes' part of the Bethe free energy, in nats. With F = -ln Σ exp(-cost), that
    is Σ over nodes of F(belief), plus Σ over edges of F(both cavities and the potential) - F(either end's belief).
    """
    sides = (as_lanes(state.messages), as_lanes(exchange.to_second))
    beliefs, labeling, rows = as_lanes(exchange.beliefs), as_lanes(state.labeling), as_lanes(scratch)
    labels, unit, result = plan.labels, exchange.unit, 0.0
    work = span(rows, 2 * labels, (SCRATCH_ROWS - 2) * labels)
    for step in range(start, stop):
        node = plan.order[step if forward else start + stop - 1 - step]
        count = plan.rows[node + 1] - plan.rows[node]
        first, middle, last = plan.slots[2 * node], plan.slots[2 * node + 1], plan.slots[2 * node + 2]
        belief, cavity = span(beliefs, plan.rows[node], count), span(rows, 0, count)
        copy(span(as_lanes(state.costs), plan.rows[node], count), belief)
        for slot in range(first, last):
            add(span(sides[plan.halves[slot] & 1], plan.message_starts[slot], count), belief)
        change = own_energy = like(belief[0], 0.0)
        if task == MEASURE:
            own_energy = _free_energy(belief, unit)
            result += total(own_energy)
        if task != HOLD:
            labeling[node] = _cheapest_label(belief)
            # An edge is measured from its later end, where both beliefs are new.
            first, last = (middle, last) if forward and task == SEND else (first, middle)

        for slot in range(first, last):
            half, other, turn = plan.halves[slot], plan.others[slot], plan.turns[slot]
            received = span(sides[half & 1], plan.message_starts[slot], count)
            for label in range(count):
                cavity[label] = belief[label] - received[label]
            if task == HOLD:
                for label in range(count):
                    distance = labeling[node] - float(label)
                    cavity[label] = if_less(distance * distance, 0.5, 0.0, exchange.leaning)
            low = lower(lowest(cavity), _FAR)
            for label in range(count):
                cavity[label] -= low
            out = span(rows, labels, plan.rows[other + 1] - plan.rows[other])
            _send(slot_weight(plan, state, slot), pairwise, labels, half, cavity, out, exchange, work)
            sent = span(sides[1 - (half & 1)], plan.message_starts[slot], len(out))
            if task == MEASURE:
                theirs = span(beliefs, plan.rows[other], len(out))
                for label in range(len(out)):
                    out[label] += rotated(theirs[label] - sent[label], -turn)
                their_energy = rotated(_free_energy(theirs, unit), -turn)
                result += total((_free_energy(out, unit) - their_energy) + (low - own_energy))
                continue
            low = lower(lowest(out), _FAR)
            for label in range(len(out)):
                difference = rotated(lower(out[label] - low, plan.ceiling), turn) - sent[label]
                sent[label] += (1 - exchange.damping) * difference
                change = higher(change, higher(difference, 0.0 - difference) - _FORGIVEN * sent[label])
        if task == SEND:
            result = max(result, total(change))
    return result * unit
