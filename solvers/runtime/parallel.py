"""One pool of threads for all solves. Kernels release the GIL, so the threads really run side by side."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from solvers.runtime.machine import usable_cores

Value = TypeVar("Value")

THREADS = max(1, int(os.environ.get("LABELFIELD_THREADS") or usable_cores()))
_pool = ThreadPoolExecutor(max(1, THREADS - 1), thread_name_prefix="labelfield-kernel")


def in_parallel(task: Callable[[int], Value], count: int) -> list[Value]:
    """`[task(index) for index in range(count)]`, shared between this thread and whichever of the pool's are free.

    The caller never waits for a pool thread to start, so concurrent solves do not hold each other up.
    """
    if count == 1 or THREADS == 1:
        return [task(index) for index in range(count)]
    results: dict[int, Value] = {}
    tickets = itertools.count()
    # A cancelled helper stays in the pool's queue for a while. It must not keep the task's arrays alive there.
    current = [task]

    def work() -> None:
        while (index := next(tickets)) < count:
            results[index] = current[0](index)

    helpers = [_pool.submit(work) for _ in range(min(THREADS, count) - 1)]
    try:
        work()
    finally:
        # Even after an error, no helper may still be writing once this returns.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
        current.clear()
    for error in filter(None, errors):
        raise error
    return [results.pop(index) for index in range(count)]


def in_chunks(task: Callable[[int, int], Value], count: int, size: int) -> list[Value]:
    """Runs `task(start, stop)` over `range(count)` in parallel. The chunks do not depend on the number of threads."""
    if count <= size:
        return [task(0, count)]
    chunks = (count + size - 1) // size
    return in_parallel(lambda chunk: task(count * chunk // chunks, count * (chunk + 1) // chunks), chunks)
