"""The permutohedral lattice of Adams, Baek and Davis (2010): a Gaussian filter in d dimensions, in linear time.

Features are lifted into the plane of d + 1 coordinates that sum to 0. The lattice tiles that plane with simplices, each
with d + 1 corners. A site is *splatted* onto its simplex's corners with barycentric weights, the vertices are *blurred*
along each of the lattice's d + 1 directions, and the result is *sliced* back out with the same weights.

A vertex is known by a 64-bit *fingerprint* in place of its coordinates. Each direction has a random `move`, the moves
sum to 0 as the directions do, and a step along a direction adds its move, modulo 2⁶⁴. So a fingerprint has the same
size however many dimensions there are and however far the features spread. Among a million vertices, two share one
about once in 10⁷ lattices, and then merely act as one vertex.

Vertices hold one octet each, so a call filters up to 8 planes.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.runtime.jit import F32, F64, I32, U64, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, if_less, like, span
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
TILE = LANES * OCTET
# 2⁶⁴ over the golden ratio: multiplying by it spreads any change over the upper bits.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class VertexTable(NamedTuple):
    """Numbers vertices in the order that they are met: a hash table with linear probing."""

    slots: I32  # a vertex's number or EMPTY; the length is a power of two, and well above the number of vertices
    fingerprints: U64  # by number


class Simplices(NamedTuple):
    """Where a range of sites lies in the lattice. The range is padded to a multiple of LANES, with weights of 0."""

    corners: int  # per site: d + 1
    vertices: I32  # sites × corners
    weights: F32  # sites × corners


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


@kernel
def splat(simplices: Simplices, planes: F32, stride: int, rows: int, first: int, values: F32, tile: F32) -> None:
    """Sets the vertices' `values` from `rows` planes, in which the range of sites starts at `first`."""
    corners = simplices.corners
    for position in range(0, len(values), OCTET):
        store_octet(values, position, zero_octet())
    for group in range(0, len(simplices.vertices) // corners, LANES):
        lanes_to_octets(planes, first + group, stride, rows, tile)
        for lane in range(LANES):
            vertices = span(simplices.vertices, (group + lane) * corners, corners)
            weights = span(simplices.weights, (group + lane) * corners, corners)
            value = load_octet(tile, lane * OCTET)
            for corner in range(corners):
                position = vertices[corner] * OCTET
                store_octet(values, position, plus_times(load_octet(values, position), weights[corner], value))


@kernel
def add_copies(copies: F32, numbers: I32, values: F32) -> None:
    """Adds each of the octets `copies` to the vertex that `numbers` names."""
    for index in range(len(numbers)):
        position = numbers[index] * OCTET
        store_octet(values, position, plus_times(load_octet(values, position), 1, load_octet(copies, index * OCTET)))


@kernel
def blur_vertices(neighbours: I32, values: F32, blurred: F32, start: int, stop: int) -> None:
    """Convolves with (½, 1, ½) along one direction. A missing neighbour is a spare vertex that holds 0."""
    for vertex in range(start, stop):
        pair = span(neighbours, 2 * vertex, 2)
        value = plus_times(load_octet(values, vertex * OCTET), 0.5, load_octet(values, pair[0] * OCTET))
        store_octet(blurred, vertex * OCTET, plus_times(value, 0.5, load_octet(values, pair[1] * OCTET)))


@kernel
def slice_out(
    simplices: Simplices,
    values: F32,
    numbers: I32,
    copies: F32,
    gain: float,
    planes: F32,
    stride: int,
    rows: int,
    first: int,
    tiles: F32,
) -> None:
    """Adds `gain` times the vertices' `values` to `rows` planes, by way of the range's own `copies` of its vertices."""
    corners, octets, lanes = simplices.corners, span(tiles, 0, TILE), span(tiles, TILE, TILE)
    for index in range(len(numbers)):
        store_octet(copies, index * OCTET, load_octet(values, numbers[index] * OCTET))
    for group in range(0, len(simplices.vertices) // corners, LANES):
        for lane in range(LANES):
            vertices = span(simplices.vertices, (group + lane) * corners, corners)
            weights = span(simplices.weights, (group + lane) * corners, corners)
            value = zero_octet()
            for corner in range(corners):
                value = plus_times(value, weights[corner], load_octet(copies, vertices[corner] * OCTET))
            store_octet(octets, lane * OCTET, value)
        octets_to_lanes(octets, 0, OCTET, lanes)
        for row in range(rows):
            target = as_lanes(span(planes, row * stride + first + group, LANES))
            target[0] += as_lanes(lanes)[row] * gain
