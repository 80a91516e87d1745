"""Loopy belief propagation, against brute force and against a literal version of itself."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import logsumexp, softmax, xlogy

from tests.support.oracle import Reference, check_claims, random_model, solve, task_for
from tests.support.sums import hellinger, true_log_partition, true_marginals

BOTH = ["marginals", "log_partition"]
POTENTIALS = [
    {"type": "potts", "weight": 0.3},
    {"type": "potts", "weight": -0.2},
    {"type": "linear", "weight": 0.18, "cap": 2.5},
    {"type": "linear", "weight": 0.1},
    {"type": "quadratic", "weight": 0.12, "cap": 6},
    {"type": "linear", "weight": 60, "cap": 3},
]


def as_edge_list(request):
    model = task_for(request).named.model
    edges = model.edge_list()
    graph = {"type": "edges", "edges": edges.ends, "weights": edges.weights}
    return request | {"unary": {"costs": model.costs.reshape(model.sites, -1)}, "graph": graph}


def weakened(model, by):
    return Reference(model.unary, [(sites, table / by) for sites, table in model.factors], model.evidence)


def literal_bp(model):
    """The marginals, and minus the Bethe free energy as its textbook sum of energies and entropies."""
    sent = [[np.zeros(count) for count in table.shape] for _, table in model.factors]
    for _ in range(60):
        beliefs = [-np.array(row, float) for row in model.unary]
        for (sites, _), messages in zip(model.factors, sent, strict=True):
            for site, message in zip(sites, messages, strict=True):
                beliefs[site] += message
        joints = []
        for (sites, table), messages in zip(model.factors, sent, strict=True):
            cavities = [beliefs[site] - message for site, message in zip(sites, messages, strict=True)]
            joints.append(joint := sum(np.ix_(*cavities)) - table)
            for axis, cavity in enumerate(cavities):
                message = logsumexp(np.moveaxis(joint, axis, 0).reshape(len(cavity), -1), axis=1) - cavity
                messages[axis] = message - message.max()
    marginals, total = [softmax(belief) for belief in beliefs], 0.0
    for (_, table), p in zip(model.factors, map(softmax, joints), strict=True):
        total -= (p * table + xlogy(p, p)).sum()
    for site, p in enumerate(marginals):
        degree = sum(site in sites for sites, _ in model.factors)
        total -= (p * model.unary[site] + (1 - degree) * xlogy(p, p)).sum()
    return marginals, total


def coarse_picture(labels, size=72):
    """Wavy regions of one colour each, and blurred, misplaced probabilities for them."""
    rng = np.random.default_rng(labels)
    truth = gaussian_filter(rng.normal(size=(size, size, labels)), (9, 9, 0)).argmax(axis=-1)
    image = 60.0 * truth + rng.normal(0, 5, truth.shape)
    probs = gaussian_filter(np.eye(labels)[np.roll(truth, 2, axis=0)], (4, 4, 0)).clip(0.03, 0.97)
    graph = {"type": "grid", "contrast": {"image": image, "sigma": 10}}
    return {"unary": {"probs": probs}, "graph": graph, "pairwise": {"type": "potts", "weight": 30}}


@pytest.mark.parametrize("pairwise", POTENTIALS)
@pytest.mark.parametrize(("shape", "connectivity"), [((23, 40), 4), ((40, 23), 8), ((7, 20, 6), 6)])
def test_lanes_agree_with_an_edge_list(shape, connectivity, pairwise):
    rng, strong = np.random.default_rng(0), pairwise["weight"] > 10
    graph = {"type": "grid", "connectivity": connectivity, "contrast": {"image": rng.random(shape), "sigma": 0.5}}
    costs = rng.random((*shape, 5)) * (6000 if strong else 6)
    request, solver = (
        {"unary": {"costs": costs}, "graph": graph, "pairwise": pairwise},
        {"name": "bp", "tolerance": 1e-4},
    )
    grid, listed = (solve(form, solver, include=BOTH) for form in (request, as_edge_list(request)))
    assert grid["approximate"]
    errors = abs(np.reshape(grid["marginals"], (-1, 5)) - listed["marginals"])
    assert (np.quantile(errors, 0.95) if strong else errors.max()) < 1e-3
    assert grid["log_partition"] == pytest.approx(listed["log_partition"], rel=1e-4, abs=0.02)


@pytest.mark.parametrize("order", [2, 4])
def test_fixed_point_and_bethe_estimate(order):
    for seed in range(4):
        model = weakened(random_model(seed, 7, order=order, cliques=1.5, whole=False), 4)
        # Cliques on the same sites might be merged, which changes the approximation.
        model = Reference(model.unary, list({frozenset(sites): (sites, t) for sites, t in model.factors}.values()))
        result = solve(model.request(), {"name": "bp", "tolerance": 1e-9}, include=BOTH)
        marginals, log_partition = literal_bp(model)
        assert hellinger(result["marginals"], marginals) < 1e-3
        assert result["log_partition"] == pytest.approx(log_partition, abs=1e-4)


@pytest.mark.parametrize("order", [2, 3])
def test_near_the_truth_when_weakly_coupled(order):
    for seed in range(10):
        model = weakened(random_model(seed, 7, order=order, cliques=1.3, whole=False), 8)
        result, energies = solve(model.request(), "bp", include=BOTH), model.energies()
        assert hellinger(result["marginals"], true_marginals(energies)) < 0.02
        assert result["log_partition"] == pytest.approx(true_log_partition(energies), abs=0.1)


@pytest.mark.parametrize("never", [np.inf, 1e30, 1e200])
@pytest.mark.parametrize("order", [2, 3])
def test_forbidden_combinations_give_no_nonsense(order, never):
    for seed in range(25):
        model = random_model(seed, 7, order=order, forbidden=0.08, whole=False)
        model.factors = [(sites, np.minimum(table, never)) for sites, table in model.factors]
        result, energies = solve(model.request(), "bp", include=BOTH), model.energies()
        check_claims(result, model)
        if energies.min() < 1e20:
            assert all(sum(row) == pytest.approx(1) for row in result["marginals"])
            assert result["log_partition"] == pytest.approx(true_log_partition(energies), abs=12)


def test_exact_on_a_forest():
    request = random_model(2, 9, forest=True, order=3).request()
    found, exact = (solve(request, solver, include=BOTH) for solver in ("bp", "dp"))
    assert [found[key] for key in (*BOTH, "approximate")] == [exact[key] for key in (*BOTH, "approximate")]


@pytest.mark.parametrize("form", ["grid", "edge list", "with a factor"])
@pytest.mark.parametrize("labels", [2, 4])
def test_a_picture_settles_at_its_best_labeling(labels, form):
    request = coarse_picture(labels)
    best = np.ravel(solve(request)["labeling"])
    if form == "edge list":
        request = as_edge_list(request)
    elif form == "with a factor":
        request["factors"] = [{"sites": [0, 1, 2], "costs": 0.1 * np.indices([labels] * 3).std(axis=0)}]
    result = solve(request, "bp", include=["marginals"], stop={"iterations": 12})
    probable = np.reshape(result["marginals"], (-1, labels)).argmax(axis=1)
    assert (probable == np.ravel(result["labeling"])).all()
    assert (probable == best).mean() > 0.99


def test_a_region_that_could_change_as_a_whole_is_the_least_sure():
    """The left patch is held by its border only just, the right one firmly. Inside, their pixels look alike."""
    costs, image = np.tile([0.0, 1.0], (40, 80, 1)), np.zeros((40, 80))
    for left, gain in ((10, 0.01), (50, 1.0)):
        image[10:30, left : left + 20], costs[10:30, left : left + 20] = 255, (gain, 0)
    graph = {"type": "grid", "contrast": {"image": image, "sigma": 10}}
    request = {"unary": {"costs": costs}, "graph": graph, "pairwise": {"type": "potts", "weight": 20}}
    doubt = np.min(solve(request, "bp", include=["marginals"])["marginals"], axis=-1)
    assert doubt[15:25, 15:25].min() > 1e-5
    assert np.median(doubt[10:30, 10:30]) > 1.5 * np.median(doubt[10:30, 50:70])
