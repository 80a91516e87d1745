"""Jobs as a caller sees them, on SQLite and a folder."""

import json
import shutil
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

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
    uploading,
    volume,
)
from tests.support.servers import eventually, is_gone, started

KEYS = ("first-secret", "second-secret", "third-secret")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs")


@pytest.fixture(scope="module")
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("temporary")


@pytest.fixture(scope="module")
def server(data, temporary, tmp_path_factory):
    # A caller's own packages in the working directory must not stand in for the service's.
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for package in ("app", "solvers"):
        (elsewhere / package).mkdir()
        (elsewhere / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    settings = {"API_KEYS": ", ".join(KEYS), "MAX_MEMORY": "200MiB", "MAX_QUEUED_JOBS": "30", "LOG_LEVEL": "debug"}
    environment = {f"LABELFIELD_{name}": value for name, value in settings.items()} | {"TMPDIR": str(temporary)}
    with started("serve", data, cwd=elsewhere, **environment) as running:
        running.wait_for_jobs()
        yield running


def caller(server, number):
    return server.client(headers={"Authorization": f"Bearer {KEYS[number]}"})


@pytest.fixture
def http(server):
    with caller(server, 0) as client:
        yield client
        for job in client.get("/v1/jobs?limit=1000").json()["jobs"]:
            client.delete(f"/v1/jobs/{job['id']}")
    eventually(lambda: not job_processes(server))


def events(http, job):
    with http.stream("GET", f"/v1/jobs/{job}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        lines = [line.partition(": ")[2] for line in response.iter_lines() if line]
    return list(zip(lines[::2], map(json.loads, lines[1::2]), strict=True))


def test_a_job_gives_what_solve_gives_and_leaves_nothing_behind(http, data):
    request = TEXTBOOK | {"solver": "dp", "include": ["min_marginals"], "arrays": "npy"}
    response = http.post("/v1/jobs", json=request)
    job = response.json()["id"]
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/jobs/{job}")
    untimed = {"seconds": 0, "trace": 0}
    assert result_of(http, job) | untimed == http.post("/v1/solve", json=request).json() | untimed
    assert http.post(f"/v1/jobs/{job}/cancel").json()["state"] == "succeeded"
    assert http.delete(f"/v1/jobs/{job}").status_code == 204
    for route in ("", "/result", "/events"):
        assert refusal(http.get(f"/v1/jobs/{job}{route}")) == (404, "not_found")
    assert not list((data / "jobs").iterdir())


def test_large_parts_and_results_pass_through_the_storage(http):
    files, best = volume(600_000)
    assert result_of(http, submit(http, files=files))["labeling"] == best
    assert result_of(http, submit(http, files={"uai": b"MARKOV 1 3 1 1 0 3 1 5 2"}))["labeling"] == [1]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"model": {"unary": {"probs": [[-1, 1]]}}}, (422, "invalid")),
        (lasting(1) | {"solver": "dp"}, (422, "unsupported")),
        (lasting(1e9), (413, "too_large")),
        ({"model": {"sites": 10**8, "labels": 100}}, (413, "too_large")),
    ],
)
def test_a_bad_request_is_refused_at_submission(http, request_, expected):
    assert refusal(http.post("/v1/jobs", json=request_)) == expected
    assert http.get("/v1/jobs").json() == {"jobs": [], "next": None}


def test_an_idempotency_key_makes_one_job(server, http, data):
    headers, (files, best) = {"Idempotency-Key": str(uuid.uuid4())}, volume(10)
    with ThreadPoolExecutor(8) as pool:
        (job,) = set(pool.map(lambda _: submit(http, files=files, headers=headers), range(8)))
    assert result_of(http, job)["labeling"] == best
    assert len(list((data / "jobs").iterdir())) == 1
    assert submit(http, files=dict(reversed(files.items())), headers=headers) == job
    assert refusal(http.post("/v1/jobs", files=volume(11)[0], headers=headers)) == (409, "conflict")
    with caller(server, 1) as other:
        theirs = submit(other, TEXTBOOK, headers=headers)
        assert theirs != job
        other.delete(f"/v1/jobs/{theirs}")
    http.delete(f"/v1/jobs/{job}")
    assert result_of(http, submit(http, TEXTBOOK, headers=headers))["energy"] == 13


