"""Answers a command's requests through a service. Each solve is a job, as only a job reports progress and can stop."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx
from labelfield_client.connection import Connection, open_http
from labelfield_client.errors import LabelfieldError, ServiceError, Unauthorized

from app.cli.engine import Document
from app.cli.exits import Exit, Failure, failure_of
from app.cli.request_file import Request

# A service that is still compiling keeps a request waiting.
_TIMEOUT_SECONDS = 600
# With the client's growing pauses, a mistyped address is reported in two seconds, and a job is followed through an
# outage of about half a minute.
_RETRIES, _JOB_RETRIES = 4, 10
# Deleting is a courtesy, as a job expires anyway, and Ctrl-C may be waiting for it.
_DELETE_SECONDS = 5
# The pause between two looks at a job grows with its age, so a short job ends at once and a long one costs little.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.2


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Unauthorized:
        raise Failure("The service needs one of its keys in LABELFIELD_API_KEY.", Exit.FAILED) from None
    except ServiceError as error:
        raise failure_of({"code": error.code, "detail": error.detail, "pointer": error.pointer}) from None
    except LabelfieldError as error:
        raise Failure(str(error), Exit.FAILED) from None


class Remote:
    """Uses the client's connection, not its `Client`: a command sends and prints the API's own JSON."""

    def __init__(self, url: str) -> None:
        try:
            self._http = open_http(url, timeout=_TIMEOUT_SECONDS)
        except (ValueError, httpx.InvalidURL) as error:
            raise Failure(f"--url or LABELFIELD_API_KEY cannot be used: {error}") from None
        self._service, self._jobs = Connection(self._http, _RETRIES), Connection(self._http, _JOB_RETRIES)

    def inspect(self, request: Request) -> Document:
        with _as_failure():
            return dict(self._service.upload("v1/inspect", _parts(request)))

    def solve(self, request: Request, watch: Callable[[Document], None], cancelled: Callable[[], bool]) -> Document:
        with _as_failure():
            submitted = self._service.upload("v1/jobs", _parts(request), {"Idempotency-Key": str(uuid.uuid4())})
        path = f"v1/jobs/{submitted['id']}"
        try:
            with _as_failure():
                job = self._follow(path, watch, cancelled)
                result = None if job["state"] == "failed" else self._jobs.call("GET", f"{path}/result")
        except KeyboardInterrupt:
            self._delete(path)
            raise
        except Failure as failure:
            code = Exit.INTERRUPTED if cancelled() else failure.exit
            raise Failure(f"{failure} The job is left at /{path}.", code) from None
        self._delete(path)
        if result is None:
            raise failure_of(job["error"])
        return dict(result)

    def _delete(self, path: str) -> None:
        with suppress(httpx.HTTPError):
            self._http.delete(path, timeout=_DELETE_SECONDS)

    def _follow(self, path: str, watch: Callable[[Document], None], cancelled: Callable[[], bool]) -> Document:
        started, asked_to_stop = time.monotonic(), False
        while (job := self._jobs.call("GET", path))["state"] in ("queued", "running"):
            if job.get("progress"):
                watch(job["progress"])
            if cancelled() and not asked_to_stop:
                self._jobs.call("POST", f"{path}/cancel")
                asked_to_stop = True
            age = time.monotonic() - started
            time.sleep(min(_FIRST_POLL_SECONDS + age / 10, _LONGEST_POLL_SECONDS))
        return dict(job)


def _parts(request: Request) -> dict[str, bytes]:
    return {"request": json.dumps(request.document).encode(), **request.parts}
