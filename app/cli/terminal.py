"""What a person at a terminal sees and does: figures, the progress line and Ctrl-C."""

import math
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


def printable(text: str) -> str:
    """Keeps a file's names and a service's messages from steering the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def figure(value: float | str | None) -> str:
    return "-" if value is None else f"{float(value):,.10g}"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.{0 if seconds >= 0.01 else 2}f} ms"


def effort(result: Mapping[str, Any]) -> str:
    count = result["iterations"]
    return f"{count:,} {'iteration' if count == 1 else 'iterations'}, {duration(result['seconds'])}"


def relative_gap(energy: float | None, bound: float | None) -> float | None:
    """As `stop.gap` counts it: a share of |energy|."""
    if energy is None or bound is None or not math.isfinite(energy - bound):
        return None
    return 0.0 if energy <= bound else (energy - bound) / abs(energy) if energy else None


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:,.0f}%" if share >= 1 else f"{round(100 * share, 7):.3g}%"


def complete_energy(row: Mapping[str, Any]) -> float:
    """A row with uncommitted sites has the energy of no labeling."""
    return math.inf if row.get("uncommitted") else float(row["energy"])


class ProgressLine:
    """One line on a terminal's stderr, redrawn by a thread, so that its clock runs while the solver is silent."""

    def __init__(self, solver: str) -> None:
        self._solver, self._started, self._done = solver, time.monotonic(), threading.Event()
        self._row: Mapping[str, Any] = {}
        self._energy = math.inf
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def update(self, row: Mapping[str, Any]) -> None:
        self._row, self._energy = row, min(self._energy, complete_energy(row))

    def _text(self) -> str:
        row, fields = self._row, [f"{time.monotonic() - self._started:.1f} s"]
        fields.append(f"{self._solver}: {row['method']}" if row.get("method") else self._solver)
        if self._energy < math.inf:
            fields.append(f"energy {figure(self._energy)}")
        if (bound := row.get("lower_bound")) is not None:
            fields += [f"bound {figure(bound)}", f"gap {percent(relative_gap(self._energy, float(bound)))}"]
        if row.get("uncommitted"):
            fields.append(f"uncommitted {row['uncommitted']:,}")
        fields.append(f"iteration {row['iteration']:,}" if row else "starting")
        return printable("  ".join(fields))

    def _paint(self) -> None:
        drawn = 0
        while not self._done.wait(0.1):
            # A line that wraps cannot be drawn over.
            text = self._text()[: shutil.get_terminal_size().columns - 1]
            print(f"\r{text:{drawn}}", end="", file=sys.stderr, flush=True)
            drawn = len(text)
        if drawn:
            print(f"\r{'':{drawn}}\r", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "ProgressLine":
        if sys.stderr.isatty():
            self._painter.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        if self._painter.is_alive():
            self._painter.join()


@contextmanager
def interruptible() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether Ctrl-C was pressed. A second press raises `KeyboardInterrupt`, as usual."""
    pressed = threading.Event()

    def press(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, press)
    try:
        yield pressed.is_set
    finally:
        signal.signal(signal.SIGINT, before)
