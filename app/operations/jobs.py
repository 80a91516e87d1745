"""Checks and answers what a job can be asked: a solve or a fit."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from app.operations.call import Call, limit_time
from app.operations.fit import prepare_fit
from app.operations.solve import Task, prepare
from app.schemas.fit import FitRequest, JobRequest
from app.schemas.request import SolveRequest
from app.translation.results import trace_row
from solvers.engine.run import Stopped
from solvers.engine.trace import Row
from solvers.model.members import largest_member
from solvers.strategies.advice import check_fit

_DEFAULT_SECONDS = 600.0
# How long a submission may plan in order to refuse at once what could never fit in memory.
_PLANNING_SECONDS = 2.0


def check_job(request: JobRequest, call: Call) -> None:
    """Raises the refusal that the job would end with, as far as that can be told without running it."""
    with call.memory.scope():
        if isinstance(request.root, FitRequest):
            prepare_fit(request.root, call, _DEFAULT_SECONDS, call.settings.max_job_seconds)
            return
        task = _prepare_solve(request.root, call)
        check_fit(task.named.model, task.solver, task.run)
        # The solver's memory need not be free now, but it must fit at all. If that is long to work out, the job does.
        task.run.deadline = min(task.run.deadline, time.perf_counter() + _PLANNING_SECONDS)
        with suppress(Stopped):
            call.memory.check(task.solver.memory(largest_member(task.named.model), task.run), task.solver.name)


def answer_job(request: JobRequest, call: Call, watch: Callable[[Row], None]) -> dict[str, Any]:
    """The result, for `dumps`. `watch` is called with each latest trace row, as the API writes it."""
    if isinstance(request.root, FitRequest):
        return prepare_fit(request.root, call, _DEFAULT_SECONDS, call.settings.max_job_seconds).result(watch)
    task = _prepare_solve(request.root, call)
    # What the model has copied need not stay in memory while it is solved.
    call.payload.parts.clear()
    return task.result(lambda row: watch(trace_row(row)))


def _prepare_solve(request: SolveRequest, call: Call) -> Task:
    limit_time(request, _DEFAULT_SECONDS, call.settings.max_job_seconds)
    return prepare(request, call, _DEFAULT_SECONDS)
