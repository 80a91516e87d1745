"""TRW-S in each of its layouts, on models large enough for lanes, parts and coarse levels."""

import numpy as np
import pytest

from solvers.algorithms.passing.coarse import warm_network
from solvers.algorithms.passing.grid import grid_network, suits_lanes
from solvers.algorithms.passing.network import site_network
from solvers.algorithms.passing.rows import row_network, suits_rows
from solvers.algorithms.passing.units import fits_shorts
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


def built(request):
    return task_for(request).named.model


def swept(network, passes):
    """The bounds of all passes but the first."""
    return [network.sweep(Run(), forward=step % 2 == 0, decode=True) for step in range(passes)][1:]


def check_against_float64(network):
    model, run, bounds = network.model, Run(), swept(network, 60)
    assert (np.diff(bounds) >= -2 * network.resolution).all()
    # The same messages in float64 must prove about the same bound, hold the same beliefs, and go on rising.
    sites = site_network(model, run, like=network)
    ours, theirs = (layout.beliefs(run).reshape(model.sites, -1) for layout in (network, sites))
    ours, theirs = (np.minimum(rows - rows.min(axis=1, keepdims=True), 1000) for rows in (ours, theirs))
    # At a border, a site in lanes splits its belief into as many shares as its whole node, which changes the belief's
    # scale. The small volume with 26 neighbours is mostly border.
    if len(model.offsets) < 13:
        assert np.median(abs(ours - theirs)) < 0.05
    ours, theirs = (rows / rows.max(axis=1, keepdims=True) for rows in (ours, theirs))
    assert np.median(abs(ours - theirs)) < 0.03
    refined = swept(sites, 4)[-1]
    assert bounds[-1] <= refined + 1e-3 * abs(refined)
    assert refined == pytest.approx(bounds[-1], rel=0.01)
    decoded = model.energy(network.labeling())
    network.polish(run)
    assert max(refined, bounds[-1]) <= model.energy(network.labeling()) <= decoded + 1e-5 * abs(decoded)
    assert decoded == pytest.approx(model.energy(sites.labeling()), rel=0.05)


@pytest.mark.parametrize("pairwise", POTENTIALS)
@pytest.mark.parametrize(("shape", "connectivity"), GRIDS)
def test_lanes_agree_with_single_sites(shape, connectivity, pairwise):
    model = built(grid_model(shape, connectivity, pairwise))
    assert suits_lanes(model)
    for narrow in {False, fits_shorts(model)}:
        check_against_float64(grid_network(model, Run(), narrow))


@pytest.mark.parametrize("labels", [3, 16, 21])
@pytest.mark.parametrize("kind", ["potts", "linear", "table"])
@pytest.mark.parametrize("masked", [False, True])
def test_rows_agree_with_single_sites(kind, labels, masked):
    table = {"costs": np.random.default_rng(1).normal(5, 0.3, (labels, labels)) - np.eye(labels)}
    request = grid_model((30, 40), 8, {"type": kind} | (table if kind == "table" else {"weight": 0.4}), labels)
    if masked:
        request["graph"]["mask"] = np.random.default_rng(0).random((30, 40)) < 0.6
    model = built(request if masked else as_edge_list(request))
    assert fits_shorts(model)
    check_against_float64(row_network(model, Run()))


@pytest.mark.parametrize("strength", [0.5, 20])
@pytest.mark.parametrize("scale", [1, 1e-7, 3e40])
def test_bound_from_narrow_messages_nears_the_cut_and_never_passes_it(scale, strength):
    request = grid_model((90, 100), 4, {"type": "potts", "weight": strength * scale}, labels=2)
    request["unary"]["costs"] *= scale
    request["graph"]["mask"] = np.random.default_rng(0).random((90, 100)) < 0.9
    model, optimum = built(request), solve(request, "graph_cut")["energy"]
    assert suits_rows(model)
    for network in (warm_network(model, Run(), narrow=True), row_network(model, Run())):
        assert (1 - 1e-3) * optimum <= max(swept(network, 400)) <= optimum


@pytest.mark.parametrize("huge", [1e9, 1e30, 1e50])
def test_huge_weights_and_costs_drown_nothing_in_float32(huge):
    rng = np.random.default_rng(0)
    costs, weights = rng.random((80, 90, 2)) * 3, [rng.random((79, 90)), rng.random((80, 89))]
    weights[0][::20, ::20] = weights[1][5::20, ::20] = huge
    costs[::20, ::20, 1] = huge**2
    request = {"unary": {"costs": costs}, "graph": {"type": "grid", "weights": weights}, "pairwise": {"type": "potts"}}
    model, optimum = built(request), solve(request, "graph_cut")["energy"]
    assert suits_lanes(model)
    assert (1 - 2e-3) * optimum <= max(swept(warm_network(model, Run(), narrow=False), 100)) <= optimum


@pytest.mark.parametrize("solver", ["trws", "auto"])
@pytest.mark.parametrize("never", [np.inf, 1e30])
def test_a_table_that_forbids_steps_gets_an_allowed_labeling_at_once(solver, never):
    costs, steps = np.random.default_rng(0).integers(0, 255, (64, 64, 32)), abs(np.subtract.outer(range(32), range(32)))
    pairwise = {"type": "table", "costs": np.where(steps > 1, never, steps)}
    request = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": pairwise, "evidence": {"700": 9}}
    assert suits_lanes(built(request))
    result = solve(request, solver, stop={"iterations": 6})
    assert max(abs(np.diff(result["labeling"], axis=axis)).max() for axis in (0, 1)) == 1
    assert 0.7 * result["energy"] < result["lower_bound"] <= result["energy"] < 0.8 * costs[..., 9].sum()


def test_messages_too_slow_for_the_time_limit_are_not_started():
    graph = {"type": "edges", "edges": [[1, 2], *([0, leaf] for leaf in range(1, 201))]}
    request = {"sites": 201, "labels": 20_000, "graph": graph, "pairwise": {"type": "linear", "weight": -1}}
    result = solve(request, "trws", stop={"seconds": 1})
    assert (result["stopped"], result["iterations"], result["status"]) == ("seconds", 0, "feasible")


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
