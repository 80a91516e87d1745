"""The permutohedral lattice of Adams, Baek and Davis (2010): a Gaussian filter in d dimensions, in linear time.

Features are lifted into the plane of d + 1 coordinates that sum to 0. The lattice tiles that plane with simplices, each
with d + 1 corners. A site is *splatted* onto its simplex's corners with barycentric weights, the vertices are *blurred*
along each of the lattice's d + 1 directions, and the result is *sliced* back out with the same weights.

A vertex is known by a 64-bit *fingerprint* in place of its coordinates. Each direction has a random `move`, the moves
sum to 0 as the directions do, and a step along a direction adds its move, modulo 2⁶⁴. So a fingerprint has the same
size however many dimensions there are and however far the features spread. Among a million vertices, two share one
about once in 10⁷ lattices, and then merely act as one vertex.

A vertex holds one number for each plane, padded to whole octets: that many numbers are its `width`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.runtime.jit import F32, F64, I32, U64, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, higher, if_less, like, span, total
from solvers.runtime.octets import (
    OCTET,
    lanes_to_octets,
    load_octet,
    octets_to_lanes,
    plus_times,
    store_octet,
    zero_octet,
)

EMPTY = -1
# The octets of LANES sites.
_TILE = LANES * OCTET
# Splatting and slicing take up to three octets at a time, which stay in registers while a site's corners are visited.
_WIDEST = 3 * OCTET
SCRATCH_SIZE = 4 * _TILE
# Of many labels, most have next to no probability at most sites. An octet with none above this is not splatted. That
# changes a filtered value by less than this, where the lattice itself errs by about 0.01.
_NEGLIGIBLE = 5e-4
# 2⁶⁴ over the golden ratio: multiplying by it spreads any change over the upper bits.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class VertexTable(NamedTuple):
    """Numbers vertices in the order that they are met: a hash table with linear probing."""

    slots: I32  # a vertex's number or EMPTY; the length is a power of two, and well above the number of vertices
    fingerprints: U64  # by number


class PatchWork(NamedTuple):
    """A range of sites with its own copies of the vertices that it touches. It is padded to whole lanes."""

    start: int  # the first site
    corners: int  # of each site: d + 1
    vertices: I32  # sites × corners: which copy each corner is
    weights: F32  # sites × corners; 0 in the padding
    sliced: F32  # the copies that slicing reads
    splatted: F32  # the copies that splatting adds to
    scratch: F32  # of SCRATCH_SIZE


@inline
def _slot_of(table: VertexTable, fingerprint: np.uint64) -> int:
    """The slot that holds the vertex, or the empty one where it belongs."""
    last = np.uint64(len(table.slots) - 1)
    slot = ((fingerprint ^ (fingerprint >> np.uint64(32))) * _SPREAD >> np.uint64(32)) & last
    while table.slots[slot] != EMPTY and table.fingerprints[np.uint32(table.slots[slot])] != fingerprint:
        slot = (slot + np.uint64(1)) & last
    return slot  # type: ignore[return-value]


@kernel
def number_vertices(table: VertexTable, count: int, fingerprints: U64, numbers: I32) -> int:
    """Writes each fingerprint's number, adding new ones to a table of `count` vertices. Returns the new count."""
    for index in range(len(fingerprints)):
        slot = _slot_of(table, fingerprints[index])
        if table.slots[slot] == EMPTY:
            table.slots[slot] = count
            table.fingerprints[count] = fingerprints[index]
            count += 1
        numbers[index] = table.slots[slot]
    return count


@kernel
def find_neighbours(table: VertexTable, moves: U64, direction: int, neighbours: I32, start: int, stop: int) -> None:
    """Fills `neighbours`, vertices × 2, with the next and the previous vertex in one direction, where those exist."""
    for vertex in range(start, stop):
        following = table.slots[_slot_of(table, table.fingerprints[vertex] + moves[direction])]
        if following != EMPTY:
            neighbours[2 * vertex] = following
            neighbours[2 * following + 1] = vertex


@kernel
def lift(features: F64, moves: U64, remainders: F32, excesses: F32, origins: U64, running: F64) -> None:
    """Lifts features into the plane, and rounds each coordinate to a whole number of lattice periods.

    Args:
        features: d × sites.
        moves: d + 1.
        remainders: (d + 1) × sites, for what rounding leaves of each coordinate.
        excesses: Per site, zeroed, for the sum of the rounded coordinates.
        origins: Per site, zeroed, for the fingerprint of the rounded point.
        running: Per site, zeroed scratch.
    """
    sites = len(origins)
    for axis in range(len(moves) - 1, -1, -1):
        # The paper's orthonormal basis. With the factor √(2/3), splat, blur and slice together have a variance of 1.
        scale = math.sqrt(2 / 3 / (axis * (axis + 1))) if axis else 0.0
        feature = span(features, max(axis - 1, 0) * sites, sites)
        remainder, move = span(remainders, axis * sites, sites), moves[axis]
        for site in range(sites):
            scaled = feature[site] * scale
            coordinate = running[site] - axis * scaled
            running[site] += scaled
            whole = np.rint(coordinate)
            remainder[site] = coordinate - whole
            # The coordinates sum to 0, so the rounded ones sum to minus the remainders, which stay small.
            excesses[site] -= remainder[site]
            origins[site] -= np.uint64(np.int64(whole)) * move


