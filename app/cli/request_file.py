"""From a file and the options beside it to a request, as the API takes it."""

import argparse
import codecs
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from app.cli.exits import Failure
from app.cli.terminal import note
from app.translation.packing import SUFFIXES, unpacked_blocks
from app.translation.references import check_parts_are_used, referenced_parts
from solvers.errors import Invalid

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
    parser.add_argument("file", metavar="FILE", help="a JSON request or a UAI file, plain, gzip or xz; - reads stdin")
    parser.add_argument("--url", help="use the service there, with the key in LABELFIELD_API_KEY, not this process")
    files = parser.add_argument_group("files")
    evidence = files.add_mutually_exclusive_group()
    evidence.add_argument(
        "--evidence", metavar="FILE", help="UAI evidence (default: NAME.uai.evid or NAME.evid, if one exists)"
    )
    evidence.add_argument("--no-evidence", action="store_true", help="do not look for an evidence file")
    files.add_argument(
        "--scale",
        choices=["probs", "logits", "costs"],
        help="of a UAI file's tables (default: probs; .LG or .lg: logits)",
    )
    files.add_argument(
        "--part",
        metavar="NAME=FILE",
        action="append",
        default=[],
        help='the .npy file or picture that {"part": NAME} stands for (default: the file NAME beside the request)',
    )
    stop = parser.add_argument_group("when to stop (these override a JSON request's)")
    for name, (kind, text) in _STOP_RULES.items():
        stop.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=text)


def read_solve_request(arguments: argparse.Namespace) -> Request:
    request = read_request(arguments)
    if "learn" in request.document:
        raise Failure("This is a request to fit. Use `labelfield fit`.")
    return request


def read_request(arguments: argparse.Namespace) -> Request:
    content = sys.stdin.buffer.read() if arguments.file == "-" else _read(arguments.file)
    opening = _unpacked(content, arguments.file, whole=False)[:4096].removeprefix(codecs.BOM_UTF8).lstrip()
    if opening.startswith(b"{") or _plain_name(arguments.file).lower().endswith(".json"):
        request = _json_request(content, arguments)
    else:
        request = _uai_request(content, arguments)
    for given in arguments.part:
        name, _, path = given.partition("=")
        if not name or not path or name == "request" or name in request.parts:
            raise Failure(f"--part takes NAME=FILE, each with a name of its own other than `request`, not {given!r}.")
        request.parts[name] = _read(path)
    if arguments.file != "-":
        _add_files_beside(request, Path(arguments.file).parent)
    try:
        check_parts_are_used(request.document, request.parts)
    except Invalid as refusal:
        raise Failure(refusal.detail) from None
    rules = {name: value for name in _STOP_RULES if (value := getattr(arguments, name)) is not None}
    # A `stop` that is no object is left for the schema to refuse.
    if rules and isinstance(stop := request.document.get("stop") or {}, dict):
        request.document["stop"] = stop | rules
    return request


def _json_request(content: bytes, arguments: argparse.Namespace) -> Request:
    if arguments.evidence or arguments.scale:
        raise Failure("--evidence and --scale go with a UAI file. A JSON request has them in its `model`.")
    try:
        document = json.loads(_unpacked(content, arguments.file).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Failure(f"{arguments.file} is not JSON in UTF-8: {error}.") from None
    if not isinstance(document, dict) or "model" not in document:
        raise Failure(f'{arguments.file} must hold a request: {{"model": {{...}}}}.')
    return Request(document, {})


def _add_files_beside(request: Request, folder: Path) -> None:
    """A part that no option names is the file of that name in the request's folder, or below it.

    A request may come from someone else, so it cannot reach any further, whether by `..` or through a link.
    """
    for name in set(referenced_parts(request.document)) - {*request.parts, "request"}:
        if os.path.isfile(folder / name) and (folder / name).resolve().is_relative_to(folder.resolve()):
            request.parts[name] = _read(str(folder / name))


def _plain_name(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name


def _evidence_beside(name: str) -> str | None:
    """For model.uai: model.uai.evid, or else model.evid, packed or not."""
    stems = (name, os.path.splitext(name)[0])
    candidates = (f"{stem}.evid{suffix}" for stem in stems for suffix in ("", *SUFFIXES))
    return next(filter(os.path.isfile, candidates), None)


def _uai_request(content: bytes, arguments: argparse.Namespace) -> Request:
    name, evidence, parts = _plain_name(arguments.file), arguments.evidence, {"uai": content}
    if not evidence and not arguments.no_evidence and name != "-":
        evidence = _evidence_beside(name)
        if evidence:
            note(f"Using the evidence in {evidence}; --no-evidence leaves it out.")
    if evidence:
        parts["evidence"] = _read(evidence)
    scale = arguments.scale or ("logits" if name.lower().endswith(".lg") else "probs")
    return Request({"model": {"scale": scale} | {part: {"part": part} for part in parts}}, parts)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from None


def _unpacked(content: bytes, name: str, whole: bool = True) -> bytes:
    """All of the file's text, or else its first piece."""
    blocks = unpacked_blocks(content)
    try:
        return b"".join(blocks) if whole else next(blocks, b"")
    except Invalid as refusal:
        raise Failure(f"{name}: {refusal.detail}") from None
