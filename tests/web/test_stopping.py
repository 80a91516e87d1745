"""How the process stops. Each test has a server of its own to end."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.jobs import RESERVED, SOLVING, TEXTBOOK, answer_status, begun, lasting, metric, refusal
from tests.support.servers import eventually, is_gone, running_server, started


def test_a_stop_answers_the_requests_under_way(tmp_path):
    with (
        running_server(tmp_path, LABELFIELD_GRACE="0.5", LABELFIELD_JOB_SLOTS="0") as server,
        server.client() as http,
        ThreadPoolExecutor() as pool,
    ):
        solve = pool.submit(http.post, "/v1/solve", json=lasting(100))
        batch = pool.submit(http.post, "/v1/batch", json=lasting(100) | {"items": [{}, {}]})
        eventually(lambda: metric(http, SOLVING) == 2)
        server.process.terminate()
        assert (solve.result().json()["stopped"], len(solve.result().json()["labeling"])) == ("cancelled", 2000)
        first, second = batch.result().json()["results"]
        assert (first["stopped"], second["error"]["code"]) == ("cancelled", "busy")
        assert server.process.wait(10) == 0


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_stopping_while_kernels_compile_leaves_no_process(tmp_path, end):
    with started("serve", tmp_path, LABELFIELD_CACHE_DIR=str(tmp_path / "empty")) as server, server.client() as http:
        eventually(lambda: list(tmp_path.glob("empty/*/*.lock")))
        compilers = server.descendants()
        assert (http.get("/healthz").status_code, refusal(http.get("/readyz"))) == (200, (503, "busy"))
        with begun(server, json.dumps(TEXTBOOK).encode()) as waiting:
            eventually(lambda: metric(http, RESERVED))
            getattr(server.process, end)()
            if end == "terminate":
                assert (answer_status(waiting), server.process.wait(10)) == (503, 0)
        assert compilers
        eventually(lambda: all(map(is_gone, compilers)), 10)
