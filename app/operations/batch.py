"""Answers a batch: many requests that share what they do not override, and one time limit."""

import logging
import time
from typing import Any

import orjson

from app.errors import FAULT, Busy, Internal, problem_of
from app.operations.batched_chains import solve_chains
from app.operations.call import Call
from app.operations.solve import DEFAULT_SECONDS, chosen_solver, prepare_model
from app.schemas.common import validated
from app.schemas.model import ModelSpec
from app.schemas.request import BatchItem, BatchRequest, SolveOptions
from app.translation.models import Translator
from app.translation.results import dumps, unstarted_result
from solvers.engine.sharing import share_time
from solvers.errors import Invalid, Refusal, TooLarge

# A result's text is held until the end, and then copied into the response, whose buffer grows by doubling.
_COPIES_OF_A_RESULT = 3
# The objects around that text.
_BYTES_PER_RESULT = 128

_log = logging.getLogger("labelfield")


def solve_batch(request: BatchRequest, call: Call) -> list[Any]:
    """For each item, its result or `{"error": problem}`, in a form for `dumps`."""
    if len(request.items) > call.settings.max_batch_items:
        raise TooLarge(f"A batch has at most {call.settings.max_batch_items:,} items. Split it.", "/items")
    return _Batch(request, call).answers()


class _Batch:
    """Between items it holds the memory of the request, of the shared pieces and of the results so far."""

    def __init__(self, request: BatchRequest, call: Call) -> None:
        self._request, self._call = request, call
        self._seconds = (
            DEFAULT_SECONDS if request.stop is None or request.stop.seconds is None else request.stop.seconds
        )
        self._deadline = time.perf_counter() + self._seconds
        self._translator = Translator(call.payload.parts, call.settings, call.memory.reserve, request.model)
        self._held = call.memory.reserved  # for the request and the results
        self._answers: list[Any] = [None] * len(request.items)
        self._energies: dict[int, float | None] = {}  # of the items that ran out of time, and may be attempted again

    def answers(self) -> list[Any]:
        try:
            for index, result in solve_chains(self._request, self._translator, self._call, self._deadline):
                self._answers[index] = self._written(result)
        except (Refusal, MemoryError):
            pass  # each item that is left meets the cause by itself, and is told of it then
        except Exception:
            _log.exception("Solving the chains of a batch together failed")
        self._release()
        waiting = [index for index, answer in enumerate(self._answers) if answer is None]

        def attempt(place: int, deadline: float) -> bool:
            return self._attempt(waiting[place], deadline)

        share_time([1] * len(waiting), attempt, max(self._deadline, time.perf_counter()), self._call.cancelled)
        if None not in self._answers:
            return self._answers
        if self._call.cancelled():
            unsolved = {"error": problem_of(Busy("The batch was cancelled before this item. Send it again."))}
        else:
            unsolved = unstarted_result(chosen_solver(self._request.solver).name, self._request.include or [])
        return [unsolved if answer is None else answer for answer in self._answers]

    def _attempt(self, index: int, deadline: float) -> bool:
        """Returns whether more of the batch's time would have helped."""
        try:
            return self._solve(index, deadline)
        except Exception as error:
            if self._answers[index] is None:
                self._answers[index] = {"error": _problem(error)}
            return False
        finally:
            self._release()

    def _solve(self, index: int, deadline: float) -> bool:
        spec, options = _overridden(self._request, validated(BatchItem, self._request.items[index]))
        task = prepare_model(spec, options, self._translator, self._call, self._seconds)
        has_own_limit = task.run.deadline < deadline
        task.run.deadline = min(task.run.deadline, deadline)
        result = task.result()
        out_of_time = result["stopped"] == "seconds"
        energy = None if result["energy"] is None else float(result["energy"])
        before = self._energies.get(index)
        if before is None or not out_of_time or (energy is not None and energy <= before):
            self._answers[index] = self._written(result)
            if out_of_time:
                self._energies[index] = energy
        return out_of_time and not has_own_limit

    def _written(self, result: dict[str, Any]) -> orjson.Fragment:
        """The result as text, whose memory is known exactly, and is held from now on."""
        # The copy sheds the room that orjson left to spare, which is many times a small result.
        text = bytes(memoryview(dumps(result)))
        size, memory = _COPIES_OF_A_RESULT * len(text) + _BYTES_PER_RESULT, self._call.memory
        lacking = self._held + self._translator.reader.kept_bytes + size - memory.reserved
        if lacking > 0:
            memory.reserve(lacking, "this item's result beside the batch's earlier ones")
        self._held += size
        return orjson.Fragment(text)

    def _release(self) -> None:
        memory = self._call.memory
        memory.release_to(min(memory.reserved, self._held + self._translator.reader.kept_bytes))


def _problem(error: Exception) -> dict[str, Any]:
    """What an item is told. A fault of the service is logged."""
    if isinstance(error, Refusal):
        return problem_of(error)
    if isinstance(error, MemoryError):
        return problem_of(Busy("The machine is out of memory. Send this item again shortly."))
    _log.error("An item of a batch failed", exc_info=error)
    return problem_of(Internal(FAULT))


def _overridden(request: BatchRequest, item: BatchItem) -> tuple[ModelSpec, SolveOptions]:
    """Fills the item's missing keys from the request, with the very same objects, so that they are built only once."""
    for target, source in ((item.model, request.model), (item, request)):
        if target is not None and source is not None:
            own, shared = target.__dict__, source.__dict__
            for key in source.__pydantic_fields_set__ - target.__pydantic_fields_set__:
                own[key] = shared[key]
    if item.model is None:
        raise Invalid("Neither the request nor this item has a `model`.", "/model")
    return item.model, item
