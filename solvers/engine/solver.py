"""What a solver is: its options, the models it takes, and a generator of progress that the driver consumes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar

from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.model.kinds import Kind
from solvers.model.model import Model

Value = TypeVar("Value")


class Requirement(NamedTuple):
    """A condition on a model's structure or costs, such as having no cycle."""

    description: str
    objection: Callable[[Model], str | None]  # why the model does not meet it


def option(default: Value, description: str, **limits: float) -> Value:
    """A solver's option. `limits` are any of `gt`, `ge`, `lt` and `le`."""
    return field(default=default, metadata={"description": description, **limits})


@dataclass(frozen=True)
class Solver:
    """A subclass is a frozen dataclass whose fields, made with `option`, are what a request may set.

    An instance holds no state of a run, so one serves many requests at once.

    Attributes:
        name: What a request calls it.
        summary: One sentence for the catalogue.
        guarantee: What its answer is known to be.
        takes: The kinds of term that it handles. A model with any other kind is refused.
        requires: Further conditions, checked in order once the kinds fit.
        provides: The answers that it can give beside the labeling, by their names in `Run.include`.
        takes_initial: Whether it can start from `Run.initial`.
        reserves_by_stage: It runs other solvers, which reserve their own memory, so its estimate is not reserved.
        takes_huge_costs: It proves nothing and is defined on the costs as they were sent, so it gets them as they are.
            Any other solver sees a stand-in with moderate costs: see `solvers.engine.huge_costs`.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    guarantee: ClassVar[str]
    takes: ClassVar[frozenset[Kind]]
    requires: ClassVar[tuple[Requirement, ...]] = ()
    provides: ClassVar[frozenset[str]] = frozenset()
    takes_initial: ClassVar[bool] = False
    reserves_by_stage: ClassVar[bool] = False
    takes_huge_costs: ClassVar[bool] = False

    def objection(self, model: Model) -> str | None:
        """Why it cannot take the model, or `None` if it can."""
        if foreign := model.kinds - self.takes:
            return "it has " + " and ".join(kind.description for kind in sorted(foreign))
        for requirement in self.requires:
            if objection := requirement.objection(model):
                return objection
        return None

    def gets_costs_as_sent(self, model: Model) -> bool:
        """`takes_huge_costs` of the method that will work on this model."""
        return self.takes_huge_costs

    def memory(self, model: Model, run: Run) -> int:
        """Estimates the bytes that `steps` cannot do without, beside the model's own.

        They are reserved before `steps` starts. The estimate itself leaves `run.memory` as it found it, as it is also
        made just to describe a model or to give advice.

        Args:
            model: One that the solver has no objection to.
            run: What is asked, which may change the estimate, and the clock for any planning that the estimate needs.

        Raises:
            Refusal: No amount of memory would do.
            Stopped: The time ran out while planning.
        """
        raise NotImplementedError

    def steps(self, model: Model, run: Run) -> Steps:
        """Yields a `Progress` for each iteration.

        The driver may close the generator after any of them. A generator that ends by itself has converged; to give up
        for another reason it raises `Stopped`.

        Args:
            model: One that the solver has no objection to. Its arrays may be shared, so they must not be changed.
            run: The stop rules, the starting labeling and the answers wanted. Call `run.check()` every few
                milliseconds, and `run.reserve()` before taking memory beyond the estimate.
        """
        raise NotImplementedError
