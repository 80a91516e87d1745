"""`approximate: true`: join graphs, samplers and the choice between them and the exact answer."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import mannwhitneyu

from solvers.algorithms.approximate import gibbs, widening
from solvers.algorithms.approximate.mini_buckets import mini_buckets
from solvers.algorithms.approximate.pools import Pool
from solvers.algorithms.approximate.propagation import Propagation, written_terms
from solvers.algorithms.approximate.sampling import annealed_draws, guided_draws
from solvers.algorithms.contraction.pruning import pruned
from solvers.engine.extras import probabilities
from solvers.engine.run import Run
from solvers.errors import TooLarge, Unsupported
from solvers.strategies import answering
from tests.methods.test_bp import coarse_picture
from tests.support.oracle import Reference, check_claims, random_model, solve, task_for
from tests.support.sums import by_site, hellinger, true_log_partition, true_marginals

NO_HURRY = {"seconds": 600}
EVERYTHING = ["marginals", "min_marginals", "log_partition"]


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    monkeypatch.setattr(gibbs, "_MOST_SWEEPS", 5)


@pytest.fixture
def out_of_reach(monkeypatch):
    """As if no model were narrow enough for elimination."""
    monkeypatch.setattr(answering, "_should_fit", lambda model, run: False)


def feasible_models(count, **options):
    models = (random_model(seed, 8, whole=False, **options) for seed in range(1000))
    for model in models:
        if np.isfinite(energies := model.energies()).any() and (count := count - 1) >= 0:
            yield model, energies
        if count <= 0:
            return


def propagated(model, bits, soft=True, caution=0.0, iterations=1):
    terms, run = written_terms(model, Run()), Run()
    propagation = Propagation(terms, mini_buckets(terms.cliques, terms.counts, bits, run), soft, run, caution)
    for _ in range(iterations):
        propagation.iterate(run, 0.3)
    return propagation


def finished(draws):
    while True:
        try:
            next(draws)
        except StopIteration as end:
            return end.value


def spin_glass(side, strength=1.0):
    rng = np.random.default_rng(side)
    weights = [rng.normal(0, strength, shape) for shape in ((side - 1, side), (side, side - 1))]
    unary = {"costs": rng.normal(0, 0.5, (side, side, 2))}
    return {"unary": unary, "graph": {"type": "grid", "weights": weights}, "pairwise": {"type": "potts"}}


@pytest.mark.parametrize("scale", [1, 400])
def test_a_join_graph_without_splits_is_exact(scale):
    for model, _ in feasible_models(12, order=4, forbidden=0.05):
        model.factors = [(sites, scale * table) for sites, table in model.factors]
        built, energies = task_for(model.request()).named.model, model.energies()
        sums, minima = propagated(built, 20), propagated(built, 20, soft=False)
        assert sums.join.splits == 0
        assert sums.log_partition() == pytest.approx(true_log_partition(energies), abs=1e-6)
        marginals = np.concatenate(true_marginals(energies))
        assert probabilities(sums.beliefs, built.label_starts) == pytest.approx(marginals, abs=1e-7)
        rows = np.split(minima.beliefs, built.label_starts[1:-1])
        for row, expected in zip(rows, by_site(energies, np.min), strict=True):
            assert row - row.min() == pytest.approx(expected - energies.min(), abs=1e-6)


def test_full_caution_bounds_the_partition_function():
    for model, energies in feasible_models(10, order=3):
        built = task_for(model.request()).named.model
        assert propagated(built, 4, caution=1.0, iterations=40).log_partition() >= true_log_partition(energies) - 1e-3


@pytest.mark.parametrize("sampler", ["bold guide", "cautious guide", "annealed"])
def test_each_sampler_corrects_to_the_truth(sampler):
    rng, run = np.random.default_rng(0), Run()
    splits = 0
    for model, _ in feasible_models(4, order=3, forbidden=0.04):
        model.factors = [(sites, table / 2) for sites, table in model.factors]
        core, energies = pruned(task_for(model.request()).named.model, run), model.energies()
        guide = propagated(core.model, 3, caution=float(sampler == "cautious guide"), iterations=2)
        splits += guide.join.splits
        pool = Pool(core.model.label_starts, 50)
        for _ in range(8):
            draws = annealed_draws(core.model, 300, rng, run) if sampler == "annealed" else None
            pool.add(finished(draws or guided_draws(guide, 8000, rng, run)), rng)
        estimate, exact = pool.estimate(), propagated(core.model, 20)
        assert estimate.log_partition - core.constant == pytest.approx(true_log_partition(energies), abs=0.08)
        assert estimate.marginals == pytest.approx(probabilities(exact.beliefs, core.model.label_starts), abs=0.04)
        assert all(core.model.energy(labeling) < np.inf for labeling in pool.labelings)
    assert splits > 4


def test_exact_where_that_fits():
    for forest in (True, False):
        request = random_model(3, 8, forest=forest, order=3).request()
        allowed, exact = (solve(request, include=EVERYTHING, approximate=key) for key in (True, False))
        assert not allowed["approximate"]
        assert [allowed[key] for key in (*EVERYTHING, "status")] == [exact[key] for key in (*EVERYTHING, "status")]


def test_the_refusal_names_the_key():
    with pytest.raises(TooLarge, match="`approximate`"):
        solve(spin_glass(60), include=["marginals"])


@pytest.mark.parametrize("never", [np.inf, 1e30])
def test_every_answer_with_evidence_and_forbidden_entries(out_of_reach, never):
    for model, _ in feasible_models(4, order=3, forbidden=0.05, cliques=1.5, most_labels=3):
        model.factors = [(sites, np.minimum(table, never)) for sites, table in model.factors]
        energies = model.energies()
        result = solve(model.request(), include=EVERYTHING, samples={"count": 3000}, approximate=True, stop=NO_HURRY)
        check_claims(result, model)
        assert (result["approximate"], result["status"]) == (True, "optimal")
        assert hellinger(result["marginals"], true_marginals(energies)) < 0.01
        assert result["log_partition"] == pytest.approx(true_log_partition(energies), abs=0.03)
        for row, expected in zip(result["min_marginals"], by_site(energies, np.min), strict=True):
            assert ((np.array(row, float) > 1e3) == (expected > 1e3)).all()
        drawn = np.ravel_multi_index(np.transpose(result["samples"]), energies.shape)
        assert energies.ravel()[drawn].max() < 1e3
        assert abs(np.bincount(drawn, minlength=energies.size) / 3000 - softmax(-energies.ravel())).max() < 0.04


@pytest.mark.parametrize("never", [np.inf, 1e30, 1e200])
def test_samplers_make_up_for_narrow_join_graphs(out_of_reach, never, monkeypatch):
    monkeypatch.setattr(widening, "_FIRST_BITS", 3)
    monkeypatch.setattr(widening, "_MOST_BITS", 3)
    for model, _ in feasible_models(3, order=3, forbidden=0.05):
        model.factors = [(sites, np.minimum(table, never)) for sites, table in model.factors]
        stop, energies = {"iterations": 8, "seconds": 600}, model.energies()
        result = solve(model.request(), include=["marginals", "log_partition"], approximate=True, stop=stop)
        assert hellinger(result["marginals"], true_marginals(energies)) < 0.02
        assert result["log_partition"] == pytest.approx(true_log_partition(energies), abs=0.15)


@pytest.mark.parametrize("never", [1e30, 1e200])
def test_annealing_keeps_its_digits_past_huge_costs(never):
    model, _ = next(feasible_models(1, order=3, forbidden=0.05))
    model.evidence, model.unary = {}, [np.minimum(row, never) for row in model.unary]
    model.factors = [(sites, np.minimum(table / 2, never)) for sites, table in model.factors]
    draws = annealed_draws(task_for(model.request()).named.model, 100, np.random.default_rng(0), Run())
    assert finished(draws).log_partition == pytest.approx(true_log_partition(model.energies()), abs=1.5)


def test_an_infeasible_model_has_no_distribution(out_of_reach):
    differ = [[np.inf, 0], [0, np.inf]]
    request = {"sites": 3, "labels": 2, "factors": [{"sites": [s, (s + 1) % 3], "costs": differ} for s in range(3)]}
    result = solve(request, include=EVERYTHING, samples={"count": 2}, approximate=True)
    assert (result["status"], result["log_partition"]) == ("infeasible", "-inf")
    assert result["marginals"] is result["samples"] is None


def test_more_work_comes_closer(out_of_reach):
    request = spin_glass(14, 2.0)
    exact, errors = solve(request, "elimination", include=["marginals", "log_partition"]), []
    for iterations in (2, 100):
        stop = {"iterations": iterations, "seconds": 600}
        result = solve(request, include=["marginals", "log_partition"], approximate=True, stop=stop)
        errors.append(hellinger(*(np.reshape(one["marginals"], (-1, 2)) for one in (result, exact))))
    assert errors[1] < min(0.01, errors[0] / 2)
    assert result["log_partition"] == pytest.approx(exact["log_partition"], abs=0.1)


@pytest.mark.parametrize("graph", ["chain", "grid", "stacked chains"])
def test_there_is_an_answer_with_no_time_at_all(graph):
    shape = (30_000,) if graph == "chain" else (90, 90)
    costs = np.random.default_rng(0).integers(0, 5, (*shape, 2))
    request = {"unary": {"costs": costs}, "graph": {"type": "grid" if graph == "grid" else "chain"}}
    request |= {"pairwise": {"type": "potts"}, "stacked": graph == "stacked chains"}
    result = solve(request, include=EVERYTHING, samples={"count": 2}, approximate=True, stop={"seconds": 0})
    assert np.sum(result["marginals"], axis=-1) == pytest.approx(np.ones(shape))
    assert np.shape(result["min_marginals"]) == (*shape, 2)
    assert np.shape(result["samples"]) == (2, *shape)
    assert result["log_partition"] >= -result["energy"]


@pytest.mark.parametrize("labels", [2, 4])
def test_a_picture_with_a_mask_and_evidence(labels):
    request = coarse_picture(labels, 96)
    request["graph"]["mask"] = mask = np.ones((96, 96), bool)
    mask[:10, :20] = False
    request["evidence"] = {str(50 * 96 + 50): 1}
    result = solve(request, include=EVERYTHING, samples={"count": 3}, approximate=True, stop={"seconds": 60})
    labeling, lowest, samples = (np.array(result[key], float) for key in ("labeling", "min_marginals", "samples"))
    assert result["approximate"]
    assert (lowest.min(axis=-1)[mask] == result["energy"]).all()
    assert (np.argmax(result["marginals"], axis=-1) == labeling)[mask].mean() > 0.99
    assert (samples == labeling).mean() > 0.98
    assert (samples[:, 50, 50] == 1).all()
    assert (samples[:, ~mask] == -1).all()
    assert (result["marginals"][50][50][1], lowest[50, 50, 0]) == (1, np.inf)


def test_margins_single_out_the_wrong_pixels():
    rng, truth = np.random.default_rng(0), np.indices((96, 96)).sum(axis=0) // 24 % 3
    costs = 1.2 * (truth[..., None] != np.arange(3)) + rng.normal(size=(96, 96, 3))
    request = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 1}}
    result = solve(request, include=["min_marginals"], approximate=True, stop=NO_HURRY)
    margins, wrong = np.sort(result["min_marginals"])[..., 1], result["labeling"] != truth
    assert mannwhitneyu(margins[~wrong], margins[wrong]).statistic > 0.88 * wrong.sum() * (~wrong).sum()


def test_gibbs_samples_of_a_large_grid_match_its_marginals_and_repeat():
    request, asked = spin_glass(75, 0.3), {"approximate": True, "stop": NO_HURRY}
    request["graph"]["weights"] = [abs(weights) for weights in request["graph"]["weights"]]
    first, again = (solve(request, samples={"count": 1, "seed": 5}, **asked) for _ in range(2))
    assert first["samples"] == again["samples"]
    marginals = np.array(solve(request, include=["marginals"], **asked)["marginals"])[..., 1]
    bins = np.digitize(marginals, [0.3, 0.5, 0.7])
    for index in range(4):
        drawn = np.array(first["samples"])[0, bins == index]
        assert drawn.mean() == pytest.approx(marginals[bins == index].mean(), abs=0.05)


def test_each_member_of_a_stack_is_estimated(out_of_reach):
    costs = np.random.default_rng(0).normal(size=(3, 4, 4, 2))
    request = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}, "stacked": True}
    found, exact = (solve(request, include=EVERYTHING, approximate=key) for key in (True, False))
    assert found["approximate"]
    for key in ("marginals", "min_marginals", "log_partitions"):
        assert np.array(found[key]) == pytest.approx(np.array(exact[key]), abs=1e-6)


def test_label_costs_are_estimated_near_the_best_labeling():
    costs, fees = np.random.default_rng(0).random((5, 3)), np.array([0.5, 0.3, 9.0])
    request = {"unary": {"costs": costs}, "graph": {"type": "chain"}, "pairwise": {"type": "potts", "weight": 0.1}}
    costs[0, 1] = costs[4, 0] = 9
    energies = Reference(list(costs), [((site, site + 1), 0.1 * (1 - np.eye(3))) for site in range(4)]).energies()
    energies += sum(fee * (np.indices(energies.shape) == label).any(axis=0) for label, fee in enumerate(fees))
    with pytest.raises(Unsupported, match="`approximate`"):
        solve(request | {"label_costs": fees}, include=["marginals"])
    result = solve(request | {"label_costs": fees}, include=EVERYTHING, approximate=True)
    assert (result["approximate"], result["energy"]) == (True, pytest.approx(energies.min()))
    assert hellinger(result["marginals"], true_marginals(energies)) < 0.03
    assert result["log_partition"] == pytest.approx(true_log_partition(energies), abs=0.05)
    assert np.min(result["min_marginals"], axis=1) == pytest.approx([energies.min()] * 5)


@pytest.mark.parametrize("megabytes", [1, 3, 50])
def test_little_memory_gives_a_coarser_answer(out_of_reach, megabytes):
    task = task_for(spin_glass(40), include=EVERYTHING, approximate=True, stop={"iterations": 6, "seconds": 600})
    task.run.memory.limit = task.run.memory.reserved + megabytes * 2**20
    result = task.result()
    assert result["approximate"]
    assert all(result[key] is not None for key in EVERYTHING)
    assert result["log_partition"] > 100 - result["energy"]
