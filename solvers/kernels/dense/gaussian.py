"""Gaussian filters that need no lattice: along the axes of a grid, and pair by pair."""

from typing import Any, NamedTuple

import numpy as np

from solvers.kernels.elementary import decay
from solvers.kernels.terms import copy, fill
from solvers.runtime.instructions import prefetch
from solvers.runtime.jit import F32, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, if_less, like, lower, span

# A convolution works on four vectors at once, so that no sum waits for the one before it.
STRETCH = 4 * LANES
# exp(-50) counts as 0. Products of anything smaller could be subnormal, which is slow on many processors.
_NEGLIGIBLE_NATS = 50.0


class GridBlur(NamedTuple):
    """A grid of layers × lines × columns, and the Gaussian along each axis, of odd length."""

    layers: int
    lines: int
    columns: int
    pitch: int  # of a line in scratch: the columns, then zeros for at least the taps' reach, to a multiple of LANES
    skip: int  # the blur works on coarse layers, which lie this many apart, up to the last layer or just past it
    coarse_layers: int
    layer_taps: F32  # over coarse layers
    line_taps: F32
    column_taps: F32


class BlurScratch(NamedTuple):
    """Zeroed at first. Each array has STRETCH entries to spare, as a convolution may run that far past its end."""

    slab: F32  # the coarse layers that a task reads
    padded: F32  # one layer, and the reach of the taps in lines before and after it
    spare: F32  # one layer, and a line before and after it


class Blurred(NamedTuple):
    """What `blur_layers` found for some planes."""

    area: int  # sites in a layer
    skip: int
    scales: F32
    coarse: F32  # for each plane its coarse layers, and then a layer of zeros


@inline
def decay_to_zero(nats: Any) -> Any:
    """exp(-nats) for lanes that are not negative, and exactly 0 where it is negligible."""
    return if_less(nats, _NEGLIGIBLE_NATS, decay(lower(nats, _NEGLIGIBLE_NATS)), 0.0)


@inline
def _convolve(source: F32, start: int, stride: int, taps: F32, target: F32, count: int) -> None:
    """target[i] = Σ taps[t] · source[start + t · stride + i], for i below `count` rounded up to whole stretches."""
    for position in range(0, count, STRETCH):
        sums = as_lanes(span(target, position, STRETCH))
        first = second = third = fourth = like(sums[0], 0.0)
        for tap in range(len(taps)):
            values = as_lanes(span(source, start + tap * stride + position, STRETCH))
            first += values[0] * taps[tap]
            second += values[1] * taps[tap]
            third += values[2] * taps[tap]
            fourth += values[3] * taps[tap]
        sums[0], sums[1], sums[2], sums[3] = first, second, third, fourth


@inline
def _share_out(grid: GridBlur, scales: F32, source: F32, centre: int, line: int, sums: F32) -> None:
    """Sums one line of scales · source over the layers around `centre`, each by its nearness."""
    first, end = max(0, centre - grid.skip + 1), min(grid.layers, centre + grid.skip)
    whole, per_layer = grid.columns - grid.columns % (2 * LANES), np.float32(1 / grid.skip)
    for column in range(0, whole, 2 * LANES):
        pair = as_lanes(span(sums, column, 2 * LANES))
        left = right = like(pair[0], 0.0)
        for layer in range(first, end):
            site = (layer * grid.lines + line) * grid.columns + column
            values, factors = as_lanes(span(source, site, 2 * LANES)), as_lanes(span(scales, site, 2 * LANES))
            share = np.float32(grid.skip - abs(layer - centre))
            left += values[0] * factors[0] * share
            right += values[1] * factors[1] * share
        pair[0], pair[1] = left * per_layer, right * per_layer
    rest = span(sums, whole, grid.columns - whole)
    fill(rest, 0)
    for layer in range(first, end):
        site = (layer * grid.lines + line) * grid.columns + whole
        values, factors = span(source, site, len(rest)), span(scales, site, len(rest))
        share = np.float32(grid.skip - abs(layer - centre)) * per_layer
        for column in range(len(rest)):
            rest[column] += values[column] * factors[column] * share


