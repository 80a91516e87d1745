"""Fits to the data alone."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import logsumexp

from solvers.runtime import parallel
from tests.support.fits import POTTS_GRID, SIGMA, VALUES, WEIGHT, fit, markov_sample, potts_sample
from tests.support.oracle import Reference, solve

EVERYTHING = [VALUES, SIGMA, WEIGHT]
MEANS, SIGMAS = np.array([10.0, 20, 30]), np.array([2.5, 3.5, 4.5])
TRANSITIONS = np.array([[0.9, 0.1, 0.0], [0.02, 0.9, 0.08], [0.15, 0.0, 0.85]])


def picture(observed, labels, **more):
    return POTTS_GRID | {"labels": labels, "unary": {"observed": observed}} | more


@pytest.fixture(scope="module")
def field():
    rng = np.random.default_rng(0)
    truth = potts_sample(rng, (96, 96), 3, 0.85)
    return truth, rng.normal(MEANS[truth], SIGMAS[truth])


@pytest.mark.parametrize(("start", "unit"), [(0.3, 1), (0, 1e-20), (1e30, 1e20), (-3, 1)])
def test_a_field_gives_back_the_parameters_that_it_was_drawn_with(field, start, unit):
    truth, observed = field
    found = fit(picture((observed + 1e6) * unit, 3, pairwise={"type": "potts", "weight": start}), EVERYTHING)
    assert found["stopped"] == "converged"
    np.testing.assert_allclose(found[VALUES] / unit - 1e6, MEANS, atol=0.4)
    np.testing.assert_allclose(found[SIGMA] / unit, SIGMAS, rtol=0.08)
    assert found[WEIGHT] == pytest.approx(0.85, rel=0.08)
    nearest = np.abs(observed[..., None] - MEANS).argmin(-1)
    assert np.mean(found["labeling"] != truth) < 0.7 * np.mean(nearest != truth)


def test_an_edge_list_with_other_weights_fits_as_the_grid_does(field):
    truth, observed = field
    sites = np.arange(truth.size).reshape(truth.shape)
    edges = np.concatenate(
        [np.stack([a, b], -1).reshape(-1, 2) for a, b in [(sites[1:], sites[:-1]), (sites[:, 1:], sites[:, :-1])]]
    )
    graph = {"type": "edges", "edges": edges, "weights": np.full(len(edges), 1e-6)}
    assert fit(picture(observed.ravel(), 3, graph=graph), EVERYTHING)[WEIGHT] == pytest.approx(0.85e6, rel=0.08)


def test_what_is_masked_or_has_no_weight_is_not_read(field):
    truth, observed = field
    rng = np.random.default_rng(1)
    mask, weights = np.indices(truth.shape).sum(0) > 40, rng.random(truth.shape) > 0.1
    unary = {"observed": np.where(mask & weights, observed, np.nan), "weights": weights}
    found = fit(picture(None, 3, unary=unary, graph={"type": "grid", "mask": mask}), EVERYTHING)
    np.testing.assert_allclose(found[VALUES], MEANS, atol=0.5)
    np.testing.assert_array_equal(np.array(found["labeling"]) == -1, ~mask)


def test_evidence_is_kept_and_names_the_classes(field):
    truth, observed = field
    evidence = np.where(np.random.default_rng(2).random(truth.shape) < 0.01, 2 - truth, -1)
    found = fit(picture(observed, 3, evidence=evidence), EVERYTHING)
    np.testing.assert_allclose(found[VALUES], MEANS[::-1], atol=0.5)
    np.testing.assert_array_equal(np.array(found["labeling"])[evidence >= 0], evidence[evidence >= 0])


def test_a_given_start_keeps_its_order_and_shape_and_an_empty_class_its_mean(field):
    unary = {"observed": field[1], "values": [33, 8, 1000, 19], "sigma": 9}
    found = fit(POTTS_GRID | {"unary": unary}, EVERYTHING)
    np.testing.assert_allclose(found[VALUES], [30, 10, 1000, 20], atol=1.2)
    assert found[SIGMA] == pytest.approx(3.5, abs=0.4)


@pytest.mark.parametrize(
    "potential", [{"type": "table", "costs": [[0, 2.5, 1e30], [0.2, 0, 1], [1, 1.5, 0]]}, {"type": "linear"}]
)
def test_the_labeling_is_each_sites_most_probable_label(potential):
    observed = np.random.default_rng(3).normal(1, 1, (3, 3))
    model = {"graph": {"type": "grid"}, "pairwise": potential, "unary": {"observed": observed, "values": [0, 1, 2]}}
    found = fit(model | {"unary": model["unary"] | {"sigma": [1, 1, 1]}}, ["/unary/sigma/0"])
    unary = model["unary"] | {"sigma": [float(found["/unary/sigma/0"]), 1, 1]}
    marginals = np.array(solve(model | {"unary": unary}, "elimination", include=["marginals"])["marginals"])
    chosen = np.take_along_axis(marginals, np.array(found["labeling"])[..., None], -1)[..., 0]
    assert (chosen > marginals.max(-1) - 0.15).all()


@pytest.mark.parametrize("graph", ["grid", "chain"])
@pytest.mark.parametrize("levels", [[0.0], [7.0], [3.0, 9.0]])
def test_data_without_noise_and_with_too_few_values_is_labelled_exactly(graph, levels):
    truth = np.indices((12, 12))[0] * len(levels) // 12
    truth = truth.ravel() if graph == "chain" else truth
    found = fit(picture(np.take(levels, truth), 3, graph={"type": graph}), EVERYTHING)
    np.testing.assert_array_equal(found["labeling"], truth)
    np.testing.assert_allclose(found[VALUES][: len(levels)], levels, atol=1e-5)
    assert (found[SIGMA] > 0).all()
    assert np.isfinite([found["objective"], found[WEIGHT]]).all()


@pytest.mark.parametrize("labels", [2, 4, 8])
def test_small_patches_of_plainly_different_colours_stay_apart(labels):
    rng = np.random.default_rng(labels)
    colours = np.array([[120, 120, 120], [200, 80, 80], [80, 200, 80], [80, 80, 200], [180, 180, 30], [30, 180, 180]])
    colours = np.concatenate([colours, [[180, 30, 180], [240, 240, 240]]])[:labels]
    truth = np.zeros((100, 100), int)
    for label in range(1, labels):
        truth[12 * label : 12 * label + 6, 40:46] = label
    shading = np.linspace(-12, 12, 100)[:, None]
    image = (colours[truth] + shading + rng.normal(0, 8, (100, 100, 3))).clip(0, 255).astype(np.uint8)
    found = fit(picture(image, labels), EVERYTHING)
    assert (np.diff(found[VALUES][:, 0]) >= 0).all()
    assert np.mean(np.abs(found[VALUES][found["labeling"]] - colours[truth]).max(-1) > 15) < 0.001


def test_stray_pixels_take_no_class_from_the_regions():
    rng = np.random.default_rng(7)
    truth = np.indices((90, 90))[0] // 30
    image = np.array([[60, 60, 90], [90, 110, 60], [140, 80, 80]])[truth] + rng.normal(0, 6, (90, 90, 3))
    image[rng.random(truth.shape) < 0.002] = 255
    assert np.mean(fit(picture(image, 3), EVERYTHING)["labeling"] == truth) > 0.99


def test_a_stack_of_volumes_shares_its_classes():
    rng = np.random.default_rng(4)
    truth = (np.indices((2, 8, 10, 12)).sum(0) > 14).astype(int)
    found = fit(picture(truth + rng.normal(0, 0.4, truth.shape), 2, stacked=True), EVERYTHING)
    np.testing.assert_allclose(found[VALUES], [0, 1], atol=0.06)
    assert np.mean(found["labeling"] != truth) < 0.05


@pytest.mark.parametrize("forbids", [False, True])
def test_a_chain_gives_back_its_transitions(forbids):
    rng = np.random.default_rng(5)
    truth = markov_sample(rng, TRANSITIONS, 6000)
    start = (TRANSITIONS > 0) * 1.0 if forbids else np.ones((3, 3))
    graph, potential = {"type": "chain", "lengths": [100] * 60}, {"type": "table", "probs": start}
    model = picture(rng.normal(MEANS[truth], SIGMAS[truth]), 3, graph=graph, pairwise=potential)
    found = fit(model, [VALUES, SIGMA, "/pairwise/probs"])
    np.testing.assert_allclose(found["/pairwise/probs"], TRANSITIONS, atol=0.03)
    np.testing.assert_allclose(found["/pairwise/probs"].sum(axis=1), 1)
    np.testing.assert_array_equal(found["/pairwise/probs"] == 0, start == 0)
    np.testing.assert_allclose(found[SIGMA], SIGMAS, rtol=0.08)
    assert (np.diff([row["objective"] for row in found["trace"]]) <= 0).all()


@pytest.mark.parametrize("start", [0.3, 1e30])
def test_on_a_tree_it_is_the_exact_likelihood_that_ends_at_a_maximum(start):
    observed = np.array([0.1, -0.4, 0.5, 2.2, 1.4, 2.6, 1.9, 0.7, 2.4])
    edges = [[0, 1], [2, 1], [2, 3], [3, 4], [5, 3], [5, 6], [0, 7], [6, 8]]
    model = picture(observed, 2, graph={"type": "edges", "edges": edges}, pairwise={"type": "potts", "weight": start})
    found = fit(model | {"unary": {"observed": observed, "sigma": 1}}, EVERYTHING)

    def loss(first, second, sigma, weight):
        costs = np.square(observed[:, None] - [first, second]) / (2 * sigma**2) + np.log(sigma * np.sqrt(2 * np.pi))
        factors = [(tuple(edge), weight * (1 - np.eye(2))) for edge in edges]
        return logsumexp(-Reference(0 * costs, factors).energies()) - logsumexp(-Reference(costs, factors).energies())

    numbers = np.array([*found[VALUES], found[SIGMA], found[WEIGHT]])
    assert found["objective"] == pytest.approx(loss(*numbers))
    assert all(loss(*numbers + step) > found["objective"] for step in 0.02 * np.concatenate([np.eye(4), -np.eye(4)]))


def test_the_number_of_threads_changes_nothing(monkeypatch):
    model = picture(np.random.default_rng(6).normal(size=(500, 500)), 4)
    shared = fit(model, EVERYTHING, stop={"iterations": 2})
    monkeypatch.setattr(parallel, "THREADS", 1)
    alone = fit(model, EVERYTHING, stop={"iterations": 2})
    assert (alone["parameters"], alone["labeling"]) == (shared["parameters"], shared["labeling"])


def test_blurred_borders_draw_a_thin_class_less_towards_its_neighbour():
    truth = (np.indices((96, 96))[0] % 24 >= 6).astype(int)
    blurred = ndimage.uniform_filter1d(100.0 * truth, 3, axis=0, mode="wrap")
    observed = np.random.default_rng(8).normal(blurred, 15)
    found = fit(picture(observed, 2), EVERYTHING)
    assert 0 < found[VALUES][0] < 12.5  # Counting all sites alike gives 15.6.
    assert np.mean(found["labeling"] != truth) < 0.026


@pytest.mark.parametrize("graph", ["grid", "chain"])
@pytest.mark.parametrize("stray", [300, -9999, 1e30])
def test_a_lone_extreme_value_takes_no_class(field, graph, stray):
    observed = (field[1][:40] if graph == "grid" else field[1][:40].ravel()).copy()
    clean = fit(picture(observed, 3, graph={"type": graph}), EVERYTHING)
    observed.flat[1234] = stray
    found = fit(picture(observed, 3, graph={"type": graph}), EVERYTHING)
    np.testing.assert_allclose(found[VALUES], clean[VALUES], atol=0.2)
    np.testing.assert_allclose(found[SIGMA], clean[SIGMA], atol=0.2)
    assert np.ravel(found["labeling"])[1234] == (2 if stray > 0 else 0)


@pytest.mark.parametrize("because", ["an object", "many", "evidence", "values"])
def test_far_values_that_are_no_strays_keep_their_class(because):
    truth = np.zeros((60, 60), int)
    truth[{"an object": np.s_[7:9, 7:9], "many": np.s_[::20, ::20]}.get(because, np.s_[7, 7])] = 1
    model = picture(np.random.default_rng(9).normal(500 * truth, 1), 2)
    if because == "evidence":
        model["evidence"] = np.where(truth, 1, -1)
    if because == "values":
        model["unary"]["values"] = [0, 400]
    found = fit(model, EVERYTHING)
    np.testing.assert_array_equal(found["labeling"], truth)
    np.testing.assert_allclose(found[VALUES], [0, 500], atol=4)


def test_a_small_hue_is_kept_among_many_shades():
    rng = np.random.default_rng(10)
    shades = np.linspace(0.05, 1, 120)[:, None, None] + rng.normal(0, 0.03, (120, 120, 1))
    image = shades * np.repeat([[255, 255, 255], [250, 110, 60]], 60, axis=0)
    image[50:62, 20:32] = [70, 60, 130]
    unary = {"observed": image + rng.normal(0, 2, image.shape), "sigma": 20}
    found = fit(picture(None, 8, unary=unary), EVERYTHING)
    red, _, blue = found[VALUES][found["labeling"][56][26]]
    assert blue > red + 25


@pytest.mark.parametrize("graph", ["grid", "chain"])
def test_with_no_time_the_start_labels_the_data(graph):
    truth = np.indices((150, 150))[0] // 50
    truth = truth.ravel() if graph == "chain" else truth
    observed = np.random.default_rng(11).normal(truth, 0.05)
    found = fit(picture(observed, 3, graph={"type": graph}), EVERYTHING, stop={"seconds": 0})
    assert (found["stopped"], found["objective"]) == ("seconds", None)
    np.testing.assert_array_equal(found["labeling"], truth)
