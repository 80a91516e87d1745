"""`labelfield compare`: one file, every solver that can take it."""

import argparse
import importlib.util
from collections.abc import Iterable

from app.cli import formats, request_file
from app.cli.engine import Document, Engine, engine_for
from app.cli.exits import EXIT_BY_STATUS, EXIT_HELP, Exit, Failure
from app.cli.request_file import Request
from app.cli.solve import solver_choice, writable
from app.cli.terminal import ProgressLine, duration, figure, interruptible, percent, printable, relative_gap

_KEPT = ("status", "stopped", "energy", "lower_bound", "iterations", "seconds", "trace")

# Not every solver can start from a labeling or answer further questions.
_NOT_FOR_ALL = ("initial", "include", "best", "samples", "maximize", "approximate")


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "compare",
        help="run every solver that can take a model, side by side",
        description="Runs the solvers in turn, each under the same stop rules. Ctrl-C shows those run so far.",
        epilog=EXIT_HELP,
    )
    request_file.add_arguments(parser)
    parser.add_argument(
        "-s", "--solver", action="append", help="run this one, such as icm:schedule=coding; repeat it (default: all)"
    )
    parser.add_argument("-f", "--format", choices=["table", "json"], default="table", help="default: %(default)s")
    parser.add_argument(
        "--plot",
        metavar="FILE",
        type=writable,
        nargs="?",
        const="compare.png",
        help="draw energy against time as .png, .svg or .pdf (default: %(const)s)",
    )
    parser.set_defaults(command=_compare)


def _compare(arguments: argparse.Namespace) -> Exit:
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Failure("--plot takes a file name that ends in .png, .svg or .pdf.")
    if arguments.plot and not importlib.util.find_spec("matplotlib"):
        raise Failure("--plot needs matplotlib. Install it, or the extra `labelfield[plot]`.", Exit.FAILED)
    request, engine = request_file.read_solve_request(arguments), engine_for(arguments.url, timed=True)
    names, skipped = arguments.solver, {}
    if not names:
        fits = engine.inspect(Request({"model": request.document["model"]}, request.parts))["solvers"]
        names = [fit["name"] for fit in fits if fit["applies"]]
        skipped = {fit["name"]: fit["reason"] for fit in fits if not fit["applies"]}
    runs, early_exit = _run_all(engine, request, names, skipped)

    bound = max((float(run["lower_bound"]) for run in runs if run["lower_bound"] is not None), default=None)
    for run in runs:
        run["gap"] = relative_gap(run["energy"], bound)
    # Energies that differ only by rounding are ranked by time.
    runs.sort(key=lambda run: (run["energy"] is None, float(f"{run['energy'] or 0:.10g}"), run["seconds"]))
    print(formats.as_json({"runs": runs, "skipped": skipped}) if arguments.format == "json" else _table(runs, skipped))
    if arguments.plot:
        from app.cli.plot import draw_traces

        draw_traces(runs, bound, arguments.plot)
    return early_exit or min((EXIT_BY_STATUS[run["status"]] for run in runs), default=Exit.REFUSED)


def _run_all(
    engine: Engine, request: Request, names: Iterable[str], skipped: dict[str, str]
) -> tuple[list[Document], Exit | None]:
    """A solver that refuses or fails is added to `skipped`, and spoils no other's run."""
    runs, code = [], None
    shared = {key: value for key, value in request.document.items() if key not in _NOT_FOR_ALL}
    with interruptible() as interrupted:
        for name in names:
            document = shared | {"solver": solver_choice(name), "arrays": "npy"}
            try:
                with ProgressLine(name) as line:
                    result = engine.solve(Request(document, request.parts), line.update, interrupted)
                runs.append({"solver": name} | {key: result[key] for key in _KEPT})
            except Failure as failure:
                if failure.exit == Exit.INVALID or (failure.exit == Exit.FAILED and not runs):
                    raise
                skipped[name], code = str(failure), Exit.FAILED if failure.exit == Exit.FAILED else code
            if interrupted():
                return runs, Exit.INTERRUPTED
    return runs, code


def _table(runs: list[Document], skipped: dict[str, str]) -> str:
    rows = [["solver", "energy", "bound", "gap", "time", "status"]]
    for run in runs:
        status = run["status"] + ("" if run["stopped"] == "converged" else f" (stopped: {run['stopped']})")
        figures = figure(run["energy"]), figure(run["lower_bound"]), percent(run["gap"]), duration(run["seconds"])
        rows.append([run["solver"], *figures, status])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(format, row, map("{}{}".format, "<>>>><", widths))).rstrip() for row in rows]
    if skipped:
        lines += ["", *(f"{name} was not run: {reason.rstrip('.')}." for name, reason in skipped.items())]
    return "\n".join(map(printable, lines))
