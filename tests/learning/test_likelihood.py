"""Fits to labelled examples by likelihood, against brute force and finite differences."""

import itertools

import numpy as np
import pytest
from scipy import optimize
from scipy.special import logsumexp

from solvers.learning import expectations
from solvers.runtime import parallel
from tests.support.fits import COEFFICIENTS, POTTS_GRID, SIGMA, VALUES, WEIGHT, fit, fit_task, potts_sample, sparse
from tests.support.oracle import Reference, grid_edges, solve, table_of

LABELS, SITES = 3, 6
TABLE = "/pairwise/costs"
# Each graph as a request has it, the shape of its sites, and its edges with their weights.
CHAIN = [(site, site + 1, 1.0) for site in range(SITES - 1)]
TREE = [(4, 0, 0.5), (4, 2, 2.0), (1, 4, 1.0), (3, 5, 1.5), (5, 3, 0.25)]
GRAPHS = {
    "chain": ({"type": "chain"}, (SITES,), CHAIN),
    "sequences": ({"type": "chain", "lengths": [2, 1, 3]}, (SITES,), [CHAIN[0], *CHAIN[3:]]),
    "tree": ({"type": "edges", "edges": [[*e[:2]] for e in TREE], "weights": [e[2] for e in TREE]}, (SITES,), TREE),
    "grid": ({"type": "grid"}, (2, 3), [(first, second, 1.0) for first, second, _ in grid_edges((2, 3))]),
}
FORESTS = ["chain", "sequences", "tree"]


@pytest.fixture(params=["float64", "float32"])
def precision(request, monkeypatch):
    """Large chains and all large pseudo-likelihoods take the second."""
    if request.param == "float32":
        monkeypatch.setattr(expectations, "FEWEST_FOR_FLOAT32", 0)
    return request.param


def reference(costs, table, edges):
    return Reference(list(costs.reshape(SITES, -1)), [((a, b), weight * table) for a, b, weight in edges])


def exact_loss(model, truth):
    energies = model.energies()
    agreeing = energies[tuple(slice(None) if label < 0 else label for label in truth.ravel())]
    return logsumexp(-energies) - logsumexp(-agreeing)


def pseudo_loss(model, truth):
    truth = truth.ravel().tolist()
    return sum((costs := model.local(truth, site))[truth[site]] + logsumexp(-costs) for site in range(SITES))


def truths(rng, shape, count, unknown):
    drawn = rng.integers(LABELS, size=(count, *shape))
    return np.where(rng.random(drawn.shape) < unknown, -1, drawn)


def cases(rng, graph, unknown):
    """Requests that between them learn everything, each with a literal model of one example's parameters."""
    spec, shape, edges = GRAPHS[graph]
    known = truths(rng, shape, 3, unknown)
    features = rng.normal(size=(3, *shape, 4)) * (rng.random((3, *shape, 4)) < 0.7)
    observed, weights = rng.normal(size=(3, *shape, 2)), rng.random((3, *shape))
    table, coefficients = rng.normal(size=(LABELS, LABELS)), rng.normal(size=(4, LABELS))
    values, linear = rng.normal(size=(LABELS, 2)), {"type": "linear", "weight": 0.7, "cap": 1.5}

    for form in (np.asarray,) if graph == "grid" else (np.asarray, sparse):
        model = {"graph": spec, "unary": {"coefficients": coefficients}, "pairwise": {"type": "table", "costs": table}}
        examples = [
            {"model": {"unary": {"features": form(f)}}, "truth": t} for f, t in zip(features, known, strict=True)
        ]
        yield model, [COEFFICIENTS, TABLE], examples, [reference(-f @ coefficients, table, edges) for f in features]
    for sigma in (np.array(0.8), np.array([0.7, 1.0, 1.4])):
        model = {"graph": spec, "unary": {"values": values, "sigma": sigma.tolist()}, "pairwise": linear}
        examples = [
            {"model": {"unary": {"observed": data, "weights": weight}}, "truth": truth}
            for data, weight, truth in zip(observed, weights, known, strict=True)
        ]
        squares = np.square(observed[..., None, :] - values).sum(-1)
        costs = weights[..., None] * (squares / (2 * sigma**2) + 2 * np.log(sigma))
        yield model, [VALUES, SIGMA, WEIGHT], examples, [reference(c, table_of(linear, LABELS), edges) for c in costs]


