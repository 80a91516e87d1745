"""What every kind of fit shares: what it is to learn, and the record of its best parameters so far."""

import time
from collections.abc import Callable
from typing import NamedTuple

from solvers.engine.progress import Progress
from solvers.engine.run import Run, Stopped
from solvers.engine.trace import Row, Trace
from solvers.model.model import Array

# Arrays of float64 by name. A single number is an array without axes.
Parameters = dict[str, Array]


class Learnable(NamedTuple):
    start: Array
    free: Array  # shaped like `start`: False where an entry keeps its value


class FitRecord:
    """Keeps what the fit would answer with if it ended now, and ends it when a stop rule is met.

    Attributes:
        parameters: The start, until something better is noted.
        objective: Of `parameters`, or `None` if nothing has been noted.
        iteration: The latest one. The start is iteration 0.
    """

    def __init__(self, run: Run, start: Parameters, watch: Callable[[Row], None] | None = None) -> None:
        self.run, self.parameters, self._watch = run, start, watch
        self.objective: float | None = None
        self.iteration = 0
        self._trace = Trace()

    def note(self, parameters: Parameters, objective: float) -> None:
        """Ends an iteration. The arrays are kept, not copied. Raises `Stopped` if there is to be no other."""
        if self.objective is not None:
            self.iteration += 1
        self.parameters, self.objective = parameters, float(objective)
        self._trace.add(Progress(self.iteration, self.objective, None), None, time.perf_counter() - self.run.started)
        if self._watch and self._trace.last:
            self._watch(_fit_row(self._trace.last))
        if self.run.stop.iterations is not None and self.iteration >= self.run.stop.iterations:
            raise Stopped("iterations")
        self.run.check()

    def rows(self) -> list[Row]:
        return list(map(_fit_row, self._trace.rows()))


def _fit_row(row: Row) -> Row:
    return {"iteration": row["iteration"], "objective": row["energy"], "seconds": row["seconds"]}
