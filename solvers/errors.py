"""Why a request cannot be answered. Each message names the cause and, where there is one, the cure."""

from collections.abc import Callable


class Refusal(Exception):
    def __init__(self, detail: str, pointer: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.pointer = pointer  # a JSON pointer to the input at fault


class Invalid(Refusal):
    """The input is wrong."""


class WrongShape(Invalid):
    """An array that should be shaped like the sites is not."""


class Unsupported(Refusal):
    """The input is right, but this solver cannot take it."""


class TooLarge(Refusal):
    """The work is past a limit."""


# Called with a number of bytes and what they are for, before they are allocated. Raises to refuse them.
Reserve = Callable[[int, str], None]


def unlimited(size: int, purpose: str) -> None:
    """The `Reserve` that grants everything."""


def quoted(text: object) -> str:
    """A user's value, short enough for a message."""
    shown = repr(text[:60] if isinstance(text, str) else text)
    return shown if len(shown) <= 60 else shown[:57] + "..."
