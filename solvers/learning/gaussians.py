"""Classes of data with Gaussian noise: their costs, and the classes that best explain weighted data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.model.model import Array

# Sites whose costs are made between looks at the clock. With more, fresh memory takes longer than the arithmetic.
_SITES_AT_ONCE = 16_384


class Data(NamedTuple):
    points: Array  # channels × sites
    weights: Array  # by site; where it is 0, the point is any finite number


class Classes(NamedTuple):
    """Class l costs a site weight · (‖point - mean‖² / 2σ² + channels · ln σ)."""

    means: Array  # labels × channels
    sigma: Array  # one per label, or a single number

    @property
    def precisions(self) -> Array:
        return np.broadcast_to(0.5 / self.sigma**2, len(self.means))

    @property
    def offsets(self) -> Array:
        return np.broadcast_to(self.means.shape[1] * np.log(self.sigma), len(self.means))


class Moments(NamedTuple):
    """Sums over sites of share · weight times each of these, about the current means."""

    masses: Array  # (labels,): 1
    squares: Array  # (labels,): ‖point - mean‖²
    shifts: Array  # labels × channels: point - mean


def class_costs(data: Data, classes: Classes) -> Array:
    """Sites × labels."""
    costs = np.empty((len(data.weights), len(classes.means)))
    for label, (mean, precision, offset) in enumerate(
        zip(classes.means, classes.precisions, classes.offsets, strict=True)
    ):
        offsets = data.points - mean[:, None]
        costs[:, label] = data.weights * (precision * np.einsum("cs,cs->s", offsets, offsets) + offset)
    return costs


def _in_parts(data: Data) -> Iterator[tuple[slice, Data]]:
    for start in range(0, len(data.weights), _SITES_AT_ONCE):
        sites = slice(start, start + _SITES_AT_ONCE)
        yield sites, Data(data.points[:, sites], data.weights[sites])


def with_class_costs(costs: Array, data: Data, classes: Classes, run: Run) -> Array:
    """Their sum, as a new array of sites × labels."""
    total = np.empty_like(costs)
    for sites, part in _in_parts(data):
        run.check()
        total[sites] = costs[sites] + class_costs(part, classes)
    return total


def cheapest_classes(data: Data, classes: Classes) -> Array:
    """Each site's label by its own data alone."""
    labels = np.empty(len(data.weights), np.int32)
    for sites, part in _in_parts(data):
        labels[sites] = class_costs(part, classes).argmin(axis=1)
    return labels


def moments_of(data: Data, means: Array, shares: Array) -> Moments:
    """`shares` is sites × labels."""
    moments = Moments(np.empty(len(means)), np.empty(len(means)), np.empty(means.shape))
    for label, mean in enumerate(means):
        masses, offsets = shares[:, label] * data.weights, data.points - mean[:, None]
        moments.masses[label] = masses.sum()
        moments.squares[label] = np.einsum("cs,cs,s->", offsets, offsets, masses)
        moments.shifts[label] = np.einsum("cs,s->c", offsets, masses)
    return moments


def joined_data(parts: list[Data]) -> Data:
    points, weights = zip(*parts, strict=True)
    return Data(np.concatenate(points, axis=1), np.concatenate(weights))


def labelled_classes(data: Data, truth: Array, start: Classes) -> Classes:
    """Each label's own mean, and the sigma of all about those. What the data says nothing of stays as it starts."""
    shares = (truth[:, None] == np.arange(len(start.means))).astype(np.float64)
    masses, _, sums = moments_of(data, np.zeros_like(start.means), shares)
    means = np.divide(sums, masses[:, None], out=start.means.copy(), where=masses[:, None] > 0)
    squares = moments_of(data, means, shares).squares.sum()
    if not squares:
        return Classes(means, start.sigma)
    return Classes(means, np.full_like(start.sigma, np.sqrt(squares / (masses.sum() * means.shape[1]))))
