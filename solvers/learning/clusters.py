"""Where EM starts: class means from the data alone, without its graph.

k-means would rather split a large class in two than give a small one a mean, however distinct its colour. A mixture
whose classes have shares of their own gains nothing by such a split, so several starts are refined and judged as
mixtures. Their classes share one sigma, as otherwise a wide class could take in colours that are far apart.

Even a mixture would rather follow the shading of a large background than keep a small object apart, which is not how
people see a picture. So in colour data, small patches of a distinct colour count for more than their size, and
where surfaces vary more in brightness than in hue, as in a photograph, a difference in brightness counts for less.
"""

import math

import numpy as np

from solvers.learning.gaussians import Data
from solvers.model.model import Array

# Sites that are looked at. A class with fewer than about 3 of them may be missed, and each thousand takes 0.3 ms.
_LOOKED_AT = 20_000
# Those are sorted into cells, and about this many stand for them from then on, equally many for each cell.
_STANDING_FOR = 2000
# One start for each, whose means are drawn in proportion to this power of a point's weight: 0 favours rare colours.
_WEIGHT_POWERS = (1.0, 1.0, 0.5, 0.5, 0.0, 0.0)
_REFINEMENTS = 12
# Nats per site that a drawn start must gain over evenly spread means. Where classes overlap much, the mixture cannot
# tell starts apart, and the even one suits the field best. A larger margin would lose small classes.
_MARGIN = 0.01
# A patch counts for its size to the power of 1 less this. At 0 it may be merged with a plainly different colour, and at
# 1 a speck would count as much as the sky. With fewer channels, a rare value is more often a fault than an object.
_PATCH_FAVOUR, _COLOUR_CHANNELS = 0.6, 3
# The least that brightness counts for, beside hue. At 1 shades take the classes, and near 0 black is merged with white.
_LEAST_BRIGHTNESS = 0.4


def starting_means(data: Data, read: Array, labels: int) -> Array:
    """Labels × channels, in the order of the first channel, for points between -1 and 1 whose median is 0.

    `read` lists the sites whose weight is not 0.
    """
    rng = np.random.default_rng(0)
    if len(read) > _LOOKED_AT:
        read = read[rng.integers(len(read), size=_LOOKED_AT)]
    in_colour = len(data.points) >= _COLOUR_CHANNELS
    points, following = data.points[:, read], data.points[:, (read + 1) % len(data.weights)]
    brightness = _worth_of_brightness(points - following) if in_colour else 1.0
    sample = Data(_with_brightness(points, brightness), data.weights[read])
    centres, cells = _seeds(sample, min(3 * labels + 8, max(labels + 1, 200)), 0.0, 1, rng)
    if len(centres) <= labels:
        # Too few distinct values. The other classes go beyond the data, where they stay empty.
        spare = np.outer(1 + np.arange(1, 1 + labels - len(centres)), np.ones(len(data.points)))
        return _in_order(np.concatenate([_with_brightness(centres.T, 1 / brightness).T, spare]))
    cell_weights = np.bincount(cells, sample.weights)
    if in_colour:
        following = _with_brightness(following, brightness)
        cell_weights *= (cell_weights.sum() / cell_weights) ** (_PATCH_FAVOUR * _patchiness(sample, following, cells))
    sample = _thinned(sample, cells, cell_weights / cell_weights.sum(), rng)
    starts = [_spread_evenly(sample, labels), *(_seeds(sample, labels, power, 3, rng)[0] for power in _WEIGHT_POWERS)]
    means, gains = zip(*(_as_mixture(sample, start) for start in starts), strict=True)
    best = means[int(np.argmax([gains[0] + _MARGIN, *gains[1:]]))]
    return _in_order(_with_brightness(best.T, 1 / brightness).T)


def _worth_of_brightness(jumps: Array) -> float:
    """The factor that makes the usual jump between neighbours no longer in brightness than in a direction of hue."""
    in_brightness = np.median(len(jumps) * jumps.mean(axis=0) ** 2)
    in_hue = np.median(jumps.var(axis=0, ddof=1))
    return max(math.sqrt(in_hue / in_brightness), _LEAST_BRIGHTNESS) if in_hue < in_brightness else 1.0


