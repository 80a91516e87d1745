"""What a solver reports after each iteration."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from solvers.model.model import Array


class Log(NamedTuple):
    """The trace rows of several iterations that one kernel call ran."""

    columns: tuple[str, ...]
    rows: Array  # iterations × columns


@dataclass(slots=True)
class Progress:
    """The state after an iteration.

    The driver keeps the best `labeling` without copying it, so a solver may go on changing that array only if no
    change raises its energy.

    Attributes:
        iteration: Counted from 0, the starting state.
        energy: Of `labeling`, or of the current state if that is `None`.
        labeling: Flat and complete, or `None` if there is nothing to offer.
        lower_bound: Proved for the model as it was sent. An infinite one proves that the model is infeasible.
        details: More columns for the trace row.
        log: In place of one trace row, those of the iterations up to and including this one.
        final: The solver has converged.
        proved: The labeling is optimal and `energy` is `Model.energy` of it. If that is infinite, none is allowed.
        definitive: The labeling is the answer even if an earlier one had less energy, and `energy` is reported as it
            stands. It is for methods whose labeling is read off their marginals.
        approximate: The energy or the extras are estimates.
        complete: Makes a labeling of a partial state, should the run end here.
        extras: Gives what `Run.include` names, should the run end here. See `solvers.engine.extras`.
        method: Under `auto`, the method at work.
    """

    iteration: int
    energy: float
    labeling: Array | None
    lower_bound: float | None = None
    details: Mapping[str, Any] | None = None
    log: Log | None = None
    final: bool = False
    proved: bool = False
    definitive: bool = False
    approximate: bool = False
    complete: Callable[[], Array] | None = None
    extras: Callable[[], dict[str, Any]] | None = None
    method: str | None = None


Steps = Generator[Progress, None, None]
