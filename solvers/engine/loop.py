"""The one loop that runs every solver: stop rules, best so far, trace and final energy."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from solvers.engine.certificate import is_closed, sharpened
from solvers.engine.progress import Progress
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.engine.stages import with_memory
from solvers.engine.trace import Row
from solvers.model.kinds import DISCRETE
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range


@dataclass(slots=True)
class Solution:
    solver: str
    status: str
    stopped: str
    labeling: Array | None  # flat
    energy: float | None
    lower_bound: float | None
    iterations: int
    seconds: float
    trace: list[Row]  # see `solvers.engine.trace`
    extras: dict[str, Any]  # see `solvers.engine.extras`
    approximate: bool
    ends_on_best: bool = False  # the last row of the trace is about `labeling`


class _Best:
    """The best labeling and bound of a run so far."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.labeling: Array | None = None
        self.energy = math.inf
        self.bound: float | None = None
        self.proved = False
        self.definitive = False  # see `Progress`

    def offer(self, labeling: Array | None, energy: float) -> None:
        if labeling is not None and (energy <= self.energy or labeling is self.labeling):
            self.labeling, self.energy, self.definitive = labeling, energy, False

    def update(self, progress: Progress) -> None:
        if progress.proved or progress.definitive:
            self.labeling, self.energy, self.definitive = progress.labeling, progress.energy, True
        else:
            self.offer(progress.labeling, progress.energy)
        if progress.proved:
            self.bound, self.proved = progress.energy, True
            return
        if progress.lower_bound is not None:
            bound = sharpened(self.model, progress.lower_bound)
            self.bound = bound if self.bound is None else max(self.bound, bound)

    @property
    def closed(self) -> bool:
        return self.proved or is_closed(self.model, self.energy, self.bound)


def _reason_to_stop(run: Run, best: _Best, progress: Progress) -> str | None:
    stop = run.stop
    if progress.final or best.closed:
        return "converged"
    if stop.energy is not None and best.energy <= stop.energy:
        return "energy"
    if best.bound is not None and best.energy < math.inf:
        gap = best.energy - best.bound
        if (stop.absolute_gap is not None and gap <= stop.absolute_gap) or (
            stop.gap is not None and gap <= stop.gap * abs(best.energy)
        ):
            return "gap"
    if stop.iterations is not None and progress.iteration >= stop.iterations:
        return "iterations"
    return None


def follow(model: Model, solver: Solver, run: Run, record: Callable[[Progress, float | None], None]) -> Solution:
    """Consumes the solver's progress until it converges or a rule stops it.

    `record` is given each progress with the best bound so far. The solution's trace is left for the caller to fill.
    """
    best, progress, stopped = _Best(model), None, "converged"
    steps = with_memory(solver, model, run)
    try:
        for progress in steps:
            run.iteration = progress.iteration
            best.update(progress)
            record(progress, best.bound)
            if reason := _reason_to_stop(run, best, progress):
                stopped = reason
                break
            run.check()
    except Stopped as interruption:
        stopped = str(interruption)
    finally:
        steps.close()

    ends_on_best = progress is not None and progress.labeling is not None and progress.labeling is best.labeling
    _settle(model, run, best, progress)
    found = best.energy < math.inf
    if found:
        status = "optimal" if best.closed else "feasible"
    else:
        status = "infeasible" if best.bound == math.inf else "unknown"
    extras = progress.extras() if progress and progress.extras and run.include else {}
    return Solution(
        solver=solver.name,
        status=status,
        stopped=stopped,
        labeling=best.labeling if found else None,
        energy=best.energy if found else None,
        lower_bound=best.bound,
        iterations=run.iteration,
        seconds=time.perf_counter() - run.started,
        trace=[],
        extras=extras,
        approximate=progress is not None and progress.approximate,
        ends_on_best=ends_on_best,
    )


def _a_term_allows_nothing(model: Model) -> bool:
    return model.label_kind is DISCRETE and cost_range(model).floor == math.inf


def _settle(model: Model, run: Run, best: _Best, last: Progress | None) -> None:
    """Makes the best labeling a complete one, with its energy recomputed from the model."""
    if best.labeling is not None and not best.definitive:
        best.energy = model.energy(best.labeling)
    if last and last.complete:
        labeling = last.complete()
        best.offer(labeling, model.energy(labeling))
    elif best.labeling is None and best.bound != math.inf:
        labeling = model.first_guess() if run.initial is None else run.initial
        best.offer(labeling, model.energy(labeling))
    if best.energy == math.inf and best.bound != math.inf and _a_term_allows_nothing(model):
        best.bound = math.inf
    if best.bound is not None:
        best.bound = best.energy if best.proved else min(best.bound, best.energy)
