"""The one layer around every request: access, request id, metrics, the log, and the answer to a fault."""

import functools
import itertools
import logging
import re
import secrets
import time
from collections.abc import Mapping

from prometheus_client import Histogram
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import FAULT, Internal
from app.logs import fault_of, fields
from app.metrics import REQUEST_SECONDS
from app.web.access import Access
from app.web.problems import refusal_response
from solvers.errors import Refusal

_FIT_ID = re.compile(rb"[\w.:=-]{1,128}").fullmatch
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
_PROBES = frozenset(("/healthz", "/readyz", "/metrics"))
# A log line costs a fifth of a tiny solve, so of the requests quicker than this only so many a second get one.
_SLOW_SECONDS = 0.1
_LINES_A_SECOND = 20

_log = logging.getLogger("labelfield")


@functools.cache
def _series(method: str, route: str, status: int) -> Histogram:
    return REQUEST_SECONDS.labels(method, route, status)


class Gateway:
    """`direct` holds POST routes by path. They answer their own refusals, and so can skip all of FastAPI's layers."""

    def __init__(self, app: ASGIApp, access: Access, direct: Mapping[str, Route]) -> None:
        self._app, self._access, self._direct = app, access, direct
        self._id_format, self._count = secrets.token_hex(6).encode() + b"-%x", itertools.count()
        self._lines_left, self._lines_renewed = 0, 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, state, headers = time.perf_counter(), 0, scope["state"], dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not (request_id and _FIT_ID(request_id)):
            request_id = self._id_format % next(self._count)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if not status:
                status, message["headers"] = message["status"], [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        try:
            route = self._direct.get(scope["path"]) if scope["method"] == "POST" else None
            if route:
                scope["route"] = route
            state["headers"], state["request_id"] = headers, request_id
            state["owner"] = self._access.owner(scope["path"], headers)
            await (route.app if route else self._app)(scope, receive, send_with_id)
        except Exception as error:
            if status or not isinstance(error, Refusal):
                _log.error("Fault", extra=fields(request_id=request_id.decode(), **fault_of(error)))
                error = Internal(FAULT)
            # With a response under way, the server closes the connection, which tells the caller that it is cut short.
            if not status:
                await refusal_response(error)(scope, receive, send_with_id)
        self._record(scope, request_id, status, started)

    def _record(self, scope: Scope, request_id: bytes, status: int, started: float) -> None:
        """Only the route's pattern is kept: the path and query are the caller's text."""
        seconds, method = time.perf_counter() - started, scope["method"] if scope["method"] in _METHODS else "other"
        route = scope["route"].path if "route" in scope else "other"
        _series(method, route, status).observe(seconds)
        if started - self._lines_renewed >= 1:
            self._lines_left, self._lines_renewed = _LINES_A_SECOND, started
        if route in _PROBES and status in (200, 503):
            level = logging.DEBUG
        elif status >= 500 and status != 503:
            level = logging.ERROR
        elif seconds >= _SLOW_SECONDS or self._lines_left:
            level, self._lines_left = logging.INFO, max(0, self._lines_left - 1)
        else:
            level = logging.DEBUG
        if _log.isEnabledFor(level):
            line = {"request_id": request_id.decode(), "method": method, "route": route, "status": status}
            _log.log(level, "Request", extra=fields(**line, seconds=round(seconds, 6)))
