"""Answers a checked request to fit a model. Every interface comes through here: HTTP, jobs and the command line."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from app.operations.call import Call
from app.operations.fit_accuracy import ForAccuracy
from app.operations.fit_hidden import FromData
from app.operations.fit_likelihood import ByLikelihood
from app.schemas.fit import FitRequest, FitStop
from app.translation.arrays import json_array, npy_array, number
from app.translation.fit_pointers import Target, read_targets
from solvers.engine.run import Run, Stop, Stopped
from solvers.engine.trace import Row
from solvers.errors import Invalid, TooLarge
from solvers.learning.record import FitRecord, Parameters
from solvers.model.model import Array


class WayOfFitting(Protocol):
    """Making one reads and checks the request. In between, the parameters are in whatever form suits it."""

    def start(self) -> Parameters: ...

    def fit(self, record: FitRecord) -> None:
        """Notes each iteration in the record, until it has converged or `Stopped` is raised."""

    def answer(self, parameters: Parameters) -> tuple[dict[str, Array], Array | None]:
        """The whole values by their paths, as the request has them, and the labeling if there is one."""


class FitTask(NamedTuple):
    way: WayOfFitting
    targets: list[Target]
    run: Run
    arrays: str

    def result(self, watch: Callable[[Row], None] | None = None) -> dict[str, Any]:
        record, stopped = FitRecord(self.run, self.way.start(), watch), "converged"
        try:
            self.way.fit(record)
        except Stopped as interruption:
            stopped = str(interruption)
        values, labeling = self.way.answer(record.parameters)
        result = {
            "parameters": {
                target.pointer: self._written(values[target.path][target.indices]) for target in self.targets
            },
            "objective": record.objective,
            "stopped": stopped,
            "iterations": record.iteration,
            "seconds": time.perf_counter() - self.run.started,
            "trace": record.rows(),
        }
        return result if labeling is None else result | {"labeling": self._written(labeling)}

    def _written(self, value: Array) -> Any:
        if not value.ndim:
            return number(float(value))
        if self.arrays == "npy":
            return npy_array(value)
        if np.isneginf(value).any():
            # Only a table of logits has these, and `json_array` would write them as "inf".
            return np.where(np.isneginf(value), "-inf", value.astype(object)).tolist()
        return json_array(value)


def prepare_fit(request: FitRequest, call: Call, default_seconds: float, most_seconds: float) -> FitTask:
    """Reads and checks the request, and starts the clock."""
    started, rules = time.perf_counter(), request.stop or FitStop.model_construct()
    if rules.seconds is not None and rules.seconds > most_seconds:
        raise TooLarge(f"The time limit here is {most_seconds:g} seconds. Ask for no more than that.", "/stop/seconds")
    seconds = min(default_seconds, most_seconds) if rules.seconds is None else rules.seconds
    stop = Stop(seconds, rules.iterations)
    run = Run(stop, started=started, deadline=started + seconds, cancelled=call.cancelled, memory=call.memory)
    targets = read_targets(request.learn)
    way = ForAccuracy if request.objective == "accuracy" else ByLikelihood if request.examples else FromData
    if way is ForAccuracy and not request.examples:
        raise Invalid("Accuracy is measured on `examples`, which are missing.", "/objective")
    if request.l2 and way is not ByLikelihood:
        raise Invalid("`l2` goes only with the likelihood of `examples`.", "/l2")
    if request.solver is not None and way is not ForAccuracy:
        raise Invalid('A likelihood depends on no solver. Leave it out, or set the objective "accuracy".', "/solver")
    return FitTask(way(request, targets, call, run), targets, run, request.arrays)
