"""The routes of live models."""

from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Path, Request, Response
from starlette.types import Receive, Scope

from app.errors import Busy, Malformed, NotFound
from app.operations.call import Call, limit_time
from app.operations.live import LiveModel, make_live
from app.operations.live_models import LiveModels
from app.operations.solve import DEFAULT_SECONDS
from app.schemas.live import ChangeRequest, LiveResult
from app.schemas.request import SolveRequest
from app.web.problems import documented
from app.web.routes.document import CurrentCall, DocumentRoute, in_thread, json_response
from solvers.errors import Invalid, TooLarge, Unsupported

router = APIRouter(prefix="/v1/models", tags=["Live models"])

_REFUSALS = documented(Malformed, TooLarge, Invalid, Unsupported, Busy)
_LOCATION = {"Location": {"description": "The live model's path.", "schema": {"type": "string"}}}


class Keeper(NamedTuple):
    """Where a model is kept, and for whom."""

    models: LiveModels
    owner: str
    path_prefix: str


def _keeper(scope: Scope) -> Keeper:
    return Keeper(scope["state"]["service"].live_models, scope["state"]["owner"], scope["root_path"])


ModelId = Annotated[str, Path(description="As `POST /v1/models` returned it.")]
# As with `CurrentCall`, the routes' classes supply these.
CurrentKeeper = Annotated[Keeper, Depends(lambda: None)]
CurrentModel = Annotated[LiveModel, Depends(lambda: None)]


class _KeepingRoute(DocumentRoute):
    may_start_again = False

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> Response:
        keeper = _keeper(scope)
        return await in_thread(lambda call: self.work(call, keeper), call, scope["state"]["service"].solves, receive)


class _ChangingRoute(DocumentRoute):
    may_start_again = False

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> Response:
        """A call waits for its turn here, so that it takes no thread from other requests meanwhile."""
        keeper, model_id, threads = _keeper(scope), scope["path_params"]["id"], scope["state"]["service"].solves
        async with keeper.models.turn(model_id, keeper.owner, call.memory) as live:
            return await in_thread(lambda call: self.work(call, model_id, live), call, threads, receive)


def keep_model(body: SolveRequest, call: CurrentCall, keeper: CurrentKeeper) -> Response:
    """Solves a model as `/v1/solve` does, and keeps it in memory with the solver's state.

    It is a cache, not storage: the model goes when it is idle or when other work needs the memory.
    """
    limit_time(body, DEFAULT_SECONDS, call.settings.max_seconds)
    live, result = make_live(body, call)
    model_id = keeper.models.add(live, keeper.owner, call.memory)
    response = json_response({"id": model_id, **result}, 201)
    response.headers["Location"] = f"{keeper.path_prefix}{router.prefix}/{model_id}"
    return response


def solve_live_model(body: ChangeRequest, call: CurrentCall, id: ModelId, live: CurrentModel) -> Response:
    """Applies `changes` for good, and solves from the kept state. A refused call changes nothing."""
    limit_time(body, DEFAULT_SECONDS, call.settings.max_seconds)
    return json_response({"id": id, **live.change(body, call)})


router.add_api_route(
    "",
    keep_model,
    methods=["POST"],
    status_code=201,
    response_model=LiveResult,
    responses={201: {"headers": _LOCATION}} | _REFUSALS,
    route_class_override=_KeepingRoute,
)
router.add_api_route(
    "/{id}/solve",
    solve_live_model,
    methods=["POST"],
    response_model=LiveResult,
    responses=_REFUSALS | documented(NotFound),
    route_class_override=_ChangingRoute,
)


@router.delete("/{id}", status_code=204, responses=documented(NotFound, Invalid))
async def delete_live_model(id: ModelId, request: Request) -> None:
    """Frees the model's memory."""
    keeper = _keeper(request.scope)
    keeper.models.remove(id, keeper.owner)
