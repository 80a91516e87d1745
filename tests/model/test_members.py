"""Stacks and sequences: each member must get what it would get alone."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp

from solvers.errors import Invalid, Unsupported
from solvers.model.members import member, member_energies
from tests.support.oracle import Reference, solve, task_for

LENGTHS = np.array([4, 1, 5, 2, 3])
USED = np.arange(5) < LENGTHS[:, None]
POTTS = {"type": "potts", "weight": 0.6}
ANY_GRAPH = ["auto", "exact", "elimination", "trws", "bp", "icm", "hcf", "local_hcf", "tree_icm", "expansion"]


def floats(lists):
    return np.array(lists, float)


def sequences(costs, stacked, pairwise=POTTS, **graph):
    """`costs` is padded. The padding becomes NaN, or is left out."""
    unary = np.where(USED[..., None], costs, np.nan) if stacked else costs[USED]
    graph = {"type": "chain", "lengths": LENGTHS, **graph}
    return {"stacked": stacked, "unary": {"costs": unary}, "graph": graph, "pairwise": pairwise}


def by_member(values, stacked):
    values = floats(values)
    return np.split(values[USED] if stacked else values, LENGTHS.cumsum()[:-1])


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("solver", ["auto", "dp", "elimination"])
@pytest.mark.parametrize("trouble", [None, np.inf, 1e30])
def test_sequences_against_brute_force(stacked, solver, trouble):
    rng = np.random.default_rng(0)
    costs, table, weights = rng.random((5, 5, 3)), rng.random((3, 3)), rng.random((5, 4))
    if trouble:
        costs[2, 1] = trouble
    given = np.where(USED[:, 1:], weights, np.nan) if stacked else weights[USED[:, 1:]]
    model = sequences(costs, stacked, {"type": "table", "costs": table}, weights=given)
    result = solve(model, solver, include=["log_partition", "marginals"])
    labelings, marginals = by_member(result["labeling"], stacked), by_member(result["marginals"], stacked)
    for index, length in enumerate(LENGTHS):
        alone = Reference(costs[index, :length], [((i, i + 1), weights[index, i] * table) for i in range(length - 1)])
        every = alone.energies()
        assert float(result["energies"][index]) == pytest.approx(every.min())
        assert float(result["log_partitions"][index]) == pytest.approx(logsumexp(-every))
        if every.min() == math.inf:
            assert (result["statuses"][index], set(labelings[index])) == ("infeasible", {-1})
        elif every.min() < 1e30:
            assert (result["statuses"][index], alone.energy(labelings[index].astype(int))) == (
                "optimal",
                pytest.approx(every.min()),
            )
            first_site = np.exp(-every - logsumexp(-every)).reshape(3, -1).sum(axis=1)
            assert marginals[index][0] == pytest.approx(first_site)
    assert float(result["energy"]) == pytest.approx(floats(result["energies"]).sum())
    assert float(result["log_partition"]) == pytest.approx(floats(result["log_partitions"]).sum())
    assert result["status"] == ("infeasible" if trouble == np.inf else "optimal")
    assert not stacked or (floats(result["labeling"])[~USED] == -1).all()


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("solver", [*ANY_GRAPH, "dp", "graph_cut", "anneal"])
def test_a_forbidden_sequence_spoils_no_other_under_any_solver(stacked, solver):
    costs = np.random.default_rng(1).random((5, 5, 2))
    costs[2, 3] = np.inf
    result = solve(sequences(costs, stacked), solver, stop={"iterations": 30})
    for index, labeling in enumerate(by_member(result["labeling"], stacked)):
        if index == 2:
            assert (result["energies"][index], set(labeling)) == ("inf", {-1})
            continue
        alone = Reference(
            costs[index, : len(labeling)], [((i, i + 1), 0.6 - 0.6 * np.eye(2)) for i in range(len(labeling) - 1)]
        )
        assert result["energies"][index] == pytest.approx(alone.energy(labeling.astype(int)))
        assert result["statuses"][index] == "feasible" or result["energies"][index] == pytest.approx(
            alone.energies().min()
        )


@pytest.mark.parametrize("solver", ANY_GRAPH)
def test_a_stack_of_pictures_is_solved_one_by_one(solver):
    rng = np.random.default_rng(2)
    logits, images, masks = rng.normal(size=(3, 3, 3, 4)), rng.random((3, 2, 3, 4)), rng.random((3, 3, 4)) < 0.8
    seeds = np.where(rng.random((3, 3, 4)) < 0.2, 1, -1)

    def model(chosen, label_axis):
        contrast = {"image": images[chosen], "sigma": 0.5}
        graph = {"type": "grid", "connectivity": 8, "mask": masks[chosen], "contrast": contrast}
        unary = {"logits": logits[chosen], "label_axis": label_axis}
        return {"unary": unary, "graph": graph, "pairwise": POTTS, "evidence": seeds[chosen]}

    result = solve(model(slice(None), 1) | {"stacked": True}, solver)
    alone = [solve(model(index, 0), solver) for index in range(3)]
    assert result["labeling"] == [one["labeling"] for one in alone]
    assert result["energies"] == [one["energy"] for one in alone]
    assert result["statuses"] == [one["status"] for one in alone]


RNG = np.random.default_rng(3)
CYCLE = [[0, 1], [2, 1], [2, 3], [3, 0]]
TABLES, WEIGHTS, MATRICES = RNG.random((3, 4, 2, 2)), RNG.random((3, 4)), RNG.random((3, 4, 4))
FACTORS = [{"sites": [3, 0, 1], "costs": RNG.random((2, 2, 2))}, {"sites": [2, 0], "costs": RNG.random((2, 2))}]


@pytest.mark.parametrize(
    "pieces",
    [
        lambda at: {},
        lambda at: {"graph": {"type": "edges", "edges": CYCLE, "weights": WEIGHTS[at]}, "pairwise": POTTS},
        lambda at: {"graph": {"type": "edges", "edges": CYCLE}, "pairwise": {"type": "table", "costs": TABLES[at]}},
        lambda at: {"graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": TABLES[0, :3]}},
        lambda at: {"graph": {"type": "adjacency", "matrix": MATRICES[at]}, "pairwise": POTTS},
        lambda at: {"graph": {"type": "adjacency", "matrix": MATRICES[0]}, "pairwise": POTTS},
        lambda at: {"graph": {"type": "chain"}, "pairwise": POTTS, "factors": FACTORS},
    ],
)
def test_any_graph_can_be_stacked(pieces):
    costs = np.random.default_rng(4).random((3, 4, 2))
    stack = {"stacked": True, "unary": {"costs": costs}, **pieces(slice(None))}
    result = solve(stack)
    alone = [solve({"unary": {"costs": costs[index]}, **pieces(index)}) for index in range(3)]
    assert result["labeling"] == [one["labeling"] for one in alone]
    assert result["energies"] == pytest.approx([one["energy"] for one in alone])
    assert member_energies(task_for(stack).named.model, np.ravel(result["labeling"])) == pytest.approx(
        result["energies"]
    )


@pytest.mark.parametrize(
    "term",
    [
        lambda images: {"dense": [{"weight": 3, "sigma_space": 2, "image": images, "sigma_image": 0.3}]},
        lambda images: {"label_costs": [1, 3, 9], "pairwise": POTTS},
    ],
)
def test_each_member_pays_its_own_global_terms(term):
    rng = np.random.default_rng(7)
    logits, images = rng.normal(size=(2, 3, 4, 3)), rng.random((2, 3, 4))

    def model(chosen):
        return {"unary": {"logits": logits[chosen]}, "graph": {"type": "grid"}, **term(images[chosen])}

    stack = model(slice(None)) | {"stacked": True}
    result = solve(stack)
    assert result["energies"] == [solve(model(index))["energy"] for index in range(2)]
    assert task_for(stack).named.model.energy(np.ravel(result["labeling"])) == pytest.approx(result["energy"], rel=1e-5)


@pytest.mark.parametrize("solver", ["auto", "elimination"])
def test_rankings_samples_and_min_marginals_are_each_members_own(solver):
    costs = np.tile(np.random.default_rng(8).random((3, 2)), (5, 1, 1))
    costs[2, 0] = np.inf
    chain = {"graph": {"type": "chain"}, "pairwise": POTTS}
    questions = {"best": 3, "samples": {"count": 40}, "include": ["min_marginals"]}
    result = solve(chain | {"stacked": True, "unary": {"costs": costs}}, solver, **questions)
    alone = solve(chain | {"unary": {"costs": costs[0]}}, solver, **questions)
    energies, samples = floats(result["best"]["energies"]), floats(result["samples"])
    for index in (0, 1, 3, 4):
        assert energies[:, index] == pytest.approx(alone["best"]["energies"])
        assert floats(result["min_marginals"][index]) == pytest.approx(floats(alone["min_marginals"]))
    assert (set(energies[:, 2]), set(samples[:, 2].flat)) == ({math.inf}, {-1})
    assert len({samples[:, index].tobytes() for index in range(5)}) == 5


def test_a_stack_of_continuous_signals():
    observed = np.random.default_rng(5).random((5, 5))
    shared = {"labels": "continuous", "pairwise": {"type": "quadratic"}}
    graph = {"type": "chain", "lengths": LENGTHS}
    result = solve(shared | {"stacked": True, "unary": {"observed": np.where(USED, observed, np.nan)}, "graph": graph})
    for row, length, energy in zip(observed, LENGTHS, result["energies"], strict=True):
        alone = solve(shared | {"unary": {"observed": row[:length]}, "graph": {"type": "chain"}})
        assert energy == pytest.approx(alone["energy"], abs=1e-6)


def test_without_time_each_member_still_has_its_first_guess(monkeypatch):
    monkeypatch.setattr("solvers.engine.sharing.GRACE_SECONDS", -1)
    costs = np.random.default_rng(6).random((3, 2, 2, 2))
    costs[1, 0, 0] = np.inf
    model = {"stacked": True, "unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": POTTS}
    result = solve(model, "icm", stop={"seconds": 0})
    assert (result["stopped"], result["statuses"]) == ("seconds", ["feasible", "unknown", "feasible"])
    assert result["labeling"][2] == costs[2].argmin(axis=-1).tolist()


COSTS = np.zeros((5, 5, 2))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (sequences(COSTS, True, lengths=[1, 2]), "2 × steps"),
        (sequences(COSTS, True, lengths=[1, 2, 3, 4, 6]), "only 5 steps"),
        (sequences(COSTS, True, lengths=[5] * 5), "`lengths`"),
        (sequences(COSTS, True) | {"stacked": None}, "`stacked: true`"),
        (sequences(COSTS, False, lengths=[15, 0]), "empty"),
        (sequences(COSTS, False, lengths=[16, -1]), "no number of sites"),
        (sequences(COSTS, False, weights=[1, 2]), "10 edges"),
        (sequences(COSTS, False) | {"factors": [{"sites": [3, 4], "costs": np.eye(2)}]}, "different sequences"),
        ({"stacked": True, "unary": {"costs": COSTS[0]}}, "axis of members"),
        ({"stacked": True, "unary": {"costs": COSTS, "label_axis": 0}}, "label axis is 1"),
        ({"stacked": True, "unary": {"costs": COSTS}, "sites": list("abcde")}, "batch"),
    ],
)
def test_members_that_do_not_fit_are_refused(model, cause):
    with pytest.raises(Invalid, match=cause):
        solve(model)


def test_messages_are_refused_for_members():
    with pytest.raises(Unsupported, match="batch"):
        solve(sequences(COSTS, True), include=["messages"])


def test_taking_one_member_of_an_edge_list_costs_nothing_for_the_others():
    members, ring = 2000, np.c_[np.arange(50), np.roll(np.arange(50), 1)]
    request = {"stacked": True, "unary": {"costs": np.zeros((members, 50, 2))}, "pairwise": {"type": "potts"}}
    model = task_for(request | {"graph": {"type": "edges", "edges": ring}}).named.model
    member(model, 0)
    tracemalloc.start()
    last = member(model, members - 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(last.edge_list().ends, ring)
    assert peak < model.edge_count
