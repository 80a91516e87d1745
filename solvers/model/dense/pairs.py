"""The filter that visits every pair of sites: exact, and quick enough for few of them."""

import numpy as np

from solvers.kernels.dense.gaussian import sum_pairs
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.filters import Block, Filtering, GaussianFilter, Pace, aligned_zeros, plane_length, zero_planes
from solvers.runtime.jit import F32
from solvers.runtime.lanes import LANES
from solvers.runtime.work import chunk_size


class PairFilter(GaussianFilter):
    @staticmethod
    def memory(space: FeatureSpace) -> int:
        return space.sites * (24 * space.dimensions + 16 * LANES)

    def __init__(self, space: FeatureSpace, pace: Pace) -> None:
        self.features = zero_planes(space.dimensions, space.sites)
        # Small features keep their differences in float32.
        self.features[:, : space.sites] = space.with_gaps_closed().features(0, space.sites)
        self._normalise(space, pace)

    def filtering(self, rows: int, pace: Pace) -> Filtering:
        return _PairFiltering(self, rows)

    @staticmethod
    def filtering_memory(space: FeatureSpace, rows: int) -> int:
        return 4 * rows * plane_length(space.sites)


class _PairFiltering(Filtering):
    def __init__(self, pairs: PairFilter, rows: int) -> None:
        self._pairs, self._filtered = pairs, zero_planes(rows, pairs.sites)

    def spread(self, source: F32, pace: Pace) -> None:
        features, scales = self._pairs.features, self._pairs.scales

        def filter_groups(start: int, stop: int) -> None:
            scratch = aligned_zeros(len(scales) * LANES)
            sum_pairs(features.ravel(), scales, source.ravel(), self._filtered.ravel(), scratch, start, stop)

        # The exponential takes about as long as 16 planes.
        work_per_group = len(scales) * (len(features) + len(source) + 16)
        pace.in_parallel(filter_groups, len(scales) // LANES, chunk_size(work_per_group))

    def give(self, gain: float, block: Block) -> None:
        target = block.planes[:, block.column : block.column + block.stop - block.start]
        target += np.float32(gain) * self._filtered[:, block.start : block.stop]
