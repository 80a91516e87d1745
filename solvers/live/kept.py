"""What a solver leaves behind for the next solve of a live model."""

import time

from solvers.engine.driver import Solution
from solvers.engine.run import Run, Stop
from solvers.engine.solver import Solver
from solvers.engine.trace import Row
from solvers.live.editable import Changes
from solvers.model.model import Array
from solvers.runtime.jit import I32


class KeptState:
    """One method's state. It reads the live model's costs as they stand, and holds nothing of a run.

    Attributes:
        provides: What it can `include`. A call that wants more is solved without it.
    """

    provides: frozenset[str] = frozenset()

    def absorb(self, changes: Changes) -> bool:
        """Takes note of changes that the model has just had. False if the state is no longer of use."""
        raise NotImplementedError

    def solve(self, run: Run) -> Solution | None:
        """Goes on from the state. `None` leaves this call to the solver itself, from the last labeling."""
        raise NotImplementedError

    def resuming(self) -> tuple[Solver, Array | None] | None:
        """After `solve` has declined: a solver that uses the state, and a better start than the last labeling."""
        return None

    def adopt(self, solution: Solution, run: Run) -> None:
        """Is shown each solution that did not come from `solve`."""

    def take_moved(self) -> I32 | None:
        """In order, the sites where its last labeling may differ from the one before, or `None` for any."""
        return None


def repaired(
    solver: Solver, method: str, run: Run, outcome: tuple[str, str], labeling: Array | None, rows: list[Row]
) -> Solution:
    """The solution of a repair. `outcome` is its status and why it stopped, and the last row has its figures."""
    if solver.name != method:
        rows = [row | {"method": method} for row in rows]
    last = rows[-1]
    energy, seconds = None if labeling is None else last["energy"], time.perf_counter() - run.started
    return Solution(
        solver.name, *outcome, labeling, energy, last["lower_bound"], last["iteration"], seconds, rows, {}, False
    )


def trace_row(run: Run, iteration: int, energy: float, bound: float) -> Row:
    seconds = time.perf_counter() - run.started
    return {"iteration": iteration, "energy": energy, "seconds": seconds, "lower_bound": bound}


def target_met(stop: Stop, energy: float, gap: float) -> str | None:
    """The name of the rule that these figures meet, if any."""
    if stop.energy is not None and energy <= stop.energy:
        return "energy"
    widest = max(stop.absolute_gap or 0.0, (stop.gap or 0.0) * abs(energy))
    return "gap" if gap <= widest else None
