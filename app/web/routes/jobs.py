"""The routes of jobs."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.types import Receive, Scope

from app.errors import Busy, Conflict, Malformed, NoResult, NotFinished, NotFound
from app.operations.call import Call
from app.operations.jobs import check_job
from app.schemas.fit import FitResult, JobRequest
from app.schemas.jobs import Job, JobList
from app.schemas.result import Result
from app.translation.results import dumps
from app.web.problems import documented
from app.web.routes.document import CurrentCall, DocumentRoute, in_thread, json_response
from app.web.service import Service
from solvers.errors import Invalid, TooLarge, Unsupported

if TYPE_CHECKING:
    from app.jobs.record import Record

Value = TypeVar("Value")

# How long a cancel waits for the job to stop, which spares most callers a second request.
_CANCEL_WAIT_SECONDS = 3.0
# Well within the 60 seconds of silence after which proxies commonly close a stream.
_KEEP_ALIVE_SECONDS = 15.0
# The pause between two looks at a job grows, so a short job is seen to end at once and a long one costs few queries.
_FIRST_POLL_SECONDS, _POLL_GROWTH_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.002, 0.2
# A result up to this size is read before the response begins, which is quicker. A larger one is streamed.
_WHOLE_RESULT = 1 << 20

# Not FastAPI's threads: a database or a storage that hangs must not take `/metrics` and the playground with it.
_ledger_threads = ThreadPoolExecutor(32, thread_name_prefix="labelfield-ledger")

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], responses=documented(Invalid, Busy))


async def _off_loop(function: Callable[..., Value], *arguments: Any) -> Value:
    return await asyncio.get_running_loop().run_in_executor(_ledger_threads, function, *arguments)


class Caller(NamedTuple):
    """Who asks, and what of the request's headers the routes need."""

    service: Service
    owner: str
    request_id: str
    idempotency_key: bytes | None
    path_prefix: str

    async def job(self, job_id: str) -> "Record":
        return await _off_loop(self.service.ledger.get, job_id, self.owner)


async def _caller(request: Request) -> Caller:
    state = request.scope["state"]
    await state["service"].until_jobs_tried()
    key = state["headers"].get(b"idempotency-key")
    return Caller(state["service"], state["owner"], state["request_id"].decode(), key, request.scope["root_path"])


CurrentCaller = Annotated[Caller, Depends(_caller)]
JobId = Annotated[str, Path(description="As the submission returned it.")]


class _SubmissionRoute(DocumentRoute):
    may_start_again = False

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> Response:
        """On threads of its own, as it waits for the storage and the database."""
        caller = await _caller(Request(scope))
        return await in_thread(lambda call: self.work(call, caller), call, caller.service.submissions, receive)


def submit_job(body: JobRequest, call: CurrentCall, caller: CurrentCaller) -> Response:
    """Checks a solve or a fit as its own route would, and queues it. From the 202 on, the job outlasts any crash."""
    ledger = caller.service.ledger
    check_job(body, call)
    job = ledger.submit(call.payload, caller.owner, caller.idempotency_key, caller.request_id)
    response = json_response(job.shown(), 202)
    response.headers["Location"] = f"{caller.path_prefix}{router.prefix}/{job.id}"
    return response


_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "Sending the same request with the same key again returns the first job, for as long as it is kept.",
}
_LOCATION = {"Location": {"description": "The job's path.", "schema": {"type": "string"}}}
router.add_api_route(
    "",
    submit_job,
    methods=["POST"],
    status_code=202,
    response_model=Job,
    responses={202: {"headers": _LOCATION}} | documented(Malformed, Conflict, TooLarge, Invalid, Unsupported),
    openapi_extra={"parameters": [_IDEMPOTENCY_KEY]},
    route_class_override=_SubmissionRoute,
)


