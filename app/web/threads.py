"""Threads for work that would block the event loop. Each kind of work has its own, so that none can stall another."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from app.errors import Busy

Value = TypeVar("Value")


class RequestThreads:
    """Runs up to `threads` requests at once and lets more wait, up to `limit` in all. Use it from the event loop."""

    def __init__(self, name: str, threads: int, limit: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=f"labelfield-{name}")
        self._limit = limit
        self._cancels: set[threading.Event] = set()

    @property
    def at_work(self) -> int:
        return len(self._cancels)

    async def run(self, work: Callable[[], Value], cancel: threading.Event) -> Value:
        """`cancel` is the event that `work` watches, which `cancel_all` sets."""
        if self.at_work >= self._limit:
            raise Busy(f"The service is at its limit of {self._limit:,} requests. Try again shortly.")
        self._cancels.add(cancel)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, work)
        finally:
            self._cancels.remove(cancel)

    def cancel_all(self) -> None:
        for cancel in self._cancels:
            cancel.set()