@kernel
def find_simplices(
    moves: U64, remainders: F32, excesses: F32, origins: U64, fingerprints: U64, weights: F32, scratch: F32, steps: U64
) -> None:
    """Turns what `lift` found into the fingerprints and the weights of each site's corners, sites × (d + 1).

    The sites are a multiple of LANES. `scratch` has LANES + 1 entries for each corner, and `steps` one.
    """
    sites, corners = len(origins), len(moves)
    ranks, ordered = span(scratch, 0, LANES * corners), span(scratch, LANES * corners, corners)
    for first in range(0, sites, LANES):
        for axis in range(corners):
            # The rank counts the larger remainders, and the equal ones on earlier axes, plus the excess.
            own = as_lanes(span(remainders, axis * sites + first, LANES))[0]
            count = as_lanes(span(excesses, first, LANES))[0] + like(own, corners + 0.5)
            for other in range(axis):
                count += if_less(as_lanes(span(remainders, other * sites + first, LANES))[0], own, 0.0, 1.0)
            for other in range(axis + 1, corners):
                count += if_less(own, as_lanes(span(remainders, other * sites + first, LANES))[0], 1.0, 0.0)
            as_lanes(ranks)[axis] = count
        for lane in range(LANES):
            site = first + lane
            fingerprint = origins[site]
            for axis in range(corners):
                # A rank outside 0..d marks a coordinate that must be rounded the other way to stay in the plane.
                rank = int(span(ranks, axis * LANES + lane, 1)[0]) - corners
                shift = int(rank >= corners) - int(rank < 0)
                place = np.uint64(rank - shift * corners)
                ordered[place] = span(remainders, axis * sites + site, 1)[0] + np.float32(shift)
                steps[place] = moves[axis]
                fingerprint += np.uint64(shift) * moves[axis]
            # From the first corner, one step along each direction in turn, smallest remainder first, visits the rest.
            own_fingerprints = span(fingerprints, site * corners, corners)
            own_weights, below = span(weights, site * corners, corners), ordered[0] - np.float32(1)
            for corner in range(corners):
                place = np.uint64(corners - 1 - corner)
                own_fingerprints[corner], own_weights[corner] = fingerprint, ordered[place] - below
                fingerprint += steps[place]
                below = ordered[place]


@inline
def _add_octet(values: F32, position: int, factor: float, octet: Any) -> None:
    store_octet(values, position, plus_times(load_octet(values, position), factor, octet))


@inline
def _splat_sites(
    vertices: I32,
    weights: F32,
    corners: int,
    tiles: F32,
    octets: int,
    offsets: tuple[int, int, int],
    values: F32,
    width: int,
) -> None:
    """For LANES sites. `octets` is a constant at each call, so that the tests of it are compiled away."""
    for lane in range(LANES):
        own_vertices, own_weights = span(vertices, lane * corners, corners), span(weights, lane * corners, corners)
        first = load_octet(tiles, lane * OCTET)
        second, third = load_octet(tiles, _TILE + lane * OCTET), load_octet(tiles, 2 * _TILE + lane * OCTET)
        for corner in range(corners):
            position, weight = own_vertices[corner] * width, own_weights[corner]
            _add_octet(values, position + offsets[0], weight, first)
            if octets > 1:
                _add_octet(values, position + offsets[1], weight, second)
            if octets > 2:
                _add_octet(values, position + offsets[2], weight, third)


@inline
def _matters(planes: F32, position: int, stride: int, rows: int) -> bool:
    """Whether any of LANES sites has more than a negligible value in these planes."""
    largest = as_lanes(span(planes, position, LANES))[0]
    for row in range(1, rows):
        largest = higher(largest, as_lanes(span(planes, position + row * stride, LANES))[0])
    return bool(total(if_less(_NEGLIGIBLE, largest, 1.0, 0.0)) > 0)


