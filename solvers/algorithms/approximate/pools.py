"""Adding up the runs of a sampler, judging its error by how they differ, and blending all the estimates at hand.

Marginals are compared by their square roots. Half the sum of their squared differences at a site is the square of the
Hellinger distance, and sampling adds about the same noise to a rare label as to a common one.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from solvers.algorithms.approximate.sampling import Population, resampled
from solvers.model.model import Array
from solvers.runtime.jit import F64, I64

# Runs are dealt into this many groups, and the error is judged by leaving out one at a time (the jackknife). More would
# judge it better, and take longer.
_GROUPS = 8
# With fewer runs than this, their agreement may be luck.
LEAST_RUNS = 3
# A sampler has missed part of Z if another's ln Z is higher by this many standard errors.
_SIGNIFICANT = 2.0
# The squared Hellinger distance at a typical site between the modes that a sampler has found and those it has missed.
_MODES_APART = 0.1
# Steps in the search for the best mix of the beliefs. Each may take in one more of them.
_MIXING_STEPS = 6


class Estimate(NamedTuple):
    marginals: F64  # shaped like the unary costs
    noise: F64  # by site: the expected square of the Hellinger distance from the truth
    log_partition: float
    variance: float  # of `log_partition`


def squared_distances(roots: F64, other_roots: F64, starts: I64) -> F64:
    """Each site's squared Hellinger distance between two sets of marginals, given their square roots."""
    return np.add.reduceat(np.square(roots - other_roots), starts[:-1], axis=-1) / 2


class Pool:
    """The runs of one sampler. Each counts in proportion to its estimate of Z.

    Attributes:
        labelings: `kept` × sites, drawn from all the runs' particles by their weights, once there is an allowed one.
    """

    def __init__(self, label_starts: I64, kept: int, bias: float = 0.0) -> None:
        """`bias` is a squared Hellinger distance that the sampler is expected to be off by, however long it runs."""
        self._bias = bias
        self._starts, self._kept, self.runs = label_starts, kept, 0
        self._unit = -math.inf  # ln of the largest estimate of Z so far, which the next two are multiples of
        self._totals, self._masses = np.zeros(_GROUPS), np.zeros((_GROUPS, label_starts[-1]))
        self._granularity = 1.0
        self._estimate: Estimate | None = None
        self.labelings: Array | None = None

    @staticmethod
    def memory(sites: int, entries: int, kept: int) -> int:
        return 8 * (_GROUPS + 4) * entries + 4 * kept * sites

    def add(self, population: Population, rng: np.random.Generator) -> None:
        group, self.runs, self._estimate = self.runs % _GROUPS, self.runs + 1, None
        if population.log_partition == -math.inf:
            return
        if population.log_partition > self._unit:
            shrinkage, self._unit = math.exp(self._unit - population.log_partition), population.log_partition
            self._totals *= shrinkage
            self._masses *= shrinkage
        weight = math.exp(population.log_partition - self._unit)
        self._totals[group] += weight
        self._masses[group] += weight * population.marginals
        self._granularity = population.granularity
        if self.labelings is None:
            self.labelings = np.empty((self._kept, len(self._starts) - 1), np.int32)
        replaced = np.flatnonzero(rng.random(self._kept) < weight / self._totals.sum())
        if len(replaced):
            picks = resampled(population.weights, len(replaced), rng)
            self.labelings[rng.permutation(replaced)] = population.labelings[picks]

    def estimate(self) -> Estimate | None:
        """`None` until there are enough runs to judge it by."""
        if self._estimate is None and self.runs >= LEAST_RUNS and self.labelings is not None:
            self._estimate = self._judged()
        return self._estimate

    def _judged(self) -> Estimate:
        groups, total = min(self.runs, _GROUPS), self._totals.sum()
        marginals = self._masses.sum(axis=0) / total
        log_partition = self._unit + math.log(total / self.runs)
        # Row g leaves out group g.
        others = 1 - np.eye(groups, _GROUPS)
        totals, runs = others @ self._totals, others @ np.bincount(np.arange(self.runs) % _GROUPS, minlength=_GROUPS)
        if totals.min() < 1e-100:
            # One group has all the weight, so nothing is known of the error.
            return Estimate(marginals, np.ones(len(self._starts) - 1), log_partition, 1e4)
        roots = np.sqrt(others @ self._masses / totals[:, None])
        noise = (groups - 1) * squared_distances(roots, roots.mean(axis=0), self._starts).mean(axis=0)
        # All groups agree about a label that none has drawn. The heaviest run has weight 1, so `total` counts runs.
        noise += (np.diff(self._starts) - 1) * self._granularity / (8 * total) + self._bias + 1e-12
        return Estimate(marginals, noise, log_partition, (groups - 1) * float(np.log(totals / runs).var()) + 1e-8)


