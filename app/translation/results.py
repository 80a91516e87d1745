"""Writes a solution as the API's result."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson

from app.translation.arrays import json_array, npy_array, number
from app.translation.extras import written_extras
from app.translation.models import NamedModel
from solvers.engine.driver import Solution
from solvers.engine.trace import Row

_MAY_BE_APPROXIMATE = ("marginals", "min_marginals", "log_partition", "samples")


def dumps(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def trace_row(row: Row) -> Row:
    if math.isfinite(row["energy"] + row.get("lower_bound", 0) + row.get("stability", 0)):
        return row
    return {key: number(value) if isinstance(value, float) else value for key, value in row.items()}


def result_of(solution: Solution, named: NamedModel, arrays: str, include: frozenset[str]) -> dict[str, Any]:
    model, labeling, write = named.model, solution.labeling, npy_array if arrays == "npy" else json_array
    if labeling is not None and model.mask is not None:
        labeling = np.where(model.mask, labeling, -1)
    result = {
        "solver": solution.solver,
        "status": solution.status,
        "stopped": solution.stopped,
        "labeling": None if labeling is None else write(labeling.reshape(model.shape)),
        "energy": number(solution.energy),
        "lower_bound": number(solution.lower_bound),
        "iterations": solution.iterations,
        "seconds": solution.seconds,
        "trace": list(map(trace_row, solution.trace)),
    }
    if named.names.sites:
        result["assignment"] = None if labeling is None else named.names.assignment(labeling)
    if model.members is not None and "energies" in solution.extras:
        result["energies"], result["statuses"] = write(solution.extras["energies"]), solution.extras["statuses"]
    if include:
        result |= written_extras(solution.extras, include, named, write)
    if solution.approximate or not include.isdisjoint(_MAY_BE_APPROXIMATE):
        result["approximate"] = solution.approximate
    return result


def unstarted_result(solver: str, include: Iterable[str]) -> dict[str, Any]:
    """For an item of a batch that the time did not reach."""
    result = {"solver": solver, "status": "unknown", "stopped": "seconds", "iterations": 0, "seconds": 0.0, "trace": []}
    return result | dict.fromkeys(("labeling", "energy", "lower_bound", *include))
