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
from solvers.engine.trace import Row, Trace
from solvers.model.model import Array, Model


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
    trace: list[Row]
    extras: dict[str, Any]  # see `solvers.engine.extras`
    approximate: bool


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


def solve(model: Model, solver: Solver, run: Run, watch: Callable[[Row], None] | None = None) -> Solution:
    """Runs the solver until it converges or a rule stops it. `watch` is called with each latest trace row.

    The solver must be able to take the model: see `solvers.strategies.advice`.
    """
    best, trace, progress, stopped = _Best(model), Trace(), None, "converged"
    steps = with_memory(solver, model, run)
    try:
        for progress in steps:
            run.iteration = progress.iteration
            best.update(progress)
            trace.add(progress, best.bound, time.perf_counter() - run.started)
            if watch and trace.last:
                watch(trace.last)
            if reason := _reason_to_stop(run, best, progress):
                stopped = reason
                break
            run.check()
    except Stopped as interruption:
        stopped = str(interruption)
    finally:
        steps.close()

    _settle(model, run, best, progress, trace)
    found = best.energy < math.inf
    if found:
        status = "optimal" if best.closed else "feasible"
    else:
        status = "infeasible" if best.bound == math.inf else "unknown"
    extras = progress.extras() if progress and progress.extras and run.include else {}
    return Solution(
        solver.name,
        status,
        stopped,
        best.labeling if found else None,
        best.energy if found else None,
        best.bound,
        run.iteration,
        time.perf_counter() - run.started,
        trace.rows(),
        extras,
        progress is not None and progress.approximate,
    )


def _settle(model: Model, run: Run, best: _Best, last: Progress | None, trace: Trace) -> None:
    """Makes the best labeling a complete one, with its energy recomputed from the model."""
    if best.labeling is not None and not best.definitive:
        best.energy = model.energy(best.labeling)
    if last and last.complete:
        labeling = last.complete()
        best.offer(labeling, model.energy(labeling))
    elif best.labeling is None and best.bound != math.inf:
        labeling = model.first_guess() if run.initial is None else run.initial
        best.offer(labeling, model.energy(labeling))
    if best.bound is not None:
        best.bound = best.energy if best.proved else min(best.bound, best.energy)
    if last and trace.last and best.labeling is not None and last.labeling is best.labeling:
        trace.last["energy"] = best.energy
        if best.bound is not None:
            trace.last["lower_bound"] = best.bound
