"""The jobs that all processes share: submitting, finding, cancelling and removing them.

Nothing here waits long for a database that is away or silent. It raises `Busy`, and the caller tries again.
"""

import hashlib
import logging
import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat
from dbos import error as dbos_error

from app.errors import Busy, Conflict, NoResult, NotFinished, NotFound
from app.jobs.dbos_hooks import count_unfinished
from app.jobs.record import Record, folder_of
from app.jobs.storage import Storage, StorageError, Unreadable, fingerprint
from app.logs import fields
from app.settings import Settings
from app.translation.payload import Payload

# Stored jobs are found by these names, so no release may change them.
APPLICATION, APPLICATION_VERSION, QUEUE, WORKFLOW = "labelfield", "1", "jobs", "job"
# How long a write waits for another process's. Longer rides out a slower disk, but delays the 503.
_SQLITE_LOCK_SECONDS = 30

_log = logging.getLogger("labelfield")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@contextmanager
def _busy_on_failure() -> Iterator[None]:
    try:
        yield
    except (sa.exc.SQLAlchemyError, sqlite3.Error) as error:
        _log.warning("The job database failed", extra=fields(error=str(getattr(error, "orig", error))))
        raise Busy("The job database is away or full. Try again shortly.") from None
    except StorageError as error:
        _log.warning("The job storage failed", extra=fields(error=str(error)))
        raise Busy("The job storage is away or full. Try again shortly.") from None


