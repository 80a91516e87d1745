"""A model as it is sent."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from app.schemas.common import AnyArray, AnyMatrix, NdArray, Part, Real, Strict, documented_as
from app.schemas.dense import DenseKernels

Count = Annotated[int, Field(ge=1, le=2**62)]
Names = Annotated[list[str], Field(min_length=1, fail_fast=True)]
# Within these limits a square and its inverse stay far from overflowing.
SMALLEST_SIGMA, LARGEST_SIGMA = 1e-50, 1e50
Positive = Annotated[float, Field(ge=SMALLEST_SIGMA, le=LARGEST_SIGMA)]


class Table(Strict):
    """Exactly one of the three scales."""

    costs: AnyArray = Field(None, description='Costs, which are minimised. "inf" forbids.')
    probs: AnyArray = Field(None, description="Probabilities, which need not sum to 1: cost = −ln p. 0 forbids.")
    logits: AnyArray = Field(None, description='Scores: cost = −logit. "-inf" forbids.')


class Unary(Table):
    """Each site's cost for each label: a table shaped sites × labels, observed data, a rough labeling, or features."""

    label_axis: int | None = Field(
        None, description="The axis of the labels, such as 0 for channels first. Default −1."
    )
    binary: bool | None = Field(
        None,
        description="The table holds label 1's value only, as a sigmoid does: p stands for (1 − p, p), z for (0, z).",
    )
    observed: AnyArray = Field(
        None, description="A number or colour per site: cost = weight · ‖observed − value‖² / 2σ²."
    )
    values: AnyArray = Field(
        None, description="With `observed`: a number or colour per label, unless they are continuous."
    )
    sigma: Annotated[Any, documented_as(Positive | NdArray | None)] = Field(
        None,
        description="With `observed`: the noise's standard deviation, default 1. One per label adds weight · d ln σ.",
    )
    weights: AnyArray = Field(None, description="With `observed`: a weight per site, 0 for a hole.")
    labeling: AnyArray = Field(None, description="A rough labeling, −1 where it is unknown. It needs `labels`.")
    confidence: float | None = Field(
        None, gt=0, le=1, description="With `labeling`: the given label's probability. The others share the rest."
    )
    features: AnyMatrix = Field(None, description="Sites × features: logits = features times `coefficients`.")
    coefficients: AnyArray = Field(None, description="With `features`: features × labels.")


class Chain(Strict):
    """Each site is joined to the next."""

    type: Literal["chain"]
    lengths: AnyArray = Field(
        None, description="Of several sequences: padded to one length if `stacked`, and otherwise one after another."
    )
    weights: AnyArray = Field(None, description="One per edge.")


class Edges(Strict):
    """Any graph. Repeated edges add up."""

    type: Literal["edges"]
    edges: Annotated[Any, documented_as(NdArray | list[list[int | str]])] = Field(
        description="Edges × 2 sites, by index or name. A table's rows belong to the first."
    )
    weights: AnyArray = Field(None, description="One per edge.")


class Adjacency(Strict):
    """Each pair of sites is one edge, weighted by whichever of its two entries is larger in size."""

    type: Literal["adjacency"]
    matrix: AnyMatrix = Field(description="Sites × sites, dense or sparse. The diagonal is ignored.")


class Contrast(Strict):
    """Multiplies each edge's weight by exp(−‖difference of the image‖² / 2σ²)."""

    image: AnyArray = Field(description="Shaped like the grid, with an optional last (or first) axis of channels.")
    sigma: Positive


class Grid(Strict):
    """A grid of 2 or 3 axes, shaped by `unary`, with its sites numbered row by row."""

    type: Literal["grid"]
    weights: list[AnyArray] | None = Field(None, description="One array per axis, that axis one shorter.")
    connectivity: Literal[4, 8, 6, 26] | None = Field(None, description="Neighbours of a site. Default 4 or 6.")
    mask: AnyArray = Field(None, description="False or 0 leaves a site out: it gets label −1 and adds no cost.")
    spacing: list[Positive] | None = Field(None, description="Per axis. An edge's weight is divided by its length.")
    contrast: Contrast | None = None


GraphSpec = Chain | Edges | Adjacency | Grid


class Potts(Strict):
    """weight · [a ≠ b]"""

    type: Literal["potts"]
    weight: float = Field(1.0, ge=-1e150, le=1e150)


class Distance(Strict):
    """`linear`: weight · min(|a − b|, cap). `quadratic`: weight · min((a − b)², cap)."""

    type: Literal["linear", "quadratic"]
    weight: float = Field(1.0, ge=-1e150, le=1e150)
    cap: float | None = Field(None, ge=0, allow_inf_nan=True)


class PairwiseTable(Table):
    """One labels × labels table for all edges, or one table per edge."""

    type: Literal["table"]


class Factor(Strict):
    """A clique of any order, with one table axis per listed site. Give exactly one of the three scales."""

    sites: list[int | str] = Field(description="By index or name.", fail_fast=True)
    costs: Annotated[Any, documented_as(NdArray | Real)] = None
    probs: Annotated[Any, documented_as(NdArray | Real)] = None
    logits: Annotated[Any, documented_as(NdArray | Real)] = None


class ModelSpec(Strict):
    """A Markov random field: sites, labels and costs, or a UAI file."""

    sites: Count | Names | None = Field(None, description="A count or a list of names. `unary` may give the count.")
    labels: (
        Count
        | Literal["continuous"]
        | Names
        | Annotated[list[Count | Names], Field(min_length=1, fail_fast=True)]
        | None
    ) = Field(
        None,
        description="A count, a list of names, one of these per site, or `continuous`. `unary` may give the count.",
        union_mode="left_to_right",
    )
    stacked: bool | None = Field(
        None, description="Whether the first axis of every per-site array lists independent models, such as pictures."
    )
    unary: Unary | None = None
    graph: Annotated[GraphSpec, Field(discriminator="type")] | None = None
    pairwise: Annotated[Potts | Distance | PairwiseTable, Field(discriminator="type")] | None = Field(
        None, description="The potential on every edge, times the edge's weight. a and b are label indices."
    )
    factors: Annotated[list[Factor], Field(fail_fast=True)] | None = None
    dense: DenseKernels | None = Field(None, description="Kernels that each join every pair of sites: a dense CRF.")
    label_costs: AnyArray = Field(None, description="One cost ≥ 0 per label, paid once if any site takes it.")
    evidence: Annotated[Any, documented_as(dict[str, int | float | str] | NdArray | str | None)] = Field(
        None,
        description="Pinned sites, whose costs stay in the energy: {site: label}, or an array shaped like the sites "
        "with −1 where they are free. With `uai`: an evidence file.",
    )
    uai: str | Part | None = Field(None, description="A UAI file. A part may be packed with gzip or xz.")
    scale: Literal["probs", "logits", "costs"] | None = Field(
        None, description="Of a UAI file's tables. Default `probs`."
    )

    @field_validator("labels", mode="before")
    @classmethod
    def _numbers_are_counts(cls, labels: Any) -> Any:
        if isinstance(labels, list) and any(isinstance(count, int | float) and count < 1 for count in labels):
            raise ValueError('A list of numbers gives each site\'s count of labels. Names are strings, such as "0"')
        return labels
