"""Jobs outlast their processes and their disk, and may live in S3."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from app.jobs.storage import Storage
from app.settings import Settings
from tests.support.jobs import (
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
    volume,
)
from tests.support.servers import eventually, free_port, is_gone, started

STORED = Path(__file__).with_name("stored")


def test_no_job_is_lost_to_a_kill_or_a_stop(tmp_path):
    tmp_path /= "100% données? #1"
    with started("serve", tmp_path, LABELFIELD_JOB_SLOTS="3") as server:
        server.wait_for_jobs()
        with server.client() as http:
            done = submit(http, TEXTBOOK)
            result = result_of(http, done)
            running = [submit(http, lasting(60)) for _ in range(2)]
            unrecorded = submit(http, lasting(2))
            queued = [submit(http, TEXTBOOK) for _ in range(5)]
            deadly = submit(http, TEXTBOOK)
            for job in (*running, unrecorded):
                until_working(http, job)
        # One job finishes while the database cannot be written, and then its worker is lost.
        with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
            database.execute("BEGIN IMMEDIATE")
            (finished_work,) = eventually(lambda: list(tmp_path.glob(f"jobs/{unrecorded}-*/result-{'?' * 16}")))
            others = server.descendants()
            server.process.kill()
            eventually(lambda: all(map(is_gone, others)), 10)
    # As if this job had taken five workers down already.
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database, database:
        database.execute("UPDATE workflow_status SET recovery_attempts = 5 WHERE workflow_uuid = ?", [deadly])

    with started(
        "serve", tmp_path, LABELFIELD_JOB_SLOTS="3", LABELFIELD_JOB_TAKEOVER="1", LABELFIELD_GRACE="0"
    ) as server:
        server.wait_for_jobs()
        with server.client() as http:
            assert result_of(http, done) == result
            assert [result_of(http, job)["energy"] for job in queued] == [13] * 5
            assert "started 5 times" in until_finished(http, deadly)["error"]["detail"]
            eventually(lambda: metric(http, "labelfield_job_takeovers_total") == 3)
            assert result_of(http, unrecorded) == json.loads(finished_work.read_bytes().partition(b"\n")[2])
            eventually(lambda: len(job_processes(server)) == 2)
            # A service manager signals every process, and a stream of events must not hold the stop up.
            with http.stream("GET", f"/v1/jobs/{running[0]}/events") as stream:
                for process in (others := server.descendants()):
                    process.terminate()
                server.process.terminate()
                assert b"event: done" not in stream.read()
        assert server.process.wait(10) == 0
        eventually(lambda: all(map(is_gone, others)), 10)

    # After a clean stop, jobs need no takeover.
    with started("serve", tmp_path, LABELFIELD_JOB_TAKEOVER="1000", LABELFIELD_GRACE="0") as server:
        server.wait_for_jobs()
        eventually(lambda: len(job_processes(server)) == 2, 10)
        with server.client() as http:
            for job in running:
                http.post(f"/v1/jobs/{job}/cancel")
                assert until_finished(http, job)["state"] == "cancelled"
                assert len(http.get(f"/v1/jobs/{job}/result").json()["labeling"]) == 2000


def test_what_the_first_release_stored_still_opens(tmp_path):
    """A data folder, written by release 0.1.0 and never to be regenerated. A new format adds another."""
    shutil.copytree(STORED / "format-1" / "jobs", tmp_path / "jobs")
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript((STORED / "format-1" / "jobs.sql").read_text("utf-8"))
    with started("serve", tmp_path, LABELFIELD_JOB_TAKEOVER="1", LABELFIELD_JOB_RETENTION="1e10") as server:
        server.wait_for_jobs()
        with server.client() as http:
            queued, cancelled, running, failed, succeeded = [job["id"] for job in http.get("/v1/jobs").json()["jobs"]]
            assert result_of(http, succeeded)["assignment"] == {"p": "on", "q": "off", "r": "off", "s": "on"}
            assert (
                submit(
                    http,
                    content=(STORED / "format-1" / "request.json").read_bytes(),
                    headers={"Idempotency-Key": "kept"},
                )
                == succeeded
            )
            assert status_of(http, failed)["error"]["code"] == "crashed"
            assert status_of(http, cancelled)["state"] == "cancelled"
            assert result_of(http, queued)["labeling"] == [1, 0]
            assert len(result_of(http, running)["labeling"]) == 20


def test_finished_jobs_and_stray_folders_go_after_the_retention_period(tmp_path):
    stray, recent, foreign = (
        tmp_path / "jobs" / name for name in (f"{'a' * 32}-1", f"{'b' * 32}-{time.time_ns()}", "photos")
    )
    for folder in (stray, recent, foreign):
        folder.mkdir(parents=True)
        (folder / "request").touch()
    with started("serve", tmp_path, LABELFIELD_JOB_RETENTION="1", LABELFIELD_GRACE="0") as server:
        server.wait_for_jobs()
        with server.client() as http:
            running, finished = submit(http, lasting(60)), submit(http, TEXTBOOK)
            eventually(lambda: http.get(f"/v1/jobs/{finished}").status_code == 404, 10)
            assert status_of(http, running)["state"] == "running"
    assert {path.name[:32] for path in (tmp_path / "jobs").iterdir()} == {running, "b" * 32, "photos"}


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a disk to fill needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_refuses_new_jobs_and_loses_none(small_disk):
    with started("serve", small_disk, LABELFIELD_JOB_TAKEOVER="1") as server:
        server.wait_for_jobs()
        with server.client() as http:
            result = result_of(http, done := submit(http, TEXTBOOK))
            assert refusal(http.post("/v1/jobs", files=volume(600_000)[0])) == (503, "busy")
            assert len(list((small_disk / "jobs").iterdir())) == 1
            running = [submit(http, lasting(1)) for _ in range(2)]
            queued = submit(http, TEXTBOOK)
            failures = len(server.logged("The job storage failed"))
            with pytest.raises(OSError, match="No space"):
                (small_disk / "ballast").write_bytes(bytes(16 << 20))

            assert refusal(http.post("/v1/jobs", json=TEXTBOOK)) == (503, "busy")
            assert http.post("/v1/solve", json=TEXTBOOK).json()["energy"] == 13
            assert http.get(f"/v1/jobs/{done}/result").json() == result
            eventually(lambda: len(server.logged("The job storage failed")) >= failures + 4)

            (small_disk / "ballast").unlink()
            assert [len(result_of(http, job)["labeling"]) for job in (*running, queued)] == [2000, 2000, 4]
            assert result_of(http, submit(http, TEXTBOOK))["energy"] == 13


@pytest.fixture(scope="module")
def s3():
    """The settings for a bucket on a local server."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=8), trust_env=False) as client:
                client.put(f"{url}/labelfield").raise_for_status()
            yield {
                "LABELFIELD_STORAGE_URL": "s3://labelfield/some/prefix",
                "AWS_ENDPOINT_URL": url,
                "AWS_ALLOW_HTTP": "true",
                "AWS_ACCESS_KEY_ID": "dummy",
                "AWS_SECRET_ACCESS_KEY": "dummy",
                "AWS_REGION": "us-east-1",
            }
        finally:
            process.kill()


