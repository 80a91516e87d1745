"""One pass of damped sum-product messages, as negative logarithms, over the nodes of `solvers.kernels.trws`."""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.convolve import SCRATCH_ROWS as CONVOLVE_ROWS
from solvers.kernels.convolve import convolve_named, reach, soft_convolve
from solvers.kernels.terms import LINEAR, POTTS, Pairwise, add, copy, fill, lowest
from solvers.kernels.trws import Beliefs, SweepPlan
from solvers.runtime.jit import Floats, inline, kernel
from solvers.runtime.lanes import (
    as_lanes,
    by_width,
    exponent_of,
    higher,
    if_less,
    like,
    lower,
    rotated,
    span,
    total,
    two_to,
)

SCRATCH_ROWS = CONVOLVE_ROWS + 3
# In float32, exp(-cost) is a normal number up to a little above this cost.
FLOAT32_RANGE = 80.0
_LN_2 = math.log(2)


class Exchange(NamedTuple):
    """`Beliefs.messages` holds what edges send to their first sites."""

    to_second: Floats
    beliefs: Floats  # like the costs
    unit: float  # a stored cost of 1, in nats
    damping: float
    may_underflow: bool  # whether an edge's cost can exceed FLOAT32_RANGE


@inline
def _decay(nats: Any) -> Any:
    """exp(-nats) for lanes that are not negative, to a few parts in a million."""
    power = lower(nats * (1 / _LN_2), 126.0)
    whole = (power + 12582912.0) - 12582912.0  # Adding 1.5 · 2²³ rounds to a whole number.
    x = (whole - power) * _LN_2
    return (1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))) * two_to(0.0 - whole)


@inline
def _logarithm(value: Any) -> Any:
    exponent = exponent_of(value * math.sqrt(2))
    mantissa = value * two_to(0.0 - exponent)
    x = (mantissa - 1.0) / (mantissa + 1.0)
    square = x * x
    return exponent * _LN_2 + x * (2.0 + square * (2 / 3 + square * (2 / 5)))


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
        masses[width + label] = _decay(source[label] * exchange.unit)
        mass += masses[width + label]
    capped = _decay(strength * min(1.0 if pairwise.kind == POTTS else pairwise.cap, float(labels * labels)))
    for label in range(labels):
        out[label] = capped * mass + (1.0 - capped) * masses[width + label]
    for step in range(1, width + 1):
        gain = _decay(strength * (step if pairwise.kind == LINEAR else step * step)) - capped
        below, above = span(masses, width - step, labels), span(masses, width + step, labels)
        for label in range(labels):
            out[label] += gain * (below[label] + above[label])
    for label in range(labels):
        out[label] = _logarithm(higher(out[label], 2e-38)) * (-1 / exchange.unit)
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


_send = by_width(_send_lanes, _send_one)


@kernel
def pass_sums(
    plan: SweepPlan,
    state: Beliefs,
    exchange: Exchange,
    pairwise: Pairwise,
    forward: bool,
    scratch: Floats,
    start: int,
    stop: int,
) -> float:
    """Renews the beliefs and labels of `order[start:stop]`, and the messages that they send on in this direction.

    Returns the most that one node's messages changed, in nats and summed over its lanes. Large entries count for less.
    """
    sides, weights, rows = (
        (as_lanes(state.messages), as_lanes(exchange.to_second)),
        as_lanes(state.weights),
        as_lanes(scratch),
    )
    labels, largest = plan.labels, 0.0
    work = span(rows, 2 * labels, (SCRATCH_ROWS - 2) * labels)
    for step in range(start, stop):
        node = plan.order[step if forward else start + stop - 1 - step]
        count = plan.rows[node + 1] - plan.rows[node]
        first, middle, last = plan.slots[2 * node], plan.slots[2 * node + 1], plan.slots[2 * node + 2]
        belief, source = span(as_lanes(exchange.beliefs), plan.rows[node], count), span(rows, 0, count)
        copy(span(as_lanes(state.costs), plan.rows[node], count), belief)
        for slot in range(first, last):
            add(span(sides[plan.halves[slot] & 1], plan.message_starts[slot], count), belief)
        low, best = belief[0], like(belief[0], 0.0)
        change = best
        for label in range(1, 0 if forward else count):
            best, low = if_less(belief[label], low, float(label), best), lower(low, belief[label])
        as_lanes(state.labeling)[node] = best

        for slot in range(middle if forward else first, last if forward else middle):
            half, other = plan.halves[slot], plan.others[slot]
            received, low = span(sides[half & 1], plan.message_starts[slot], count), like(best, np.inf)
            for label in range(count):
                source[label] = belief[label] - received[label]
                low = lower(low, source[label])
            for label in range(count):
                source[label] -= lower(low, 1e300)
            out = span(rows, labels, plan.rows[other + 1] - plan.rows[other])
            _send(weights[slot], pairwise, labels, half, source, out, exchange, work)
            sent, low = span(sides[1 - (half & 1)], plan.message_starts[slot], len(out)), lower(lowest(out), 1e300)
            for label in range(len(out)):
                step_size = rotated(lower(out[label] - low, plan.ceiling), plan.turns[slot]) - sent[label]
                sent[label] += (1 - exchange.damping) * step_size
                change = higher(change, higher(step_size, 0.0 - step_size) - 1e-3 * sent[label])
        largest = max(largest, total(change))
    return largest * exchange.unit
