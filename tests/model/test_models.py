"""Every way to state a model, against its energy written out by hand."""

import numpy as np
import pytest

from solvers.errors import Invalid, TooLarge
from solvers.kernels.terms import LINEAR, POTTS, QUADRATIC, TABLE
from tests.support.oracle import grid_edges, solve, table_of, task_for

CHAIN = {"unary": {"costs": [[0, 1], [1, 0], [0, 2]]}, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
GRID = CHAIN | {"unary": {"costs": np.zeros((2, 3, 2))}, "graph": {"type": "grid"}}


@pytest.mark.parametrize(
    ("shape", "connectivity"), [((4, 5), 4), ((4, 5), 8), ((3, 2, 4), 6), ((3, 2, 4), 26), ((1, 5), 8)]
)
@pytest.mark.parametrize("solver", ["icm", "auto"])
def test_a_networks_output_with_mask_spacing_and_contrast(shape, connectivity, solver):
    rng = np.random.default_rng(1)
    logits, image, mask = rng.normal(size=(3, *shape)), rng.random((*shape, 2)), rng.random(shape) < 0.8
    spacing = rng.random(len(shape)) + 0.5
    logits[:, ~mask] = image[~mask] = np.nan
    graph = {
        "type": "grid",
        "connectivity": connectivity,
        "mask": mask,
        "spacing": spacing,
        "contrast": {"image": image, "sigma": 0.4},
    }
    result = solve(
        {"unary": {"logits": logits, "label_axis": 0}, "graph": graph, "pairwise": {"type": "potts", "weight": 0.6}},
        solver,
    )
    assert (np.equal(result["labeling"], -1) == ~mask).all()
    x, colours = np.ravel(result["labeling"]), image.reshape(-1, 2)
    expected = -sum(logits.reshape(3, -1)[x[site], site] for site in np.flatnonzero(mask))
    for a, b, step in grid_edges(shape, connectivity in (8, 26)):
        if min(x[a], x[b]) >= 0 and x[a] != x[b]:
            expected += 0.6 * np.exp(-np.sum((colours[a] - colours[b]) ** 2) / 0.32) / np.linalg.norm(step * spacing)
    assert result["energy"] == pytest.approx(expected, rel=1e-12)


def test_observed_colours_with_a_hole():
    rng = np.random.default_rng(0)
    observed, values, weights = rng.random((2, 3, 3)), rng.random((4, 3)), np.array([[1, 0, 2], [1, 1, 0.5]])
    expected = weights[..., None] * ((observed[:, :, None] - values) ** 2).sum(-1) / 0.18
    observed[0, 1] = np.nan
    model = task_for({"unary": {"observed": observed, "values": values, "sigma": 0.3, "weights": weights}}).named.model
    assert (model.shape, model.costs) == ((2, 3), pytest.approx(expected.ravel()))


def test_names_stand_for_sites_and_labels_everywhere():
    model = {
        "sites": ["a", "b", "c"],
        "labels": [["x", "y"], 3, ["y", "x"]],
        "graph": {"type": "edges", "edges": [["c", 1]]},
        "pairwise": {"type": "table", "costs": [[[5, 5, 5], [3, 1, 2]]]},
        "factors": [{"sites": ["a", "c"], "costs": [[0, 9], [4, 0]]}, {"sites": [], "costs": 7}],
        "evidence": {"a": "y"},
    }
    result = solve(model, "icm", initial=["y", 0, "x"])
    assert (result["assignment"], result["energy"]) == ({"a": "y", "b": 1, "c": "x"}, 8)


def test_factors_add_to_a_grid():
    result = solve(GRID | {"factors": [{"sites": [5, 0], "costs": [[9, 0], [9, 9]]}, {"sites": [1], "logits": [0, 3]}]})
    assert (result["energy"], result["labeling"][0][:2], result["labeling"][1][2]) == (-1, [1, 1], 0)


@pytest.mark.parametrize(
    ("pairwise", "kind"),
    [
        ({"type": "potts", "weight": 3}, POTTS),
        ({"type": "linear", "cap": 2.5}, LINEAR),
        ({"type": "quadratic", "weight": 2}, QUADRATIC),
    ],
)
def test_a_written_out_potential_is_recognised_only_if_it_is_exact(pairwise, kind):
    def kind_of(table):
        model = CHAIN | {"unary": {"costs": np.zeros((3, 6))}, "pairwise": {"type": "table", "costs": table}}
        return task_for(model).named.model.terms.pairwise.kind

    table = table_of(pairwise, 6).astype(float)
    assert kind_of(table) == kind
    table[4, 2] += 1e-9
    assert kind_of(table) == TABLE


@pytest.mark.parametrize(
    ("model", "pointer", "cause"),
    [
        ({}, "/model", "unary"),
        ({"unary": {"costs": [0, 1]}}, "/model/unary/costs", "sites × labels"),
        ({"unary": {"costs": [[0, 1], [2]]}}, "/model/unary/costs", "differ in length"),
        ({"unary": {"costs": [[0, "-inf"]]}}, "/model/unary/costs", r"\[0, 1\] is -inf"),
        ({"unary": {"costs": [[0, 1e308]]}}, "/model/unary/costs", '"inf" to forbid'),
        ({"unary": {"logits": [[0, "inf"]]}}, "/model/unary/logits", "logit"),
        ({"unary": {"probs": [[0.5, -1]]}}, "/model/unary/probs", "not negative"),
        ({"unary": {"costs": [[0, "x"]]}}, "/model/unary/costs/0/1", "'x'"),
        ({"unary": {"costs": [[0]], "probs": [[1]]}}, "/model/unary", "exactly one"),
        ({"unary": {"costs": [[0]], "sigma": 1}}, "/model/unary", "observed"),
        ({"unary": {"costs": {"part": "u"}}}, "/model/unary/costs", "no part named 'u'"),
        (CHAIN | {"sites": 4}, "/model/sites", "4 sites"),
        (CHAIN | {"sites": ["a", "a", "b"]}, "/model/sites", "twice"),
        (CHAIN | {"labels": 3}, "/model/labels", "3 labels"),
        (CHAIN | {"labels": [2, 3, 2]}, "/model/labels/1", "Site 1"),
        (CHAIN | {"pairwise": None}, "/model", "go together"),
        (CHAIN | {"pairwise": {"type": "potts", "cap": 1}}, "/model/pairwise/cap", "not known"),
        (CHAIN | {"pairwise": {"type": "table", "costs": np.zeros((3, 3))}}, "/model/pairwise/costs", "2 × 2"),
        (
            CHAIN | {"pairwise": {"type": "table", "costs": np.zeros((3, 2, 2))}},
            "/model/pairwise/costs",
            "3 tables for 2",
        ),
        (CHAIN | {"graph": {"type": "chain", "weights": [1]}}, "/model/graph/weights", "2 edges"),
        (CHAIN | {"graph": {"type": "edges", "edges": [[1, 3]]}}, "/model/graph/edges", "from 0 to 2"),
        (CHAIN | {"graph": {"type": "edges", "edges": [[0, 1.5]]}}, "/model/graph/edges", "whole number"),
        (CHAIN | {"graph": {"type": "edges", "edges": [[1, 1]]}}, "/model/graph/edges/0", "itself"),
        (CHAIN | {"graph": {"type": "grid"}}, "/model/graph", "2 or 3 axes"),
        (CHAIN | {"evidence": {"3": 0}}, "/model/evidence/3", "index of a site"),
        (CHAIN | {"evidence": {"0": 2}}, "/model/evidence/0", "from 0 to 1"),
        (CHAIN | {"factors": [{"sites": [0, 1], "costs": [0, 1]}]}, "/model/factors/0/costs", "2 × 2"),
        (GRID | {"graph": {"type": "chain"}}, "/model/graph", "mean a grid"),
        (GRID | {"graph": {"type": "grid", "connectivity": 6}}, "/model/graph/connectivity", "4 or 8"),
        (
            GRID | {"graph": {"type": "grid", "weights": [np.ones((2, 2)), np.ones((1, 3))]}},
            "/model/graph/weights/0",
            "1 × 3",
        ),
        (GRID | {"graph": {"type": "grid", "mask": np.ones((3, 2))}}, "/model/graph/mask", "2 × 3"),
        (GRID | {"graph": {"type": "grid", "mask": np.eye(2, 3)}, "evidence": {"1": 0}}, "/model/evidence", "mask"),
        (
            CHAIN | {"graph": {"type": "chain", "weights": [1, -1]}, "pairwise": {"type": "table", "probs": np.eye(2)}},
            "/model/graph/weights",
            "negative weight",
        ),
    ],
)
def test_a_wrong_model_is_refused_with_its_place_and_cause(model, pointer, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        solve(model)
    assert refusal.value.pointer == pointer


@pytest.mark.parametrize(
    ("solver", "initial", "cause"),
    [
        ("hcf", [0, 0, 1], "icm"),
        ("icm", [0, 0], "shaped 3"),
        ("icm", [0, 2, 0], "0 to 1"),
        ("icm", [0, 0, 0], "evidence"),
    ],
)
def test_a_wrong_start_is_refused(solver, initial, cause):
    with pytest.raises(Invalid, match=cause):
        solve(CHAIN | {"evidence": {"2": 1}}, solver, initial=initial)


@pytest.mark.parametrize(
    "model", [{"sites": 10**10, "labels": 9}, {"sites": 10**8, "labels": 10**6}, {"labels": [2**40, 2]}]
)
def test_a_small_request_for_a_huge_model_is_refused(model):
    with pytest.raises(TooLarge):
        solve(model)


@pytest.mark.parametrize(
    "more",
    [
        {"graph": {"type": "grid", "mask": np.ones((4, 5))}},
        {"graph": {"type": "grid", "contrast": {"image": np.ones((4, 5, 3)), "sigma": 1}}},
        {"dense": [{"weight": 1, "sigma_space": 1, "image": np.ones((4, 5, 3)), "sigma_image": 1}]},
    ],
)
def test_channels_first_without_a_label_axis_is_told_of_it(more):
    model = {"unary": {"probs": np.ones((2, 4, 5))}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}}
    with pytest.raises(Invalid, match="set `label_axis`"):
        solve(model | more)


def test_the_name_of_a_uai_file_is_not_taken_for_its_text():
    with pytest.raises(Invalid, match="name of a file"):
        solve({"uai": "models/alarm.uai.gz"})
