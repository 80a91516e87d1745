"""Where each site lies in the space of a dense kernel. All distances here are in sigmas."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from solvers.model.model import Array
from solvers.runtime.jit import F64

# Sites this far apart do not feel each other: the Gaussian has fallen to 1e-56, and no filter reaches so far.
OUT_OF_REACH = 16.0


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """A site's features are its index along each axis times `steps`, then its `channels` over `sigmas`."""

    shape: tuple[int, ...]  # of the sites
    steps: tuple[float, ...]  # per axis, or empty if position does not count; a stack's first axis has none
    channels: Array  # sites × channels, finite, in any real type; there may be no channels
    sigmas: tuple[float, ...]  # per channel
    mask: NDArray[np.bool_] | None = None  # flat; sites outside it are joined to none

    @property
    def sites(self) -> int:
        return len(self.channels)

    @property
    def dimensions(self) -> int:
        return len(self.steps) + len(self.sigmas)

    def part(self, start: int, stop: int, shape: tuple[int, ...]) -> "FeatureSpace":
        """The space of a range of sites, which have this shape."""
        mask = None if self.mask is None else self.mask[start:stop]
        return replace(self, shape=shape, channels=self.channels[start:stop], mask=mask)

    def features(self, start: int, stop: int) -> F64:
        """(dimensions, stop - start): the features of a range of sites."""
        features = np.empty((self.dimensions, stop - start))
        for axis, step in enumerate(self.steps):
            # An index holds for `run` sites in a row.
            run = math.prod(self.shape[axis + 1 :])
            runs = np.arange(start // run, (stop - 1) // run + 1, dtype=np.int32)
            positions = runs % self.shape[axis] * min(step, OUT_OF_REACH)
            if run > 1:
                positions = positions.repeat(np.minimum(stop, (runs + 1) * run) - np.maximum(start, runs * run))
            features[axis] = positions
        factors = 1 / np.array(self.sigmas)[:, None]
        np.multiply(self.channels[start:stop].T, factors, out=features[len(self.steps) :])
        return features

    def reaches_beyond(self, limit: float) -> bool:
        """Whether some channel's feature may be larger than this in size."""
        if not self.sigmas:
            return False
        return max(float(self.channels.max()), -float(self.channels.min())) > limit * min(self.sigmas)

    def with_gaps_closed(self) -> "FeatureSpace":
        """The same kernel, with features from 0 to at most OUT_OF_REACH times the number of sites.

        Within each channel, a gap between successive values that is wider than OUT_OF_REACH shrinks to that width.
        """
        channels = np.empty(self.channels.shape)
        for channel, sigma in enumerate(self.sigmas):
            values, places = np.unique(self.channels[:, channel].astype(np.float64), return_inverse=True)
            gaps = np.minimum(np.diff(values, prepend=values[0]) / sigma, OUT_OF_REACH)
            channels[:, channel] = gaps.cumsum()[places]
        return replace(self, channels=channels, sigmas=(1.0,) * len(self.sigmas))
