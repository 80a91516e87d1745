"""Solves a model that holds several independent ones, so that none can spoil or slow another.

Chains and forests go to `dp` all at once, which is as quick as one long chain. Every other solver is given one plain
model after another, each with a proof and a share of the time of its own.
"""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

from solvers.algorithms.forests import rooted
from solvers.engine.driver import Solution, solve
from solvers.engine.run import Run
from solvers.engine.sharing import GRACE_SECONDS, share_time
from solvers.engine.solver import Solver
from solvers.engine.trace import Row
from solvers.errors import Invalid, Unsupported
from solvers.methods.dp import Dp
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.members import member, member_energies, member_range, members_of
from solvers.model.model import Model
from solvers.strategies.auto import Auto
from solvers.strategies.joining import Piece, joined, joining_memory

Watch = Callable[[Row], None] | None


def solve_members(model: Model, solver: Solver, run: Run, watch: Watch = None) -> Solution:
    """As `solvers.engine.driver.solve`. For a model with members, the extras also have `energies` and `statuses`.

    The energy and the bound are then totals, and there is always a labeling: -1 for a member that has none.
    """
    if model.members is None:
        return solve(model, solver, run, watch)
    if by_edge := run.include & {"messages", "reparameterization"}:
        detail = f"A stack or several sequences have no {min(by_edge)}. Send them as the items of a batch."
        raise Unsupported(detail, "/include")
    if _goes_whole(model, solver, run):
        pieces = _together(model, solver, run, watch, 0, model.members.count)
    else:
        pieces = _one_by_one(model, solver, run, watch)
    if len(pieces) > 1:
        run.reserve(joining_memory(model, run), "the members' results")
    return joined(model, pieces, run)


def _goes_whole(model: Model, solver: Solver, run: Run) -> bool:
    if not isinstance(solver, Auto | Dp) or not model.kinds <= FACTOR_GRAPHS or "maximize" in run.include:
        return False
    return rooted(model) is not None


def _together(model: Model, solver: Solver, run: Run, watch: Watch, first: int, last: int) -> list[Piece]:
    """One forbidden member makes a whole range infeasible. Halving the range singles it out."""
    if last - first == 1:
        return [_alone(model, solver, run, watch, first, run.deadline)]
    part = model if last - first == members_of(model).count else member_range(model, first, last)
    solution = solve(part, solver, _run_for(model, run, first, last, run.deadline), watch)
    if solution.labeling is not None:
        energies = member_energies(part, solution.labeling)
        return [Piece(first, last, solution, energies, [solution.status] * (last - first))]
    if solution.status != "infeasible" or run.seconds_left < -GRACE_SECONDS:
        return [_guessed(model, solver, run, first, last)]
    middle = (first + last) // 2
    return _together(model, solver, run, None, first, middle) + _together(model, solver, run, None, middle, last)


def _one_by_one(model: Model, solver: Solver, run: Run, watch: Watch) -> list[Piece]:
    if run.stop.energy is not None:
        detail = f"{solver.name} solves these members one by one, so it cannot stop at a total energy. Use a gap."
        raise Invalid(detail, "/stop/energy")
    members = members_of(model)
    pieces: list[Piece] = []

    def attempt(index: int, deadline: float) -> bool:
        piece = _alone(model, solver, run, watch, index, deadline)
        if index == len(pieces):
            pieces.append(piece)
        elif piece.solution.stopped == "converged" or piece.energies[0] <= pieces[index].energies[0]:
            pieces[index] = piece
        return piece.solution.stopped == "seconds"

    share_time(np.diff(members.starts).tolist(), attempt, max(run.deadline, time.perf_counter()), run.cancelled)
    if len(pieces) < members.count:
        pieces.append(_guessed(model, solver, run, len(pieces), members.count))
    return pieces


def _alone(model: Model, solver: Solver, run: Run, watch: Watch, index: int, deadline: float) -> Piece:
    with run.memory.scope():
        solution = solve(member(model, index), solver, _run_for(model, run, index, index + 1, deadline), watch)
    del solution.trace[:-1]
    energy = math.inf if solution.energy is None else solution.energy
    return Piece(index, index + 1, solution, np.array([energy]), [solution.status])


def _guessed(model: Model, solver: Solver, run: Run, first: int, last: int) -> Piece:
    """For members that the time did not reach: the starting labeling, wherever that is allowed."""
    part = member_range(model, first, last)
    initial = _run_for(model, run, first, last, run.deadline).initial
    labeling = part.first_guess() if initial is None else initial
    # The energy of a global term is slow to find, and there is no time.
    energies = np.full(last - first, math.inf) if model.global_terms else member_energies(part, labeling)
    stopped = "cancelled" if run.cancelled() else "seconds"
    solution = Solution(solver.name, "unknown", stopped, labeling, None, None, 0, 0.0, [], {}, False)
    return Piece(first, last, solution, energies, np.where(energies < math.inf, "feasible", "unknown").tolist())


def _run_for(model: Model, run: Run, first: int, last: int, deadline: float) -> Run:
    """What the run asks of the members from `first` to below `last`."""
    start, stop = members_of(model).starts[[first, last]].tolist()
    rules, questions = run.stop, run.questions
    if rules.absolute_gap is not None:
        rules = rules._replace(absolute_gap=rules.absolute_gap * (stop - start) / model.sites)
    if len(questions.maximize):
        begin, end = np.searchsorted(questions.maximize, np.array([start, stop], np.int32))
        questions = questions._replace(maximize=questions.maximize[begin:end] - np.int32(start))
    if questions.samples and first:
        # With one seed for all, like members would get like samples.
        questions = questions._replace(seed=int(np.random.SeedSequence([questions.seed, first]).generate_state(1)[0]))
    initial = None if run.initial is None else run.initial[start:stop]
    return dataclasses.replace(run, stop=rules, initial=initial, deadline=deadline, questions=questions, iteration=0)
