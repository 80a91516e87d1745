"""Every solver on models with 1e9, 1e30 or the largest float32 for "never" and "must", against exact arithmetic."""

import itertools
import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from solvers.errors import Unsupported
from solvers.strategies.registry import SOLVERS
from tests.support.oracle import Reference, random_model, solve

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
HUGE = [1e9, 1e18, 1e30, LARGEST_FLOAT32, 1e200]
EXACT = ["auto", "exact", "dp", "elimination", "graph_cut"]


def exact_energy(model, x):
    if any(x[site] != label for site, label in model.evidence.items()):
        return math.inf
    terms = [row[label] for row, label in zip(model.unary, x, strict=True)]
    terms += [table[tuple(x[site] for site in sites)] for sites, table in model.factors]
    return math.inf if math.inf in terms else sum(map(Fraction, terms))


def exact_energies(model):
    return {x: exact_energy(model, x) for x in itertools.product(*(range(len(row)) for row in model.unary))}


def small_model(seed):
    """Costs in tenths. A third are forests, and a third attract on two labels, so that every solver takes some."""
    binary = seed % 3 == 1
    order = 2 if binary else 2 + seed % 2
    model = random_model(seed, 5, order=order, cliques=1.4, forest=seed % 3 == 0, most_labels=2 if binary else 3)
    unary = [0.7 * row for row in model.unary]
    factors = [(sites, 0.3 * t + (6 * (1 - np.eye(*t.shape)) if binary else 0)) for sites, t in model.factors]
    return Reference(unary, factors, model.evidence)


def checked(model, solver, request=None, **more):
    """The result, or None if the solver does not take the model. Fails on any false claim."""
    try:
        result = solve(request or model.request(), solver, **more)
    except Unsupported:
        return None
    optimum = min(exact_energies(model).values())
    if result["labeling"] is None:
        assert result["status"] == "unknown" or optimum == math.inf
        return result
    energy = exact_energy(model, np.ravel(result["labeling"]).tolist())
    assert result["energy"] == pytest.approx(float(energy), rel=1e-15, abs=1e-9)
    assert result["status"] != "optimal" or energy - optimum < 1e-3
    for row in [result, *result["trace"]]:
        if row.get("lower_bound") is not None:
            assert float(row["lower_bound"]) <= float(optimum) + 1e-4 + 1e-15 * abs(optimum)
    return result


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_false_claim_wherever_huge_costs_stand(solver):
    taken = 0
    for seed in range(90):
        model, rng, huge = small_model(seed), np.random.default_rng(seed), HUGE[seed % 5]
        for table in [*model.unary, *(table for _, table in model.factors)]:
            if rng.random() < 0.25:
                value = rng.choice([huge, huge, -huge, 0.07 * huge, 1e9, -1e12, np.inf])
                table[rng.integers(len(table)) if rng.random() < 0.5 else rng.random(table.shape) < 0.3] = value
        stop = {"iterations": 30} if solver == "anneal" else None
        taken += checked(model, solver, stop=stop) is not None
    assert taken >= 12


def avoidable(model, huge, rng):
    planted = [model.evidence.get(site, rng.integers(len(row))) for site, row in enumerate(model.unary)]
    for sites, table in [*model.factors, *(((site,), row) for site, row in enumerate(model.unary))]:
        place = tuple(planted[site] for site in sites)
        kept = table[place]
        table[rng.random(table.shape) < 0.25] = huge * rng.uniform(0.1, 1)
        table[place] = kept


def no_data(model, huge, rng):
    model.unary[rng.integers(5)][:] = huge * rng.choice([-1, 1])
    for _, table in model.factors[:1]:
        table[...] = 0.3 * huge


def pendant(model, row, table):
    """Hangs a new site on site 0, which is pinned to label 0. `table` is the edge's row for that label."""
    model.evidence[0] = 0
    whole = np.zeros((len(model.unary[0]), len(row)))
    whole[0] = table
    model.factors.append(((0, len(model.unary)), whole))
    model.unary.append(np.array(row))


def seed_blocked_by_inf(model, huge, rng):
    pendant(model, [-huge, 0.4, 0.1], [np.inf, 0, 0.2])


def seed_blocked_by_a_larger_cost(model, huge, rng):
    pendant(model, [-huge / 100, 0.4, 0.1], [huge, 0, 0.2])


def seed_blocked_from_afar(model, huge, rng):
    pendant(model, [0.3, 0.2], [0, huge])
    model.unary.append(np.array([0.4, -1e8, 0.1]))
    model.factors.append(((5, 6), np.array([[0.1, huge, 0.7], [0, 0, 0]])))


def forced_row(model, huge, rng):
    pendant(model, [0.4, 0.1], [huge, huge])


