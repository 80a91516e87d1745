"""The shorter ways to state a model, each against the table or edge list that it stands for."""

import gzip
import lzma

import numpy as np
import pytest
from labelfield_client import Client
from scipy import sparse

from solvers.errors import Invalid, TooLarge
from tests.support.requests import ask, call_for, task_of

POTTS = {"type": "potts", "weight": 0.4}
GRID = {"graph": {"type": "grid"}, "pairwise": POTTS}
MASK = np.arange(12).reshape(3, 4) != 5
MASKED = GRID | {"graph": {"type": "grid", "mask": MASK}}


def built(model):
    return task_of(call_for({"model": model})).named.model


def assert_same_costs(model, table):
    first, second = built(model), built(model | {"unary": table})
    assert (first.shape, first.costs) == (second.shape, pytest.approx(second.costs, rel=1e-12))


def with_hole(values):
    return np.where(MASK.reshape(3, 4, *[1] * (values.ndim - 2)), values, np.nan)


def as_sparse(rows, columns, values, shape):
    return {"rows": np.array(rows), "columns": np.array(columns), "values": np.array(values), "shape": shape}


@pytest.mark.parametrize("scale", ["probs", "logits", "costs"])
def test_binary_is_the_second_label(scale):
    p = np.random.default_rng(0).random((3, 4))
    p[0, :2] = 0, 1
    both = {scale: np.stack([1 - p if scale == "probs" else 0 * p, p], -1)}
    p = with_hole(p)
    for unary in ({scale: p}, {scale: p[..., None]}, {scale: p[None], "label_axis": 0}):
        assert_same_costs(MASKED | {"unary": unary | {"binary": True}}, both)


def test_a_binary_picture_may_be_one_pixel_wide():
    assert built(GRID | {"unary": {"probs": np.full((3, 1), 0.2), "binary": True}}).shape == (3, 1)


@pytest.mark.parametrize("confidence", [0.7, 1])
def test_a_rough_labeling(confidence):
    rough = np.random.default_rng(1).integers(-1, 3, (3, 4))
    probs = np.where(rough[..., None] == np.arange(3), confidence, (1 - confidence) / 2)
    probs[rough < 0] = 1 / 3
    unary = {"labeling": with_hole(rough), "confidence": confidence}
    assert_same_costs(MASKED | {"labels": 3, "unary": unary}, {"probs": probs})


def test_a_rough_labeling_and_evidence_may_hold_names():
    model = {"labels": ["a", "b"], "unary": {"labeling": ["b", -1, "b"], "confidence": 0.9}, "evidence": [-1, "b", "a"]}
    assert ask(model)["labeling"] == [1, 1, 0]


def test_a_sigma_per_label():
    rng = np.random.default_rng(2)
    observed, values, sigma, weights = (
        rng.random((3, 4, 2)),
        rng.random((3, 2)),
        np.array([0.3, 1, 2]),
        rng.random((3, 4)),
    )
    costs = weights[..., None] * (((observed[:, :, None] - values) ** 2).sum(-1) / (2 * sigma**2) + 2 * np.log(sigma))
    unary = {"observed": with_hole(observed), "values": values, "sigma": sigma, "weights": with_hole(weights)}
    assert_same_costs(MASKED | {"unary": unary}, {"costs": costs})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_features_times_coefficients(dtype):
    rng = np.random.default_rng(3)
    features, coefficients = rng.integers(-2, 3, (3, 4, 5)), (4 * rng.normal(size=(5, 2))).astype(dtype)
    logits = features @ coefficients.astype(float)
    assert_same_costs(
        MASKED | {"unary": {"features": with_hole(features), "coefficients": coefficients}}, {"logits": logits}
    )
    rows, columns = np.nonzero(features[0])
    halves = as_sparse([*rows, *rows], [*columns, *columns], np.tile(features[0][rows, columns] / 2, 2), [4, 5])
    assert_same_costs({"unary": {"features": halves, "coefficients": coefficients}}, {"logits": logits[0]})


def test_evidence_as_an_array_is_not_read_outside_the_mask():
    costs, seeds = np.random.default_rng(4).random((3, 4, 3)), np.full((3, 4), -1)
    seeds[0, 1], seeds[2, 3], seeds[1, 1] = 2, 0, 99
    model = MASKED | {"unary": {"costs": costs}}
    assert (
        built(model | {"evidence": seeds}).costs.tolist()
        == built(model | {"evidence": {"1": 2, "11": 0}}).costs.tolist()
    )


def test_a_site_may_be_named_part():
    assert ask({"sites": ["part"], "labels": ["a", "b"], "evidence": {"part": "b"}})["assignment"] == {"part": "b"}


