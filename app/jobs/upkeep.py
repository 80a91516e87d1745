"""Background tasks. Every process counts jobs and removes old ones, and each worker takes over those of lost ones."""

import logging
import re
import threading
import time
from collections.abc import Callable, Hashable

from dbos import DBOS

from app import metrics
from app.errors import Busy
from app.jobs.ledger import Ledger, timestamp
from app.jobs.record import Record
from app.jobs.worker import Worker
from app.logs import fields
from app.settings import Settings

_FOLDER = re.compile(r"([0-9a-f]{32})-(\d+)")
# The pauses of the tasks trade queries against delay. The search for strays lists the whole storage, so it is rare.
_WATCH_SECONDS, _EXPIRY_SECONDS, _STRAYS_SECONDS = 1.0, 60.0, 6 * 3600.0
# Expired jobs are read this many at a time, which bounds the memory and the length of a query.
_BATCH = 500
# No upload to the storage lasts this long, so an older folder without a job will never get one.
_LONGEST_SUBMISSION = 3600

_log = logging.getLogger("labelfield")


def _repeat(task: Callable[[], None], seconds: float) -> None:
    def loop() -> None:
        while True:
            try:
                task()
            except Busy:
                pass  # The ledger has logged why.
            except Exception as error:
                _log.warning("The upkeep of jobs failed", extra=fields(task=task.__name__, error=str(error)))
            time.sleep(seconds)

    threading.Thread(target=loop, name=f"labelfield-{task.__name__}", daemon=True).start()


class Takeovers:
    """Queues again the running jobs that nobody works on.

    A sign of life is stale once this process has seen it unchanged for `job_takeover`, so clocks need not agree.
    """

    def __init__(self, ledger: Ledger, settings: Settings, worker: Worker) -> None:
        self._ledger, self._settings, self._worker = ledger, settings, worker
        self._first_seen: dict[Hashable, float] = {}
        self._judge_from = 0.0

    def take_over(self) -> None:
        asked = time.monotonic()
        try:
            running = self._ledger.find(status="PENDING")
        except Busy:
            running = None
        now = time.monotonic()
        if running is None or now - asked > self._settings.job_takeover / 2:
            # Nobody could write a heartbeat meanwhile. A worker may still need one timeout to give up its dead
            # connection, and another to open a new one.
            self._first_seen, self._judge_from = {}, now + 2 * self._settings.database_timeout
        elif now >= self._judge_from:
            self._judge(running, now)

    def _judge(self, running: list[Record], now: float) -> None:
        by_worker: dict[str, list[Record]] = {}
        for job in running:
            by_worker.setdefault(job.workflow.executor_id or "", []).append(job)
        earlier, self._first_seen = self._first_seen, {}

        def is_stale(sign: Hashable) -> bool:
            self._first_seen[sign] = earlier.get(sign, now)
            return now - self._first_seen[sign] >= self._settings.job_takeover

        # This worker is not lost, but DBOS may have failed to start or to record one of its jobs.
        at_work = {attempt.id for attempt in self._worker.attempts.copy()}
        for job in by_worker.pop(self._worker.id, []):
            if job.id not in at_work and is_stale(_sign_of_life(job)):
                self._ledger.requeue(job.id)
                _log.warning("Job queued again, as nothing works on it", extra=fields(job=job.id))
        # DBOS takes over all of a worker's jobs or none, so a worker is lost only if none shows life.
        for worker, jobs in by_worker.items():
            if is_stale(frozenset(map(_sign_of_life, jobs))):
                for handle in DBOS.recover_workflows([worker]):
                    metrics.JOB_TAKEOVERS.inc()
                    _log.warning("Job queued again, as its worker is gone", extra=fields(job=handle.workflow_id))
                self._worker.wake()


def _sign_of_life(job: Record) -> Hashable:
    """It changes with each start and each heartbeat."""
    return job.id, job.workflow.executor_id, job.workflow.recovery_attempts, job.attributes.get("heartbeat")


def start_takeovers(ledger: Ledger, settings: Settings, worker: Worker) -> None:
    _repeat(Takeovers(ledger, settings, worker).take_over, min(_WATCH_SECONDS, settings.job_takeover / 4))


class Upkeep:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings

    def start(self) -> None:
        _repeat(self.measure, _WATCH_SECONDS)
        _repeat(self.expire, min(_EXPIRY_SECONDS, self._settings.job_retention / 2))
        _repeat(self.remove_strays, _STRAYS_SECONDS)

    def measure(self) -> None:
        try:
            counts = self._ledger.counts()
        except Busy:
            metrics.JOBS_UP.set(0)
            return
        metrics.JOBS_UP.set(1)
        for state, count in counts.items():
            metrics.JOBS.labels(state).set(count)

    def expire(self) -> None:
        oldest = timestamp(max(0, time.time() - self._settings.job_retention))
        while expired := self._ledger.find(completed_before=oldest, limit=_BATCH):
            for job in expired:
                self._ledger.remove(job)

    def remove_strays(self) -> None:
        """Folders that a crash left without a job. They too get the retention period, in case the database is wrong."""
        oldest = 1e9 * (time.time() - max(self._settings.job_retention, _LONGEST_SUBMISSION))
        for folder in self._ledger.storage.folders():
            if (match := _FOLDER.fullmatch(folder)) and int(match[2]) < oldest:
                self._ledger.remove_if_stray(match[1], folder)
