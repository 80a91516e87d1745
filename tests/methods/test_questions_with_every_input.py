"""`best`, `samples` and `maximize` with masks, stacks, huge costs and any number of threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from solvers.runtime import parallel
from tests.support.oracle import Reference, grid_edges, random_model, solve
from tests.support.questions import check_best, check_marginal_map, check_probabilities, check_samples

POTTS = {"type": "potts", "weight": 0.7}


def reference_of(costs, inside):
    """Of a grid whose sites outside the mask are pinned to label 0 at no cost."""
    unary = np.where(inside.reshape(-1, 1), costs.reshape(inside.size, -1), [0, np.inf])
    edges = [(a, b) for a, b, _ in grid_edges(inside.shape) if inside.flat[a] and inside.flat[b]]
    return Reference(list(unary), [(edge, 0.7 * (1 - np.eye(2))) for edge in edges])


@pytest.mark.parametrize("rows", [1, 3])
def test_each_masked_picture_of_a_stack_gets_its_own_answers(rows):
    rng = np.random.default_rng(rows)
    costs, inside = rng.random((2, rows, 4, 2)), np.ones((2, rows, 4), bool)
    inside[0, 0, 3] = inside[1, 0, 1] = False
    model = {"stacked": True, "unary": {"costs": costs}, "graph": {"type": "grid", "mask": inside}, "pairwise": POTTS}
    result = solve(model, best=3, samples={"count": 4})
    partial = solve(model, maximize=[0, 2, 4 * rows])
    for labelings in (result["best"]["labelings"], result["samples"]):
        assert ((np.array(labelings) >= 0) == inside).all()
    for member, kept in enumerate([(0, 2), (0,)]):
        energies = reference_of(costs[member], inside[member]).energies()
        assert np.array(result["best"]["energies"])[:, member] == pytest.approx(np.sort(energies.ravel())[:3])
        summed = np.exp(-energies).sum(tuple(set(range(energies.ndim)) - set(kept)))
        assert partial["energies"][member] == pytest.approx(-np.log(summed.max()))


@pytest.mark.parametrize("forest", [True, False])
@pytest.mark.parametrize("huge", [1e9, 1e30, 1e200])
def test_huge_costs_that_no_good_labeling_pays_change_no_answer(forest, huge):
    for seed in range(6):
        model, rng = random_model(seed, 6, forest=forest, order=3, whole=False), np.random.default_rng(seed)
        model.evidence = {}
        for _, table in model.factors:
            table.flat[np.flatnonzero(rng.random(table.size - 1) < 0.15) + 1] = huge
        check_probabilities("auto", model)
        check_best("auto", model, 3)
        check_marginal_map("auto", model, [0, 3])
        check_samples("auto", model, 1000)


@pytest.mark.parametrize("shape", [(15, 15), (1, 20_000)])
def test_one_thread_and_five_agree(monkeypatch, shape):
    costs = np.random.default_rng(0).random((*shape, 2))
    model, results = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": POTTS}, []
    with ThreadPoolExecutor(4) as pool:
        monkeypatch.setattr(parallel, "_pool", pool)
        for threads in (1, 5):
            monkeypatch.setattr(parallel, "THREADS", threads)
            result = solve(model, include=["marginals", "log_partition"], best=2, samples={"count": 150}, arrays="npy")
            results.append([result[key] for key in ("marginals", "log_partition", "best", "samples")])
    assert results[0] == results[1]
