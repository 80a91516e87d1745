"""What the service offers, and how it is."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from app.errors import Busy
from app.operations.inspect import catalogue
from app.schemas.result import Catalogue, Health
from app.web.problems import documented

router = APIRouter(tags=["Service"])
probes = APIRouter(tags=["Service"])


@router.get("/v1/solvers")
def solvers() -> Catalogue:
    """Every solver, with its guarantee, requirements and options."""
    return catalogue()


@probes.get("/healthz")
async def healthz() -> Health:
    """The process is alive."""
    return Health(status="alive")


@probes.get("/readyz", responses=documented(Busy))
async def readyz(request: Request) -> Health:
    """Every kernel is compiled. Until then, a request waits for those that it needs."""
    if not request.state.service.ready:
        raise Busy("The kernels are still being compiled.")
    return Health(status="ready")


@probes.get("/metrics", response_class=PlainTextResponse)
def metrics() -> Response:
    """This process's figures, in Prometheus's text format."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
