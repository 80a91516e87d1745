"""Inputs that look fine and would be read as something else: each is read as meant, or refused with its cure."""

import json

import numpy as np
import pytest

from app.translation.arrays import json_array, npy_array, number
from app.translation.results import dumps
from solvers.errors import Invalid
from tests.support.requests import ask, call_for, task_of

POTTS = {"type": "potts", "weight": 0.5}
GRID = {"graph": {"type": "grid"}, "pairwise": POTTS}
SIGMOID = np.array([[0.9, 0.8, 0.1], [0.9, 0.4, 0.2]])
PICTURES = np.array([[[[2.0, 2.0]], [[0.0, 0.0]]], [[[0.0, 0.0]], [[0.3, 0.3]]]])
NO_DATA = np.where([[[1], [1], [1]], [[1], [0], [1]]], np.stack([1 - SIGMOID, SIGMOID], -1), np.nan)
THREE = {"unary": {"costs": np.zeros((3, 2))}, "pairwise": POTTS}
UAI = "MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 9 6"
BAYES = "BAYES\n2\n2 2\n2\n1 0\n2 0 1\n\n2\n0.6 0.4\n4\n"


@pytest.mark.parametrize(
    ("model", "pointer", "cure"),
    [
        (GRID | {"unary": {"probs": SIGMOID[..., None]}}, "/unary/probs", "`binary: true`"),
        (GRID | {"unary": {"probs": SIGMOID[None], "label_axis": 0}}, "/unary/probs", "`binary: true`"),
        (GRID | {"unary": {"probs": SIGMOID[..., None]}, "labels": 2}, "/labels", "`binary: true`"),
        (GRID | {"unary": {"probs": SIGMOID}}, "/graph", "`binary: true`"),
        (GRID | {"unary": {"logits": PICTURES, "label_axis": 1}}, "/stacked", "`stacked: true`"),
        (
            GRID | {"unary": {"logits": PICTURES[:, :1], "label_axis": -3, "binary": True}},
            "/stacked",
            "`stacked: true`",
        ),
        (GRID | {"unary": {"logits": np.zeros((2, 2, 2, 2, 2))}}, "/graph", "`stacked: true`"),
        (GRID | {"unary": {"logits": np.zeros((2, 4, 2))}, "graph": {"type": "chain"}}, "/graph", "`lengths`"),
        (GRID | {"unary": {"probs": NO_DATA}}, "/unary/probs", "`mask`"),
        ({"uai": BAYES + "0.1 0.3 0.9 0.7"}, "/uai", "Line 10.*sums to 1.*pgmpy"),
        ({"uai": "BAYES 2 2 3 2 1 0 2 0 1 2 .6 .4 6 .33 .5 .33 .25 .33 .25"}, "/uai", "pgmpy"),
        ({"uai": "queens 4 4 6 7"}, "/uai", "Only the UAI format.*WCSP, BIF and Ergo"),
        ({"sites": ["a"], "labels": 2, "evidence": {"a": True}}, "/evidence/a", "a number or a name"),
        ({"unary": THREE["unary"], "labels": [1, 2]}, "/labels", "Names are strings"),
        ({"unary": THREE["unary"], "labels": [0, 1]}, "/labels", "Names are strings"),
        (THREE | {"graph": {"type": "edges", "edges": (np.arange(2), np.ones(2))}}, "/graph/edges", "column_stack"),
        (THREE | {"graph": {"type": "edges", "edges": [[0, 1, 2], [1, 2, 0]]}}, "/graph/edges", "Transpose"),
        (THREE | {"graph": {"type": "edges", "edges": [], "weight": 1}}, "/graph/weight", "not known"),
    ],
)
def test_a_doubtful_model_is_refused_with_its_cure(model, pointer, cure):
    with pytest.raises(Invalid, match=cure) as refusal:
        ask(model)
    assert refusal.value.pointer == f"/model{pointer}"


