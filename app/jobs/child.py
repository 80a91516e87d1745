"""What runs in a job's own process: reads the request, solves it and stores the result.

It tells its worker, on the main pipe:

    ("allow", size)       it wants this much memory in all, and waits for True or False
    ("starved", size)     it was refused, and is to be started again once that much is free
    ("done", outcome)     see `app.jobs.record`

The side pipe carries ("progress", row) to the worker, and a wish to cancel from it.
"""

import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import orjson

from app.errors import Internal, problem_of
from app.jobs.storage import Storage, StorageError, Unreadable
from app.logs import configure_logs, fault_of, fields
from app.operations.call import Call, limit_time
from app.operations.memory import MemoryAccount
from app.operations.solve import Task, prepare
from app.schemas.common import validated
from app.schemas.request import SolveRequest
from app.settings import Settings
from app.translation.payload import parse_document
from app.translation.results import dumps, trace_row
from solvers.engine.trace import Row
from solvers.errors import Refusal, TooLarge
from solvers.runtime.compiler import compile_kernels

Value = TypeVar("Value")

_DEFAULT_SECONDS = 600.0
_PROGRESS_SECONDS = 0.05
_STORAGE_PATIENCE = 300.0

_log = logging.getLogger("labelfield")


class Order(NamedTuple):
    settings: Settings
    folder: str  # in the storage
    allowance: int  # the bytes of memory that it starts with
    cancelled: bool
    scratch: str  # a local folder for temporary files


def prepare_job(request: SolveRequest, call: Call) -> Task:
    limit_time(request, _DEFAULT_SECONDS, call.settings.max_job_seconds)
    return prepare(request, call, _DEFAULT_SECONDS)


def failure(refusal: Refusal) -> dict[str, Any]:
    return {"state": "failed", "error": problem_of(refusal)}


class _Starved(BaseException):
    pass


class _Allowance(MemoryAccount):
    """Memory that the worker has taken from its pool for this job."""

    def __init__(self, limit: int, allowed: int, worker: Connection) -> None:
        super().__init__(limit)
        self._allowed, self._worker, self._asking = allowed, worker, threading.Lock()

    def reserve(self, size: int, purpose: str) -> None:
        super().reserve(size, purpose)
        with self._asking:
            if self.reserved > self._allowed:
                # A little more than is needed saves asking for each small piece.
                self._allowed = min(self.limit, self.reserved + (4 << 20))
                self._worker.send(("allow", self._allowed))
                if not self._worker.recv():
                    raise _Starved(self._allowed)


class _Watch(threading.Thread):
    """Passes progress on, hears of a cancel, and ends the process should its worker die."""

    def __init__(self, worker: Connection, order: Order) -> None:
        super().__init__(daemon=True)
        self._worker, self.cancelled, self._scratch = worker, order.cancelled, order.scratch
        self._row: Row | None = None

    def saw(self, row: Row) -> None:
        self._row = row

    @property
    def progress(self) -> Any:
        return self._row and orjson.loads(dumps(trace_row(self._row)))

    def run(self) -> None:
        told = None
        with suppress(EOFError, OSError):
            while True:
                if self._worker.poll(_PROGRESS_SECONDS):
                    self.cancelled = bool(self._worker.recv())
                if self._row is not told:
                    told = self._row
                    self._worker.send(("progress", self.progress))
        shutil.rmtree(self._scratch, ignore_errors=True)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _patiently(action: Callable[[], Value]) -> Value:
    """Sits out a full disk or an outage of the storage, rather than lose the job or its work."""
    deadline, delay = time.monotonic() + _STORAGE_PATIENCE, 0.25
    while True:
        try:
            return action()
        except StorageError as error:
            _log.warning("The job storage failed", extra=fields(error=str(error)))
            if time.monotonic() > deadline:
                raise Internal("The job storage stayed away or full. The worker's log has the cause.") from None
        time.sleep(delay)
        delay = min(2 * delay, 5)


def _solve(settings: Settings, folder: str, memory: MemoryAccount, watch: _Watch) -> dict[str, Any]:
    storage = _patiently(lambda: Storage(settings))

    def read() -> Call:
        memory.release_to(0)
        return Call(storage.get_request(folder, memory.reserve), settings, memory, lambda: watch.cancelled)

    call = _patiently(read)
    request = validated(SolveRequest, parse_document(call.payload, memory.reserve))
    task = prepare_job(request, call)
    call.payload.parts.clear()
    result = task.result(watch.saw)
    # Each start writes under its own name, so a worker that was given up for lost cannot replace a result.
    name, content = f"result-{secrets.token_hex(8)}", dumps(result)
    _patiently(lambda: storage.put_result(folder, name, content))
    state = "cancelled" if result["stopped"] == "cancelled" else "succeeded"
    return {"state": state, "result": name, "progress": watch.progress}


def run_job(order: Order, main: Connection, side: Connection) -> None:
    settings, folder, tempfile.tempdir = order.settings, order.folder, order.scratch
    configure_logs(settings.log_level)
    if sys.platform == "win32":
        compile_kernels()
    else:
        # As a group, it and any process that a solver starts can be ended together.
        os.setsid()
    with suppress(OSError):
        # Should memory run out all the same, Linux is to kill this process, not the service.
        Path("/proc/self/oom_score_adj").write_text("1000")
    watch = _Watch(side, order)
    watch.start()
    message: tuple[str, Any]
    try:
        message = "done", _solve(settings, folder, _Allowance(settings.max_memory, order.allowance, main), watch)
    except _Starved as starved:
        message = "starved", starved.args[0]
    except Refusal as refusal:
        message = "done", failure(refusal)
    except Unreadable as error:
        message = "done", failure(Internal(f"The job's request cannot be read: {error}"))
    except MemoryError:
        message = "done", failure(TooLarge("The job ran out of memory. Use a smaller model or a larger worker."))
    except Exception as error:
        _log.error("Fault", extra=fields(job=folder.partition("-")[0], **fault_of(error)))
        message = "done", failure(Internal("The job failed. The worker's log has the cause."))
    main.send(message)
