"""The routes that take a model and answer at once."""

from fastapi import APIRouter, Response

from app.errors import Busy, Malformed
from app.operations.batch import solve_batch
from app.operations.call import limit_time
from app.operations.energy import energy_result
from app.operations.inspect import inspect_model
from app.operations.solve import DEFAULT_SECONDS, prepare
from app.schemas.request import BatchRequest, EnergyRequest, InspectRequest, SolveRequest
from app.schemas.result import BatchResult, EnergyResult, Inspection, Result
from app.translation.models import Translator
from app.web.problems import documented
from app.web.routes.document import CurrentCall, DocumentRoute, json_response
from solvers.errors import Invalid, TooLarge, Unsupported

router = APIRouter(
    prefix="/v1",
    tags=["Solving"],
    route_class=DocumentRoute,
    responses=documented(Malformed, TooLarge, Invalid, Unsupported, Busy),
)


@router.post("/solve", response_model=Result)
def solve(body: SolveRequest, call: CurrentCall) -> Response:
    """Finds a labeling of low energy, with its trace and, where the solver has one, a proved lower bound."""
    limit_time(body, DEFAULT_SECONDS, call.settings.max_seconds)
    task = prepare(body, call)
    # What the model has copied need not stay in memory while it is solved.
    call.payload.parts.clear()
    return json_response(task.result())


@router.post("/batch", response_model=BatchResult)
def batch(body: BatchRequest, call: CurrentCall) -> Response:
    """Solves many models in one request. What they share is built once, and a bad item spoils no other."""
    limit_time(body, DEFAULT_SECONDS, call.settings.max_seconds)
    return json_response({"results": solve_batch(body, call)})


@router.post("/energy", response_model=EnergyResult)
def energy(body: EnergyRequest, call: CurrentCall) -> Response:
    """The energy of a given labeling."""
    return json_response(energy_result(body, call))


@router.post("/inspect", response_model=Inspection)
def inspect(body: InspectRequest, call: CurrentCall) -> Response:
    """A model's size, structure and memory, and which solvers can take it."""
    named = Translator(call.payload.parts, call.settings, call.memory.reserve).model(body.model)
    return json_response(inspect_model(named.model, call).model_dump())
