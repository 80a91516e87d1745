"""Errors as RFC 9457 problem responses. None of them echoes the request."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException
from starlette.routing import Match, Mount

from app.errors import FAULT, KINDS, HttpRefusal, Internal, problem, problem_of
from solvers.errors import Invalid, Refusal

MEDIA_TYPE = "application/problem+json"
METHODS = ("DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT")


def _respond(fields: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(fields), fields["status"], headers, MEDIA_TYPE)


def refusal_response(refusal: Refusal) -> Response:
    return _respond(problem_of(refusal), refusal.headers if isinstance(refusal, HttpRefusal) else None)


def documented(*kinds: type[Refusal]) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that may refuse in these ways."""
    by_status: dict[int, dict[str, str]] = {}
    for kind in kinds:
        status, code = KINDS[kind]
        by_status.setdefault(status, {})[code] = f"`{code}`: {kind.__doc__}"
    schema = {"$ref": "#/components/schemas/Problem"}
    return {
        status: {
            "description": " ".join(meanings.values()),
            # `complete_schema` fills in each code's sample, as that depends on the route.
            "content": {MEDIA_TYPE: {"schema": schema, "examples": {code: {} for code in meanings}}},
        }
        for status, meanings in by_status.items()
    }


def _methods_at(path: str, request: Request) -> list[str]:
    """Each method has a route of its own, and the router would name only the first one's."""
    asked = {"type": "http", "path": path, "root_path": request.scope["root_path"], "headers": []}
    routes = request.app.routes
    return [
        method
        for method in METHODS
        if any(route.matches(asked | {"method": method})[0] == Match.FULL for route in routes)
    ]


def _slash_redirect(request: Request) -> Response | None:
    """To the same path with or without a last slash, if there is a route. A bare path stays right behind a proxy."""
    path = request.scope["path"]
    other = path.rstrip("/") if path.endswith("/") else path + "/"
    if not _methods_at(other, request) or _methods_at(path, request):
        return None
    query = request.scope["query_string"].decode("latin-1")
    return RedirectResponse(f"{quote(other)}?{query}" if query else quote(other))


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
        status, headers = HTTPStatus(error.status_code), error.headers
        if status == HTTPStatus.NOT_FOUND and (redirect := _slash_redirect(request)):
            return redirect
        if status == HTTPStatus.METHOD_NOT_ALLOWED and not isinstance(request.scope.get("route"), Mount):
            headers = {"Allow": ", ".join(_methods_at(request.scope["path"], request))}
        root = request.scope["root_path"]
        # A worker has no pages.
        listing = "/docs" if _methods_at(f"{root}/docs", request) else "/openapi.json"
        detail = f"{error.detail}. {root}{listing} lists the routes."
        return _respond(problem(status.value, status.name.lower(), detail), headers)

    @app.exception_handler(Exception)
    async def fault(request: Request, error: Exception) -> Response:
        return refusal_response(Internal(FAULT))
