"""`labelfield fit`: learns a model's numbers from the request in a file."""

import argparse
import json
import math
import sys
from typing import Any

from app.cli import formats, request_file
from app.cli.engine import Document, engine_for
from app.cli.exits import Exit, Failure
from app.cli.solve import deliver, solver_choice, writable
from app.cli.terminal import ProgressLine, effort, figure, interruptible, printable

# A summary shows this many characters of an array.
_SHOWN = 100
_EXIT_HELP = (
    "exit codes: 0 fitted; 1 the service or the output failed; 2 bad options or input; "
    "3 the fit is too large, or not for this objective; 130 interrupted"
)


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "fit",
        help="learn a model's numbers from examples or from its data",
        description="Answers a JSON request as /v1/fit does. Ctrl-C stops early and gives the best parameters so far.",
        epilog=_EXIT_HELP,
    )
    parser.add_argument("file", metavar="FILE", help="a JSON request, gzipped or not; - reads stdin")
    parser.add_argument("--url", help="use the service there, with the key in LABELFIELD_API_KEY, not this process")
    parser.add_argument(
        "--part", metavar="NAME=FILE", action="append", default=[], help='the file that {"part": NAME} stands for'
    )
    parser.add_argument(
        "-f",
        "--format",
        choices=_FORMATS,
        help="model: a request for `labelfield solve` (default: summary on a terminal, json in a pipe or a file)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", type=writable, help="write the result there")
    keys = parser.add_argument_group("keys of the request (these override the file's)")
    keys.add_argument("--learn", metavar="POINTER", action="append", help="what to learn, such as /pairwise/weight")
    keys.add_argument("--objective", choices=["likelihood", "accuracy"])
    keys.add_argument("--l2", type=float, metavar="N", help="the penalty on the squares of what is learned")
    keys.add_argument("-s", "--solver", type=solver_choice, help="with accuracy: a name, with any options")
    keys.add_argument("--seconds", type=float, metavar="N", help="stop after this long (default: 10; with --url, 600)")
    keys.add_argument("--iterations", type=int, metavar="N", help="stop after this many iterations")
    # The reader of request files also looks for the options that only a solve has.
    parser.set_defaults(evidence=None, no_evidence=True, scale=None, gap=None, absolute_gap=None, energy=None)
    parser.set_defaults(command=_fit)


def _fit(arguments: argparse.Namespace) -> Exit:
    request, on_terminal = request_file.read_request(arguments), sys.stdout.isatty()
    chosen = arguments.format or ("summary" if on_terminal and not arguments.output else "json")
    document = request.document
    for key in ("learn", "objective", "l2", "solver"):
        if getattr(arguments, key) is not None:
            document[key] = getattr(arguments, key)
    if "learn" not in document:
        raise Failure("Say what to learn: with `learn` in the request, or with --learn POINTER.")
    if chosen != "json" or on_terminal:
        document["arrays"] = "json"

    engine = engine_for(arguments.url)
    with interruptible() as interrupted:
        with ProgressLine("fit") as line:
            result = engine.solve(request, lambda row: line.update(_as_progress(row)), interrupted)
        code = Exit.INTERRUPTED if interrupted() else Exit.SOLVED
    text = _FORMATS[chosen](result, document)
    if not deliver(text, arguments.output):
        return Exit.FAILED
    if arguments.output and on_terminal:
        print(_summary(result, document))
    return code


def _as_progress(row: Document) -> Document:
    """The progress line shows no energy while there is none, and the objective in the place of a method."""
    return {"iteration": row["iteration"], "energy": math.inf, "method": f"objective {figure(row['objective'])}"}


def _summary(result: Document, request: Document) -> str:
    lines = {
        "stopped": f"{result['stopped']}, {effort(result)}",
        "objective": figure(result["objective"]),
    }
    for pointer, value in result["parameters"].items():
        text = _rounded(value)
        lines[pointer] = text if len(text) <= _SHOWN else f"{text[:_SHOWN]} ... (--format json has it all)"
    if "labeling" in result:
        lines["labeling"] = "shown by --format json"
    width = max(map(len, lines))
    return "\n".join(printable(f"{name:{width}} {text}") for name, text in lines.items())


def _rounded(value: Any) -> str:
    return f"[{', '.join(map(_rounded, value[:_SHOWN]))}]" if isinstance(value, list) else f"{float(value):.5g}"


def _solve_request(result: Document, request: Document) -> str:
    """The shared model with what was learned in place, and the solver that it was tuned for."""
    # The client brings NumPy, which the other commands should not wait for.
    from labelfield_client.fits import with_parameters

    solver = {"solver": request["solver"]} if request.get("solver") else {}
    return json.dumps({"model": with_parameters(request["model"], result["parameters"]), **solver})


_FORMATS = {"summary": _summary, "json": lambda result, _: formats.as_json(result), "model": _solve_request}
