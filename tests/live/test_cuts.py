"""A kept minimum cut stays the optimum, whatever is done to the model."""

import math

import numpy as np
import pytest

from solvers.algorithms.flows import FlowNetwork
from solvers.errors import Unsupported
from tests.live.support import Kept, random_changes, stroke
from tests.support import oracle


def two_labels(rng, graph, shape, whole):
    def draw(size):
        return rng.integers(-6, 7, size).astype(float) if whole else rng.normal(0, 2, size)

    model = {"unary": {"costs": draw((*shape, 2))}, "pairwise": {"type": "potts", "weight": 3 if whole else 1.7}}
    if graph in ("edges", "tables"):
        first = rng.integers(shape[0], size=3 * shape[0])
        ends = np.stack([first, (first + rng.integers(1, 6, len(first))) % shape[0]], axis=1)
        model["graph"] = {"type": "edges", "edges": ends, "weights": abs(draw(len(ends)))}
        if graph == "tables":
            rows_and_columns = draw((len(ends), 2, 1)) + draw((len(ends), 1, 2))
            model["pairwise"] = {"type": "table", "costs": rows_and_columns + 1 - np.eye(2)}
    elif graph == "contrast":
        model["graph"] = {"type": "grid", "connectivity": 8, "contrast": {"image": draw(shape), "sigma": 1}}
    else:
        model["graph"] = {"type": "grid", "mask": rng.random(shape) < 0.9} if graph == "masked" else {"type": "grid"}
    return model | ({"stacked": True} if graph == "stack" else {}), draw


def paid(model, labeling):
    """The unary costs of a labeling."""
    costs = np.take_along_axis(model["unary"]["costs"], np.maximum(labeling, 0)[..., None], -1)[..., 0]
    return costs[labeling >= 0].tolist()


def energy_without_unaries(model, labeling):
    pinned = model | {"unary": {"costs": np.zeros_like(model["unary"]["costs"])}, "evidence": labeling}
    return oracle.solve(pinned, "icm")["energy"]


@pytest.mark.parametrize(
    ("graph", "shape", "whole"),
    [
        ("grid", (14, 17), True),
        ("grid", (5, 6, 7), False),
        ("contrast", (15, 16), False),
        ("masked", (15, 16), True),
        ("stack", (3, 8, 9), True),
        ("edges", (150,), False),
        ("tables", (150,), True),
    ],
)
def test_long_sequences_of_changes_give_the_cold_answer(graph, shape, whole):
    rng = np.random.default_rng(len(graph) + len(shape))
    model, draw = two_labels(rng, graph, shape, whole)
    kept = Kept(model)
    for step in range(400):
        result = kept.solve(random_changes(rng, kept, draw))
        if step % 8:
            continue
        cold = kept.cold()
        assert result["status"] == cold["status"]
        if cold["status"] == "optimal":
            energy = math.fsum([*paid(kept.model, kept.labeling), energy_without_unaries(kept.model, kept.labeling)])
            assert result["lower_bound"] == result["energy"] == pytest.approx(energy, rel=1e-12)
            # Beside a huge energy, only an exact difference shows the ordinary costs.
            theirs = np.array(cold["labeling"])
            unary = math.fsum(paid(kept.model, kept.labeling) + [-cost for cost in paid(kept.model, theirs)])
            edges = energy_without_unaries(kept.model, kept.labeling) - energy_without_unaries(kept.model, theirs)
            assert abs(unary + edges) < 1e-9


def test_a_small_model_follows_brute_force():
    rng = np.random.default_rng(1)
    model, draw = two_labels(rng, "grid", (3, 4), whole=True)
    kept, edges = Kept(model), [(a, b) for a, b, _ in oracle.grid_edges((3, 4))]
    for _ in range(150):
        sites = stroke(rng, (3, 4), 2)
        rows = np.where(rng.random((len(sites), 2)) < 0.05, np.inf, draw((len(sites), 2)))
        pins = {"sites": stroke(rng, (3, 4), 2), "labels": int(rng.choice([-1, -1, 0, 1]))}
        result = kept.solve({"unary": {"sites": sites, "costs": rows}, "evidence": pins})
        evidence = {site: label for site, label in enumerate(kept.model["evidence"].ravel()) if label >= 0}
        factors = [(edge, 3 - 3 * np.eye(2)) for edge in edges]
        reference = oracle.Reference(list(kept.model["unary"]["costs"].reshape(-1, 2)), factors, evidence)
        optimum = reference.energies().min()
        if optimum == math.inf:
            assert (result["status"], result["changed"], result["energy"]) == ("infeasible", None, None)
            assert "no allowed label" in result["reason"]
        else:
            assert result["status"] == "optimal"
            assert result["energy"] == reference.energy(kept.labeling) == optimum


