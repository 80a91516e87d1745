"""Puts the service together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from app.settings import Settings
from app.web.access import Access
from app.web.gateway import Gateway
from app.web.openapi import complete_schema
from app.web.problems import answer_errors_as_problems
from app.web.routes import jobs, playground, service, solve
from app.web.routes.document import DocumentRoute
from app.web.service import Service

_DESCRIPTION = """Markov random field inference over HTTP. Send a graph, label sets and potentials; get back a labeling,
its energy, a proved lower bound where there is one, and a trace.

The energy of a labeling is the sum of each site's cost for its label and each edge's or factor's cost for the labels
of its sites. Lower is better. Start with `POST /v1/solve`: each of its examples runs as it stands."""


def create_app(settings: Settings | None = None, probes_only: bool = False) -> FastAPI:
    """With `probes_only`, as for a worker, there are just the health and metrics routes."""
    running = Service(settings or Settings())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        running.start()
        yield {"service": running}
        await running.stop()

    app = FastAPIOffline(
        title="Labelfield",
        version=version("labelfield"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        # Merely looking for an OpenTelemetry provider costs each request 5 microseconds.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = running
    routers = [solve.router, jobs.router, service.router, service.probes, playground.router]
    # Taking the routes themselves spares every request the search through nested routers.
    app.router.routes[:0] = [
        route for router in ([service.probes] if probes_only else routers) for route in router.routes
    ]
    direct = {route.path: route for route in app.router.routes if isinstance(route, DocumentRoute)}
    answer_errors_as_problems(app)
    complete_schema(app)
    # `add_middleware` would put it inside three of FastAPI's own layers.
    app.middleware_stack = Gateway(app.build_middleware_stack(), Access(running.settings), direct)
    return app