@kernel
def splat(patch: PatchWork, planes: F32, stride: int, column: int, start: int, stop: int) -> None:
    """Adds a range of sites to the patch's copies. In the planes, it starts at `column`."""
    rows, corners, values, scratch = len(planes) // stride, patch.corners, patch.splatted, patch.scratch
    width = (rows + OCTET - 1) // OCTET * OCTET
    for site in range(start, stop, LANES):
        vertices = span(patch.vertices, (site - patch.start) * corners, LANES * corners)
        weights = span(patch.weights, (site - patch.start) * corners, LANES * corners)
        # The octets that matter are collected, and splatted up to three at a time.
        octets, offsets = 0, (0, 0, 0)
        for top in range(0, rows, OCTET):
            position = top * stride + column + site - start
            if rows <= OCTET or _matters(planes, position, stride, min(OCTET, rows - top)):
                lanes_to_octets(planes, position, stride, rows - top, span(scratch, octets * _TILE, _TILE))
                offsets = (top if octets == 0 else offsets[0], top if octets == 1 else offsets[1], top)
                octets += 1
            if octets == 3:
                _splat_sites(vertices, weights, corners, scratch, 3, offsets, values, width)
                octets = 0
        if octets == 2:
            _splat_sites(vertices, weights, corners, scratch, 2, offsets, values, width)
        elif octets == 1:
            _splat_sites(vertices, weights, corners, scratch, 1, offsets, values, width)


@kernel
def add_copies(copies: F32, numbers: I32, values: F32, width: int) -> None:
    """Adds each copy to the vertex that `numbers` names, and zeroes it."""
    for index in range(len(numbers)):
        for offset in range(0, width, OCTET):
            _add_octet(values, numbers[index] * width + offset, 1, load_octet(copies, index * width + offset))
            store_octet(copies, index * width + offset, zero_octet())


@kernel
def blur_vertices(neighbours: I32, values: F32, blurred: F32, width: int, start: int, stop: int) -> None:
    """Convolves with (½, 1, ½) along one direction. A missing neighbour is a spare vertex that holds 0."""
    for vertex in range(start, stop):
        pair = span(neighbours, 2 * vertex, 2)
        own, following, previous = vertex * width, pair[0] * width, pair[1] * width
        for offset in range(0, width, OCTET):
            value = plus_times(load_octet(values, own + offset), 0.5, load_octet(values, following + offset))
            store_octet(blurred, own + offset, plus_times(value, 0.5, load_octet(values, previous + offset)))


@kernel
def make_copies(values: F32, numbers: I32, copies: F32, width: int) -> None:
    """Copies the vertices that `numbers` names."""
    for index in range(len(numbers)):
        for offset in range(0, width, OCTET):
            store_octet(copies, index * width + offset, load_octet(values, numbers[index] * width + offset))


@inline
def _slice_sites(vertices: I32, weights: F32, corners: int, values: F32, width: int, octets: int, tiles: F32) -> None:
    """The reverse of `_splat_sites`."""
    for lane in range(LANES):
        own_vertices, own_weights = span(vertices, lane * corners, corners), span(weights, lane * corners, corners)
        first = second = third = zero_octet()
        for corner in range(corners):
            position, weight = own_vertices[corner] * width, own_weights[corner]
            first = plus_times(first, weight, load_octet(values, position))
            if octets > 1:
                second = plus_times(second, weight, load_octet(values, position + OCTET))
            if octets > 2:
                third = plus_times(third, weight, load_octet(values, position + 2 * OCTET))
        store_octet(tiles, lane * OCTET, first)
        if octets > 1:
            store_octet(tiles, _TILE + lane * OCTET, second)
        if octets > 2:
            store_octet(tiles, 2 * _TILE + lane * OCTET, third)


@kernel
def slice_out(patch: PatchWork, gain: float, planes: F32, stride: int, column: int, start: int, stop: int) -> None:
    """Adds `gain` times the patch's copies to a range of sites, which starts at `column` of the planes."""
    rows, corners, scratch = len(planes) // stride, patch.corners, patch.scratch
    width, turned = (rows + OCTET - 1) // OCTET * OCTET, span(scratch, 3 * _TILE, _TILE)
    for row in range(0, rows, _WIDEST):
        octets, values = min(_WIDEST, width - row) // OCTET, span(patch.sliced, row, len(patch.sliced) - row)
        for site in range(start, stop, LANES):
            vertices = span(patch.vertices, (site - patch.start) * corners, LANES * corners)
            weights = span(patch.weights, (site - patch.start) * corners, LANES * corners)
            if octets == 1:
                _slice_sites(vertices, weights, corners, values, width, 1, scratch)
            elif octets == 2:
                _slice_sites(vertices, weights, corners, values, width, 2, scratch)
            else:
                _slice_sites(vertices, weights, corners, values, width, 3, scratch)
            for octet in range(octets):
                top = row + octet * OCTET
                octets_to_lanes(scratch, octet * _TILE, OCTET, turned)
                for index in range(min(OCTET, rows - top)):
                    target = as_lanes(span(planes, (top + index) * stride + column + site - start, LANES))
                    target[0] += as_lanes(turned)[index] * gain
