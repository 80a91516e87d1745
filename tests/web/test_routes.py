"""The solving routes over real HTTP: array forms, batches, errors and the schema."""

import base64
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest

from app.operations.batch import solve_batch
from app.schemas.request import TEXTBOOK_MODEL, BatchRequest
from app.schemas.result import Result
from app.translation.results import dumps
from solvers.engine.questions import EXTRAS
from solvers.model.build import potentials
from solvers.strategies.registry import SOLVERS
from tests.model.test_uai import CLEAN
from tests.support.oracle import new_call

PICTURE = {"graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 2}}


def npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def strict(response):
    assert response.is_success, response.text
    return json.loads(response.content, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "dtype", ["<f8", ">f8", "<f4", ">f4", "<f2", "?", "u1", "i1", "<u2", ">i2", "<i4", "<u4", "<i8", "<u8"]
)
@pytest.mark.parametrize("scale", ["costs", "logits"])
def test_every_form_of_an_array_gives_one_result(http, dtype, scale):
    values = np.random.default_rng(0).integers(0, 9, (3, 5, 4)).astype(dtype)

    def answer(array, **parts):
        request = json.dumps({"model": PICTURE | {"unary": {scale: array}}, "solver": "hcf"})
        result = strict(http.post("/v1/solve", files={"request": request, **parts}))
        return result["labeling"], result["energy"]

    expected = answer(values.astype(float).tolist())
    for content in (npy(values), npy(np.asfortranarray(values))):
        assert answer({"npy": base64.b64encode(content).decode()}) == answer({"part": "u"}, u=content) == expected


def test_results_as_npy_and_infinity_as_text(http):
    body = '{"model": {"unary": {"costs": [[1, Infinity], ["inf", 2]]}}, "include": ["min_marginals"], "arrays": "%s"}'
    as_lists, as_npy = (strict(http.post("/v1/solve", content=body % form)) for form in ("json", "npy"))
    assert (as_lists["labeling"], as_lists["min_marginals"]) == ([0, 1], [[3, "inf"], ["inf", 3]])
    assert np.load(io.BytesIO(base64.b64decode(as_npy["min_marginals"]["npy"]))).tolist() == [[3, np.inf], [np.inf, 3]]


@pytest.mark.parametrize("solver", SOLVERS)
def test_results_follow_the_schema(http, solver):
    model = TEXTBOOK_MODEL | {"evidence": {"p": "on"}}
    include = sorted(SOLVERS[solver].provides & set(EXTRAS))
    result = strict(http.post("/v1/solve", json={"model": model, "solver": solver, "include": include}))
    assert Result.model_validate(result).model_dump(exclude_unset=True) == result


def test_a_gzipped_uai_file_alone_is_a_request(http):
    files = {"uai": gzip.compress(CLEAN.encode()), "evidence": b"1 0 1"}
    assert strict(http.post("/v1/solve", files=files))["labeling"] == [1, 2, 1]


def test_a_bad_item_spoils_no_other(http):
    shared = {
        "graph": {"type": "chain"},
        "pairwise": {"type": "potts", "weight": 5},
        "unary": {"costs": [[0, 1], [2, 0]]},
    }
    items = [
        {"model": {"evidence": {"1": 0}}},
        {"solvr": 1},
        7,
        {},
        {"model": {"unary": {"costs": [[3, 2, 1]]}}, "solver": "icm"},
    ]
    pinned, misspelt, number, plain, own = strict(
        http.post("/v1/batch", json={"model": shared, "solver": "dp", "items": items})
    )["results"]
    assert [(result["solver"], result["labeling"]) for result in (pinned, plain, own)] == [
        ("dp", [0, 0]),
        ("dp", [1, 1]),
        ("icm", [2]),
    ]
    assert (misspelt["error"]["pointer"], number["error"]["code"]) == ("/solvr", "invalid")


def test_a_batch_builds_its_shared_table_once(monkeypatch):
    built, build = [], potentials.shared_table
    monkeypatch.setattr(potentials, "shared_table", lambda *arguments: built.append(1) or build(*arguments))
    shared = {"graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": [[0, 1], [3, 0]]}}
    items = [{"model": {"unary": {"costs": [[1, 0]] * sites}}} for sites in (2, 3, 4)]
    request = BatchRequest.model_validate({"model": shared, "items": items, "solver": "icm"})
    results = json.loads(dumps(solve_batch(request, new_call())))
    assert ([len(result["labeling"]) for result in results], built) == ([2, 3, 4], [1])


def test_energy_and_inspection(http):
    assert strict(http.post("/v1/energy", json={"model": TEXTBOOK_MODEL, "labeling": ["on", 0, 0, "on"]})) == {
        "energy": 13
    }
    picture = PICTURE | {"unary": {"costs": np.zeros((40, 40, 3)).tolist()}}
    found = strict(http.post("/v1/inspect", json={"model": picture}))
    assert (found["sites"], found["edges"], found["graph"], found["forest"]) == (1600, 3120, "grid", False)
    reasons = {fit["name"]: fit["reason"] for fit in found["solvers"] if not fit["applies"]}
    assert {"dp", "graph_cut", "elimination"} <= reasons.keys() <= {"dp", "graph_cut", "elimination", "exact"}
    assert "width is at least 40" in reasons["elimination"]


@pytest.mark.parametrize(
    ("body", "status", "code", "pointer"),
    [
        (b"\x93{", 400, "malformed", None),
        ({"model": TEXTBOOK_MODEL, "solvr": "dp"}, 422, "invalid", "/solvr"),
        ({"model": TEXTBOOK_MODEL, "solver": "x" * 9999}, 422, "invalid", "/solver"),
        ({"model": TEXTBOOK_MODEL, "solver": {"name": "icm", "seed": 1}}, 422, "invalid", "/solver/seed"),
        ({"model": TEXTBOOK_MODEL, "solver": "icm", "include": ["marginals"]}, 422, "unsupported", "/include"),
        ({"model": {"unary": {"costs": [["x", 0]] * 9999}}}, 422, "invalid", "/model/unary/costs/0/0"),
        ({"model": {"sites": 10**9, "labels": 999}}, 413, "too_large", None),
    ],
)
def test_errors_are_short_problems(http, body, status, code, pointer):
    response = http.post("/v1/solve", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert (response.json()["code"], response.json().get("pointer"), len(response.content) < 500) == (
        code,
        pointer,
        True,
    )


def test_every_example_in_the_schema_runs(http):
    ran = 0
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        if "jobs" not in path and "{" not in path and "post" in operations:
            for example in operations["post"]["requestBody"]["content"]["application/json"]["examples"].values():
                assert "error" not in json.dumps(strict(http.post(path, json=example["value"])))
                ran += 1
    assert ran >= 6


def test_the_committed_schema_is_current(http):
    committed = json.loads((Path(__file__).parents[2] / "openapi" / "openapi.json").read_text("utf-8"))
    assert committed == http.get("/openapi.json").json(), "Run: uv run python -m app.web.openapi > openapi/openapi.json"


def test_the_catalogue_lists_every_solver_with_its_options(http):
    solvers = {entry["name"]: entry for entry in strict(http.get("/v1/solvers"))["solvers"]}
    assert (list(solvers), solvers["icm"]["options"]["schedule"]["enum"]) == (list(SOLVERS), ["serial", "coding"])
