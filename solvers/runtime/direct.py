"""Calling a kernel without Numba's dispatch, for the few on the path of a tiny request."""

import functools
from typing import Any, cast

import numba

from solvers.runtime.jit import Function, signatures


def direct(kernel: Function) -> Function:
    """Recognising a model's types takes 3 µs a call, ten times the call itself. The caller must pass the exact types.

    With bounds checks on, as in the tests, they are still checked.
    """
    return cast(Function, _entry_point(kernel))


@functools.cache
def _entry_point(kernel: Any) -> Any:
    if numba.config.BOUNDSCHECK:
        return kernel
    (signature,) = signatures(kernel)
    return kernel.overloads[signature].entry_point if signature in kernel.overloads else kernel.compile(signature)
