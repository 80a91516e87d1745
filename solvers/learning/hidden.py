"""Fitting a hidden Markov random field to observed data by EM.

The labels have the prior P(x) ∝ exp(-the edges' costs), and each site's data is Gaussian about its label's mean.

On a forest the expectations are exact: this is Baum-Welch. Elsewhere each iteration is one Gibbs sweep, and the
smoothness takes a Newton step on the expected pseudo-likelihood (Chalmond 1989). It has to be drawn labels: the most
probable labeling is smoother than any draw, and a smoothness fitted to it comes out far too high.

Real borders are blurred: a voxel there holds some of both tissues. A class that counts such sites in full moves towards
its neighbour, and so takes still more of them. So the means and the smoothness go more by sites that lie among their
like. Where borders are sharp this biases neither, as each estimate is right given any labels of the neighbours. A sigma
goes by all of its class's sites, because it has to cover them.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.algorithms.forests import rooted
from solvers.engine.run import Run
from solvers.errors import Invalid
from solvers.kernels.learning.gibbs import CURVATURE, FIRST_CLASS, LOSS, SLOPE
from solvers.learning.estimates import ClassEstimator
from solvers.learning.expectations import ForestSums
from solvers.learning.field import field_of, inside, shared_table, site_costs, typical_weight, with_huge_as_infinite
from solvers.learning.gaussians import Classes, Data, Moments, cheapest_classes, moments_of, with_class_costs
from solvers.learning.lbfgs import Point, descend
from solvers.learning.record import FitRecord, Parameters
from solvers.learning.sampler import Drift, Sampler, Surroundings
from solvers.model.model import NO_F64, Array, Model

# On a forest, EM has converged when an iteration gains less than this many nats a site. Float32 can show no less.
_LEAST_GAIN = 3e-7
# The least probability of a transition that is not forbidden. At 0 it could never come back.
_RAREST_TRANSITION = 1e-8
# Sweeps in each window that is watched for drift, and the drift that is not worth following: as a share of sigma for
# the classes, and of the smoothness for itself. Less of either ends sooner, and further from the maximum.
_WINDOW, _SETTLED = 6, 0.03
# The answer is a mean over as many sweeps as make this many draws, within these limits. With 24 sweeps the labeling is
# within about 0.3% of the best that the parameters allow. The draws take about 30 ms.
_AVERAGED_DRAWS, _FEWEST_AVERAGED, _MOST_AVERAGED = 3_000_000, 24, 200
# Until then, the share of each sweep in the probabilities that an early stop would answer with.
_FRESHNESS = 0.3
# A *mild* smoothness makes a site that differs from all its neighbours pay 2 nats, at which draws still move freely.
# A learned one starts from no more than that. Flat regions drive it up without end, so it stops at this multiple.
_MILD_NATS, _STRONGEST = 2.0, 8.0


class Hidden(NamedTuple):
    """What to fit. The parameters are "values" (labels × channels), "sigma", and "weight" or "table" (as costs)."""

    model: Model  # without the data's costs, and at a weight of 1 if the weight is learned
    data: Data  # of the sites inside the mask
    given: Parameters  # "values" and "sigma" are missing if they are to be found
    free: dict[str, Array]  # for each learned parameter, which of its entries may change


def hidden_memory(model: Model, channels: int) -> int:
    inner, labels = model.sites if model.mask is None else int(model.mask.sum()), model.labels
    shared = inner * (32 * channels + 24) + 8 * model.sites + 2_000_000 + 200_000 * labels
    if rooted(model) is not None:
        return shared + 40 * model.entries + 96 * model.sites + ForestSums.memory(inner, labels)
    evidence = 16 * model.entries if len(model.pinned) > model.sites - inner else 0
    return shared + evidence + Sampler.memory(model.sites, inner, labels, channels)


class HiddenFit:
    """Making one finds the start. After `fit`, however that ends, `answer` gives the outcome."""

    def __init__(self, hidden: Hidden) -> None:
        self._model, self._given, self._free = hidden.model, hidden.given, hidden.free
        model = hidden.model
        self._pinned = np.full(model.sites, -1, np.int32)
        self._pinned[model.pinned] = model.pinned_labels
        self._pinned = inside(model, self._pinned)
        self._estimator = ClassEstimator(hidden.data, model.labels, hidden.free, hidden.given, self._pinned)
        self._first_classes = self._estimator.first_classes
        self._table = shared_table(model) if "weight" in hidden.free else with_huge_as_infinite(shared_table(model))
        self._first_weight = float(hidden.given.get("weight", 1.0))
        self.start = self._parameters(self._first_classes, self._first_weight, self._table)
        self._marginals: Array | None = None
        self._sampler: Sampler | None = None

    def _parameters(self, classes: Classes, weight: float, table: Array) -> Parameters:
        return self._estimator.in_data_units(classes) | {"weight": np.array(weight), "table": table}

    def fit(self, record: FitRecord) -> None:
        record.run.check()
        if rooted(self._model) is None:
            self._fit_by_sampling(record)
        else:
            self._fit_exactly(record)

    def _fit_exactly(self, record: FitRecord) -> None:
        field, data, run = field_of(self._model), self._estimator.data, record.run
        assert field.branches is not None
        run.check()
        sums = ForestSums(field.branches, self._model.labels)
        run.check()
        classes, weight, table = self._first_classes, self._first_weight, self._table
        prior = sums.marginalise(np.zeros_like(field.costs), weight * table, run).log_partition
        objective, unit = math.inf, typical_weight(field.weights)
        for iteration in itertools.count():
            marginals = with_class_costs(field.costs, data, classes, run)
            posterior = sums.marginalise(marginals, weight * table, run)
            if not posterior.log_partition > -math.inf:
                raise Invalid("The model forbids every labeling, so there is nothing to fit.", "/model")
            before, objective = objective, prior - posterior.log_partition + self._estimator.constant
            if record.objective is None or objective <= record.objective:
                self._marginals = marginals
                record.note(self._parameters(classes, weight, table), objective)
            # The first step also turns a table into transition probabilities, which may lose a little.
            if before - objective < _LEAST_GAIN * len(marginals) and iteration > 1:
                return
            if not iteration and "weight" in self._free and abs(weight) * unit > _MILD_NATS * _STRONGEST:
                # Under such a weight no label ever changes, so nothing would tell EM to lower it.
                weight = _MILD_NATS / unit
                prior = sums.marginalise(np.zeros_like(field.costs), weight * table, run).log_partition
                continue
            classes = self._estimator.improved(classes, moments_of(data, classes.means, marginals))
            if "weight" in self._free:
                energy = float((posterior.pairs * table).sum())
                weight, prior = self._likelier_weight(sums, weight, energy, field.weights, run)
            elif "table" in self._free:
                table = _transitions(posterior.pairs, np.isinf(self._table))
                prior = sums.marginalise(np.zeros_like(field.costs), table, run).log_partition

    def _likelier_weight(
        self, sums: ForestSums, weight: float, energy: float, weights: Array, run: Run
    ) -> tuple[float, float]:
        """Lowers weight · energy + ln Z, where `energy` is expected at a weight of 1. Returns the weight and ln Z."""

        def loss(position: Array) -> tuple[float, Array]:
            prior = sums.marginalise(np.zeros((len(self._pinned), len(self._table))), position * self._table, run)
            return position[0] * energy + prior.log_partition, np.array([energy - (prior.pairs * self._table).sum()])

        point = Point(np.array([weight]), *loss(np.array([weight])))
        curvature = len(weights) * typical_weight(weights) ** 2 * self._table.var()
        for reached in itertools.islice(descend(loss, point, np.array([curvature**-0.5 if curvature else 0])), 2):
            point = reached
        return float(point.position[0]), point.value - float(point.position[0]) * energy

    def _fit_by_sampling(self, record: FitRecord) -> None:
        model, run, table = self._model, record.run, self._table
        drawn, costs = inside(model, np.arange(model.sites)), site_costs(model) if self._has_evidence else NO_F64
        labeling = np.zeros(model.sites, np.int32)
        sampler = Sampler(model.terms.graph, model.labels, labeling, drawn, self._estimator.data, run)
        classes, weight = self._first_classes, self._first_weight
        # The first labels come from the data alone.
        sampler.sweep(Surroundings(table, 0.0, costs), run, classes)
        self._sampler = sampler
        disagreement = (
            2 * model.edge_count / len(drawn) * typical_weight(model.terms.graph.weights) * table[0, 1:2].sum()
        )
        mild = _MILD_NATS / disagreement if "weight" in self._free and disagreement else math.inf

        drift, mean = Drift(_WINDOW), self.start
        to_average, averaged = min(max(_AVERAGED_DRAWS // len(drawn), _FEWEST_AVERAGED), _MOST_AVERAGED), 0
        while averaged <= to_average:
            share = 1 / averaged if averaged else 1.0
            sums = sampler.sweep(Surroundings(table, weight, costs), run, classes, share if averaged else _FRESHNESS)
            latest, objective = self._parameters(classes, weight, table), sums[LOSS] + self._estimator.constant
            mean = latest | {name: share * latest[name] + (1 - share) * mean[name] for name in self._free}
            record.note(mean, share * objective + (1 - share) * (record.objective or 0.0))

            by_class = sums[FIRST_CLASS:].reshape(2, model.labels, -1)
            moments, inner = (Moments(rows[:, 0], rows[:, 1], rows[:, 2:]) for rows in by_class)
            classes = self._estimator.improved(classes, moments, inner)
            if mild < math.inf:
                strongest = mild * (_STRONGEST if record.iteration else 1)
                weight = _newton_step(weight, sums[SLOPE], sums[CURVATURE], mild, strongest)
            if averaged or drift.has_settled(*_in_own_units(classes, weight, mild), _SETTLED):
                averaged += 1

    @property
    def _has_evidence(self) -> bool:
        return bool((self._pinned >= 0).any())

    def answer(self, parameters: Parameters) -> tuple[Parameters, Array]:
        """The parameters, and each site's most probable label: flat, and -1 outside the mask."""
        if self._marginals is not None:
            labels = self._marginals.argmax(axis=1)
        elif self._sampler is not None:
            labels = self._sampler.likeliest()
        else:
            labels = cheapest_classes(self._estimator.data, self._first_classes)
        np.copyto(labels, self._pinned, where=self._pinned >= 0)
        if self._labels_are_interchangeable():
            order = np.argsort(parameters["values"][:, 0], kind="stable")
            labels, sigma = np.argsort(order).astype(np.int32)[labels], parameters["sigma"]
            parameters = parameters | {
                "values": parameters["values"][order],
                "sigma": sigma[order] if sigma.ndim else sigma,
                "table": parameters["table"][np.ix_(order, order)],
            }
        labeling = np.full(self._model.sites, -1, np.int32)
        labeling[slice(None) if self._model.mask is None else self._model.mask] = labels
        return parameters, labeling

    def _labels_are_interchangeable(self) -> bool:
        """Whether nothing that was given tells them apart. Only then can they be put in order at the end too."""
        table, sigma = self._table, self._given.get("sigma", np.array(1.0))
        like_potts = np.array_equal(table, np.where(np.eye(len(table)), table[0, 0], table[0, -1]))
        any_table = like_potts or ("table" in self._free and np.isfinite(table).all())
        any_sigma = not sigma.ndim or np.all(self._free.get("sigma", False))
        return bool("values" not in self._given and not self._has_evidence and any_table and any_sigma)


