"""Several processes on a real Postgres, which stops, goes silent, or loses a worker."""

import os
import shlex
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import httpx
import psutil
import pytest

from tests.support.jobs import (
    SOLVING,
    TEXTBOOK,
    job_processes,
    lasting,
    metric,
    refusal,
    result_of,
    status_of,
    submit,
    until_finished,
    until_working,
)
from tests.support.relay import Relay
from tests.support.servers import eventually, started

pytestmark = pytest.mark.skipif(
    "TEST_POSTGRES_URL" not in os.environ, reason="needs Postgres: run `.ci/with-postgres python3 manage.py test`"
)

TAKEOVER = 2


@pytest.fixture(scope="module")
def relay():
    with closing(Relay(httpx.URL(os.environ["TEST_POSTGRES_URL"]).port)) as relay:
        yield relay


@pytest.fixture(scope="module")
def servers(relay, tmp_path_factory):
    """An API that runs no jobs, and workers with one and two slots, started together on an empty database."""
    address = httpx.URL(os.environ["TEST_POSTGRES_URL"]).copy_with(port=relay.port)
    shared = {
        "LABELFIELD_DATABASE_URL": f"{address}/labelfield_{uuid.uuid4().hex}",
        "LABELFIELD_STORAGE_URL": tmp_path_factory.mktemp("shared storage").as_uri(),
        "LABELFIELD_DATABASE_TIMEOUT": "2",
        "LABELFIELD_JOB_TAKEOVER": str(TAKEOVER),
    }
    with ExitStack() as stack:
        servers = [
            stack.enter_context(started(command, tmp_path_factory.mktemp("own"), **shared, LABELFIELD_JOB_SLOTS=slots))
            for command, slots in (("serve", "0"), ("worker", "1"), ("worker", "2"))
        ]
        for server in servers:
            server.wait_for_jobs()
        yield servers


@pytest.fixture
def workers(servers):
    return servers[1:]


@pytest.fixture
def http(servers, workers):
    with servers[0].client() as client:
        yield client
        for job in client.get("/v1/jobs?limit=1000").json()["jobs"]:
            client.delete(f"/v1/jobs/{job['id']}")
    eventually(lambda: not any(map(job_processes, workers)))


@contextmanager
def postgres_stopped():
    pg_ctl = shlex.split(os.environ["TEST_PG_CTL"])
    subprocess.run([*pg_ctl, "stop", "--mode", "immediate"], check=True)
    try:
        yield
    finally:
        subprocess.run([*pg_ctl, "start"], check=True)


def working(http, request):
    job = submit(http, request)
    until_working(http, job)
    return job


def processes(workers):
    return {process.pid for worker in workers for process in job_processes(worker)}


def logged_jobs(workers, message):
    return [line["job"] for worker in workers for line in worker.logged(message)]


def test_each_worker_keeps_its_own_slots(http, workers):
    for _ in range(5):
        submit(http, lasting(60))
    eventually(lambda: metric(http, 'labelfield_jobs{state="running"}') == 3 == len(processes(workers)), 10)
    assert [len(job_processes(worker)) for worker in workers] == [1, 2]
    assert metric(http, 'labelfield_jobs{state="queued"}') == 2


def test_an_outage_costs_neither_a_finished_job_nor_a_running_one(http, workers):
    running = [working(http, lasting(60)) for _ in range(2)]
    healthy = processes(workers)
    finishing, queued = working(http, lasting(1.5)), submit(http, TEXTBOOK)
    with postgres_stopped():
        assert refusal(http.post("/v1/jobs", json=TEXTBOOK)) == (503, "busy")
        assert refusal(http.get(f"/v1/jobs/{queued}")) == (503, "busy")
        assert http.post("/v1/solve", json=TEXTBOOK).json()["energy"] == 13
        eventually(lambda: metric(http, "labelfield_jobs_up") == 0)
        eventually(lambda: finishing in logged_jobs(workers, "Job finished"))
        # Long enough for DBOS's own pauses between attempts to outgrow the takeover.
        time.sleep(4 * TAKEOVER)

    assert result_of(http, finishing)["stopped"] == "seconds"
    assert result_of(http, queued)["energy"] == 13
    assert logged_jobs(workers, "Job finished").count(finishing) == 1
    assert not {finishing, *running} & set(logged_jobs(workers, "Job queued again"))
    assert processes(workers) == healthy
    for job in running:
        http.post(f"/v1/jobs/{job}/cancel")
        assert until_finished(http, job)["state"] == "cancelled"
        assert http.get(f"/v1/jobs/{job}/result").json()["stopped"] == "cancelled"
    assert [job["id"] for job in http.get("/v1/jobs").json()["jobs"]] == [queued, finishing, *running[::-1]]


def test_a_silent_database_gives_503_and_stalls_no_solve(http, workers, relay):
    running = working(http, lasting(60))
    healthy = processes(workers)
    # More than there are threads for solves, or for any route.
    callers = 70
    with ThreadPoolExecutor(callers) as pool, relay.silent():
        submissions = [pool.submit(http.post, "/v1/jobs", json=TEXTBOOK, timeout=20) for _ in range(callers)]
        while not all(submission.done() for submission in submissions):
            assert metric(http, SOLVING) == 0
            assert http.post("/v1/solve", json=lasting(0.01), timeout=20).json()["stopped"] == "seconds"
            time.sleep(0.2)
        assert {refusal(submission.result()) for submission in submissions} == {(503, "busy")}
        assert refusal(http.get(f"/v1/jobs/{running}", timeout=20)) == (503, "busy")
        eventually(lambda: metric(http, "labelfield_jobs_up") == 0, 20)

    eventually(lambda: metric(http, "labelfield_jobs_up") == 1)
    assert result_of(http, submit(http, TEXTBOOK))["energy"] == 13
    assert status_of(http, running)["state"] == "running"
    assert healthy <= processes(workers)


def test_the_job_of_a_lost_worker_is_finished_by_the_other(http, workers):
    job = working(http, lasting(1.5))
    survivor, lost = sorted(workers, key=lambda worker: len(job_processes(worker)))
    frozen = [psutil.Process(lost.process.pid), *lost.descendants()]
    for process in frozen:
        process.suspend()
    try:
        result = result_of(http, job, seconds=30)
    finally:
        for process in frozen:
            process.resume()
    assert result["stopped"] == "seconds"
    assert job in logged_jobs([survivor], "Job finished")
    # Back again, it leaves the other's result alone.
    eventually(lambda: not job_processes(lost))
    assert result_of(http, job) == result
