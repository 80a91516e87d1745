"""Refusing a truth that its model forbids, with the place where it does."""

import math

import numpy as np

from solvers.engine.run import Run
from solvers.errors import Invalid
from solvers.kernels.energy import tally_value
from solvers.learning.expectations import ForestSums
from solvers.learning.field import HUGE_COST, Field, inside
from solvers.learning.losses import UNKNOWN, clamped
from solvers.model.model import Array, Model

_CURE = "Correct the truth, mark it unknown there with -1, or soften the model."


def check_allowed(model: Model, truth: Array, pointer: str) -> None:
    """For any model, and a truth of all its sites."""
    if tally_value(model.tally(truth)) < math.inf:
        return
    known = np.flatnonzero(truth != UNKNOWN)
    _check_sites(model, known, truth[known], model.costs[model.label_starts[known] + truth[known]], pointer)
    raise Invalid(f"The truth has a combination of labels that an edge or a factor forbids. {_CURE}", pointer)


def check_possible(model: Model, field: Field, table: Array, truth: Array, run: Run, pointer: str) -> None:
    """For a truth of the field's sites, whose probability must not be 0. Here a huge cost forbids too."""
    sites, known = inside(model, np.arange(model.sites)), np.flatnonzero(truth != UNKNOWN)
    _check_sites(model, sites[known], truth[known], field.costs[known, truth[known]], pointer)
    complete = len(known) == len(truth)
    if not complete and len(stuck := np.flatnonzero(np.isinf(field.costs).all(axis=1))):
        raise Invalid(f"The model forbids every label at {_place(model, sites[stuck[0]])}.", pointer)
    if np.abs(field.weights).max(initial=0) < HUGE_COST / (1 + table.max() - min(0, table.min())):
        return
    first, second = truth[field.ends].T
    excess = table - table.min() if table.min() < math.inf else table
    broken = (first != UNKNOWN) & (second != UNKNOWN) & (field.weights * excess[first, second] >= HUGE_COST)
    if broken.any():
        edge = broken.argmax()
        places = " and ".join(_place(model, site) for site in sites[field.ends[edge]])
        detail = f"The truth has the labels {first[edge]} and {second[edge]} at {places}, which their edge forbids."
        raise Invalid(f"{detail} {_CURE}", pointer)
    if field.branches is not None and not complete:
        agreeing = ForestSums(field.branches, len(table)).marginalise(clamped(field.costs, truth), table, run)
        if not agreeing.log_partition > -math.inf:
            raise Invalid(f"The model forbids every labeling that agrees with the truth. {_CURE}", pointer)


def _check_sites(model: Model, sites: Array, labels: Array, costs: Array, pointer: str) -> None:
    if len(broken := np.flatnonzero(np.isinf(costs))):
        detail = f"The truth has the label {labels[broken[0]]} at {_place(model, sites[broken[0]])}"
        raise Invalid(f"{detail}, which `unary` or `evidence` forbids there. {_CURE}", pointer)


def _place(model: Model, site: int) -> str:
    return f"site {site if len(model.shape) == 1 else list(map(int, np.unravel_index(site, model.shape)))}"
