"""Samplers that estimate marginals and ln Z, and that fail on different models.

The guided and the annealed one are sequential Monte Carlo (Del Moral, Doucet and Jasra 2006). Each moves a population
of weighted labelings, its *particles*, through a series of distributions that ends at P(x). When the weights grow
uneven, heavy particles are copied and light ones dropped. The mean weight estimates Z.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from solvers.algorithms.approximate.gibbs import random_counter, sweep, sweep_work
from solvers.algorithms.approximate.propagation import Propagation
from solvers.algorithms.walk import softened
from solvers.engine.run import Run
from solvers.kernels.approximate.draws import Particles, count_labels, extend_particles
from solvers.model.model import NO_F64, Array, Model
from solvers.runtime.jit import F64

# The population is resampled once its effective size falls below this share. Each time loses some variety for good.
_EVEN_ENOUGH = 0.5
# Sites drawn between two looks at the weights.
_SITES_PER_LOOK = 16
# The standard deviation of the weights' logarithms that one step of cooling may add. Less takes more steps.
_COOLING_STEP = 0.2
# Sweeps at the final temperature, as a share of those that led there. Only they count towards the marginals.
_FINAL_SWEEPS = 0.3
# Once an energy has been this large, the running sum of its changes has lost digits that matter.
_DROWNING = 1e9
# The work of calling a kernel from Python.
_CALL_WORK = 20_000
# A run near a given labeling. Longer chains would stray further from it, and more of them spend less time in Python.
_NEARBY_CHAINS, _NEARBY_SWEEPS = 4, 60


class Population(NamedTuple):
    """The outcome of one run of a sampler."""

    log_partition: float  # -inf if no particle is allowed
    marginals: F64  # shaped like the unary costs
    labelings: Array  # particles × sites
    weights: F64  # they add up to 1
    granularity: float  # a label with less probability than this may well have been missed


# A sampler at work. It yields the work of each step, so that it can be put aside and taken up again.
Draws = Generator[float, None, Population]

_NO_SURVIVOR = Population(-math.inf, NO_F64, NO_F64, NO_F64, 1.0)


def normalised(penalties: F64) -> tuple[F64, float]:
    """The weights exp(-penalty) as shares of their sum, and ln of their mean. Some penalty must be finite."""
    low = penalties.min()
    weights = np.exp(low - penalties)
    total = weights.sum()
    return weights / total, math.log(total / len(weights)) - float(low)


def resampled(weights: F64, count: int, rng: np.random.Generator) -> Array:
    """`count` particles, in order. Each is picked within one of its weight times `count`, so never if that is 0."""
    edges = np.cumsum(weights)
    places = (1 - rng.random() + np.arange(count)) / count
    return np.asarray(np.searchsorted(edges, places * edges[-1]))


def _is_uneven(weights: F64) -> bool:
    return bool(1 / np.square(weights).sum() < _EVEN_ENOUGH * len(weights))


def particle_work(guide: Propagation) -> float:
    """The work of one guided draw: each site reads its clusters' other sites, and an entry for each label."""
    return 3.5 * len(guide.terms.costs) + len(guide.join.sites) / 5


