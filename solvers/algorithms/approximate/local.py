"""Answers from one labeling and the costs of changing single sites. They take one pass, so there always are some."""

from functools import partial

import numpy as np

from solvers.engine.extras import row_minima
from solvers.kernels.approximate.beliefs import turn_into_probabilities, turn_into_rises
from solvers.kernels.approximate.draws import local_energies
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64
from solvers.runtime.parallel import in_chunks


def local_costs(model: Model, labeling: Array) -> F64:
    """Each site's costs while all others keep their labels, or its unary costs where that allows it nothing."""
    costs, labels = np.empty(model.entries), np.ascontiguousarray(labeling, np.int32)

    def fill(start: int, stop: int) -> None:
        local_energies(model.terms, labels, costs, model.scratch(), start, stop)

    in_chunks(fill, model.sites, model.chunk)
    if costs.max() == np.inf and costs.take(model.label_starts[:-1] + labeling).max() == np.inf:
        costs = np.where(row_minima(costs, model.label_starts) == np.inf, model.costs, costs)
    return costs


def above_labeling(costs: F64, model: Model, labeling: Array) -> F64:
    """How much more than the labeling's own label each one costs, and 0 if it costs less. It overwrites `costs`."""
    labels = np.ascontiguousarray(labeling, np.int32)
    in_chunks(partial(turn_into_rises, model.terms.unary, costs, labels), model.sites, model.chunk)
    return costs


def as_marginals(costs: F64, model: Model) -> F64 | None:
    """exp(-cost), normalised at each site, or `None` if some site allows nothing. It overwrites `costs`."""
    possible = in_chunks(partial(turn_into_probabilities, model.terms.unary, costs), model.sites, model.chunk)
    return costs if all(possible) else None


def local_log_masses(model: Model, labeling: Array) -> F64:
    """By site: what ln Z would gain over an allowed labeling's own term if the sites could change independently."""
    marginals = as_marginals(above_labeling(local_costs(model, labeling), model, labeling), model)
    assert marginals is not None
    return -np.log(marginals.take(model.label_starts[:-1] + labeling))
