"""One request at work: its payload, its memory, and whether its caller still wants the answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

from app.operations.memory import MemoryAccount
from app.schemas.live import ChangeRequest
from app.schemas.request import SolveOptions, StopRules
from app.settings import Settings
from app.translation.payload import Payload
from solvers.errors import TooLarge


@dataclass(slots=True)
class Call:
    payload: Payload
    settings: Settings
    memory: MemoryAccount
    cancelled: Callable[[], bool] = field(default=lambda: False)


def limit_time(request: SolveOptions | ChangeRequest, default: float, limit: float) -> None:
    """Refuses a request for more time than `limit`, and holds one that names no time to it."""
    seconds = request.stop.seconds if request.stop else None
    if seconds is None and limit < default:
        request.stop = (request.stop or StopRules.model_construct()).model_copy(update={"seconds": limit})
    elif seconds is not None and seconds > limit:
        raise TooLarge(f"The time limit here is {limit:g} seconds. Ask for no more than that.", "/stop/seconds")
