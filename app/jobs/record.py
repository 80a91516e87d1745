"""A job as the database holds it: a DBOS workflow, with plain JSON in its attributes and its output.

attributes    submitted (nanoseconds), fingerprint and request_id; later progress, heartbeat and cancel
output        state, finished (seconds), progress, and either result (its name in the storage) or error
"""

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from dbos import WorkflowStatus

from app.errors import Crashed, Internal
from app.jobs.child import failure
from app.schemas.jobs import State

# A job that keeps taking its whole worker down must not go round for ever.
MOST_STARTS = 5

_STATES: dict[str, State] = {"ENQUEUED": "queued", "PENDING": "running", "CANCELLED": "cancelled"}


def folder_of(job_id: str, submitted: int) -> str:
    """An idempotency key gives the same id again after a delete, but never the same folder."""
    return f"{job_id}-{submitted}"


class Record(NamedTuple):
    id: str
    state: State
    submitted: int
    progress: dict[str, Any] | None
    error: dict[str, Any] | None
    result: str | None
    attributes: dict[str, Any]
    workflow: WorkflowStatus

    @classmethod
    def of(cls, workflow: WorkflowStatus) -> Self:
        attributes, outcome = workflow.attributes or {}, workflow.output or {}
        if workflow.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
            outcome = failure(Crashed(f"The job was started {MOST_STARTS} times, and its worker was lost each time."))
        elif workflow.status == "ERROR":
            outcome = failure(Internal("The worker failed. Its log has the cause."))
        return cls(
            workflow.workflow_id,
            outcome.get("state") or _STATES[workflow.status],
            attributes["submitted"],
            outcome.get("progress") or attributes.get("progress"),
            outcome.get("error"),
            outcome.get("result"),
            attributes,
            workflow,
        )

    @property
    def folder(self) -> str:
        return folder_of(self.id, self.submitted)

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def position(self) -> tuple[int, int]:
        """The order of a listing. The database's own time is what it can sort by, but may be whole seconds."""
        return self.workflow.created_at or 0, self.submitted

    def shown(self) -> dict[str, Any]:
        """As `app.schemas.jobs.Job`."""
        recorded = (self.workflow.completed_at or self.workflow.updated_at or 0) / 1e3
        ended = (self.workflow.output or {}).get("finished", recorded)
        created = datetime.fromtimestamp(self.submitted / 1e9, UTC)
        return {
            "id": self.id,
            "state": self.state,
            "created": created,
            "finished": max(created, datetime.fromtimestamp(ended, UTC)) if self.finished else None,
            "progress": self.progress,
            "error": self.error,
        }
