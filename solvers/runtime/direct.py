"""Calling a kernel without Numba's dispatch, for the few on the path of a tiny request."""

from typing import Any, cast

import numba

from solvers.runtime.jit import Function

# With bounds checks on, as in most tests, the types are checked too.
CHECKS_TYPES = bool(numba.config.BOUNDSCHECK)

_entry_points: dict[Any, Any] = {}


def direct(kernel: Function) -> Function:
    """Recognising a model's types takes 3 µs, ten times the call itself. The caller must pass the exact types."""
    if kernel not in _entry_points:
        compiled = cast(Any, kernel).overloads
        if CHECKS_TYPES or not compiled:
            return kernel
        (only,) = compiled.values()
        _entry_points[kernel] = only.entry_point
    return cast(Function, _entry_points[kernel])
