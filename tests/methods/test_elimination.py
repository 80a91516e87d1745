"""Elimination's answers to every question, against enumeration and against plain NumPy."""

import gc
import itertools
import weakref

import numpy as np
import pytest

from solvers.algorithms.contraction import passes
from solvers.algorithms.contraction.grids import hopeless_width
from solvers.algorithms.contraction.planning import planner_of
from solvers.algorithms.contraction.pruning import pruned, sparsest_graph
from solvers.engine import driver
from solvers.engine.run import Run, Stopped
from solvers.errors import Invalid, TooLarge
from solvers.methods.elimination import exact_cost
from tests.support.oracle import Reference, random_model, solve, task_for
from tests.support.questions import check_best, check_marginal_map, check_probabilities, check_samples

EVERYTHING = ["marginals", "min_marginals", "log_partition"]


def small_models(count):
    for seed in range(count):
        yield random_model(seed, 7, order=2 + seed % 3, forbidden=0.05 * (seed % 4), whole=seed % 2)


def complete_graph(counts, scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    pairs = itertools.combinations(range(len(counts)), 2)
    tables = [((a, b), scale * rng.normal(size=(counts[a], counts[b]))) for a, b in pairs]
    return Reference([rng.normal(size=count) for count in counts], tables)


@pytest.fixture(params=[False, True], ids=["whole", "sliced"])
def slicing(request, monkeypatch):
    """Makes a tree seem too large until it has a few sliced sites."""
    if request.param:

        def memory(schedule, both_ways):
            wanted = min(2, len(schedule.tree.counts) - 1)
            return 1000.0 if len(schedule.sliced) >= wanted else 1e18 / schedule.slices

        monkeypatch.setattr("solvers.algorithms.contraction.planning.pass_memory", memory)


def test_every_question_on_small_models(slicing):
    for model in small_models(30):
        check_probabilities("elimination", model)
        check_best("elimination", model, 9)


def test_samples_follow_the_joint_distribution(slicing):
    for model in small_models(6):
        check_samples("elimination", model)


def test_samples_of_decisions_with_many_choices():
    check_samples("elimination", complete_graph([70, 80, 2], scale=3.0))


def test_marginal_map():
    for seed, model in enumerate(small_models(40)):
        check_marginal_map("elimination", model, [[1, 4], [0], [], [6, 2, 3, 2], range(7)][seed % 5])


@pytest.mark.parametrize("scale", [30, 1e3, 1e5])
def test_costs_too_large_for_scaled_sums(scale, slicing):
    for seed in range(4):
        model = complete_graph([2, 3, 2, 4, 3, 2], scale, seed)
        # Rounded tables tie, so that the small unary costs still decide the marginals.
        model.factors = [(sites, scale * np.round(table / scale)) for sites, table in model.factors]
        check_probabilities("elimination", model)
        check_samples("elimination", model)


@pytest.mark.parametrize("counts", [[2] * 17, [131, 37, 5, 3], [3, 1100, 7, 2], [7, 5, 3, 6, 5, 2, 9]])
@pytest.mark.parametrize("scale", [1, 1000])
def test_products_of_many_tiles_shared_among_threads(counts, scale, monkeypatch):
    monkeypatch.setattr(passes, "_SHARED_WORK", 2000)
    monkeypatch.setattr(passes, "_LONG_SUM", 30)
    check_probabilities("elimination", complete_graph(counts, scale))


def test_short_memory_slices_and_changes_no_answer():
    request = complete_graph([4] * 11, 0.3).request()
    roomy, task = (
        solve(request, "elimination", include=EVERYTHING),
        task_for(request, "elimination", include=EVERYTHING),
    )
    needed = exact_cost(task.named.model, task.run).memory
    task.run.memory.limit = task.run.memory.reserved + int(needed / 4)
    assert exact_cost(task.named.model, task.run).memory <= needed / 4
    tight = driver.solve(task.named.model, task.solver, task.run)
    assert tight.labeling.tolist() == roomy["labeling"]
    assert tight.extras["log_partition"] == pytest.approx(roomy["log_partition"], abs=1e-10)
    for name in ("marginals", "min_marginals"):
        np.testing.assert_allclose(tight.extras[name], np.ravel(roomy[name]), atol=1e-10)


def test_annealing_finds_a_far_cheaper_tree_than_any_order():
    model = task_for(
        {"graph": {"type": "grid"}, "unary": {"costs": np.zeros((18, 18, 2))}, "pairwise": {"type": "potts"}}
    ).named.model
    planner = planner_of(model, Run())
    planner.improve(1, 0, Run())
    greedy = planner.best.work
    planner.improve(4, 1e10, Run())
    assert planner.best.work < greedy / 4


def test_making_the_first_tree_can_be_stopped_and_taken_up_again():
    chain = {"graph": {"type": "chain"}, "unary": {"costs": np.zeros((50, 2))}, "pairwise": {"type": "potts"}}
    planner = planner_of(task_for(chain).named.model, Run())
    with pytest.raises(Stopped):
        planner.improve(1, 0, Run(cancelled=lambda: True))
    planner.improve(1, 0, Run())
    assert planner.best.width <= 2


def test_zeros_settle_sites_and_flat_tables_lose_them():
    same, flat = np.where(np.eye(3), 0, np.inf), np.arange(9.0).reshape(3, 1, 3).repeat(3, axis=1)
    model = Reference([np.zeros(3)] * 6, [((0, 1), same), ((1, 2), same), ((3, 4, 5), flat)], {0: 2})
    core = pruned(task_for(model.request()).named.model, Run())
    assert core.sites.tolist() == [3, 4, 5]
    assert sparsest_graph(core.model, Run()).sites.tolist() == [0, 2]
    check_probabilities("elimination", model)


def test_contradictory_pins_on_a_cycle_are_infeasible():
    differ = np.where(np.eye(2), np.inf, 0)
    model = Reference([np.zeros(2)] * 4, [((site, (site + 1) % 4), differ) for site in range(4)], {0: 0, 2: 1})
    result = solve(model.request(), "elimination", include=EVERYTHING, best=2, samples={"count": 2})
    assert (result["status"], result["log_partition"], result["samples"]) == ("infeasible", "-inf", None)
    assert result["best"] == {"labelings": [[-1] * 4] * 2, "energies": ["inf", "inf"]}
    assert solve(model.request())["status"] == "infeasible"


def test_a_plan_does_not_keep_its_model_alive():
    task = task_for(complete_graph([3] * 5).request(), "elimination", include=["marginals"])
    task.result()
    costs = weakref.ref(task.named.model.terms.pairwise.tables)
    gc.disable()
    try:
        del task
        assert costs() is None
    finally:
        gc.enable()


def test_maximize_takes_names_and_refuses_what_is_no_list_of_sites():
    model = {"sites": ["a", "b"], "unary": {"probs": [[0.4, 0.6], [0.5, 0.5]]}}
    result = solve(model, "elimination", maximize=["a"])
    assert (result["labeling"], result["energy"]) == ([1, -1], pytest.approx(-np.log(0.6)))
    for sites, cause in (
        ([2], "index of a site"),
        ([True, False], "flatnonzero"),
        ([[0, 1]], "flat"),
        (["c"], "named"),
    ):
        with pytest.raises(Invalid, match=cause):
            solve(model, "elimination", maximize=sites)


def test_a_refusal_names_the_key_for_estimates():
    with pytest.raises(TooLarge, match="`approximate`"):
        solve(complete_graph([2] * 45).request(), "elimination", include=["marginals"], stop={"seconds": 1})


def test_a_grid_is_refused_by_its_shape_only_where_it_really_is_joined():
    request = {"unary": {"costs": np.zeros((80, 80, 2))}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}}
    assert hopeless_width(task_for(request).named.model) == 80
    assert hopeless_width(task_for(request | {"evidence": {"0": 1}}).named.model) == 37
    request["graph"]["weights"] = [np.zeros((79, 80)), np.ones((80, 79))]
    log_z = solve(request, "elimination", include=["log_partition"])["log_partition"]
    assert log_z == pytest.approx(80 * (np.log(2) + 79 * np.log1p(np.exp(-1))))
