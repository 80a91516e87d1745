"""Draws each run's best energy, and its bound, against time."""

import itertools
import math
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from app.cli.engine import Document
from app.cli.exits import Exit, Failure
from app.cli.terminal import complete_energy


def draw_traces(runs: list[Document], bound: float | None, path: Path) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes, solved = figure.subplots(), [run for run in runs if run["energy"] is not None]
    # The strong colours of the map first, then the pale ones.
    for run, shade in zip(solved, itertools.cycle([*range(0, 20, 2), *range(1, 20, 2)])):
        colour, trace = colormaps["tab20"](shade), run["trace"]
        seconds = [*(row["seconds"] for row in trace), run["seconds"]]
        energies = list(itertools.accumulate([*map(complete_energy, trace), run["energy"]], min))
        axes.step(seconds, energies, where="post", color=colour, marker="o", markevery=[-1], label=run["solver"])
        if run["lower_bound"] is not None:
            bounds = [float(row.get("lower_bound", math.nan)) for row in trace]
            axes.step(seconds, [*bounds, run["lower_bound"]], "--", where="post", color=colour, linewidth=1)
    if solved:
        # Starting energies and bounds lie far out, and would flatten the differences between the results.
        low, high = solved[0]["energy"] if bound is None else bound, solved[-1]["energy"]
        spread = max(high - low, 1e-3 * abs(high)) or 1
        axes.set_ylim(low - 0.2 * spread, high + 0.4 * spread)
        if bound is not None:
            axes.axhline(bound, color="black", linestyle=":", linewidth=1, label="best bound")
        axes.set_xscale("log")
        figure.legend(loc="outside right upper", frameon=False)
    axes.set(xlabel="seconds", ylabel="best energy (solid) and lower bound (dashed)")
    axes.grid(alpha=0.25)
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.", Exit.FAILED) from None