def with_missed_modes(estimates: list[Estimate], least_log_partition: float, starts: I64) -> list[Estimate]:
    """Adds to each sampler's errors for the share of Z that it has evidently missed.

    Its runs may agree only because all miss the same modes. But a sampler's ln Z is hardly ever much too high, so
    the highest one shows the others up, and so does `least_log_partition`, which is certain. And where two samplers'
    marginals differ by more than their noise explains, the blame goes to each by the chance that it has found less.
    """
    if not estimates:
        return []
    lows = [one.log_partition - _SIGNIFICANT * math.sqrt(one.variance) for one in estimates]
    least, roots, judged = max([least_log_partition, *lows]), np.sqrt([one.marginals for one in estimates]), []
    noises = np.array([one.noise.mean() for one in estimates])
    for one, own_roots in zip(estimates, roots, strict=True):
        # The cap only keeps its square finite.
        shortfall = min(max(0.0, least - one.log_partition - math.sqrt(one.variance)), 1e9)
        missed = -math.expm1(-shortfall)
        # Past a nat or so it has missed nearly all, and the shortfall only tells the bad from the worse.
        bias = _MODES_APART * missed * max(missed, shortfall)
        unexplained = squared_distances(roots, own_roots, starts).mean(axis=1) - _SIGNIFICANT**2 * (
            noises + one.noise.mean()
        )
        for other, excess in zip(estimates, unexplained, strict=True):
            lead = (other.log_partition - one.log_partition) / math.sqrt(other.variance + one.variance)
            bias = max(bias, excess * NormalDist().cdf(lead))
        # Marginals that are off by some distance mean that about as large a share of Z has been missed.
        judged.append(one._replace(noise=one.noise + bias, variance=one.variance + shortfall**2 + min(bias, 1.0)))
    return judged


def combined(estimates: list[Estimate]) -> Estimate:
    """The mean of independent estimates, in which the more precise count for more.

    The precisions are squared. They are only estimates, and many poor samplers, which tend to err alike, must not
    outweigh a good one.
    """
    shares = np.array([one.noise.mean() ** -2 for one in estimates])
    shares /= shares.sum()
    marginals = shares @ np.array([one.marginals for one in estimates])
    noise = np.square(shares) @ np.array([one.noise for one in estimates])
    variances = np.array([one.variance for one in estimates])
    shares *= variances.min() / variances
    shares /= shares.sum()
    log_partition = shares @ np.array([one.log_partition for one in estimates])
    return Estimate(marginals, noise, float(log_partition), float(np.square(shares) @ variances))


def blended(sampled: Estimate, beliefs: list[F64], starts: I64) -> F64:
    """Marginals from noisy samples and from sets of beliefs, which have no noise but an unknown bias.

    Noise averages out over the sites, so the samples can tell which mix of the beliefs is best. What is left of their
    distance from that mix, beyond their noise, is its bias. Each site then goes from the mix towards the samples by
    the bias's share of the distance (James and Stein 1961).
    """
    roots, candidates = np.sqrt(sampled.marginals), np.sqrt(beliefs)
    mix = candidates[0]
    for _ in range(_MIXING_STEPS):
        # The method of Frank and Wolfe: go towards the candidate that gains most, as far as gains.
        directions = candidates - mix
        slopes, lengths = directions @ (roots - mix), np.square(directions).sum(axis=1) + 1e-30
        steps = np.clip(slopes / lengths, 0, 1)
        best = np.argmax(steps * (2 * slopes - steps * lengths))
        mix = mix + steps[best] * directions[best]
    distances, noise = squared_distances(roots, mix, starts), sampled.noise
    # One site's distance is itself noisy, so its bias is taken to be partly like that of all sites.
    overall = max(0.0, distances.sum() / noise.sum() - 1) * noise
    bias = (np.maximum(distances - 2 * noise, 0) + overall) / 2
    counts = np.diff(starts)
    marginals = np.square(mix + np.repeat(bias / (bias + noise), counts) * (roots - mix))
    return np.asarray(marginals / np.repeat(np.add.reduceat(marginals, starts[:-1]), counts))
