"""What the job routes answer."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.schemas.fit import FitRow
from app.schemas.problem import Problem
from app.schemas.result import TraceRow

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Job(BaseModel):
    id: str
    state: State
    created: datetime
    finished: datetime | None = Field(description="The job and its result are removed a retention period after this.")
    progress: TraceRow | FitRow | None = Field(description="The latest trace row.")
    error: Problem | None = Field(description="Why the job failed.")


class JobList(BaseModel):
    jobs: list[Job] = Field(description="Newest first.")
    next: str | None = Field(description="The `cursor` of the next page, if there is one.")
