"""The filter that visits every pair of sites: exact, and quick enough for few of them."""

import numpy as np

from solvers.kernels.dense.gaussian import sum_pairs
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.filters import GaussianFilter, Pace, aligned_zeros, zero_planes
from solvers.model.model import CHUNK_WORK
from solvers.runtime.jit import F32
from solvers.runtime.lanes import LANES


class PairFilter(GaussianFilter):
    @staticmethod
    def memory(space: FeatureSpace) -> int:
        return space.sites * (24 * space.dimensions + 16 * LANES)

    def __init__(self, space: FeatureSpace, pace: Pace) -> None:
        self._features = zero_planes(space.dimensions, space.sites)
        # Small features keep their differences in float32.
        self._features[:, : space.sites] = space.with_gaps_closed().features(0, space.sites)
        self._normalise(space, pace)

    def add(self, source: F32, gain: float, target: F32, pace: Pace) -> None:
        length, features = len(self.scales), np.ravel(self._features)

        def add_groups(start: int, stop: int) -> None:
            scratch = aligned_zeros(length * LANES)
            sum_pairs(features, self.scales, source.ravel(), gain, target.ravel(), scratch, start, stop)

        # The exponential takes about as long as 16 planes.
        work_per_group = length * (len(self._features) + len(source) + 16)
        pace.in_parallel(add_groups, length // LANES, 1 + CHUNK_WORK // work_per_group)
