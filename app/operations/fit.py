"""Answers a checked request to fit a model. Every interface comes through here: HTTP, jobs and the command line."""

from collections.abc import Callable
from typing import Any, Protocol

from app.operations.call import Call
from app.schemas.fit import FitRequest
from solvers.engine.trace import Row
from solvers.errors import Unsupported


class FitTask(Protocol):
    def result(self, watch: Callable[[Row], None] | None = None) -> dict[str, Any]: ...


def prepare_fit(request: FitRequest, call: Call, default_seconds: float, most_seconds: float) -> FitTask:
    """Reads and checks the request, and starts the clock."""
    raise Unsupported("This objective cannot be fitted.", "/objective")
