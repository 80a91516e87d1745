"""The one layer around every request: request id, CORS, access, metrics, the log, and the answer to a fault."""

import functools
import itertools
import logging
import re
import secrets
import time
from collections.abc import Iterable
from typing import Any

from prometheus_client import Histogram
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import FAULT, Internal
from app.logs import fault_of, fields
from app.metrics import REQUEST_SECONDS
from app.settings import Settings
from app.web.access import Access
from app.web.problems import METHODS, refusal_response
from app.web.proxies import Proxies
from app.web.routes.document import DocumentRoute
from solvers.errors import Refusal

# A caller's own request id goes into the log and the response, so it must be short and plain.
_is_plain_id = re.compile(rb"[\w.:=-]{1,128}").fullmatch
_PROBES = frozenset(("/healthz", "/readyz", "/metrics"))
# A log line costs a fifth of a tiny solve, so of the requests quicker than this only so many a second get one.
_SLOW_SECONDS = 0.1
_LINES_A_SECOND = 20
# A browser hides all but a few response headers from another origin's page, unless they are listed.
_HEADERS_FOR_PAGES = ("Allow", "Location", "Retry-After", "WWW-Authenticate", "X-Request-ID")

_log = logging.getLogger("labelfield")


class Gateway:
    """An ASGI application around the FastAPI one.

    It calls the `documents` routes itself. They answer their own refusals and need none of FastAPI's layers, which
    would take as long as a tiny solve. For the routes it leaves three things in `scope["state"]`: `headers` as a dict,
    `request_id` and `owner`.
    """

    def __init__(self, api: ASGIApp, settings: Settings, documents: Iterable[DocumentRoute]) -> None:
        self._api, self._access, self._proxies = api, Access(settings), Proxies(settings)
        self._documents = [(method, route) for route in documents for method in route.methods or ()]
        self._fixed = {(method, route.path): route for method, route in self._documents if "{" not in route.path}
        # Only requests from pages that `Access` allows come this way.
        self._answer_page = CORSMiddleware(
            self._answer,
            allow_origin_regex=".*",
            allow_methods=METHODS,
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=_HEADERS_FOR_PAGES,
        )
        self._id_format, self._count = secrets.token_hex(6).encode() + b"-%x", itertools.count()
        self._request_log = _RequestLog()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        started = time.perf_counter()
        state, headers = scope["state"], dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not (request_id and _is_plain_id(request_id)):
            request_id = self._id_format % next(self._count)
        # The status stays 0 until a response has begun.
        state["headers"], state["request_id"], state["status"] = headers, request_id, 0

        async def send_with_id(message: Message) -> None:
            if not state["status"]:
                state["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        origin = headers.get(b"origin")
        if origin and self._access.allows_page(origin, headers.get(b"host", b"")):
            await self._answer_page(scope, receive, send_with_id)
        else:
            await self._answer(scope, receive, send_with_id)
        self._request_log.record(scope, started)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["state"]
        headers = state["headers"]
        try:
            path = self._proxies.apply_prefix(scope, headers)
            route = self._fixed.get((scope["method"], path)) or self._match(scope, path)
            if route:
                scope["route"] = route
            state["owner"] = self._access.owner(path, headers, self._proxies.forwarded_host(scope, headers))
            await (route.serve if route else self._api)(scope, receive, send)
        except Exception as error:
            if state["status"] or not isinstance(error, Refusal):
                _log.error("Fault", extra=fields(request_id=state["request_id"].decode(), **fault_of(error)))
                error = Internal(FAULT)
            # With a response under way, the server closes the connection, which tells the caller that it is cut short.
            if not state["status"]:
                await refusal_response(error)(scope, receive, send)

    def _match(self, scope: Scope, path: str) -> DocumentRoute | None:
        """The document route that FastAPI would choose. The path's parameters go into the scope, as text."""
        for method, route in self._documents:
            if method == scope["method"] and (match := route.path_regex.match(path)):
                scope["path_params"] = match.groupdict()
                return route
        return None


@functools.cache
def _series(method: str, route: str, status: int) -> Histogram:
    return REQUEST_SECONDS.labels(method, route, status)


class _RequestLog:
    """Counts each request, and logs it. Only the route's pattern is kept: the path and query are the caller's text."""

    def __init__(self) -> None:
        self._lines_left, self._lines_renewed = 0, 0.0

    def record(self, scope: Scope, started: float) -> None:
        seconds = time.perf_counter() - started
        state: dict[str, Any] = scope["state"]
        status = state["status"]
        method = scope["method"] if scope["method"] in METHODS else "other"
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
            line = {"request_id": state["request_id"].decode(), "method": method, "route": route, "status": status}
            _log.log(level, "Request", extra=fields(**line, seconds=round(seconds, 6)))
