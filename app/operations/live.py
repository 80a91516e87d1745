"""Keeps a model, and answers changes to it."""

import dataclasses
import time
from typing import Any

import numpy as np

from app.operations.call import Call
from app.operations.infeasibility import infeasible_site
from app.operations.solve import DEFAULT_SECONDS, prepare_model
from app.schemas.live import ChangeRequest
from app.schemas.request import SolveRequest
from app.translation.arrays import json_array, npy_array
from app.translation.changes import read_changes
from app.translation.extras import written_memory
from app.translation.live import Origin, make_editable
from app.translation.models import NamedModel, Translator
from app.translation.reader import Reader
from app.translation.results import result_of
from solvers.engine.questions import Questions
from solvers.engine.run import Run, Stop
from solvers.live.editable import Changes
from solvers.live.footprint import bytes_held
from solvers.live.solving import LiveSolver, Update

# A site of the result: its label, the comparison with its last one, and both as text.
_RESULT_BYTES_PER_SITE = 16


class LiveModel:
    """It takes one call at a time. During a call, the call's account has its `size` reserved."""

    def __init__(self, solving: LiveSolver, origin: Origin) -> None:
        self._solving, self._origin = solving, origin
        self._origin_size = bytes_held(origin)
        self._revision = -1

    @property
    def size(self) -> int:
        """The bytes that it holds between calls."""
        return self._origin_size + self._solving.size

    def change(self, request: ChangeRequest, call: Call) -> dict[str, Any]:
        started = time.perf_counter()
        model, memory = self._solving.editable.model, call.memory
        reader = Reader(call.payload.parts, call.settings, memory.reserve, None)
        changes = read_changes(request.changes, model, self._origin, reader)
        stop = Stop(**vars(request.stop)) if request.stop else Stop()
        deadline = started + (DEFAULT_SECONDS if stop.seconds is None else stop.seconds)
        include, questions = frozenset(request.include or ()), Questions(approximate=bool(request.approximate))
        run = Run(stop, None, include, started, deadline, call.cancelled, memory, questions)
        run.reserve(_RESULT_BYTES_PER_SITE * model.sites, "the result")
        return self.answer(changes, run, request.arrays, only_changed=request.labeling == "changed")

    def answer(self, changes: Changes, run: Run, arrays: str, only_changed: bool) -> dict[str, Any]:
        """The result must be written out before the next call, which may change its arrays."""
        if run.include:
            run.reserve(written_memory(self._solving.editable.model, run.include, arrays), "the result")
        update = self._solving.solve(changes, run)
        self._revision += 1
        return self._result(update, arrays, run.include, only_changed)

    def _result(self, update: Update, arrays: str, include: frozenset[str], only_changed: bool) -> dict[str, Any]:
        solution, editable, names = update.solution, self._solving.editable, self._origin.names
        labeling = solution.labeling
        # A snapshot looks at every site, so it is taken only where its list of pinned sites may be read.
        model = editable.snapshot() if include or labeling is None else editable.model
        named = NamedModel(model, names, self._origin.spec)
        if not only_changed:
            result = result_of(solution, named, arrays, include)
        else:
            result = result_of(dataclasses.replace(solution, labeling=None), named, arrays, include)
            del result["labeling"]
            result["changed"] = None
            if labeling is not None and update.changed is not None:
                write = npy_array if arrays == "npy" else json_array
                result["changed"] = {"sites": write(update.changed), "labels": write(labeling[update.changed])}
                if names.sites:
                    shown = labeling if model.mask is None else np.where(model.mask, labeling, -1)
                    result["assignment"] = names.assignment(shown)
        if solution.status == "infeasible" and (reason := infeasible_site(named)):
            result["reason"] = reason
        return result | {"revision": self._revision}


def make_live(request: SolveRequest, call: Call) -> tuple[LiveModel, dict[str, Any]]:
    """The live model, and the result of its first solve."""
    translator = Translator(call.payload.parts, call.settings, call.memory.reserve)
    task = prepare_model(request.model, request, translator, call, DEFAULT_SECONDS)
    editable, origin = make_editable(task.named, translator)
    live, run = LiveModel(LiveSolver(editable, task.solver), origin), task.run
    # The costs as they were sent need not stay in memory while the copy is solved.
    del task
    call.payload.parts.clear()
    return live, live.answer(Changes(), run, request.arrays, only_changed=False)
