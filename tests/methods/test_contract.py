"""Every registered solver, on every potential and graph, against brute force."""

import numpy as np
import pytest

from solvers.errors import Unsupported
from solvers.model.kinds import FACTORS
from solvers.strategies.registry import SOLVERS
from tests.support.oracle import Reference, check_claims, grid_edges, random_costs, random_model, solve, table_of

EXACT = {"auto", "dp", "graph_cut", "elimination", "exact"}
LOCAL_MINIMA = {"icm", "hcf", "local_hcf", "tree_icm", "anneal"}
POTENTIALS = {
    "potts": lambda rng, labels: {"type": "potts", "weight": 2},
    "repelling potts": lambda rng, labels: {"type": "potts", "weight": -1.5},
    "linear": lambda rng, labels: {"type": "linear", "weight": 1.25},
    "capped linear": lambda rng, labels: {"type": "linear", "weight": 2, "cap": 1.5},
    "quadratic": lambda rng, labels: {"type": "quadratic"},
    "capped quadratic": lambda rng, labels: {"type": "quadratic", "weight": 2, "cap": 3},
    "repelling quadratic": lambda rng, labels: {"type": "quadratic", "weight": -1, "cap": 2},
    "table": lambda rng, labels: {"type": "table", "costs": random_costs(rng, (labels, labels))},
    "forbidding table": lambda rng, labels: {"type": "table", "costs": random_costs(rng, (labels, labels), 0.25)},
}


def chain(rng):
    weights = rng.integers(0, 4, 6)
    return (7,), {"type": "chain", "weights": weights}, [(site, site + 1, weights[site]) for site in range(6)]


def edge_list(rng, edges):
    weights = rng.integers(0, 4, len(edges)) / 2
    graph = {"type": "edges", "edges": edges, "weights": weights}
    return (7,), graph, [(*edge, weight) for edge, weight in zip(edges, weights, strict=True)]


def tree(rng):
    edges = [rng.permutation([site, rng.integers(site)]).tolist() for site in range(1, 7)]
    return edge_list(rng, [*edges, edges[2][::-1]])


def loopy(rng):
    return edge_list(rng, [rng.choice(7, 2, replace=False).tolist() for _ in range(13)])


def weighted_grid(rng):
    down, right = rng.integers(0, 3, (1, 4)), rng.integers(0, 3, (2, 3))
    edges = [(a, b, (down if step[0] else right)[divmod(a, 4)]) for a, b, step in grid_edges((2, 4))]
    return (2, 4), {"type": "grid", "weights": [down, right]}, edges


def grid(shape, connectivity):
    edges = [(a, b, 1 / np.linalg.norm(step)) for a, b, step in grid_edges(shape, connectivity in (8, 26))]
    return lambda rng: (shape, {"type": "grid", "connectivity": connectivity}, edges)


GRAPHS = {
    "chain": chain,
    "tree": tree,
    "loopy": loopy,
    "grid": weighted_grid,
    "8 neighbours": grid((3, 2), 8),
    "volume": grid((2, 2, 2), 6),
    "26 neighbours": grid((2, 2, 2), 26),
}


def check(solver, request, model):
    """Returns whether the solver took the model."""
    try:
        result = solve(request, solver)
    except Unsupported:
        return False
    check_claims(result, model)
    if solver in EXACT:
        assert result["status"] in ("optimal", "infeasible")
    if solver == "anneal" and not any(np.isinf(table).any() for _, table in model.factors):
        # On so few sites, and with no forbidden combination to wall it in, it ends at or next to the optimum.
        energies = model.energies()
        found = np.inf if result["energy"] is None else result["energy"]
        assert np.count_nonzero(energies < found - 1e-9) <= 3 + energies.size // 1000
    if solver in LOCAL_MINIMA and result["labeling"] is not None:
        x = np.ravel(result["labeling"]).tolist()
        assert all(model.stability(x, site) >= -1e-9 for site in range(len(x)))
    return True


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_potential_on_every_graph(solver):
    taken = 0
    for seed, (make_potential, make_graph) in enumerate((p, g) for p in POTENTIALS.values() for g in GRAPHS.values()):
        for labels in (2, 4):
            rng = np.random.default_rng([seed, labels])
            (shape, graph, edges), pairwise = make_graph(rng), make_potential(rng, labels)
            unary, table = random_costs(rng, (*shape, labels), 0.03, whole=seed % 2), table_of(pairwise, labels)
            factors = [((first, second), weight * table) for first, second, weight in edges if weight]
            request = {"unary": {"costs": unary}, "graph": graph, "pairwise": pairwise}
            taken += check(solver, request, Reference(list(unary.reshape(-1, labels)), factors))
    assert taken >= 30


@pytest.mark.parametrize("solver", SOLVERS)
def test_factors_with_mixed_label_counts_and_evidence(solver):
    for seed in range(96):
        order, forest, most_labels = 2 + seed % 2, seed % 3 == 0, 2 + seed % 5 // 2
        model = random_model(
            seed, 7, order=order, forest=forest, forbidden=0.05, whole=seed % 8 < 4, most_labels=most_labels
        )
        attracts = order == 2 and most_labels == 2
        if attracts:
            model.factors = [(sites, attracting(table)) for sites, table in model.factors]
        must_take = {"dp": forest, "graph_cut": attracts}.get(solver, order == 2 or FACTORS in SOLVERS[solver].takes)
        assert check(solver, model.request(), model) or not must_take, seed


def attracting(table):
    """Two labels that agree cost less together than two that differ."""
    return np.where(np.eye(*table.shape), np.minimum(table, 3), np.maximum(table, 3))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", [name for name in POTENTIALS if "table" not in name])
def test_named_potentials_with_mixed_label_counts(solver, kind):
    taken = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        (_, graph, edges), pairwise = (tree if seed % 2 else loopy)(rng), POTENTIALS[kind](rng, 5)
        unary, table = [random_costs(rng, count) for count in rng.integers(1, 6, 7)], table_of(pairwise, 5)
        factors = [((a, b), weight * table[: len(unary[a]), : len(unary[b])]) for a, b, weight in edges]
        request = {"labels": list(map(len, unary)), "unary": {"costs": unary}, "graph": graph, "pairwise": pairwise}
        taken += check(solver, request, Reference(unary, factors))
    assert taken or solver == "graph_cut"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("stop", [{"seconds": 0}, {"iterations": 0}, {"iterations": 1}, {"energy": 1e9}])
def test_any_stop_leaves_a_complete_labeling(solver, stop):
    rng = np.random.default_rng(1)
    unary, pairwise = rng.normal(size=(12, 2)), {"type": "potts", "weight": 0.7}
    model = Reference(list(unary), [((site, site + 1), table_of(pairwise, 2)) for site in range(11)])
    result = solve({"unary": {"costs": unary}, "graph": {"type": "chain"}, "pairwise": pairwise}, solver, stop=stop)
    assert result["labeling"] is not None
    check_claims(result, model)
