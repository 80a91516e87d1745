"""Solving a scattered edge list on a renumbered copy."""

import numpy as np
import pytest

from app.operations.memory import MemoryAccount
from solvers.algorithms import gathering
from solvers.engine import driver
from solvers.engine.run import Run
from solvers.methods import graph_cut
from solvers.methods.expansion import Expansion
from tests.support.oracle import Reference, check_claims, random_costs, solve, table_of, task_for


@pytest.fixture
def copies(monkeypatch):
    """Makes the smallest models count as scattered, and lists the copies that are made."""
    made, gathered = [], gathering._gathered
    monkeypatch.setattr(gathering, "_gathered", lambda *arguments: made.append(gathered(*arguments)) or made[-1])
    monkeypatch.setattr(gathering, "_FEWEST_SCATTERED", 0)
    monkeypatch.setattr(graph_cut, "_FEWEST_GATHERED_EDGES", 0)
    monkeypatch.setattr(graph_cut, "_MUCH_FLOW", 0)
    monkeypatch.setattr("solvers.strategies.portfolio._may_be_narrow", lambda model: False)
    return made


def scattered(seed, labels, pairwise, huge=()):
    """With repeated edges, lone sites and evidence. Returns the request and its reference."""
    rng, sites = np.random.default_rng(seed), 9
    edges = np.array([rng.choice(sites - 1, 2, replace=False) for _ in range(20)])
    unary, weights = random_costs(rng, (sites, labels)), rng.integers(0, 4, len(edges)).astype(float)
    for cost in huge:
        unary[rng.integers(1, sites), rng.integers(labels)] = cost
    if huge:
        weights[0] = 1e30
    evidence = {0: int(rng.integers(labels))}
    tables = [(tuple(ends), weight * table_of(pairwise, labels)) for ends, weight in zip(edges, weights, strict=True)]
    request = {
        "unary": {"costs": unary},
        "graph": {"type": "edges", "edges": edges, "weights": weights},
        "pairwise": pairwise,
        "evidence": {str(site): label for site, label in evidence.items()},
    }
    return request, Reference(list(unary), tables, evidence)


@pytest.mark.parametrize("huge", [(), (1e30, np.inf)])
@pytest.mark.parametrize(
    ("solver", "labels", "pairwise"),
    [
        ("graph_cut", 2, {"type": "potts", "weight": 2}),
        ("graph_cut", 2, {"type": "table", "costs": [[0, 5], [1, 0]]}),
        ("expansion", 3, {"type": "table", "costs": [[0, 5, 2], [1, 0, 4], [3, 2, 0]]}),
        ("auto", 3, {"type": "potts", "weight": 9}),
        ("exact", 3, {"type": "potts", "weight": 9}),
    ],
)
def test_results_are_for_the_model_as_it_was_sent(solver, labels, pairwise, huge, copies):
    for seed in range(12):
        request, reference = scattered(seed, labels, pairwise, huge)
        result = solve(request, solver)
        check_claims(result, reference)
        assert solver == "expansion" or huge or result["status"] == "optimal"
    assert huge or len(copies) >= 6


@pytest.mark.parametrize("solver", ["expansion", "auto"])
def test_an_initial_labeling_is_renumbered_too(solver, copies):
    request, reference = scattered(0, 3, {"type": "potts", "weight": 9})
    initial = np.array([reference.evidence[0], 2, 1, 0, 0, 1, 2, 2, 0])
    result = solve(request, solver, initial=initial, stop={"iterations": 1})
    assert copies
    assert result["trace"][0]["energy"] == reference.energy(initial)
    check_claims(result, reference)


def test_no_copy_is_made_without_the_memory_for_it(copies):
    model = task_for(scattered(0, 3, {"type": "potts", "weight": 9})[0]).named.model
    tight = driver.solve(model, Expansion(), Run(memory=MemoryAccount(Expansion().memory(model, Run()))))
    assert not copies
    assert tight.energy == driver.solve(model, Expansion(), Run()).energy
    assert copies


def test_neighbours_lie_close_in_the_copy():
    rng, sites = np.random.default_rng(0), np.arange(20_000)
    edges = rng.permutation(sites)[np.concatenate([np.c_[sites[:-step], sites[step:]] for step in (1, 2)])]
    request = {"sites": len(sites), "labels": 2, "graph": {"type": "edges", "edges": edges}}
    model = task_for(request | {"pairwise": {"type": "potts"}}).named.model
    assert gathering.is_scattered(model)
    assert np.array_equal(model.edge_list().ends, edges)
    copy, ranks = gathering._gathered(model, Run())
    assert sorted(copy.edge_list().ends.tolist()) == sorted(ranks[edges].tolist())
    assert np.ptp(copy.edge_list().ends, axis=1).max() < 10
