"""The OpenAPI document. `python -m app.web.openapi > openapi/openapi.json` renews the committed copy."""

import json
from typing import Any

from fastapi import FastAPI

from app.errors import Forbidden, Unauthorized, UnsupportedEncoding
from app.schemas.problem import Problem
from app.web.access import NEEDS_KEY
from app.web.problems import documented
from solvers.errors import Refusal

_BINARY = {"type": "string", "contentMediaType": "application/octet-stream"}
_KEY = {"type": "http", "scheme": "bearer", "description": "One of LABELFIELD_API_KEYS, where the service has keys."}


def complete_schema(app: FastAPI) -> None:
    """Adds what FastAPI cannot see: multipart bodies, keys, and the problem schema."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema is not None:
            return app.openapi_schema
        document = generate()
        schemas = document["components"]["schemas"]
        schemas["Problem"] = Problem.model_json_schema()
        _suit_generators(schemas)
        document["components"]["securitySchemes"] = {"key": _KEY}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                _add_access(operation, path.startswith(NEEDS_KEY))
                if content := operation.get("requestBody", {}).get("content"):
                    _add_multipart(content, schemas)
                    _add_refusals(operation, UnsupportedEncoding)
        return document

    # This is FastAPI's documented way to extend the schema.
    app.openapi = openapi  # type: ignore[method-assign]


def _suit_generators(schemas: dict[str, Any]) -> None:
    """Rewrites what TypeScript generators turn into wrong types."""
    # A type that holds itself does not compile, so lists are spelt out to four levels and left open below.
    scalars = [choice for choice in schemas["Lists"]["items"]["anyOf"] if not choice.get("$ref", "").endswith("/Lists")]
    lists: dict[str, Any] = {"type": "array", "items": {}}
    for _ in range(4):
        lists = {"type": "array", "items": {"anyOf": [*scalars, lists]}}
    schemas["Lists"] = lists
    # A property with a default is generated as a required one.
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            if (default := field.pop("default", None)) is not None:
                field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".lstrip()


def _add_refusals(operation: dict[str, Any], *kinds: type[Refusal]) -> None:
    added = {str(status): response for status, response in documented(*kinds).items()}
    operation["responses"] = dict(sorted((operation["responses"] | added).items()))


def _add_access(operation: dict[str, Any], needs_key: bool) -> None:
    _add_refusals(operation, Forbidden)
    if needs_key:
        _add_refusals(operation, Unauthorized)
        operation["security"] = [{"key": []}, {}]


def _add_multipart(content: dict[str, Any], schemas: dict[str, Any]) -> None:
    body = content["application/json"]
    examples = schemas[body["schema"]["$ref"].rpartition("/")[2]].get("examples", [])
    body["examples"] = {f"Example {number}": {"value": value} for number, value in enumerate(examples, 1)}
    content["multipart/form-data"] = {
        "schema": {
            "type": "object",
            "description": (
                'The `request` part holds the JSON, in which `{"part": name}` stands for another part. '
                "Without a `request` part, the parts `uai` and `evidence` are the model."
            ),
            "properties": {"request": body["schema"], "uai": _BINARY, "evidence": _BINARY},
            "additionalProperties": _BINARY,
        },
        "encoding": {"request": {"contentType": "application/json"}},
    }


if __name__ == "__main__":
    from app.settings import Settings
    from app.web.main import ROUTERS, create_api
    from app.web.service import Service

    print(json.dumps(create_api(Service(Settings()), ROUTERS).openapi(), indent=1, ensure_ascii=False))
