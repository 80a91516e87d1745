"""Puts the service together: a FastAPI application inside the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi_offline import FastAPIOffline

from app.web.gateway import Gateway
from app.web.openapi import complete_schema
from app.web.problems import answer_errors_as_problems
from app.web.routes import fit, jobs, live, playground, service, solve
from app.web.routes.document import DocumentRoute
from app.web.service import Service

ROUTERS: list[APIRouter] = [
    solve.router,
    live.router,
    fit.router,
    jobs.router,
    service.router,
    service.probes,
    playground.router,
]
# A worker answers only for its health and metrics.
WORKER_ROUTERS = [service.probes]

_DESCRIPTION = """Markov random field inference over HTTP. Send a graph, label sets and potentials; get back a labeling,
its energy, a proved lower bound where there is one, and a trace.

The energy of a labeling is the sum of each site's cost for its label and each edge's or factor's cost for the labels
of its sites. Lower is better. Start with `POST /v1/solve`: each of its examples runs as it stands."""


def create_api(running: Service, routers: list[APIRouter]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, Any]]:
        running.start()
        yield {"service": running}
        await running.stop()

    api = FastAPIOffline(
        title="Labelfield",
        version=version("labelfield"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        # The playground's router has the page, which uses the files that FastAPIOffline serves.
        docs_url=None,
        redoc_url=None,
        # FastAPI's redirect names a scheme and a host, which are wrong behind a proxy. `problems` has its own.
        redirect_slashes=False,
        # Merely looking for an OpenTelemetry provider costs each request 5 microseconds.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for router in routers:
        api.include_router(router)
    answer_errors_as_problems(api)
    complete_schema(api)
    return api


def create_app(running: Service, routers: list[APIRouter]) -> Gateway:
    """The ASGI application that the server runs."""
    documents = [route for router in routers for route in router.routes if isinstance(route, DocumentRoute)]
    return Gateway(create_api(running, routers), running.settings, documents)
