"""A job's own process, as its worker sees it. A crash there spoils nothing else."""

import multiprocessing
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from app.jobs import launcher
from app.jobs.child import Order, run_job
from app.settings import Settings
from solvers.runtime.compiler import compile_kernels

# Ends a job's process and returns its exit code: negative for a signal, or None if it cannot be known.
End = Callable[[], int | None]


class _Launcher:
    """One process of `app.jobs.launcher`. Its methods raise `OSError` once that has gone."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._lock, self._ready = threading.Lock(), False
        # -P keeps someone else's `app` in the working directory from being imported.
        command = [sys.executable, "-P", "-m", launcher.__name__, str(theirs.fileno())]
        with theirs:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )

    def is_ready(self, timeout: float | None) -> bool:
        with self._lock:
            if not self._ready:
                poll = select.poll()
                poll.register(self._socket, select.POLLIN)
                if poll.poll(None if timeout is None else 1000 * timeout):
                    self._receive()
                    self._ready = True
            return self._ready

    def start(self, main: Connection, side: Connection) -> End:
        pid = self._ask(launcher.START, [main.fileno(), side.fileno()])

        def end() -> int | None:
            try:
                return self._ask(pid)
            except OSError:
                return None  # The job's process ends itself, now that its pipes are closed.

        return end

    def _ask(self, number: int, pipes: Sequence[int] = ()) -> int:
        message = launcher.NUMBER.pack(number)
        with self._lock:
            if pipes:
                socket.send_fds(self._socket, [message], pipes)
            else:
                self._socket.sendall(message)
            return self._receive()

    def _receive(self) -> int:
        answer = self._socket.recv(launcher.NUMBER.size, socket.MSG_WAITALL)
        if not answer:
            raise OSError(f"the process that starts jobs ended with code {self.process.wait()}")
        return int(launcher.NUMBER.unpack(answer)[0])


class ForkingStarter:
    """Starts jobs' processes through a launcher, which it replaces should that die."""

    def __init__(self) -> None:
        self._launcher, self._replacing = _Launcher(), threading.Lock()

    def is_ready(self, timeout: float | None) -> bool:
        """A new launcher takes a few seconds to load the kernels. With None, this waits for as long as it takes."""
        with self._replacing:
            if self._launcher.process.poll() is not None:
                self._launcher = _Launcher()
        return self._launcher.is_ready(timeout)

    def start(self, main: Connection, side: Connection) -> End:
        return self._launcher.start(main, side)


def _load_and_run(main: Connection, side: Connection) -> None:
    compile_kernels()
    run_job(main, side)


class SpawningStarter:
    """For Windows, which cannot fork: each job's process loads the kernels itself."""

    def is_ready(self, timeout: float | None) -> bool:
        return True

    def start(self, main: Connection, side: Connection) -> End:
        process = multiprocessing.get_context("spawn").Process(target=_load_and_run, args=(main, side))
        process.start()

        def end() -> int | None:
            process.join()
            return process.exitcode

        return end


Starter = ForkingStarter | SpawningStarter


def new_starter() -> Starter:
    return SpawningStarter() if sys.platform == "win32" else ForkingStarter()


class JobProcess:
    """Messages are those that `app.jobs.child` lists. Raises `OSError` if the process cannot be started."""

    def __init__(self, starter: Starter, settings: Settings, folder: str, allowance: int, cancelled: bool) -> None:
        # A cleaner may have removed the temporary folder itself.
        os.makedirs(tempfile.gettempdir(), exist_ok=True)
        # A process that is killed cannot remove a solver's temporary files, so they go where the worker can.
        self._scratch = tempfile.TemporaryDirectory(prefix="labelfield-job-", ignore_cleanup_errors=True)
        self._main, their_main = multiprocessing.Pipe()
        self._side, their_side = multiprocessing.Pipe()
        with their_main, their_side:
            self._end = starter.start(their_main, their_side)
        self._tell(self._main, Order(settings, folder, allowance, cancelled, self._scratch.name))

    def messages(self, timeout: float) -> list[tuple[str, Any]]:
        """Those that have come, waiting up to `timeout` for one. Raises `EOFError` once the process is gone."""
        found, ready = [], wait([self._side, self._main], timeout)
        if self._side in ready:
            with suppress(EOFError, OSError):
                found.append(self._side.recv())
        if self._main in ready:
            try:
                found.append(self._main.recv())
            except OSError:
                raise EOFError from None
        return found

    def answer(self, granted: bool) -> None:
        self._tell(self._main, granted)

    def cancel(self) -> None:
        self._tell(self._side, "cancel")

    @staticmethod
    def _tell(pipe: Connection, message: Any) -> None:
        with suppress(OSError):  # `messages` reports that the process has gone.
            pipe.send(message)

    def close(self) -> int | None:
        """Ends the process and any that it started, and returns what `End` does."""
        self._main.close()
        self._side.close()
        code = self._end()
        self._scratch.cleanup()
        return code
