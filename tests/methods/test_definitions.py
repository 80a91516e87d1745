"""ICM, HCF and local HCF do exactly what their definitions say, ties included."""

from functools import partial

import numpy as np
import pytest

from tests.support import oracle
from tests.support.oracle import Reference, random_costs, random_model, solve

DEFINED = {
    "icm": ("icm", oracle.icm),
    "hcf": ("hcf", oracle.hcf),
    "local_hcf": ("local_hcf", partial(oracle.hcf, local=True)),
    "confidence": ({"name": "local_hcf", "confidence": 0.5}, partial(oracle.hcf, local=True, confidence=0.5)),
}


def check_defined(name, model):
    solver, definition = DEFINED[name]
    (labeling, iterations), result = definition(model), solve(model.request(), solver)
    energy = model.energy(labeling)
    assert (result["labeling"], result["iterations"]) == (labeling if energy < np.inf else None, iterations)
    assert [row["iteration"] for row in result["trace"]] == list(range(iterations + 1))
    assert float(result["trace"][-1]["energy"]) == energy


@pytest.mark.parametrize("name", DEFINED)
@pytest.mark.parametrize(("order", "forbidden"), [(2, 0), (4, 0), (3, 0.03)])
def test_follows_the_definition(name, order, forbidden):
    for seed in range(15):
        check_defined(name, random_model(seed, 12, order=order, forbidden=forbidden))


@pytest.mark.parametrize("name", DEFINED)
def test_hubs_follow_the_definition(name):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        scopes = [(0, site) if site % 3 else (site, 0, site - 1) for site in range(1, 45)]
        factors = [(scope, random_costs(rng, [3] * len(scope), 0.004)) for scope in scopes]
        check_defined(name, Reference(list(random_costs(rng, (45, 3))), factors))


@pytest.mark.parametrize("name", DEFINED)
def test_all_tied_costs(name):
    check_defined(name, Reference([np.zeros(3)] * 9, [((site, site + 1), np.zeros((3, 3))) for site in range(8)]))


def test_hcf_trace_counts_the_committed_terms():
    model = random_model(3, 12, order=3)
    x = [model.evidence.get(site) for site in range(12)]
    for row in solve(model.request(), "hcf")["trace"][1:]:
        assert row["stability"] == "-inf" or row["stability"] == model.stability(x, row["site"])
        x[row["site"]] = row["label"]
        terms = [((site,), costs) for site, costs in enumerate(model.unary)] + model.factors
        labels = [tuple(x[site] for site in sites) for sites, _ in terms]
        assert row["energy"] == sum(table[at] for (_, table), at in zip(terms, labels, strict=True) if None not in at)
        assert row["uncommitted"] == x.count(None)


def test_a_huge_cost_leaves_no_error_in_the_trace():
    table = np.array([[1e100, 0.25], [0.5, 1e100]])
    model = Reference([np.array([0, 1.0])] * 3, [((0, 1), table), ((1, 2), table)])
    assert [row["energy"] for row in solve(model.request(), "icm")["trace"]] == [2e100, 2.75, 2.75]


def test_coding_schedule_never_raises_the_energy():
    for seed in range(15):
        model = random_model(seed, 25, order=3)
        result = solve(model.request(), {"name": "icm", "schedule": "coding"})
        energies = [row["energy"] for row in result["trace"]]
        assert energies == sorted(energies, reverse=True)
        assert all(model.stability(result["labeling"], site) >= 0 for site in range(25))


@pytest.mark.parametrize("sites", [998, 999, 1000, 1001, 5000, 40_000])
def test_long_traces_are_thinned_evenly(sites):
    result = solve({"unary": {"costs": np.random.default_rng(0).random((sites, 2))}}, "hcf")
    iterations = [row["iteration"] for row in result["trace"]]
    assert (iterations[0], iterations[-1]) == (0, sites)
    assert len(set(np.diff(iterations[:-1]))) == 1
    assert len(iterations) == sites + 1 if sites < 1000 else 500 <= len(iterations) <= 1000
