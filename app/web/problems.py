"""Errors as RFC 9457 problem responses. None of them echoes the request."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from app.errors import FAULT, KINDS, HttpRefusal, Internal, problem, problem_of
from solvers.errors import Invalid, Refusal

MEDIA_TYPE = "application/problem+json"


def _respond(fields: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(fields), fields["status"], headers, MEDIA_TYPE)


def refusal_response(refusal: Refusal) -> Response:
    return _respond(problem_of(refusal), refusal.headers if isinstance(refusal, HttpRefusal) else None)


def documented(*kinds: type[Refusal]) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that may refuse in these ways."""
    descriptions: dict[int, list[str]] = {}
    for kind in kinds:
        status, code = KINDS[kind]
        descriptions.setdefault(status, []).append(f"`{code}`: {kind.__doc__}")
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": " ".join(lines), "content": content} for status, lines in descriptions.items()}


def answer_errors_as_problems(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal_response(Invalid(f"{' '.join(map(str, first['loc']))}: {first['msg']}."))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        return _respond(problem(error.status_code, code, f"{error.detail}. /docs lists the routes."), error.headers)

    @app.exception_handler(Exception)
    async def fault(request: Request, error: Exception) -> Response:
        return refusal_response(Internal(FAULT))
