"""`labelfield solve`: one file, one solver."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from app.cli import formats, request_file
from app.cli.engine import engine_for
from app.cli.exits import EXIT_BY_STATUS, EXIT_HELP, Exit, Failure
from app.cli.terminal import ProgressLine, interruptible, note

# Each format's writer, and what the result must include for it.
_FORMATS = {
    "summary": (formats.summary, []),
    "json": (formats.as_json, []),
    "uai": (formats.uai_labeling, []),
    "uai-mar": (formats.uai_marginals, ["marginals"]),
    "uai-pr": (formats.uai_partition, ["log_partition"]),
}


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "solve",
        help="solve a JSON request or a UAI file",
        description="Solves one model. Ctrl-C stops early and gives the best labeling so far.",
        epilog=EXIT_HELP,
    )
    request_file.add_arguments(parser)
    parser.add_argument("-s", "--solver", help="a name, with any options: icm or anneal:seed=3 (default: auto)")
    parser.add_argument("--include", metavar="NAME", action="append", default=[], help="more to return, as in the API")
    parser.add_argument("--best", metavar="K", type=int, help="also return the K labelings of lowest energy")
    parser.add_argument("--samples", metavar="N", type=int, help="also return N labelings drawn from P(x)")
    parser.add_argument("--approximate", action="store_true", help="approximate what is too large to answer exactly")
    parser.add_argument(
        "-f", "--format", choices=_FORMATS, help="default: summary on a terminal, json in a pipe or a file"
    )
    parser.add_argument("-o", "--output", metavar="FILE", type=writable, help="write the result there")
    parser.set_defaults(command=_solve)


def writable(name: str) -> Path:
    """Checked before the work, so that a mistyped folder does not cost the result."""
    path = Path(name)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{name!r} must name a file in a folder that exists")
    return path


def solver_choice(text: str) -> dict[str, Any]:
    """`name:option=value,option=value` as the API's `solver`."""
    name, _, options = text.partition(":")
    choice: dict[str, Any] = {}
    for option in filter(None, options.split(",")):
        key, _, value = option.partition("=")
        try:
            choice[key] = json.loads(value)
        except ValueError:
            choice[key] = value
    return choice | {"name": name}


def _solve(arguments: argparse.Namespace) -> Exit:
    request, on_terminal = request_file.read_solve_request(arguments), sys.stdout.isatty()
    chosen = arguments.format or ("summary" if on_terminal and not arguments.output else "json")
    write, needed = _FORMATS[chosen]
    document = request.document
    if arguments.solver:
        document["solver"] = solver_choice(arguments.solver)
    if arguments.best is not None:
        document["best"] = arguments.best
    if arguments.samples is not None:
        given = document.get("samples")
        document["samples"] = (given if isinstance(given, dict) else {}) | {"count": arguments.samples}
    if arguments.approximate:
        document["approximate"] = True
    # An `include` that is no list is left for the schema to refuse.
    if (more := [*arguments.include, *needed]) and isinstance(included := document.get("include") or [], list):
        document["include"] = [*included, *more]
    if chosen != "json" or on_terminal:
        document["arrays"] = "json"

    engine, solver = engine_for(arguments.url), document.get("solver") or "auto"
    with interruptible() as interrupted:
        with ProgressLine(str(solver.get("name") if isinstance(solver, dict) else solver)) as line:
            result = engine.solve(request, line.update, interrupted)
        code = Exit.INTERRUPTED if interrupted() else EXIT_BY_STATUS[result["status"]]
    if (text := write(result)) is None:
        raise Failure(f"There is nothing to write as {chosen}: the status is {result['status']}.", code or Exit.UNKNOWN)
    if not deliver(text, arguments.output):
        return Exit.FAILED
    if arguments.output and on_terminal:
        print(formats.summary(result))
    return code


def deliver(text: str, output: Path | None) -> bool:
    """Writes a result to its file, or prints it. Returns False if the file failed, and it was printed instead."""
    if output is None:
        print(text)
        return True
    try:
        output.write_text(text + "\n", "utf-8")
    except OSError as error:
        print(text)
        note(f"Cannot write {output}: {error.strerror}. The result went to stdout instead.")
        return False
    return True
