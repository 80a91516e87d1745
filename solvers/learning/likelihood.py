"""Fitting labelled examples by likelihood: minimises Σ -ln P(truth) + l2 · ‖learned‖².

Examples that are alike are laid end to end as one *group*, so that thousands of short sequences cost no more than one
long one. The parameters, named as in `solvers.learning.terms`, are laid end to end as one vector.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.errors import Invalid
from solvers.learning.expectations import ForestSums
from solvers.learning.field import Field, end_to_end, typical_weight
from solvers.learning.gaussians import Data, joined_data
from solvers.learning.lbfgs import BYTES_PER_PARAMETER, Point, descend
from solvers.learning.losses import UNKNOWN, ForestLoss, PseudoLoss
from solvers.learning.record import FitRecord, Learnable, Parameters
from solvers.learning.sampler import Drift
from solvers.learning.terms import FeatureTerm, GaussianTerm, Potential, UnaryTerm
from solvers.model.build.sparse import Matrix, SparseMatrix
from solvers.model.model import Array

# With unknown neighbours, each round makes this many sweeps to draw them and this many steps of the optimiser. More of
# either make a round dearer and the rounds fewer.
_SWEEPS_PER_ROUND, _STEPS_PER_ROUND = 4, 4
# Rounds in each window that is watched for drift, and in the mean that is the answer. More give a steadier estimate.
_WINDOW = 12
# A drift of less than this, in units of about one standard error, is not worth following.
_SETTLED = 0.3


class Labelled(NamedTuple):
    """An example. Its field leaves out the unary costs that are learned, which come from `features` or `data`."""

    field: Field
    table: Array  # see `Potential`
    truth: Array  # by site of the field
    features: Matrix | None = None  # sites × F
    data: Data | None = None
    symmetric: bool = False  # the graph has no direction, so a learned table must stay symmetric


class _ExampleGroup:
    def __init__(self, examples: list[Labelled], symmetric: bool) -> None:
        first, field = examples[0], end_to_end([example.field for example in examples])
        truth = np.concatenate([example.truth for example in examples])
        self.loss = ForestLoss(field, field.branches, truth) if field.branches else PseudoLoss(field, truth)
        self._fixed, self._costs = field.costs if field.costs.any() else 0.0, np.empty_like(field.costs)
        informative_edges = len(field.weights) * float(np.mean(truth != UNKNOWN))
        self.potential = Potential(first.table, informative_edges, typical_weight(field.weights), symmetric)
        self.unary: UnaryTerm | None = None
        if features := [example.features for example in examples if example.features is not None]:
            self.unary = FeatureTerm(features, len(first.table))
        elif data := [example.data for example in examples if example.data is not None]:
            self.unary = GaussianTerm(joined_data(data), truth)

    def costs(self, parameters: Parameters, run: Run) -> Array:
        """Always in the same array, as a new one would cost more to fetch than to fill."""
        self._costs[:] = self._fixed
        if self.unary:
            self.unary.add_costs(parameters, self._costs, run)
        return self._costs

    def evaluate(self, parameters: Parameters, gradient: Parameters, run: Run) -> float:
        """Returns the group's loss, and adds to the gradient."""
        loss = self.loss(self.costs(parameters, run), self.potential.table(parameters), run)
        if self.unary:
            self.unary.add_gradient(parameters, loss.by_costs, gradient, run)
        self.potential.add_gradient(loss.by_table, gradient)
        return loss.value

    def curvature(self, parameters: Parameters) -> Parameters:
        return (self.unary.curvature(parameters) if self.unary else {}) | self.potential.curvature(parameters)


def example_memory(example: Labelled) -> int:
    """The bytes that it takes while it is fitted."""
    (sites, labels), features = example.field.costs.shape, example.features
    size = sites * (48 * labels + 96) + 96 * len(example.field.weights) + 2000
    if features is not None:
        size += 88 * len(features.values) if isinstance(features, SparseMatrix) else 24 * features.size
    return int(size if example.data is None else size + 32 * example.data.points.size)