def _transitions(pairs: Array, forbidden: Array) -> Array:
    """The costs of the transition probabilities that these expected counts show."""
    shares = pairs / np.maximum(pairs.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    shares = np.where(forbidden, 0, np.maximum(shares, _RAREST_TRANSITION))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(forbidden, np.inf, np.log(shares.sum(axis=1, keepdims=True)) - np.log(shares))


def _newton_step(weight: float, slope: float, curvature: float, mild: float, strongest: float) -> float:
    """The step is kept short, as the curvature is near 0 where neighbours leave no doubt."""
    longest = max(abs(weight), mild) / 2
    step = np.clip(-slope / curvature, -longest, longest) if curvature > 0 else -np.sign(slope) * longest
    return float(np.clip(weight + step, -strongest, strongest))


def _in_own_units(classes: Classes, weight: float, mild: float) -> tuple[Array, Array]:
    """All estimates as one vector, and for each the unit that makes its drift that of a typical class."""
    labels = len(classes.means)
    sigma = np.broadcast_to(classes.sigma, labels)
    estimates = np.concatenate([classes.means, sigma, [weight]], axis=None)
    per_class = math.sqrt(labels) * np.maximum(sigma, np.median(sigma))
    units = np.concatenate([np.repeat(per_class, classes.means.shape[1]), per_class, [max(abs(weight), mild)]])
    return estimates, units
