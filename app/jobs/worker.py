"""Runs the jobs that DBOS hands to this process, each in a process of its own, and keeps their heartbeat."""

import logging
import secrets
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, WorkflowSerializationFormat

from app.errors import Busy, Crashed, NotFound
from app.jobs.child import failure
from app.jobs.dbos_hooks import is_news, listen_with_own_slots
from app.jobs.ledger import APPLICATION, APPLICATION_VERSION, QUEUE, WORKFLOW, Ledger
from app.jobs.process import JobProcess, Starter
from app.jobs.record import MOST_STARTS, Record
from app.logs import fields
from app.metrics import JOB_SECONDS
from app.operations.memory import MemoryPool
from app.settings import Settings

# These two trade queries against how soon a job shows progress or hears of a cancel, and how soon a queued one starts.
_HEARTBEAT_SECONDS = 0.25
_POLL_SECONDS = 0.25
# When a job ends, the queue is polled after each of these pauses: DBOS takes a few milliseconds to free its slot.
_NEXT_JOB_PAUSES = (0.003, 0.005, 0.01, 0.02, 0.04)
# How often a job that waits for memory looks for it.
_MEMORY_POLL_SECONDS = 0.02
# What a job's process takes beyond the pages that it shares with the fork server.
_PROCESS_MEMORY = 16 << 20

_log = logging.getLogger("labelfield")


class _LetGo(BaseException):
    """The job is no longer this worker's. DBOS records no outcome for an exception of this kind."""


def _crash(code: int | None) -> dict[str, Any]:
    if code == -9:
        return failure(Crashed("The job's process was killed, most likely because the machine ran out of memory."))
    if code is None:
        return failure(Crashed("The job's process ended without an answer, and so did the one that started it."))
    cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return failure(Crashed(f"The job's process crashed ({cause})."))


class _Attempt:
    """One start of a job on this worker."""

    def __init__(self, worker: "Worker", job_id: str, folder: str) -> None:
        self._worker, self.id, self._folder = worker, job_id, folder
        self._held, self._cancelled, self._next_beat = 0, False, 0.0
        self._progress: dict[str, Any] | None = None
        self.record: Record | None = None  # as it was first read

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
        same_job = record.state == "running" and record.folder == self._folder
        same_start = record.workflow.recovery_attempts == self.record.workflow.recovery_attempts
        if not (same_job and same_start and record.workflow.executor_id == self._worker.id):
            raise _LetGo

    def _beat(self) -> None:
        """When it is due: checks that the job is still this worker's, and writes its heartbeat and progress."""
        if self._worker.abandon.is_set():
            raise _LetGo
        if time.monotonic() < self._next_beat:
            return
        self._check_claim()
        # The claim itself counts as the first heartbeat, which spares a short job a write.
        if self._next_beat:
            with suppress(Busy):
                self._worker.ledger.note(self.id, heartbeat=time.time(), progress=self._progress)
        # Counted from now, so that a slow database leaves time for the job's messages.
        self._next_beat = time.monotonic() + _HEARTBEAT_SECONDS

    def _hold(self, size: int) -> bool:
        """Makes the job's share of the pool this many bytes, if they are free."""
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
                    time.sleep(_MEMORY_POLL_SECONDS)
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

    def _start_process(self) -> JobProcess:
        """What keeps a process from starting is no fault of the job, so it waits."""
        worker = self._worker
        while True:
            try:
                if worker.starter.is_ready(_HEARTBEAT_SECONDS):
                    return JobProcess(worker.starter, worker.settings, self._folder, self._held, self._cancelled)
            except OSError as error:
                _log.error("A job's process cannot be started", extra=fields(job=self.id, error=str(error)))
                time.sleep(_HEARTBEAT_SECONDS)
            self._beat()

    def _run_process(self) -> tuple[str, Any]:
        """The process's last message: ("done", outcome) or ("starved", size)."""
        process = self._start_process()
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

    def __init__(self, ledger: Ledger, settings: Settings, memory: MemoryPool, starter: Starter) -> None:
        self.ledger, self.settings, self.memory, self.starter = ledger, settings, memory, starter
        self.id = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.attempts: set[_Attempt] = set()
        self.abandon = threading.Event()
        DBOS.destroy(destroy_registry=True)
        dbos = DBOS(config=self._dbos_config())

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

        logging.getLogger("dbos").addFilter(is_news)
        listen_with_own_slots(dbos, QUEUE, settings.job_slots, _POLL_SECONDS)
        DBOS.launch()
        ledger.on_submit = self.wake

    def _dbos_config(self) -> DBOSConfig:
        config: DBOSConfig = {
            "name": APPLICATION,
            "application_version": APPLICATION_VERSION,
            "system_database_url": self.ledger.url,
            "executor_id": self.id,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
            "run_migrations": False,  # The ledger has run them.
            "use_listen_notify": False,  # Jobs wait for no messages, and a listening connection is always silent.
        }
        if self.settings.database_url:
            from app.jobs.postgres import postgres_engine

            # After each failure DBOS doubles its pause, up to a minute. An engine that waits resumes at once instead.
            timeout = self.settings.database_timeout
            config["system_database_engine"] = postgres_engine(self.ledger.url, timeout, waits_out_outages=True)
        return config

    def wake(self) -> None:
        with suppress(Exception):  # It is stopping, and other workers will poll.
            DBOS.wake_queue(QUEUE)

    def _take_next(self) -> None:
        """A job's slot is free once DBOS has recorded its outcome, but DBOS would not look before its next poll."""
        for pause in _NEXT_JOB_PAUSES:
            time.sleep(pause)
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
