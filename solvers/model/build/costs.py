"""Checking numbers, and turning probabilities and logits into costs."""

import math
from typing import Literal

import numpy as np

from solvers.errors import Invalid
from solvers.kernels.model.checks import first_outside
from solvers.kernels.terms import COST_TYPES
from solvers.model.model import Array
from solvers.runtime.parallel import in_chunks

Scale = Literal["costs", "probs", "logits"]

# With these limits no energy can overflow, which would look like a forbidden labeling.
LARGEST_COST = 1e200
LARGEST_WEIGHT = 1e50

_FLOAT64, _FLOAT32 = COST_TYPES[:2]
_ALLOWED: dict[Scale, tuple[float, float, float, str]] = {
    "costs": (-LARGEST_COST, LARGEST_COST, math.inf, 'A cost is a number within ±1e200, or "inf" to forbid.'),
    "logits": (-LARGEST_COST, LARGEST_COST, -math.inf, 'A logit is a number within ±1e200, or "-inf" to forbid.'),
    "probs": (0.0, float(np.finfo(float).max), 0.0, "A probability is finite and not negative; 0 forbids."),
}
# Entries that one thread converts at a time: few enough to stay in its cache from the copy to the logarithm.
_BLOCK = 65_536


class BadEntry(Invalid):
    """An invalid number, with its flat index for callers that can name the place better."""

    def __init__(self, values: Array, index: int, rule: str, pointer: str) -> None:
        place = [int(position) for position in np.unravel_index(index, values.shape)]
        super().__init__(f"The entry at {place} is {values.flat[index]}. {rule}", pointer)
        self.index, self.cause = index, f"{values.flat[index]}. {rule}"


def float_type(values: Array) -> np.dtype:
    """The smaller of float32 and float64 that holds these values exactly."""
    return _FLOAT32 if values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2) else _FLOAT64


def check_entries(values: Array, scale: Scale, pointer: str) -> None:
    """For a contiguous float32 or float64 array."""
    low, high, also, rule = _ALLOWED[scale]
    flat = values.ravel()

    def check(start: int, stop: int) -> int | None:
        index = first_outside(flat[start:stop], low, high, also)
        return start + index if index >= 0 else None

    for index in in_chunks(check, len(flat), 8 * _BLOCK):
        if index is not None:
            raise BadEntry(values, index, rule, pointer)


def to_costs(values: Array, scale: Scale, pointer: str, outside: Array | None = None, narrow: bool = False) -> Array:
    """Checked costs, contiguous and in one of COST_TYPES. Costs that already are, are not copied.

    Entries that `outside` flags along the first axes are not read, and become 0. With `narrow`, float32 probabilities
    give float32 costs, which is enough where energies are estimates.
    """
    if scale == "costs" and outside is None and values.dtype in COST_TYPES:
        costs = np.ascontiguousarray(values) if values.ndim else values
        if costs.dtype.kind == "f":
            check_entries(costs, scale, pointer)
        return costs

    low, high, also, rule = _ALLOWED[scale]
    costs = np.empty(values.shape, _FLOAT64 if scale == "probs" and not narrow else float_type(values))
    sources, targets = np.atleast_1d(values, costs)
    row = math.prod(targets.shape[1:])

    def convert(start: int, stop: int) -> int | None:
        """Returns the flat index of the first bad entry in these rows."""
        block = targets[start:stop]
        block[...] = sources[start:stop]
        if outside is not None:
            block[outside[start:stop]] = scale == "probs"
        if (index := first_outside(block.reshape(-1), low, high, also)) >= 0:
            return start * row + index
        if scale == "probs":
            with np.errstate(divide="ignore"):
                np.log(block, out=block)
        if scale != "costs":
            np.subtract(0, block, out=block)
        return None

    for index in in_chunks(convert, len(targets), 1 + _BLOCK // max(row, 1)):
        if index is not None:
            raise BadEntry(values, index, rule, pointer)
    return costs


def finite(values: Array, pointer: str, low: float = -LARGEST_WEIGHT) -> Array:
    """The values as contiguous float64, checked to lie between `low` and the largest weight."""
    checked = np.asarray(values, np.float64, order="C")
    if values.dtype.kind in "fi" and (index := first_outside(checked.reshape(-1), low, LARGEST_WEIGHT, low)) >= 0:
        raise BadEntry(checked, index, f"It must be a number between {low:g} and {LARGEST_WEIGHT:g}.", pointer)
    return checked


def indices(values: Array, limits: Array | int, noun: str, pointer: str) -> Array:
    """The values as int32, checked to be whole numbers from 0 to below their limits."""
    if values.dtype.kind == "b":
        values = values.view(np.uint8)
    good = (values >= 0) & (values < np.asarray(limits, np.int64))
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    if not good.all():
        index = int(good.argmin())
        last = np.broadcast_to(limits, values.shape).flat[index] - 1
        raise BadEntry(values, index, f"It must be the index of a {noun}, a whole number from 0 to {last}.", pointer)
    return np.ascontiguousarray(values, np.int32)
