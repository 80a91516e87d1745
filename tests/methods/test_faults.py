"""Kinds of fault that users meet in other tools: truncated costs, overflow, transposed tables, dropped duplicates,
zero probabilities, underflow and deep recursion. Each has a small case, and a property that closes the whole kind.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from solvers.errors import Invalid, Unsupported
from solvers.strategies.registry import SOLVERS
from tests.support.oracle import Reference, check_claims, random_model, solve

CASES = json.loads(Path(__file__).with_name("faults.json").read_text())


def answers(request):
    """The result of each solver that takes the model."""
    for solver in SOLVERS:
        try:
            yield solver, solve(request, solver)
        except Unsupported:
            continue


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_with_every_solver(case):
    request, expected = case["model"], case["expect"]
    if "code" in expected:
        with pytest.raises(Invalid) as refusal:
            solve(request)
        assert refusal.value.pointer.startswith(("/model/factors/1", "/model/unary"))
        return
    model = Reference(
        [np.array(row, float) for row in request["unary"]["costs"]],
        [(tuple(factor["sites"]), np.array(factor["costs"], float)) for factor in request["factors"]],
        {int(site): label for site, label in request.get("evidence", {}).items()},
    )
    for solver, result in answers(request):
        check_claims(result, model, expected.get("energy", math.inf))
        assert solver != "auto" or result["status"] == expected["status"]


def renumbered(model, rng):
    place = rng.permutation(len(model.unary)).tolist()
    unary = [model.unary[site] for site in np.argsort(place)]
    factors = [(tuple(place[site] for site in sites), table) for sites, table in model.factors]
    return Reference(unary, factors, {place[site]: label for site, label in model.evidence.items()}), 1, 0


def reversed_edges(model, rng):
    return Reference(model.unary, [(sites[::-1], table.T) for sites, table in model.factors], model.evidence), 1, 0


def split_in_two(model, rng):
    return Reference(model.unary, [(sites, table / 2) for sites, table in model.factors] * 2, model.evidence), 1, 0


def affine(scale, shift):
    def change(model, rng):
        factors = [(sites, scale * table + shift) for sites, table in model.factors]
        changed = Reference([scale * row + shift for row in model.unary], factors, model.evidence)
        return changed, scale, shift * (len(model.unary) + len(factors))

    return change


CHANGES = {
    "renumbered": renumbered,
    "reversed": reversed_edges,
    "split": split_in_two,
    "tiny": affine(2.0**-200, 0),
    "huge": affine(2.0**300, 0),
    "a third": affine(1 / 3, 0),
    "shifted": affine(1, 3e9),
    "negative": affine(1, -900),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_form_keeps_every_exact_answer(change):
    for seed in range(12):
        model = random_model(
            seed, 7, order=2 + seed % 2, forest=seed % 3 == 0, forbidden=0.04, most_labels=2 + seed % 3
        )
        changed, scale, shift = CHANGES[change](model, np.random.default_rng(seed))
        optimum = scale * model.energies().min() + shift
        for solver, result in answers(changed.request()):
            check_claims(result, changed, optimum)
            if result["status"] == "optimal" or solver in ("auto", "exact", "elimination", "dp"):
                assert (math.inf if result["energy"] is None else result["energy"]) == pytest.approx(
                    optimum, rel=1e-14, abs=1e-14 * scale
                )


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e7, 0), (1, 1e4), (1, -37.5)])
def test_shifting_or_scaling_does_not_move_the_default_stop(scale, shift):
    rng = np.random.default_rng(0)
    costs = rng.random((150, 150, 12))

    def run(scale, shift):
        pairwise = {"type": "potts", "weight": 0.3 * scale}
        return solve(
            {"unary": {"costs": costs * scale + shift}, "graph": {"type": "grid"}, "pairwise": pairwise}, "trws"
        )

    plain, changed = run(1, 0), run(scale, shift)
    assert (plain["stopped"], plain["iterations"], plain["labeling"]) == (
        "converged",
        changed["iterations"],
        changed["labeling"],
    )


def test_costs_probabilities_and_logits_agree():
    rng = np.random.default_rng(0)
    unary, table = rng.random((6, 3)), np.where(np.eye(3), 0, rng.random((3, 3)))

    def result(scale, convert):
        pairwise = {"type": "table", scale: convert(table)}
        model = {
            "unary": {scale: convert(unary)},
            "graph": {"type": "chain"},
            "pairwise": pairwise,
            "evidence": {"2": 1},
        }
        return solve(model, include=["log_partition"])

    with np.errstate(divide="ignore"):
        results = [result("probs", np.array), result("logits", np.log), result("costs", lambda probs: -np.log(probs))]
    assert len({(tuple(found["labeling"]), found["energy"], found["log_partition"]) for found in results}) == 1


@pytest.mark.parametrize("solver", ["icm", "hcf", "local_hcf", "tree_icm", "expansion"])
def test_ties_that_differ_by_rounding_do_not_cycle(solver):
    rng = np.random.default_rng(0)
    unary = {
        "observed": rng.random((60, 60)) * 255,
        "values": np.linspace(0, 255, 48),
        "sigma": 18,
        "weights": rng.random((60, 60)) < 0.3,
    }
    model = {"unary": unary, "graph": {"type": "grid"}, "pairwise": {"type": "linear", "weight": 0.2, "cap": 20}}
    assert solve(model, solver, stop={"iterations": 20_000})["stopped"] == "converged"


def test_a_labeling_with_every_term_at_its_minimum_is_optimal():
    costs = np.random.default_rng(0).random((20, 20, 3)) * [0, 1, 1]
    result = solve(
        {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0}}, "trws"
    )
    assert (result["status"], result["lower_bound"]) == ("optimal", 0)