KINDS = [avoidable, no_data, seed_blocked_by_inf, seed_blocked_by_a_larger_cost, seed_blocked_from_afar, forced_row]


def models_of(kind, count):
    for seed in range(count):
        model = small_model(seed)
        kind(model, HUGE[seed % 5], np.random.default_rng(seed))
        yield model


@pytest.mark.parametrize("solver", EXACT)
@pytest.mark.parametrize("kind", KINDS)
def test_huge_costs_that_decide_nothing_do_not_hinder_the_proof(solver, kind):
    results = [checked(model, solver) for model in models_of(kind, 15)]
    assert all(result["status"] == "optimal" for result in results if result)
    assert solver == "graph_cut" or sum(result is not None for result in results) >= 5


def check_answers(model, result):
    energies = {x: energy for x, energy in exact_energies(model).items() if energy < math.inf}
    optimum = min(energies.values())
    masses = {x: math.exp(-float(energy - optimum)) for x, energy in energies.items()}
    assert result["status"] == "optimal"
    assert result["log_partition"] == pytest.approx(math.log(sum(masses.values())) - float(optimum), 1e-15, 1e-6)
    for site, row in enumerate(model.unary):
        for label in range(len(row)):
            having = [x for x in energies if x[site] == label]
            probability = sum(masses[x] for x in having) / sum(masses.values())
            assert result["marginals"][site][label] == pytest.approx(probability, abs=1e-9)
            lowest = float(min((energies[x] for x in having), default=math.inf))
            slack = 1e-9 + 1e-14 * abs(optimum)
            assert float(result["min_marginals"][site][label]) == pytest.approx(lowest, 1e-9, slack)


ANSWERS = ["marginals", "min_marginals", "log_partition"]


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_are_right_beside_huge_costs(kind):
    for model in models_of(kind, 10):
        check_answers(model, checked(model, "auto", include=ANSWERS))


@pytest.mark.parametrize("huge", HUGE)
def test_evidence_that_forces_a_huge_entry_of_a_shared_table(huge):
    unary = np.random.default_rng(0).random((6, 3))
    table = np.array([[0.1, huge, 0.5], [0.3, 0, 1], [huge, huge, huge]])
    evidence = {1: 2, 3: 0, 4: 1}
    model = Reference(list(unary), [((site, site + 1), table) for site in range(5)], evidence)
    request = {"unary": {"costs": unary}, "graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": table}}
    request["evidence"] = {str(site): label for site, label in evidence.items()}
    assert checked(model, "dp", request)["status"] == "optimal"
    check_answers(model, checked(model, "dp", request, include=ANSWERS))


def conflicting_seeds(huge):
    """Two seeds that a must-link keeps from both having their way."""
    unary = [np.array([-huge, 0.2]), np.array([0.1, -huge]), np.array([0.5, 0.2])]
    return Reference(unary, [((0, 1), np.array([[0, np.inf], [np.inf, 0]])), ((1, 2), 0.2 * (1 - np.eye(2)))])


def test_a_conflict_is_proved_where_float64_resolves_it_and_left_open_where_not():
    assert checked(conflicting_seeds(1e9), "auto")["status"] == "optimal"
    result = checked(conflicting_seeds(1e30), "auto")
    assert (result["status"], result["labeling"]) == ("feasible", [1, 1, 1])
    with pytest.raises(Unsupported, match="approximate"):
        solve(conflicting_seeds(1e30).request(), include=["marginals"])


def picture(labels, size):
    rng = np.random.default_rng(labels)
    weights = [np.ones((size - 1, size)), np.ones((size, size - 1))]
    costs = 3 * rng.random((size, size, labels), np.float32)
    return {"unary": {"costs": costs}, "graph": {"type": "grid", "weights": weights}, "pairwise": {"type": "potts"}}


def spoilt_picture(labels, size, huge):
    """With must-links, strokes, a pixel without data, and a seed that a pinned neighbour's must-link overrules."""
    model, rng = picture(labels, size), np.random.default_rng(0)
    costs, (down, right) = model["unary"]["costs"], model["graph"]["weights"]
    down[8:][rng.random((size - 9, size)) < 0.1] = huge
    costs[2, 5:15, 1:] = huge
    costs[4, 4] = huge
    costs[0, 1, 1], right[0, 0], model["evidence"] = -huge / 64, huge, {"0": 0}
    return model


@pytest.mark.parametrize(("solver", "labels", "size"), [("graph_cut", 2, 300), ("auto", 4, 64), ("trws", 4, 64)])
@pytest.mark.parametrize("huge", [1e9, LARGEST_FLOAT32])
def test_tiled_cuts_and_grids_in_lanes_solve_as_with_a_moderate_never(solver, labels, size, huge):
    moderate = spoilt_picture(labels, size, 4096)
    expected, result = solve(moderate, solver), solve(spoilt_picture(labels, size, huge), solver)
    energy = solve(moderate, "icm", initial=result["labeling"], stop={"iterations": 0})["energy"]
    assert energy <= expected["energy"] + (1e-6 if solver == "graph_cut" else 2)
    assert result["status"] == "optimal" or solver != "graph_cut"
    assert result["status"] != "optimal" or energy <= expected["energy"] + 1e-3


