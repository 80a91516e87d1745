"""Compiles every kernel ahead of the first request, on all cores, or loads them from the cache.

Run as a module, this is one of the compiling processes: it reads module names and answers each with an empty line.
"""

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
from contextlib import ExitStack
from typing import IO, Any, cast

from numba.core import event

from solvers.runtime.cache import cache_folder
from solvers.runtime.jit import KERNELS, signatures
from solvers.runtime.parallel import THREADS

_KERNEL_PACKAGE = "solvers.kernels"
_MOST_PROCESSES = 4


def _modules() -> dict[str, list[Any]]:
    """The kernels of each module."""
    package = importlib.import_module(_KERNEL_PACKAGE)
    for module in pkgutil.walk_packages(package.__path__, f"{_KERNEL_PACKAGE}."):
        importlib.import_module(module.name)
    modules: dict[str, list[Any]] = {}
    for dispatcher in KERNELS:
        modules.setdefault(dispatcher.__module__, []).append(dispatcher)
    return modules


def _compile(dispatchers: list[Any]) -> None:
    for dispatcher in dispatchers:
        for signature in signatures(dispatcher):
            if signature not in dispatcher.overloads:
                dispatcher.compile(signature)


class _NotCached(Exception):
    pass


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        raise _NotCached

    def on_end(self, _: Any) -> None:
        pass


def _load(dispatchers: list[Any]) -> bool:
    """Whether the cache had them all."""
    try:
        with event.install_listener("numba:compile", _RefuseToCompile()):
            _compile(dispatchers)
    except _NotCached:
        return False
    return True


def _compile_in_children(names: list[str], report: Callable[[int, int], None]) -> None:
    """Should a child fail, its module stays missing, and this process meets the error itself."""
    waiting, done = iter(names), itertools.count(1)

    def feed(child: "subprocess.Popen[bytes]") -> None:
        requests, answers = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        for name in waiting:
            requests.write(f"{name}\n".encode())
            if not answers.readline():
                return
            report(next(done), len(names))

    # -P keeps someone else's `solvers` in the working directory from being imported.
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with ThreadPoolExecutor(_MOST_PROCESSES) as pool, ExitStack() as stack:
        feeders = []
        for _ in range(min(THREADS, _MOST_PROCESSES, len(names))):
            child = stack.enter_context(subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, start_new_session=True))
            feeders.append(pool.submit(feed, child))
        wait(feeders)


def compile_kernels(report: Callable[[int, int], None] = lambda done, total: None) -> None:
    """Afterwards nothing compiles: a call with the wrong types is an error. `report` hears of each module compiled."""
    modules = _modules()
    if missing := [name for name, dispatchers in modules.items() if not _load(dispatchers)]:
        # The longest first, so that the processes finish together.
        missing.sort(key=lambda name: -os.path.getsize(modules[name][0].py_func.__code__.co_filename))
        report(0, len(missing))
        _compile_in_children(missing, report)
        _compile(KERNELS)
    for dispatcher in KERNELS:
        dispatcher.disable_compile()


def _serve_parent() -> None:
    names: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            names.put(line.strip())
        # The parent is done, or dead. Numba writes each cache file atomically, so stopping at any moment is safe.
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    modules = _modules()
    while name := names.get():
        with open(cache_folder(name) / "lock", "w") as lock:
            if sys.platform != "win32":
                import fcntl

                # Of several services that start together, one compiles the module and the others load it.
                fcntl.flock(lock, fcntl.LOCK_EX)
            _compile(modules[name])
        print(flush=True)


if __name__ == "__main__":
    _serve_parent()
