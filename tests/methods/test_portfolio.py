"""How `auto` shares its work between TRW-S and expansion, and what it does in little memory."""

import tracemalloc
import weakref

import numpy as np
import pytest
from scipy import ndimage

from app.operations.memory import MemoryAccount
from solvers.algorithms.expansions import Expansions
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.passing.layouts import laid_out
from solvers.algorithms.patience import Patience
from solvers.algorithms.replacing import frugal_start
from solvers.engine.driver import solve
from solvers.engine.run import Run, Stop
from solvers.errors import TooLarge
from solvers.methods.expansion import Expansion
from solvers.methods.icm import Icm
from solvers.runtime.work import SECOND
from solvers.strategies import turns
from solvers.strategies.auto import Auto
from solvers.strategies.portfolio import portfolio
from solvers.strategies.turns import Turns
from tests.support.oracle import task_for


def regions(shape, weight, labels=4, listed=False, evidence=None, **graph):
    """Noisy evidence of smooth regions."""
    rng = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, labels)), (*[6] * len(shape), 0)).argmax(-1)
    costs = (rng.normal(size=(*shape, labels)) - 1.5 * np.eye(labels)[truth]).round(2)
    request = {"unary": {"costs": costs}, "graph": {"type": "grid", **graph}}
    request["pairwise"] = {"type": "potts", "weight": weight}
    if evidence:
        request["evidence"] = evidence
    if listed:
        edges = task_for(request).named.model.edge_list().ends
        order = rng.permutation(truth.size)
        request["unary"] = {"costs": costs.reshape(-1, labels)[order]}
        request["graph"] = {"type": "edges", "edges": order.argsort()[edges]}
    return task_for(request).named.model


def methods(solution):
    return {row["method"] for row in solution.trace}


def test_weak_smoothing_is_left_to_trws():
    solution = solve(regions((120, 130), 0.5), Auto(), Run())
    assert methods(solution) == {"trws"}
    assert solution.energy - solution.lower_bound < 1e-3 * abs(solution.energy)


def test_an_uncapped_linear_potential_is_left_to_trws():
    rng = np.random.default_rng(0)
    observed = np.add.outer(np.arange(70), np.arange(80)) / 5 + rng.normal(0, 4, (70, 80))
    unary = {"costs": np.minimum(abs(observed[..., None] - np.arange(32)), 4)}
    model = task_for({"unary": unary, "graph": {"type": "grid"}, "pairwise": {"type": "linear"}}).named.model
    solution = solve(model, Auto(), Run())
    assert solution.trace[0]["method"] == "trws"
    assert solution.lower_bound > 0.997 * solution.energy


@pytest.mark.parametrize("listed", [False, True])
def test_strong_smoothing_ends_as_low_as_expansion_and_with_a_bound(listed):
    model = regions((100, 110), 12, listed=listed, connectivity=8)
    solution, moves = solve(model, Auto(), Run()), solve(model, Expansion(), Run())
    assert methods(solution) == {"trws", "expansion"}
    assert solution.stopped == "converged"
    assert solution.trace[-2]["energy"] == pytest.approx(solution.energy, rel=1e-3)
    assert solution.lower_bound <= solution.energy <= moves.energy + 1e-4 * abs(moves.energy)


@pytest.mark.parametrize("stroke", [False, True])
def test_strong_smoothing_ends_as_low_as_cycles_of_expansion_from_the_first_label(stroke):
    model = regions((70, 80), 14, labels=5, evidence={"2000": 3} if stroke else {}, connectivity=8)
    textbook = Incumbent(model, Run(), np.where(np.arange(model.sites) == 2000, 3 * stroke, 0).astype(np.int32))
    for label in 6 * list(range(5)):
        textbook.take_best_mix(np.full(model.sites, label, np.int32))
    solution = solve(model, Auto(), Run())
    energies = [row["energy"] for row in solution.trace]
    assert solution.trace[0]["method"] == "expansion"
    assert solution.energy <= textbook.energy + 1e-9
    assert (np.diff(energies) <= 1e-9).all()


