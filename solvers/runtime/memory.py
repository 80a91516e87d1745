"""Counting the memory that one piece of work is about to take, so that it can be refused beforehand."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Memory:
    """An account of estimated bytes. This one grants everything; the service's subclasses refuse past a limit."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.limit, self.reserved = limit, 0

    @property
    def available(self) -> int:
        """What could still be reserved if no other work held memory, so a choice made by it does not depend on load."""
        return self.limit - self.reserved

    def check(self, size: int, purpose: str) -> None:
        """Raises `TooLarge` if `size` more bytes could never be reserved. Reserves nothing."""

    def reserve(self, size: int, purpose: str) -> None:
        """Counts `size` bytes until the enclosing scope ends, or raises a `Refusal` that names `purpose`."""
        self.reserved += size

    def release_to(self, reserved: int) -> None:
        """Gives back all that was reserved since `self.reserved` had this value."""
        self.reserved = reserved

    def scope(self) -> "_Scope":
        """For `with`: gives back at its end whatever was reserved inside it."""
        return _Scope(self)

    @contextmanager
    def holding(self, size: int, purpose: str) -> Iterator[None]:
        """Reserves for something short-lived. Other reservations made meanwhile stay."""
        self.reserve(size, purpose)
        try:
            yield
        finally:
            self.release_to(max(0, self.reserved - size))


class _Scope:
    """A class, as a generator with `contextmanager` takes several times as long, and every request opens two."""

    __slots__ = ("_before", "_memory")

    def __init__(self, memory: Memory) -> None:
        self._memory, self._before = memory, memory.reserved

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        if self._memory.reserved > self._before:
            self._memory.release_to(self._before)
