"""Many labels: a bound that is mended in windows stays a bound, and the labeling stays as good as a cold solve's."""

import math

import numpy as np
import pytest

from solvers.live import mending, passing
from solvers.live.passing import KeptMessages
from tests.live.support import Kept, random_changes, stroke
from tests.support import oracle
from tests.support.requests import ask

POTENTIALS = {
    "potts": {"type": "potts", "weight": 1.3},
    "linear": {"type": "linear", "weight": 0.7, "cap": 2},
    "quadratic": {"type": "quadratic", "weight": 0.4, "cap": 5},
    "repelling": {"type": "potts", "weight": -0.6},
    "table": {"type": "table", "costs": np.array([[0, 1, 2, -1], [2, 0.5, 1, 1], [0, 3, 0, 1], [1, 1, 2, 0]])},
}


@pytest.fixture
def mended(monkeypatch):
    """Lets windows work on models that are small enough to be solved exactly, and lists what they have mended."""
    found, mend = [], mending.Mender.mend
    monkeypatch.setattr(passing, "FEWEST_SITES", 0)
    monkeypatch.setattr(mending, "_MOST_VISITS", 20)
    monkeypatch.setattr(mending.Mender, "mend", lambda *args, **more: found.append(mend(*args, **more)) or found[-1])
    return found


def exact_energy(model, labeling):
    costs = np.take_along_axis(model["unary"]["costs"], np.maximum(labeling, 0)[..., None], -1)[labeling >= 0]
    edges = model | {"unary": {"costs": np.zeros_like(model["unary"]["costs"])}, "evidence": labeling}
    return math.fsum([*costs.ravel(), ask(edges, solver="icm")["energy"]])


@pytest.mark.parametrize("potential", POTENTIALS)
@pytest.mark.parametrize("graph", ["grid", "masked", "edges"])
def test_bounds_and_energies_stay_true_over_long_sequences(mended, graph, potential):
    rng = np.random.default_rng(len(graph) + len(potential))
    shape = (160,) if graph == "edges" else (40, 4)
    model = {"unary": {"costs": rng.normal(0, 1, (*shape, 4))}, "pairwise": dict(POTENTIALS[potential])}
    if graph == "edges":
        ends = rng.permuted([(site, site + step) for site in range(157) for step in (1, 3)], axis=1)
        model["graph"] = {"type": "edges", "edges": ends, "weights": rng.random(len(ends)) * 2}
    else:
        model["graph"] = {"type": "grid", "mask": rng.random(shape) < 0.9} if graph == "masked" else {"type": "grid"}
    kept = Kept(model, solver="trws")
    for step in range(70):
        changes = random_changes(rng, kept, lambda size: rng.normal(0, 1, size), longest=2)
        result = kept.solve(changes, stop={"absolute_gap": 20, "iterations": 20})
        if step % 2 or result["status"] == "infeasible":
            continue
        best = kept.cold(solver="elimination")
        assert result["energy"] == pytest.approx(exact_energy(kept.model, kept.labeling), rel=1e-12)
        assert result["lower_bound"] is None or result["lower_bound"] <= best["energy"] + 1e-12 * abs(best["energy"])
        assert result["status"] == "feasible" or result["energy"] == pytest.approx(best["energy"], rel=1e-7)
        pinned = (kept.model.get("evidence", -1) >= 0) & (kept.labeling >= 0)
        assert (kept.labeling == kept.model.get("evidence", -1))[pinned].all()
    assert sum(outcome is not None for outcome in mended) > 25


def picture(rng, labels=5, size=90):
    truth = rng.integers(labels, size=(6, 6)).repeat(size // 6, 0).repeat(size // 6, 1)
    costs = np.abs(truth[..., None] + rng.normal(0, 1, (size, size, 1)) - np.arange(labels)).astype(np.float32)
    return {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 1.5}}


@pytest.mark.parametrize("stop", [None, {"gap": 0.003}])
def test_strokes_are_mended_in_windows_as_well_as_a_cold_solve_would(monkeypatch, stop):
    rng = np.random.default_rng(1)
    kept = Kept(picture(rng), stop=stop)
    monkeypatch.delattr(KeptMessages, "_lay_out")
    for step in range(12):
        sites, label = stroke(rng, kept.shape), int(rng.integers(5))
        as_rows = {"unary": {"sites": sites, "costs": np.where(np.arange(5) == label, 0.1, 1e30)}}
        result = kept.solve(as_rows if step % 2 else {"evidence": {"sites": sites, "labels": label}}, stop=stop)
        assert (kept.labeling.flat[sites] == label).all()
        assert result["stopped"] == ("gap" if stop else "converged")
    cold = kept.cold(stop=stop)
    assert result["lower_bound"] <= cold["energy"]
    assert cold["lower_bound"] <= result["energy"] <= 1.001 * cold["energy"]
    assert result["lower_bound"] >= 0.997 * result["energy"]


def test_a_call_without_changes_goes_on_only_if_it_asks_for_more():
    kept = Kept(picture(np.random.default_rng(2)), solver="trws", stop={"iterations": 1})
    first = kept.result
    assert kept.solve(stop={"gap": 0.5})["iterations"] == 0
    assert kept.result["energy"] == first["energy"]
    assert kept.solve(stop={"gap": 1e-4})["lower_bound"] >= (1 - 1e-4) * kept.result["energy"] > first["lower_bound"]


def test_a_new_table_or_weight_goes_on_from_the_messages():
    rng = np.random.default_rng(3)
    options = {"stop": {"gap": 1e-4}}
    kept = Kept(picture(rng), solver="trws", **options)
    noisier = kept.model["unary"]["costs"] + rng.normal(0, 0.01, (90, 90, 5))
    for changes in ({"unary": {"costs": noisier}}, {"pairwise": {"weight": 1.52}}):
        warm, cold = kept.solve(changes, **options), kept.cold(solver="trws", **options)
        assert warm["iterations"] < cold["iterations"]
        assert warm["lower_bound"] <= cold["energy"] == pytest.approx(warm["energy"], rel=1e-4)


def test_a_site_that_allows_nothing_makes_the_model_infeasible_until_it_is_mended():
    kept = Kept(picture(np.random.default_rng(4)))
    energy, row = kept.result["energy"], kept.model["unary"]["costs"][0, 7].copy()
    assert kept.solve({"unary": {"sites": [7], "costs": np.full(5, np.inf)}})["status"] == "infeasible"
    assert kept.solve({"unary": {"sites": [7], "costs": row}})["energy"] == pytest.approx(energy, rel=1e-3)


def test_a_stroke_is_kept_when_the_time_runs_out_or_a_question_comes_between():
    rng = np.random.default_rng(5)
    kept = Kept(picture(rng))
    for options in (
        {"stop": {"seconds": 0}},
        {"stop": {"iterations": 0}},
        {"include": ["min_marginals"], "approximate": True},
    ):
        sites = stroke(rng, kept.shape)
        for changes, more in (({"evidence": {"sites": sites, "labels": 2}}, options), (None, {})):
            result = kept.solve(changes, **more)
            assert (kept.labeling.flat[sites] == 2).all()
            assert result["energy"] == pytest.approx(exact_energy(kept.model, kept.labeling), rel=1e-12)
    assert result["energy"] <= 1.001 * oracle.solve(kept.model)["energy"]
