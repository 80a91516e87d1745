"""How kernels are compiled, typed and cached.

A `@kernel` is called from Python and an `@inline` helper from kernels. A kernel's signature is read from its
annotations, so every kernel can be compiled before the first request and none during one. Both run without the GIL and
without Numba's runtime: they cannot allocate, and in return passing arrays around costs no reference counting.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

import solvers.runtime.cache  # noqa: F401  (tells Numba where the cache is)

U8 = Annotated[NDArray[np.uint8], types.uint8[::1]]
U32 = Annotated[NDArray[np.uint32], types.uint32[::1]]
U64 = Annotated[NDArray[np.uint64], types.uint64[::1]]
I32 = Annotated[NDArray[np.int32], types.int32[::1]]
I64 = Annotated[NDArray[np.int64], types.int64[::1]]
F32 = Annotated[NDArray[np.float32], types.float32[::1]]
F64 = Annotated[NDArray[np.float64], types.float64[::1]]
# A kernel that takes `Floats` is compiled twice: with all of them float32, and with all of them float64.
Floats = Annotated[NDArray[Any], types.float32[::1], types.float64[::1]]

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list[Any] = []
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy"}
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def inline(function: Function) -> Function:
    if hasattr(function.__annotations__["return"], "__metadata__"):
        # Without its runtime Numba compiles no function that returns a view, so those are pasted in before typing.
        return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def kernel(function: Function) -> Function:
    dispatcher = numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    # When one kernel calls another with a constant, Numba would compile the callee once more for that very value.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: resolve(tuple(map(types.unliteral, args)), keywords)
    KERNELS.append(dispatcher)
    return cast(Function, dispatcher)


def signatures(dispatcher: Any) -> list[tuple[Any, ...]]:
    hints = [hint for name, hint in dispatcher.py_func.__annotations__.items() if name != "return"]
    return list(dict.fromkeys(tuple(_numba_type(hint, variant) for hint in hints) for variant in (0, -1)))


def _numba_type(hint: Any, variant: int) -> Any:
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[variant]
    if hint in _SCALARS:
        return _SCALARS[hint]
    return types.BaseTuple.from_types([_numba_type(field, variant) for field in hint.__annotations__.values()], hint)