def test_huge_costs_that_have_gone_leave_no_trace_and_need_no_search_of_the_whole(monkeypatch):
    rng = np.random.default_rng(2)
    model, _ = two_labels(rng, "contrast", (60, 70), whole=False)
    kept, rows = Kept(model), model["unary"]["costs"].reshape(-1, 2)
    energy, labeling = kept.result["energy"], kept.labeling.copy()
    monkeypatch.delattr(FlowNetwork, "maximise")
    for huge in [1e30, -1e200, 1e9, 1e17] * 50:
        sites = stroke(rng, kept.shape, 12)
        assert kept.solve({"unary": {"sites": sites, "costs": rng.permutation([0, huge])}})["status"] == "optimal"
        kept.solve({"unary": {"sites": sites, "costs": rows[sites]}})
    assert kept.result["energy"] == energy
    assert (kept.labeling == labeling).all()


def test_huge_costs_that_cancel_leave_the_ordinary_energy():
    kept = Kept(two_labels(np.random.default_rng(3), "grid", (20, 20), whole=True)[0])
    sites = [0, 1, 200, 399]
    plain = kept.solve({"unary": {"sites": sites, "costs": np.zeros((4, 2))}})["energy"]
    rows = np.repeat([[1e30], [1e60], [-1e30], [-1e60]], 2, axis=1)
    assert kept.solve({"unary": {"sites": sites, "costs": rows}})["energy"] == plain


def test_a_call_that_runs_out_of_time_keeps_its_changes_and_claims_nothing():
    rng = np.random.default_rng(4)
    kept = Kept(two_labels(rng, "contrast", (120, 130), whole=False)[0], stop={"seconds": 0})
    for _ in range(4):
        sites = stroke(rng, kept.shape, 30)
        result = kept.solve({"evidence": {"sites": sites, "labels": 1}}, stop={"seconds": 0})
        assert (result["status"], result["stopped"]) == ("feasible", "seconds")
        assert (kept.labeling.flat[sites] == 1).all()
        assert kept.solve()["status"] == "optimal"
        assert (kept.labeling == kept.cold()["labeling"]).all()


def test_a_weight_that_a_cut_cannot_take_is_refused_by_graph_cut_and_solved_by_auto():
    model, _ = two_labels(np.random.default_rng(5), "grid", (5, 6), whole=True)
    changes = {"pairwise": {"weight": -2}, "evidence": {"sites": [3], "labels": [1]}}
    kept = Kept(model, solver="graph_cut")
    before = kept.result["energy"]
    with pytest.raises(Unsupported, match="submodular"):
        kept.solve(changes)
    assert kept.solve()["energy"] == before
    kept = Kept(model)
    for step in (changes, {"pairwise": {"weight": 1e30}}, {"pairwise": {"weight": 0}}, {"pairwise": {"weight": 2}}):
        assert kept.solve(step)["energy"] == kept.cold()["energy"]
        assert kept.result["status"] == "optimal"


def test_questions_between_strokes_are_answered_for_the_changed_model():
    rng = np.random.default_rng(6)
    kept = Kept(two_labels(rng, "grid", (5, 6), whole=False)[0])
    for include in [["marginals"], None, None] * 5:
        result = kept.solve(
            {"evidence": {"sites": stroke(rng, (5, 6), 2), "labels": int(rng.integers(2))}}, include=include
        )
        cold = kept.cold(include=include)
        assert (kept.labeling == cold["labeling"]).all()
        assert np.allclose(result.get("marginals", 0), cold.get("marginals", 0))
