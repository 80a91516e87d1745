"""TRW-S and belief propagation on grids large enough for lanes, parts and coarse levels."""

import numpy as np
import pytest

from solvers.algorithms.passing.grid import grid_network, suits_lanes
from solvers.algorithms.passing.network import site_network
from solvers.engine.run import Run
from tests.support.oracle import Reference, random_model, solve, task_for

POTENTIALS = [
    {"type": "potts", "weight": 1.3},
    {"type": "potts", "weight": -0.8},
    {"type": "linear", "weight": 0.7, "cap": 2.5},
    {"type": "linear", "weight": 0.4},
    {"type": "quadratic", "weight": 0.5, "cap": 6},
    {"type": "table", "costs": np.random.default_rng(0).normal(5, 0.4, (5, 5))},
]
GRIDS = [((23, 40), 4), ((40, 23), 8), ((7, 20, 6), 6), ((6, 6, 19), 26)]


def grid_model(shape, connectivity, pairwise, labels=5, seed=0):
    rng = np.random.default_rng(seed)
    graph = {"type": "grid", "connectivity": connectivity, "contrast": {"image": rng.random(shape), "sigma": 0.5}}
    return {"unary": {"costs": rng.random((*shape, labels)) * 6}, "graph": graph, "pairwise": pairwise}


def as_edge_list(request):
    model = task_for(request).named.model
    edges = model.edge_list()
    graph = {"type": "edges", "edges": edges.ends, "weights": edges.weights}
    return request | {"unary": {"costs": model.costs.reshape(model.sites, -1)}, "graph": graph}


@pytest.mark.parametrize("pairwise", POTENTIALS)
@pytest.mark.parametrize(("shape", "connectivity"), GRIDS)
def test_lanes_agree_with_single_sites(shape, connectivity, pairwise):
    model, run = task_for(grid_model(shape, connectivity, pairwise)).named.model, Run()
    assert suits_lanes(model)
    lanes = grid_network(model, run)
    bounds = [lanes.sweep(run, forward=step % 2 == 0) for step in range(60)][1:]
    assert (np.diff(bounds) >= -2 * lanes.slack).all()
    # The same messages in float64 must prove about the same bound, and go on rising.
    sites = site_network(model, run, like=lanes)
    refined = [sites.sweep(run, forward=step % 2 == 0, decode=True) for step in range(6)][-1]
    assert bounds[-1] <= refined + 1e-3 * abs(refined)
    assert refined == pytest.approx(bounds[-1], rel=0.01)
    assert max(refined, bounds[-1]) <= model.energy(sites.labeling())


@pytest.mark.parametrize("scale", [1, 1e-7, 3e40])
def test_bound_on_lanes_never_passes_the_cut(scale):
    for seed in range(4):
        request = grid_model((90, 100), 4, {"type": "potts", "weight": 2.5 * scale}, labels=2, seed=seed)
        request["unary"]["costs"] *= scale
        request["graph"]["mask"] = np.random.default_rng(seed).random((90, 100)) < 0.9
        optimum, result = solve(request, "graph_cut")["energy"], solve(request, "trws", stop={"gap": 0})
        bounds = [row["lower_bound"] for row in result["trace"][1:]]
        assert bounds == sorted(bounds)
        assert bounds[-1] <= optimum
        assert (result["status"], result["energy"]) == ("optimal", pytest.approx(optimum, rel=1e-7))


def test_messages_of_a_solved_grid_point_to_its_labeling():
    request = grid_model((20, 30), 4, {"type": "potts", "weight": 0.6})
    result = solve(request, "trws", include=["messages"])
    beliefs, ends = request["unary"]["costs"].reshape(600, 5).copy(), as_edge_list(request)["graph"]["edges"]
    np.add.at(beliefs, ends[:, 0], result["messages"]["to_first"])
    np.add.at(beliefs, ends[:, 1], result["messages"]["to_second"])
    assert (beliefs.argmin(axis=1) == np.ravel(result["labeling"])).mean() > 0.99


@pytest.mark.parametrize("pairwise", [*POTENTIALS[:5], {"type": "linear", "weight": 60, "cap": 3}])
@pytest.mark.parametrize(("shape", "connectivity"), GRIDS[:3])
def test_bp_on_lanes_agrees_with_bp_on_an_edge_list(shape, connectivity, pairwise):
    strong = pairwise["weight"] > 10
    request = grid_model(shape, connectivity, pairwise | {"weight": pairwise["weight"] / (1 if strong else 4)})
    request["unary"]["costs"] *= 1000 if strong else 1
    solver = {"name": "bp", "tolerance": 1e-4}
    grid, listed = (solve(form, solver, include=["marginals"]) for form in (request, as_edge_list(request)))
    assert grid["approximate"]
    errors = abs(np.reshape(grid["marginals"], (-1, 5)) - listed["marginals"])
    assert (np.quantile(errors, 0.95) if strong else errors.max()) < 1e-3


def test_bp_is_near_the_marginals_of_a_weakly_coupled_model():
    for seed in range(10):
        model = random_model(seed, 7, cliques=1.3, whole=False)
        model = Reference(model.unary, [(sites, table / 8) for sites, table in model.factors], model.evidence)
        mass = np.exp(-model.energies())
        for site, found in enumerate(solve(model.request(), "bp", include=["marginals"])["marginals"]):
            assert found == pytest.approx(
                np.moveaxis(mass, site, 0).reshape(len(found), -1).sum(1) / mass.sum(), abs=0.03
            )


def test_bp_is_exact_on_a_forest():
    request = random_model(2, 9, forest=True, order=3).request()
    result = solve(request, "bp", include=["marginals"])
    assert (result["marginals"], result["approximate"]) == (
        solve(request, "dp", include=["marginals"])["marginals"],
        False,
    )
