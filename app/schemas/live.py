"""The bodies and results of the routes of live models."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.schemas.common import NdArray, Strict, documented_as
from app.schemas.model import Table
from app.schemas.request import Extra, StopRules
from app.schemas.result import Result, ResultArray

SiteList = Annotated[Any, documented_as(NdArray | list[int | str])]


class EvidenceChange(Strict):
    """Pins or frees sites. Of a site that is listed twice, the last entry counts."""

    sites: SiteList = Field(description="By flat index or name.")
    labels: Annotated[Any, documented_as(NdArray | list[float | str | None] | float | str | None)] = Field(
        description="One for each site, or one for all, by index or name. −1 frees a site; with continuous labels, "
        "null does."
    )


class UnaryChange(Table):
    """New rows of unary costs, in exactly one of the three scales. Evidence and one-site factors stay."""

    sites: SiteList = Field(None, description="By flat index or name. Without it, the table is that of all sites.")


class PairwiseChange(Strict):
    weight: float = Field(ge=-1e150, le=1e150, description="Of a `potts`, `linear` or `quadratic` potential.")


class ModelChanges(Strict):
    evidence: EvidenceChange | None = None
    unary: UnaryChange | None = None
    pairwise: PairwiseChange | None = None


class ChangeRequest(Strict):
    """The options are this call's alone. The solver is the one that the model was kept with."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"changes": {"evidence": {"sites": [0, 1], "labels": [1, -1]}}, "labeling": "changed"},
                {"changes": {"unary": {"sites": [2], "costs": [[0, 4]]}}},
            ]
        }
    )

    changes: ModelChanges | None = None
    stop: StopRules | None = None
    include: list[Extra] | None = Field(None, description="More to return. A solver that cannot give it refuses.")
    approximate: bool | None = Field(None, description="Lets `auto` approximate `include`.")
    labeling: Literal["whole", "changed"] = Field("whole", description="`changed` returns only the sites that moved.")
    arrays: Literal["json", "npy"] = Field("json", description="How the result's arrays are written.")


class ChangedSites(BaseModel):
    """The sites whose label differs from the one in the last labeling that this model returned."""

    sites: ResultArray = Field(description="Flat indices, in order.")
    labels: ResultArray


class LiveResult(Result):
    id: str
    revision: int = Field(description="0 when the model is kept, then 1 more with each answer. A gap shows a lost one.")
    labeling: ResultArray | None = Field(None, description='Left out with `"labeling": "changed"`.')
    changed: ChangedSites | None = Field(None, description='With `"labeling": "changed"`. Null without a labeling.')
