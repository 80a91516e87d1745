"""The bodies of the routes that take a model."""

import dataclasses
import functools
import operator
import typing
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from app.schemas.common import AnyArray, Strict, documented_as
from app.schemas.model import ModelSpec
from solvers.engine.solver import Solver
from solvers.strategies.registry import SOLVERS


def _options_schema(solver: type[Solver]) -> type[Strict]:
    hints = typing.get_type_hints(solver)
    options: dict[str, Any] = {
        option.name: (hints[option.name], Field(option.default, **option.metadata))
        for option in dataclasses.fields(solver)
    }
    name: dict[str, Any] = {"name": Literal[solver.name]}
    return create_model(solver.__name__, __base__=Strict, __doc__=solver.summary, **name, **options)


OPTION_SCHEMAS = {name: _options_schema(solver) for name, solver in SOLVERS.items()}
_BY_NAME = {name: schema.model_validate({"name": name}) for name, schema in OPTION_SCHEMAS.items()}

if typing.TYPE_CHECKING:
    SolverChoice = Any
else:
    _WithOptions = Annotated[functools.reduce(operator.or_, OPTION_SCHEMAS.values()), Field(discriminator="name")]
    SolverChoice = Annotated[
        _WithOptions,
        BeforeValidator(
            lambda choice: _BY_NAME.get(choice, {"name": choice}) if isinstance(choice, str) else choice,
            json_schema_input_type=Literal[tuple(SOLVERS)] | _WithOptions,
        ),
    ]

Extra = Literal["min_marginals", "marginals", "log_partition", "messages", "reparameterization"]


class StopRules(Strict):
    """The first rule that is met ends the run. However it ends, the labeling is complete and the best found."""

    seconds: float | None = Field(
        None, ge=0, description="From when work on the model starts. Default 10; for a job, 600."
    )
    iterations: int | None = Field(None, ge=0, le=2**62)
    absolute_gap: float | None = Field(None, ge=0, description="Stop once energy − bound is at most this.")
    gap: float | None = Field(None, ge=0, description="The same, as a share of |energy|.")
    energy: float | None = Field(None, description="Stop at or below this energy.")


class Sampling(Strict):
    """Labelings drawn from P(x). The same seed draws the same ones."""

    count: int = Field(ge=1, le=2**31 - 1)
    seed: int = Field(0, ge=0, le=2**63 - 1)


TEXTBOOK_MODEL = {
    "sites": ["p", "q", "r", "s"],
    "labels": ["off", "on"],
    "graph": {"type": "chain"},
    "unary": {"costs": [[5, 2], [2, 4], [3, 6], [7, 3]]},
    "pairwise": {"type": "table", "costs": [[[0, 1], [1, 0]], [[1, 3], [2, 0]], [[0, 1], [4, 1]]]},
}
_NOISY_PICTURE = {
    "graph": {"type": "grid"},
    "unary": {"observed": [[0.1, 0.2, 0.9], [0.6, 0.1, 1.1], [0.0, 0.8, 0.9]], "values": [0, 1], "sigma": 0.4},
    "pairwise": {"type": "potts", "weight": 0.8},
}
_WEATHER = {
    "labels": ["sun", "rain"],
    "graph": {"type": "chain"},
    "pairwise": {"type": "table", "probs": [[0.8, 0.2], [0.4, 0.6]]},
}


def _examples(*examples: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class SolveOptions(Strict):
    solver: SolverChoice = Field(None, description='A name, or {"name": ..., options}. Default `auto`.')
    initial: AnyArray = Field(None, description="A starting labeling. A solver that cannot use one refuses it.")
    stop: StopRules | None = None
    include: list[Extra] | None = Field(None, description="More to return. A solver that cannot give it refuses.")
    best: int | None = Field(
        None, ge=1, le=2**31 - 1, description="Also return this many labelings of lowest energy. Exact or refused."
    )
    samples: Sampling | None = None
    maximize: AnyArray = Field(
        None,
        description="Marginal MAP: the flat indices or names of the sites to label. The others are summed out. "
        "Exact or refused.",
    )
    approximate: bool | None = Field(
        None, description="Lets `auto` approximate `include` and `samples` where the exact answer does not fit."
    )
    arrays: Literal["json", "npy"] = Field("json", description="How the result's arrays are written.")


class SolveRequest(SolveOptions):
    model_config = _examples(
        {"model": TEXTBOOK_MODEL, "solver": "dp", "include": ["min_marginals"]},
        {"model": _NOISY_PICTURE, "solver": {"name": "local_hcf", "confidence": 0.8}},
        {"model": {"uai": "MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 9 6", "evidence": "1 0 0"}},
    )

    model: ModelSpec


class BatchItem(SolveOptions):
    """Overrides the request's keys, and those of its `model` one by one."""

    model: ModelSpec | None = None


class BatchRequest(BatchItem):
    """A request, and items that each override some of it. `stop.seconds` here covers the whole batch."""

    model_config = _examples(
        {
            "model": _WEATHER,
            "solver": "dp",
            "items": [
                {"model": {"unary": {"probs": [[0.9, 0.1], [0.4, 0.6], [0.8, 0.2]]}}},
                {"model": {"unary": {"probs": [[0.2, 0.8], [0.5, 0.5]]}}, "include": ["marginals"]},
            ],
        }
    )

    # Items are checked one by one, so that a bad one spoils no other.
    items: list[Annotated[Any, documented_as(BatchItem)]]


class EnergyRequest(Strict):
    model_config = _examples({"model": TEXTBOOK_MODEL, "labeling": [1, 0, 0, 1]})

    model: ModelSpec
    labeling: AnyArray = Field(description="Label indices or names, shaped like the sites or flat.")


class InspectRequest(Strict):
    model_config = _examples({"model": TEXTBOOK_MODEL})

    model: ModelSpec
