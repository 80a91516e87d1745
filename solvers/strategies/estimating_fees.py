"""Estimates for a model with label costs, from a plain model that has the same energies near its best labeling.

The labels that this labeling uses are paid for, so they cost nothing more. Any other label charges its cost to each
site that takes it. That is right where one site does, too much where several do, and overlooks what dropping a label
altogether would save.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from solvers.algorithms.approximate.timing import with_share
from solvers.engine.driver import solve
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stop, Stopped
from solvers.engine.solver import Solver
from solvers.kernels.terms import COST_TYPES
from solvers.model.label_costs import LabelCosts
from solvers.model.model import Array, Model, places_in_rows
from solvers.strategies.estimating import estimating_memory

# The share of the time for finding the labeling, on which all else depends.
_SEARCH_SHARE = 0.4


def estimating_fees_memory(model: Model, run: Run) -> int:
    return 24 * model.entries + estimating_memory(model, run)


def estimating_fees(model: Model, run: Run, auto: Solver) -> Steps:
    """`auto` finds the labeling, and then answers the questions about the plain model."""
    fees = model.global_term(LabelCosts)
    assert fees is not None
    found = solve(model, auto, with_share(run, _SEARCH_SHARE))
    if found.labeling is None or found.energy is None:
        extras = {"log_partition": -math.inf} if found.status == "infeasible" else {}
        yield Progress(1, math.inf, None, found.lower_bound, extras=extras.copy)
        raise Stopped(found.stopped)
    run.reserve(24 * model.entries, "the model without label costs")
    plain = _charging_each_site(model, np.where(fees.in_use(model, found.labeling), 0.0, fees.costs))
    answered = solve(plain, auto, dataclasses.replace(run, stop=Stop(), initial=found.labeling, iteration=0))
    answers: dict[str, Any] = answered.extras
    paid = fees.energy(model, found.labeling)
    if "log_partition" in answers:
        answers["log_partition"] -= paid
    if "min_marginals" in answers:
        answers["min_marginals"] = answers["min_marginals"] + paid
    labeling, energy = found.labeling, found.energy
    if answered.labeling is not None and model.energy(answered.labeling) < energy:
        labeling, energy = answered.labeling, model.energy(answered.labeling)
    yield Progress(1, energy, labeling, found.lower_bound, approximate=True, extras=answers.copy)
    if answered.stopped != "converged":
        raise Stopped(answered.stopped)


def _charging_each_site(model: Model, charges: Array) -> Model:
    """Without global terms, and with `charges`, one for each label, added to the costs of every site in the mask."""
    added = charges.take(places_in_rows(model.label_counts))
    if model.mask is not None:
        added[np.repeat(~model.mask, model.label_counts)] = 0
    costs = model.costs + added
    unary = model.terms.unary._replace(
        data=costs.view(np.uint8), cost_type=COST_TYPES.index(costs.dtype), negated=False
    )
    return dataclasses.replace(model, terms=model.terms._replace(unary=unary), global_terms=())