@pytest.mark.parametrize(("graph", "unknown"), [*itertools.product(FORESTS, (0, 0.4)), ("grid", 0)])
def test_the_objective_is_as_defined_and_its_gradient_matches_finite_differences(graph, unknown, precision):
    rng = np.random.default_rng(1)
    step, tolerance = (1e-5, 1e-6) if precision == "float64" else (1e-2, 5e-3)
    for model, learn, examples, literal in cases(rng, graph, unknown):
        loss = pseudo_loss if graph == "grid" else exact_loss
        expected = sum(loss(one, example["truth"]) for one, example in zip(literal, examples, strict=True))
        assert fit(model, learn, examples, stop={"iterations": 0})["objective"] == pytest.approx(expected, rel=1e-5)

        function = fit_task(model, learn, examples, l2=0.3).way.likelihood
        steps = step * np.eye(len(function.start))
        slopes = [(function(function.start + s)[0] - function(function.start - s)[0]) / (2 * step) for s in steps]
        np.testing.assert_allclose(function(function.start)[1], slopes, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("scale", ["costs", "logits", "probs"])
@pytest.mark.parametrize("graph", ["sequences", "tree"])
def test_a_forest_reaches_the_maximum_that_brute_force_finds(graph, scale, precision):
    rng, (spec, _, edges) = np.random.default_rng(2), GRAPHS[graph]
    features, known = rng.normal(size=(4, SITES, 1)), truths(rng, (SITES,), 4, 0.2)

    def objective(numbers):
        models = (reference(-f @ numbers[None, :3], numbers[3:].reshape(3, 3), edges) for f in features)
        return sum(map(exact_loss, models, known)) + 0.5 * numbers @ numbers

    start = np.full((3, 3), float(scale == "probs"))
    model, pointer = {"graph": spec, "pairwise": {"type": "table", scale: start}}, f"/pairwise/{scale}"
    examples = [{"model": {"unary": {"features": f}}, "truth": t} for f, t in zip(features, known, strict=True)]
    found = fit(model, [COEFFICIENTS, pointer], examples, l2=0.5)
    table = {"costs": np.positive, "logits": np.negative, "probs": lambda p: -np.log(p)}[scale](found[pointer])
    numbers = np.concatenate([found[COEFFICIENTS], table], axis=None)
    assert found["stopped"] == "converged"
    assert found["objective"] == pytest.approx(objective(numbers), rel=1e-5)
    assert np.abs(optimize.approx_fprime(numbers, objective)).max() < 0.02


@pytest.mark.parametrize("seed", range(12))
def test_extreme_costs_lose_no_probability(seed, precision):
    rng, graph = np.random.default_rng(seed), FORESTS[seed % 3]
    spec, _, edges = GRAPHS[graph]
    costs, table = rng.normal(size=(SITES, LABELS)), rng.normal(size=(LABELS, LABELS))
    costs, table = costs * rng.choice([1, 50, 2000], costs.shape), table * rng.choice([5, 50, 2000])
    costs[rng.integers(SITES), 1], costs[rng.integers(SITES), 2] = 1e30, 1e200
    table[1, 2] = (table[1, 2], np.inf, 1e30, 1e200)[seed % 4]
    truth = np.where(rng.random(SITES) < 0.5, -1, 0)
    truth[0] = 0
    model = {"graph": spec, "unary": {"costs": costs}, "pairwise": {"type": "table", "costs": table}}
    start = fit(model, [TABLE], [{"truth": truth}], stop={"iterations": 0})
    assert start["objective"] == pytest.approx(exact_loss(reference(costs, table, edges), truth), rel=1e-6, abs=1e-4)
    found = fit(model, [TABLE], [{"truth": truth}])
    assert found["objective"] == pytest.approx(exact_loss(reference(costs, found[TABLE], edges), truth), abs=1e-3)
    assert found["objective"] <= start["objective"]
    assert seed % 4 == 0 or found[TABLE][1, 2] == table[1, 2]


def test_only_the_named_entries_move_and_a_forbidden_logit_is_written_as_such():
    logits = np.array([[0.5, 0, -np.inf], [0, 0, 0], [0.25, 0, 0]])
    model = {"sites": 7, "labels": 3, "graph": {"type": "chain"}, "pairwise": {"type": "table", "logits": logits}}
    examples = [{"truth": [0, 0, 0, 1, 1, 2, 0]}]
    found = fit(model, ["/pairwise/logits/0", "/pairwise/logits/1/1"], examples, l2=0.1)
    assert found["parameters"]["/pairwise/logits/0"][2] == "-inf"
    logits[0], logits[1, 1] = found["/pairwise/logits/0"], found["/pairwise/logits/1/1"]
    penalty = 0.1 * (np.square(logits[0, :2]).sum() + logits[1, 1] ** 2)
    literal = Reference([np.zeros(3)] * 7, [((site, site + 1), -logits) for site in range(6)])
    assert found["objective"] == pytest.approx(exact_loss(literal, np.array(examples[0]["truth"])) + penalty)


def test_a_stack_with_padding_and_evidence_fits_as_its_members_do():
    rng, lengths = np.random.default_rng(3), [5, 2, 4]
    features, known = rng.normal(size=(3, 5, 2)), rng.integers(2, size=(3, 5))
    evidence = np.where(rng.random((3, 5)) < 0.2, known, -1)
    shared = {"labels": 2, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    members = [
        {"model": {"unary": {"features": f[:n]}, "evidence": e[:n]}, "truth": t[:n]}
        for f, e, t, n in zip(features, evidence, known, lengths, strict=True)
    ]
    one_by_one = fit(shared, [COEFFICIENTS, WEIGHT], members, l2=0.1)
    features[1, 2:], known[1, 2:], evidence[1, 2:], evidence[2, 4] = np.nan, 99, -1, -1
    stack = {"stacked": True, "graph": {"lengths": lengths}, "unary": {"features": features}, "evidence": evidence}
    together = fit(shared, [COEFFICIENTS, WEIGHT], [{"model": stack, "truth": known}], l2=0.1)
    assert together["objective"] == pytest.approx(one_by_one["objective"])
    np.testing.assert_allclose(together[COEFFICIENTS], one_by_one[COEFFICIENTS], atol=1e-3)


def test_a_table_on_an_adjacency_matrix_stays_symmetric_and_can_be_solved():
    graph = {"type": "adjacency", "matrix": np.eye(8, k=1) + np.eye(8, k=3)}
    model = {"sites": 8, "labels": 2, "graph": graph, "pairwise": {"type": "table", "costs": np.zeros((2, 2))}}
    table = fit(model, [TABLE], [{"truth": [0, 0, 0, 0, 0, 1, 1, 1]}], l2=0.1)[TABLE]
    assert table[0, 1] == table[1, 0] > table[0, 0]
    assert solve(model | {"pairwise": {"type": "table", "costs": table}})["status"] == "optimal"


@pytest.fixture(scope="module")
def picture():
    rng = np.random.default_rng(4)
    features = rng.normal(size=(90, 90, 2))
    return features, potts_sample(rng, (90, 90), 2, 0.5, -features @ np.array([[0.4, -0.4], [0, 0]]), sweeps=60)


@pytest.mark.parametrize(("unknown", "start"), [(0, 0.3), (0, 1e30), (0, -50), (0.3, 0.3), (0.7, 20)])
def test_a_grid_gives_back_the_parameters_that_it_was_drawn_with(picture, unknown, start):
    features, truth = picture
    truth = np.where(np.random.default_rng(5).random(truth.shape) < unknown, -1, truth)
    model = POTTS_GRID | {"labels": 2, "unary": {"features": features}, "pairwise": {"type": "potts", "weight": start}}
    found = fit(model, [WEIGHT, COEFFICIENTS], [{"truth": truth}])
    assert found["stopped"] == "converged"
    assert found[WEIGHT] == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(found[COEFFICIENTS] @ [1, -1], [0.8, 0], atol=0.12)


def test_features_in_very_different_units_fit_as_well(picture):
    features, truth = picture
    found, scaled = (
        fit(POTTS_GRID | {"labels": 2, "unary": {"features": f}}, [COEFFICIENTS], [{"truth": truth}])
        for f in (features, features * [1e-12, 1e20])
    )
    assert scaled["objective"] == pytest.approx(found["objective"], rel=1e-5)


def test_class_means_are_found_from_a_start_in_the_wrong_units(picture):
    truth = picture[1]
    unary = {"observed": np.random.default_rng(7).normal(100 * truth, 60), "values": [0, 1]}
    found = fit(POTTS_GRID | {"unary": unary}, [VALUES, WEIGHT, SIGMA], [{"truth": truth}])
    np.testing.assert_allclose([*found[VALUES], found[SIGMA]], [0, 100, 60], atol=8)


def test_the_number_of_threads_changes_nothing(monkeypatch):
    rng = np.random.default_rng(6)
    features = sparse((rng.random((12_000, 40)) < 0.2).astype(float))
    model = {"graph": {"type": "chain", "lengths": [20] * 600}, "unary": {"features": features}}
    model["pairwise"] = {"type": "table", "costs": np.zeros((17, 17))}
    request = model, [COEFFICIENTS, TABLE], [{"truth": rng.integers(17, size=12_000)}]
    shared = fit(*request, stop={"iterations": 3})
    monkeypatch.setattr(parallel, "THREADS", 1)
    assert fit(*request, stop={"iterations": 3})["parameters"] == shared["parameters"]