def guided_draws(guide: Propagation, size: int, rng: np.random.Generator, run: Run) -> Draws:
    """Labels one site after another, by the beliefs of a join graph. The weights make up for the links that it lacks.

    It steers clear of forbidden labelings and of poor local minima, but seldom goes where the beliefs are wrongly sure.
    """
    terms, plan, random = guide.terms, guide.join.plan, random_counter(rng)
    assert plan is not None
    labels, rows = np.zeros((len(terms.counts), size), np.int32), np.empty(int(terms.counts.max()) * size)
    scratch = np.empty(size), np.empty(size), np.empty(size, np.int64)
    particles = Particles(labels.reshape(-1), np.zeros(size), rows, *scratch)
    log_partition = -terms.constant
    work = size * particle_work(guide) / len(labels)
    for start in range(0, len(labels), _SITES_PER_LOOK):
        run.check()
        drawn = plan.sites[: start + _SITES_PER_LOOK]
        extend_particles(guide.graph, plan, drawn[start:], particles, random)
        yield work * (len(drawn) - start)
        if particles.penalties.min() == math.inf:
            return _NO_SURVIVOR
        weights, gained = normalised(particles.penalties)
        if _is_uneven(weights) and len(drawn) < len(labels):
            labels[drawn] = labels[drawn].take(resampled(weights, size, rng), axis=1)
            particles.penalties[:] = 0
            log_partition += gained
    marginals = np.zeros(len(terms.costs))
    count_labels(particles.labels, weights, terms.label_starts, marginals)
    return Population(log_partition + gained, marginals, labels.T, weights, 1 / size)


def nearby_draws(model: Model, labeling: Array, rng: np.random.Generator, run: Run) -> Draws:
    """Gibbs sweeps from an allowed labeling, which is all that it counts of Z.

    Where costs are so large that the other samplers find nothing as good as that labeling, it is the best there is.
    """
    labelings, masses = np.tile(labeling.astype(np.int32), (_NEARBY_CHAINS, 1)), np.zeros(model.entries)
    random, energies = random_counter(rng), np.zeros(_NEARBY_CHAINS)
    for _ in range(_NEARBY_SWEEPS):
        sweep(model, labelings, energies, 1.0, random, run, masses)
        yield _NEARBY_CHAINS * sweep_work(model)
    marginals, weights = masses / (_NEARBY_SWEEPS * _NEARBY_CHAINS), np.full(_NEARBY_CHAINS, 1 / _NEARBY_CHAINS)
    return Population(-model.energy(labeling), marginals, labelings, weights, 0.0)


def annealed_draws(model: Model, size: int, rng: np.random.Generator, run: Run) -> Draws:
    """Cools random labelings down to P(x), with a Gibbs sweep at each step (Neal 2001; Hukushima and Iba 2003).

    It needs no beliefs, so it finds every mode that cooling leads to, but it does badly where many zeros wall them in.
    The model's unary costs must be finite.
    """
    soft, counts, random = softened(model) or model, model.label_counts, random_counter(rng)
    labelings = rng.integers(counts, size=(size, model.sites), dtype=np.int32)
    energies = np.array([soft.energy(labeling) for labeling in labelings])
    log_partition, penalties, coldness, steps = float(np.log(counts).sum()), np.zeros(size), 0.0, 0
    work = size * sweep_work(model)
    while coldness < 1:
        largest = float(np.abs(energies).max()) + 1
        colder = min(1.0, coldness + _COOLING_STEP / (float((energies / largest).std()) * largest + 1e-9))
        penalties += (colder - coldness) * energies
        coldness, steps = colder, steps + 1
        if coldness == 1 and soft is not model:
            penalties[[model.energy(labeling) == math.inf for labeling in labelings]] = math.inf
            if penalties.min() == math.inf:
                return _NO_SURVIVOR
        weights, gained = normalised(penalties)
        if _is_uneven(weights) or coldness == 1:
            picks = resampled(weights, size, rng)
            labelings, energies, penalties = labelings[picks], energies[picks], np.zeros(size)
            log_partition += gained
        sweep(soft if coldness < 1 else model, labelings, energies, coldness, random, run)
        if largest > _DROWNING:
            energies = np.array([soft.energy(labeling) for labeling in labelings])
            yield work + size * _CALL_WORK
        yield work
    masses, sweeps = np.zeros(model.entries), 1 + int(_FINAL_SWEEPS * steps)
    for _ in range(sweeps):
        sweep(model, labelings, energies, 1.0, random, run, masses)
        yield work
    return Population(log_partition, masses / (sweeps * size), labelings, np.full(size, 1 / size), 0.0)