@router.get("", response_model=JobList)
async def list_jobs(
    caller: CurrentCaller,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: Annotated[str, Query(pattern="^([0-9]{1,13}-[0-9]{1,20})?$", description="A page's `next`.")] = "",
) -> Response:
    """The caller's jobs, newest first."""
    created, _, submitted = cursor.partition("-")
    before = (int(created), int(submitted)) if cursor else None
    jobs, more = await _off_loop(caller.service.ledger.page, caller.owner, limit, before)
    following = "-".join(map(str, jobs[-1].position)) if more else None
    return json_response({"jobs": [job.shown() for job in jobs], "next": following})


@router.get("/{id}", response_model=Job, responses=documented(NotFound))
async def get_job(id: JobId, caller: CurrentCaller) -> Response:
    """A job's state and latest progress."""
    job = await caller.job(id)
    return json_response(job.shown())


@router.get("/{id}/result", response_model=Result | FitResult, responses=documented(NotFound, NotFinished, NoResult))
async def get_job_result(id: JobId, caller: CurrentCaller) -> Response:
    """What `/v1/solve` or `/v1/fit` would have answered. A job that was cancelled as it ran has its best so far."""
    size, chunks = await _off_loop(caller.service.ledger.result, await caller.job(id))
    if size <= _WHOLE_RESULT:
        return Response(await _off_loop(b"".join, chunks), media_type="application/json")
    return StreamingResponse(_streamed(chunks), headers={"Content-Length": str(size)}, media_type="application/json")


async def _streamed(chunks: Iterator[memoryview]) -> AsyncIterator[memoryview]:
    while (chunk := await _off_loop(next, chunks, None)) is not None:
        yield chunk


_EVENT_FIELDS = {"event": {"enum": ["progress", "done"]}, "data": {"type": "string", "description": "JSON"}}
_EVENTS = {"content": {"text/event-stream": {"schema": {"type": "object", "properties": _EVENT_FIELDS}}}}


@router.get("/{id}/events", response_class=Response, responses={200: _EVENTS} | documented(NotFound))
async def follow_job(id: JobId, caller: CurrentCaller) -> Response:
    """Server-sent events: `progress` with the latest trace row, up to four times a second, then `done` with the job.

    A stream that ends without `done` was cut off, by a restart or a deletion. Ask again.
    """
    job = await caller.job(id)
    return EventSourceResponse(_events(job, caller), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})


def _event(name: str, data: Any) -> bytes:
    return format_sse_event(event=name, data_str=dumps(data).decode())


async def _changes(job: "Record", caller: Caller) -> AsyncIterator["Record"]:
    """The job, read again and again until it is finished, deleted or the service stops. Quickly at first."""
    for turn in itertools.count():
        yield job
        if job.finished or caller.service.stopping:
            return
        await asyncio.sleep(min(_FIRST_POLL_SECONDS + _POLL_GROWTH_SECONDS * turn, _LONGEST_POLL_SECONDS))
        try:
            job = await caller.job(job.id)
        except NotFound:
            return
        except Busy:
            await asyncio.sleep(1)


async def _events(first: "Record", caller: Caller) -> AsyncIterator[bytes]:
    last_progress, last_sent = None, time.monotonic()
    async for job in _changes(first, caller):
        if job.progress and job.progress != last_progress:
            last_progress, last_sent = job.progress, time.monotonic()
            yield _event("progress", last_progress)
        if job.finished:
            yield _event("done", job.shown())
        elif time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            last_sent = time.monotonic()
            yield KEEPALIVE_COMMENT


@router.post("/{id}/cancel", response_model=Job, responses=documented(NotFound))
async def cancel_job(id: JobId, caller: CurrentCaller) -> Response:
    """Stops a job and keeps its best labeling so far. Answers once it has stopped, or else after three seconds."""
    job = await _off_loop(caller.service.ledger.cancel, await caller.job(id))
    deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
    async for latest in _changes(job, caller):
        job = latest
        if time.monotonic() > deadline:
            break
    return json_response(job.shown())


@router.delete("/{id}", status_code=204, responses=documented(NotFound))
async def delete_job(id: JobId, caller: CurrentCaller) -> None:
    """Stops a job, and removes it with its request and result."""
    await _off_loop(caller.service.ledger.remove, await caller.job(id))
