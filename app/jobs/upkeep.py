"""What every process does in the background: take over the jobs of lost workers, and remove old ones."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from dbos import DBOS

from app import metrics
from app.errors import Busy
from app.jobs.ledger import Ledger, timestamp
from app.jobs.worker import Worker
from app.logs import fields
from app.settings import Settings

_FOLDER = re.compile(r"([0-9a-f]{32})-(\d+)")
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


class Upkeep:
    def __init__(self, ledger: Ledger, settings: Settings, worker: Worker | None) -> None:
        self._ledger, self._settings, self._worker = ledger, settings, worker
        self._first_seen: dict[Any, float] = {}

    def start(self) -> None:
        _repeat(self.watch, min(1, self._settings.job_takeover / 4))
        _repeat(self.expire, min(60, self._settings.job_retention / 2))
        _repeat(self.remove_strays, 6 * 3600)

    def watch(self) -> None:
        try:
            counts = self._ledger.counts()
            for state, count in counts.items():
                metrics.JOBS.labels(state).set(count)
            metrics.JOBS_UP.set(1)
            if self._worker and counts["running"]:
                self._take_over(self._worker)
        except Busy:
            metrics.JOBS_UP.set(0)
            # Nobody could write a heartbeat meanwhile.
            self._first_seen = {}

    def _take_over(self, worker: Worker) -> None:
        """A heartbeat is stale once this process has seen it unchanged for a while, so clocks need not agree."""
        now, seen, lost = time.monotonic(), {}, set()
        running_here = {attempt.id for attempt in worker.attempts.copy()}
        for job in self._ledger.find(status="PENDING"):
            executor = job.workflow.executor_id or ""
            if executor != worker.id or job.id not in running_here:
                beat = (job.id, executor, job.workflow.recovery_attempts, job.attributes.get("heartbeat"))
                seen[beat] = self._first_seen.get(beat, now)
                if now - seen[beat] >= self._settings.job_takeover:
                    lost.add(executor)
        self._first_seen = seen
        if lost:
            for handle in DBOS.recover_workflows(list(lost)):
                metrics.JOB_TAKEOVERS.inc()
                _log.warning("Job queued again, as its worker is gone", extra=fields(job=handle.workflow_id))
            worker.wake()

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
