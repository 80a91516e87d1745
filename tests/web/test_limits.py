"""Limits, overload, the guard of a service without keys, and a start that fails."""

import gzip
import json
import re
import select
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.errors import Busy, Forbidden, Unauthorized
from app.operations.memory import MemoryPool, PooledAccount
from app.settings import Settings
from app.web.access import Access, guarded
from tests.support.jobs import (
    GZIP,
    RESERVED,
    SOLVING,
    TEXTBOOK,
    answer_status,
    begun,
    gzipped,
    lasting,
    metric,
    refusal,
    uploading,
    volume,
)
from tests.support.servers import LABELFIELD, environment_for, eventually, running_server

LIMITS = {
    "MAX_BODY_SIZE": "30MB",
    "MAX_JSON_SIZE": "100kB",
    "MAX_JSON_DEPTH": "9",
    "MAX_PARTS": "5",
    "MAX_BATCH_ITEMS": "10",
    "MAX_SECONDS": "100",
    "MAX_MEMORY": "50MB",
    "MAX_REQUESTS": "3",
    "UPLOAD_TIMEOUT": "1",
    "ALLOWED_HOSTS": "labels.example",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its data folder cannot be made, which must not matter to anything but jobs."""
    (blocked := tmp_path_factory.mktemp("limits") / "file").touch()
    with running_server(blocked / "data", **{f"LABELFIELD_{name}": value for name, value in LIMITS.items()}) as running:
        yield running


@pytest.fixture
def http(server):
    with server.client() as client:
        yield client
        eventually(lambda: metric(client, SOLVING) == metric(client, RESERVED) == 0, 5)


@pytest.mark.parametrize(
    ("route", "options", "cause"),
    [
        ("solve", {"content": b" " * 100_001}, "JSON is larger"),
        ("solve", {"content": (b" " * 1000 for _ in range(101))}, "JSON is larger"),
        ("solve", {"files": {"request": b" " * 100_001}}, "JSON is larger"),
        ("solve", {"content": gzip.compress(b" " * 100_001), "headers": GZIP}, "JSON is larger"),
        ("solve", gzipped(files={"uai": bytes(31_000_000)}), "body is larger"),
        ("solve", {"files": {"uai": gzip.compress(bytes(31_000_000), 1)}}, "inflates"),
        ("solve", {"files": {f"part{number}": b"" for number in range(6)}}, "parts"),
        ("solve", {"content": b"[" * 10_000}, "nested"),
        ("solve", {"content": b'{"a":' * 5 + b"[[[[[]]]]]" + b"}" * 5}, "nested more than 9"),
        ("solve", {"json": {"model": {"sites": 10**6, "labels": 100}}}, "memory"),
        ("solve", {"json": TEXTBOOK | {"stop": {"seconds": 101}}}, "time limit"),
        ("batch", {"json": TEXTBOOK | {"stop": {"seconds": 101}, "items": [{}]}}, "time limit"),
        ("batch", {"json": TEXTBOOK | {"items": [{}] * 11}}, "items"),
    ],
)
def test_each_limit_is_named_when_it_is_passed(http, route, options, cause):
    response = http.post(f"/v1/{route}", **options)
    assert refusal(response) == (413, "too_large")
    assert cause in response.json()["detail"]


def test_a_body_is_refused_by_its_declared_size(server):
    with begun(server, b"", 30_000_001, "multipart/form-data; boundary=x") as connection:
        assert answer_status(connection) == 413


def test_memory_is_shared_between_requests_and_a_stalled_upload_gives_it_back(server, http):
    files, best = volume(100_000)
    with uploading(server, 24_000_000) as first, uploading(server, 24_000_000) as second:
        eventually(lambda: metric(http, RESERVED) == 48_000_000)
        response = http.post("/v1/solve", files=files)
        assert refusal(response) == (503, "busy")
        assert response.headers["retry-after"]
        assert http.post("/v1/solve", json=TEXTBOOK).json()["energy"] == 13
        assert (answer_status(first), answer_status(second)) == (400, 400)
    assert http.post("/v1/solve", files=files).json()["labeling"] == best


def test_merely_declaring_a_large_body_holds_no_memory(server, http):
    with begun(server, b"--x", 29_000_000, "multipart/form-data; boundary=x"):
        assert eventually(lambda: metric(http, RESERVED)) == 3


@pytest.mark.parametrize("size", [100, 10_000_000])
def test_an_upload_that_trickles_is_cut_off(server, size):
    with uploading(server, size) as connection:
        for _ in range(50):
            if select.select([connection], [], [], 0.1)[0]:
                break
            connection.sendall(b" ")
        connection.setblocking(False)
        assert answer_status(connection) == 400


def test_a_slow_upload_that_keeps_the_least_rate_is_served(http):
    files, best = volume(40_000)
    request = http.build_request("POST", "/v1/solve", files=files)
    body = request.read()

    def slowly():
        for start in range(0, len(body), 100_000):
            time.sleep(0.1)
            yield body[start : start + 100_000]

    assert http.post("/v1/solve", content=slowly(), headers=request.headers).json()["labeling"] == best


def test_a_caller_who_does_not_read_the_answer_gives_its_memory_back(tmp_path):
    request = {"model": {"sites": 2_000_000, "labels": 2}, "solver": "dp", "include": ["min_marginals"]}
    with (
        running_server(tmp_path, LABELFIELD_UPLOAD_TIMEOUT="0.1", LABELFIELD_JOB_SLOTS="0") as server,
        server.client() as http,
        begun(server, json.dumps(request).encode()) as connection,
    ):
        assert answer_status(connection) == 200
        eventually(lambda: metric(http, RESERVED) == 0, 10)


def test_of_requests_that_all_need_more_memory_one_gets_it():
    pool = MemoryPool(100)
    accounts = [PooledAccount(pool) for _ in range(3)]
    for account in accounts:
        account.reserve(30, "the body")
        account.may_wait = True

    def grows(account):
        try:
            account.reserve(60, "the solver")
        except Busy:
            account.release_to(0)
        return account.reserved

    with ThreadPoolExecutor(3) as threads:
        assert sorted(threads.map(grows, accounts)) == [0, 0, 90]
    assert pool.taken == 90


def test_solves_block_no_other_request_and_stop_when_their_callers_leave(server, http):
    body = json.dumps(lasting(100)).encode()
    with begun(server, body), begun(server, body):
        eventually(lambda: metric(http, SOLVING) == 2)
        assert http.post("/v1/solve", json=TEXTBOOK).json()["energy"] == 13
        assert http.post("/v1/solve", json=lasting(0.01)).json()["stopped"] == "seconds"
        with begun(server, body):
            eventually(lambda: metric(http, SOLVING) == 3)
            assert refusal(http.post("/v1/solve", json=lasting(0.01))) == (503, "busy")
            assert http.get("/healthz").status_code == 200
    eventually(lambda: metric(http, SOLVING) == 0, 5)


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:8000", None, 200),
        ("[::1]:8000", "http://[::1]:8000", 200),
        ("127.0.0.1:8000", "http://localhost:8000", 200),
        ("labels.example", "https://labels.example", 200),
        ("127.0.0.1:8000", "https://labels.example", 200),
        ("other.example:8000", None, 403),
        ("other.example:8000", "http://other.example:8000", 403),
        ("localhost.other.example", None, 403),
        ("[", None, 403),
        ("localhost:8000", "http://other.example:8000", 403),
        ("localhost:8000", "http://localhost:3000", 403),
        ("localhost:8000", "null", 403),
    ],
)
def test_without_keys_foreign_hosts_and_origins_are_refused(http, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    assert http.post("/v1/solve", json=TEXTBOOK, headers=headers).status_code == status
    assert http.get("/v1/solvers", headers=headers).status_code == status


def test_a_public_address_gets_a_key_that_lasts(tmp_path, capsys):
    settings = Settings(data_dir=tmp_path / "new", api_keys=(), auth=True)
    assert guarded(settings, "127.0.0.1") == guarded(settings, "::1") == guarded(settings, "localhost") == settings
    access = Access(guarded(settings, "0.0.0.0"))
    key = re.search("API key: (.{32,})", capsys.readouterr().out)[1]
    with pytest.raises(Unauthorized):
        access.owner("/v1/solve", {b"host": b"localhost"})
    bearer = {b"authorization": f"Bearer {key}".encode()}
    assert access.owner("/v1/jobs", bearer) == Access(guarded(settings, "")).owner("/v1/jobs", bearer)
    assert (tmp_path / "new" / "api-key").stat().st_mode & 0o077 == 0


def test_with_authentication_off_any_host_is_served_but_no_other_page(tmp_path):
    access = Access(guarded(Settings(data_dir=tmp_path, api_keys=(), auth="off"), "0.0.0.0"))
    assert access.owner("/v1/solve", {b"host": b"mrf.internal", b"origin": b"https://mrf.internal"})
    with pytest.raises(Forbidden):
        access.owner("/v1/solve", {b"host": b"mrf.internal", b"origin": b"https://other.example"})


def test_metrics_count_requests_by_route_and_status(http):
    name = 'labelfield_request_seconds_count{method="POST",route="/v1/energy",status="422"}'
    before = metric(http, name)
    http.post("/v1/energy", json={})
    assert metric(http, name) == before + 1
    assert metric(http, "labelfield_memory_limit_bytes") == 50_000_000


def test_jobs_say_when_they_are_unavailable(server, http):
    assert refusal(http.post("/v1/jobs", json=TEXTBOOK)) == (503, "busy")
    assert "Not a directory" in server.logged("Jobs are unavailable")[0]["error"]


def test_a_bad_start_names_its_cause_and_no_secret(server, tmp_path):
    def complaint(**environment):
        command = [LABELFIELD, "serve", "--port", str(httpx.URL(server.url).port)]
        ended = subprocess.run(command, env=environment_for(tmp_path, **environment), capture_output=True, text=True)
        assert ended.returncode == 1
        return ended.stderr.splitlines()

    assert "in use" in complaint()[0]
    memory, database = complaint(LABELFIELD_MAX_MEMORY="lots", LABELFIELD_DATABASE_URL="mysql://me:secret@localhost")
    assert memory.startswith("LABELFIELD_MAX_MEMORY: ")
    assert database.startswith("LABELFIELD_DATABASE_URL: ")
    assert "secret" not in database
