"""How a command ends."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    SOLVED = 0
    FAILED = 1
    INVALID = 2  # as argparse
    REFUSED = 3
    INFEASIBLE = 4
    UNKNOWN = 5
    INTERRUPTED = 130  # as a shell


EXIT_HELP = (
    "exit codes: 0 a labeling was found; 1 the service or the output failed; 2 bad options or input; "
    "3 the model is too large, or not for this solver; 4 proved infeasible; 5 no allowed labeling was found; "
    "130 interrupted"
)
EXIT_BY_STATUS = {
    "optimal": Exit.SOLVED,
    "feasible": Exit.SOLVED,
    "infeasible": Exit.INFEASIBLE,
    "unknown": Exit.UNKNOWN,
}
_EXIT_BY_CODE = {
    "malformed": Exit.INVALID,
    "invalid": Exit.INVALID,
    "unsupported": Exit.REFUSED,
    "too_large": Exit.REFUSED,
}


class Failure(Exception):
    """Ends the command with a message in place of a traceback."""

    def __init__(self, message: str, exit: Exit = Exit.INVALID) -> None:
        super().__init__(message)
        self.exit = exit


def failure_of(problem: Mapping[str, Any]) -> Failure:
    place = f"{problem['pointer']}: " if problem.get("pointer") else ""
    return Failure(place + problem["detail"], _EXIT_BY_CODE.get(problem["code"], Exit.FAILED))
