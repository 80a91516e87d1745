"""Running one solver as a stage of another."""

from contextlib import closing

from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.model.model import Model


def with_memory(solver: Solver, model: Model, run: Run) -> Steps:
    """The solver's steps, with its memory reserved for as long as they last."""
    with run.memory.scope():
        if not solver.reserves_by_stage:
            run.reserve(solver.memory(model, run), solver.name)
        yield from solver.steps(model, run)


def relay(solver: Solver, model: Model, run: Run) -> Steps:
    return stage(solver.name, with_memory(solver, model, run), run)


def stage(name: str, steps: Steps, run: Run) -> Steps:
    """Names the method in each trace row, and counts its iterations on from those before. Its end is not the run's."""
    with closing(steps):
        seen = 0
        for progress in steps:
            advance, seen = progress.iteration - seen, progress.iteration
            progress.iteration = run.iteration + advance
            progress.method, progress.final = progress.method or name, False
            yield progress
