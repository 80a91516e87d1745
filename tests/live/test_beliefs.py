"""A dense CRF keeps its filters and its marginals."""

import numpy as np
import pytest

from solvers.model.dense.lattice import LatticeFilter
from tests.live.support import Kept, stroke


@pytest.fixture
def kept():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=(4, 5)).repeat(12, 0).repeat(12, 1)
    image = 80 * np.eye(3)[truth] + rng.normal(0, 5, (*truth.shape, 3))
    costs = (rng.normal(0, 1, (*truth.shape, 3)) - np.eye(3)[truth]).astype(np.float32)
    dense = [{"weight": 2, "sigma_space": 2}, {"weight": 4, "sigma_space": 20, "image": image, "sigma_image": 12}]
    return Kept({"unary": {"costs": costs}, "graph": {"type": "grid"}, "dense": dense})


def test_a_stroke_goes_on_from_the_marginals_with_the_same_filters(kept, monkeypatch):
    rng = np.random.default_rng(1)
    assert (kept.labeling == kept.cold()["labeling"]).all()
    with monkeypatch.context() as patch:
        patch.delattr(LatticeFilter, "__init__")
        for label, sites in enumerate(np.split(rng.permutation(kept.labeling.size)[:90], 3)):
            result = kept.solve({"evidence": {"sites": sites, "labels": label}})
            assert (kept.labeling.flat[sites] == label).all()
            assert (result["solver"], result["approximate"]) == ("auto", True)
            assert result["iterations"] <= 3
        asked = kept.solve(include=["marginals"])
    cold = kept.cold(include=["marginals"])
    assert (asked["iterations"], asked["changed"]["sites"]) == (0, [])
    assert (kept.labeling == cold["labeling"]).mean() > 0.995
    assert np.abs(np.subtract(asked["marginals"], cold["marginals"])).mean() < 0.005
    assert asked["energy"] == result["energy"] == pytest.approx(cold["energy"], rel=0.01)


@pytest.mark.parametrize("as_rows", [False, True])
def test_a_stroke_that_is_taken_back_leaves_no_trace(kept, as_rows):
    before, sites = kept.labeling.copy(), stroke(np.random.default_rng(2), kept.shape, 12)
    rows = kept.model["unary"]["costs"].reshape(-1, 3)[sites]
    label = (kept.labeling.flat[sites[0]] + 1) % 3
    if as_rows:
        put, taken = ({"unary": {"sites": sites, "costs": costs}} for costs in (1e30 * (np.arange(3) != label), rows))
    else:
        put, taken = ({"evidence": {"sites": sites, "labels": held}} for held in (int(label), -1))
    kept.solve(put)
    assert (kept.labeling.flat[sites] == label).all()
    kept.solve(taken)
    assert (kept.labeling == before).all()


def test_a_new_table_gives_the_cold_answer_even_after_a_call_without_time(kept):
    costs = np.roll(kept.model["unary"]["costs"], 1, axis=-1)
    assert kept.solve({"unary": {"costs": costs}}, stop={"seconds": 0})["stopped"] == "seconds"
    result, cold = kept.solve(), kept.cold()
    assert (kept.labeling == cold["labeling"]).all()
    assert result["energy"] == pytest.approx(cold["energy"])
