"""Where a command's requests are answered: in this process, or by a service."""

from collections.abc import Callable
from typing import Any, Protocol

from app.cli.request_file import Request

Document = dict[str, Any]


class Engine(Protocol):
    """Answers are the API's JSON, parsed. A refusal raises `Failure`."""

    def inspect(self, request: Request) -> Document: ...

    def solve(self, request: Request, watch: Callable[[Document], None], cancelled: Callable[[], bool]) -> Document: ...


def engine_for(url: str | None, timed: bool = False) -> Engine:
    """Each imports much that the other can do without. `timed` says that the solves' times will be compared."""
    if url:
        from app.cli.remote import Remote

        return Remote(url)
    from app.cli.local import Local

    return Local(timed)