def test_each_key_sees_only_its_own_jobs(server, http):
    job = submit(http, TEXTBOOK)
    with caller(server, 2) as other:
        assert other.get("/v1/jobs").json()["jobs"] == []
        for method, route in (("GET", ""), ("GET", "/result"), ("GET", "/events"), ("POST", "/cancel"), ("DELETE", "")):
            assert refusal(other.request(method, f"/v1/jobs/{job}{route}")) == (404, "not_found")
    assert result_of(http, job)["energy"] == 13


def test_only_health_and_docs_need_no_key(server):
    with server.client() as stranger:
        for path in ("/healthz", "/readyz", "/docs", "/openapi.json"):
            assert stranger.get(path, headers={"Host": "labelfield.example"}).status_code == 200
        for authorization in ("", "Bearer", "Bearer wrong", f"Basic {KEYS[0]}", f"Bearer {KEYS[0]}x"):
            for method, path in (
                ("POST", "/v1/solve"),
                ("GET", "/v1/jobs"),
                ("GET", "/metrics"),
                ("GET", "/%761/jobs"),
            ):
                response = stranger.request(method, path, json=TEXTBOOK, headers={"Authorization": authorization})
                assert refusal(response) == (401, "unauthorized")
                assert response.headers["www-authenticate"] == "Bearer"


def test_pages_list_every_job_once_and_newest_first(http):
    jobs, listed, cursor = [submit(http, TEXTBOOK) for _ in range(25)], [], ""
    while cursor is not None:
        page = http.get("/v1/jobs", params={"limit": 4, "cursor": cursor}).json()
        listed, cursor = listed + [job["id"] for job in page["jobs"]], page["next"]
        # Neither a new job nor losing the one that the cursor came from may shift the pages.
        http.delete(f"/v1/jobs/{listed[-1]}")
        submit(http, TEXTBOOK)
    assert listed == jobs[::-1]
    for query in ("limit=0", "cursor=x", f"cursor={'9' * 30}-1"):
        assert refusal(http.get(f"/v1/jobs?{query}")) == (422, "invalid")
    assert refusal(http.get("/v1/jobs/%00")) == (404, "not_found")


def test_events_follow_a_job_to_its_end(http):
    *progress, (last, job) = events(http, submit(http, lasting(1.2)))
    assert (last, job["state"]) == ("done", "succeeded")
    assert {name for name, _ in progress} == {"progress"}
    iterations = [row["iteration"] for _, row in progress]
    assert len(iterations) >= 2
    assert iterations == sorted(set(iterations))


def test_cancel_keeps_the_best_labeling_of_a_running_job(http):
    running = [submit(http, lasting(60)) for _ in range(2)]
    for job in running:
        until_working(http, job)
    queued = submit(http, TEXTBOOK)
    assert refusal(http.get(f"/v1/jobs/{queued}/result")) == (409, "not_finished")
    assert http.post(f"/v1/jobs/{queued}/cancel").json()["state"] == "cancelled"
    assert refusal(http.get(f"/v1/jobs/{queued}/result")) == (409, "no_result")

    seen = status_of(http, running[0])["progress"]["energy"]
    assert http.post(f"/v1/jobs/{running[0]}/cancel").json()["state"] == "cancelled"
    result = http.get(f"/v1/jobs/{running[0]}/result").json()
    assert (result["stopped"], len(result["labeling"])) == ("cancelled", 2000)
    assert result["energy"] <= seen * (1 + 1e-9)
    assert status_of(http, running[1])["state"] == "running"
    assert status_of(http, queued)["state"] == "cancelled"


