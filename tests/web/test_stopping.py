"""What the process does before it is ready, and how it stops. Each test has a server of its own."""

import fcntl
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from solvers.runtime.cache import cache_folder
from solvers.runtime.jit import KERNELS
from tests.support.jobs import RESERVED, SOLVING, TEXTBOOK, answer_status, begun, lasting, metric, refusal, volume
from tests.support.servers import eventually, is_gone, running_server, started


def test_a_request_waits_only_for_the_kernels_that_it_needs(tmp_path):
    """The cache lacks the kernels of annealing, whose locks are held here as if another process were compiling them."""
    cache = tmp_path / "cache"
    for folder in {cache_folder(kernel.__module__) for kernel in KERNELS}:
        shutil.copytree(folder, cache / folder.name)
    annealing = cache / cache_folder("solvers.kernels.local.anneal").name
    checksums = {file: file.read_bytes() for file in annealing.glob("*.sha256")}
    files, best = volume(1000, solver="anneal")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        locks = [stack.enter_context(open(file.with_suffix(".lock"), "w")) for file in checksums]
        for file, lock in zip(checksums, locks, strict=True):
            fcntl.flock(lock, fcntl.LOCK_EX)
            file.unlink()
        server = stack.enter_context(started("serve", tmp_path, LABELFIELD_CACHE_DIR=str(cache)))
        http = stack.enter_context(server.client())
        server.wait_for("Compiling")
        waiting = pool.submit(http.post, "/v1/solve", files=files)
        assert http.post("/v1/solve", json=TEXTBOOK).json()["energy"] == 13
        assert refusal(http.get("/readyz")) == (503, "busy")
        eventually(lambda: metric(http, RESERVED) and not metric(http, SOLVING))
        assert not waiting.done()
        for file, checksum in checksums.items():
            file.write_bytes(checksum)
        assert waiting.result().json()["labeling"] == best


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
