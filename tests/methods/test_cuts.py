"""Minimum cuts and the solvers built on them."""

import itertools

import numpy as np
import pytest

from solvers.errors import Unsupported
from tests.support.oracle import Reference, check_claims, grid_edges, random_costs, random_model, solve, table_of


def test_submodular_tables_with_forbidden_entries():
    taken = 0
    for seed in range(150):
        model = random_model(seed, 8, most_labels=2, forbidden=0.12, whole=seed % 2, cliques=3)
        submodular = [
            (s, t) for s, t in model.factors if t[0, 0] + t[-1, -1] <= t[0, -1] + t[-1, 0] and np.isfinite(t).any()
        ]
        model = Reference([np.minimum(row, 9) if seed % 3 else row for row in model.unary], submodular, model.evidence)
        try:
            result = solve(model.request(), "graph_cut")
        except Unsupported:
            continue
        check_claims(result, model)
        taken += result["status"] == "optimal"
        assert result["status"] in ("optimal", "infeasible")
    assert taken > 40


def test_a_forbidden_diagonal_is_not_submodular():
    with pytest.raises(Unsupported, match="submodular"):
        solve(Reference([np.zeros(2)] * 2, [((0, 1), np.array([[np.inf, 0], [0, 0]]))]).request(), "graph_cut")


@pytest.mark.parametrize(
    ("shape", "connectivity"), [((4000, 3), 4), ((3, 3500), 8), ((1, 12000), 8), ((2, 2600, 2), 26)]
)
def test_large_cuts_equal_elimination(shape, connectivity):
    graph = {"type": "grid", "connectivity": connectivity}
    request = {
        "unary": {"costs": np.random.default_rng(0).random((*shape, 2))},
        "graph": graph,
        "pairwise": {"type": "potts", "weight": 0.2},
    }
    assert solve(request, "graph_cut")["energy"] == pytest.approx(solve(request, "elimination")["energy"], rel=1e-12)


def test_no_expansion_move_improves_the_result_on_a_metric():
    pairwise = {"type": "linear", "weight": 2, "cap": 2}
    for seed in range(10):
        unary = random_costs(np.random.default_rng(seed), (2, 4, 4))
        model = Reference(
            list(unary.reshape(8, 4)), [((a, b), table_of(pairwise, 4)) for a, b, _ in grid_edges((2, 4))]
        )
        result = solve({"unary": {"costs": unary}, "graph": {"type": "grid"}, "pairwise": pairwise}, "expansion")
        for label, takes in itertools.product(range(4), itertools.product((0, 1), repeat=8)):
            assert model.energy(np.where(takes, label, np.ravel(result["labeling"]))) >= result["energy"]


@pytest.mark.parametrize("solver", ["expansion", "tree_icm"])
def test_energy_never_rises_on_any_costs(solver):
    for seed in range(30):
        model = random_model(seed, 30, forbidden=0.02 * (seed % 2))
        energies = [float(row["energy"]) for row in solve(model.request(), solver)["trace"]]
        assert energies == sorted(energies, reverse=True)


@pytest.mark.parametrize("kind", ["linear", "quadratic"])
def test_convex_models_are_solved_by_jumps(kind, monkeypatch):
    monkeypatch.setattr("solvers.strategies.portfolio._may_be_narrow", lambda model: False)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        unary = {"observed": rng.random((3, 9)) * 17, "values": np.arange(18), "weights": rng.random((3, 9)) < 0.7}
        request = {
            "unary": unary,
            "graph": {"type": "grid"},
            "pairwise": {"type": kind, "weight": 0.9},
            "evidence": {"4": 3},
        }
        result = solve(request)
        assert (result["status"], result["trace"][-1]["method"]) == ("optimal", "jumps")
        assert result["energy"] == pytest.approx(solve(request, "elimination")["energy"])
