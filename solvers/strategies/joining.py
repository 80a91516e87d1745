"""Joins the solutions of a model's members into the solution of the whole."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import numpy as np

from solvers.engine.driver import Solution
from solvers.engine.extras import Ranking
from solvers.engine.run import Run
from solvers.engine.trace import Row
from solvers.model.members import members_of, total_energy
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64

# The whole has the first of these that any member has.
_STATUSES = ("infeasible", "unknown", "feasible", "optimal")
_REASONS = ("cancelled", "memory", "seconds", "iterations", "energy", "gap", "converged")


class Piece(NamedTuple):
    """The solution of the members from `first` to below `last`, with an energy and a status for each of them."""

    first: int
    last: int
    solution: Solution
    energies: F64  # infinite for a member without a labeling
    statuses: list[str]


def joining_memory(model: Model, run: Run) -> int:
    """Bytes for the pieces' arrays, which are still held while they are joined."""
    tables = len(run.include & {"marginals", "min_marginals"})
    return 8 * tables * model.entries + 4 * (1 + run.questions.best + run.questions.samples) * model.sites


def joined(model: Model, pieces: list[Piece], run: Run) -> Solution:
    """`pieces` cover the members in order."""
    solutions = [piece.solution for piece in pieces]
    energies = _end_to_end([piece.energies for piece in pieces])
    statuses = [status for piece in pieces for status in piece.statuses]
    status = min(set(statuses), key=_STATUSES.index)
    whole = dataclasses.replace(
        solutions[0],
        status=status,
        stopped=min((solution.stopped for solution in solutions), key=_REASONS.index),
        labeling=_labeling(model, pieces, energies),
        iterations=max(solution.iterations for solution in solutions),
        seconds=time.perf_counter() - run.started,
        extras={"energies": energies, "statuses": statuses} | _extras(model, pieces, run),
        approximate=any(solution.approximate for solution in solutions),
    )
    if len(pieces) > 1 or whole.energy is None:
        assert whole.labeling is not None
        rounded = math.fsum(energies.tolist())
        whole.energy = rounded if "maximize" in run.include else total_energy(model, whole.labeling, energies)
        bounds = [solution.lower_bound for solution in solutions if solution.lower_bound is not None]
        if status == "infeasible":
            whole.lower_bound = math.inf
        elif whole.energy != rounded:
            # The members' bounds are as coarsely rounded as their energies.
            whole.lower_bound = whole.energy if status == "optimal" else None
        else:
            whole.lower_bound = min(math.fsum(bounds), whole.energy) if len(bounds) == len(pieces) else None
        whole.trace = [_total_row(whole)]
    return whole


def _end_to_end(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def _total_row(whole: Solution) -> Row:
    row: Row = {"iteration": whole.iterations, "energy": whole.energy, "seconds": whole.seconds}
    if whole.lower_bound is not None:
        row["lower_bound"] = whole.lower_bound
    return row


def _labeling(model: Model, pieces: list[Piece], energies: F64) -> Array:
    starts, parts = members_of(model).starts, []
    for piece in pieces:
        if piece.solution.labeling is None:
            parts.append(np.full(starts[piece.last] - starts[piece.first], -1, np.int32))
        else:
            parts.append(piece.solution.labeling)
    labeling, has_none = _end_to_end(parts), energies == math.inf
    return np.where(np.repeat(has_none, np.diff(starts)), -1, labeling) if has_none.any() else labeling


def _extras(model: Model, pieces: list[Piece], run: Run) -> dict[str, Any]:
    """An answer is left out unless every member that is not forbidden has it."""
    extras: dict[str, Any] = {}
    for name in run.include - {"maximize"}:
        answers: list[Any] = [_answer(name, model, piece, run) for piece in pieces]
        if any(answer is None for answer in answers):
            continue
        if name == "best":
            labelings = _end_to_end([ranking.labelings for ranking in answers])
            energies = _end_to_end([ranking.energies.reshape(len(labelings), -1) for ranking in answers])
            extras[name] = Ranking(labelings, energies)
        elif name == "log_partition":
            extras["log_partitions"] = _end_to_end(answers)
            extras[name] = math.fsum(extras["log_partitions"].tolist())
        else:
            extras[name] = _end_to_end(answers)
    return extras


def _answer(name: str, model: Model, piece: Piece, run: Run) -> Any:
    extras = piece.solution.extras
    if piece.solution.status == "infeasible":
        return _forbidden_answer(name, model, piece, run)
    if name != "log_partition":
        return extras.get(name)
    if piece.last - piece.first > 1:
        return extras.get("log_partitions")
    return None if extras.get(name) is None else np.array([extras[name]])


def _forbidden_answer(name: str, model: Model, piece: Piece, run: Run) -> Any:
    start, stop = members_of(model).starts[[piece.first, piece.last]]
    rows, questions = model.terms.unary.starts, run.questions
    entries = rows[stop] - rows[start] if len(rows) else (stop - start) * model.labels
    match name:
        case "marginals":
            return np.zeros(entries)
        case "min_marginals":
            return np.full(entries, math.inf)
        case "log_partition":
            return np.array([-math.inf])
        case "samples":
            return np.full((questions.samples, stop - start), -1, np.int32)
    return Ranking(np.full((questions.best, stop - start), -1, np.int32), np.full(questions.best, math.inf))
