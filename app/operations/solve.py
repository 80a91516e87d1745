"""Answers a checked request. Every interface comes through here: HTTP, batches, jobs and the command line."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from app.operations.call import Call
from app.operations.infeasibility import infeasible_site
from app.schemas.model import ModelSpec
from app.schemas.request import SolveOptions, SolveRequest
from app.translation.extras import written_memory
from app.translation.models import NamedModel, Translator
from app.translation.questions import read_questions
from app.translation.results import result_of
from solvers.engine.run import Run, Stop
from solvers.engine.solver import Solver
from solvers.engine.trace import Row
from solvers.strategies.advice import check_fit
from solvers.strategies.members import solve_members
from solvers.strategies.registry import SOLVERS

DEFAULT_SECONDS = 10.0
_NO_RULES = Stop()
_WITH_DEFAULTS = {name: solver() for name, solver in SOLVERS.items()}


class Task(NamedTuple):
    """A request with its model built."""

    named: NamedModel
    solver: Solver
    run: Run
    arrays: str

    def result(self, watch: Callable[[Row], None] | None = None) -> dict[str, Any]:
        check_fit(self.named.model, self.solver, self.run)
        if self.run.include:
            self.run.reserve(written_memory(self.named.model, self.run.include, self.arrays), "the result")
        solution = solve_members(self.named.model, self.solver, self.run, watch)
        result = result_of(solution, self.named, self.arrays, self.run.include)
        if solution.status == "infeasible" and (reason := infeasible_site(self.named)):
            result["reason"] = reason
        return result


def prepare(request: SolveRequest, call: Call, default_seconds: float = DEFAULT_SECONDS) -> Task:
    """Builds the model and starts the clock."""
    translator = Translator(call.payload.parts, call.settings, call.memory.reserve)
    return prepare_model(request.model, request, translator, call, default_seconds)


def prepare_model(
    spec: ModelSpec, options: SolveOptions, translator: Translator, call: Call, default_seconds: float
) -> Task:
    started = time.perf_counter()
    stop = Stop(**vars(options.stop)) if options.stop else _NO_RULES
    named = translator.model(spec)
    initial = None if options.initial is None else translator.labeling(named, options.initial, "/initial")
    deadline = started + (default_seconds if stop.seconds is None else stop.seconds)
    include, questions = read_questions(options, named, call.payload.parts)
    run = Run(stop, initial, include, started, deadline, call.cancelled, call.memory, questions)
    return Task(named, chosen_solver(options.solver), run, options.arrays)


def chosen_solver(choice: Any) -> Solver:
    if choice is None:
        return _WITH_DEFAULTS["auto"]
    if len(choice.__pydantic_fields_set__) == 1:
        return _WITH_DEFAULTS[choice.name]
    return SOLVERS[choice.name](**choice.model_dump(exclude={"name"}))