@kernel
def blur_layers(
    grid: GridBlur, scales: F32, source: F32, coarse: F32, scratch: BlurScratch, start: int, stop: int
) -> None:
    """Writes a range of the coarse layers of blur(scales · source).

    Each layer is first shared between the two coarse ones around it, by nearness. `add_interpolated` is the reverse.
    """
    slab, padded, spare = scratch
    lines, columns, pitch, area = grid.lines, grid.columns, grid.pitch, grid.lines * grid.pitch
    reach, line_reach, column_reach = len(grid.layer_taps) // 2, len(grid.line_taps) // 2, len(grid.column_taps) // 2
    low, high = max(0, start - reach), min(grid.coarse_layers, stop + reach)
    for index in range(low, high):
        for line in range(lines):
            _share_out(
                grid, scales, source, index * grid.skip, line, span(slab, (index - low) * area + line * pitch, columns)
            )

    margin = (column_reach + LANES - 1) // LANES * LANES
    middle = span(padded, line_reach * pitch, area + STRETCH)
    blurred = span(spare, margin, area + STRETCH)
    for index in range(start, stop):
        nearest, farthest = max(low, index - reach), min(high, index + reach + 1)
        taps = span(grid.layer_taps, nearest - index + reach, farthest - nearest)
        _convolve(slab, (nearest - low) * area, area, taps, middle if line_reach else blurred, area)
        if line_reach:
            overrun = as_lanes(span(middle, area, STRETCH))
            for vector in range(len(overrun)):
                overrun[vector] = like(overrun[vector], 0.0)
            _convolve(padded, 0, pitch, grid.line_taps, blurred, area)
        _convolve(spare, margin - column_reach, 1, grid.column_taps, middle, area)
        for line in range(lines):
            copy(span(middle, line * pitch, columns), span(coarse, (index * lines + line) * columns, columns))


@kernel
def add_interpolated(
    blurred: Blurred, gain: float, planes: F32, stride: int, column: int, start: int, stop: int
) -> None:
    """Adds gain · scales · the blur to a range of sites, which starts at `column` of the planes."""
    area, skip, scales, coarse = blurred
    rows = len(planes) // stride
    length = len(coarse) // rows
    for layer in range(start // area, (stop - 1) // area + 1):
        first, count = max(start, layer * area), min(stop, (layer + 1) * area) - max(start, layer * area)
        after = np.float32(gain * (layer % skip) / skip)
        before, factors = np.float32(gain) - after, span(scales, first, count)
        place = layer // skip * area + first - layer * area
        for row in range(rows):
            earlier, later = span(coarse, row * length + place, count), span(coarse, row * length + place + area, count)
            totals = span(planes, row * stride + column + first - start, count)
            for index in range(count // LANES):
                # With many planes, the processor does not foresee that the next range of sites comes next.
                prefetch(later, count + index * LANES)
                prefetch(earlier, count + index * LANES)
                between = as_lanes(earlier)[index] * before + as_lanes(later)[index] * after
                as_lanes(totals)[index] += as_lanes(factors)[index] * between
            for site in range(count - count % LANES, count):
                totals[site] += factors[site] * (before * earlier[site] + after * later[site])


@kernel
def sum_pairs(features: F32, scales: F32, source: F32, target: F32, scratch: F32, start: int, stop: int) -> None:
    """Writes scales_i · Σ_j k_ij · scales_j · source_j to `target`, for a range of groups of LANES sites i.

    `features`, `source` and `target` are planes as long as `scales`. `scratch` has LANES entries for each site.
    """
    stride, strengths = len(scales), as_lanes(scratch)
    for group in range(start, stop):
        first = group * LANES
        own_scales = as_lanes(span(scales, first, LANES))[0]
        for other in range(stride):
            squared = like(own_scales, 0.0)
            for plane in range(0, len(features), stride):
                difference = as_lanes(span(features, plane + first, LANES))[0] - span(features, plane, stride)[other]
                squared += difference * difference
            strengths[other] = decay_to_zero(squared * 0.5) * scales[other]
        for plane in range(0, len(source), stride):
            values = span(source, plane, stride)
            even = odd = like(own_scales, 0.0)
            for pair in range(stride // 2):
                even += strengths[2 * pair] * values[2 * pair]
                odd += strengths[2 * pair + 1] * values[2 * pair + 1]
            as_lanes(span(target, plane + first, LANES))[0] = (even + odd) * own_scales
