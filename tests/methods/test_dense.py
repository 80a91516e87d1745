"""Dense CRFs and `mean_field`, against their definition worked out pair by pair."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax

from app.operations.call import Call
from app.operations.memory import MemoryAccount
from app.operations.solve import prepare
from app.schemas.common import validated
from app.schemas.request import SolveRequest
from app.translation.payload import Payload
from app.translation.results import dumps
from solvers.algorithms.mean_field import MeanFieldState
from solvers.engine.run import Run
from solvers.errors import Invalid, TooLarge, Unsupported
from solvers.model.dense.blur import BlurFilter
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.filters import Unhurried, zero_planes
from solvers.model.dense.lattice import LatticeFilter
from solvers.model.dense.pairs import PairFilter
from solvers.model.dense.term import DenseTerm
from solvers.runtime import parallel
from solvers.strategies.registry import SOLVERS
from tests.support.oracle import SETTINGS, grid_edges, listed, solve, table_of, task_for

GRID = {"type": "grid"}


def normalised_kernel(features, inside=None):
    squares = (features**2).sum(-1)
    k = np.exp(-0.5 * np.maximum(squares[:, None] + squares - 2 * features @ features.T, 0))
    if inside is not None:
        k *= np.outer(inside, inside)
    scales = 1 / np.sqrt(np.maximum(k.sum(1), 1))
    return k * np.outer(scales, scales)


def by_definition(costs, couplings, iterations=5):
    """Q, for couplings that are each a sites × sites matrix and a labels × labels table."""
    costs = costs.reshape(-1, costs.shape[-1])
    q = softmax(-costs, -1)
    for _ in range(iterations):
        q = softmax(-costs - sum(matrix @ q @ table.T for matrix, table in couplings), -1)
    return q


def energy_by_definition(costs, couplings, labeling):
    x = np.ravel(labeling)
    pairs = sum(np.triu(matrix * table[np.ix_(x, x)], 1).sum() for matrix, table in couplings)
    return costs.reshape(len(x), -1)[np.arange(len(x)), x].sum() + pairs


def positions(shape):
    return np.indices(shape).reshape(len(shape), -1).T.astype(float)


def potts(labels):
    return 1 - np.eye(labels)


def scene(seed, shape, labels, channels=3):
    """Noisy costs for smooth regions, and a picture of those regions."""
    rng = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, labels)), (*[4] * len(shape), 0)).argmax(-1)
    image = rng.uniform(0, 255, (labels, channels))[truth] + rng.normal(0, 5, (*shape, channels))
    return rng.normal(0, 0.7, (*shape, labels)) - np.eye(labels)[truth], image


def usual_model(costs, image, **more):
    kernels = [{"weight": 1, "sigma_space": 3}, {"weight": 2, "sigma_space": 12, "image": image, "sigma_image": 20}]
    return {"unary": {"costs": costs}, "graph": GRID, "dense": kernels, **more}


def usual_couplings(costs, image, inside=None):
    places, table = positions(costs.shape[:-1]), potts(costs.shape[-1])
    appearance = np.c_[places / 12, image.reshape(len(places), -1) / 20]
    return [(normalised_kernel(places / 3, inside), table), (2 * normalised_kernel(appearance, inside), table)]


def solved(model, iterations=5, **more):
    solver = {"name": "mean_field", "tolerance": 0}
    return solve(model, solver, include=["marginals"], stop={"iterations": iterations}, **more)


def marginals(model, iterations=5):
    q = np.array(solved(model, iterations)["marginals"])
    return q.reshape(-1, q.shape[-1])


FILTER_CASES = [
    (PairFilter, (30, 23), 3, 1e-5),
    (BlurFilter, (37, 41), 0, 0.004),
    (BlurFilter, (11, 13, 9), 0, 0.008),
    (BlurFilter, (2, 700), 0, 0.004),
    (BlurFilter, (700, 2), 0, 0.008),
    (BlurFilter, (1201,), 0, 0.001),
    (LatticeFilter, (37, 41), 0, 0.006),
    (LatticeFilter, (37, 41), 3, 0.025),
    (LatticeFilter, (11, 13, 9), 1, 0.025),
]


@pytest.mark.parametrize(("kind", "shape", "channels", "tolerance"), FILTER_CASES)
@pytest.mark.parametrize("planes", [1, 11, 27])
def test_a_filter_multiplies_by_the_kernel(kind, shape, channels, tolerance, planes):
    rng, sites = np.random.default_rng(planes), int(np.prod(shape))
    colours, inside = 3 * rng.random((sites, channels)), rng.random(sites) < 0.8
    features = np.c_[positions(shape) / 3, colours] if not channels else np.c_[positions(shape) / 10, colours]
    space = FeatureSpace(shape, (1 / 10 if channels else 1 / 3,) * len(shape), colours, (1.0,) * channels, inside)
    source, target = zero_planes(planes, sites), zero_planes(planes, sites)
    source[:, :sites] = (1 + np.sin(rng.normal(0, 0.7, (planes, features.shape[1])) @ features.T)) / 2
    target += 1
    kind(space, Unhurried()).add(source, -2.0, target, Unhurried())
    expected = source[:, :sites] @ normalised_kernel(features, inside)
    assert np.abs((1 - target[:, :sites]) / 2 - expected).mean() < tolerance
    assert (target[:, :sites][:, ~inside] == 1).all()


@pytest.mark.parametrize("labels", [1, 2, 5, 9, 21, 26])
def test_few_sites_follow_the_definition_exactly(labels):
    costs, image = scene(labels, (13, 11), labels)
    couplings, model = usual_couplings(costs, image), usual_model(costs, image, labels=labels)
    result = solved(model)
    found = np.reshape(result["marginals"], (-1, labels))
    assert found == pytest.approx(by_definition(costs, couplings), abs=2e-4)
    assert np.array_equal(found.argmax(-1), np.ravel(result["labeling"]))
    assert (result["status"], result["approximate"], result["lower_bound"]) == ("feasible", True, None)
    assert result["energy"] == pytest.approx(energy_by_definition(costs, couplings, result["labeling"]), abs=1e-2)


@pytest.mark.parametrize(("shape", "labels", "channels"), [((45, 43), 2, 3), ((45, 43), 21, 3), ((12, 13, 14), 11, 1)])
def test_pictures_and_volumes_follow_it_closely(shape, labels, channels):
    costs, image = scene(0, shape, labels, channels)
    couplings, result = usual_couplings(costs, image), solved(usual_model(costs, image))
    found, expected = np.reshape(result["marginals"], (-1, labels)), by_definition(costs, couplings)
    assert np.abs(found - expected).sum(-1).mean() < 0.03
    assert np.mean(np.ravel(result["labeling"]) == expected.argmax(-1)) > 0.98
    unary_part = energy_by_definition(costs, [], result["labeling"])
    dense_part = energy_by_definition(costs, couplings, result["labeling"]) - unary_part
    assert result["energy"] - unary_part == pytest.approx(dense_part, rel=0.1)


@pytest.mark.parametrize("shape", [(9, 11), (40, 41)])
def test_tables_spacing_and_a_sigma_for_each_axis_and_channel(shape):
    costs, image = scene(1, shape, 3, 2)
    table, places = np.array([[0.5, 1, 2], [1, 0, 1], [2, 1, -0.5]]), positions(shape) * [2, 0.5]
    kernels = [
        {"weight": 0.7, "sigma_space": [5, 2], "compatibility": table},
        {"weight": 1.5, "sigma_space": 9, "image": np.moveaxis(image, -1, 0), "sigma_image": [15, 40]},
        {"weight": -0.3, "image": image[..., 0], "sigma_image": 30},
        {"weight": 0, "sigma_space": 1},
    ]
    couplings = [
        (0.7 * normalised_kernel(places / [5, 2]), table),
        (1.5 * normalised_kernel(np.c_[places / 9, image.reshape(-1, 2) / [15, 40]]), potts(3)),
        (-0.3 * normalised_kernel(image[..., :1].reshape(-1, 1) / 30), potts(3)),
    ]
    result = solved({"unary": {"costs": costs}, "graph": {"type": "grid", "spacing": [2, 0.5]}, "dense": kernels})
    is_exact = len(places) < 1000
    error = np.abs(np.reshape(result["marginals"], (-1, 3)) - by_definition(costs, couplings)).mean()
    assert error < (1e-5 if is_exact else 0.01)
    energy = energy_by_definition(costs, couplings, result["labeling"])
    assert result["energy"] == pytest.approx(energy, abs=len(places) * (1e-4 if is_exact else 0.02))


def test_several_lattices_and_blurs_add_up():
    costs, image = scene(2, (100, 90), 3)
    whole = usual_model(costs, image)
    halves = whole | {"dense": [kernel | {"weight": kernel["weight"] / 2} for kernel in whole["dense"]] * 2}
    tabled = whole | {"dense": [kernel | {"compatibility": potts(3)} for kernel in whole["dense"]]}
    expected = solved(whole)
    for model in (halves, tabled):
        result = solved(model)
        assert np.abs(np.subtract(result["marginals"], expected["marginals"])).max() < 1e-3
        assert [row["energy"] for row in result["trace"]] == pytest.approx(
            [row["energy"] for row in expected["trace"]], abs=2
        )


def test_points_in_many_dimensions():
    rng = np.random.default_rng(3)
    points, costs = rng.random((1200, 20)) * 1.5, rng.normal(size=(1200, 3))
    found = marginals({"unary": {"costs": costs}, "dense": [{"weight": 2, "features": points}]})
    assert found == pytest.approx(by_definition(costs, [(2 * normalised_kernel(points), potts(3))]), abs=1e-3)


@pytest.mark.parametrize("shape", [(12, 11), (42, 41)])
def test_a_mask_leaves_sites_out_and_evidence_holds(shape):
    costs, image = scene(4, shape, 3)
    rng = np.random.default_rng(4)
    inside = rng.random(shape) < 0.8
    evidence = np.where(inside & (rng.random(shape) < 0.1), rng.integers(3, size=shape), -1)
    pinned = np.where((evidence[..., None] >= 0) & (np.arange(3) != evidence[..., None]), np.inf, costs)
    expected = by_definition(pinned, usual_couplings(costs, image, inside.ravel()))
    model = usual_model(costs, np.where(inside[..., None], image, np.nan), evidence=evidence)
    result = solved(model | {"graph": {"type": "grid", "mask": inside}})
    found, labeling = np.array(result["marginals"]), np.array(result["labeling"])
    assert np.abs(found[inside] - expected[inside.ravel()]).mean() < (1e-5 if inside.size < 1000 else 0.01)
    assert (labeling[~inside] == -1).all()
    assert (found[evidence >= 0, evidence[evidence >= 0]] == 1).all()


@pytest.mark.parametrize("has_kernels", [False, True])
@pytest.mark.parametrize(
    "pairwise",
    [
        {"type": "potts", "weight": 0.6},
        {"type": "linear", "weight": 0.4, "cap": 2},
        {"type": "table", "costs": np.random.default_rng(0).random((4, 4))},
    ],
)
def test_ordinary_edges_count_too(pairwise, has_kernels):
    costs, image = scene(5, (7, 6), 4)
    forward, table = np.zeros((42, 42)), table_of(pairwise, 4)
    for first, second, _ in grid_edges((7, 6)):
        forward[first, second] = 1
    couplings = [(forward, table), (forward.T, table.T), *usual_couplings(costs, image) * has_kernels]
    model = usual_model(costs, image, pairwise=pairwise) | ({} if has_kernels else {"dense": None})
    result = solved(model)
    assert np.reshape(result["marginals"], (-1, 4)) == pytest.approx(by_definition(costs, couplings), abs=2e-4)
    assert result["energy"] == pytest.approx(energy_by_definition(costs, couplings, result["labeling"]), abs=1e-3)


@pytest.mark.parametrize("never", [np.inf, 1e30])
def test_labels_that_must_not_touch_do_not(never):
    rng = np.random.default_rng(6)
    truth = np.broadcast_to(np.arange(36) // 12, (30, 36))
    costs, image = rng.normal(0, 1, (30, 36, 3)) - np.eye(3)[truth], 80.0 * truth
    table = [[0, 0.2, never], [0.2, 0, 0.2], [never, 0.2, 0]]
    labeling = np.array(solve(usual_model(costs, image, pairwise={"type": "table", "costs": table}))["labeling"])
    assert max(np.abs(np.diff(labeling, axis=axis)).max() for axis in (0, 1)) == 1
    assert np.mean(labeling == truth) > 0.93


def test_sites_may_differ_in_their_labels():
    rng = np.random.default_rng(7)
    counts, points = rng.integers(1, 5, 40), rng.random((40, 2)) * 3
    costs = np.where(np.arange(4) < counts[:, None], rng.normal(size=(40, 4)), np.inf)
    rows = [row[:count] for row, count in zip(costs, counts, strict=True)]
    result = solved({"labels": counts, "unary": {"costs": rows}, "dense": [{"weight": 2, "features": points}]})
    expected = by_definition(costs, [(2 * normalised_kernel(points), potts(4))])
    assert np.concatenate(result["marginals"]) == pytest.approx(expected[costs < np.inf], abs=1e-4)


@pytest.mark.parametrize("offset", [1e9, -1e9])
def test_a_cost_that_all_labels_share_changes_nothing(offset):
    costs, image = scene(8, (40, 40), 3)
    assert marginals(usual_model(costs + offset, image)) == pytest.approx(
        marginals(usual_model(costs, image)), abs=1e-3
    )


@pytest.mark.parametrize("huge", [1e30, 1e200])
def test_huge_costs_forbid_or_compel(huge):
    costs, image = scene(9, (40, 40), 3)
    plain, with_huge = costs.copy(), costs.copy()
    plain[::3, ::2, 0], with_huge[::3, ::2, 0] = np.inf, huge
    plain[1::3, ::4], with_huge[1::3, ::4] = 0, huge
    plain[2::3, ::5, :2], with_huge[2::3, ::5, 2] = np.inf, -huge
    result = solve(usual_model(with_huge, image), include=["marginals"], stop={"iterations": 5})
    assert np.reshape(result["marginals"], (-1, 3)) == pytest.approx(marginals(usual_model(plain, image)), abs=1e-3)


def test_a_site_without_an_allowed_label_is_infeasible():
    costs, image = scene(10, (5, 5), 2)
    costs[2, 2] = np.inf
    assert solve(usual_model(costs, image))["status"] == "infeasible"


def test_a_huge_weight_gives_probabilities():
    costs, image = scene(11, (40, 40), 3)
    model = usual_model(costs, image)
    model["dense"][1] |= {"weight": 100, "compatibility": 1e30 * potts(3)}
    assert marginals(model).sum(-1) == pytest.approx(1)


@pytest.mark.parametrize("shape", [(9, 9), (40, 40)])
def test_extreme_sigmas_join_no_sites_or_all(shape):
    costs, image = scene(12, shape, 3)
    sites = costs.size // 3
    for sigma, matrix in ((1e-50, np.eye(sites)), (1e-3, np.eye(sites)), (1e50, np.full((sites, sites), 1 / sites))):
        for more in ({}, {"image": image, "sigma_image": sigma}):
            model = {"unary": {"costs": costs}, "graph": GRID, "dense": [{"sigma_space": sigma, **more}]}
            assert marginals(model) == pytest.approx(by_definition(costs, [(matrix, potts(3))]), abs=2e-3)


@pytest.mark.parametrize("distance", [1e6, 2.0**32, 1e13])
@pytest.mark.parametrize("each", [50, 600])
def test_clusters_any_number_of_sigmas_apart_ignore_each_other(distance, each):
    rng = np.random.default_rng(13)
    points, costs = np.round(rng.random((3, each, 2)) * 256) / 128, rng.normal(size=(3, each, 2))
    costs[..., 0] += np.array([[0.5], [-0.5], [0.2]])
    spread = points + distance * np.arange(-1, 2)[:, None, None]
    model = {"unary": {"costs": costs.reshape(-1, 2)}, "dense": [{"weight": 1.5, "features": spread.reshape(-1, 2)}]}
    apart = [by_definition(costs[k], [(1.5 * normalised_kernel(points[k]), potts(2))]) for k in range(3)]
    assert np.abs(marginals(model) - np.concatenate(apart)).mean() < 0.005


def test_a_value_that_marks_missing_data_is_just_far_away():
    costs, image = scene(14, (40, 40), 3)
    far, farthest = image.copy(), image.copy()
    far[:5], farthest[:5] = -1e4, -3.4e38
    assert np.abs(marginals(usual_model(costs, farthest)) - marginals(usual_model(costs, far))).mean() < 0.01


def test_a_lattice_that_does_not_fit_is_refused():
    costs, image = scene(15, (100, 100), 24)
    for sigma, fits in ((20, True), (0.01, False)):
        kernel = {"sigma_space": 50, "image": image, "sigma_image": sigma}
        request = validated(SolveRequest, {"model": {"unary": {"costs": costs}, "graph": GRID, "dense": [kernel]}})
        task = prepare(request, Call(Payload(b"", {}), SETTINGS, MemoryAccount(20_000_000)))
        if fits:
            assert task.result()["status"] == "feasible"
        else:
            with pytest.raises(TooLarge, match="larger sigmas"):
                task.result()


def test_each_member_of_a_stack_is_solved_alone():
    scenes = [scene(seed, (33, 35), 3) for seed in range(3)]
    costs, images = map(np.stack, zip(*scenes, strict=True))
    result = solve(usual_model(costs, np.moveaxis(images, -1, 1), stacked=True))
    alone = [solve(usual_model(*each)) for each in scenes]
    assert result["labeling"] == [each["labeling"] for each in alone]
    assert result["energies"] == pytest.approx([each["energy"] for each in alone])
    assert result["approximate"]


def test_sequences_with_lengths_are_solved_alone():
    costs = np.random.default_rng(16).normal(size=(12, 2))

    def model(rows, **graph):
        return {"unary": {"costs": rows}, "graph": {"type": "chain", **graph}, "dense": [{"sigma_space": 2}]}

    apart = np.concatenate([marginals(model(costs[:5])), marginals(model(costs[5:]))])
    assert marginals(model(costs, lengths=[5, 7])) == pytest.approx(apart)


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    model = task_for(usual_model(*scene(17, (170, 160), 3))).named.model
    outcomes = []
    for threads in (1, 3):
        monkeypatch.setattr(parallel, "THREADS", threads)
        kernels = tuple(dataclasses.replace(kernel, filter=None) for kernel in model.global_term(DenseTerm).kernels)
        run = Run()
        state = MeanFieldState(dataclasses.replace(model, global_terms=(DenseTerm(kernels),)), run)
        for _ in range(3):
            state.send(run)
            state.update()
        outcomes.append((state.beliefs.tobytes(), state.energy(state.labeling(), run)))
    assert outcomes[0] == outcomes[1]


def test_filters_and_beliefs_carry_over_to_another_model():
    request = usual_model(*scene(18, (40, 40), 3))
    first, second, run = task_for(request).named.model, task_for(request).named.model, Run()
    state = MeanFieldState(first, run)
    for _ in range(4):
        state.send(run)
        state.update()
    second.global_term(DenseTerm).adopt_filters(first.global_term(DenseTerm))
    resumed = MeanFieldState(second, run)
    resumed.beliefs[:] = state.beliefs
    resumed.send(run)
    resumed.update()
    assert second.global_term(DenseTerm).kernels[1].filter is first.global_term(DenseTerm).kernels[1].filter
    assert resumed.marginals().reshape(-1, 3) == pytest.approx(marginals(request), abs=1e-6)


@pytest.mark.parametrize("shape", [(9, 9), (50, 50)])
def test_it_runs_ten_iterations_unless_it_is_told_or_settles(shape):
    model = usual_model(*scene(19, shape, 3))
    result = solve(model, {"name": "mean_field", "tolerance": 0})
    assert (result["iterations"], result["stopped"]) == (10, "iterations")
    assert [row["iteration"] for row in result["trace"]] == list(range(11))
    assert result["trace"][0]["energy"] > result["trace"][-1]["energy"] == result["energy"]
    assert result["trace"][1]["changed"] > result["trace"][-1]["changed"]
    settled = solve(model, stop={"iterations": 500})
    assert (settled["stopped"], settled["trace"][-1]["method"]) == ("converged", "mean_field")
    assert solve(model, stop={"iterations": 0})["labeling"] == model["unary"]["costs"].argmin(-1).tolist()
    target = solve(model, stop={"iterations": 2})["energy"]
    assert solve(model, stop={"energy": target})["iterations"] == 2


def test_a_run_that_is_stopped_at_any_check_has_a_labeling_that_fits_its_marginals():
    costs, image = scene(20, (130, 130), 2)
    request = validated(SolveRequest, {"model": usual_model(costs, image), "include": ["marginals"], "arrays": "json"})
    for checks in range(0, 14, 2):
        answers = iter([False] * checks)
        call = Call(Payload(b"", {}), SETTINGS, MemoryAccount(2**30), lambda answers=answers: next(answers, True))
        result = json.loads(dumps(prepare(request, call).result()))
        assert (result["stopped"], result["status"]) == ("cancelled", "feasible")
        assert np.array_equal(np.argmax(result["marginals"], -1), result["labeling"])


def test_the_service_gives_the_same_energy_for_the_labeling(http):
    model = listed(usual_model(*scene(21, (35, 35), 10)))
    result = http.post("/v1/solve", json={"model": model}).json()
    energy = http.post("/v1/energy", json={"model": model, "labeling": result["labeling"]}).json()["energy"]
    assert energy == result["energy"]
    batch = http.post("/v1/batch", json={"model": model, "items": [{}, {}]}).json()
    assert [each["labeling"] for each in batch["results"]] == [result["labeling"]] * 2
    able = [fit["name"] for fit in http.post("/v1/inspect", json={"model": model}).json()["solvers"] if fit["applies"]]
    assert able == ["auto", "mean_field"]


@pytest.mark.parametrize("solver", sorted(SOLVERS.keys() - {"auto", "mean_field"}))
def test_every_other_solver_refuses(solver):
    with pytest.raises(Unsupported, match=r"dense kernels.*mean_field"):
        solve(usual_model(*scene(22, (4, 4), 2)), solver)


@pytest.mark.parametrize(
    ("kernel", "pointer", "cause"),
    [
        ({}, "", "Give `sigma_space`"),
        ({"sigma_space": 1, "features": np.ones((6, 1))}, "", "or only `features`"),
        ({"sigma_space": 1, "image": np.ones((2, 3))}, "", "go together"),
        ({"sigma_space": [1, 2, 3]}, "/sigma_space", "each of the 2 axes"),
        ({"sigma_space": 0}, "/sigma_space", "greater than"),
        ({"image": np.ones((2, 3, 3)), "sigma_image": [1, 2]}, "/sigma_image", "each of the 3 channels"),
        ({"image": np.ones((3, 2)), "sigma_image": 1}, "/image", "3 × 2, but the sites are 2 × 3"),
        ({"image": [[0, 0, 0], [0, np.nan, 0]], "sigma_image": 1}, "/image", r"\[1, 1, 0\] is nan"),
        ({"features": np.full((6, 2), np.inf)}, "/features", "is inf"),
        ({"sigma_space": 1, "compatibility": [[0, 1], [2, 0]]}, "/compatibility", "symmetric"),
        ({"sigma_space": 1, "compatibility": [[0, np.inf], [np.inf, 0]]}, "/compatibility", "is inf"),
        ({"sigma_space": 1, "compatibility": potts(3)}, "/compatibility", "2 × 2"),
        ({"sigma_space": 1, "weight": 1e40}, "/weight", "within"),
    ],
)
def test_a_bad_kernel_is_refused_by_its_cause(kernel, pointer, cause):
    with pytest.raises(Invalid, match=cause) as caught:
        solve({"unary": {"costs": np.zeros((2, 3, 2))}, "graph": GRID, "dense": [kernel]})
    assert caught.value.pointer == f"/model/dense/0{pointer}"


def test_positions_need_a_grid():
    with pytest.raises(Invalid, match="only on a grid"):
        solve({"unary": {"costs": np.zeros((6, 2))}, "dense": [{"sigma_space": 1}]})
