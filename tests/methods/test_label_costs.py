"""Label costs under `expansion`, `auto` and `exact`, against brute force."""

import itertools
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from solvers.algorithms.expansions import kept_flows_memory
from solvers.errors import Invalid, Unsupported
from tests.support.oracle import Reference, grid_edges, random_model, solve, table_of, task_for


def exact_energy(model, label_costs, labeling):
    terms = [model.energy(labeling), *label_costs[np.unique(labeling)]]
    return sum(map(Fraction, terms)) if max(terms) < math.inf else math.inf


def exact_optimum(model, label_costs):
    energies = model.energies()
    allowed = np.argwhere(energies < math.inf)
    best_by_labels = {frozenset(x): x for x in allowed[np.argsort(-energies[energies < math.inf])].tolist()}
    return min((exact_energy(model, label_costs, x) for x in best_by_labels.values()), default=math.inf)


@pytest.mark.parametrize("solver", ["auto", "exact"])
@pytest.mark.parametrize("sizes", [[0, 1, 3, 8], [0, 2, 5, 1e30, np.inf], [0, 1e9, 1e200, 1e200]])
def test_small_models_are_proved(solver, sizes):
    for seed in range(30):
        model = random_model(seed, 6, order=2 + seed % 2, forbidden=0.03, whole=seed % 3)
        label_costs = np.random.default_rng(seed).choice(sizes, max(map(len, model.unary))).astype(float)
        result = solve({**model.request(), "label_costs": label_costs}, solver)
        optimum = exact_optimum(model, label_costs)
        assert result["status"] == ("optimal" if optimum < math.inf else "infeasible")
        if optimum < math.inf:
            assert abs(exact_energy(model, label_costs, result["labeling"]) - optimum) < 1e-9
            assert result["energy"] == pytest.approx(float(optimum))


@pytest.mark.parametrize("pairwise", [{"type": "potts", "weight": 1.5}, {"type": "linear", "weight": 0.4, "cap": 2}])
def test_no_expansion_improves_the_result(pairwise):
    edges = [((a, b), table_of(pairwise, 5)) for a, b, _ in grid_edges((2, 4))]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        unary, label_costs = 6 * rng.random((2, 4, 5)), rng.random(5) * rng.choice([0, 3, 9], 5)
        model = Reference(list(unary.reshape(8, 5)), edges)
        request = {"unary": {"costs": unary}, "graph": {"type": "grid"}, "pairwise": pairwise}
        result = solve({**request, "label_costs": label_costs}, "expansion")
        energies = [row["energy"] for row in result["trace"]]
        assert energies == sorted(energies, reverse=True)
        for label, takes in itertools.product(range(5), itertools.product((0, 1), repeat=8)):
            mix = np.where(takes, label, np.ravel(result["labeling"]))
            assert model.energy(mix) + label_costs[np.unique(mix)].sum() >= result["energy"] - 1e-9


def test_memory_estimate_covers_a_cut_with_hubs(monkeypatch):
    monkeypatch.setattr("solvers.runtime.parallel.THREADS", 1)  # so that the peak is the same each time
    costs = np.random.default_rng(0).random((100, 200, 3))
    model = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}}
    task = task_for({**model, "label_costs": [1e4, 9, 9]}, "expansion")
    model = task.named.model
    list(task.solver.steps(model, task.run))  # compiles
    tracemalloc.start()
    list(task.solver.steps(model, task.run))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 < peak / (task.solver.memory(model, task.run) + kept_flows_memory(model)) <= 1


def test_one_move_empties_two_labels_that_pay_only_together():
    # Either outer site alone would cut the strong edge between them.
    table = 10 * table_of({"type": "potts"}, 3)
    table[1, 2] = table[2, 1] = 0
    model = Reference(list(np.array([[0, 9, 9], [1, 0, 9], [1, 9, 0]], float)), [((1, 2), table)])
    assert solve({**model.request(), "label_costs": [0, 2, 2]}, "expansion")["labeling"] == [0, 0, 0]


@pytest.mark.parametrize("solver", ["auto", "expansion"])
@pytest.mark.parametrize("never", [50, 1e30, np.inf])
def test_sites_outside_the_mask_pay_for_no_label(solver, never):
    graph = {"type": "grid", "mask": [[0, 1], [1, 1]]}
    model = {"unary": {"costs": np.tile([0, 1, 2], (2, 2, 1))}, "graph": graph, "pairwise": {"type": "potts"}}
    assert solve({**model, "label_costs": [never, 0.5, 0]}, solver)["energy"] == 3.5


def test_expansion_leaves_several_forbidden_labels():
    model = {"unary": {"costs": [[0, 5, 9], [5, 0, 9]]}, "label_costs": [np.inf, np.inf, 1]}
    assert solve(model, "expansion")["energy"] == 19


@pytest.mark.parametrize("label_costs", [[1], [1, 2, 3], [[1, 2]], [1, -1], [1, 1e300]])
def test_bad_label_costs_are_refused(label_costs):
    with pytest.raises(Invalid, match="label"):
        solve({"unary": {"costs": [[0, 1]]}, "label_costs": label_costs})


def test_other_solvers_refuse_label_costs():
    with pytest.raises(Unsupported, match="label costs"):
        solve({"unary": {"costs": [[0, 1]]}, "label_costs": [1, 1]}, "icm")


def test_auto_drops_a_label_whose_sites_go_two_ways(monkeypatch):
    monkeypatch.setattr("solvers.strategies.label_subsets._PROOF_WORK", 0)
    # Label 0 holds the middle, where label 1 would do nearly as well on the left and label 2 on the right.
    columns = np.repeat([[9, 0, 9], [0, 0.1, 9], [0, 9, 0.1], [9, 9, 0]], 10, axis=0)
    model = {"unary": {"costs": np.tile(columns, (5, 1, 1))}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}}
    model["label_costs"] = [20, 0, 0]
    assert solve(model, "expansion")["energy"] == pytest.approx(30)
    assert solve(model)["energy"] == pytest.approx(15)


def test_each_member_of_a_stack_pays_for_its_own_labels():
    costs = [[[0, 9], [0, 1]], [[0, 9], [9, 0]]]
    model = {"unary": {"costs": costs}, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}, "stacked": True}
    assert solve({**model, "label_costs": [2, 3]})["energies"] == [2, 6]


def test_a_huge_label_cost_that_must_be_paid_hides_no_smaller_one():
    costs = [[0, np.inf, np.inf, np.inf], [np.inf, 0, 1, np.inf], [np.inf, 0, np.inf, 1], [np.inf, 9, 0, 0]]
    result = solve({"unary": {"costs": costs}, "label_costs": [1e200, 1e9, 0, 0]}, initial=[0, 1, 1, 2])
    assert (result["status"], result["labeling"]) == ("optimal", [0, 2, 3, 2])
