"""The filter for any features: the permutohedral lattice of `solvers.kernels.dense.lattice`.

Each patch of sites has its own *copies* of the vertices that it touches, so threads never write to the same one, and a
patch's copies fit in the cache. The copies are added up in a fixed order.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.errors import TooLarge
from solvers.kernels.dense.lattice import (
    EMPTY,
    SCRATCH_SIZE,
    PatchWork,
    VertexTable,
    add_copies,
    blur_vertices,
    find_neighbours,
    find_simplices,
    lift,
    make_copies,
    number_vertices,
    slice_out,
    splat,
)
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.filters import (
    NO_F32,
    PATCH_SITES,
    Block,
    Filtering,
    GaussianFilter,
    Pace,
    aligned_empty,
    aligned_zeros,
    each_patch,
    whole_lanes,
)
from solvers.runtime.direct import direct
from solvers.runtime.jit import F32, I32, U64
from solvers.runtime.lanes import LANES
from solvers.runtime.octets import OCTET
from solvers.runtime.parallel import THREADS

# Corners that are located at a time. More would leave the cache, and fewer leave more of the time to Python.
_BATCH_CORNERS = 100_000
# Vertices in a task. Fewer would not pay for waking a thread.
_TASK_VERTICES = 65_536
# Beyond this many sigmas, float64 would no longer place a site within a millionth of a sigma.
_LARGEST_FEATURE = 1e9
# Vertices are numbered in 32 bits.
_MOST_VERTICES = 2**29
_PURPOSE = "a dense kernel's lattice, which larger sigmas make smaller"


class _Patch(NamedTuple):
    """Where a patch's sites lie in the lattice. They are padded to whole lanes, with weights of 0."""

    start: int
    stop: int
    copies: I32  # sites × corners: which of the patch's copies each corner is
    weights: F32  # sites × corners


def _empty_table(most: int) -> VertexTable:
    """For up to this many vertices, which fill at most half of the slots."""
    return VertexTable(np.full(2 << most.bit_length(), EMPTY, np.int32), np.empty(most, np.uint64))


def _locate(space: FeatureSpace, moves: U64, start: int, stop: int, weights: F32) -> U64:
    """Writes the weights of the corners of a range of sites, padded to whole lanes, and returns their fingerprints."""
    corners, sites = len(moves), whole_lanes(stop - start)
    features = space.features(start, stop)
    if sites > stop - start:
        features = np.pad(features, [(0, 0), (0, sites - (stop - start))], mode="edge")
    remainders, excesses = np.empty(corners * sites, np.float32), np.zeros(sites, np.float32)
    origins = np.zeros(sites, np.uint64)
    lift(features.ravel(), moves, remainders, excesses, origins, np.zeros(sites))
    fingerprints = np.empty(corners * sites, np.uint64)
    scratch, steps = np.empty(corners * (LANES + 1), np.float32), np.empty(corners, np.uint64)
    find_simplices(moves, remainders, excesses, origins, fingerprints, weights, scratch, steps)
    weights[corners * (stop - start) :] = 0
    if space.mask is not None:
        # Sites outside the mask all lean on one vertex, with no weight.
        outside = np.flatnonzero(~space.mask[start:stop])
        weights.reshape(-1, corners)[outside] = 0
        fingerprints.reshape(-1, corners)[outside] = 0
    return fingerprints


