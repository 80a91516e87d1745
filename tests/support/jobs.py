"""What the tests of a running service share: requests of known length, and waiting for jobs."""

import gzip
import io
import json
import socket
from contextlib import contextmanager

import httpx
import numpy as np

from app.schemas.request import TEXTBOOK_MODEL
from tests.support.servers import eventually

TEXTBOOK = {"model": TEXTBOOK_MODEL}
SOLVING, RESERVED = "labelfield_requests_solving", "labelfield_memory_reserved_bytes"
GZIP = {"Content-Encoding": "gzip"}


def lasting(seconds):
    """A small request that runs until its time is up: ICM crawls along a stiff chain."""
    model = {
        "labels": "continuous",
        "unary": {"observed": np.linspace(0, 1, 2000).round(3).tolist()},
        "graph": {"type": "chain"},
        "pairwise": {"type": "quadratic", "weight": 1e9},
    }
    return {"model": model, "solver": {"name": "icm", "tolerance": 1e-30}, "stop": {"seconds": seconds}}


def volume(sites, **more):
    """The files of a multipart request with 32 bytes of costs a site, and its best labeling."""
    costs, content = np.random.default_rng(sites).random((sites, 4)), io.BytesIO()
    np.save(content, costs)
    request = {"model": {"unary": {"costs": {"part": "unary"}}}, "solver": "icm", **more}
    return {"request": json.dumps(request).encode(), "unary": content.getvalue()}, costs.argmin(axis=1).tolist()


def gzipped(**body):
    """The options of a POST with this `json` or these `files`, as one gzipped body."""
    plain = httpx.Request("POST", "http://localhost", **body)
    return {
        "content": gzip.compress(plain.read(), 1),
        "headers": GZIP | {"Content-Type": plain.headers["Content-Type"]},
    }


@contextmanager
def begun(server, body, length=None, content_type="application/json", key=""):
    """A connection on which a solve has been sent, or the start of one."""
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20) as connection:
        head = f"POST /v1/solve HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
        head += f"Authorization: Bearer {key}\r\n"
        connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
        yield connection


@contextmanager
def uploading(server, size, key=""):
    """A connection on which `size` bytes of a larger upload have been sent, and so hold that much memory."""
    head = b'--x\r\nContent-Disposition: form-data; name="part"\r\n\r\n'
    with begun(server, head.ljust(size), size + 1000, "multipart/form-data; boundary=x", key) as connection:
        yield connection


def answer_status(connection):
    return int(connection.recv(4096).split()[1])


def submit(http, request=None, **options):
    response = http.post("/v1/jobs", json=request, **options)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def status_of(http, job):
    return http.get(f"/v1/jobs/{job}").json()


def until_working(http, job):
    eventually(lambda: status_of(http, job).get("progress"))


def until_finished(http, job, seconds=60):
    return eventually(lambda: (status := status_of(http, job)).get("finished") and status, seconds)


def result_of(http, job, seconds=60):
    status = until_finished(http, job, seconds)
    assert status["state"] == "succeeded", status
    return http.get(f"/v1/jobs/{job}/result").json()


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json", response.text[:200]
    return response.status_code, response.json()["code"]


def metric(http, name):
    lines = http.get("/metrics").text.splitlines()
    return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{name} ")), 0)


def job_processes(server):
    """They are the children of the launcher."""
    return [process for process in server.descendants() if process.ppid() != server.process.pid]
