"""The OpenAPI document. `python -m app.web.openapi > openapi/openapi.json` renews the committed copy."""

import json
from typing import Any

from fastapi import FastAPI

from app.errors import Forbidden, Unauthorized, UnsupportedEncoding, problem
from app.schemas.problem import Problem
from app.web.access import NEEDS_KEY
from app.web.problems import MEDIA_TYPE, documented
from solvers.errors import Refusal

_BINARY = {"type": "string", "contentMediaType": "application/octet-stream"}
_KEY = {"type": "http", "scheme": "bearer", "description": "One of LABELFIELD_API_KEYS, where the service has keys."}

# For each body, the names of its schema's examples, in their order.
_EXAMPLE_NAMES = {
    "SolveRequest": ["A chain with named sites, solved exactly", "A noisy picture", "A UAI file with evidence"],
    "BatchRequest": ["Two sequences that share their transitions"],
    "EnergyRequest": ["A labeling of a chain"],
    "InspectRequest": ["A chain with named sites"],
    "ChangeRequest": ["Pin one site and free another", "Give a site new costs"],
    "FitRequest": ["A weight, from a labelled example", "Class means and sigmas, from the data alone"],
    "JobRequest": ["A solve", "A fit"],
}
# A model is all that these bodies need, so a UAI file alone makes a request.
_TAKE_BARE_UAI = {"SolveRequest", "InspectRequest", "JobRequest"}

# For each code, the detail and the pointer of an answer that the service really gives.
_SAMPLES: dict[str, tuple[str, ...]] = {
    "malformed": ("The request is not JSON in UTF-8: EOF while parsing an object at line 1 column 1.",),
    "unauthorized": ("Send a valid API key in the header `Authorization: Bearer KEY`.",),
    "forbidden": (
        "This service has no keys, so it refuses a foreign Origin header. "
        "Set LABELFIELD_API_KEYS, or list the name in LABELFIELD_ALLOWED_HOSTS.",
    ),
    "not_found": ("There is no such job. It may have been deleted, or be past the retention period.",),
    "not_finished": ("The job is running. Wait for it, or cancel it to get its best labeling so far.",),
    "no_result": ("The job was cancelled in the queue.",),
    "conflict": ("This Idempotency-Key was used for a different request. Use a new key.",),
    "too_large": ("The JSON is larger than the limit of 64.0MiB. Send its arrays as multipart parts instead.",),
    "unsupported_encoding": ("The Content-Encoding 'br' is not read. Send gzip, or no encoding.",),
    "invalid": ("The key 'solvr' is not known here. /docs lists the keys.", "/solvr"),
    "unsupported": ("icm cannot give messages. These solvers can: auto, dp, trws.", "/include"),
    "busy": ("The service is at its limit of 256 requests. Try again shortly.",),
}
_LIVE_SAMPLES = {
    "not_found": (
        "There is no such live model. It may have been idle too long, have made room for other work, or be on another "
        "replica. Send it again to POST /v1/models.",
    )
}
_BODILESS_SAMPLES = {
    "invalid": ("query limit: Input should be greater than or equal to 1.",),
    "busy": ("The job database is away or full. Try again shortly.",),
}
_READINESS_SAMPLES = {"busy": ("The kernels are still being compiled.",)}


def complete_schema(app: FastAPI) -> None:
    """Adds what FastAPI cannot see: multipart bodies, keys, names for the examples, and problems with samples."""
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
                    _complete_body(content, schemas)
                    _add_refusals(operation, UnsupportedEncoding)
                _add_samples(operation, path)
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


def _add_samples(operation: dict[str, Any], path: str) -> None:
    samples = _SAMPLES.copy()
    if "requestBody" not in operation:
        samples |= _BODILESS_SAMPLES
    if path.startswith("/v1/models"):
        samples |= _LIVE_SAMPLES
    if path == "/readyz":
        samples |= _READINESS_SAMPLES
    for status, response in operation["responses"].items():
        if content := response.get("content", {}).get(MEDIA_TYPE):
            codes = content["examples"]
            content["examples"] = {code: {"value": problem(int(status), code, *samples[code])} for code in codes}


def _complete_body(content: dict[str, Any], schemas: dict[str, Any]) -> None:
    body = content["application/json"]
    name = body["schema"]["$ref"].rpartition("/")[2]
    titles = dict(enumerate(_EXAMPLE_NAMES.get(name, [])))
    examples = schemas[name].get("examples", [])
    body["examples"] = {
        titles.get(index, f"Example {index + 1}"): {"value": value} for index, value in enumerate(examples)
    }
    description = 'The `request` part holds the JSON, in which `{"part": name}` stands for another part.'
    properties = {"request": body["schema"], "uai": _BINARY, "evidence": _BINARY}
    if name in _TAKE_BARE_UAI:
        description += " Without a `request` part, the parts `uai` and `evidence` are the model."
        # A form fills an object's field with an example, and that would leave the uploaded file unused.
        text = f"Leave it empty to send a UAI file as it is. Otherwise, a {name} as JSON."
        properties["request"] = {"type": "string", "examples": [""], "description": text}
    content["multipart/form-data"] = {
        "schema": {
            "type": "object",
            "description": description,
            "properties": properties,
            "additionalProperties": _BINARY,
        },
        "encoding": {"request": {"contentType": "application/json"}},
    }


if __name__ == "__main__":
    from app.settings import Settings
    from app.web.main import ROUTERS, create_api
    from app.web.service import Service

    print(json.dumps(create_api(Service(Settings()), ROUTERS).openapi(), indent=1, ensure_ascii=False))
