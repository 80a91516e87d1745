"""The terms of a model as functions of what is learned, with the chain rule back from a loss to the parameters.

Parameters go by these names, and are held in the form in which they are optimised:

    coefficients    features × labels
    values          labels × channels
    log_sigma       one per label, or a single number
    weight          a named potential's
    table           labels × labels, as costs

Each term also estimates the loss's second derivative by each of its parameters. The estimate only sets the units in
which the optimiser starts out, so it need be no more than roughly right.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.model.sparse import add_products
from solvers.learning.gaussians import Classes, Data, class_costs, labelled_classes, moments_of
from solvers.learning.record import Parameters
from solvers.model.build.sparse import Matrix, SparseMatrix
from solvers.model.model import Array, starts_of
from solvers.model.traits import grouped
from solvers.runtime.work import chunk_size


class UnaryTerm(Protocol):
    def add_costs(self, parameters: Parameters, costs: Array, run: Run) -> None:
        """`costs` is sites × labels."""

    def add_gradient(self, parameters: Parameters, by_costs: Array, gradient: Parameters, run: Run) -> None:
        """`by_costs` is the loss's gradient by the costs."""

    def curvature(self, parameters: Parameters) -> Parameters: ...

    def plain_start(self, parameters: Parameters) -> Parameters:
        """Values that are never far from the answer. Those that are left out are 0."""


class FeatureTerm:
    """logits = features · coefficients"""

    def __init__(self, blocks: list[Matrix], labels: int) -> None:
        """`blocks` are the examples' features, sites × F. All or none are sparse."""
        self._by_site: _DenseProduct | _SparseProduct
        self._by_feature: _DenseProduct | _SparseProduct
        width = blocks[0].shape[1]
        # The features are negated once, as costs are the logits' opposite.
        if matrices := [block for block in blocks if isinstance(block, SparseMatrix)]:
            firsts = starts_of(np.array([matrix.shape[0] for matrix in matrices])).tolist()
            rows = np.concatenate([matrix.rows + first for matrix, first in zip(matrices, firsts, strict=False)])
            columns = np.concatenate([matrix.columns for matrix in matrices])
            values = -np.concatenate([matrix.values for matrix in matrices])
            self._by_site = _SparseProduct(SparseMatrix(rows, columns, values, (firsts[-1], width)), labels)
            self._by_feature = _SparseProduct(SparseMatrix(columns, rows, values, (width, firsts[-1])), labels)
            squares, uses = np.bincount(columns, values * values, width), np.bincount(columns, values != 0, width)
        else:
            dense = -np.concatenate([np.asarray(block) for block in blocks], dtype=np.float64)
            self._by_site, self._by_feature = _DenseProduct(dense), _DenseProduct(dense.T)
            squares, uses = np.einsum("sf,sf->f", dense, dense), np.count_nonzero(dense, axis=0)
        self._curvature = (squares / np.maximum(uses, 1) * _tempered(uses / labels))[:, None]

    def add_costs(self, parameters: Parameters, costs: Array, run: Run) -> None:
        self._by_site.add(parameters["coefficients"], costs, run)

    def add_gradient(self, parameters: Parameters, by_costs: Array, gradient: Parameters, run: Run) -> None:
        self._by_feature.add(by_costs, gradient["coefficients"], run)

    def curvature(self, parameters: Parameters) -> Parameters:
        return {"coefficients": self._curvature}

    def plain_start(self, parameters: Parameters) -> Parameters:
        return {}


def _tempered(uses: Any) -> Any:
    """The curvature by a parameter that this many sites or edges use, each with a factor of 1.

    On its own it would grow in proportion. But features overlap, and along the directions in which they cancel, the
    curvature does not grow at all. On a tagger, the root takes a third fewer iterations than either extreme.
    """
    return np.sqrt(1 + uses / 2)


class _SparseProduct:
    """Multiplies by a sparse matrix, which is cut into chunks of whole rows so that threads can share the work."""

    def __init__(self, matrix: SparseMatrix, labels: int) -> None:
        self._starts, order = grouped(matrix.rows, matrix.shape[0])
        self._entries: tuple[Array, ...] = matrix.rows[order], matrix.columns[order], matrix.values[order]
        cuts = self._entries[0][:: chunk_size(2 * labels + 8)]
        self._bounds = sorted({0, *cuts.tolist(), matrix.shape[0]})

    def add(self, right: Array, target: Array, run: Run) -> None:
        def multiply(first: int, last: int) -> None:
            chunk = slice(self._starts[self._bounds[first]], self._starts[self._bounds[last]])
            rows, columns, values = (array[chunk] for array in self._entries)
            add_products(rows, columns, values, right.reshape(-1), right.shape[1], target.reshape(-1))

        run.in_parallel(multiply, len(self._bounds) - 1, 1)


class _DenseProduct(NamedTuple):
    matrix: Array

    def add(self, right: Array, target: Array, run: Run) -> None:
        target += self.matrix @ right


class GaussianTerm:
    """Observed data, with a mean for each label and Gaussian noise."""

    def __init__(self, data: Data, truth: Array) -> None:
        self._data, self._truth = data, truth

    @staticmethod
    def _classes(parameters: Parameters) -> Classes:
        return Classes(parameters["values"], np.exp(parameters["log_sigma"]))

    def add_costs(self, parameters: Parameters, costs: Array, run: Run) -> None:
        costs += class_costs(self._data, self._classes(parameters))

    def add_gradient(self, parameters: Parameters, by_costs: Array, gradient: Parameters, run: Run) -> None:
        classes = self._classes(parameters)
        moments, inverse_variances = moments_of(self._data, classes.means, by_costs), 2 * classes.precisions
        by_log_sigma = len(self._data.points) * moments.masses - inverse_variances * moments.squares
        gradient["values"] -= inverse_variances[:, None] * moments.shifts
        gradient["log_sigma"] += by_log_sigma if classes.sigma.ndim else by_log_sigma.sum()

    def curvature(self, parameters: Parameters) -> Parameters:
        points, weights = self._data
        mass = _tempered(weights.sum() / len(parameters["values"]))
        variance = points[:, weights > 0].var(axis=1).mean() if weights.any() else 0.0
        return {"values": np.array(mass / (variance or 1.0)), "log_sigma": np.array(mass)}

    def plain_start(self, parameters: Parameters) -> Parameters:
        means, sigma = labelled_classes(self._data, self._truth, self._classes(parameters))
        return {"values": means, "log_sigma": np.log(sigma)}


class Potential:
    """The table on the edges. `given` is the model's own, at a weight of 1 if the weight is what is learned."""

    def __init__(self, given: Array, edges: float, typical_weight: float, symmetric: bool) -> None:
        self._given, self._edges, self._typical_weight, self._symmetric = given, edges, typical_weight, symmetric

    def table(self, parameters: Parameters) -> Array:
        if "weight" in parameters:
            return np.asarray(parameters["weight"] * self._given)
        if "table" in parameters:
            return np.where(self._given == np.inf, np.inf, parameters["table"])
        return self._given

    def add_gradient(self, by_table: Array, gradient: Parameters) -> None:
        if "weight" in gradient:
            gradient["weight"] += (by_table * self._given).sum()
        elif "table" in gradient:
            gradient["table"] += (by_table + by_table.T) / 2 if self._symmetric else by_table

    def curvature(self, parameters: Parameters) -> Parameters:
        if "weight" in parameters:
            return {"weight": _tempered(self._edges) * np.square(self._typical_weight * self._given).mean()}
        return {"table": _tempered(self._edges / self._given.size) * self._typical_weight**2}
