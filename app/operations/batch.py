"""Answers a batch: many requests that share what they do not override."""

import time
from typing import Any

from app.errors import Busy, problem_of
from app.operations.call import Call
from app.operations.solve import DEFAULT_SECONDS, prepare_model
from app.schemas.common import validated
from app.schemas.model import ModelSpec
from app.schemas.request import BatchItem, BatchRequest, SolveOptions
from app.translation.models import Translator
from solvers.errors import Invalid, Refusal, TooLarge


def solve_batch(request: BatchRequest, call: Call) -> list[dict[str, Any]]:
    if len(request.items) > call.settings.max_batch_items:
        raise TooLarge(f"A batch has at most {call.settings.max_batch_items:,} items. Split it.", "/items")
    seconds = DEFAULT_SECONDS if request.stop is None or request.stop.seconds is None else request.stop.seconds
    deadline, results = time.perf_counter() + seconds, []
    translator = Translator(call.payload.parts, call.settings, call.memory.reserve, request.model)
    for item in request.items:
        held, kept = call.memory.reserved, 0
        try:
            spec, options = _overridden(request, validated(BatchItem, item))
            task = prepare_model(spec, options, translator, call, seconds)
            task.run.deadline = min(task.run.deadline, deadline)
            results.append(result := task.result())
            model = task.named.model
            kept = 64 * model.sites + 512 * len(result["trace"]) + 64 * model.entries * len(task.run.include)
        except Refusal as refusal:
            results.append({"error": problem_of(refusal)})
        call.memory.release_to(held)
        call.memory.reserve(kept, "the results")
        if call.cancelled():
            unsolved = {"error": problem_of(Busy("The batch was cancelled before this item. Send it again."))}
            return results + [unsolved] * (len(request.items) - len(results))
    return results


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
