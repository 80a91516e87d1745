"""Runs a solver on a model, and keeps the trace."""

import time
from collections.abc import Callable

from solvers.engine.huge_costs import solve_with_huge_costs
from solvers.engine.loop import Solution, follow
from solvers.engine.progress import Progress
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.engine.trace import Row, Trace
from solvers.model.model import Model
from solvers.model.scale import has_huge_costs

__all__ = ["Solution", "solve"]


def solve(model: Model, solver: Solver, run: Run, watch: Callable[[Row], None] | None = None) -> Solution:
    """Runs the solver until it converges or a rule stops it. `watch` is called with each latest trace row.

    The solver must be able to take the model: see `solvers.strategies.advice`.
    """
    trace = Trace()

    def record(progress: Progress, bound: float | None) -> None:
        trace.add(progress, bound, time.perf_counter() - run.started)
        if watch and trace.last:
            watch(trace.last)

    if has_huge_costs(model):
        solution = solve_with_huge_costs(model, solver, run, record)
    else:
        solution = follow(model, solver, run, record)
    if trace.last and solution.ends_on_best:
        # The solution's figures are recomputed from the model, and may differ from the solver's in the last digits.
        if solution.energy is not None:
            trace.last["energy"] = solution.energy
        if solution.lower_bound is not None:
            trace.last["lower_bound"] = solution.lower_bound
    solution.trace = trace.rows()
    return solution