def test_an_adjacency_matrix_counts_each_pair_once():
    dense = np.array([[np.nan, 2, 0, 0], [-3, 0, 1, 0], [0, 1, 7, 0], [0.5, 0, 0, 0]])
    entries = as_sparse([0, 1, 1, 2, 3, 2, 2, 0], [1, 0, 0, 1, 0, 3, 3, 0], [2, -1.5, -1.5, 1, 0.5, 4, -4, 9], [4, 4])
    for matrix in (dense, entries):
        model = built({"sites": 4, "labels": 2, "graph": {"type": "adjacency", "matrix": matrix}, "pairwise": POTTS})
        ends, _, weights = model.edge_list()
        assert (ends.tolist(), weights.tolist()) == ([[0, 1], [0, 3], [1, 2]], [-3, 0.5, 1])


def test_the_client_sends_sparse_matrices_and_reads_members(server):
    features = sparse.csr_array(np.tile(np.eye(2), (50, 1)))
    unary = {"features": features, "coefficients": [[1, 0], [0, 1]]}
    model = {
        "unary": unary,
        "graph": {"type": "chain", "lengths": [40, 60]},
        "pairwise": {"type": "potts", "weight": 0},
    }
    with Client(server.url) as client:
        result = client.solve(model)
        assert (result.labeling.tolist(), result.energies.tolist()) == ([0, 1] * 50, [-40, -60])
        forbidden = client.solve({"stacked": True, "unary": {"probs": [[[0, 0]], [[0, 1]]]}})
        assert (forbidden.energy, forbidden.energies.tolist()) == (np.inf, [np.inf, 0])
        assert (forbidden.statuses, forbidden.labeling.tolist()) == (["infeasible", "optimal"], [[-1], [1]])


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_packed_uai_file(pack):
    packed = pack(b"MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 9 6")
    assert ask({"uai": packed, "evidence": pack(b"1 0 0")})["labeling"] == [0, 2]
    with pytest.raises(Invalid, match="broken"):
        ask({"uai": packed[:-9]})
    with pytest.raises(TooLarge):
        task_of(call_for({"model": {"uai": pack(b" " * 3_000_000)}}, memory=2_000_000))


def adjacency(matrix, pairwise=POTTS):
    return {"sites": 2, "labels": 2, "graph": {"type": "adjacency", "matrix": matrix}, "pairwise": pairwise}


@pytest.mark.parametrize(
    ("model", "pointer", "cause"),
    [
        ({"unary": {"probs": [0.5, 255], "binary": True}}, "/unary/probs", r"\[1\] is 255.*between 0 and 1"),
        ({"unary": {"probs": [[0.5, 0.5]], "binary": True, "label_axis": 1}}, "/unary/label_axis", "length 1"),
        ({"unary": {"labeling": [0], "confidence": 0.5}}, "/labels", "needs `labels`"),
        ({"labels": 2, "unary": {"labeling": [0]}}, "/unary", "needs `confidence`"),
        ({"labels": 2, "unary": {"labeling": [0, 255], "confidence": 0.5}}, "/unary/labeling", "0 to 1, or -1"),
        ({"unary": {"observed": [1], "values": [0, 1], "sigma": [1, 2, 3]}}, "/unary/sigma", "2 labels"),
        ({"unary": {"observed": [1], "values": [0, 1], "sigma": [1, 0]}}, "/unary/sigma", "between"),
        ({"unary": {"observed": [1], "values": [0, 1], "binary": True}}, "/unary/binary", "does not go"),
        ({"unary": {"features": [[1, 2]], "coefficients": [[1, 2]]}}, "/unary/coefficients", "2 × labels"),
        ({"unary": {"features": [[1]], "coefficients": np.float32([[1, np.inf]])}}, "/unary/coefficients", "inf"),
        ({"unary": {"costs": [[0, 1]]}, "evidence": [2]}, "/evidence", "0 to 1, or -1"),
        ({"unary": {"costs": [[0, 1]]}, "evidence": [0, 0]}, "/evidence", "shaped 1"),
        ({"unary": {"costs": [[0, 1]]}, "evidence": np.array([True])}, "/evidence", "boolean"),
        ({"unary": {"costs": [[0, 1]]}, "evidence": [False]}, "/evidence", "boolean"),
        (adjacency([[0, 1]]), "/graph/matrix", "2 × 2"),
        (adjacency([[0, 1], [-1, 0]]), "/graph/matrix", "only in sign"),
        (adjacency([[0, "inf"], [0, 0]]), "/graph/matrix", r"\[0, 1\] is inf"),
        (adjacency(np.eye(2), {"type": "table", "costs": [[0, 1], [2, 0]]}), "/pairwise/costs", "symmetric"),
        (adjacency(as_sparse([2], [0], [1], [2, 2])), "/graph/matrix/rows", "from 0 to 1"),
        (adjacency(as_sparse([0], [1], [1, 2], [2, 2])), "/graph/matrix", "one length"),
        (adjacency({"rows": [0], "columns": [1], "values": [1]}), "/graph/matrix", "`shape`"),
    ],
)
def test_a_wrong_form_is_refused_with_its_place_and_cause(model, pointer, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        ask(model)
    assert refusal.value.pointer == f"/model{pointer}"
