"""Runs the jobs that DBOS hands to this process, each in a process of its own, and keeps their heartbeat."""

import logging
import secrets
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowSerializationFormat
from dbos import error as dbos_error

from app.errors import Busy, Crashed, NotFound
from app.jobs.child import failure
from app.jobs.ledger import APPLICATION, APPLICATION_VERSION, QUEUE, WORKFLOW, Ledger
from app.jobs.process import JobProcess, await_forkserver
from app.jobs.record import MOST_STARTS, Record
from app.logs import fields
from app.metrics import JOB_SECONDS
from app.operations.memory import MemoryPool
from app.settings import Settings

_HEARTBEAT_SECONDS = 0.25
# What a job's process takes beyond the pages that it shares with the fork server.
_PROCESS_MEMORY = 16 << 20

_log = logging.getLogger("labelfield")


class _LetGo(BaseException):
    """The job is no longer this worker's. DBOS records no outcome for an exception of this kind."""


def _is_news(record: logging.LogRecord) -> bool:
    """DBOS complains when a job is cancelled or deleted just as it ends, which callers are free to do."""
    ended = (dbos_error.DBOSNonExistentWorkflowError, dbos_error.DBOSAwaitedWorkflowCancelledError)
    taken_away = record.exc_info and isinstance(record.exc_info[1], ended)
    return not (taken_away or record.getMessage().endswith("Waiting for the recorded outcome"))


def _crash(code: int) -> dict[str, Any]:
    if code == -9:
        return failure(Crashed("The job's process was killed, most likely because the machine ran out of memory."))
    cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return failure(Crashed(f"The job's process crashed ({cause})."))


class _Attempt:
    """One start of a job on this worker."""

    def __init__(self, worker: "Worker", job_id: str, folder: str) -> None:
        self._worker, self.id, self._folder = worker, job_id, folder
        self._held, self._cancelled, self._next_beat = 0, False, 0.0
        self._progress: dict[str, Any] | None = None
        self.record: Record | None = None

    def _check_claim(self) -> None:
        """Lets go of a job that was deleted, taken over, or cancelled as it left the queue."""
        try:
            record = self._worker.ledger.get(self.id)
        except NotFound:
            raise _LetGo from None
        except Busy:
            return  # While the database is away, the job works on.
        self.record = self.record or record
        self._cancelled = record.attributes.get("cancel", False)
        claim = (record.state, record.folder, record.workflow.executor_id, record.workflow.recovery_attempts)
        if claim != ("running", self._folder, self._worker.id, self.record.workflow.recovery_attempts):
            raise _LetGo

    def _beat(self) -> None:
        if self._worker.abandon.is_set():
            raise _LetGo
        if time.monotonic() < self._next_beat:
            return
        first, self._next_beat = not self._next_beat, time.monotonic() + _HEARTBEAT_SECONDS
        self._check_claim()
        if not first:
            with suppress(Busy):
                self._worker.ledger.note(self.id, heartbeat=time.time(), progress=self._progress)

    def _hold(self, size: int) -> bool:
        if taken := self._worker.memory.take(size - self._held):
            self._held = size
        return taken

    def run(self) -> dict[str, Any]:
        """A job that cannot get more memory gives back all it has and waits, so that two never wait for each other."""
        wanted = min(_PROCESS_MEMORY, self._worker.memory.limit)
        try:
            while True:
                self._beat()
                while not self._hold(wanted):
                    if self._cancelled:
                        return {"state": "cancelled"}
                    time.sleep(0.02)
                    self._beat()
                kind, content = self._run_process()
                if kind == "done":
                    # Handed an outcome for a job that is not its own, DBOS would wait for the new owner's.
                    self._check_claim()
                    return dict(content)
                self._hold(0)
                wanted = content
                _log.info("Job waits for memory", extra=fields(job=self.id, bytes=wanted))
        finally:
            self._hold(0)

    def _run_process(self) -> tuple[str, Any]:
        process = JobProcess(self._worker.settings, self._folder, self._held, self._cancelled)
        try:
            while True:
                for kind, content in process.messages(max(0, self._next_beat - time.monotonic())):
                    if kind == "progress":
                        self._progress = content
                    elif kind == "allow":
                        process.answer(self._hold(content))
                    else:
                        return kind, content
                was_cancelled = self._cancelled
                self._beat()
                if self._cancelled and not was_cancelled:
                    process.cancel()
        except EOFError:
            pass
        finally:
            code = process.close()
        return "done", _crash(code)


class Worker:
    """There is one in a process at most, as DBOS keeps its state in globals."""

    def __init__(self, ledger: Ledger, settings: Settings, memory: MemoryPool) -> None:
        self.ledger, self.settings, self.memory = ledger, settings, memory
        self.id = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.attempts: set[_Attempt] = set()
        self.abandon = threading.Event()
        await_forkserver()
        DBOS.destroy(destroy_registry=True)
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "system_database_url": ledger.url,
                "executor_id": self.id,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "WARNING",
            }
        )

        @DBOS.step(name="solve")
        def solve(job_id: str, folder: str) -> dict[str, Any]:
            return self._run(_Attempt(self, job_id, folder), folder)

        portable = WorkflowSerializationFormat.PORTABLE

        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=MOST_STARTS - 1, serialization_type=portable)
        def job(job_id: str, folder: str) -> dict[str, Any]:
            try:
                return solve(job_id, folder)
            finally:
                threading.Thread(target=self._take_next, daemon=True).start()

        logging.getLogger("dbos").addFilter(_is_news)
        DBOS.launch()
        ledger.on_submit = self.wake

    def wake(self) -> None:
        with suppress(Exception):  # It is stopping, and other workers will poll.
            DBOS.wake_queue(QUEUE)

    def _take_next(self) -> None:
        """A job's slot is free once DBOS has recorded its outcome, but DBOS would not look before its next poll."""
        for delay in (0.003, 0.005, 0.01, 0.02, 0.04):
            time.sleep(delay)
            self.wake()

    def _run(self, attempt: _Attempt, folder: str) -> dict[str, Any]:
        started = time.monotonic()
        self.attempts.add(attempt)
        try:
            outcome = attempt.run()
        except _LetGo:
            # A job that was deleted may have written its result since.
            with suppress(Busy):
                self.ledger.remove_if_stray(attempt.id, folder)
            raise
        finally:
            self.attempts.remove(attempt)
        seconds = time.monotonic() - started
        JOB_SECONDS.labels(outcome["state"]).observe(seconds)
        line = {"job": attempt.id, "request_id": attempt.record and attempt.record.attributes["request_id"]}
        if "error" in outcome:
            line["code"] = outcome["error"]["code"]
        _log.info("Job finished", extra=fields(**line, state=outcome["state"], seconds=round(seconds, 6)))
        return outcome | {"finished": time.time()}

    def stop(self) -> None:
        """Takes no more jobs, lets those it has run for the grace period, and queues the rest again."""
        DBOS.destroy(workflow_completion_timeout_sec=round(self.settings.grace) if self.attempts else 0)
        self.abandon.set()
        with suppress(Busy):
            for job in self.ledger.find(status="PENDING", executor_id=self.id):
                self.ledger.requeue(job.id)
                _log.info("Job queued again", extra=fields(job=job.id))
        # Each ends its process and removes its temporary files within a heartbeat.
        while self.attempts:
            time.sleep(0.01)
