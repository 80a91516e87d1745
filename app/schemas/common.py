"""What the schemas share: strictness, the forms of an array, and clear messages."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema
from typing_extensions import TypeAliasType

from solvers.errors import Invalid, quoted


class Strict(BaseModel):
    """Unknown keys are refused, so a misspelt option never passes silently."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Npy(Strict):
    """An array as base64 of a .npy file, of any real or boolean type."""

    npy: str


class Part(Strict):
    """The part with this name in a multipart/form-data request."""

    part: str


def documented_as(shown: Any) -> GetPydanticSchema:
    """For a value that later code checks faster, or with better messages, than pydantic would."""
    return GetPydanticSchema(
        lambda _, handler: core_schema.json_or_python_schema(handler.generate_schema(shown), core_schema.any_schema())
    )


Real = TypeAliasType(
    "Real",
    Annotated[
        float | Literal["inf", "-inf", "Infinity", "-Infinity"],
        Field(description='A number, or "inf" or "-inf".'),
    ],
)
Lists = TypeAliasType("Lists", "list[Real | bool | Lists | Npy]")
NdArray = TypeAliasType(
    "NdArray",
    Annotated[
        Lists | Npy | Part,
        Field(description="Nested lists, base64 of a .npy file, or a part: a .npy file (the fastest) or a picture."),
    ],
)
AnyArray = Annotated[Any, documented_as(NdArray)]


class Sparse(Strict):
    """A sparse matrix, as one row, column and value per entry. Entries that repeat a place add up."""

    rows: AnyArray
    columns: AnyArray
    values: AnyArray
    shape: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=2, max_length=2)]


AnyMatrix = Annotated[Any, documented_as(NdArray | Sparse)]

Schema = TypeVar("Schema", bound=BaseModel)


def validated(schema: type[Schema], document: Any) -> Schema:
    try:
        return schema.__pydantic_validator__.validate_python(document)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise _explained(error, document) from None


def _explained(error: ValidationError, document: Any) -> Invalid:
    errors = error.errors(include_url=False, include_input=False)
    # A misspelt key also shows as a missing one. Among a union's errors, the deepest fits what was sent.
    first = max(
        errors[:100], key=lambda found: (found["type"] == "extra_forbidden", len(_path(found["loc"], document)))
    )
    path, context = _path(first["loc"], document), first.get("ctx", {})
    match first["type"]:
        case "extra_forbidden":
            detail = f"The key {quoted(first['loc'][-1])} is not known here. /docs lists the keys."
        case "missing":
            detail = f"The key {quoted(first['loc'][-1])} is required."
        case "union_tag_invalid":
            detail = f"{quoted(context['tag'])} is not one of {context['expected_tags']}."
        case "union_tag_not_found":
            detail = f"The key {context['discriminator']} is required."
        case "model_type" | "model_attributes_type":
            detail = "Input should be an object."
        case _:
            detail = first["msg"].removeprefix("Value error, ").rstrip(".") + "."
    return Invalid(detail, "".join(f"/{pointer_step(step)}" for step in path))


def pointer_step(step: str | int) -> str:
    return str(step)[:60].encode(errors="replace").decode().replace("~", "~0").replace("/", "~1")


def _path(location: tuple[str | int, ...], document: Any) -> list[str | int]:
    """The steps of an error's location that lead through the document; the others name branches of unions."""
    path, tagged = [], None
    for step in location:
        # A union's tag comes before the keys of its branch, and may be spelt like one of them: "edges".
        if isinstance(document, dict) and document is not tagged and document.get("type") == step:
            tagged = document
            continue
        is_index = isinstance(document, list) and isinstance(step, int)
        if is_index or (isinstance(document, dict) and step in document):
            path.append(step)
            document = document[step]
    return path
