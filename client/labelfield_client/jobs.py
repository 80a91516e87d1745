"""Solves that the service stores and runs in the background."""

import math
import time
import urllib.parse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from labelfield_client.connection import Connection
from labelfield_client.errors import JobFailed
from labelfield_client.results import TraceRow, read_result, read_row

Answer = TypeVar("Answer")


@dataclass(frozen=True, slots=True)
class JobStatus:
    id: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: TraceRow | None  # the latest row
    error: JobFailed | None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


def read_status(document: dict[str, Any]) -> JobStatus:
    progress, error = document.get("progress"), document.get("error")
    return JobStatus(document["id"], document["state"], progress and read_row(progress), error and JobFailed(error))


class Job(Generic[Answer]):
    """A handle from `Client.submit` or `Client.job`. The job itself lives on the service."""

    def __init__(self, connection: Connection, id: str, read: Callable[[Any], Any] = read_result) -> None:
        """`read` makes the answer from the result's JSON."""
        self._connection, self.id = connection, id
        self._read: Callable[[Any], Answer] = read
        self._path = f"v1/jobs/{urllib.parse.quote(id, safe='')}"

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> JobStatus:
        return read_status(self._connection.call("GET", self._path))

    def progress(self) -> Iterator[TraceRow]:
        """Trace rows as the job reports them, until it ends."""
        last = None
        for name, data in self._connection.events(f"{self._path}/events"):
            if name == "done":
                return
            # A stream that is opened again starts with the latest row.
            if name == "progress" and (row := read_row(data)) != last:
                last = row
                yield row

    def wait(self, timeout: float | None = None) -> Answer:
        """The result, once there is one. Raises `JobFailed`, or `TimeoutError`, which leaves the job running."""
        started = time.monotonic()
        while not (status := self.status()).finished:
            waited = time.monotonic() - started
            left = math.inf if timeout is None else timeout - waited
            if left <= 0:
                raise TimeoutError(f"Job {self.id} is still {status.state} after {timeout:g} s.")
            # The pause grows with the wait, so a short job ends at once and a long one costs few requests.
            time.sleep(min(left, 0.005 + waited / 10, 1))
        if status.error:
            raise status.error
        return self.result()

    def result(self) -> Answer:
        """The result of a job that has ended. Raises `NotFinished` or `NoResult`."""
        return self._read(self._connection.call("GET", f"{self._path}/result"))

    def cancel(self) -> JobStatus:
        """Stops the job. If it had started, `wait` then gives its best labeling so far."""
        return read_status(self._connection.call("POST", f"{self._path}/cancel"))

    def delete(self) -> None:
        """Removes the job and its data from the service."""
        self._connection.call("DELETE", self._path)
