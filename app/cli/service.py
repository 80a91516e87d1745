"""The commands that run the service."""

import argparse


def _serve(arguments: argparse.Namespace) -> None:
    from app.web.server import run

    run(arguments.host, arguments.port, as_worker=False)


def _worker(arguments: argparse.Namespace) -> None:
    from app.web.server import run

    run(arguments.host, arguments.port, as_worker=True)


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError("a port is a number from 0 to 65535")
    return int(text)


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    serve = commands.add_parser("serve", help="start the service")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=_port, default=8000, help="default: %(default)s")
    serve.set_defaults(command=_serve)

    worker = commands.add_parser("worker", help="run queued jobs, and take no requests")
    worker.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    worker.add_argument("--port", type=_port, help="answer /healthz, /readyz and /metrics here; default: nowhere")
    worker.set_defaults(command=_worker)
