"""A Gibbs sweep that also collects what EM needs, over 16 sites at once.

A *block* is 16 sites of which no two are neighbours, one in each lane. A site's *disagreement* at a label is what its
edges would cost, at a smoothness of 1, given its neighbours' current labels. Its *prior* is the distribution of its
label given those neighbours alone, and its *posterior* is that given its own costs and data too.

Under Potts, a site's *innerness* at a label is exp(-discount · the share of its neighbours that have other labels). It
is 1 deep inside a region of that label, and less at a border.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.elementary import decay, logarithm
from solvers.kernels.terms import Graph, fill, link, lowest, slots
from solvers.runtime.jit import F32, F64, I32, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, higher, if_less, like, lower, span

# The first rows of the sums. Each label's follow: its mass, its squared distances, and its offset in each channel.
# Those come twice, by posteriors and then by posteriors times innerness.
LOSS, SLOPE, CURVATURE, FIRST_CLASS = range(4)
# Stands for an infinite cost, so that differences of costs stay numbers.
_NEVER = 1e34
# An edge this many times as strong as is typical ties its sites. A stronger one would drown the others in float32.
_STRONGEST_EDGE = 1e4


class Blocks(NamedTuple):
    """The sites to draw, and their state."""

    graph: Graph
    per_unit: float  # one over the typical weight of an edge, which is the unit of disagreement
    labels: int
    channels: int
    sites: I32  # blocks × 16, with -1 in the unused lanes
    data: F32  # blocks × (1 + channels) × 16: each site's weight, then its channels
    table: F32  # 2 × labels × labels: rows by the neighbour's label, for a first and a second site; empty for Potts
    costs: F64  # all the graph's sites × labels, or empty
    labeling: I32  # of all the graph's sites
    marginals: F32  # blocks × labels × 16: a running mean of the posteriors; or empty, and then no sums are taken


class SweepSetting(NamedTuple):
    """A class's cost is weight · (precision · ‖data - mean‖² + offset)."""

    means: F32  # labels × channels
    precisions: F32
    offsets: F32
    smoothness: float
    freshness: float  # this sweep's share in the running mean
    border_discount: float  # the discount in a site's innerness; 0 unless the potential is Potts
    seed: int


@inline
def _uniform(seed: int, site: int) -> float:
    """A hash of the two, so that no draw depends on which thread makes it. The constants are SplitMix64's."""
    bits = (np.uint64(seed) + np.uint64(site)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64(bits >> np.uint64(42)) + 0.5) / 2**22


@inline
def _read_site(blocks: Blocks, site: int, lane: int, disagreement: F32, costs: F32) -> None:
    """Adds to one lane of both. Under Potts, agreeing is rewarded instead, which differs by a constant."""
    labels = blocks.labels
    for slot in range(slots(blocks.graph, site)):
        other, _, weight, first = link(blocks.graph, site, slot)
        if other < 0:
            continue
        strength = np.float32(higher(lower(weight * blocks.per_unit, _STRONGEST_EDGE), -_STRONGEST_EDGE))
        if len(blocks.table) == 0:
            disagreement[blocks.labeling[other] * LANES + lane] -= strength
            continue
        row = span(blocks.table, ((0 if first else labels) + blocks.labeling[other]) * labels, labels)
        for label in range(labels):
            disagreement[label * LANES + lane] += strength * row[label]
    if len(blocks.costs):
        own = span(blocks.costs, site * labels, labels)
        least = lowest(own)
        for label in range(labels):
            costs[label * LANES + lane] = min(own[label] - least, _NEVER)


@inline
def _distance(data: Any, setting: SweepSetting, label: int) -> Any:
    channels, square = len(data) - 1, like(data[0], 0.0)
    for channel in range(channels):
        offset = data[1 + channel] - setting.means[label * channels + channel]
        square += offset * offset
    return square


@inline
def _normalise(costs: Any) -> Any:
    """Turns costs into probabilities, and returns -ln Σ exp(-cost)."""
    least, mass = lowest(costs), like(costs[0], 0.0)
    for label in range(len(costs)):
        excess = costs[label] - least
        costs[label] = if_less(excess, 40.0, decay(excess), 0.0)  # Tiny numbers are slow to multiply.
        mass += costs[label]
    inverse = 1.0 / mass
    for label in range(len(costs)):
        costs[label] *= inverse
    return least - logarithm(mass)