def test_deleting_a_running_job_ends_its_process_and_frees_its_slot(server, http, data):
    for _ in range(3):
        until_working(http, job := submit(http, lasting(60)))
        assert http.delete(f"/v1/jobs/{job}").status_code == 204
    eventually(lambda: not job_processes(server) and not metric(http, "labelfield_memory_reserved_bytes"), 10)
    assert not list((data / "jobs").iterdir())


def test_a_full_queue_is_busy(http):
    for _ in range(2):
        until_working(http, submit(http, lasting(60)))
    for _ in range(30):
        submit(http, TEXTBOOK)
    response = http.post("/v1/jobs", json=TEXTBOOK)
    assert refusal(response) == (503, "busy")
    assert response.headers["retry-after"]
    eventually(lambda: metric(http, 'labelfield_jobs{state="queued"}') == 30)


@pytest.mark.parametrize(("cause", "reason"), [(signal.SIGSEGV, "Segmentation fault"), (signal.SIGKILL, "memory")])
def test_a_job_whose_process_dies_fails_alone(server, http, cause, reason):
    until_working(http, doomed := submit(http, lasting(60)))
    (process,) = job_processes(server)
    until_working(http, beside := submit(http, lasting(60)))
    process.send_signal(cause)
    status = until_finished(http, doomed)
    assert (status["state"], status["error"]["code"]) == ("failed", "crashed")
    assert reason in status["error"]["detail"]
    assert refusal(http.get(f"/v1/jobs/{doomed}/result")) == (409, "no_result")
    assert result_of(http, submit(http, TEXTBOOK))["energy"] == 13
    assert status_of(http, beside)["state"] == "running"


def test_jobs_outlast_a_cleaner_of_the_temporary_folder(http, temporary):
    until_working(http, running := submit(http, lasting(1)))
    shutil.rmtree(temporary)
    assert result_of(http, submit(http, TEXTBOOK))["energy"] == 13
    assert result_of(http, running)["stopped"] == "seconds"


def test_jobs_outlast_the_process_that_starts_them(server, http):
    until_working(http, running := submit(http, lasting(1)))
    (process,) = job_processes(server)
    launcher = process.parent()
    launcher.kill()
    eventually(lambda: is_gone(launcher))
    assert result_of(http, submit(http, TEXTBOOK))["energy"] == 13
    assert result_of(http, running)["stopped"] == "seconds"
    eventually(lambda: is_gone(process))


def test_a_job_waits_for_memory_that_other_work_holds(server, http):
    blockers, (files, best) = [submit(http, lasting(60)) for _ in range(2)], volume(1_000_000)
    job = submit(http, files=files)
    with uploading(server, 165 << 20, KEYS[0]):
        eventually(lambda: metric(http, "labelfield_memory_reserved_bytes") > 165 << 20)
        for blocker in blockers:
            http.delete(f"/v1/jobs/{blocker}")
        eventually(lambda: job in [line["job"] for line in server.logged("Job waits for memory")])
        assert status_of(http, job)["state"] == "running"
    assert result_of(http, job)["labeling"] == best


def test_logs_carry_request_ids_and_no_payloads_or_keys(server, http):
    request = {"model": {"sites": ["private-name"], "labels": 2}}
    until_finished(http, job := submit(http, request, headers={"X-Request-ID": "trace-17"}))
    refused = http.post("/v1/solve?private-query", json={"private-key": 1}, headers={"X-Request-ID": 'private" id'})
    http.get("/private-path")
    eventually(lambda: server.logged("Request")[-1]["route"] == "other")
    by_id = {line["request_id"]: line for line in server.logged("Request")}
    assert (by_id["trace-17"]["route"], by_id["trace-17"]["status"]) == ("/v1/jobs", 202)
    assert by_id[refused.headers["x-request-id"]]["status"] == 422
    assert [line["request_id"] for line in server.logged("Job finished") if line["job"] == job] == ["trace-17"]
    everything = server.output() + http.get("/metrics").text
    assert "private" not in everything
    assert "-secret" not in everything
    lines = map(json.loads, server.output().splitlines())
    assert [line for line in lines if line["level"] not in ("debug", "info")] == []
