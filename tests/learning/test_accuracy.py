"""Fits for accuracy, judged by solving with what they return."""

import numpy as np
import pytest
from labelfield_client.fits import read_fit

from solvers.model.dense import term
from tests.support.fits import POTTS_GRID, WEIGHT, fit
from tests.support.oracle import solve


def discs(count, size=24):
    """A disc's truth, a noisy guess at it, and a picture that shows it faintly."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        truth = (np.hypot(*(np.indices((size, size)) - size / 2 - rng.normal(0, 2, (2, 1, 1)))) < size / 3).astype(int)
        yield (
            truth,
            {"logits": 2 * truth - 1 + rng.normal(0, 2, truth.shape), "binary": True},
            truth + rng.normal(0, 0.1, truth.shape),
        )


def share_right(found, shared, examples, solver="auto"):
    learned = read_fit(found, shared)
    labelings = [np.array(solve(learned.model_for(example["model"]), solver)["labeling"]) for example in examples]
    truths = np.array([example["truth"] for example in examples])
    return np.mean((labelings == truths)[truths >= 0])


@pytest.mark.parametrize("start", [0, 1e-5, 0.3, 1e4])
def test_a_weight_is_found_from_a_poor_start(start):
    examples = [{"model": {"unary": unary}, "truth": truth} for truth, unary, _ in discs(2)]
    examples[0]["truth"][:5] = -1
    shared = POTTS_GRID | {"pairwise": {"type": "potts", "weight": start}}
    found = fit(shared, [WEIGHT], examples, objective="accuracy", solver="graph_cut")
    assert found["stopped"] == "converged"
    assert found["objective"] == pytest.approx(share_right(found, shared, examples, "graph_cut"))
    swept = [found | {"parameters": {WEIGHT: weight}} for weight in np.geomspace(0.3, 5, 8)]
    assert found["objective"] >= max(share_right(other, shared, examples, "graph_cut") for other in swept) - 0.005
    assert (np.diff([row["objective"] for row in found["trace"]]) >= 0).all()


@pytest.mark.parametrize("brings", [{}, {"type": "grid"}])
def test_an_example_need_only_bring_its_contrast_image(brings):
    shared = POTTS_GRID | {"graph": {"type": "grid", "connectivity": 8, "contrast": {"sigma": 30}}}
    examples = [
        {"model": {"unary": unary, "graph": brings | {"contrast": {"image": image}}}, "truth": truth}
        for truth, unary, image in discs(2)
    ]
    found = fit(shared, [WEIGHT, "/graph/contrast/sigma"], examples, objective="accuracy")
    assert found["objective"] == pytest.approx(share_right(found, shared, examples))
    assert found["objective"] > 0.995


def test_dense_kernels_are_tuned_and_an_untouched_filter_is_built_once(monkeypatch):
    built, choose = [], term._filter_type

    class Counted(term.BlurFilter):
        def __init__(self, *arguments):
            built.append(self)
            super().__init__(*arguments)

    monkeypatch.setattr(term, "_filter_type", lambda space: choose(space) if space.sigmas else Counted)
    kernels = [{"weight": 0.1, "sigma_space": [50, 50], "sigma_image": 20}, {"weight": 0.1, "sigma_space": 1}]
    shared = {"graph": {"type": "grid"}, "dense": kernels}
    examples = [
        {"model": {"unary": unary, "dense": [{"image": image}]}, "truth": t} for t, unary, image in discs(2, 40)
    ]
    learn = ["/dense/0/weight", "/dense/0/sigma_image", "/dense/0/sigma_space/1", "/dense/1/weight"]
    found = fit(shared, learn, examples, objective="accuracy", stop={"iterations": 150})
    assert len(built) == 2
    assert found["objective"] == pytest.approx(share_right(found, shared, examples))
    assert found["objective"] > 0.99


def test_a_start_that_cannot_be_beaten_comes_back_as_it_is():
    model = {"graph": {"type": "chain"}, "unary": {"costs": [[0, 9], [0, 9], [9, 0]]}}
    model["pairwise"] = {"type": "table", "costs": [[0, 0.25], ["inf", 0]]}
    for truth in ([0, 0, 1], [0, 1, 1]):
        found = fit(model, ["/pairwise/costs/0/1"], [{"truth": truth}], objective="accuracy")
        assert found["parameters"] == {"/pairwise/costs/0/1": 0.25}


def test_trials_that_the_solver_cannot_take_are_passed_over():
    truth, unary, _ = next(discs(1))
    model = {"graph": {"type": "grid"}, "unary": unary, "pairwise": {"type": "table", "costs": [[0, 0.1], [0.1, 0]]}}
    found = fit(
        model,
        ["/pairwise/costs"],
        [{"truth": truth}],
        objective="accuracy",
        solver="graph_cut",
        stop={"iterations": 80},
    )
    assert found["objective"] > found["trace"][0]["objective"] + 0.1