def test_the_cures_work():
    assert ask(GRID | {"unary": {"probs": SIGMOID, "binary": True}})["labeling"] == [[1, 1, 0], [1, 1, 0]]
    assert ask(GRID | {"unary": {"probs": SIGMOID[..., None]}, "labels": 1})["labeling"] == [[0] * 3] * 2
    pictures = GRID | {"unary": {"logits": PICTURES, "label_axis": 1}}
    assert ask(pictures | {"stacked": True})["labeling"] == [[[0, 0]], [[1, 1]]]
    assert ask(pictures | {"stacked": False})["labeling"] == [[[0, 0]], [[0, 0]]]
    assert ask(GRID | {"unary": {"logits": PICTURES[:1], "label_axis": 1}})["labeling"] == [[[0, 0]]]


@pytest.mark.parametrize("table", ["0.1 0.9 0.3 0.7", "0.2 0.8 0.8 0.2", "1 5 2 3", "0.33 0.66 0.3 0.7"])
def test_a_bayes_file_that_is_not_transposed_is_taken_as_it_stands(table):
    joint = np.array([[0.6], [0.4]]) * np.array(table.split(), float).reshape(2, 2)
    assert ask({"uai": BAYES + table})["energy"] == pytest.approx(-np.log(joint.max()))


@pytest.mark.parametrize("graph", [{"type": "chain"}, {"type": "edges", "edges": [[1, 0]]}])
@pytest.mark.parametrize(
    ("labels", "energy"),
    [
        ([["v1", "v3"], ["v2", "v3"]], 0.9),
        ([["a", "b"], ["b", "a"]], 0.5),
        ([["a", "b"], ["a", "b"]], 0.2),
        ([["a", "b"], ["c", "d"]], 0.2),
        ([["a", "b"], 2], 0.2),
    ],
)
def test_potts_compares_names_where_different_lists_share_one(graph, labels, energy):
    unary = {"costs": [[0.1, 0.5], [0.1, 0.4]]}
    result = ask({"unary": unary, "labels": labels, "graph": graph, "pairwise": {"type": "potts"}})
    assert result["energy"] == pytest.approx(energy)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("weight", "energy"), [(None, 5), (1e-50, 5), (1e-320, 5), (0, 0)])
def test_an_edge_that_forbids_still_does_when_its_weight_underflows(dtype, weight, energy):
    graph = {"type": "grid", "contrast": {"image": np.array([[0, 255]], dtype), "sigma": 5}, "spacing": [1, 1e50]}
    if weight is not None:
        graph["weights"] = [[], [[weight]]]
    pairwise = {"type": "table", "costs": [[0, "inf"], ["inf", 0]]}
    assert ask({"unary": {"costs": [[[0, 5], [5, 0]]]}, "graph": graph, "pairwise": pairwise})["energy"] == energy


def test_the_weights_of_masked_edges_are_not_read():
    weights = [np.array([[1, np.nan, 1]]), np.array([[1, 1], [np.nan, np.nan]])]
    graph = {"type": "grid", "mask": ~np.isnan(NO_DATA[..., 0]), "weights": weights}
    assert ask({"unary": {"probs": NO_DATA}, "graph": graph, "pairwise": POTTS})["labeling"] == [[1, 1, 0], [1, -1, 0]]


def test_a_part_that_nothing_refers_to_is_refused_unless_it_is_empty():
    document = {"model": {"uai": {"part": "uai"}}}
    with pytest.raises(Invalid, match="Nothing refers to the part 'evidence'"):
        task_of(call_for(document, uai=UAI.encode(), evidence=b"1 0 0"))
    with pytest.raises(Invalid, match=r"'UAI'.*no part named 'uai'"):
        task_of(call_for(document, UAI=UAI.encode()))
    assert task_of(call_for(document, uai=UAI.encode(), evidence=b"")).result()["status"] == "optimal"


def test_infinities_keep_their_sign_and_a_nan_is_never_written():
    assert json.loads(dumps(json_array(np.array([[np.inf, 1], [-np.inf, np.inf]])))) == [["inf", 1], ["-inf", "inf"]]
    for write in (json_array, npy_array, lambda values: number(values[1])):
        with pytest.raises(FloatingPointError):
            write(np.array([np.inf, np.nan]))
