"""From a file and the options beside it to a request, as the API takes it."""

import argparse
import codecs
import gzip
import io
import json
import sys
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from app.cli.exits import Failure
from app.cli.terminal import note

_STOP_RULES: dict[str, tuple[type, str]] = {
    "seconds": (float, "stop after this long (default: 10; with --url, 600)"),
    "iterations": (int, "stop after this many iterations"),
    "gap": (float, "stop once energy - bound is at most this share of |energy|, such as 0.01"),
    "absolute_gap": (float, "stop once energy - bound is at most this"),
    "energy": (float, "stop at or below this energy"),
}


class Request(NamedTuple):
    document: dict[str, Any]
    parts: dict[str, bytes]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a JSON request or a UAI file, gzipped or not; - reads stdin")
    parser.add_argument("--url", help="use the service there, with the key in LABELFIELD_API_KEY, not this process")
    files = parser.add_argument_group("files")
    evidence = files.add_mutually_exclusive_group()
    evidence.add_argument("--evidence", metavar="FILE", help="UAI evidence (default: FILE.evid, if it exists)")
    evidence.add_argument("--no-evidence", action="store_true", help="do not look for FILE.evid")
    files.add_argument(
        "--scale", choices=["probs", "logits", "costs"], help="of a UAI file's tables (default: probs; .LG: logits)"
    )
    files.add_argument(
        "--part", metavar="NAME=FILE", action="append", default=[], help='the file that {"part": NAME} stands for'
    )
    stop = parser.add_argument_group("when to stop (these override a JSON request's)")
    for name, (kind, text) in _STOP_RULES.items():
        stop.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=text)


def read_request(arguments: argparse.Namespace) -> Request:
    content = sys.stdin.buffer.read() if arguments.file == "-" else _read(arguments.file)
    opening = _inflated(content, arguments.file, 4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if opening.startswith(b"{") or arguments.file.lower().removesuffix(".gz").endswith(".json"):
        request = _json_request(content, arguments)
    else:
        request = _uai_request(content, arguments)
    for given in arguments.part:
        name, _, path = given.partition("=")
        if not name or not path or name == "request" or name in request.parts:
            raise Failure(f"--part takes NAME=FILE, each with a name of its own other than `request`, not {given!r}.")
        request.parts[name] = _read(path)
    rules = {name: value for name in _STOP_RULES if (value := getattr(arguments, name)) is not None}
    # A `stop` that is no object is left for the schema to refuse.
    if rules and isinstance(stop := request.document.get("stop") or {}, dict):
        request.document["stop"] = stop | rules
    return request


def _json_request(content: bytes, arguments: argparse.Namespace) -> Request:
    if arguments.evidence or arguments.scale:
        raise Failure("--evidence and --scale go with a UAI file. A JSON request has them in its `model`.")
    try:
        document = json.loads(_inflated(content, arguments.file).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Failure(f"{arguments.file} is not JSON in UTF-8: {error}.") from None
    if not isinstance(document, dict) or "model" not in document:
        raise Failure(f'{arguments.file} must hold a request: {{"model": {{...}}}}.')
    return Request(document, {})


def _uai_request(content: bytes, arguments: argparse.Namespace) -> Request:
    name, evidence, parts = arguments.file.removesuffix(".gz"), arguments.evidence, {"uai": content}
    if not evidence and not arguments.no_evidence and name != "-":
        evidence = next((path for path in (f"{name}.evid", f"{name}.evid.gz") if Path(path).is_file()), None)
        if evidence:
            note(f"Using the evidence in {evidence}; --no-evidence leaves it out.")
    if evidence:
        parts["evidence"] = _read(evidence)
    scale = arguments.scale or ("logits" if name.endswith(".LG") else "probs")
    return Request({"model": {"scale": scale} | {part: {"part": part} for part in parts}}, parts)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from None


def _inflated(content: bytes, name: str, size: int | None = None) -> bytes:
    """The first `size` bytes, or all."""
    if not content.startswith(b"\x1f\x8b"):
        return content[:size]
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(content)).read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise Failure(f"{name} is a broken gzip file: {error}.") from None
