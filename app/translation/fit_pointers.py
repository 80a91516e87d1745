"""The pointers of a fit: what they name, the values that they start from, and how those are written back."""

import re
from typing import Any, NamedTuple

import numpy as np

from app.translation.reader import Reader
from solvers.errors import Invalid, Unsupported, quoted
from solvers.model.model import Array, shape_text

Document = dict[str, Any]

WEIGHT, COEFFICIENTS, VALUES, SIGMA = "/pairwise/weight", "/unary/coefficients", "/unary/values", "/unary/sigma"
TABLES = ("/pairwise/costs", "/pairwise/logits", "/pairwise/probs")
# What some objective can learn. N stands for a kernel's index.
LEARNABLE = (
    WEIGHT,
    "/pairwise/cap",
    *TABLES,
    COEFFICIENTS,
    VALUES,
    SIGMA,
    "/unary/confidence",
    "/graph/contrast/sigma",
    "/graph/spacing",
    "/dense/N/weight",
    "/dense/N/sigma_space",
    "/dense/N/sigma_image",
    "/dense/N/compatibility",
    "/label_costs",
)
_INDEX = "(?:0|[1-9][0-9]{0,9})"
_POINTER = re.compile(f"({'|'.join(LEARNABLE).replace('N', _INDEX)})((?:/{_INDEX}){{0,4}})")
# The schema takes these only as JSON numbers and lists.
_NO_ARRAYS = ("spacing", "sigma_space", "sigma_image")


class Target(NamedTuple):
    """What one entry of `learn` names: a whole number or array, or by further indices a part of an array."""

    pointer: str
    path: str  # the pointer of the whole
    indices: tuple[int, ...]
    place: str  # where the request has this pointer


def read_targets(learn: list[str]) -> list[Target]:
    targets = []
    for number, pointer in enumerate(learn):
        if not (match := _POINTER.fullmatch(pointer)):
            hint = " Pointers start inside `model`." if pointer.startswith("/model/") else ""
            detail = f"{quoted(pointer)} cannot be learned.{hint} These can: {', '.join(LEARNABLE)}."
            raise Invalid(detail, f"/learn/{number}")
        targets.append(Target(pointer, match[1], tuple(map(int, match[2].split("/")[1:])), f"/learn/{number}"))
    return targets


def check_targets(targets: list[Target], able: tuple[str, ...], how: str) -> None:
    """Refuses what this way of fitting cannot learn."""
    for target in targets:
        if target.path not in able:
            detail = f"{target.pointer} cannot be learned {how}, which takes {', '.join(able)}."
            raise Unsupported(f'{detail} With `examples`, the objective "accuracy" can tune it.', target.place)


def value_at(document: Any, path: str) -> Any:
    """`None` where there is none."""
    for step in path.split("/")[1:]:
        if isinstance(document, list) and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            document = document.get(step) if isinstance(document, dict) else None
    return document


def with_value(document: Any, path: str, value: Any) -> Any:
    """Copies only what lies on the way to the value, which must be there up to the last step."""
    if not path:
        if isinstance(value, np.ndarray) and not value.ndim:
            return value.item()
        return value
    step, slash, rest = path[1:].partition("/")
    if step in _NO_ARRAYS and isinstance(value, np.ndarray):
        value = value.tolist()
    changed = with_value(value_at(document, f"/{step}"), slash + rest, value)
    if isinstance(document, list):
        return [changed if index == int(step) else item for index, item in enumerate(document)]
    return document | {step: changed}


def check_has_place(model: Document, target: Target) -> None:
    """Refuses a pointer into a piece that the model lacks, or that is of another kind."""
    owner, _, key = target.path.rpartition("/")
    piece = value_at(model, owner)
    if not isinstance(piece, dict):
        raise Invalid(f"{target.pointer} cannot be learned, as the model has no {owner}.", target.place)
    needed = {"coefficients": "features", "values": "observed", "sigma": "observed", "confidence": "labeling"}
    if owner == "/unary" and piece.get(needed[key]) is None:
        raise Invalid(f"{target.pointer} cannot be learned, as `unary` has no `{needed[key]}`.", target.place)
    if owner == "/pairwise" and (piece.get("type") == "table") != (target.path in TABLES):
        detail = f"{target.pointer} cannot be learned, as a potential of type {quoted(piece.get('type'))} has none."
        raise Invalid(detail, target.place)


def read_start(target: Target, models: list[Document], reader: Reader) -> Array | None:
    """The whole value in the first of these models that has it, in float64, or else its default if it has one."""
    value = next((found for model in models if (found := value_at(model, target.path)) is not None), None)
    if value is None:
        return np.array(1.0) if target.path.endswith("/weight") else None
    array = reader.array(value, f"/model{target.path}")
    reader.reserve(32 * array.size, "the parameters")
    return array.astype(np.float64, order="C")


def no_start(target: Target) -> Invalid:
    return Invalid(f"{target.pointer} needs a value in `model` to start from.", target.place)


def free_entries(targets: list[Target], path: str, start: Array) -> Array:
    """Shaped like the start: the entries that are learned. Those that forbid never are."""
    free = np.zeros(start.shape, bool)
    for target in targets:
        if target.path == path:
            if len(target.indices) > start.ndim or any(map(int.__ge__, target.indices, start.shape)):
                detail = f"{target.pointer} names no entry, as {path} is {shape_text(start.shape)}."
                raise Invalid(detail, target.place)
            free[target.indices] = True
    return free


def table_from_costs(path: str, costs: Array) -> Array:
    """In the scale that the path names."""
    if path.endswith("/costs"):
        return costs
    # A shift changes nothing, and here keeps a probability from overflowing.
    return 0 - costs if path.endswith("/logits") else np.exp(min(0, costs.min() + 700) - costs)
