"""Answers a command's requests through a service. Each solve is a job, as only a job reports progress and can stop."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from app.cli.engine import Document
from app.cli.exits import Exit, Failure, failure_of
from app.cli.request_file import Request

_ATTEMPTS = 30


class Remote:
    def __init__(self, url: str) -> None:
        key = os.environ.get("LABELFIELD_API_KEY", "").strip()
        try:
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            # A service that is still compiling keeps a request waiting.
            self._http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(600, connect=10))
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Failure(f"--url or LABELFIELD_API_KEY cannot be sent: {error}.") from None
        if self._http.base_url.scheme not in ("http", "https"):
            raise Failure("--url must start with http:// or https://.")

    def inspect(self, request: Request) -> Document:
        return self._call("POST", "v1/inspect", files=_files(request))

    def solve(self, request: Request, watch: Callable[[Document], None], cancelled: Callable[[], bool]) -> Document:
        path = f"v1/jobs/{self._call('POST', 'v1/jobs', files=_files(request))['id']}"
        try:
            job = self._follow(path, watch, cancelled)
            result = None if job["state"] == "failed" else self._call("GET", f"{path}/result")
        except KeyboardInterrupt:
            self._delete(path)
            raise
        except Failure as failure:
            code = Exit.INTERRUPTED if cancelled() else failure.exit
            raise Failure(f"{failure} The job is left at /{path}.", code) from None
        self._delete(path)
        if result is None:
            raise failure_of(job["error"])
        return result

    def _delete(self, path: str) -> None:
        with suppress(httpx.HTTPError):
            self._http.delete(path, timeout=5)

    def _follow(self, path: str, watch: Callable[[Document], None], cancelled: Callable[[], bool]) -> Document:
        started, asked_to_stop = time.monotonic(), False
        while (job := self._call("GET", path))["state"] in ("queued", "running"):
            if job.get("progress"):
                watch(job["progress"])
            if cancelled() and not asked_to_stop:
                self._call("POST", f"{path}/cancel")
                asked_to_stop = True
            time.sleep(min(0.2, 0.01 + (time.monotonic() - started) / 10))
        return job

    def _call(self, method: str, path: str, **options: Any) -> Document:
        where = self._http.base_url.copy_with(userinfo=b"")
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                response = self._http.request(method, path, **options)
            except httpx.HTTPError as error:
                # Only a job is read, and a job outlasts a restart of the service.
                if method != "GET" or not attempts_left:
                    raise Failure(f"No answer from {where}: {error}. Is the service running?", Exit.FAILED) from None
                time.sleep(1)
                continue
            wait = response.headers.get("Retry-After", "")
            if response.status_code != 503 or not wait.isdecimal() or not attempts_left:
                break
            time.sleep(int(wait))
        if response.status_code == 401:
            raise Failure(f"{where} needs one of its keys in LABELFIELD_API_KEY.", Exit.FAILED)
        try:
            if response.is_success:
                return dict(response.json())
            raise failure_of(response.json())
        except (ValueError, LookupError, TypeError):
            raise Failure(
                f"{where} answered {response.status_code}, but not as Labelfield does.", Exit.FAILED
            ) from None


def _files(request: Request) -> dict[str, bytes]:
    return {"request": json.dumps(request.document).encode(), **request.parts}