class Likelihood:
    """The objective as a function of one vector."""

    def __init__(self, examples: list[Labelled], learned: dict[str, Learnable], l2: float, run: Run) -> None:
        self._learned, self._run = learned, run
        size = sum(learnable.start.size for learnable in learned.values())
        run.reserve(size * BYTES_PER_PARAMETER, "the optimiser")
        alike: dict[object, list[Labelled]] = {}
        for example in examples:
            form = example.table.tobytes(), example.field.branches is None, type(example.features), type(example.data)
            if (example.truth != UNKNOWN).any():
                alike.setdefault(form, []).append(example)
        for group in alike.values():
            run.reserve(ForestSums.memory(sum(len(one.truth) for one in group), len(group[0].table)), "the messages")
        symmetric = any(example.symmetric for example in examples)
        self._groups = [_ExampleGroup(group, symmetric) for group in alike.values()]

        self._free = self._vector({name: learnable.free for name, learnable in learned.items()}) != 0
        self._penalties = 2 * l2 * self._free
        start = self._vector({name: learnable.start for name, learnable in learned.items()})
        # A table's forbidden entries are never free, and the potential puts them back.
        self.start = np.where(np.isfinite(start), start, 0)

    def _vector(self, parameters: Parameters) -> Array:
        vector = np.zeros(sum(learnable.start.size for learnable in self._learned.values()))
        for name, view in self.parameters(vector).items():
            view[...] = parameters.get(name, 0)
        return vector

    def parameters(self, vector: Array) -> Parameters:
        """Views of the vector."""
        views, start = {}, 0
        for name, learnable in self._learned.items():
            views[name] = vector[start : start + learnable.start.size].reshape(learnable.start.shape)
            start += learnable.start.size
        return views

    def __call__(self, vector: Array) -> tuple[float, Array]:
        self._run.check()
        parameters, gradient = self.parameters(vector), self._penalties * vector
        value, gradients = np.einsum("i,i", gradient, vector) / 2, self.parameters(gradient)
        # A trial step may go so far that numbers overflow. The optimiser then tries a shorter one.
        with np.errstate(all="ignore"):
            for group in self._groups:
                value += group.evaluate(parameters, gradients, self._run)
        return float(value) if math.isfinite(value) else math.inf, gradient

    def _point(self, vector: Array) -> Point:
        return Point(vector, *self(vector))

    def _scales(self) -> Array:
        parameters = self.parameters(self.start)
        curvature = sum((self._vector(group.curvature(parameters)) for group in self._groups), self._penalties)
        return np.asarray(self._free / np.sqrt(np.where(curvature > 0, curvature, np.inf)))

    def fit(self, record: FitRecord) -> None:
        if any(isinstance(group.loss, PseudoLoss) and group.loss.needs_draws for group in self._groups):
            self._fit_with_draws(record)
            return
        for point in descend(self, self._better_start(record), self._scales()):
            record.note(self.parameters(point.position), point.value)

    def _plain_start(self) -> Array:
        plain: Parameters = {}
        for group in self._groups:
            plain |= group.unary.plain_start(self.parameters(self.start)) if group.unary else {}
        return np.where(self._free, self._vector(plain), self.start)

    def _better_start(self, record: FitRecord) -> Point:
        """Notes the start, and returns it or else a plain one: from far out, where the loss is straight, is slow."""
        point = self._point(self.start)
        if point.value < math.inf:
            record.note(self.parameters(point.position), point.value)
        if not np.array_equal(plain := self._plain_start(), self.start):
            other = self._point(plain)
            if other.value < point.value:
                record.note(self.parameters(plain), other.value)
                return other
        if point.value == math.inf:
            raise Invalid("The truths are too improbable to compute with. Make the model's costs milder.", "/model")
        return point

    def _draw_unknown(self, vector: Array) -> None:
        parameters = self.parameters(vector)
        for group in self._groups:
            if isinstance(group.loss, PseudoLoss) and group.loss.needs_draws:
                costs, table = group.costs(parameters, self._run), group.potential.table(parameters)
                group.loss.draw_unknown(costs, table, _SWEEPS_PER_ROUND, self._run)

    def _fit_with_draws(self, record: FitRecord) -> None:
        """Stochastic EM: draws the unknown labels, fits to them, and again. Once that has settled, takes the mean."""
        self._run.reserve(24 * _WINDOW * len(self.start), "the recent estimates")
        self._draw_unknown(self._plain_start())
        point, scales, drift = self._better_start(record), self._scales(), Drift(_WINDOW)

        def next_round(point: Point) -> Point:
            self._draw_unknown(point.position)
            point = self._point(point.position)
            for reached in itertools.islice(descend(self, point, scales), _STEPS_PER_ROUND):
                point = reached
            return point

        while not drift.has_settled(point.position, np.where(scales > 0, scales, 1), _SETTLED):
            point = next_round(point)
            record.note(self.parameters(point.position), point.value)
        mean, mean_value = point.position, point.value
        for count in range(2, 2 * _WINDOW):
            point = next_round(point)
            mean, mean_value = mean + (point.position - mean) / count, mean_value + (point.value - mean_value) / count
            record.note(self.parameters(mean), mean_value)
