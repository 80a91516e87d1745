"""What `dp` says beyond the labeling, against enumeration."""

import base64
import io
import json
import tracemalloc

import numpy as np
import pytest

from app.schemas.request import TEXTBOOK_MODEL
from app.translation.extras import written_memory
from app.translation.results import dumps
from solvers.errors import TooLarge, Unsupported
from tests.support.oracle import Reference, random_model, solve, table_of, task_for
from tests.support.questions import check_best, check_probabilities, check_samples


def check_exact_extras(solver, model):
    energies = model.energies()
    result = solve(model.request(), solver, include=["min_marginals", "marginals", "log_partition"])
    log_z = np.logaddexp.reduce(-energies.ravel())
    assert float(result["log_partition"]) == pytest.approx(log_z)
    for site in range(energies.ndim):
        others = tuple(axis for axis in range(energies.ndim) if axis != site)
        assert np.array(result["min_marginals"][site], float) == pytest.approx(energies.min(others))
        if log_z > -np.inf:
            assert result["marginals"][site] == pytest.approx(np.exp(-energies - log_z).sum(others))


@pytest.mark.parametrize("order", [2, 4])
def test_marginals_and_partition_function(order):
    for seed in range(60):
        check_exact_extras("dp", random_model(seed, 7, forest=True, order=order, forbidden=0.08, whole=seed % 2))


@pytest.mark.parametrize("order", [2, 3])
def test_reparameterization_keeps_every_energy(order):
    for seed in range(30):
        model = random_model(seed, 5, forest=True, order=order, forbidden=0.05)
        result = solve(model.request(), "dp", include=["reparameterization", "min_marginals"])
        if result["status"] == "infeasible":
            continue
        changed = task_for(result["reparameterization"]).named.model
        for labeling, energy in np.ndenumerate(model.energies()):
            assert changed.energy(np.array(labeling, np.int32)) == pytest.approx(energy)
        for costs, marginals in zip(
            result["reparameterization"]["unary"]["costs"], result["min_marginals"], strict=True
        ):
            costs = np.array(costs, float)
            assert costs - costs.min() == pytest.approx(np.array(marginals, float) - result["energy"])


def test_messages_are_unnormalised_in_both_directions():
    messages = solve(TEXTBOOK_MODEL, "dp", include=["messages"])["messages"]
    assert messages == {"to_first": [[10, 11], [8, 9], [4, 4]], "to_second": [[3, 2], [6, 6], [9, 10]]}


@pytest.mark.parametrize("weight", [0.3, -0.01, 0])
@pytest.mark.parametrize(
    ("kind", "cap"),
    [("potts", None), ("linear", None), ("linear", 4.5), ("quadratic", None), ("quadratic", 30), ("quadratic", 900)],
)
def test_fast_messages_equal_their_tables(kind, cap, weight):
    rng = np.random.default_rng(5)
    named = {"type": kind, "weight": weight} | ({"cap": cap} if cap else {})
    unary = np.where(rng.random((12, 70)) < 0.3, np.inf, rng.random((12, 70)) * 200)
    fast, slow = (
        solve(
            {"unary": {"costs": unary}, "graph": {"type": "chain"}, "pairwise": pairwise},
            "dp",
            include=["messages", "marginals"],
        )
        for pairwise in (named, {"type": "table", "costs": [table_of(named, 70)] * 11})
    )
    assert fast["energy"] == pytest.approx(slow["energy"])
    assert np.allclose(fast["marginals"], slow["marginals"])
    assert np.allclose(fast["messages"]["to_second"], slow["messages"]["to_second"])


def test_a_huge_constant_at_one_site_costs_no_precision_elsewhere():
    model = {"graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    plain, shifted = (
        solve(model | {"unary": {"costs": [[0, 0.3], [0.2, 0], [shift, shift]]}}, "dp", include=["marginals"])
        for shift in (0, 1e30)
    )
    assert (plain["labeling"], plain["marginals"]) == (shifted["labeling"], shifted["marginals"])


def test_a_cycle_is_refused_with_a_solver_that_takes_it():
    model = {
        "sites": 3,
        "labels": 2,
        "graph": {"type": "edges", "edges": [[0, 1], [1, 2], [2, 0]]},
        "pairwise": {"type": "potts"},
    }
    with pytest.raises(Unsupported, match=r"cycle.*icm"):
        solve(model, "dp")