def _with_brightness(points: Array, factor: float) -> Array:
    """Scales what all channels have in common. The points are channels × sites."""
    return np.asarray(points + (factor - 1) * points.mean(axis=0))


def _in_order(means: Array) -> Array:
    return np.asarray(means[np.argsort(means[:, 0], kind="stable")])


def squared_distances(points: Array, means: Array) -> Array:
    """Means × points."""
    distances = np.zeros((len(means), points.shape[1]))
    for channel, centres in zip(points, means.T, strict=True):
        distances += np.square(channel - centres[:, None])
    return distances


def _seeds(sample: Data, count: int, power: float, tries: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """k-means++ (Arthur and Vassilvitskii 2007): up to `count` distinct points, and the nearest of them to each.

    Each is the best of `tries` drawn in proportion to weight ** power times the squared distance from those before.
    """
    points, weights = sample.points, sample.weights**power
    nearest, cells, chosen = np.full(len(weights), 4.0 * len(points) + 1), np.zeros(len(weights), int), list[int]()
    while len(chosen) < count and nearest.any():
        odds = np.cumsum(weights * nearest)
        drawn = np.searchsorted(odds, odds[-1] * (1 - rng.random(tries)))
        distances = squared_distances(points, points[:, drawn].T)
        best = int((np.minimum(distances, nearest) * weights).sum(axis=1).argmin()) if tries > 1 else 0
        cells[distances[best] < nearest] = len(chosen)
        nearest = np.minimum(nearest, distances[best])
        chosen.append(drawn[best])
    return points[:, chosen].T, cells


def _patchiness(sample: Data, following: Array, cells: Array) -> Array:
    """For each cell, from 0 for stray points to 1 for points whose following site, their neighbour, is like them."""
    jumps = np.bincount(cells, np.square(sample.points - following).sum(axis=0))
    distinctness = np.bincount(cells, np.square(sample.points).sum(axis=0))  # The data's median is at 0.
    return np.asarray(np.maximum(distinctness - jumps, 0) / np.maximum(distinctness, 1e-300))


def _thinned(sample: Data, cells: Array, cell_weights: Array, rng: np.random.Generator) -> Data:
    """Up to equally many points of each cell, which share its weight."""
    most = max(1, _STANDING_FOR // len(cell_weights))
    members = (np.flatnonzero(cells == cell) for cell in range(len(cell_weights)))
    kept = np.concatenate([rng.permutation(sites)[:most] for sites in members])
    scales = cell_weights / np.bincount(cells[kept], sample.weights[kept])
    return Data(sample.points[:, kept], sample.weights[kept] * scales[cells[kept]])


def _spread_evenly(sample: Data, labels: int) -> Array:
    """The points at evenly spaced quantiles along the channel that varies most."""
    order = np.argsort(sample.points[sample.points.var(axis=1).argmax()])
    places = np.searchsorted(np.cumsum(sample.weights[order]), (np.arange(labels) + 0.5) / labels)
    return sample.points[:, order[places]].T


def _as_mixture(sample: Data, means: Array) -> tuple[Array, float]:
    """The means after some steps of EM, and the mean log-likelihood, less a constant."""
    points, weights = sample
    distances, shares = squared_distances(points, means), np.full(len(means), 1 / len(means))
    masses = weights * (distances.argmin(axis=0) == np.arange(len(means))[:, None])
    for _ in range(_REFINEMENTS):
        shares = masses.sum(axis=1) + 1e-12  # An empty class keeps its mean.
        means = (np.einsum("ls,cs->lc", masses, points) + 1e-12 * means) / shares[:, None]
        distances = squared_distances(points, means)
        variance = (masses * distances).sum() / len(points) + 1e-30
        least = distances.min(axis=0)
        masses = shares[:, None] * np.exp(np.maximum((least - distances) / (2 * variance), -100))
        densities = masses.sum(axis=0)
        masses *= weights / densities
    gain = (weights * (np.log(densities) - least / (2 * variance))).sum() - len(points) * math.log(variance) / 2
    return means, float(gain)
