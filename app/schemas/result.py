"""What the routes answer. These classes document the API; for speed, results are written without them."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from app.schemas.common import Lists, Npy, Real
from app.schemas.model import ModelSpec
from app.schemas.problem import Problem
from app.schemas.request import Extra

ResultArray = TypeAliasType("ResultArray", Lists | Npy)
Status = Literal["optimal", "feasible", "infeasible", "unknown"]


class TraceRow(BaseModel):
    """One iteration. Iterations that ran in one compiled step share its `seconds`."""

    iteration: int
    energy: Real = Field(description="While sites are uncommitted: of the committed sites and their cliques.")
    seconds: float
    method: str | None = Field(None, description="Under `auto`: the method at work.")
    lower_bound: Real | None = None
    changed: int | None = Field(None, description="Sites that moved.")
    uncommitted: int | None = None
    temperature: float | None = None
    site: int | None = Field(None, description="HCF: the site that moved.")
    label: int | None = Field(None, description="HCF: the label it took.")
    stability: Real | None = Field(None, description="HCF: its stability before the move.")


class Messages(BaseModel):
    """For each edge, the vector that it sends to each of its two sites. Grid edges come axis by axis, row by row."""

    to_first: ResultArray
    to_second: ResultArray


class BestLabelings(BaseModel):
    """Distinct labelings in order of energy. Where too few are allowed, the rest have energy "inf" and labels −1."""

    labelings: ResultArray = Field(description="k × sites")
    energies: ResultArray = Field(description="k, or k × members with `stacked` or `lengths`.")


class Result(BaseModel):
    solver: str
    status: Status = Field(
        description="`optimal` and `infeasible` are proved. `unknown`: no allowed labeling was found."
    )
    statuses: list[Status] | None = Field(None, description="With `stacked` or `lengths`: each member's status.")
    reason: str | None = Field(
        None, description="With `infeasible`: the site that allows no label, where one alone does."
    )
    stopped: Literal["converged", "seconds", "iterations", "gap", "energy", "memory", "cancelled"]
    labeling: ResultArray | None = Field(description="Label indices shaped like the sites, or continuous values.")
    assignment: dict[str, str | int | float] | None = Field(None, description="When sites are named: each one's label.")
    energy: Real | None = Field(
        description='Of the labeling, recomputed in float64 from the costs as they were sent. "inf" if a member is '
        "forbidden."
    )
    energies: ResultArray | None = Field(None, description="With `stacked` or `lengths`: each member's energy.")
    lower_bound: Real | None = Field(description="A proved bound on the optimum.")
    iterations: int
    seconds: float
    trace: list[TraceRow] = Field(description="Every iteration up to 1,000 rows; longer runs are thinned evenly.")
    min_marginals: ResultArray | None = Field(None, description="The lowest energy with each site at each label.")
    marginals: ResultArray | None = None
    log_partition: Real | None = Field(None, description="ln Z")
    log_partitions: ResultArray | None = Field(None, description="With `stacked` or `lengths`: each member's ln Z.")
    best: BestLabelings | None = None
    samples: ResultArray | None = Field(None, description="count × sites, drawn from P(x).")
    approximate: bool | None = Field(None, description="True when the marginals, ln Z or samples are not exact.")
    messages: Messages | None = None
    reparameterization: ModelSpec | None = Field(None, description="A model with the same energy on every labeling.")


class FailedItem(BaseModel):
    error: Problem


class BatchResult(BaseModel):
    results: list[Result | FailedItem] = Field(description="In the order of the items.")


class EnergyResult(BaseModel):
    energy: Real
    energies: ResultArray | None = Field(None, description="With `stacked` or `lengths`: each member's energy.")


class SolverFit(BaseModel):
    name: str
    applies: bool
    reason: str | None = Field(description="Why it does not apply.")
    memory: int | None = Field(description="Estimated bytes that the solver needs at its start, beside the model's.")


class Inspection(BaseModel):
    sites: int
    shape: list[int]
    labels: int | Literal["continuous"] = Field(description="The most that a site has.")
    edges: int = Field(description="Two-site factors count as edges.")
    factors: int = Field(description="Of three or more sites.")
    pinned: int = Field(description="Sites with evidence or outside the mask.")
    graph: Literal["chain", "grid", "edges"]
    forest: bool
    integer_costs: bool
    forbids_combinations: bool = Field(description="Whether an edge or factor has an infinite cost.")
    memory: int = Field(description="Estimated bytes for the request and its model.")
    solvers: list[SolverFit]


class SolverEntry(BaseModel):
    name: str
    summary: str
    guarantee: str
    takes: list[str] = Field(description="The kinds of term that it takes. A model with any other is refused.")
    requires: list[str] = Field(description="Further conditions on the model.")
    options: dict[str, dict[str, Any]] = Field(description="The JSON schema of each option.")
    provides: list[Extra | Literal["best", "samples", "maximize"]] = Field(
        description="What it can `include`, and which of the other questions it answers."
    )
    takes_initial: bool


class Catalogue(BaseModel):
    solvers: list[SolverEntry]


class Health(BaseModel):
    status: str
