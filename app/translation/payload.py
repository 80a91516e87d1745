"""A request as it was sent, whichever way it came: JSON text and binary parts."""

from typing import Any, NamedTuple

import pydantic_core

from app.errors import Malformed
from app.settings import DEEPEST_JSON
from app.translation.references import check_parts_are_used
from solvers.errors import Invalid, Reserve, TooLarge, quoted
from solvers.runtime.jit import U8

# Parsed JSON takes up to this many times its text: a list costs 64 bytes or more, and can be written in three.
_JSON_GROWTH = 32


class Payload(NamedTuple):
    """A body as it was sent. Each part has its own aligned buffer, so that arrays can be views of it."""

    json: bytes | None  # the body, or its `request` part
    parts: dict[str, U8]

    @property
    def size(self) -> int:
        return len(self.json or b"") + sum(map(len, self.parts.values()))


def parse_document(payload: Payload, reserve: Reserve, max_depth: int = DEEPEST_JSON) -> Any:
    """The request as Python values. Without a `request` part, the parts `uai` and `evidence` are the model."""
    if payload.json is None or (payload.parts and not payload.json):
        return _uai_document({name for name, content in payload.parts.items() if len(content)})
    reserve(_JSON_GROWTH * len(payload.json), "the parsed JSON")
    try:
        document = pydantic_core.from_json(payload.json.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep(max_depth) from None
        raise Malformed(f"The request is not JSON in UTF-8: {error}.") from None
    if max_depth < DEEPEST_JSON and _depth(document) > max_depth:
        raise _too_deep(max_depth)
    check_parts_are_used(document, payload.parts)
    return document


def _uai_document(names: set[str]) -> dict[str, Any]:
    if "uai" not in names:
        raise Invalid("A multipart request needs a part named `request` that holds the JSON, or one named `uai`.")
    if unknown := names - {"uai", "evidence"}:
        raise Invalid(f"The part {quoted(min(unknown))} would be ignored. Put options in a part named `request`.")
    return {"model": {name: {"part": name} for name in sorted(names)}}


def _too_deep(limit: int) -> TooLarge:
    return TooLarge(f"The JSON is nested more than {limit} levels deep.")


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while level := [value for value in level if isinstance(value, list | dict)]:
        depth += 1
        level = [item for value in level for item in (value.values() if isinstance(value, dict) else value)]
    return depth
