"""What `dp` says beyond the labeling, against enumeration."""

import numpy as np
import pytest

from app.schemas.request import TEXTBOOK_MODEL
from solvers.errors import TooLarge, Unsupported
from tests.support.oracle import random_model, solve, table_of, task_for


def check_exact_extras(solver, model):
    energies = model.energies()
    result = solve(model.request(), solver, include=["min_marginals", "marginals", "log_partition"])
    log_z = np.logaddexp.reduce(-energies.ravel())
    assert float(result["log_partition"]) == pytest.approx(log_z)
    for site in range(energies.ndim):
        others = tuple(axis for axis in range(energies.ndim) if axis != site)
        assert np.array(result["min_marginals"][site], float) == pytest.approx(energies.min(others))
        if log_z > -np.inf:
            assert result["marginals"][site] == pytest.approx(np.exp(-energies - log_z).sum(others))


@pytest.mark.parametrize("order", [2, 4])
def test_marginals_and_partition_function(order):
    for seed in range(60):
        check_exact_extras("dp", random_model(seed, 7, forest=True, order=order, forbidden=0.08, whole=seed % 2))


@pytest.mark.parametrize("order", [2, 3])
def test_reparameterization_keeps_every_energy(order):
    for seed in range(30):
        model = random_model(seed, 5, forest=True, order=order, forbidden=0.05)
        result = solve(model.request(), "dp", include=["reparameterization", "min_marginals"])
        if result["status"] == "infeasible":
            continue
        changed = task_for(result["reparameterization"]).named.model
        for labeling, energy in np.ndenumerate(model.energies()):
            assert changed.energy(np.array(labeling, np.int32)) == pytest.approx(energy)
        for costs, marginals in zip(
            result["reparameterization"]["unary"]["costs"], result["min_marginals"], strict=True
        ):
            costs = np.array(costs, float)
            assert costs - costs.min() == pytest.approx(np.array(marginals, float) - result["energy"])


def test_messages_are_unnormalised_in_both_directions():
    messages = solve(TEXTBOOK_MODEL, "dp", include=["messages"])["messages"]
    assert messages == {"to_first": [[10, 11], [8, 9], [4, 4]], "to_second": [[3, 2], [6, 6], [9, 10]]}


@pytest.mark.parametrize("weight", [0.3, -0.01, 0])
@pytest.mark.parametrize(
    ("kind", "cap"),
    [("potts", None), ("linear", None), ("linear", 4.5), ("quadratic", None), ("quadratic", 30), ("quadratic", 900)],
)
def test_fast_messages_equal_their_tables(kind, cap, weight):
    rng = np.random.default_rng(5)
    named = {"type": kind, "weight": weight} | ({"cap": cap} if cap else {})
    unary = np.where(rng.random((12, 70)) < 0.3, np.inf, rng.random((12, 70)) * 200)
    fast, slow = (
        solve(
            {"unary": {"costs": unary}, "graph": {"type": "chain"}, "pairwise": pairwise},
            "dp",
            include=["messages", "marginals"],
        )
        for pairwise in (named, {"type": "table", "costs": [table_of(named, 70)] * 11})
    )
    assert fast["energy"] == pytest.approx(slow["energy"])
    assert np.allclose(fast["marginals"], slow["marginals"])
    assert np.allclose(fast["messages"]["to_second"], slow["messages"]["to_second"])


def test_a_huge_constant_at_one_site_costs_no_precision_elsewhere():
    model = {"graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    plain, shifted = (
        solve(model | {"unary": {"costs": [[0, 0.3], [0.2, 0], [shift, shift]]}}, "dp", include=["marginals"])
        for shift in (0, 1e30)
    )
    assert (plain["labeling"], plain["marginals"]) == (shifted["labeling"], shifted["marginals"])


def test_a_cycle_is_refused_with_a_solver_that_takes_it():
    model = {
        "sites": 3,
        "labels": 2,
        "graph": {"type": "edges", "edges": [[0, 1], [1, 2], [2, 0]]},
        "pairwise": {"type": "potts"},
    }
    with pytest.raises(Unsupported, match=r"cycle.*icm"):
        solve(model, "dp")


def test_a_large_reparameterization_points_to_messages():
    model = {"sites": 300, "labels": 100, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    with pytest.raises(TooLarge, match="messages"):
        solve(model, "dp", include=["reparameterization"])
