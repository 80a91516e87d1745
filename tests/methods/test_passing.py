"""TRW-S and belief propagation on grids large enough for lanes, parts and coarse levels."""

import numpy as np
import pytest

from solvers.algorithms.passing.grid import grid_network, suits_lanes
from solvers.algorithms.passing.network import site_network
from solvers.engine.run import Run
from tests.support.oracle import solve, task_for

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
