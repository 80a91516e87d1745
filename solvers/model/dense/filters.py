"""What the Gaussian filters share.

A *plane* holds one float32 number for each site, such as one label's probability, and is padded to `plane_length`.
Planes come as the rows of a contiguous array. A filter multiplies them by the normalised kernel
K_ij = k_ij / √(n_i n_j), where k_ij = exp(−‖f_i − f_j‖² / 2) and n_i = Σ_j k_ij, with j = i included.

So that one pass over the memory can serve several filters and the work between them, the sites are visited in *blocks*
that fit in the cache. A *patch* is a run of blocks that one thread visits in order. The patches depend only on the
number of sites, so that sums come out the same on any number of threads.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from solvers.errors import Reserve, unlimited
from solvers.model.dense.features import FeatureSpace
from solvers.runtime.jit import F32
from solvers.runtime.lanes import LANES
from solvers.runtime.parallel import in_chunks

Value = TypeVar("Value")

NO_F32 = np.empty(0, np.float32)

# The sites in a patch of a small model and of a large one. Larger patches copy fewer of a lattice's vertices, but
# share the work less evenly among threads.
PATCH_SITES = (8192, 40_960)
_FEWEST_PATCHES = 8
# Entries in a block. More would leave a core's own cache, and fewer would leave more of the time to Python.
_BLOCK_ENTRIES = 100_000


class Pace(Protocol):
    """How work keeps to its time and memory. `solvers.engine.run.Run` is one."""

    def check(self) -> None: ...

    def reserve(self, size: int, purpose: str) -> None: ...

    def in_parallel(self, task: Callable[[int, int], Value], count: int, size: int) -> list[Value]: ...


class Unhurried(NamedTuple):
    """The `Pace` of work that has no clock."""

    account: Reserve = unlimited

    def check(self) -> None:
        pass

    def reserve(self, size: int, purpose: str) -> None:
        self.account(size, purpose)

    def in_parallel(self, task: Callable[[int, int], Value], count: int, size: int) -> list[Value]:
        return in_chunks(task, count, size)


class Block(NamedTuple):
    """A range of sites, and the planes that hold it."""

    patch: int
    start: int  # a multiple of LANES
    stop: int
    planes: F32
    column: int = 0  # of the planes, where the range starts


class Filtering:
    """One filter at work on a number of planes: `take` every block, then `spread`, then `give` to every block.

    A block may be taken for the next round as soon as it has been given to.
    """

    def take(self, block: Block) -> None:
        """Reads the block's planes, if this filter gains by that while they are in the cache."""

    def spread(self, source: F32, pace: Pace) -> None:
        """Does the filtering. `source` holds all the planes whose blocks were taken."""
        raise NotImplementedError

    def give(self, gain: float, block: Block) -> None:
        """Adds gain · K · source to the block's planes."""
        raise NotImplementedError


class GaussianFilter:
    """Unchanged once it is built, so that solves may share it. It does not depend on the labels or on any weight.

    Attributes:
        scales: A plane of 1 / √n_i, with 0 outside the mask and in the padding.
    """

    sites: int
    scales: F32

    def filtering(self, rows: int, pace: Pace) -> Filtering:
        """Reserves and makes what it takes to filter this many planes."""
        raise NotImplementedError

    def add(self, source: F32, gain: float, target: F32, pace: Pace) -> None:
        """Adds gain · K · source to the planes `target`. The source lies between 0 and 1."""
        filtering = self.filtering(len(source), pace)
        take_all([filtering], source, self.sites, pace)
        filtering.spread(source, pace)

        def give(patch: int, start: int, stop: int) -> None:
            filtering.give(gain, Block(patch, start, stop, target, start))

        each_patch(give, self.sites, pace)

    def _normalise(self, space: FeatureSpace, pace: Pace) -> None:
        """Sets `scales`, by filtering with scales of 1."""
        inside, sums = zero_planes(1, space.sites), zero_planes(1, space.sites)
        inside[0, : space.sites] = 1 if space.mask is None else space.mask
        self.sites, self.scales = space.sites, inside[0]
        self.add(inside, 1.0, sums, pace)
        np.divide(inside, np.sqrt(sums, out=sums), out=inside, where=inside > 0)


def each_patch(task: Callable[[int, int, int], Value], sites: int, pace: Pace) -> list[Value]:
    """Runs `task(patch, start, stop)` on all threads."""
    count = -(-sites // PATCH_SITES[0])
    if count > 1:
        # Pairs of patches keep two threads busy to the end.
        count = 2 * max(min(count // 2, _FEWEST_PATCHES // 2), -(-sites // (2 * PATCH_SITES[1])))
    bounds = [min(sites, whole_lanes(sites * patch // count)) for patch in range(count + 1)]
    return pace.in_parallel(lambda patch, _: task(patch, bounds[patch], bounds[patch + 1]), count, 1)


def blocks(patch: int, start: int, stop: int, rows: int) -> Iterator[Block]:
    """The blocks of a patch in order. Each comes with planes of zeros, which last until the next."""
    count = -(-(stop - start) * rows // _BLOCK_ENTRIES)
    length = whole_lanes(-(-(stop - start) // count))
    planes = zero_planes(rows, length)
    for first in range(start, stop, length):
        if first > start:
            planes.fill(0)
        yield Block(patch, first, min(stop, first + length), planes)


def take_all(filterings: list[Filtering], source: F32, sites: int, pace: Pace) -> None:
    def take(patch: int, start: int, stop: int) -> None:
        for filtering in filterings:
            filtering.take(Block(patch, start, stop, source, start))

    each_patch(take, sites, pace)


def whole_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def plane_length(sites: int) -> int:
    """An odd number of vectors, so that the same site of many planes does not crowd into one set of the cache."""
    return whole_lanes(sites) | LANES


def _from_a_cache_line(block: F32, shape: tuple[int, ...]) -> F32:
    start = -block.ctypes.data % (4 * LANES) // 4
    return block[start : start + math.prod(shape)].reshape(shape)


def aligned_zeros(*shape: int) -> F32:
    """Float32 zeros that start at a cache line, so that no vector straddles two."""
    return _from_a_cache_line(np.zeros(math.prod(shape) + LANES, np.float32), shape)


def aligned_empty(*shape: int) -> F32:
    return _from_a_cache_line(np.empty(math.prod(shape) + LANES, np.float32), shape)


def zero_planes(count: int, sites: int) -> F32:
    return aligned_zeros(count, plane_length(sites))


def empty_planes(count: int, sites: int) -> F32:
    """Only the padding is zeroed."""
    planes = aligned_empty(count, plane_length(sites))
    planes[:, sites:] = 0
    return planes