@pytest.mark.parametrize("solver", ["icm", "tree_icm", "expansion"])
def test_the_trace_keeps_its_digits_once_must_links_are_met(solver):
    model, rng = picture(6, 12), np.random.default_rng(1)
    model["pairwise"] = {"type": "linear", "weight": 0.07}
    model["graph"]["weights"][1][:, ::3] = rng.choice([1e9, 1e20, LARGEST_FLOAT32], (12, 4))
    trace = solve(model, solver)["trace"]
    assert trace[0]["energy"] > 1e37
    assert trace[-2]["energy"] == pytest.approx(trace[-1]["energy"], rel=1e-13)
    assert trace[-1]["energy"] < 1000


@pytest.mark.parametrize("solver", ["auto", "exact"])
@pytest.mark.parametrize(
    "case", json.loads(Path(__file__).with_name("huge_costs.json").read_text()), ids=lambda case: case["name"]
)
def test_known_hard_cases(case, solver):
    request = case["request"] | ({} if "include" in case["request"] else {"solver": solver})
    result = solve(**request)
    assert result["status"] == "optimal"
    for key, expected in case["expect"].items():
        assert result[key] == expected if key == "status" else np.allclose(result[key], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_site_without_data_follows_its_neighbours(solver):
    costs = [[9, 0], [9, 0], [1e30, 1e30], [9, 0], [9, 0]]
    model = {"unary": {"costs": costs}, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    assert solve(model, solver)["labeling"] == [1] * 5


@pytest.mark.parametrize("kind", KINDS)
def test_rankings_samples_and_marginal_map_are_right_beside_huge_costs(kind):
    for model in models_of(kind, 6):
        energies = {x: energy for x, energy in exact_energies(model).items() if energy < math.inf}
        ranked = sorted(energies.values())
        result = checked(model, "auto", best=4, samples={"count": 20})
        found = [energies[tuple(x)] for x in result["best"]["labelings"] if x[0] >= 0]
        assert len(found) == len(ranked[:4])
        for own, expected, told in zip(found, ranked, result["best"]["energies"], strict=False):
            assert own - expected <= 1e-9 + 1e-14 * (expected - ranked[0])
            assert told == pytest.approx(float(own), rel=1e-14)
        assert all(energies[tuple(x)] - ranked[0] < 40 for x in result["samples"])

        masses = np.zeros(len(model.unary[1]))
        for x, energy in energies.items():
            masses[x[1]] += math.exp(-float(energy - ranked[0]))
        result = solve(model.request(), maximize=[1])
        assert masses[result["labeling"][1]] == pytest.approx(masses.max())
        assert result["energy"] == pytest.approx(float(ranked[0]) - math.log(masses.max()), rel=1e-14, abs=1e-6)


@pytest.mark.parametrize("huge", [1e9, 1e30])
def test_a_sequence_that_must_pay_a_huge_cost_spoils_no_other(huge):
    costs, table = np.random.default_rng(0).random((3, 4, 2)), np.array([[0.2, huge], [0.5, 0]])
    costs[1, 2] = huge
    costs[2, 0, 1], costs[2, 1, 0] = np.inf, np.inf
    chain = {"graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": table}}
    result = solve(chain | {"stacked": True, "unary": {"costs": costs}}, include=ANSWERS, best=3)
    for member, rows in enumerate(costs):
        model = Reference(list(rows), [((site, site + 1), table) for site in range(3)])
        own = {key: result[key][member] for key in ("marginals", "min_marginals")}
        check_answers(model, own | {"status": result["status"], "log_partition": result["log_partitions"][member]})
        ranked = [float(energy) for energy in sorted(exact_energies(model).values())[:3]]
        assert [row[member] for row in result["best"]["energies"]] == pytest.approx(ranked, rel=1e-14)
        assert result["energies"][member] == pytest.approx(ranked[0], rel=1e-14)


def test_the_total_of_a_stack_is_right_where_its_members_cancel():
    costs = np.random.default_rng(0).random((2, 3, 3, 2))
    model = {"stacked": True, "unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}}
    costs[:, 1, 1] = 0
    expected = solve(model)["energy"]
    costs[0, 1, 1], costs[1, 1, 1] = 1e30, -1e30
    result = solve(model)
    assert (result["energy"], result["lower_bound"]) == pytest.approx((expected, expected))
