"""Whether a solver can do what a request asks, and which others could."""

import dataclasses
import time

from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import Invalid, Refusal, Unsupported
from solvers.model.members import largest_member
from solvers.model.model import Model
from solvers.strategies.registry import SOLVERS

# Seconds that each solver's estimate may plan for. More would name `elimination` on more models, but delay refusals.
_PLANNING_SECONDS = 0.25
# These have a request key of their own. The other answers are asked for under `include`.
_OWN_KEYS = ("best", "samples", "maximize")


def check_fit(model: Model, solver: Solver, run: Run) -> None:
    """Refuses a solver that cannot do what is asked, and names those that can."""
    if refusal := _misfit(model, solver, run):
        able = [name for name, other in SOLVERS.items() if _would_work(model, other(), run)]
        cure = f"These solvers can: {', '.join(able)}." if able else "No solver does all that is asked for this model."
        raise type(refusal)(f"{refusal.detail} {cure}", refusal.pointer)


def _misfit(model: Model, solver: Solver, run: Run) -> Refusal | None:
    if run.initial is not None and not solver.takes_initial:
        return Invalid(f"{solver.name} cannot use a starting labeling.", "/initial")
    if objection := solver.objection(model):
        return Unsupported(f"{solver.name} cannot take this model: {objection}.", "/solver")
    if missing := run.include - solver.provides:
        pointer = next((f"/{key}" for key in _OWN_KEYS if key in missing), "/include")
        return Unsupported(f"{solver.name} cannot give {', '.join(sorted(missing))}.", pointer)
    return None


def _would_work(model: Model, solver: Solver, run: Run) -> bool:
    if _misfit(model, solver, run):
        return False
    brief = dataclasses.replace(run, deadline=time.perf_counter() + _PLANNING_SECONDS)
    try:
        return solver.memory(largest_member(model), brief) <= run.memory.available
    except (Refusal, Stopped):
        return False
