"""What runs in a job's own process: reads the request, solves it and stores the result.

It gets its `Order` on the main pipe, and tells its worker there:

    ("allow", size)       it wants this much memory in all, and waits for True or False
    ("starved", size)     it was refused, and is to be started again once that much is free
    ("done", outcome)     see `app.jobs.record`

The side pipe carries ("progress", row) to the worker, and a wish to cancel from it.
"""

import logging
import os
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
from app.jobs.storage import Storage, StorageError, Unreadable, new_result_name
from app.logs import configure_logs, fault_of, fields
from app.operations.call import Call
from app.operations.jobs import answer_job
from app.operations.memory import MemoryAccount
from app.schemas.common import validated
from app.schemas.fit import JobRequest
from app.settings import Settings
from app.translation.payload import parse_document
from app.translation.results import dumps
from solvers.engine.trace import Row
from solvers.errors import Refusal, TooLarge

Value = TypeVar("Value")

# How often the latest trace row goes to the worker. More often would be fresher, but take time from the solve.
_PROGRESS_SECONDS = 0.05
# How long a job waits for the storage when it has nothing to lose. Longer rides out more, but hides a wrong setting.
_STORAGE_PATIENCE = 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
# A job asks for this much more memory than it needs, which saves asking for each small piece.
_SPARE_MEMORY = 4 << 20

_log = logging.getLogger("labelfield")


class Order(NamedTuple):
    settings: Settings
    folder: str  # in the storage
    allowance: int  # the bytes of memory that it starts with
    cancelled: bool
    scratch: str  # a local folder for temporary files


def failure(refusal: Refusal) -> dict[str, Any]:
    return {"state": "failed", "error": problem_of(refusal)}


class _Starved(BaseException):
    """The worker has not the memory now. It is no `Exception`, so that no solver takes it for a refusal."""


class _Allowance(MemoryAccount):
    """Memory that the worker has taken from its pool for this job."""

    def __init__(self, limit: int, allowed: int, worker: Connection) -> None:
        super().__init__(limit)
        self._allowed, self._worker, self._asking = allowed, worker, threading.Lock()

    def reserve(self, size: int, purpose: str) -> None:
        super().reserve(size, purpose)
        with self._asking:
            if self.reserved > self._allowed:
                self._allowed = min(self.limit, self.reserved + _SPARE_MEMORY)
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
        """The latest row as plain JSON values."""
        return self._row and orjson.loads(dumps(self._row))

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
            os.killpg(0, signal.SIGKILL)  # with any process that a solver has started
        os._exit(1)


def _patiently(action: Callable[[], Value], may_give_up: Callable[[], bool] = lambda: True) -> Value:
    """Sits out a full disk or an outage of the storage: for `_STORAGE_PATIENCE`, and then until it may give up."""
    deadline, pause = time.monotonic() + _STORAGE_PATIENCE, _FIRST_PAUSE
    while True:
        try:
            return action()
        except StorageError as error:
            # One failure is no outage: deleting a job can take its folder away in the middle of a write.
            level = logging.INFO if pause == _FIRST_PAUSE else logging.WARNING
            _log.log(level, "The job storage failed", extra=fields(error=str(error)))
            if time.monotonic() > deadline and may_give_up():
                raise Internal("The job storage stayed away or full. The worker's log has the cause.") from None
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _work(settings: Settings, folder: str, memory: MemoryAccount, watch: _Watch) -> dict[str, Any]:
    """The job's outcome."""
    storage = _patiently(lambda: Storage(settings))
    # An earlier start may have finished while the database was away, or just before its worker was lost.
    if outcome := _patiently(lambda: storage.stored_outcome(folder)):
        return outcome

    def read() -> Call:
        memory.release_to(0)
        return Call(storage.get_request(folder, memory.reserve), settings, memory, lambda: watch.cancelled)

    call = _patiently(read)
    request = validated(JobRequest, parse_document(call.payload, memory.reserve))
    result = answer_job(request, call, watch.saw)
    state = "cancelled" if result["stopped"] == "cancelled" else "succeeded"
    # Each start writes under its own name, so a worker that was given up for lost cannot replace a result.
    outcome = {"state": state, "result": new_result_name(), "progress": watch.progress}
    content = dumps(result)
    _patiently(lambda: storage.put_result(folder, outcome, content), may_give_up=lambda: watch.cancelled)
    return outcome


def run_job(main: Connection, side: Connection) -> None:
    order: Order = main.recv()
    settings, folder = order.settings, order.folder
    tempfile.tempdir = order.scratch
    configure_logs(settings.log_level)
    with suppress(OSError):
        # Should memory run out all the same, Linux is to kill this process, not the service.
        Path("/proc/self/oom_score_adj").write_text("1000")
    watch = _Watch(side, order)
    watch.start()
    message: tuple[str, Any]
    try:
        message = "done", _work(settings, folder, _Allowance(settings.max_memory, order.allowance, main), watch)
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
