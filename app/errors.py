"""The service's own refusals, and the status and code of every kind. Batches and jobs report them as routes do."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, ClassVar

from solvers.errors import Invalid, Refusal, TooLarge, Unsupported

FAULT = "The service failed. Its log has the cause, under this response's X-Request-ID."


class HttpRefusal(Refusal):
    """A refusal that the service makes, as opposed to a builder or a solver."""

    headers: ClassVar[Mapping[str, str]] = {}


class Malformed(HttpRefusal):
    """The body is not JSON or multipart."""


class UnsupportedEncoding(HttpRefusal):
    """The body's `Content-Encoding` is not gzip."""

    headers: ClassVar[Mapping[str, str]] = {"Accept-Encoding": "gzip"}


class Unauthorized(HttpRefusal):
    """No valid `Authorization: Bearer` key."""

    headers: ClassVar[Mapping[str, str]] = {"WWW-Authenticate": "Bearer"}


class Forbidden(HttpRefusal):
    """A foreign `Host` or `Origin` on a service without keys."""


class NotFound(HttpRefusal):
    """This key has no such job or live model."""


class NotFinished(HttpRefusal):
    """The job is still queued or running."""


class NoResult(HttpRefusal):
    """The job failed, or was cancelled before it ran."""


class Conflict(HttpRefusal):
    """The `Idempotency-Key` was used for a different request."""


class Internal(HttpRefusal):
    """The service failed."""


class Crashed(HttpRefusal):
    """A job's process ended without an answer."""


class Busy(HttpRefusal):
    """There is no capacity now. Try again after `Retry-After` seconds."""

    headers: ClassVar[Mapping[str, str]] = {"Retry-After": "1"}


# The status and code of each kind of refusal.
KINDS: dict[type[Refusal], tuple[int, str]] = {
    Malformed: (400, "malformed"),
    Unauthorized: (401, "unauthorized"),
    Forbidden: (403, "forbidden"),
    NotFound: (404, "not_found"),
    NotFinished: (409, "not_finished"),
    NoResult: (409, "no_result"),
    Conflict: (409, "conflict"),
    TooLarge: (413, "too_large"),
    UnsupportedEncoding: (415, "unsupported_encoding"),
    Invalid: (422, "invalid"),
    Unsupported: (422, "unsupported"),
    Internal: (500, "internal"),
    Crashed: (500, "crashed"),
    Busy: (503, "busy"),
}


def problem(status: int, code: str, detail: str, pointer: str | None = None) -> dict[str, Any]:
    fields = {"status": status, "title": HTTPStatus(status).phrase, "code": code, "detail": detail}
    return fields if pointer is None else fields | {"pointer": pointer}


def problem_of(refusal: Refusal) -> dict[str, Any]:
    status, code = next(KINDS[kind] for kind in type(refusal).__mro__ if kind in KINDS)
    return problem(status, code, refusal.detail, refusal.pointer)
