"""Compiles every kernel on all cores, or loads it from the cache, and serves first those that a call is waiting for.

Run as a module, this is one of the compiling processes: it reads kernels' names and answers each with an empty line.
"""

import functools
import gc
import importlib
import itertools
import os
import pkgutil
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import IO, Any, cast

from solvers.runtime.dispatch import bypass_cache, on_first_call
from solvers.runtime.jit import KERNELS
from solvers.runtime.parallel import THREADS
from solvers.runtime.storing import is_stored, load, store

Report = Callable[[int, int], None]

_KERNEL_PACKAGE = "solvers.kernels"
# Each takes about 300 MB. More would finish sooner on a large machine, but few containers have the memory.
_MOST_PROCESSES = 4
# What a small request needs, the slowest first. A call finds out about its kernels one at a time, so without this list
# the first try of a new user would keep only one process busy.
_FIRST = ("propagate", "tally_energy", "grow_forest", "backtrack", "largest_entries", "load_beliefs", "first_outside")

# The names of the kernels that calls are waiting for, in the order in which they asked.
_wanted: dict[str, None] = {}
_loading = threading.Lock()
_loaded: set[str] = set()


def _name(kernel: Any) -> str:
    return f"{kernel.__module__}.{kernel.__name__}"


@functools.cache
def _kernels() -> dict[str, Any]:
    package = importlib.import_module(_KERNEL_PACKAGE)
    for module in pkgutil.walk_packages(package.__path__, f"{_KERNEL_PACKAGE}."):
        importlib.import_module(module.name)
    return {_name(kernel): kernel for kernel in KERNELS}


class KernelNotReady(BaseException):
    """A kernel was called that is still to be compiled. It is now next in line, and the caller may start again later.

    It is no `Exception`, so that code which turns faults into answers lets it through.
    """

    def __init__(self, kernel: Any) -> None:
        super().__init__(_name(kernel))
        self._kernel = kernel

    @property
    def is_over(self) -> bool:
        return _name(self._kernel) in _loaded or is_stored(self._kernel)


def _load_if_stored(kernel: Any) -> bool:
    with _loading:
        if _name(kernel) not in _loaded and is_stored(kernel):
            load(kernel)
            _loaded.add(_name(kernel))
        return _name(kernel) in _loaded


def require(kernel: Any) -> None:
    """Loads the kernel, or raises `KernelNotReady`."""
    if not _load_if_stored(kernel):
        _wanted[_name(kernel)] = None
        raise KernelNotReady(kernel)


def load_on_demand() -> None:
    """From now on no call compiles: it loads its kernel from the cache, or raises `KernelNotReady`."""
    for kernel in _kernels().values():
        on_first_call(kernel, require)


def fill_cache(report: Report = lambda done, total: None) -> None:
    """Compiles whatever the cache lacks, in other processes. `report` hears how many kernels of how many are done."""
    missing = [name for name, kernel in _kernels().items() if name not in _loaded and not is_stored(kernel)]
    if not missing:
        return
    report(0, len(missing))
    _compile_in_children(missing, report)
    for name in missing:
        # A child has failed, or the cache is damaged and read-only. This process then meets any error itself.
        if not is_stored(kernel := _kernels()[name]):
            bypass_cache(kernel)
            load(kernel)
            _loaded.add(name)


def compile_kernels(report: Report = lambda done, total: None) -> None:
    """Afterwards every kernel is loaded, and no call waits for one."""
    load_on_demand()
    fill_cache(report)
    for kernel in _kernels().values():
        require(kernel)


def _compile_in_children(names: list[str], report: Report) -> None:
    waiting, done, choosing = dict.fromkeys(names), itertools.count(1), threading.Lock()
    first = [name for kernel in _FIRST for name in names if name.endswith(f".{kernel}")]

    def next_name(from_the_end: bool) -> str | None:
        """Neighbours in the list share helpers, which each process compiles once. So they work from opposite ends."""
        with choosing:
            rest = reversed(waiting) if from_the_end else waiting
            name = next((name for name in [*first, *_wanted, *rest] if name in waiting), None)
            if name:
                del waiting[name]
            return name

    def feed(child: "subprocess.Popen[bytes]", from_the_end: bool) -> None:
        requests, answers = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        while name := next_name(from_the_end):
            requests.write(f"{name}\n".encode())
            if not answers.readline():
                return
            # Every tenth keeps the log short.
            if (count := next(done)) % 10 == 0 or count == len(names):
                report(count, len(names))

    # -P keeps someone else's `solvers` in the working directory from being imported.
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with ThreadPoolExecutor(_MOST_PROCESSES) as pool, ExitStack() as stack:
        feeders = []
        for number in range(min(THREADS, _MOST_PROCESSES, len(names))):
            child = stack.enter_context(subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, start_new_session=True))
            feeders.append(pool.submit(feed, child, number % 2 == 1))
        wait(feeders)


def _serve_parent() -> None:
    names: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            names.put(line.strip())
        # The parent is done, or dead. A kernel counts only once its checksum is written, so stopping is always safe.
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    kernels = _kernels()
    # Numba makes millions of objects, and at the usual pace collecting them takes a good part of its time.
    gc.freeze()
    gc.set_threshold(200_000, 50, 1000)
    while name := names.get():
        # The parent compiles for itself what cannot be stored.
        with suppress(OSError):
            store(kernels[name])
        print(flush=True)


if __name__ == "__main__":
    _serve_parent()
