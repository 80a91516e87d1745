"""The service under load: small requests, jobs, workers, a large upload, memory and start-up.

`requests` and `memory` need wrk. With TEST_POSTGRES_URL set (see `.ci/with-postgres`), `workers` uses Postgres.
"""

import json
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.harness import header, ms, multipart, peak_memory, post, row, service
from tests.support.jobs import TEXTBOOK, submit
from tests.support.servers import eventually, free_port, started, wait_until_ready

_EMPTY_APP = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/v1/solve")
async def empty(): return {}
uvicorn.run(app, port=int(sys.argv[1]), access_log=False, log_level="warning")
"""


def _wrk(url, seconds):
    """How many textbook requests were answered, over 16 connections."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(f'wrk.method = "POST"\nwrk.body = [=[{json.dumps(TEXTBOOK)}]=]', file=script)
        print('wrk.headers["Content-Type"] = "application/json"', file=script, flush=True)
        command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "-s", script.name, f"{url}/v1/solve"]
        report = subprocess.check_output(command, text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    return int(re.search(r"(\d+) requests in", report)[1])


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False)


def requests():
    url = f"http://127.0.0.1:{(port := free_port())}"
    with service() as server, subprocess.Popen([sys.executable, "-c", _EMPTY_APP, str(port)]) as empty:
        try:
            eventually(lambda: _answers(url))
            rounds = [(_wrk(server.url, 3) / 3, _wrk(url, 3) / 3) for _ in range(5)]
        finally:
            empty.terminate()
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    row("Textbook solves a second", f"{ours:,.0f}, or {ours / bare:.0%} of an empty FastAPI route's {bare:,.0f}")


def memory():
    with service() as server:
        process, count = psutil.Process(server.process.pid), 0
        _wrk(server.url, 1)
        before = process.memory_info().rss
        while count < 100_000:
            count += _wrk(server.url, 2)
        after = process.memory_info().rss
    row(f"Memory before and after {count:,} requests", f"{before / 1e6:.1f} MB, {after / 1e6:.1f} MB")


def job():
    seconds = []
    with service() as server, server.client() as http:
        for _ in range(100):
            start, path = time.perf_counter(), f"/v1/jobs/{submit(http, TEXTBOOK)}"
            http.get(f"{path}/events")
            http.get(f"{path}/result").raise_for_status()
            seconds.append(time.perf_counter() - start)
            time.sleep(0.05)
    row("A small job, from submission to result", f"median {ms(np.median(seconds))}, slowest {ms(max(seconds))}")


def _jobs_a_second(workers, count):
    costs = np.random.default_rng(0).random((200, 200, 16), np.float32)
    model = {"graph": {"type": "grid"}, "unary": {"costs": costs}, "pairwise": {"type": "potts", "weight": 0.4}}
    files = multipart({"model": model, "solver": "trws", "stop": {"iterations": 150}})
    shared = {"LABELFIELD_THREADS": "1"}
    if "TEST_POSTGRES_URL" in os.environ:
        shared["LABELFIELD_DATABASE_URL"] = f"{os.environ['TEST_POSTGRES_URL']}/labelfield_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        servers = [
            stack.enter_context(started(command, folder, **shared, LABELFIELD_JOB_SLOTS=slots))
            for command, slots in [("serve", "0"), *[("worker", "1")] * workers]
        ]
        for server in servers:
            server.wait_for_jobs()
        http, start = stack.enter_context(servers[0].client()), time.perf_counter()
        for job in [submit(http, files=files) for _ in range(count)]:
            if '"succeeded"' not in (events := http.get(f"/v1/jobs/{job}/events").text):
                raise RuntimeError(events)
        return count / (time.perf_counter() - start)


def workers():
    one, two = _jobs_a_second(1, 12), _jobs_a_second(2, 24)
    database = "Postgres" if "TEST_POSTGRES_URL" in os.environ else "SQLite"
    row(f"Jobs a second of one and two workers, on {database}", f"{one:.2f} and {two:.2f}: {two / one:.2f} times")


def _probe(url, pipe):
    """In a process of its own, so that the upload does not hold it up."""
    seconds = []
    with httpx.Client(base_url=url, trust_env=False) as http:
        pipe.send(http.get("/healthz").status_code)
        while not pipe.poll(0.005):
            start = time.perf_counter()
            http.get("/healthz").raise_for_status()
            seconds.append(time.perf_counter() - start)
    pipe.send(seconds)


def upload():
    costs = np.random.default_rng(0).random((1000, 1000, 125), np.float32)
    model = {"graph": {"type": "grid"}, "unary": {"costs": costs}, "pairwise": {"type": "potts", "weight": 0.1}}
    with service() as server, server.client() as http:
        files = multipart({"model": model})
        used, _ = peak_memory(server, lambda: post(http, files, "/v1/inspect"))
        row("Memory to take in and inspect a 500 MB volume", f"{used / 1e6:,.0f} MB")
        ours, theirs = multiprocessing.Pipe()
        (prober := multiprocessing.get_context("fork").Process(target=_probe, args=(server.url, theirs))).start()
        ours.recv()
        try:
            post(http, files)
        finally:
            ours.send("stop")
        seconds = ours.recv()
        prober.join()
    figures = f"p99 {ms(np.percentile(seconds, 99))}, slowest {ms(max(seconds))} of {len(seconds):,}"
    row("`/healthz` during its upload and solve", figures)


def _seconds_to_start(folder, **environment):
    """Until the first solve is answered, and until the service is ready."""
    start = time.perf_counter()
    with started("serve", folder, **environment) as server, server.client() as http:
        server.wait_for("Listening")
        http.post("/v1/solve", json=TEXTBOOK).raise_for_status()
        solved = time.perf_counter()
        wait_until_ready(server)
        return solved - start, time.perf_counter() - start


def start():
    with tempfile.TemporaryDirectory() as folder:
        cold, *warm = [_seconds_to_start(folder, LABELFIELD_CACHE_DIR=str(Path(folder, "kernels"))) for _ in range(4)]
    for measure, warm_seconds, cold_seconds in zip(
        ("From start to the first solve", "From start to `/readyz`"), np.median(warm, axis=0), cold, strict=True
    ):
        row(measure, f"{warm_seconds:.1f} s, or {cold_seconds:.0f} s with kernels to compile")


def run(options):
    header("Measure", "Result")
    for case in (requests, memory, job, workers, upload, start):
        if options.only in case.__name__:
            if case in (requests, memory) and not shutil.which("wrk"):
                row(case.__name__, "skipped: wrk is not installed")
            else:
                case()
