"""Runs the service as a process: its settings, socket and signals."""

import logging
import math
import socket
import sys

import uvicorn
from pydantic import ValidationError

from app.logs import configure_logs
from app.settings import Settings
from app.web.access import guarded
from app.web.main import ROUTERS, WORKER_ROUTERS, create_app
from app.web.service import Service, exit_now
from app.web.uvicorn_hooks import AnnouncingServer, DecliningUpgrades
from solvers.runtime.heap import keep_freed_memory

# Longer than the 60 seconds for which load balancers commonly keep an idle connection.
_KEEP_ALIVE_SECONDS = 75
# What a solve gets after the grace period to write its answer. Longer saves larger answers, but delays the exit.
_SECONDS_TO_ANSWER = 2

_log = logging.getLogger("labelfield")


def _read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # The values are not shown, as some are secret.
        faults = [
            "".join(f"LABELFIELD_{name}: ".upper() for name in fault["loc"][:1])
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        ]
        sys.exit("\n".join(faults))


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        sys.exit(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port.")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(host: str, port: int | None, as_worker: bool) -> None:
    settings, sockets = _read_settings(), []
    keep_freed_memory(settings.max_memory)
    if as_worker and not settings.job_slots:
        sys.exit("LABELFIELD_JOB_SLOTS is 0, which leaves a worker nothing to do.")
    configure_logs(settings.log_level)
    if port is not None:
        sockets.append(_listen(host, port))
        settings = guarded(settings, host)
        _log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, sockets[0].getsockname()[1])
    service = Service(settings)
    config = uvicorn.Config(
        create_app(service, WORKER_ROUTERS if as_worker else ROUTERS),
        http=DecliningUpgrades,
        ws="none",
        log_config=None,
        # The gateway logs requests, and reads the headers of trusted proxies.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(settings.grace) + _SECONDS_TO_ANSWER,
    )
    AnnouncingServer(config, stopping=service.begin_stop, stopped=lambda: exit_now(0)).run(sockets)