def _open_database(settings: Settings) -> tuple[str, sa.Engine]:
    """Its URL for DBOS, and an engine. The database is made or brought up to date."""
    if settings.database_url:
        from app.jobs.postgres import postgres_engine

        address = sa.make_url(settings.database_url.get_secret_value()).set(drivername="postgresql")
        address = address.set(query={"connect_timeout": str(math.ceil(settings.database_timeout)), **address.query})
        url = address.render_as_string(hide_password=False)
        engine = postgres_engine(url, settings.database_timeout, waits_out_outages=False)
    else:
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
        address = sa.URL.create("sqlite", database=str(settings.data_dir.absolute() / "jobs.sqlite"))
        url = address.render_as_string()
        engine = sa.create_engine(address, connect_args={"timeout": _SQLITE_LOCK_SECONDS})
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    DBOS.migrate(url)
    return url, engine


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.url, self._engine = _open_database(settings)
        self.storage = Storage(settings)
        self.on_submit: Callable[[], None] = lambda: None
        self._client = DBOSClient(
            system_database_engine=self._engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    @_busy_on_failure()
    def find(self, **filters: Any) -> list[Record]:
        """`filters` are those of DBOS's `list_workflows`."""
        return list(map(Record.of, self._client.list_workflows(name=WORKFLOW, load_input=False, **filters)))

    def get(self, job_id: str, owner: str | None = None) -> Record:
        if job_id.isalnum() and (found := self.find(workflow_ids=[job_id], user=owner)):
            return found[0]
        raise NotFound("There is no such job. It may have been deleted, or be past the retention period.")

    @_busy_on_failure()
    def counts(self) -> dict[str, int]:
        """Of the queued and the running jobs."""
        found = count_unfinished(self._engine)
        return {"queued": found["ENQUEUED"], "running": found["PENDING"]}

    @_busy_on_failure()
    def submit(self, payload: Payload, owner: str, key: bytes | None, request_id: str) -> Record:
        """The request is stored before the job is, so a job always has its request."""
        job_id = hashlib.sha256(owner.encode() + b":" + key).hexdigest()[:32] if key else secrets.token_hex(16)
        attributes: dict[str, Any] = {"submitted": time.time_ns(), "request_id": request_id}
        if key:
            attributes["fingerprint"] = fingerprint(payload)
        if not (key and self.find(workflow_ids=[job_id])):
            self._enqueue(job_id, payload, owner, attributes)
        record = self.get(job_id)
        if record.submitted != attributes["submitted"]:
            self.storage.remove(folder_of(job_id, attributes["submitted"]))
            if record.attributes.get("fingerprint") != attributes.get("fingerprint"):
                raise Conflict("This Idempotency-Key was used for a different request. Use a new key.")
        return record

    def _enqueue(self, job_id: str, payload: Payload, owner: str, attributes: dict[str, Any]) -> None:
        if self.counts()["queued"] >= self._settings.max_queued_jobs:
            raise Busy(f"The queue is at its limit of {self._settings.max_queued_jobs:,} jobs. Try again later.")
        folder = folder_of(job_id, attributes["submitted"])
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW,
            "queue_name": QUEUE,
            "app_version": APPLICATION_VERSION,
            "workflow_id": job_id,
            "authenticated_user": owner,
            "attributes": attributes,
            "serialization_type": WorkflowSerializationFormat.PORTABLE,
        }
        try:
            self.storage.put_request(folder, payload)
        except StorageError:
            with suppress(StorageError):
                self.storage.remove(folder)
            raise
        # Should this fail, it may still have been committed, so the folder stays until the upkeep finds it unused.
        self._client.enqueue(options, job_id, folder)
        _log.info("Job queued", extra=fields(job=job_id, request_id=attributes["request_id"]))
        self.on_submit()

    def page(self, owner: str, limit: int, before: tuple[int, int] | None) -> tuple[list[Record], bool]:
        """The newest jobs before a position, and whether there are more."""
        end = timestamp((before[0] + 1) / 1000) if before else None
        # The database sorts by its own time alone, which several jobs may share. So more are read than are wanted.
        count = limit + 8
        while True:
            found = self.find(user=owner, sort_desc=True, end_time=end, limit=count)
            found_all = len(found) < count
            jobs = [job for job in found if before is None or job.position < before]
            if not found_all:
                # Jobs that share the last one's time may have been cut off anywhere.
                last_time = found[-1].position[0]
                jobs = [job for job in jobs if job.position[0] > last_time]
            if found_all or len(jobs) > limit:
                jobs.sort(key=lambda job: job.position, reverse=True)
                return jobs[:limit], len(jobs) > limit
            count *= 4

    @_busy_on_failure()
    def result(self, record: Record) -> tuple[int, Iterator[memoryview]]:
        """Its size and chunks."""
        if not record.finished:
            raise NotFinished(f"The job is {record.state}. Wait for it, or cancel it to get its best labeling so far.")
        if record.result is None:
            failed = record.state == "failed"
            raise NoResult(
                "The job failed: its status holds the error." if failed else "The job was cancelled in the queue."
            )
        try:
            return self.storage.get_result(record.folder, record.result)
        except Unreadable as error:
            raise NoResult(f"The result cannot be read: {error}") from None

    @_busy_on_failure()
    def note(self, job_id: str, **attributes: Any) -> None:
        with suppress(dbos_error.DBOSNonExistentWorkflowError):
            self._client.update_workflow_attributes(job_id, attributes, merge=True)

    @_busy_on_failure()
    def cancel(self, record: Record) -> Record:
        """A running job is only asked to stop, so that it ends with its best labeling stored."""
        if not record.finished:
            self.note(record.id, cancel=True)
            if self.get(record.id).state == "queued":
                self._client.cancel_workflow(record.id)
        return self.get(record.id)

    @_busy_on_failure()
    def remove(self, record: Record) -> None:
        """The data goes first, so that a failure leaves a job to delete again, not data that nothing names."""
        if not record.finished:
            self._client.cancel_workflow(record.id)
        self.storage.remove(record.folder)
        self._client.delete_workflow(record.id)

    @_busy_on_failure()
    def remove_if_stray(self, job_id: str, folder: str) -> None:
        """Removes a folder that no job can use any more."""
        found = self.find(workflow_ids=[job_id])
        if not any(job.folder == folder and job.workflow.status != "CANCELLED" for job in found):
            self.storage.remove(folder)

    @_busy_on_failure()
    def requeue(self, job_id: str) -> None:
        """Unlike a takeover, this does not count as one of the job's starts."""
        with suppress(dbos_error.DBOSNonExistentWorkflowError):
            self._client.resume_workflow(job_id, queue_name=QUEUE)
