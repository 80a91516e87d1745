"""Requests with one value spoilt are answered or refused, and never break."""

import itertools
import json
import math

import pytest

from app.operations.fit import prepare_fit
from app.schemas.common import validated
from app.schemas.fit import FitRequest
from app.translation.results import dumps
from solvers.errors import Refusal
from tests.support.fits import COEFFICIENTS, POTTS_GRID, SIGMA, VALUES, WEIGHT
from tests.support.oracle import new_call

SPOILT = [None, 0, -1, 1e30, 1e300, "inf", "nan", "x", True, [], [[]], [0], [[0, 1]], [[[0]]], {}, {"part": "x"}]
PICTURE, TRUTH = [[0.1, 0.9], [0.4, 1.2]], [[0, 1], [-1, 1]]
TABLE = {"type": "table", "probs": [[0.9, 0.1], [0.3, 0.7]]}
SPARSE = {"rows": [0, 1, 2], "columns": [0, 1, 0], "values": [1, 1, 2], "shape": [3, 2]}
KERNEL = {"weight": 1, "sigma_space": [1, 2], "sigma_image": 1, "compatibility": [[0, 1], [1, 0]]}
REQUESTS = {
    "tagger": {
        "model": {"graph": {"type": "chain"}, "pairwise": TABLE, "unary": {"coefficients": [[0, 0], [0, 0]]}},
        "learn": [COEFFICIENTS, "/pairwise/probs"],
        "examples": [{"model": {"unary": {"features": SPARSE}, "graph": {"lengths": [2, 1]}}, "truth": [0, 1, -1]}],
    },
    "features": {
        "model": {"labels": 2, "graph": {"type": "chain", "weights": [2]}, "pairwise": {"type": "linear", "cap": 1}},
        "learn": [COEFFICIENTS, WEIGHT],
        "examples": [{"model": {"unary": {"features": [[1], [2]]}}, "truth": [0, 1]}],
    },
    "labelled": {
        "model": POTTS_GRID | {"unary": {"values": [0, 1], "sigma": [1, 1]}},
        "learn": [VALUES, SIGMA, WEIGHT],
        "examples": [{"model": {"unary": {"observed": PICTURE, "weights": PICTURE}}, "truth": TRUTH}],
    },
    "hidden": {
        "model": POTTS_GRID | {"labels": 2, "unary": {"observed": PICTURE, "values": [0, 1], "sigma": 1}},
        "learn": [VALUES, SIGMA, WEIGHT],
    },
    "hidden chain": {
        "model": {
            "graph": {"type": "chain"},
            "pairwise": TABLE,
            "unary": {"observed": [0, 3], "weights": [1, 1]},
        },
        "learn": [VALUES, SIGMA, "/pairwise/probs"],
    },
    "accuracy": {
        "model": {"graph": {"type": "grid", "contrast": {"sigma": 1}}, "pairwise": TABLE, "dense": [KERNEL]},
        "learn": ["/pairwise/probs", "/dense/0/sigma_space", "/dense/0/compatibility", "/graph/contrast/sigma"],
        "objective": "accuracy",
        "examples": [
            {
                "model": {
                    "unary": {"logits": PICTURE, "binary": True},
                    "graph": {"contrast": {"image": PICTURE}},
                    "dense": [{"image": PICTURE}],
                },
                "truth": [[1, 0], [0, 1]],
            }
        ],
    },
}


def spoilt(value):
    yield from SPOILT
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in spoilt(item))
    elif isinstance(value, list):
        yield from ([other, *value[1:]] for other in spoilt(value[0]))


@pytest.mark.parametrize("name", REQUESTS)
def test_a_spoilt_request_is_answered_or_refused(name):
    answered = 0
    for request in itertools.islice(spoilt(REQUESTS[name]), len(SPOILT), None):
        document = request | {"stop": {"iterations": 3}}
        try:
            result = json.loads(dumps(prepare_fit(validated(FitRequest, document), new_call(), 5, 5).result()))
        except Refusal:
            continue
        except Exception as error:
            error.add_note(json.dumps(document))
            raise
        answered += 1
        assert math.isfinite(result["objective"]), document
        assert "nan" not in json.dumps(result["parameters"]), document
    assert answered > 10