def test_requests_and_results_can_live_in_s3(tmp_path, s3):
    def objects():
        return httpx.get(f"{s3['AWS_ENDPOINT_URL']}/labelfield", trust_env=False).text.count("<Key>some/prefix/")

    with started("serve", tmp_path, **s3) as server:
        server.wait_for_jobs()
        with server.client() as http:
            files, best = volume(600_000)
            large, small = submit(http, files=files), submit(http, TEXTBOOK)
            assert (result_of(http, large)["labeling"], result_of(http, small)["energy"]) == (best, 13)
            assert (objects(), (tmp_path / "jobs").exists()) == (4, False)
            http.delete(f"/v1/jobs/{large}")
            assert objects() == 2


def test_a_result_can_be_read_from_s3_at_any_pace(s3, monkeypatch):
    for name, value in (s3 | {"LABELFIELD_STORAGE_URL": "s3://labelfield/slow", "AWS_TIMEOUT": "1s"}).items():
        monkeypatch.setenv(name, value)
    storage, content = Storage(Settings()), os.urandom(20 << 20)
    storage.put_result("job", {"result": "result-1"}, content)
    size, chunks = storage.get_result("job", "result-1")
    read, next_pause = bytearray(), 0
    for chunk in chunks:
        read += chunk
        # Each pause outlasts the store's timeout, and there are more of them than it has retries.
        if len(read) > next_pause:
            next_pause += 5 << 20
            time.sleep(1.1)
    assert (size, read) == (len(content), content)


def test_a_result_that_was_cut_short_is_not_taken_for_finished_work(tmp_path):
    storage, outcome = Storage(Settings(storage_url=str(tmp_path))), {"state": "succeeded", "result": "result-1"}
    storage.put_result("job", outcome, b'{"energy": 13}')
    assert storage.stored_outcome("job") == outcome
    for size in (tmp_path / "job/result-1").stat().st_size - 1, 5, 0:
        os.truncate(tmp_path / "job/result-1", size)
        assert storage.stored_outcome("job") is None


def test_a_submission_does_not_wait_for_the_worker_to_start(tmp_path):
    def launchers():
        with suppress(psutil.Error):
            return [process for process in server.descendants() if "app.jobs.launcher" in process.cmdline()]

    with started("serve", tmp_path) as server, server.client() as http:
        (launcher,) = eventually(launchers, 300)
        launcher.suspend()  # as on a machine so busy that it never gets to run
        try:
            job = submit(http, TEXTBOOK, timeout=30)
            assert status_of(http, job)["state"] == "queued"
        finally:
            launcher.resume()
        assert result_of(http, job)["energy"] == 13