def test_a_large_reparameterization_points_to_messages():
    model = {"sites": 300, "labels": 100, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    with pytest.raises(TooLarge, match="messages"):
        solve(model, "dp", include=["reparameterization"])


@pytest.mark.parametrize("order", [2, 4])
def test_best_labelings_and_samples(order):
    for seed in range(25):
        model = random_model(seed, 7, forest=True, order=order, forbidden=0.06, whole=seed % 2)
        check_best("dp", model, 12)
        if seed < 8:
            check_samples("dp", model)


@pytest.mark.parametrize("scale", [1, 300, 1e5])
def test_a_shared_table_of_any_size_of_costs(scale):
    rng = np.random.default_rng(2)
    for _ in range(10):
        unary = rng.normal(size=(6, 3)) + scale * rng.integers(3, size=(6, 3))
        table = np.where(rng.random((3, 3)) < 0.15, np.inf, scale * rng.integers(3, size=(3, 3)))
        edges, weights = [(0, 1), (2, 1), (1, 3), (4, 3), (3, 5)], [2, 0.5, 2, 2, 2]
        model = Reference(list(unary), [(edge, weight * table) for edge, weight in zip(edges, weights, strict=True)])
        graph = {"type": "edges", "edges": edges, "weights": weights}
        request = {"unary": {"costs": unary}, "graph": graph, "pairwise": {"type": "table", "costs": table}}
        model.request = request.copy
        check_probabilities("dp", model)


def test_each_of_many_sequences_gets_its_own_answers():
    rng = np.random.default_rng(3)
    lengths, table = rng.integers(1, 5, 3000), rng.normal(size=(3, 3))
    costs = rng.normal(size=(lengths.sum(), 3))
    request = {
        "unary": {"costs": costs},
        "graph": {"type": "chain", "lengths": lengths},
        "pairwise": {"type": "table", "costs": table},
    }
    result = solve(request, "dp", include=["log_partition", "min_marginals"], best=5, samples={"count": 3})
    labelings, energies = np.array(result["best"]["labelings"]), np.array(result["best"]["energies"], float)
    assert np.shape(result["samples"]) == (3, len(costs))
    for member in [*range(0, 3000, 61), 2999]:
        start, length = lengths[:member].sum(), lengths[member]
        every = Reference(
            list(costs[start : start + length]), [((i, i + 1), table) for i in range(length - 1)]
        ).energies()
        assert result["log_partitions"][member] == pytest.approx(np.logaddexp.reduce(-every.ravel()))
        assert result["min_marginals"][start] == pytest.approx(every.reshape(3, -1).min(axis=1))
        assert energies[:, member] == pytest.approx(np.sort(np.append(every, [np.inf] * 2))[:5])
        found = [every[tuple(row)] if row[0] >= 0 else np.inf for row in labelings[:, start : start + length]]
        assert found == pytest.approx(energies[:, member])


def test_a_large_tree_is_solved_whatever_the_numbers_of_its_sites():
    rng, sites = np.random.default_rng(4), 60_000
    edges = np.stack([np.arange(1, sites), rng.integers(np.arange(1, sites))], axis=1)
    costs, weights, numbers = rng.random((sites, 2)), rng.random(sites - 1), rng.permutation(sites)
    plain, renumbered = (
        solve(
            {
                "unary": {"costs": unary},
                "graph": {"type": "edges", "edges": ends, "weights": weights},
                "pairwise": {"type": "potts"},
            },
            solver,
        )
        for unary, ends, solver in ((costs, edges, "graph_cut"), (costs[np.argsort(numbers)], numbers[edges], "dp"))
    )
    assert np.array(renumbered["labeling"])[numbers].tolist() == plain["labeling"]


@pytest.mark.parametrize(
    ("kind", "cap"), [("linear", None), ("linear", 300.5), ("linear", 2), ("quadratic", None), ("quadratic", 5e4)]
)
def test_many_labels_that_repel(kind, cap):
    rng, counts = np.random.default_rng(6), [1100, 1030, 1100]
    named = {"type": kind, "weight": -0.01 if kind == "linear" else -2e-5} | ({"cap": cap} if cap else {})
    unary = [
        np.where(rng.random(count) < 0.3, np.inf, rng.random(count) + np.sin(np.arange(count) / 90)) for count in counts
    ]
    request = {"labels": counts, "unary": {"costs": unary}, "graph": {"type": "chain"}, "pairwise": named}
    messages, table = solve(request, "dp", include=["messages"])["messages"], table_of(named, 1100)[:, :1030]
    assert messages["to_second"][0] == pytest.approx((unary[0][:, None] + table).min(axis=0))
    assert messages["to_second"][1] == pytest.approx((unary[1] + messages["to_second"][0] + table).min(axis=1))


def test_a_sum_that_cannot_keep_the_time_limit_is_refused():
    model = {"sites": 3, "labels": 80_000, "graph": {"type": "chain"}, "pairwise": {"type": "quadratic"}}
    with pytest.raises(TooLarge, match="80,000 labels"):
        solve(model, "dp", include=["log_partition"], stop={"seconds": 1})


@pytest.mark.parametrize("arrays", ["json", "npy"])
def test_rows_of_unlike_lengths_are_written_within_the_estimate(arrays):
    sites = 20_000
    model = {"labels": [2, 3] * (sites // 2), "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}
    task = task_for(model, "dp", include=["min_marginals", "marginals", "messages"], arrays=arrays)
    estimate = task.solver.memory(task.named.model, task.run) + written_memory(
        task.named.model, task.run.include, arrays
    )
    tracemalloc.start()
    text = dumps(task.result())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimate / 4 < peak < estimate
    rows = json.loads(text)["min_marginals"]
    if arrays == "npy":
        rows = [np.load(io.BytesIO(base64.b64decode(row["npy"]))).tolist() for row in rows[:4]]
    assert rows[:4] == [[0, 0], [0, 0, 2], [0, 0], [0, 0, 2]]
