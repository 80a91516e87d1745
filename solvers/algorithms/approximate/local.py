"""Answers from one labeling and the costs of changing single sites. They take one pass, so there always are some."""

import numpy as np

from solvers.engine.extras import row_minima
from solvers.kernels.draws import local_energies
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64
from solvers.runtime.parallel import in_chunks


def local_costs(model: Model, labeling: Array) -> F64:
    """Each site's costs while all others keep their labels, or its unary costs where that allows it nothing."""
    costs, labels, starts = np.empty(model.entries), np.ascontiguousarray(labeling, np.int32), model.label_starts

    def fill(start: int, stop: int) -> None:
        local_energies(model.terms, labels, costs, model.scratch(), start, stop)

    in_chunks(fill, model.sites, model.chunk)
    if (costs.take(starts[:-1] + labeling) == np.inf).any():
        costs = np.where(row_minima(costs, starts) == np.inf, model.costs, costs)
    return costs


def above_labeling(costs: F64, model: Model, labeling: Array) -> F64:
    """How much more than the labeling's own label each one costs, and 0 if it costs less."""
    own = np.minimum(costs.take(model.label_starts[:-1] + labeling), 1e300)
    rises: F64 = costs - np.repeat(own, model.label_counts)
    return np.maximum(rises, 0.0, out=rises)


def local_log_masses(model: Model, labeling: Array) -> F64:
    """By site: what ln Z would gain over the labeling's own term if the sites could change independently."""
    rises = above_labeling(local_costs(model, labeling), model, labeling)
    return np.log(np.maximum(1.0, np.add.reduceat(np.exp(-rises), model.label_starts[:-1])))
