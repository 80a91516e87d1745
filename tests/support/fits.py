"""Fits without the detour through HTTP, and data to fit."""

import json

import numpy as np

from app.operations.fit import prepare_fit
from app.schemas.common import validated
from app.schemas.fit import FitRequest
from app.translation.results import dumps
from tests.support.oracle import new_call

WEIGHT, COEFFICIENTS, VALUES, SIGMA = "/pairwise/weight", "/unary/coefficients", "/unary/values", "/unary/sigma"
POTTS_GRID = {"graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0.3}}


def fit_task(model, learn, examples=None, call=None, **more):
    """Arrays stay arrays, which the translation takes as it does decoded parts."""
    request = validated(FitRequest, {"model": model, "learn": learn, "examples": examples, **more})
    return prepare_fit(request, call or new_call(), 60, 600)


def fit(model, learn, examples=None, **more):
    """The result, with each parameter also under its pointer as an array."""
    result = json.loads(dumps(fit_task(model, learn, examples, **more).result()))
    return result | {pointer: np.array(value, float) for pointer, value in result["parameters"].items()}


def potts_sample(rng, shape, labels, weight, costs=0.0, sweeps=120):
    """A draw from a 4-connected Potts model, by Gibbs sampling on the checkerboard."""
    labeling, colour = rng.integers(labels, size=shape), np.indices(shape).sum(0) % 2
    for half in range(2 * sweeps):
        held = np.pad(np.eye(labels, dtype=np.float32)[labeling], [(1, 1), (1, 1), (0, 0)])
        scores = weight * (held[2:, 1:-1] + held[:-2, 1:-1] + held[1:-1, 2:] + held[1:-1, :-2]) - costs
        labeling = np.where(colour == half % 2, (scores + rng.gumbel(size=scores.shape)).argmax(-1), labeling)
    return labeling


def markov_sample(rng, transitions, length):
    path, thresholds = [0], np.cumsum(transitions, axis=1)
    for draw in rng.random(length - 1):
        path.append(int(thresholds[path[-1]].searchsorted(draw)))
    return np.array(path)


def sparse(matrix):
    rows, columns = np.nonzero(matrix)
    return {"rows": rows, "columns": columns, "values": matrix[rows, columns], "shape": list(matrix.shape)}
