"""Live models in a real service: keys, turns, memory, expiry, metrics, and the client that hides their loss."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import httpx
import numpy as np
import pytest
from labelfield_client import Client, Invalid, Unreachable

from app.errors import NotFound
from app.operations.live_models import LiveModels
from app.operations.memory import MemoryPool, PooledAccount
from tests.live.support import Kept
from tests.support.servers import eventually, running_server

CHAIN = {"unary": {"costs": [[0, 1], [1, 0], [0, 1]]}, "graph": {"type": "chain"}, "pairwise": {"type": "potts"}}


def grid(size, labels=2, seed=0):
    costs = np.random.default_rng(seed).random((size, size, labels))
    return {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0.3}}


def metric(http, name):
    return float(re.search(rf"^labelfield_{re.escape(name)} (\S+)$", http.get("/metrics").text, re.M)[1])


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    settings = {"LABELFIELD_API_KEYS": "first,second", "LABELFIELD_MAX_MEMORY": "40MiB"}
    with running_server(tmp_path_factory.mktemp("live"), LABELFIELD_JOB_SLOTS="0", **settings) as server:
        yield server


@pytest.fixture
def first(small_server):
    with small_server.client(headers={"Authorization": "Bearer first"}) as http:
        yield http


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_a_model_belongs_to_its_key(first):
    kept = first.post("/v1/models", json={"model": CHAIN})
    path, other = kept.headers["Location"], {"Authorization": "Bearer second"}
    assert (kept.status_code, path) == (201, f"/v1/models/{kept.json()['id']}")
    for refused in (first.post(f"{path}/solve", json={}, headers=other), first.delete(path, headers=other)):
        assert (refused.status_code, refused.json()["code"]) == (404, "not_found")
    assert first.post(f"{path}/solve", json={}).json()["labeling"] == kept.json()["labeling"]
    assert [first.delete(path).status_code for _ in range(2)] == [204, 404]


def test_models_count_against_the_limit_and_give_way(small_server, first):
    with Client(small_server.url, api_key="first", retries=0) as client:
        kept = [client.keep(grid(200, seed=seed)) for seed in range(3)]
        for live in kept[::-1]:
            live.solve({"evidence": {"sites": [0], "labels": [1]}})
        assert metric(first, "live_models") == 3
        assert 12e6 < metric(first, "live_model_bytes") <= metric(first, "memory_reserved_bytes")
        assert client.solve(grid(560)).status == "optimal"
        assert 1 <= metric(first, 'live_models_dropped_total{reason="memory"}') <= 2
        assert first.post(f"/v1/models/{kept[0].id}/solve", json={}).status_code == 200
        assert first.post(f"/v1/models/{kept[2].id}/solve", json={}).status_code == 404
        assert (kept[2].solve().labeling == client.solve(grid(200, seed=2) | {"evidence": {0: 1}}).labeling).all()
        for live in kept:
            live.close()
        assert metric(first, "live_models") == 0
        eventually(lambda: metric(first, "memory_reserved_bytes") == 0)


def test_an_idle_model_goes_but_not_one_at_work():
    async def scenario():
        pool = MemoryPool(1 << 20)
        models, accounts = LiveModels(pool, idle_seconds=0.01), [PooledAccount(pool) for _ in range(3)]
        models.start()
        live = Kept(CHAIN).live
        idle, at_work = (models.add(live, "key", account) for account in accounts[:2])
        with patch("time.monotonic", return_value=0.0):
            turn = models.turn(at_work, "key", accounts[2])
            await turn.__aenter__()
        while pool.taken > live.size:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.03)
        assert not pool.take(pool.limit)
        await turn.__aexit__(None, None, None)
        models.remove(at_work, "key")
        with pytest.raises(NotFound):
            models.remove(idle, "key")
        assert pool.taken == 0

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_calls_on_one_model_take_turns(client, http):
    live = client.keep(grid(40))

    def pin(row):
        changes = {"evidence": {"sites": list(range(40 * row, 40 * row + 30)), "labels": row % 2}}
        return http.post(f"/v1/models/{live.id}/solve", json={"changes": changes, "labeling": "changed"}).json()

    with ThreadPoolExecutor(8) as pool:
        results = sorted(pool.map(pin, range(40)), key=lambda result: result["revision"])
    assert [result["revision"] for result in results] == list(range(1, 41))
    labeling = live.labeling.copy()
    for result in results:
        labeling.flat[result["changed"]["sites"]] = result["changed"]["labels"]
    evidence = np.where(np.arange(40) < 30, np.arange(40)[:, None] % 2, -1)
    assert (labeling == client.solve(grid(40) | {"evidence": evidence}).labeling).all()
    # The client has missed those answers, and notices.
    assert (live.solve().labeling == labeling).all()


def test_a_caller_who_hangs_up_leaves_the_model_whole(client, http):
    model = grid(100, labels=3) | {"pairwise": {"type": "potts", "weight": -1}}
    model["graph"]["connectivity"] = 8
    live = client.keep(model, solver="trws", stop={"iterations": 2})
    endless = {"changes": {"evidence": {"sites": [5], "labels": [2]}}, "stop": {"gap": 0, "seconds": 600}}
    with pytest.raises(httpx.ReadTimeout):
        http.post(f"/v1/models/{live.id}/solve", json=endless, timeout=0.5)
    result = live.solve()
    assert result.labeling.flat[5] == 2
    assert result.energy == pytest.approx(client.energy(model, result.labeling))


def test_the_client_sends_a_lost_model_again_with_all_its_changes(client, http):
    rng, model = np.random.default_rng(1), grid(12, labels=2)
    costs, evidence = model["unary"]["costs"].copy(), np.full((12, 12), -1)
    with client.keep(model) as live:
        model["unary"]["costs"][:] = 0
        for step in range(30):
            sites, values = rng.choice(144, 9, replace=False), rng.random((9, 2))
            evidence.flat[sites[:4]] = labels = rng.integers(-1, 2, 4)
            scale = str(rng.choice(["costs", "probs", "logits"]))
            costs.reshape(-1, 2)[sites] = {"costs": values, "probs": -np.log(values), "logits": -values}[scale]
            changes = {"evidence": {"sites": sites[:4], "labels": labels}, "unary": {"sites": sites, scale: values}}
            if step % 11 == 10:
                costs, model["pairwise"]["weight"] = rng.random((12, 12, 2)), rng.random()
                changes |= {"unary": {"costs": costs}, "pairwise": {"weight": model["pairwise"]["weight"]}}
            if step % 3 == 0:
                assert http.delete(f"/v1/models/{live.id}").status_code == 204
            with pytest.raises(Invalid):
                live.solve({"evidence": {"sites": [0, 144], "labels": 1}})
            earlier, before = live.result, live.labeling.copy()
            result, cold = live.solve(changes), client.solve(model | {"unary": {"costs": costs}, "evidence": evidence})
            assert (result.labeling == cold.labeling).all()
            assert result.energy == pytest.approx(cold.energy)
            assert (earlier.labeling == before).all()
            assert result.changed.sites.tolist() == np.flatnonzero(before != live.labeling).tolist()
        last = live.id
    assert http.delete(f"/v1/models/{last}").status_code == 404


def test_the_client_replays_names_and_rows_of_different_lengths(client, http):
    model = {"sites": ["a", "b"], "labels": [["x", "y"], ["u", "v", "w"]]}
    model |= {"factors": [{"sites": ["a", "b"], "costs": [[0, 1, 2], [3, 4, 5]]}]}
    live = client.keep(model)
    live.solve(
        {"evidence": {"sites": [0], "labels": ["x"]}, "unary": {"sites": ["b", "a"], "costs": [[9, 0, 9], [1, 2]]}}
    )
    live.solve({"evidence": {"sites": ["a"], "labels": "y"}})
    http.delete(f"/v1/models/{live.id}")
    assert (live.solve().assignment, live.result.energy) == ({"a": "y", "b": "v"}, 6)
    assert "no allowed label" in live.solve({"unary": {"sites": ["a"], "costs": [0, np.inf]}}).reason
    assert (live.result.labeling, live.labeling.tolist()) == (None, [1, 1])
    assert live.solve({"evidence": {"sites": ["a"], "labels": -1}}).labeling.tolist() == [0, 1]


@pytest.mark.parametrize("retries", [0, 1])
def test_an_answer_that_is_lost_on_its_way_does_not_mislead_the_client(server, retries):
    class LosesFirstChange(httpx.HTTPTransport):
        has_lost = False

        def handle_request(self, request):
            response = super().handle_request(request)
            if not self.has_lost and "changes" in json.loads(request.read()):
                self.has_lost = True
                response.close()
                raise httpx.ReadError("The connection was reset.")
            return response

    with Client(server.url, retries=retries, transport=LosesFirstChange()) as client:
        live, changes = client.keep(CHAIN), {"evidence": {"sites": [0, 1, 2], "labels": 1}}
        if retries:
            assert live.solve(changes).labeling.tolist() == [1, 1, 1]
        else:
            with pytest.raises(Unreachable):
                live.solve(changes)
            assert live.solve().labeling.tolist() == [0, 0, 0]
