"""The energy of continuous labels, and its exact minimiser in one site."""

from typing import NamedTuple

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied
from solvers.kernels.terms import LINEAR, Graph, Pairwise, link, slots
from solvers.runtime.jit import F64, I32, U8, inline, kernel

# Up to three events of four numbers each: see `_insert`.
SCRATCH_PER_NEIGHBOUR = 12


class Observations(NamedTuple):
    """A site at value f costs `precision * (f - observed) ** 2`."""

    observed: F64
    precision: F64
    free: U8  # 0 for a pinned site


@inline
def _penalty(pairwise: Pairwise, difference: float) -> float:
    return min(abs(difference) if pairwise.kind == LINEAR else difference * difference, pairwise.cap)


@kernel
def tally_values(graph: Graph, pairwise: Pairwise, data: Observations, values: F64, start: int, stop: int) -> Tally:
    tally: Tally = EMPTY_TALLY
    for site in range(start, stop):
        cost = data.precision[site] * (values[site] - data.observed[site]) ** 2
        for slot in range(slots(graph, site)):
            other, _, weight, first = link(graph, site, slot)
            if other >= 0 and first:
                cost += weight * pairwise.weight * _penalty(pairwise, values[site] - values[other])
        tally = tallied(tally, cost, 1.0)
    return tally


@inline
def _insert(events: F64, count: int, position: float, a: float, b: float, c: float) -> int:
    """Pushes onto a binary heap the event that, from `position` on, the energy gains a·t² + b·t + c."""
    node = count
    while node and events[4 * ((node - 1) >> 1)] > position:
        for part in range(4):
            events[4 * node + part] = events[4 * ((node - 1) >> 1) + part]
        node = (node - 1) >> 1
    events[4 * node], events[4 * node + 1], events[4 * node + 2], events[4 * node + 3] = position, a, b, c
    return count + 1


@inline
def _drop_first(events: F64, count: int) -> int:
    """Takes the event of the lowest position off the heap, and returns how many are left."""
    node, last = 0, count - 1
    while True:
        child = 2 * node + 1
        child += child + 1 < last and events[4 * child + 4] < events[4 * child]
        source = child if child < last and events[4 * child] < events[4 * last] else last
        for part in range(4):
            events[4 * node + part] = events[4 * source + part]
        if source == last:
            return last
        node = source


@inline
def _best_step(graph: Graph, pairwise: Pairwise, data: Observations, values: F64, site: int, events: F64) -> float:
    """The change t of the site's value that lowers the energy most.

    The change in energy is a·t² + b·t + c between the points where a neighbour's term bends or meets its cap. Each
    piece is minimised in turn, within the range of the data and the neighbours, where the minimum must lie.
    """
    linear, cap, capped = pairwise.kind == LINEAR, pairwise.cap, pairwise.cap < np.inf
    radius = cap if linear else np.sqrt(cap)
    low = high = data.observed[site] - values[site]
    a, b, c, count = data.precision[site], -2 * data.precision[site] * low, 0.0, 0
    for slot in range(slots(graph, site)):
        other, _, weight, _ = link(graph, site, slot)
        if other < 0:
            continue
        centre, weight = values[other] - values[site], weight * pairwise.weight
        low, high = min(low, centre), max(high, centre)
        # The term just below its centre; a linear one has the opposite sign just above it.
        own_a, own_b = (0.0, -weight) if linear else (weight, -2 * weight * centre)
        own_c, now = weight * centre if linear else weight * (centre * centre), weight * _penalty(pairwise, centre)
        if linear:
            count = _insert(events, count, centre, 0.0, -2 * own_b, -2 * own_c)
        if capped:
            above = -1.0 if linear else 1.0
            count = _insert(events, count, centre - radius, own_a, own_b, own_c - weight * cap)
            count = _insert(events, count, centre + radius, -own_a, -above * own_b, weight * cap - above * own_c)
            c += weight * cap - now
        else:
            a, b, c = a + own_a, b + own_b, c + (own_c - now)
    best, gain, left = 0.0, 0.0, low
    while True:
        right = min(events[0], high) if count else high
        if left <= right:
            # A straight piece is lowest at one of its ends.
            downhill = -b * np.inf if b else 0.0
            aim = -b / (2 * a) if a > 0 else downhill
            step = min(max(aim, left), right)
            change = (a * step + b) * step + c
            if change < gain:
                best, gain = step, change
        if count == 0:
            return best
        left, a, b, c = max(events[0], low), a + events[1], b + events[2], c + events[3]
        count = _drop_first(events, count)


@kernel
def sweep_values(
    graph: Graph, pairwise: Pairwise, data: Observations, values: F64, order: I32, scratch: F64, start: int, stop: int
) -> tuple[int, float]:
    """Updates `order[start:stop]` (index order if it is empty). Returns how many changed, and the largest change."""
    changed, largest = 0, 0.0
    for position in range(start, stop):
        site = order[position] if len(order) else position
        if data.free[site]:
            before = values[site]
            values[site] += _best_step(graph, pairwise, data, values, site, scratch)
            changed += values[site] != before
            largest = max(largest, abs(values[site] - before))
    return changed, largest


@kernel
def stiffness_times(graph: Graph, strength: float, data: Observations, values: F64, out: F64) -> float:
    """`out` becomes half the Hessian of the uncapped quadratic energy times `values`, and 0 at pinned sites.

    Returns its dot product with `values`.
    """
    product = 0.0
    for site in range(graph.sites):
        pull = 0.0
        for slot in range(slots(graph, site)):
            other, _, weight, _ = link(graph, site, slot)
            if other >= 0:
                pull += weight * (values[site] - values[other])
        out[site] = data.precision[site] * values[site] + strength * pull if data.free[site] else 0.0
        product += out[site] * values[site]
    return product
