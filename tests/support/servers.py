"""Real service processes, for tests and benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest

LABELFIELD = str(Path(sys.executable).with_name("labelfield"))
# Any other setting of the shell could point a test at someone's real database or bucket.
_INHERITED = ("LABELFIELD_THREADS", "LABELFIELD_CACHE_DIR", "LABELFIELD_SCRATCH_CACHE", "LABELFIELD_PORTABLE_KERNELS")


def eventually(condition, seconds=60, interval=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Nothing happened in {seconds} s."
        time.sleep(interval)
    return value


def program(name):
    """The path of a program that a test needs. Without it the test is skipped, but in CI it fails."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}, which .ci/run installs")
    return path


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=["--no-proxy-server"])


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log_file: Path

    def client(self, **options):
        return httpx.Client(base_url=self.url, timeout=120, trust_env=False, **options)

    def output(self):
        return self.log_file.read_text("utf-8")

    def logged(self, message):
        """The log's records whose message starts so."""
        lines = [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["message"].startswith(message)]

    def wait_for(self, message):
        def found():
            assert self.process.poll() is None, self.output()
            return self.logged(message)

        return eventually(found, 300)

    def wait_for_jobs(self):
        """They start after the service is ready, which takes a core for a moment."""
        self.wait_for("Jobs are ready")

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment_for(data_dir, **environment):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or not name.startswith(("LABELFIELD_", "AWS_"))
    }
    return inherited | {"LABELFIELD_DATA_DIR": str(data_dir)} | environment


@contextmanager
def started(command, data_dir, *, cwd=None, **environment):
    """`labelfield serve` or `labelfield worker` on a loopback port, not yet ready."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "ab") as log:
        arguments, environment = [LABELFIELD, command, "--port", str(port)], environment_for(data_dir, **environment)
        process = subprocess.Popen(arguments, env=environment, cwd=cwd, stdout=log, stderr=log)
        server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
        try:
            yield server
        finally:
            process.terminate()
            process.wait()
            for fault in server.logged("Fault"):
                print(f"The service logged a {fault['error']}:\n{fault['stack']}", file=sys.stderr)


@contextmanager
def running_server(data_dir, **environment):
    """A service that is ready. `environment` is added to this process's."""
    with started("serve", data_dir, **environment) as server:
        wait_until_ready(server)
        yield server


def wait_until_ready(server):
    def ready():
        assert server.process.poll() is None, server.output()
        with suppress(httpx.TransportError):
            return client.get("/readyz").is_success

    with server.client() as client:
        eventually(ready, 300)
