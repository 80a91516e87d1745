"""From a request's `uai` and its evidence file to the model."""

from app.schemas.common import Part
from app.schemas.model import ModelSpec
from app.translation.arrays import part_named
from app.translation.packing import unpacked
from app.translation.reader import Reader
from solvers.errors import Invalid
from solvers.model.build.uai import read_model
from solvers.model.model import Model


def read_uai(spec: ModelSpec, file: str | Part, reader: Reader) -> Model:
    for key, value in vars(spec).items():
        if value is not None and key not in ("uai", "evidence", "scale"):
            raise Invalid("A UAI file is the whole model: only `evidence` and `scale` go with it.", f"/model/{key}")
    given = spec.evidence
    if isinstance(given, dict) and given.keys() == {"part"}:
        given = Part(part=str(given["part"]))
    if not isinstance(given, str | Part | None):
        raise Invalid('With a UAI file, evidence is a UAI evidence text or {"part": name}.', "/model/evidence")
    evidence = None if given is None else _text(given, "/model/evidence", reader)
    return read_model(_text(file, "/model/uai", reader), spec.scale or "probs", evidence, reader.reserve)


def _text(text: str | Part, pointer: str, reader: Reader) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="replace")
    content = part_named(reader.parts, text.part, pointer).tobytes()
    return unpacked(content, reader.settings.max_body_size, reader.reserve, pointer)
