"""Requests with binary parts, answered in this process."""

import io
import json

import numpy as np

from app.operations.batch import solve_batch
from app.operations.call import Call
from app.operations.memory import MemoryAccount
from app.operations.solve import prepare
from app.schemas.common import validated
from app.schemas.request import BatchRequest, SolveRequest
from app.translation.payload import Payload, parse_document
from app.translation.results import dumps
from tests.support.oracle import SETTINGS


def call_for(document, memory=None, **parts):
    """Each array and each bytes object in the document becomes a part."""

    def as_part(value):
        if isinstance(value, np.ndarray):
            np.save(content := io.BytesIO(), value)
            value = content.getvalue()
        parts[name := f"p{len(parts)}"] = value
        return {"part": name}

    text = json.dumps(document, default=as_part).encode()
    payload = Payload(text, {name: np.frombuffer(bytearray(content), np.uint8) for name, content in parts.items()})
    return Call(payload, SETTINGS, MemoryAccount(memory or SETTINGS.max_memory))


def task_of(call):
    return prepare(validated(SolveRequest, parse_document(call.payload, call.memory.reserve)), call)


def ask(model, **options):
    return json.loads(dumps(task_of(call_for({"model": model, **options})).result()))


def ask_batch(model, items, memory=None, **options):
    call = call_for({"model": model, "items": items, **options}, memory)
    request = validated(BatchRequest, parse_document(call.payload, call.memory.reserve))
    return json.loads(dumps(solve_batch(request, call)))
