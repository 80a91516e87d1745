"""The memory limit: one pool for the process, and an account for each request."""

import threading
import time
from collections.abc import Callable

from pydantic import ByteSize

from app.errors import Busy
from solvers.errors import TooLarge
from solvers.runtime.memory import Memory

# How long a request may wait for memory that others hold. Longer rides out more bursts, but delays the 503.
_PATIENCE_SECONDS = 2.0


class MemoryAccount(Memory):
    """Adds up what a request is estimated to take, and refuses it before it passes the limit."""

    may_wait = False  # for memory that others hold: never on the event loop

    def check(self, size: int, purpose: str) -> None:
        if self.reserved + size > self.limit:
            needed, limit = ByteSize(self.reserved + size).human_readable(), ByteSize(self.limit).human_readable()
            raise TooLarge(f"With {purpose}, this request needs about {needed} of memory, and the limit is {limit}.")

    def reserve(self, size: int, purpose: str) -> None:
        self.check(size, purpose)
        self.reserved += size


class MemoryPool:
    """The memory that all requests, jobs and live models of one process share."""

    def __init__(self, limit: int) -> None:
        self.limit, self.taken, self._lock = limit, 0, threading.Lock()
        self._waiting = threading.Lock()
        # Asks whoever holds memory as a cache to give back this many bytes, and says whether it did.
        self.make_room: Callable[[int], bool] = lambda size: False

    def take(self, size: int) -> bool:
        while True:
            with self._lock:
                missing = self.taken + size - self.limit
                if missing <= 0:
                    self.taken += size
                    return True
            if not self.make_room(missing):
                return False

    def take_soon(self, size: int) -> bool:
        """One caller at a time may wait. Otherwise requests that each hold a part could all be refused together."""
        if not self._waiting.acquire(blocking=False):
            return False
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (taken := self.take(size)) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._waiting.release()
        return taken

    def give(self, size: int) -> None:
        with self._lock:
            self.taken -= size


class PooledAccount(MemoryAccount):
    """Draws on a pool. What could never fit is `TooLarge`; what fits once others are done is `Busy`."""

    def __init__(self, pool: MemoryPool) -> None:
        super().__init__(pool.limit)
        self._pool = pool

    def reserve(self, size: int, purpose: str) -> None:
        self.check(size, purpose)
        if not (self._pool.take(size) or (self.may_wait and self._pool.take_soon(size))):
            raise Busy(f"Other work holds the memory that {purpose} needs. Try again shortly.")
        self.reserved += size

    def release_to(self, reserved: int) -> None:
        self._pool.give(self.reserved - reserved)
        self.reserved = reserved
