"""The kind of route that takes a model: reads JSON or multipart, and keeps the work off the event loop.

Its endpoint is a plain function of the validated body and a `Call`. FastAPI sees those parameters for the schema, but
the body never passes through its parser, which is too slow for large arrays and echoes them in its errors: the gateway
calls the route's `serve` itself.
"""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, get_type_hints

from fastapi import Depends, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from app.errors import Busy
from app.operations.call import Call
from app.operations.memory import MemoryAccount, PooledAccount
from app.schemas.common import validated
from app.translation.payload import Payload, parse_document
from app.translation.results import dumps
from app.web.body import LEAST_PROGRESS, read_payload
from app.web.problems import refusal_response
from app.web.service import Service
from app.web.threads import RequestThreads
from solvers.errors import Refusal
from solvers.runtime.compiler import KernelNotReady

# A request within these is tried on the event loop first: handing it to a thread would take longer than solving it.
# Larger ones would spare more requests that hand-over, but hold up all others for longer.
_INLINE_BODY = 4096
_INLINE_MEMORY = 256 << 10
_INLINE_SECONDS = 0.001
# Larger pieces of a response cost fewer system calls, but each is copied and buffered outside the memory limit.
_RESPONSE_PIECE = 1 << 20
# How often a request looks for the kernel that it waits for. Each look reads the cache, on the event loop.
_KERNEL_POLL_SECONDS = 0.05

# Keeps FastAPI from reading the parameter as part of the request. `DocumentRoute` supplies it.
CurrentCall = Annotated[Call, Depends(lambda: None)]


def json_response(document: Any, status: int = 200) -> Response:
    return Response(dumps(document), status, media_type="application/json")


class _NeedsThread(BaseException):
    """An inline attempt proved too large or too slow. Solving has no side effects, so it simply starts again.

    It is no `Exception`, so that code which turns faults into answers lets it through.
    """


class _InlineAccount(MemoryAccount):
    """Shows the real limit, so that a solver chooses here as it would on a thread."""

    def reserve(self, size: int, purpose: str) -> None:
        self.reserved += size
        if self.reserved > _INLINE_MEMORY or self.reserved > self.limit:
            raise _NeedsThread


class DocumentRoute(APIRoute):
    """Its endpoint's parameter `body` is annotated with the request's schema."""

    # A route with side effects sets this to False. It then runs once only: on a thread, with every kernel loaded.
    may_start_again = True

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        self._schema = get_type_hints(endpoint)["body"]

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        service: Service = scope["state"]["service"]
        memory = PooledAccount(service.memory)
        try:
            response = await self._read_and_respond(scope, receive, memory)
            if len(response.body) <= LEAST_PROGRESS:
                await response(scope, receive, send)
            else:
                # A caller who reads slowly keeps only the response, and only while it makes progress.
                memory.release_to(min(memory.reserved, len(response.body)))
                await _send_in_pieces(response, send, service.settings.upload_timeout)
        finally:
            memory.release_to(0)

    async def _read_and_respond(self, scope: Scope, receive: Receive, memory: MemoryAccount) -> Response:
        service: Service = scope["state"]["service"]
        try:
            payload = await read_payload(scope["state"]["headers"], receive, service.settings, memory)
            call = Call(payload, service.settings, memory)
            if not service.ready:
                if self.may_start_again:
                    return await self._respond_while_compiling(call, service, receive)
                await service.until_ready()
            return await self.respond(call, scope, receive)
        except Refusal as refusal:
            return _refused(refusal)

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> Response:
        if self.may_start_again and call.payload.size <= _INLINE_BODY:
            account = _InlineAccount(call.memory.limit)
            try:
                return self.work(Call(_with_own_parts(call.payload), call.settings, account, _inline_clock()))
            except _NeedsThread:
                pass
        return await in_thread(self.work, call, scope["state"]["service"].solves, receive)

    async def _respond_while_compiling(self, call: Call, service: Service, receive: Receive) -> Response:
        """Waits only for the kernels that this request needs: it starts again after each one that it finds missing."""
        for_the_body = call.memory.reserved
        while True:
            attempt = Call(_with_own_parts(call.payload), call.settings, call.memory)
            try:
                return await in_thread(self.work, attempt, service.solves, receive)
            except KernelNotReady as missing:
                traceback.clear_frames(missing.__traceback__)
                call.memory.release_to(for_the_body)
                while not missing.is_over:
                    if service.stopping:
                        raise Busy("The service is stopping.") from None
                    await asyncio.sleep(_KERNEL_POLL_SECONDS)

    def work(self, call: Call, *more: Any) -> Response:
        """Parses and checks the body, and calls the endpoint with it, the call and `more`."""
        try:
            body = self._validated_body(call)
            response: Response = self.endpoint(body, call, *more)
        except Refusal as refusal:
            return _refused(refusal)
        except MemoryError:
            return _refused(Busy("The machine is out of memory. Try again shortly."))
        return response

    def _validated_body(self, call: Call) -> Any:
        document = parse_document(call.payload, call.memory.reserve, call.settings.max_json_depth)
        return validated(self._schema, document)


def _with_own_parts(payload: Payload) -> Payload:
    """The endpoint may drop the parts, which another attempt needs."""
    return Payload(payload.json, dict(payload.parts))


def _refused(refusal: Refusal) -> Response:
    # An exception that is part of a reference cycle would keep the request's arrays until the next collection.
    traceback.clear_frames(refusal.__traceback__)
    return refusal_response(refusal)


async def _send_in_pieces(response: Response, send: Send, timeout: float) -> None:
    """The server then waits for the caller, instead of buffering it all. It hangs up on an unfinished response."""
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    body = response.body
    with suppress(TimeoutError):
        for start in range(0, len(body), _RESPONSE_PIECE):
            end = start + _RESPONSE_PIECE
            async with asyncio.timeout(timeout * _RESPONSE_PIECE / LEAST_PROGRESS):
                await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})


def _inline_clock() -> Callable[[], bool]:
    deadline = time.perf_counter() + _INLINE_SECONDS

    def cancelled() -> bool:
        if time.perf_counter() > deadline:
            raise _NeedsThread
        return False

    return cancelled


async def in_thread(
    work: Callable[[Call], Response], call: Call, threads: RequestThreads, receive: Receive
) -> Response:
    """Cancels the call if its caller disconnects. With the body read, that is the only message that can arrive."""
    cancel = threading.Event()
    call.cancelled, call.memory.may_wait = cancel.is_set, True
    listener = asyncio.ensure_future(receive())
    listener.add_done_callback(lambda _: cancel.set())
    try:
        return await threads.run(lambda: work(call), cancel)
    finally:
        listener.cancel()
