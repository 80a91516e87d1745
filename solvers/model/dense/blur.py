"""The filter for a kernel of position alone, whose Gaussian is a product of one for each axis of the grid."""

import math

import numpy as np

from solvers.kernels.dense.gaussian import STRETCH, BlurScratch, GridBlur, blur_layers
from solvers.model.dense.features import OUT_OF_REACH, FeatureSpace
from solvers.model.dense.filters import GaussianFilter, Pace, aligned_zeros, whole_lanes
from solvers.runtime.jit import F32
from solvers.runtime.parallel import THREADS

# Where the Gaussian is cut off, in sigmas. It has 0.3% of its mass beyond; each further sigma takes a third longer.
_CUTOFF = 3.0
# Sites in the slab of layers that one task blurs. More would leave the cache; fewer reread more of the layers around.
_SLAB_SITES = 100_000


def tap_counts(space: FeatureSpace) -> list[int]:
    """How many sites the Gaussian covers along each axis."""
    sizes_and_steps = zip(space.shape, space.steps, strict=True)
    return [2 * min(size - 1, math.ceil(_CUTOFF / step)) + 1 for size, step in sizes_and_steps]


def _grid_of(space: FeatureSpace) -> GridBlur:
    sizes, taps = list(space.shape), []
    for count, step in zip(tap_counts(space), space.steps, strict=True):
        distances = (np.arange(count) - count // 2) * min(step, OUT_OF_REACH)
        strengths = np.exp(-0.5 * distances**2)
        # Smaller taps would only make subnormal numbers.
        taps.append(strengths[strengths > 1e-8].astype(np.float32))
    while len(sizes) < 3:
        # A picture's rows are layers of one line, so that tasks can share them.
        sizes.insert(-1, 1)
        taps.insert(-1, np.ones(1, np.float32))
    layers, lines, columns = sizes
    return GridBlur(layers, lines, columns, whole_lanes(columns + len(taps[2]) // 2), *taps)


def _slab_layers(grid: GridBlur) -> int:
    """The most layers in a task."""
    return min(grid.layers, max(_SLAB_SITES // (grid.lines * grid.columns), len(grid.layer_taps)))


def _scratch_sizes(grid: GridBlur) -> tuple[int, int, int]:
    """Of the arrays of a `BlurScratch`."""
    area = grid.lines * grid.pitch
    slab = min(grid.layers, _slab_layers(grid) + len(grid.layer_taps)) * area
    return slab + STRETCH, area + len(grid.line_taps) * grid.pitch + STRETCH, area + 2 * grid.pitch + STRETCH


class BlurFilter(GaussianFilter):
    @staticmethod
    def memory(space: FeatureSpace) -> int:
        return 8 * space.sites + 4 * THREADS * sum(_scratch_sizes(_grid_of(space)))

    def __init__(self, space: FeatureSpace, pace: Pace) -> None:
        self._grid = _grid_of(space)
        self._normalise(space, pace)

    def add(self, source: F32, gain: float, target: F32, pace: Pace) -> None:
        grid, sizes = self._grid, _scratch_sizes(self._grid)
        slabs = -(-grid.layers // _slab_layers(grid))
        free_scratch: list[BlurScratch] = []

        def add_slabs(start: int, stop: int) -> None:
            try:
                scratch = free_scratch.pop()
            except IndexError:
                scratch = BlurScratch(*map(aligned_zeros, sizes))
            for task in range(start, stop):
                # Planes vary fastest, so that a slab's scales stay in the cache.
                slab, plane = divmod(task, len(source))
                first, end = grid.layers * slab // slabs, grid.layers * (slab + 1) // slabs
                blur_layers(grid, self.scales, source[plane], gain, target[plane], scratch, first, end)
            free_scratch.append(scratch)

        pace.in_parallel(add_slabs, slabs * len(source), max(1, _SLAB_SITES // len(self.scales)))
