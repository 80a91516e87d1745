"""The route that learns a model's parameters."""

from fastapi import APIRouter, Response

from app.errors import Busy, Malformed
from app.operations.fit import prepare_fit
from app.operations.solve import DEFAULT_SECONDS
from app.schemas.fit import FitRequest, FitResult
from app.web.problems import documented
from app.web.routes.document import CurrentCall, DocumentRoute, json_response
from solvers.errors import Invalid, TooLarge, Unsupported

router = APIRouter(
    prefix="/v1",
    tags=["Learning"],
    route_class=DocumentRoute,
    responses=documented(Malformed, TooLarge, Invalid, Unsupported, Busy),
)


@router.post("/fit", response_model=FitResult)
def fit(body: FitRequest, call: CurrentCall) -> Response:
    """Learns some of a model's numbers: from labelled examples by likelihood or for accuracy, or from data alone."""
    return json_response(prepare_fit(body, call, DEFAULT_SECONDS, call.settings.max_seconds).result())
