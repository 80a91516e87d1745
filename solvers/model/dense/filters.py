"""What the Gaussian filters share.

A *plane* holds one float32 number for each site, such as one label's probability, and is padded to `plane_length`.
Planes come as the rows of a contiguous array. A filter multiplies them by the normalised kernel
K_ij = k_ij / √(n_i n_j), where k_ij = exp(−‖f_i − f_j‖² / 2) and n_i = Σ_j k_ij, with j = i included.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from solvers.errors import Reserve, unlimited
from solvers.model.dense.features import FeatureSpace
from solvers.runtime.jit import F32
from solvers.runtime.lanes import LANES
from solvers.runtime.parallel import in_chunks

Value = TypeVar("Value")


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


class GaussianFilter:
    """Unchanged once it is built, so that solves may share it. It does not depend on the labels or on any weight.

    Attributes:
        scales: A plane of 1 / √n_i, with 0 outside the mask and in the padding.
    """

    scales: F32

    def add(self, source: F32, gain: float, target: F32, pace: Pace) -> None:
        """Adds gain · K · source to the planes `target`. The result does not depend on the number of threads."""
        raise NotImplementedError

    def _normalise(self, space: FeatureSpace, pace: Pace) -> None:
        """Sets `scales`, by filtering with scales of 1."""
        inside, sums = zero_planes(1, space.sites)[0], zero_planes(1, space.sites)[0]
        inside[: space.sites] = 1 if space.mask is None else space.mask
        self.scales = inside
        self.add(inside[None], 1.0, sums[None], pace)
        self.scales = np.divide(inside, np.sqrt(sums, out=sums), out=inside, where=inside > 0)


def whole_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def plane_length(sites: int) -> int:
    """An odd number of vectors, so that the same site of many planes does not crowd into one set of the cache."""
    return whole_lanes(sites) | LANES


def aligned_zeros(*shape: int) -> F32:
    """Float32 zeros that start at a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    block = np.zeros(size + LANES, np.float32)
    start = -block.ctypes.data % (4 * LANES) // 4
    return block[start : start + size].reshape(shape)


def zero_planes(count: int, sites: int) -> F32:
    return aligned_zeros(count, plane_length(sites))
