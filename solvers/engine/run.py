"""What the caller asks of one solve, and how a solver keeps to its time and memory."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from solvers.engine.questions import Questions
from solvers.model.model import Array
from solvers.runtime.memory import Memory
from solvers.runtime.parallel import in_chunks

Value = TypeVar("Value")

_NO_QUESTIONS = Questions()


class Stop(NamedTuple):
    """The rules that end a run. `None` leaves a rule out."""

    seconds: float | None = None
    iterations: int | None = None
    absolute_gap: float | None = None
    gap: float | None = None
    energy: float | None = None

    @property
    def has_target(self) -> bool:
        return self.absolute_gap is not None or self.gap is not None or self.energy is not None


class Stopped(Exception):
    """Ends a run from inside a solver. The driver answers with the best progress yielded so far.

    Its message becomes the result's `stopped`: "seconds", "iterations", "memory" or "cancelled".
    """


def _never() -> bool:
    return False


@dataclass(slots=True)
class Run:
    stop: Stop = field(default_factory=Stop)
    initial: Array | None = None  # flat and checked; a solver must copy it before changing it
    include: frozenset[str] = frozenset()  # the answers wanted beside the labeling: see `Solver.provides`
    started: float = field(default_factory=time.perf_counter)
    deadline: float = math.inf  # on the clock of `started`: from `stop.seconds`, or the caller's default
    cancelled: Callable[[], bool] = _never
    memory: Memory = field(default_factory=Memory)
    questions: Questions = _NO_QUESTIONS
    iteration: int = 0  # the last one that the driver has seen

    def check(self) -> None:
        """Raises `Stopped` if time is up or the caller has cancelled. Call it every few milliseconds of work."""
        if self.cancelled():
            raise Stopped("cancelled")
        if time.perf_counter() >= self.deadline:
            raise Stopped("seconds")

    def reserve(self, size: int, purpose: str) -> None:
        """Call it before allocating. The bytes count until the enclosing `memory.scope()`, or the solver, ends."""
        self.memory.reserve(size, purpose)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()

    def iterations_left(self, most: int) -> int:
        return most if self.stop.iterations is None else min(most, self.stop.iterations - self.iteration)

    def in_turn(self, task: Callable[[int, int], Value], count: int, size: int) -> list[Value]:
        """Runs `task(start, stop)` over `range(count)` in order, and checks the clock between chunks."""
        results = [task(0, min(count, size))]
        for start in range(size, count, size):
            self.check()
            results.append(task(start, min(count, start + size)))
        return results

    def in_parallel(self, task: Callable[[int, int], Value], count: int, size: int) -> list[Value]:
        """Like `in_turn`, for chunks that are independent of each other."""
        if count <= size:
            return [task(0, count)]

        def checked(start: int, stop: int) -> Value:
            if start:
                self.check()
            return task(start, stop)

        return in_chunks(checked, count, size)
