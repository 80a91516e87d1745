"""Reads `model.label_costs`."""

from typing import Any

import numpy as np

from app.translation.arrays import read_array
from solvers.errors import Invalid, Reserve
from solvers.model.build.costs import LARGEST_COST, BadEntry
from solvers.model.kinds import DISCRETE
from solvers.model.label_costs import LabelCosts
from solvers.model.model import Model, shape_text
from solvers.runtime.jit import U8

_POINTER = "/model/label_costs"


def read_label_costs(value: Any, model: Model, parts: dict[str, U8], reserve: Reserve) -> LabelCosts:
    if model.label_kind != DISCRETE:
        raise Invalid("`label_costs` needs discrete labels.", _POINTER)
    given = read_array(value, parts, _POINTER)
    if given.shape != (model.labels,):
        raise Invalid(f"Give one cost for each of the {model.labels} labels, not {shape_text(given.shape)}.", _POINTER)
    # Counting the labels in use takes a copy of a labeling, in 8 bytes a site.
    reserve(8 * (model.labels + model.sites), "the label costs")
    costs = given.astype(np.float64)
    allowed = ((costs >= 0) & (costs <= LARGEST_COST)) | (costs == np.inf)
    if not allowed.all():
        rule = 'A label cost is a number from 0 to 1e200, or "inf" to forbid the label.'
        raise BadEntry(costs, int(allowed.argmin()), rule, _POINTER)
    return LabelCosts(costs)