def _locate_patches(space: FeatureSpace, moves: U64, pace: Pace) -> list[tuple[_Patch, U64]]:
    """Each patch, and the fingerprints of its copies."""
    corners = len(moves)
    batch = whole_lanes(1 + _BATCH_CORNERS // corners)
    # One array for all patches is large enough for huge pages, which are much quicker to touch for the first time.
    size = corners * whole_lanes(space.sites)
    copies, weights = np.empty(size, np.int32), np.empty(size, np.float32)

    def corners_of(start: int, stop: int) -> slice:
        return slice(corners * start, corners * whole_lanes(stop))

    def locate(_: int, start: int, stop: int) -> tuple[_Patch, U64]:
        table, count = _empty_table(corners * whole_lanes(stop - start)), 0
        for first in range(start, stop, batch):
            if first > start:
                pace.check()
            end = min(stop, first + batch)
            fingerprints = _locate(space, moves, first, end, weights[corners_of(first, end)])
            count = number_vertices(table, count, fingerprints, copies[corners_of(first, end)])
        own = corners_of(start, stop)
        return _Patch(start, stop, copies[own], weights[own]), table.fingerprints[:count].copy()

    return each_patch(locate, space.sites, pace)


class LatticeFilter(GaussianFilter):
    """The vertices that the sites touch, and no others.

    Attributes:
        corners: Of a simplex: the dimensions plus 1.
        patches: Where their sites lie.
        numbers: For each patch, which vertex each of its copies is.
        neighbours: Directions × vertices × 2: the next and the previous vertex, or else the number of vertices.
    """

    @staticmethod
    def memory(space: FeatureSpace) -> int:
        """The vertices are reserved later, once their number is known."""
        corners = space.dimensions + 1
        return space.sites * (8 * corners + 8) + THREADS * 32 * corners * min(space.sites, PATCH_SITES[1])

    @staticmethod
    def filtering_memory(space: FeatureSpace, rows: int) -> int:
        return 0  # `filtering` reserves it.

    def __init__(self, space: FeatureSpace, pace: Pace) -> None:
        if space.reaches_beyond(_LARGEST_FEATURE):
            pace.reserve(space.sites * (8 * len(space.sigmas) + 48), "the features of a dense kernel")
            space = space.with_gaps_closed()
        self.corners = space.dimensions + 1
        moves = np.random.PCG64(0).random_raw(self.corners)
        moves[:1] -= moves.sum(keepdims=True)
        found = _locate_patches(space, moves, pace)
        self.patches = [patch for patch, _ in found]
        self._join([fingerprints for _, fingerprints in found], moves, pace)
        self._normalise(space, pace)
        each_patch(self._scale_weights, space.sites, pace)

    def _join(self, fingerprints: list[U64], moves: U64, pace: Pace) -> None:
        """Numbers the vertices that the patches have copies of, and finds their neighbours."""
        copies = sum(map(len, fingerprints))
        if copies > _MOST_VERTICES:
            raise TooLarge(f"A dense kernel's lattice has over {_MOST_VERTICES:,} vertices. Give larger sigmas.")
        pace.reserve(36 * copies, _PURPOSE)
        table, count = _empty_table(copies), 0
        self.numbers: list[I32] = [np.empty(len(own), np.int32) for own in fingerprints]
        for index, own in enumerate(fingerprints):
            if index:
                pace.check()
            count = number_vertices(table, count, own, self.numbers[index])
        pace.reserve(8 * count * len(moves), _PURPOSE)
        self.vertices = count
        self.neighbours = np.full((len(moves), 2 * count), count, np.int32)
        for direction, neighbours in enumerate(self.neighbours):
            pace.in_parallel(partial(find_neighbours, table, moves, direction, neighbours), count, _TASK_VERTICES // 4)

    def _scale_weights(self, patch: int, start: int, stop: int) -> None:
        """With the scales in the weights, splatting and slicing normalise at no cost."""
        weights = self.patches[patch].weights
        weights *= self.scales[start : whole_lanes(stop)].repeat(self.corners)

    def filtering(self, rows: int, pace: Pace) -> Filtering:
        width, counts = -(-rows // OCTET) * OCTET, [len(numbers) for numbers in self.numbers]
        pace.reserve(4 * width * (sum(counts) + THREADS * max(counts) + 2 * self.vertices), _PURPOSE)
        return LatticeFiltering(self, width)


class LatticeFiltering(Filtering):
    def __init__(self, lattice: LatticeFilter, width: int) -> None:
        self._lattice, self._width = lattice, width
        ends = width * np.cumsum([len(numbers) for numbers in lattice.numbers])
        self._taken = np.split(aligned_zeros(ends[-1]), ends[:-1])
        self._giving: dict[int, PatchWork] = {}  # of the patches with blocks still to come
        self._values, self._spare = (aligned_zeros((lattice.vertices + 1) * width) for _ in range(2))

    def _work(self, patch: int, sliced: F32) -> PatchWork:
        start, _, vertices, weights = self._lattice.patches[patch]
        scratch = aligned_zeros(SCRATCH_SIZE)
        return PatchWork(start, self._lattice.corners, vertices, weights, sliced, self._taken[patch], scratch)

    def work(self, patch: int) -> PatchWork:
        """For slicing what was last spread, and for splatting."""
        numbers = self._lattice.numbers[patch]
        sliced = aligned_empty(len(numbers) * self._width)
        make_copies(self._values, numbers, sliced, self._width)
        return self._work(patch, sliced)

    def take(self, block: Block) -> None:
        patch, start, stop, planes, column = block
        direct(splat)(self._work(patch, NO_F32), planes.ravel(), planes.shape[1], column, start, stop)

    def spread(self, source: F32, pace: Pace) -> None:
        lattice, width = self._lattice, self._width
        self._values.fill(0)
        for copies, numbers in zip(self._taken, lattice.numbers, strict=True):
            add_copies(copies, numbers, self._values, width)
        for neighbours in lattice.neighbours:
            blur = partial(blur_vertices, neighbours, self._values, self._spare, width)
            pace.in_parallel(blur, lattice.vertices, 1 + _TASK_VERTICES * OCTET // width)
            self._values, self._spare = self._spare, self._values

    def give(self, gain: float, block: Block) -> None:
        patch, start, stop, planes, column = block
        work = self._giving.pop(patch, None) or self.work(patch)
        direct(slice_out)(work, gain, planes.ravel(), planes.shape[1], column, start, stop)
        if stop < self._lattice.patches[patch].stop:
            self._giving[patch] = work
