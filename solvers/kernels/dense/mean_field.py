"""The mean-field update of a range of sites.

The *field* is what the dense kernels add to each label's cost at each site. Most models have one lattice and one blur,
so those two are applied here, a *tile* of sites at a time: the field is found, turned into Q and splatted again without
leaving the fastest cache. Any other kernels have added their part beforehand.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.dense.gaussian import Blurred, add_interpolated, decay_to_zero
from solvers.kernels.dense.lattice import PatchWork, slice_out, splat
from solvers.kernels.terms import UnaryCosts, read_costs
from solvers.runtime.jit import F32, I32, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, higher, if_less, like, lower, span
from solvers.runtime.octets import OCTET, octets_to_lanes, stream_lanes

# What an update gathers over its sites, each as one vector of lanes: the largest change of a site's highest
# probability, the largest size of a site's lowest cost, the sums of the costs and of the field at the new labels, and
# the sums of the field at the former labels and at all labels.
LARGEST_CHANGE, LARGEST_OFFSET, CHOSEN_COSTS, CHOSEN_FIELD, FORMER_FIELD, WHOLE_FIELD = range(6)
TALLIES = 6


class SiteBeliefs(NamedTuple):
    """What an update writes. Each array is padded like a plane."""

    planes: F32  # Q; they start at a cache line
    labeling: I32  # each site's most probable label, the first among equals
    certainty: F32  # that label's probability


class UpdateScratch(NamedTuple):
    tile: F32  # planes of a tile's sites
    by_site: F32  # LANES · (labels + OCTET) entries: the costs of LANES sites as they are stored
    by_label: F32  # as many: the same costs as one vector for each label
    tallies: F32  # zeroed


@inline
def _update_lanes(
    costs: UnaryCosts, beliefs: SiteBeliefs, scratch: UpdateScratch, stride: int, column: int, first: int, sites: int
) -> None:
    """For up to LANES sites from `first`, whose field is at `column` of the tile. Q replaces it there."""
    tile, by_site, by_label, tallies = scratch
    labels, rows, sums = costs.labels, as_lanes(by_label), as_lanes(tallies)
    own_labels = span(beliefs.labeling, first, LANES)
    for lane in range(LANES):
        by_label[lane] = own_labels[lane]
    former = rows[0]
    read_costs(costs, first * labels, span(by_site, 0, sites * labels))
    for index in range(sites * labels, LANES * labels):
        by_site[index] = 0
    for label in range(0, labels, OCTET):
        octets_to_lanes(by_site, label, labels, span(by_label, label * LANES, OCTET * LANES))

    zero = like(former, 0.0)
    floor = best = like(former, np.inf)
    chosen = chosen_cost = chosen_field = former_field = whole_field = current = zero
    for label in range(labels):
        cost, field = rows[label], as_lanes(span(tile, label * stride + column, LANES))[0]
        energy = cost + field
        rows[label] = energy
        chosen = if_less(energy, best, current, chosen)
        chosen_cost = if_less(energy, best, cost, chosen_cost)
        chosen_field = if_less(energy, best, field, chosen_field)
        former_field = if_less(former, current, former_field, field)
        whole_field += field
        best, floor = lower(best, energy), lower(floor, cost)
        current += 1.0
    mass = zero
    for label in range(labels):
        rows[label] = decay_to_zero(rows[label] - best)
        mass += rows[label]
    share = 1.0 / mass
    for label in range(labels):
        belief = rows[label] * share
        as_lanes(span(tile, label * stride + column, LANES))[0] = belief
        stream_lanes(beliefs.planes, label * len(beliefs.labeling) + first, belief)

    rows[0] = chosen
    for lane in range(LANES):
        own_labels[lane] = np.int32(by_label[lane])
    certainty = as_lanes(span(beliefs.certainty, first, LANES))
    sums[LARGEST_CHANGE] = higher(sums[LARGEST_CHANGE], higher(share - certainty[0], certainty[0] - share))
    certainty[0] = share
    sums[LARGEST_OFFSET] = higher(sums[LARGEST_OFFSET], higher(floor, zero - floor))
    sums[CHOSEN_COSTS] += chosen_cost
    sums[CHOSEN_FIELD] += chosen_field
    sums[FORMER_FIELD] += former_field
    sums[WHOLE_FIELD] += whole_field


@kernel
def update_beliefs(
    costs: UnaryCosts,
    beliefs: SiteBeliefs,
    lattice: PatchWork,
    lattice_gain: float,
    blurred: Blurred,
    blur_gain: float,
    others: F32,
    scratch: UpdateScratch,
    start: int,
    stop: int,
) -> None:
    """Sets Q ∝ exp(-costs - field) for a range of sites that starts at a multiple of LANES.

    Args:
        costs: Equally many for every site. They are read in float32.
        beliefs: Of all sites.
        lattice: It is sliced for the field, and Q is splatted onto it.
        lattice_gain: Its factor in the field. With 0 it is left out.
        blurred: Another part of the field.
        blur_gain: Its factor, likewise.
        others: The rest of the field, as planes of just these sites, or empty.
        scratch: Its tallies are added to.
        start: The first site.
        stop: The end of the range.
    """
    labels, tile = costs.labels, scratch.tile
    stride, other_stride = len(tile) // labels, len(others) // labels
    for first in range(start, stop, stride):
        end = min(stop, first + stride)
        vectors = (end - first + LANES - 1) // LANES
        for label in range(labels):
            row = as_lanes(span(tile, label * stride, vectors * LANES))
            for index in range(vectors):
                place = label * other_stride + first - start + index * LANES
                row[index] = as_lanes(span(others, place, LANES))[0] if other_stride else like(row[index], 0.0)
        if blur_gain:
            add_interpolated(blurred, blur_gain, tile, stride, 0, first, end)
        if lattice_gain:
            slice_out(lattice, lattice_gain, tile, stride, 0, first, end)
        for site in range(first, end, LANES):
            _update_lanes(costs, beliefs, scratch, stride, site - first, site, min(LANES, end - site))
        if lattice_gain:
            splat(lattice, tile, stride, 0, first, end)
