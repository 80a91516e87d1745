"""The filter for any features: the permutohedral lattice of `solvers.kernels.dense.lattice`.

The sites are cut into *patches*, ranges whose bounds depend only on the number of sites. Each patch has its own copies
of the vertices that it touches, so threads never write to the same one, and a patch's copies fit in the cache. The
copies are added up in a fixed order.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.errors import TooLarge
from solvers.kernels.dense.lattice import (
    EMPTY,
    TILE,
    Simplices,
    VertexTable,
    add_copies,
    blur_vertices,
    find_neighbours,
    find_simplices,
    lift,
    number_vertices,
    slice_out,
    splat,
)
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.filters import GaussianFilter, Pace, aligned_zeros, whole_lanes
from solvers.model.model import starts_of
from solvers.runtime.jit import F32, I32, U64
from solvers.runtime.lanes import LANES
from solvers.runtime.octets import OCTET
from solvers.runtime.parallel import THREADS

# Corners of sites in a patch. Larger patches copy fewer vertices, but share the work less evenly among threads.
_PATCH_CORNERS = 240_000
# Corners that are located at a time, so that the steps of locating them stay in the cache.
_BATCH_CORNERS = 48_000
# Vertices in a task. Fewer would not pay for waking a thread.
_TASK_VERTICES = 65_536
# Beyond this many sigmas, float64 would no longer place a site within a millionth of a sigma.
_LARGEST_FEATURE = 1e9
# Vertices are numbered in 32 bits.
_MOST_VERTICES = 2**29


class _Patch(NamedTuple):
    first: int  # site
    simplices: Simplices  # whose vertices count the patch's own copies


def _patch_sites(corners: int) -> int:
    return whole_lanes(1 + _PATCH_CORNERS // corners)


def _empty_table(most: int) -> VertexTable:
    """For up to this many vertices, which fill at most half of the slots."""
    return VertexTable(np.full(2 << most.bit_length(), EMPTY, np.int32), np.empty(most, np.uint64))


def _located(space: FeatureSpace, moves: U64, start: int, stop: int) -> tuple[U64, F32]:
    """The fingerprints and the weights of the corners of a range of sites, padded to whole lanes."""
    corners, sites = len(moves), whole_lanes(stop - start)
    features = space.features(start, stop)
    if sites > stop - start:
        features = np.pad(features, [(0, 0), (0, sites - (stop - start))], mode="edge")
    remainders, excesses = np.empty(corners * sites, np.float32), np.zeros(sites, np.float32)
    origins = np.zeros(sites, np.uint64)
    lift(features.ravel(), moves, remainders, excesses, origins, np.zeros(sites))
    fingerprints, weights = np.empty(corners * sites, np.uint64), np.empty(corners * sites, np.float32)
    scratch, steps = np.empty(corners * (LANES + 1), np.float32), np.empty(corners, np.uint64)
    find_simplices(moves, remainders, excesses, origins, fingerprints, weights, scratch, steps)
    weights[corners * (stop - start) :] = 0
    if space.mask is not None:
        # Sites outside the mask all lean on one vertex, with no weight.
        outside = np.flatnonzero(~space.mask[start:stop])
        weights.reshape(-1, corners)[outside] = 0
        fingerprints.reshape(-1, corners)[outside] = 0
    return fingerprints, weights


def _patch(space: FeatureSpace, moves: U64, first: int, end: int) -> tuple[_Patch, U64]:
    """A patch, and the fingerprints of its copies."""
    corners = len(moves)
    size, batch = corners * whole_lanes(end - first), whole_lanes(1 + _BATCH_CORNERS // corners)
    simplices = Simplices(corners, np.empty(size, np.int32), np.empty(size, np.float32))
    table, count = _empty_table(size), 0
    for start in range(first, end, batch):
        fingerprints, weights = _located(space, moves, start, min(end, start + batch))
        place = slice(corners * (start - first), corners * (start - first) + len(weights))
        simplices.weights[place] = weights
        count = number_vertices(table, count, fingerprints, simplices.vertices[place])
    return _Patch(first, simplices), table.fingerprints[:count].copy()


class LatticeFilter(GaussianFilter):
    @staticmethod
    def memory(space: FeatureSpace) -> int:
        """The vertices are reserved later, once their number is known."""
        corners = space.dimensions + 1
        patch = corners * min(whole_lanes(space.sites), _patch_sites(corners))
        return space.sites * (8 * corners + 8) + THREADS * 64 * patch

    def __init__(self, space: FeatureSpace, pace: Pace) -> None:
        if space.reaches_beyond(_LARGEST_FEATURE):
            pace.reserve(space.sites * (8 * len(space.sigmas) + 48), "the features of a dense kernel")
            space = space.with_gaps_closed()
        moves = np.random.PCG64(0).random_raw(space.dimensions + 1)
        moves[:1] -= moves.sum(keepdims=True)
        self._index(self._cut_into_patches(space, moves, pace), moves, pace)
        self._normalise(space, pace)
        pace.in_parallel(self._scale_weights, len(self._patches), 1)

    def _cut_into_patches(self, space: FeatureSpace, moves: U64, pace: Pace) -> list[U64]:
        """Sets the patches, and returns the fingerprints of each one's copies."""
        groups = whole_lanes(space.sites) // LANES

        def cut(start: int, stop: int) -> tuple[_Patch, U64]:
            return _patch(space, moves, start * LANES, min(space.sites, stop * LANES))

        found = pace.in_parallel(cut, groups, _patch_sites(len(moves)) // LANES)
        self._patches = [patch for patch, _ in found]
        return [fingerprints for _, fingerprints in found]

    def _index(self, fingerprints: list[U64], moves: U64, pace: Pace) -> None:
        """Numbers the vertices that the patches have copies of, and finds their neighbours."""
        self._copy_starts = starts_of(np.array([len(own) for own in fingerprints])).tolist()
        copies = self._copy_starts[-1]
        if copies > _MOST_VERTICES:
            raise TooLarge(f"A dense kernel's lattice has over {_MOST_VERTICES:,} vertices. Give larger sigmas.")
        purpose = "a dense kernel's lattice (larger sigmas make it smaller)"
        pace.reserve(copies * (36 + 4 * OCTET), purpose)
        table, count = _empty_table(copies), 0
        self._numbers: list[I32] = [np.empty(len(own), np.int32) for own in fingerprints]
        for index, own in enumerate(fingerprints):
            if index:
                pace.check()
            count = number_vertices(table, count, own, self._numbers[index])
        pace.reserve(count * (8 * len(moves) + 8 * OCTET), purpose)
        self.vertices = count
        self._neighbours = np.full((len(moves), 2 * count), count, np.int32)
        for direction, neighbours in enumerate(self._neighbours):
            pace.in_parallel(partial(find_neighbours, table, moves, direction, neighbours), count, _TASK_VERTICES // 4)

    def _scale_weights(self, start: int, stop: int) -> None:
        """With the scales in the weights, splatting and slicing normalise at no cost."""
        for first, simplices in self._patches[start:stop]:
            weights = simplices.weights
            weights *= self.scales[first : first + len(weights) // simplices.corners].repeat(simplices.corners)

    def add(self, source: F32, gain: float, target: F32, pace: Pace) -> None:
        copies = np.split(aligned_zeros(self._copy_starts[-1] * OCTET), np.multiply(self._copy_starts[1:-1], OCTET))
        values, spare = (aligned_zeros((self.vertices + 1) * OCTET) for _ in range(2))
        for row in range(0, len(source), OCTET):
            pace.in_parallel(partial(self._splat, source[row : row + OCTET], copies), len(copies), 1)
            if row:
                values.fill(0)
            for index, own in enumerate(copies):
                add_copies(own, self._numbers[index], values)
            for neighbours in self._neighbours:
                pace.in_parallel(partial(blur_vertices, neighbours, values, spare), self.vertices, _TASK_VERTICES)
                values, spare = spare, values
            pace.in_parallel(partial(self._slice, values, copies, gain, target[row : row + OCTET]), len(copies), 1)

    def _splat(self, planes: F32, copies: list[F32], start: int, stop: int) -> None:
        rows, stride = planes.shape
        for index in range(start, stop):
            first, simplices = self._patches[index]
            splat(simplices, planes.ravel(), stride, rows, first, copies[index], np.empty(TILE, np.float32))

    def _slice(self, values: F32, copies: list[F32], gain: float, planes: F32, start: int, stop: int) -> None:
        rows, stride = planes.shape
        for index in range(start, stop):
            (first, simplices), tiles = self._patches[index], np.empty(2 * TILE, np.float32)
            numbers = self._numbers[index]
            slice_out(simplices, values, numbers, copies[index], gain, planes.ravel(), stride, rows, first, tiles)
