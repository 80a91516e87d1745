"""The body and the answer of a fit, and the body of a job, which is a solve or a fit."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, RootModel, Tag

from app.schemas.common import AnyArray, Strict
from app.schemas.request import TEXTBOOK_MODEL, SolverChoice, SolveRequest
from app.schemas.result import ResultArray

# Neither the shared model nor an example's need be whole, so they are checked once they have been merged.
PartOfModel = dict[str, Any]


class Example(Strict):
    """A model and its right labeling."""

    model: PartOfModel | None = Field(
        None,
        description="Overrides the request's model key by key. `dense` and `graph.contrast` are merged into the "
        "shared ones, so an example need only bring its `image`.",
    )
    truth: Annotated[AnyArray, Field(description="Labels shaped like the sites or flat, and −1 where unknown.")]


class FitStop(Strict):
    """However a fit ends, it answers with its best parameters."""

    seconds: float | None = Field(None, ge=0, description="Default 10; for a job, 600.")
    iterations: int | None = Field(None, ge=0, le=2**62)


_LABELLED_CHAIN = {
    "model": {"graph": {"type": "chain"}, "pairwise": {"type": "potts", "weight": 1}},
    "learn": ["/pairwise/weight"],
    "examples": [{"model": {"unary": {"costs": [[0, 1], [1, 0], [0, 2], [2, 0], [1, 0]]}}, "truth": [0, 0, 0, 1, 1]}],
}
_UNLABELLED_PICTURE = {
    "model": {
        "labels": 2,
        "graph": {"type": "grid"},
        "unary": {"observed": [[0.1, 0.2, 0.9], [0.3, 0.1, 1.1], [0.0, 0.8, 0.9]]},
        "pairwise": {"type": "potts", "weight": 0.5},
    },
    "learn": ["/unary/values", "/unary/sigma"],
}
_EXAMPLES: list[Any] = [_LABELLED_CHAIN, _UNLABELLED_PICTURE]


class FitRequest(Strict):
    """Learns some of a model's numbers from labelled examples or, without them, from its `observed` data."""

    model_config = ConfigDict(json_schema_extra={"examples": _EXAMPLES})

    model: PartOfModel = Field(description="As for a solve, less what the examples bring or the fit finds by itself.")
    learn: list[str] = Field(
        min_length=1,
        max_length=256,
        description="JSON pointers into `model`: the numbers or arrays to learn. Their values there are the start.",
    )
    examples: Annotated[list[Example], Field(min_length=1, fail_fast=True)] | None = None
    objective: Literal["likelihood", "accuracy"] = Field(
        "likelihood", description="`accuracy` seeks the most sites right under `solver`."
    )
    l2: float = Field(0.0, ge=0, le=1e50, description="Adds l2 · ‖learned‖² to the negative log-likelihood.")
    solver: SolverChoice = Field(None, description="With `accuracy`: the solver that will be used. Default `auto`.")
    stop: FitStop | None = None
    arrays: Literal["json", "npy"] = Field("json", description="How the result's arrays are written.")


class FitRow(BaseModel):
    """One iteration of a fit."""

    iteration: int
    objective: float = Field(description="Of the parameters that the fit would answer with, were it to end here.")
    seconds: float


class FitResult(BaseModel):
    parameters: dict[str, float | ResultArray] = Field(description="The value for each pointer in `learn`.")
    objective: float | None = Field(
        description="The negative log-likelihood with its penalty, or the share of the known sites that are right. "
        "Null if the time ran out before the start was judged."
    )
    stopped: Literal["converged", "seconds", "iterations", "cancelled"]
    iterations: int
    seconds: float
    trace: list[FitRow] = Field(description="Every iteration up to 1,000 rows; longer fits are thinned evenly.")
    labeling: ResultArray | None = Field(None, description="Without `examples`: each site's most probable label.")


def _kind_of_job(document: Any) -> str:
    is_fit = isinstance(document, dict) and ("learn" in document or "examples" in document)
    return "a fit" if is_fit else "a solve"


_SolveOrFit = Annotated[SolveRequest, Tag("a solve")] | Annotated[FitRequest, Tag("a fit")]
_JOB_EXAMPLES: list[Any] = [{"model": TEXTBOOK_MODEL, "solver": "dp"}, _LABELLED_CHAIN]


class JobRequest(RootModel[Annotated[_SolveOrFit, Discriminator(_kind_of_job)]]):
    """The body of `/v1/solve`, or with `learn` that of `/v1/fit`."""

    model_config = ConfigDict(json_schema_extra={"examples": _JOB_EXAMPLES})
