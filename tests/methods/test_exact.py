"""The exact methods, each by itself, against enumeration."""

import math
import time

import numpy as np
import psutil
import pytest

from solvers.algorithms.contraction.factor_graph import restricted
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.proofs import proof, toulbar2
from solvers.algorithms.proofs.dual import DualBound
from solvers.algorithms.proofs.search import Search
from solvers.engine import driver
from solvers.engine.run import Run
from solvers.errors import TooLarge, Unsupported
from tests.methods.test_dp import check_exact_extras
from tests.support.oracle import Reference, check_claims, random_model, solve, task_for

needs_toulbar2 = pytest.mark.skipif(not toulbar2.AVAILABLE, reason="pytoulbar2 has no wheel for this platform")


def models(count, sites=8):
    for seed in range(count):
        reference = random_model(seed, sites, order=2 + seed % 3, forbidden=0.04 * (seed % 4), whole=seed % 2)
        yield reference, task_for(reference.request()).named.model


def spin_glass(side, seed=0, labels=2):
    rng = np.random.default_rng(seed)
    graph = {"type": "grid", "weights": [rng.normal(size=(side - 1, side)), rng.normal(size=(side, side - 1))]}
    return {"unary": {"costs": rng.random((side, side, labels)) / 10}, "graph": graph, "pairwise": {"type": "potts"}}


@pytest.mark.parametrize("solver", ["elimination", "auto"])
def test_marginals_on_any_model(solver):
    for reference, _ in models(40):
        check_exact_extras(solver, reference)


def test_tables_larger_than_a_block():
    rng = np.random.default_rng(0)
    pairs = [((a, b), rng.normal(size=(3, 3))) for a in range(10) for b in range(a)]
    check_exact_extras("elimination", Reference(list(rng.normal(size=(10, 3))), pairs))


@pytest.mark.parametrize("side", [30, 200])
def test_elimination_refuses_with_the_width_and_the_estimate(side):
    with pytest.raises(TooLarge, match=rf"width.* {side}\b.*(bytes|iB)"):
        solve(spin_glass(side), "elimination")


def test_bound_holds_and_reduction_keeps_the_optimum():
    removed = 0
    for reference, model in models(80):
        optimum, run = reference.energies().min(), Run()
        best, dual = Incumbent(model, run), DualBound(model, run)
        best.sweep()
        dual.tighten(20)
        assert dual.bound <= optimum
        if optimum < math.inf:
            allowed = dual.allowed(best.labeling, best.energy)
            core, removed = restricted(model, allowed, run), removed + np.count_nonzero(~allowed)
            labelings = [None] if core.model is None else map(np.int32, np.ndindex(*core.model.label_counts))
            energies = [(x, core.constant + (0 if x is None else core.model.energy(x))) for x in labelings]
            x, energy = min(energies, key=lambda pair: pair[1])
            assert energy == pytest.approx(optimum)
            assert reference.energy(core.expand(x)) == pytest.approx(optimum)
    assert removed > 300


@needs_toulbar2
def test_toulbar2_alone_finds_and_bounds_the_optimum():
    for reference, model in models(16):
        optimum, best = reference.energies().min(), Incumbent(model, Run())
        if not all(
            np.isfinite(table).any() for table in [*reference.unary, *(table for _, table in reference.factors)]
        ):
            continue
        prover = toulbar2.Toulbar2(best, 1e-9)
        while prover.running:
            time.sleep(0.005)
        bound, news = prover.bound, prover.news()
        prover.close()
        assert optimum - 1e-7 <= bound <= optimum
        assert model.energy(best.labeling if news is None else news) == pytest.approx(optimum)


@needs_toulbar2
def test_whole_proof_without_elimination(monkeypatch):
    monkeypatch.setattr("solvers.strategies.portfolio._may_be_narrow", lambda model: False)
    monkeypatch.setattr(proof, "_WARM_UP", -1)
    monkeypatch.setattr(proof.Proof, "_can_eliminate", lambda *_: False)
    for seed in range(24):
        model = random_model(seed, 10, order=2 + seed % 2, cliques=3, forbidden=0.01 * (seed % 5), whole=seed % 3)
        model.factors += [((0, 1), np.where(np.eye(len(model.unary[0]), len(model.unary[1])), 1e30, 0))] * (
            seed % 4 == 0
        )
        result = solve(model.request(), "exact")
        check_claims(result, model)
        assert result["status"] in ("optimal", "infeasible")


@needs_toulbar2
def test_a_stopped_run_ends_its_child():
    task, seen = task_for(spin_glass(30), "exact"), []

    def provers():
        return [
            child
            for child in psutil.Process().children()
            if child.is_running() and "toulbar2" in " ".join(child.cmdline())
        ]

    task.run.cancelled = lambda: bool(seen)
    solution = driver.solve(task.named.model, task.solver, task.run, lambda row: seen.extend(provers()))
    assert (solution.stopped, solution.status, provers()) == ("cancelled", "feasible", [])


def test_without_toulbar2_only_exact_is_unavailable(monkeypatch):
    monkeypatch.setattr(toulbar2, "AVAILABLE", False)
    with pytest.raises(Unsupported, match=r"unavailable.*auto"):
        solve(spin_glass(4), "exact")
    assert solve(spin_glass(30), stop={"iterations": 120})["status"] == "feasible"


def test_search_finds_a_colouring_where_most_entries_are_forbidden():
    rng = np.random.default_rng(0)
    hidden = rng.integers(4, size=120)
    factors = []
    for _ in range(300):
        scope = tuple(rng.choice(120, 2, replace=False).tolist())
        table = np.where(rng.random((4, 4)) < 0.6, np.inf, rng.random((4, 4)))
        table[tuple(hidden[list(scope)])] = 1
        factors.append((scope, table))
    best = Incumbent(task_for(Reference([np.zeros(4)] * 120, factors).request()).named.model, Run())
    search = Search(best)
    for _ in range(12):
        search.next_round()
    assert best.energy <= 300


def test_search_matches_elimination_on_a_spin_glass():
    request = spin_glass(16)
    best = Incumbent(task_for(request).named.model, Run())
    search = Search(best)
    for _ in range(30):
        search.next_round()
    assert best.energy == pytest.approx(solve(request, "elimination")["energy"])
