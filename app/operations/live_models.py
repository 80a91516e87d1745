"""The live models of one process: whose they are, whose turn it is, and when they go."""

import asyncio
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from app import metrics
from app.errors import NotFound
from app.operations.live import LiveModel
from app.operations.memory import MemoryAccount, MemoryPool

# How often idle models are looked for. They go at most this much late, and a call never finds one that is due.
_LONGEST_SWEEP_SECONDS = 5.0


@dataclass(slots=True)
class _Entry:
    live: LiveModel
    owner: str
    last_used: float
    held: int  # bytes of the pool; 0 during a call, whose account then has them
    callers: int = 0  # at work or waiting for their turn
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class LiveModels:
    """A cache: a model without callers goes when it has been idle too long, or when other work needs its memory."""

    def __init__(self, pool: MemoryPool, idle_seconds: float) -> None:
        self._pool, self._idle_seconds = pool, idle_seconds
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # the least recently used first
        self._lock = threading.Lock()
        pool.make_room = self._make_room

    def start(self) -> None:
        """Call it on the event loop."""
        metrics.LIVE_MODELS.set_function(lambda: len(self._entries))
        metrics.LIVE_BYTES.set_function(self._total_size)
        for reason in ("idle", "memory"):
            metrics.LIVE_DROPPED.labels(reason)
        self._sweep()

    def add(self, live: LiveModel, owner: str, account: MemoryAccount) -> str:
        """Takes the model's memory over from the account of the call that made it. Returns its id."""
        account.reserve(max(0, live.size - account.reserved), "the live model")
        account.reserved -= live.size
        model_id = secrets.token_hex(16)
        with self._lock:
            self._entries[model_id] = _Entry(live, owner, time.monotonic(), live.size)
        return model_id

    @asynccontextmanager
    async def turn(self, model_id: str, owner: str, account: MemoryAccount) -> AsyncIterator[LiveModel]:
        """Waits for the calls that came before. Meanwhile the account has the model's memory as its own."""
        with self._lock:
            self._drop_idle()
            entry = self._find(model_id, owner)
            entry.callers += 1
        try:
            async with entry.turn:
                with self._lock:
                    self._find(model_id, owner)
                    account.reserved += entry.held
                    entry.held = 0
                try:
                    yield entry.live
                finally:
                    self._end_turn(model_id, entry, account)
        finally:
            with self._lock:
                entry.callers -= 1

    def remove(self, model_id: str, owner: str) -> None:
        """A call that is at work on the model finishes. Those that wait for their turn do not find it."""
        with self._lock:
            self._find(model_id, owner)
            self._drop(model_id)

    def _end_turn(self, model_id: str, entry: _Entry, account: MemoryAccount) -> None:
        size = entry.live.size
        if size > account.reserved and self._pool.take(size - account.reserved):
            account.reserved = size
        with self._lock:
            if model_id not in self._entries:
                return
            if size > account.reserved:
                self._drop(model_id, "memory")
                return
            account.reserved -= size
            entry.held, entry.last_used = size, time.monotonic()
            self._entries.move_to_end(model_id)

    def _find(self, model_id: str, owner: str) -> _Entry:
        entry = self._entries.get(model_id)
        if entry is None or entry.owner != owner:
            raise NotFound(
                "There is no such live model. It may have been idle too long, have made room for other work, or be "
                "on another replica. Send it again to POST /v1/models."
            )
        return entry

    def _drop(self, model_id: str, reason: str | None = None) -> None:
        entry = self._entries.pop(model_id)
        self._pool.give(entry.held)
        entry.held = 0
        if reason:
            metrics.LIVE_DROPPED.labels(reason).inc()

    def _make_room(self, size: int) -> bool:
        """Drops the least recently used models that add up to `size` bytes, or none if all together do not."""
        with self._lock:
            chosen, freed = [], 0
            for model_id, entry in self._entries.items():
                if freed >= size:
                    break
                if not entry.callers:
                    chosen.append(model_id)
                    freed += entry.held
            if freed < size:
                return False
            for model_id in chosen:
                self._drop(model_id, "memory")
            return True

    def _drop_idle(self) -> None:
        due, last_allowed = [], time.monotonic() - self._idle_seconds
        for model_id, entry in self._entries.items():
            if entry.last_used > last_allowed:
                break
            if not entry.callers:
                due.append(model_id)
        for model_id in due:
            self._drop(model_id, "idle")

    def _sweep(self) -> None:
        with self._lock:
            self._drop_idle()
        asyncio.get_running_loop().call_later(min(self._idle_seconds, _LONGEST_SWEEP_SECONDS), self._sweep)

    def _total_size(self) -> int:
        with self._lock:
            return sum(entry.live.size for entry in self._entries.values())
