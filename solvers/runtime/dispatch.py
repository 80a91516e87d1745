"""The two places where we reach into a Numba dispatcher at run time. `tests/runtime/test_dispatch.py` guards both."""

from collections.abc import Callable
from typing import Any


def on_first_call(kernel: Any, provide: Callable[[Any], None]) -> None:
    """A call that finds no code calls `provide(kernel)` where Numba would compile, and then tries again."""

    def compile_for_args(*arguments: Any) -> Any:
        provide(kernel)
        return kernel

    kernel._compile_for_args = compile_for_args


def bypass_cache(kernel: Any) -> None:
    """The kernel will be compiled without a look at the cache, and not written to it."""
    kernel._cache.disable()
