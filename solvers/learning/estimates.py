"""The classes of a hidden field as EM holds them: their units, their start, and how each step improves them."""

import math

import numpy as np

from solvers.learning.clusters import squared_distances, starting_means
from solvers.learning.gaussians import Classes, Data, Moments
from solvers.learning.record import Parameters
from solvers.learning.strays import pull_in_strays
from solvers.model.model import Array

# As a share of the data's range. A class of identical values would have a sigma of 0 and an infinite likelihood. A
# lower limit would be lost in the rounding of float32.
_SMALLEST_SIGMA = 1e-6
# Each class counts this share of a typical site at its current mean and sigma, so that an empty class keeps them.
_INERTIA = 1e-3
# Sites from which a median or a starting sigma is taken. More would only refine what EM refines anyway.
_SAMPLE = 10_000


class ClassEstimator:
    """Works on `data`, which is the observed data shifted and scaled to lie between -1 and 1, its strays pulled in.

    `free` has "values" and "sigma" if they are learned, and says which of their entries are. `given` has those that
    need not be found, and `pinned` has each site's evidence, or -1.
    """

    def __init__(self, observed: Data, labels: int, free: dict[str, Array], given: Parameters, pinned: Array) -> None:
        self._labels, self._free = labels, free
        read = np.flatnonzero(observed.weights > 0)
        self._sample = read[:: 1 + len(read) // _SAMPLE].copy()
        self._centre = np.median(observed.points[:, self._sample], axis=1)
        points = observed.points - self._centre[:, None]
        points[:, observed.weights == 0] = 0
        given_means = given.get("values", self._centre[None]) - self._centre
        pull_in_strays(points, self._sample, np.concatenate([given_means.T, points[:, pinned >= 0]], axis=1))
        # Constant data has no range, and is measured by its size.
        self._range = max(points.max(), -points.min()) or float(np.abs(self._centre).max()) or 1.0
        points /= self._range
        self.data = Data(points, observed.weights)
        self._inertia = _INERTIA * float(np.median(observed.weights[self._sample]))
        self._least_sigma = max(_SMALLEST_SIGMA, self._rounding_noise())
        # What turns a sum of class costs into -ln of the observed data's density.
        self.constant = len(points) * math.log(self._range * math.sqrt(2 * math.pi)) * float(observed.weights.sum())
        self.first_classes = self._start(given, pinned, read)

    def _rounding_noise(self) -> float:
        """Data that comes in steps, such as 8-bit colours, is uncertain by that much even where it is saturated."""
        levels = np.unique(self.data.points[0, self._sample])
        return float(np.diff(levels).min()) / math.sqrt(12) if len(levels) > 4 * self._labels else 0.0

    def _start(self, given: Parameters, pinned: Array, read: Array) -> Classes:
        if "values" in given:
            means = (given["values"] - self._centre) / self._range
        else:
            means = self._following_evidence(starting_means(self.data, read, self._labels), pinned)
        if "sigma" in given:
            return Classes(means, given["sigma"] / self._range)
        variance = squared_distances(self.data.points[:, self._sample], means).min(axis=0).mean() / means.shape[1]
        return Classes(means, np.full(self._labels, max(math.sqrt(variance), self._least_sigma)))

    def _following_evidence(self, found: Array, pinned: Array) -> Array:
        """A label with evidence starts at the mean of its sites, and the others at the means that this leaves over."""
        sites = np.flatnonzero((pinned >= 0) & (self.data.weights > 0))
        means, left_over = np.full_like(found, np.nan), found
        for label in np.unique(pinned[sites]):
            means[label] = self.data.points[:, sites[pinned[sites] == label]].mean(axis=1)
            left_over = np.delete(left_over, np.square(left_over - means[label]).sum(axis=1).argmin(), axis=0)
        means[np.isnan(means[:, 0])] = left_over
        return means

    def improved(self, classes: Classes, moments: Moments, inner: Moments | None = None) -> Classes:
        """EM's maximisation step. The means go by the `inner` moments, if those are given."""
        inner = inner or moments
        masses, channels = moments.masses + self._inertia, classes.means.shape[1]
        moves = inner.shifts / (inner.masses + self._inertia)[:, None] * self._free.get("values", False)
        if "sigma" not in self._free:
            return Classes(classes.means + moves, classes.sigma)
        # Σ ‖point - mean - move‖², from the sums about the old mean.
        squares = moments.squares + (moves * (moments.masses[:, None] * moves - 2 * moments.shifts)).sum(axis=1)
        variances = np.maximum(squares, 0) / channels + self._inertia * classes.sigma**2
        sigma = np.sqrt(variances / masses if classes.sigma.ndim else variances.sum() / masses.sum())
        sigma = np.where(self._free["sigma"], np.maximum(sigma, self._least_sigma), classes.sigma)
        return Classes(classes.means + moves, sigma)

    def in_data_units(self, classes: Classes) -> Parameters:
        return {"values": classes.means * self._range + self._centre, "sigma": np.asarray(classes.sigma * self._range)}
