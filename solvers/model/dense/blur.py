"""The filter for a kernel of position alone, whose Gaussian is a product of one for each axis of the grid."""

import math

import numpy as np

from solvers.kernels.dense.gaussian import STRETCH, Blurred, BlurScratch, GridBlur, add_interpolated, blur_layers
from solvers.model.dense.features import OUT_OF_REACH, FeatureSpace
from solvers.model.dense.filters import (
    Block,
    Filtering,
    GaussianFilter,
    Pace,
    aligned_empty,
    aligned_zeros,
    whole_lanes,
)
from solvers.runtime.direct import direct
from solvers.runtime.jit import F32
from solvers.runtime.parallel import THREADS

# Where the Gaussian is cut off, in sigmas. It has 0.3% of its mass beyond; each further sigma takes a third longer.
_CUTOFF = 3.0
# Sites in the coarse layers that one task blurs. More would leave the cache; fewer reread more of the layers around.
_SLAB_SITES = 60_000


def _taps(step: float, farthest: int) -> F32:
    """The Gaussian at whole steps either way, up to the cutoff, and up to `farthest` steps."""
    reach = min(farthest, math.floor(_CUTOFF / step + 0.7))
    return np.asarray(np.exp(-0.5 * (np.arange(-reach, reach + 1) * step) ** 2), np.float32)


def grid_blur(space: FeatureSpace) -> GridBlur:
    sizes, steps = list(space.shape), [min(step, OUT_OF_REACH) for step in space.steps]
    while len(sizes) < 3:
        # A picture's rows are layers of one line, so that tasks can share them.
        sizes.insert(-1, 1)
        steps.insert(-1, OUT_OF_REACH)
    layers, lines, columns = sizes
    # With coarse layers up to a sigma apart, a blurred edge is missed by at most about 0.02. Going to them and back
    # adds a variance of (skip² - 1) / 3, so the taps are that much narrower, with the same sum.
    skip = max(1, min(layers - 1, math.floor(1 / steps[0] + 1e-9)))
    coarse_layers = math.ceil((layers - 1) / skip) + 1
    narrowing = math.sqrt(1 - (skip**2 - 1) / 3 * steps[0] ** 2)
    layer_taps = _taps(skip * steps[0] / narrowing, coarse_layers - 1) / np.float32(narrowing)
    line_taps, column_taps = _taps(steps[1], lines - 1), _taps(steps[2], columns - 1)
    pitch = whole_lanes(columns + len(column_taps) // 2)
    return GridBlur(layers, lines, columns, pitch, skip, coarse_layers, layer_taps, line_taps, column_taps)


def taps_per_site(grid: GridBlur) -> float:
    return (len(grid.layer_taps) + len(grid.line_taps) + len(grid.column_taps)) / grid.skip


def _slab_layers(grid: GridBlur) -> int:
    """The most coarse layers in a task."""
    return min(grid.coarse_layers, max(_SLAB_SITES // (grid.lines * grid.columns), 3 * len(grid.layer_taps)))


def _scratch_sizes(grid: GridBlur) -> tuple[int, int, int]:
    """Of the arrays of a `BlurScratch`."""
    area = grid.lines * grid.pitch
    slab = min(grid.coarse_layers, _slab_layers(grid) + len(grid.layer_taps)) * area
    return slab + STRETCH, area + len(grid.line_taps) * grid.pitch + STRETCH, area + 2 * grid.pitch + STRETCH


class BlurFilter(GaussianFilter):
    @staticmethod
    def memory(space: FeatureSpace) -> int:
        return 8 * space.sites

    @staticmethod
    def filtering_memory(space: FeatureSpace, rows: int) -> int:
        grid = grid_blur(space)
        return 4 * (rows * (grid.coarse_layers + 1) * grid.lines * grid.columns + THREADS * sum(_scratch_sizes(grid)))

    def __init__(self, space: FeatureSpace, pace: Pace) -> None:
        self.grid = grid_blur(space)
        self._normalise(space, pace)

    def filtering(self, rows: int, pace: Pace) -> Filtering:
        return BlurFiltering(self.grid, self.scales, rows)


class BlurFiltering(Filtering):
    def __init__(self, grid: GridBlur, scales: F32, rows: int) -> None:
        self._grid, self._scales, area = grid, scales, grid.lines * grid.columns
        self._coarse = aligned_empty(rows, (grid.coarse_layers + 1) * area)
        self._coarse[:, -area:] = 0
        self.blurred = Blurred(area, grid.skip, scales, self._coarse.ravel())
        self._free_scratch: list[BlurScratch] = []

    def spread(self, source: F32, pace: Pace) -> None:
        grid, layers = self._grid, self._grid.coarse_layers
        slabs = math.ceil(layers / _slab_layers(grid))

        def blur_slabs(start: int, stop: int) -> None:
            try:
                scratch = self._free_scratch.pop()
            except IndexError:
                scratch = BlurScratch(*map(aligned_zeros, _scratch_sizes(grid)))
            for task in range(start, stop):
                # Planes vary fastest, so that a slab's scales stay in the cache.
                slab, row = divmod(task, len(source))
                first, end = layers * slab // slabs, layers * (slab + 1) // slabs
                direct(blur_layers)(grid, self._scales, source[row], self._coarse[row], scratch, first, end)
            self._free_scratch.append(scratch)

        pace.in_parallel(blur_slabs, slabs * len(source), max(1, _SLAB_SITES // len(self._scales)))

    def give(self, gain: float, block: Block) -> None:
        _, start, stop, planes, column = block
        direct(add_interpolated)(self.blurred, gain, planes.ravel(), planes.shape[1], column, start, stop)