@inline
def _sum_smoothness(disagreement: Any, prior: Any, posterior: Any, weight: Any, sums: Any) -> None:
    """The first two derivatives, by the smoothness, of `weight` times the expected -ln prior."""
    expected = like(prior[0], 0.0)
    for label in range(len(prior)):
        expected += prior[label] * disagreement[label]
    for label in range(len(prior)):
        excess = disagreement[label] - expected
        sums[SLOPE] += weight * posterior[label] * excess
        sums[CURVATURE] += weight * prior[label] * excess * excess


@inline
def _find_innerness(disagreement: Any, discount: float, innerness: Any) -> Any:
    """Returns the greatest. A label's disagreement is minus the strength of the edges to neighbours that have it."""
    strength, greatest = like(innerness[0], 1e-20), like(innerness[0], 0.0)  # A site may have no neighbours.
    for label in range(len(innerness)):
        strength -= lower(disagreement[label], 0.0)
    per_strength = discount / strength
    for label in range(len(innerness)):
        to_others = strength + lower(disagreement[label], 0.0)
        innerness[label] = decay(to_others * per_strength)
        greatest = higher(greatest, innerness[label])
    return greatest


@inline
def _sum_classes(data: Any, setting: SweepSetting, shares: Any, sums: Any, first_row: int) -> None:
    channels = len(data) - 1
    for label in range(len(shares)):
        row, mass = first_row + label * (2 + channels), shares[label] * data[0]
        sums[row] += mass
        sums[row + 1] += mass * _distance(data, setting, label)
        for channel in range(channels):
            sums[row + 2 + channel] += mass * (data[1 + channel] - setting.means[label * channels + channel])


@kernel
def sweep_blocks(blocks: Blocks, setting: SweepSetting, scratch: F32, sums: F32, start: int, stop: int) -> None:
    """Draws a new label for each site of these blocks.

    `scratch` has 4 · labels + 1 vectors, and `sums` has FIRST_CLASS + 2 · labels · (2 + channels).
    """
    labels, size, rows = blocks.labels, blocks.labels * LANES, 1 + blocks.channels
    disagreement, posterior = as_lanes(span(scratch, 0, size)), as_lanes(span(scratch, size, size))
    prior, inner = as_lanes(span(scratch, 2 * size, size)), as_lanes(span(scratch, 3 * size, size))
    draws = span(scratch, 4 * size, LANES)
    zero = like(prior[0], 0.0)
    for block in range(start, stop):
        sites, data = span(blocks.sites, block * LANES, LANES), span(as_lanes(blocks.data), block * rows, rows)
        fill(disagreement, zero)
        fill(posterior, zero)
        for lane in range(LANES):
            draws[lane] = _uniform(setting.seed, block * LANES + lane)
            if sites[lane] >= 0:
                _read_site(blocks, sites[lane], lane, span(scratch, 0, size), span(scratch, size, size))
        for label in range(labels):
            prior[label] = disagreement[label] * setting.smoothness
            own = _distance(data, setting, label) * setting.precisions[label] + setting.offsets[label]
            posterior[label] += prior[label] + data[0] * own
        loss = _normalise(posterior)

        if len(blocks.marginals):
            as_lanes(sums)[LOSS] += loss - _normalise(prior)
            greatest = _find_innerness(disagreement, setting.border_discount, inner)
            _sum_smoothness(disagreement, prior, posterior, greatest, as_lanes(sums))
            _sum_classes(data, setting, posterior, as_lanes(sums), FIRST_CLASS)
            for label in range(labels):
                inner[label] *= posterior[label]
            _sum_classes(data, setting, inner, as_lanes(sums), FIRST_CLASS + labels * (2 + blocks.channels))
            marginals = span(as_lanes(blocks.marginals), block * labels, labels)
            for label in range(labels):
                marginals[label] += (posterior[label] - marginals[label]) * setting.freshness

        # The last label of some probability whose share starts below the draw, so rounding picks no forbidden one.
        uniform, below, chosen = as_lanes(draws)[0], zero, zero
        for label in range(labels):
            chosen = if_less(below, uniform, if_less(0.0, posterior[label], label, chosen), chosen)
            below += posterior[label]
        as_lanes(draws)[0] = chosen
        for lane in range(LANES):
            if sites[lane] >= 0:
                blocks.labeling[sites[lane]] = np.int32(draws[lane])