def test_expansion_starts_from_scratch_where_trws_hands_over_noise(monkeypatch):
    model = regions((70, 80), 14, labels=5, connectivity=8)
    first = solve(model, Auto(), Run())
    monkeypatch.setattr("solvers.strategies.turns._STRONG_SMOOTHING", np.inf)
    monkeypatch.setattr("solvers.strategies.turns._FAR_OFF_GAP", 0)
    monkeypatch.setattr(Turns, "_hands_over", lambda self: self._expanded is None)
    starts = []
    monkeypatch.setattr(turns, "frugal_start", lambda *arguments: starts.append(frugal_start(*arguments)) or starts[-1])
    later = solve(model, Auto(), Run())
    assert later.trace[0]["method"] == "trws"
    assert [start.energy for start in starts] == [pytest.approx(first.energy, rel=1e-3)]
    assert later.energy <= starts[0].energy + 1e-9


def test_a_run_that_ends_in_the_first_cycle_is_no_worse_than_the_first_guess():
    costs = np.ones((70, 80, 4))
    costs[:, :40, 2] = costs[:, 40:, 3] = 0
    request = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 10}}
    solution = solve(task_for(request).named.model, Auto(), Run(Stop(iterations=1)))
    assert (methods(solution), solution.energy) == ({"expansion"}, 700)


@pytest.mark.parametrize("is_huge", [False, True])
def test_messages_make_room_for_a_last_turn_of_expansion(is_huge, monkeypatch):
    alive, layouts, expand = [], [], Expansions.expand

    def lay_out(model, run):
        network = laid_out(model, run)
        layouts.append(weakref.ref(network))
        return network

    def watched(moves, label):
        alive.append(layouts[0]() is not None)
        return expand(moves, label)

    monkeypatch.setattr(Expansions, "expand", watched)
    monkeypatch.setattr(Turns, "_hands_over", (lambda self: True) if is_huge else Turns._passing_is_done)
    if is_huge:
        monkeypatch.setattr("solvers.strategies.turns._LARGEST_CUT_BESIDE_MESSAGES", 0)
    model = regions((100, 110), 2)
    last = list(portfolio(model, Run(), insists=False, lay_out=lay_out))[-1]
    assert alive == [False] * len(alive) != []
    assert last.energy == pytest.approx(model.energy(last.labeling))


@pytest.mark.parametrize(
    ("shape", "weight", "listed"),
    [
        ((300, 300), 0.5, False),
        ((40, 40, 40), 0.3, False),
        ((200, 200), 0.5, True),
        ((200, 200), 20, False),
        ((150, 150), 20, True),
    ],
)
def test_the_estimate_of_memory_is_near_the_peak(shape, weight, listed):
    solve(regions((80, 80), weight, listed=listed), Auto(), Run())  # loads the kernels
    model = regions(shape, weight, listed=listed)
    estimate = Auto().memory(model, Run())
    tracemalloc.start()
    solution = solve(model, Auto(), Run(memory=MemoryAccount(estimate)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.stopped == "converged"
    assert 0.5 * estimate < peak < 1.1 * estimate


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("labels", [2, 4])
def test_a_grid_too_large_for_its_messages_is_solved_in_slabs(labels, masked):
    shape = (96, 20, 20)
    inside = np.random.default_rng(0).random(shape) < 0.9
    inside[:40] = False
    mask = {"mask": inside} if masked else {}
    model = regions(shape, 0.6, labels, **mask)
    limit = Auto().memory(model, Run()) * 2 // 3
    assert Auto().memory(model, Run(memory=MemoryAccount(limit))) <= limit
    whole, local = solve(model, Auto(), Run()), solve(model, Icm(), Run())
    slabs = solve(model, Auto(), Run(memory=MemoryAccount(limit)))
    assert (slabs.status, slabs.stopped, methods(slabs)) == ("feasible", "memory", {"icm", "trws"})
    assert slabs.trace[-2]["energy"] >= slabs.energy - 1e-6 == pytest.approx(model.energy(slabs.labeling))
    assert slabs.energy - whole.energy < 0.03 * (local.energy - whole.energy)


def test_a_bound_rounded_above_the_energy_leaves_no_gap():
    patience = Patience(regions((8, 8), 1))
    for bound in (90, 99, 100, 100 + 1e-9):
        patience.note(100, bound, SECOND)
    assert (patience.gap, patience.decay, patience.settled) == (0, 0, True)


def test_an_edge_list_falls_back_to_icm_and_then_is_refused():
    model = regions((60, 60), 0.5, listed=True)
    least = Auto().memory(model, Run(memory=MemoryAccount(0)))
    solution = solve(model, Auto(), Run(memory=MemoryAccount(least)))
    assert (solution.stopped, solution.energy) == ("memory", solve(model, Icm(), Run()).energy)
    with pytest.raises(TooLarge):
        solve(model, Auto(), Run(memory=MemoryAccount(least - 1)))
