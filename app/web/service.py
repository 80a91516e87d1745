"""What one running process holds, and how it starts and stops."""

import asyncio
import gc
import logging
import os
from functools import cached_property
from typing import TYPE_CHECKING

from app import metrics
from app.errors import Busy
from app.logs import fields
from app.operations.live_models import LiveModels
from app.operations.memory import MemoryPool
from app.settings import Settings
from app.web.threads import RequestThreads
from solvers.runtime import cache
from solvers.runtime.compiler import compile_kernels, load_on_demand

if TYPE_CHECKING:
    from app.jobs.ledger import Ledger
    from app.jobs.process import Starter
    from app.jobs.worker import Worker

# With more threads, more long solves can run before a short one has to wait; but all of them share the cores.
_SOLVE_THREADS = 64
# A submission waits for the storage and the database, which gain little from more callers at once.
_SUBMISSION_THREADS = 16
# The pause between attempts to start jobs doubles. Shorter ones would recover sooner, but fill the log.
_FIRST_RETRY, _LONGEST_RETRY = 0.25, 10.0
# What the worker gets after the grace period to queue its jobs again. Longer would delay the exit in an outage.
_SECONDS_TO_REQUEUE = 3

_log = logging.getLogger("labelfield")


def _show_progress(done: int, total: int) -> None:
    _log.info("Compiling kernels, which only the first start needs: %d of %d", done, total)


class Service:
    """Solving never depends on jobs: they start once the kernels are ready, and keep trying while they cannot."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.memory = settings, MemoryPool(settings.max_memory)
        self.live_models = LiveModels(self.memory, settings.live_idle)
        self.solves = RequestThreads("solve", _SOLVE_THREADS, settings.max_requests)
        self.submissions = RequestThreads("submit", _SUBMISSION_THREADS, settings.max_requests)
        self.ready = self.stopping = False
        self._loaded, self._tried_jobs = asyncio.Event(), asyncio.Event()
        self._ledger: Ledger | None = None
        self._worker: Worker | None = None
        self._worker_stopped: asyncio.Future[None] | None = None

    def start(self) -> None:
        load_on_demand()
        # By default, a batch or a large JSON body sets off one full collection after another.
        gc.set_threshold(50_000, 20, 100)
        metrics.READY.set_function(lambda: self.ready)
        metrics.MEMORY_LIMIT.set(self.memory.limit)
        metrics.MEMORY_RESERVED.set_function(lambda: self.memory.taken)
        metrics.REQUESTS_SOLVING.set_function(lambda: self.solves.at_work)
        self.live_models.start()
        self._starting = asyncio.ensure_future(self._start())

    async def _start(self) -> None:
        try:
            await asyncio.to_thread(compile_kernels, _show_progress)
        except Exception:
            _log.exception("The kernels cannot be compiled")
            exit_now(1)
        # What is loaded stays, so collections need not look at it.
        gc.freeze()
        self.ready = True
        self._loaded.set()
        _log.info("Ready")
        await self._start_jobs()

    async def _start_jobs(self) -> None:
        pause = _FIRST_RETRY
        while True:
            try:
                if self._ledger is None:
                    await asyncio.to_thread(self._open_ledger)
                # Submissions need not wait for the worker, which has the kernels to load a second time.
                self._tried_jobs.set()
                if self.settings.job_slots:
                    await asyncio.to_thread(self._start_worker)
                break
            except Exception as error:
                _log.error("Jobs are unavailable", extra=fields(error=str(error), retry_in=pause))
                self._tried_jobs.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY)
        gc.freeze()
        _log.info("Jobs are ready", extra=fields(slots=self.settings.job_slots))

    @cached_property
    def _starter(self) -> "Starter":
        from app.jobs.process import new_starter

        return new_starter()

    def _open_ledger(self) -> None:
        if self.settings.job_slots:
            self._starter.is_ready(timeout=0)  # It loads meanwhile.
        # Importing DBOS takes most of a second, which the first solve should not wait for.
        from app.jobs.ledger import Ledger
        from app.jobs.upkeep import Upkeep

        self._ledger = Ledger(self.settings)
        Upkeep(self._ledger, self.settings).start()

    def _start_worker(self) -> None:
        from app.jobs.upkeep import start_takeovers
        from app.jobs.worker import Worker

        # Until it can start a job, it leaves them to other workers.
        self._starter.is_ready(timeout=None)
        if not self.stopping:
            self._worker = Worker(self.ledger, self.settings, self.memory, self._starter)
            start_takeovers(self.ledger, self.settings, self._worker)

    async def until_ready(self) -> None:
        await self._loaded.wait()
        if not self.ready:
            raise Busy("The service is stopping.")

    async def until_jobs_tried(self) -> None:
        await self._tried_jobs.wait()

    @property
    def ledger(self) -> "Ledger":
        if self._ledger is None:
            raise Busy("Jobs are unavailable: their database or storage cannot be opened. The log has the cause.")
        return self._ledger

    def begin_stop(self) -> None:
        """Gives work the grace period. After it, requests answer with their best so far, and jobs are queued again."""
        if self.stopping:
            return
        _log.info("Stopping")
        self.stopping = True
        self._starting.cancel()
        self._loaded.set()
        self._tried_jobs.set()
        asyncio.get_running_loop().call_later(self.settings.grace, self._cancel_requests)
        if self._worker:
            self._worker_stopped = asyncio.ensure_future(asyncio.to_thread(self._worker.stop))

    def _cancel_requests(self) -> None:
        self.solves.cancel_all()
        self.submissions.cancel_all()

    async def stop(self) -> None:
        self.begin_stop()
        if self._worker_stopped:
            # With the database away this cannot end, and the jobs are taken over later instead.
            await asyncio.wait([self._worker_stopped], timeout=self.settings.grace + _SECONDS_TO_REQUEUE)
        _log.info("Stopped")


def exit_now(code: int) -> None:
    """Does not wait for threads that are compiling or waiting on a database. Child processes end with this one."""
    for folder in cache.TEMPORARY:
        folder.cleanup()
    os._exit(code)
