"""The kind of route that takes a model: reads JSON or multipart, and keeps the work off the event loop.

Its endpoint is a plain function of the validated body and a `Call`. FastAPI sees those parameters for the schema, but
the body never passes through its parser, which is too slow for large arrays and echoes them in its errors.
"""

import asyncio
import gc
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import Depends, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from app.errors import Busy
from app.operations.call import Call
from app.operations.memory import MemoryAccount, PooledAccount
from app.schemas.common import validated
from app.translation.payload import Payload, parse_document
from app.translation.results import dumps
from app.web.body import read_payload
from app.web.problems import refusal_response
from app.web.service import Service
from solvers.errors import Refusal

# A request within these is tried on the event loop first: handing it to a thread would take longer than solving it.
_INLINE_BODY = 4096
_INLINE_MEMORY = 256 << 10
_INLINE_SECONDS = 0.001
_RESPONSE_CHUNK = 1 << 20
_MUCH_MEMORY = 8 << 20

_workers = ThreadPoolExecutor(64, thread_name_prefix="labelfield-request")

# Keeps FastAPI from reading the parameter as part of the request. `DocumentRoute` supplies it.
CurrentCall = Annotated[Call, Depends(lambda: None)]


def json_response(document: Any, status: int = 200) -> Response:
    return Response(dumps(document), status, media_type="application/json")


class _NeedsThread(Exception):
    """An inline attempt proved too large or too slow. Solving has no side effects, so it simply starts again."""


class _InlineAccount(MemoryAccount):
    """Shows the real limit, so that a solver chooses here as it would on a thread."""

    def reserve(self, size: int, purpose: str) -> None:
        self.reserved += size
        if self.reserved > _INLINE_MEMORY or self.reserved > self.limit:
            raise _NeedsThread


class DocumentRoute(APIRoute):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._schema = self.endpoint.__annotations__["body"]
        self.app = self._serve

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        memory = PooledAccount(scope["state"]["service"].memory)
        try:
            response = await self._read_and_respond(scope, receive, memory)
            # A caller who reads slowly keeps only the response.
            if (taken := memory.reserved) > _MUCH_MEMORY:
                memory.release_to(min(taken, len(response.body)))
            await _send(response, send)
            if taken > _MUCH_MEMORY:
                # Collections are rare here, and a reference cycle must not keep arrays that no longer count.
                gc.collect(1)
        finally:
            memory.release_to(0)

    async def _read_and_respond(self, scope: Scope, receive: Receive, memory: MemoryAccount) -> Response:
        service: Service = scope["state"]["service"]
        try:
            payload = await read_payload(scope["state"]["headers"], receive, service.settings, memory.reserve)
            if not service.ready:
                await service.until_ready()
            return await self.respond(Call(payload, service.settings, memory), scope, receive)
        except Refusal as refusal:
            return _refused(refusal)

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> Response:
        if call.payload.size <= _INLINE_BODY:
            try:
                # The endpoint may drop the parts, which a second attempt needs.
                payload = Payload(call.payload.json, dict(call.payload.parts))
                account = _InlineAccount(call.memory.limit)
                return self.work(Call(payload, call.settings, account, _inline_clock()))
            except _NeedsThread:
                pass
        return await in_thread(self.work, call, scope["state"]["service"], receive)

    def work(self, call: Call, *more: Any) -> Response:
        try:
            body = validated(
                self._schema, parse_document(call.payload, call.memory.reserve, call.settings.max_json_depth)
            )
            response: Response = self.endpoint(body, call, *more)
        except Refusal as refusal:
            return _refused(refusal)
        except MemoryError:
            return _refused(Busy("The machine is out of memory. Try again shortly."))
        return response


def _refused(refusal: Refusal) -> Response:
    # An exception that is part of a reference cycle would keep the request's arrays until the next collection.
    traceback.clear_frames(refusal.__traceback__)
    return refusal_response(refusal)


async def _send(response: Response, send: Send) -> None:
    """In pieces, so that the server waits for the caller instead of buffering all of it."""
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    body = response.body
    for start in range(0, len(body), _RESPONSE_CHUNK):
        end = start + _RESPONSE_CHUNK
        await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})


def _inline_clock() -> Callable[[], bool]:
    deadline = time.perf_counter() + _INLINE_SECONDS

    def cancelled() -> bool:
        if time.perf_counter() > deadline:
            raise _NeedsThread
        return False

    return cancelled


async def in_thread(work: Callable[[Call], Response], call: Call, service: Service, receive: Receive) -> Response:
    """Cancels the call if its caller disconnects. With the body read, that is the only message that can arrive."""
    if len(service.solving) >= service.settings.max_requests:
        raise Busy(f"The service is at its limit of {service.settings.max_requests:,} requests. Try again shortly.")
    cancel = threading.Event()
    call.cancelled, call.memory.may_wait = cancel.is_set, True
    listener = asyncio.ensure_future(receive())
    listener.add_done_callback(lambda _: cancel.set())
    service.solving.add(cancel)
    try:
        return await asyncio.get_running_loop().run_in_executor(_workers, work, call)
    finally:
        service.solving.remove(cancel)
        listener.cancel()
