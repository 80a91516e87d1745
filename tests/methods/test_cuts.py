"""Minimum cuts and the solvers built on them."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

from solvers.algorithms import flows
from solvers.algorithms.cuts import Cut, best_mix, cut_memory
from solvers.algorithms.expansions import Expansions, expansions_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.run import Run
from solvers.errors import Unsupported
from solvers.methods.graph_cut import GraphCut
from tests.support.oracle import (
    Reference,
    check_claims,
    grid_edges,
    random_costs,
    random_model,
    solve,
    table_of,
    task_for,
)


def built(request):
    """The model as it was sent, which the driver has not yet freed of huge costs."""
    return task_for(request).named.model


@pytest.fixture
def small_tiles(monkeypatch):
    for name, value in (("_FEWEST_TILE_ARCS", 30), ("_MOST_TILE_ARCS", 30), ("_TILE_DEPTH", 1)):
        monkeypatch.setattr(flows, name, value)


def test_submodular_tables_with_forbidden_entries():
    taken = 0
    for seed in range(150):
        model = random_model(seed, 8, most_labels=2, forbidden=0.12, whole=seed % 2, cliques=3)
        submodular = [
            (s, t) for s, t in model.factors if t[0, 0] + t[-1, -1] <= t[0, -1] + t[-1, 0] and np.isfinite(t).any()
        ]
        model = Reference([np.minimum(row, 9) if seed % 3 else row for row in model.unary], submodular, model.evidence)
        try:
            result = solve(model.request(), "graph_cut")
        except Unsupported:
            continue
        check_claims(result, model)
        taken += result["status"] == "optimal"
        assert result["status"] in ("optimal", "infeasible")
    assert taken > 40


def test_a_forbidden_diagonal_is_not_submodular():
    with pytest.raises(Unsupported, match="submodular"):
        solve(Reference([np.zeros(2)] * 2, [((0, 1), np.array([[np.inf, 0], [0, 0]]))]).request(), "graph_cut")


@pytest.mark.parametrize(
    ("shape", "connectivity"), [((4000, 3), 4), ((3, 3500), 8), ((1, 12000), 8), ((2, 2600, 2), 26)]
)
def test_large_cuts_equal_elimination(shape, connectivity):
    graph = {"type": "grid", "connectivity": connectivity}
    request = {
        "unary": {"costs": np.random.default_rng(0).random((*shape, 2))},
        "graph": graph,
        "pairwise": {"type": "potts", "weight": 0.2},
    }
    assert solve(request, "graph_cut")["energy"] == pytest.approx(solve(request, "elimination")["energy"], rel=1e-12)


def test_no_expansion_move_improves_the_result_on_a_metric():
    pairwise = {"type": "linear", "weight": 2, "cap": 2}
    for seed in range(10):
        unary = random_costs(np.random.default_rng(seed), (2, 4, 4))
        model = Reference(
            list(unary.reshape(8, 4)), [((a, b), table_of(pairwise, 4)) for a, b, _ in grid_edges((2, 4))]
        )
        result = solve({"unary": {"costs": unary}, "graph": {"type": "grid"}, "pairwise": pairwise}, "expansion")
        for label, takes in itertools.product(range(4), itertools.product((0, 1), repeat=8)):
            assert model.energy(np.where(takes, label, np.ravel(result["labeling"]))) >= result["energy"]


@pytest.mark.parametrize("solver", ["expansion", "tree_icm"])
def test_energy_never_rises_on_any_costs(solver):
    for seed in range(30):
        model = random_model(seed, 30, forbidden=0.02 * (seed % 2))
        energies = [float(row["energy"]) for row in solve(model.request(), solver)["trace"]]
        assert energies == sorted(energies, reverse=True)


@pytest.mark.parametrize("kind", ["linear", "quadratic"])
def test_convex_models_are_solved_by_jumps(kind, monkeypatch):
    monkeypatch.setattr("solvers.strategies.portfolio._may_be_narrow", lambda model: False)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        unary = {"observed": rng.random((3, 9)) * 17, "values": np.arange(18), "weights": rng.random((3, 9)) < 0.7}
        request = {
            "unary": unary,
            "graph": {"type": "grid"},
            "pairwise": {"type": kind, "weight": 0.9},
            "evidence": {"4": 3},
        }
        result = solve(request)
        assert (result["status"], result["trace"][-1]["method"]) == ("optimal", "jumps")
        assert result["energy"] == pytest.approx(solve(request, "elimination")["energy"])


def exact(cost):
    return int(cost) if cost < math.inf else math.inf


def exact_energy(model, labeling):
    costs = [row[label] for row, label in zip(model.unary, labeling, strict=True)]
    return sum(map(exact, costs + [table[labeling[a], labeling[b]] for (a, b), table in model.factors]))


def exact_optimum(model, reach):
    """In whole numbers of any size, for edges from a site to one at most `reach` later."""
    best = {(0,) * reach: 0}
    for site, row in enumerate(model.unary):
        edges, after = [(a - site, table) for (a, b), table in model.factors if b == site], {}
        for (recent, energy), label in itertools.product(best.items(), (0, 1)):
            total = energy + exact(row[label]) + sum(exact(table[recent[back], label]) for back, table in edges)
            key = (*recent[1:], label)
            after[key] = min(total, after.get(key, math.inf))
        best = after
    return min(best.values())


def strip_with_huge_costs(rng, huge):
    """Three sites wide. Huge entries, rows and columns are put only where one labeling avoids them all."""
    safe = np.repeat(rng.integers(2, size=12), 5)
    unary, factors = rng.integers(-9, 10, (60, 2)).astype(float), []
    for site in np.flatnonzero(rng.random(60) < 0.1):
        unary[site, 1 - safe[site]] = rng.choice(huge)
    for a, b, _ in grid_edges((20, 3), diagonals=True):
        table = rng.integers(0, 3, (2, 2)) + 4.0 * (1 - np.eye(2))
        place = [(1 - safe[a], ...), (..., 1 - safe[b]), (0, 1), (1, 0), ([0, 1], [1, 0])][rng.integers(5)]
        harder = table.copy()
        harder[place] = rng.choice(huge)
        (neither, theirs), (ours, both) = (map(exact, row) for row in harder)
        fits = harder[safe[a], safe[b]] < 99 and neither + both <= theirs + ours
        factors.append(((a, b), harder if fits and rng.random() < 0.2 else table))
    return Reference(list(unary), factors)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("huge", [[np.inf], [1e30], [1e9, 1e18, 3.4e38, 1e200, np.inf]])
def test_tiled_cuts_keep_small_costs_beside_huge_ones(huge):
    for seed in range(20):
        reference = strip_with_huge_costs(np.random.default_rng(seed), huge)
        model = built(reference.request())
        assert GraphCut().objection(model) is None
        labeling = best_mix(model, Run(), np.zeros(60, np.int32), np.ones(60, np.int32))
        assert exact_energy(reference, labeling) == exact_optimum(reference, 4)


@pytest.mark.parametrize("table", [[[1e30, 1e30], [1, 3]], [[1e18, 1], [1e18, 3]], [[3, 1], [1e200, 1e200]]])
def test_a_violation_beside_a_huge_row_is_not_forgiven(table):
    model = built(Reference([np.zeros(2)] * 2, [((0, 1), np.array(table))]).request())
    assert "not submodular" in GraphCut().objection(model)


def test_independent_probabilities_count_as_submodular():
    rng = np.random.default_rng(0)
    tables = [np.outer(*rng.random((2, 2)) ** 9) for _ in range(200)]
    factors = [{"sites": [site, site + 1], "probs": table} for site, table in enumerate(tables)]
    assert GraphCut().objection(built({"sites": 201, "labels": 2, "factors": factors})) is None


def picture(seed, shape, labels, pairwise, connectivity=8):
    rng = np.random.default_rng(seed)
    contrast = {"image": rng.random(shape), "sigma": 0.3}
    graph = {"type": "grid", "connectivity": connectivity, "contrast": contrast, "mask": rng.random(shape) < 0.95}
    return built({"unary": {"costs": 3 * rng.random((*shape, labels))}, "graph": graph, "pairwise": pairwise})


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    "pairwise",
    [{"type": "potts", "weight": 0.1}, {"type": "potts", "weight": 0.8}, {"type": "linear", "weight": 0.5, "cap": 2}],
)
def test_kept_flows_change_no_move(pairwise):
    for seed in range(5):
        model = picture(seed, (12, 9), 5, pairwise)
        moves, afresh = Expansions(Incumbent(model, Run())), Incumbent(model, Run())
        for label in 5 * list(range(5)):
            assert moves.expand(label) == afresh.take_best_mix(np.where(model.mask, label, 0).astype(np.int32))
            assert np.array_equal(moves.best.labeling, afresh.labeling)
        assert moves.settled
        moves.best.labeling[model.mask] = 0
        assert not moves.settled


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("frugal_rounds", [0, 2, 1000])
def test_cuts_equal_elimination_however_early_searches_end(frugal_rounds, monkeypatch):
    monkeypatch.setattr(flows, "_FRUGAL_ROUNDS", frugal_rounds)
    for seed, weight in enumerate([0.3, 3, 30]):
        rng = np.random.default_rng(seed)
        graph = {"type": "grid", "connectivity": 8, "contrast": {"image": rng.random((150, 6)), "sigma": 0.2}}
        unary = {"logits": np.repeat(rng.normal(size=(10, 6, 2)), 15, axis=0)}
        request = {"unary": unary, "graph": graph, "pairwise": {"type": "potts", "weight": weight}}
        assert solve(request, "graph_cut")["energy"] == pytest.approx(solve(request, "elimination")["energy"], 1e-12)


@pytest.mark.parametrize("shape", [(9,), (3, 3), (2, 2, 2)])
@pytest.mark.parametrize("diagonals", [False, True])
def test_a_potts_move_takes_the_best_mix(shape, diagonals):
    """The proposal is one label, offered to a few sites or to most. A shape of one axis stands for an edge list."""
    sites, pairs = math.prod(shape), list(grid_edges(shape if len(shape) > 1 else (3, 3), diagonals))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        unary, weight = random_costs(rng, (sites, 4)), rng.choice([0.5, 3])
        held, offered = rng.integers(4, size=sites, dtype=np.int32), np.int32(rng.integers(4))
        unary[0, offered] = rng.choice([1e30, np.inf]) if held[0] != offered else 0
        graph = {"type": "grid", "connectivity": 3 ** len(shape) - 1 if diagonals else 2 * len(shape)}
        lengths = [np.linalg.norm(step) for _, _, step in pairs]
        if len(shape) == 1:
            graph = {"type": "edges", "edges": [pair[:2] for pair in pairs], "weights": np.divide(1, lengths)}
        pairwise = {"type": "potts", "weight": weight}
        tables = [(pair[:2], table_of(pairwise, 4) / length) for pair, length in zip(pairs, lengths, strict=True)]
        reference = Reference(list(unary), tables)
        proposal = np.where(rng.random(sites) < rng.choice([0.3, 0.9]), offered, held)
        mixes = itertools.product(*({own, other} for own, other in zip(held, proposal, strict=True)))
        model = built({"unary": {"costs": unary.reshape(*shape, 4)}, "graph": graph, "pairwise": pairwise})
        mix = best_mix(model, Run(), held, proposal)
        assert reference.energy(mix) == pytest.approx(min(map(reference.energy, mixes)))


@pytest.mark.usefixtures("small_tiles")
def test_sites_with_very_many_edges_are_cut_exactly():
    for seed in range(10):
        rng, spokes = np.random.default_rng(seed), np.arange(3, 200)
        edges = rng.permutation(np.concatenate([np.c_[spokes, np.full(len(spokes), hub)] for hub in range(3)]))
        costs, weights = rng.random((200, 2)), 0.3 * rng.random(len(edges))
        request = {"unary": {"costs": costs}, "graph": {"type": "edges", "edges": edges, "weights": weights}}
        request["pairwise"] = {"type": "potts"}
        optimum = solve(request, "elimination")
        assert solve(request, "graph_cut")["energy"] == pytest.approx(optimum["energy"])
        # With a choice at only the hubs and a few spokes, the network lists its arcs.
        held = np.array(optimum["labeling"], np.int32)
        held[:1] = held[3:30] = 0
        proposal = held.copy()
        proposal[:1] = proposal[3:30] = 1
        model = built(request)
        assert model.energy(best_mix(model, Run(), held, proposal)) == pytest.approx(optimum["energy"])


def test_flows_follow_a_region_to_its_new_label():
    costs = np.random.default_rng(0).integers(0, 8, (16, 16, 3)) + np.array([2, 1, 0])
    model = built({"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 1024}})
    moves, cuts = Expansions(Incumbent(model, Run(), np.zeros(256, np.int32))), []

    def unsolved(*arguments):
        cut = Cut(*arguments)
        cuts.append(cut.network.flow.excess.copy())
        return cut

    assert moves.expand(1) == moves.expand(2) == 256
    for label in (0, 1):
        moves._best_mix(label, np.full(256, label, np.int32), unsolved)
    # Neither label needs any flow to be refused, although both are the cheaper one at many sites.
    assert min(excess.min() for excess in cuts) == 0


def test_halves_of_a_shallow_volume_give_the_cut_of_the_whole(monkeypatch):
    model = picture(0, (16, 44, 44), 2, {"type": "potts", "weight": 0.6}, connectivity=6)
    zeros, ones = np.zeros(model.sites, np.int32), model.mask.astype(np.int32)
    cut = Cut(model, Run(), zeros, ones.copy())
    assert [len(borders) for borders in cut.network._tilings()] == [3, 2]
    in_halves = cut.solve(Run())
    monkeypatch.setattr(flows, "_TILE_DEPTH", 1000)
    assert np.array_equal(in_halves, best_mix(model, Run(), zeros, ones))


def test_a_network_goes_on_from_its_flow():
    rng = np.random.default_rng(0)
    costs, change = rng.random((30, 20, 2)), rng.normal(size=(30, 20)) * (rng.random((30, 20)) < 0.1)
    request = {"graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0.3}}
    zeros, run = np.zeros(600, np.int32), Run()
    cut = Cut(built({**request, "unary": {"costs": costs}}), run, zeros, zeros + 1)
    cut.network.maximise(run)
    costs[..., 1] += change
    cut.network.flow.excess[cut.network.margin :][:600] += change.ravel()
    assert np.array_equal(
        cut.solve(run), best_mix(built({**request, "unary": {"costs": costs}}), run, zeros, zeros + 1)
    )


@pytest.mark.parametrize("share", [0.45, 1])
@pytest.mark.parametrize("graph", ["4", "26", "edges"])
def test_memory_estimates_cover_the_peak(graph, share, monkeypatch):
    monkeypatch.setattr("solvers.runtime.parallel.THREADS", 1)  # so that the peak is the same each time
    rng, shape = np.random.default_rng(0), {"4": (100, 200), "26": (40, 20, 25), "edges": (20000,)}[graph]
    edges = {"type": "edges", "edges": np.c_[np.arange(60000) // 3, (np.arange(60000) // 3 + 7) % 20000]}
    graph = edges if graph == "edges" else {"type": "grid", "connectivity": int(graph)}
    model = built({"unary": {"costs": rng.random((*shape, 3))}, "graph": graph, "pairwise": {"type": "potts"}})
    best, chosen = Incumbent(model, Run(), np.zeros(20000, np.int32)), rng.random(20000) < share

    def peak(work):
        tracemalloc.start()
        work()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    Expansions(Incumbent(model, Run())).cycle()  # compiles
    model.facts.clear()
    mixing = peak(lambda: best_mix(model, Run(), best.labeling, chosen.astype(np.int32)))
    assert 0.6 * cut_memory(model) <= mixing <= cut_memory(model) + 20_000
    assert peak(lambda: Expansions(best).cycle()) <= expansions_memory(model) + 60_000
