"""The Python client against a real service, and against scripted answers for the failures that one cannot order."""

import email.utils
import gzip
import math
import pickle
import time
import tracemalloc

import httpx
import labelfield_client as lf
import numpy as np
import pytest
from labelfield_client import Client, body

from app.schemas.request import TEXTBOOK_MODEL
from tests.support.workloads import endless, grid, grid_energy


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url, trust_env=False) as client:
        yield client


def test_the_textbook_chain_with_all_its_extras(client):
    extras = ["min_marginals", "marginals", "log_partition", "messages", "reparameterization"]
    result = client.solve(TEXTBOOK_MODEL, solver="dp", include=extras)
    assert (result.status, result.energy, result.gap) == ("optimal", 13, 0)
    assert result.labeling.tolist() == [1, 0, 0, 1]
    assert result.labeling.flags.writeable
    assert result.assignment == {"p": "on", "q": "off", "r": "off", "s": "on"}
    assert result.min_marginals[0].tolist() == [15, 13]
    assert result.marginals.sum(axis=1) == pytest.approx(1)
    assert result.log_partition > -13
    assert result.messages.to_second[0].tolist() == [3, 2]
    assert isinstance(result.reparameterization["unary"]["costs"], np.ndarray)
    assert client.energy(result.reparameterization, [0, 1, 1, 0]) == client.energy(TEXTBOOK_MODEL, [0, 1, 1, 0])


class Tensor:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


LAYOUTS = {
    "plain": lambda costs: costs,
    "by columns": np.asfortranarray,
    "channels first underneath": lambda costs: np.moveaxis(np.moveaxis(costs, -1, 0).copy(), 0, -1),
    "reversed": lambda costs: costs[::-1].copy()[::-1],
    "strided": lambda costs: costs.repeat(2, axis=1)[:, ::2],
    "broadcast": lambda costs: np.broadcast_to(costs[:1], costs.shape),
    "big-endian": lambda costs: costs.astype(">f4"),
    "half": lambda costs: costs.astype(np.float16),
    "boolean": lambda costs: costs > 0.5,
    "a framework's tensor": Tensor,
}


@pytest.mark.parametrize("shape", [(3, 4), (12, 10), (310, 300)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_arrive_whatever_their_layout(client, layout, shape):
    model = grid(*shape)
    model["unary"]["costs"] = LAYOUTS[layout](model["unary"]["costs"])
    result = client.solve(model, solver="icm", stop={"iterations": 1})
    assert result.labeling.shape == shape
    assert result.energy == pytest.approx(grid_energy(model, result.labeling))


def test_numpy_values_stand_anywhere(client):
    counts = np.arange(100) % 2 + 2
    model = {
        "sites": np.array([f"s{site}" for site in range(100)]),
        "labels": counts,
        "unary": {"costs": [np.arange(count, dtype=np.float32) for count in counts]},
        "factors": [{"sites": np.array([0, 1]), "costs": np.array([[np.inf, 5, 5], [0, 5, 5]])}],
        "evidence": {np.str_("s3"): np.int64(2)},
    }
    result = client.solve(model, stop={"seconds": np.float32(5), "iterations": np.int64(999)}, include="min_marginals")
    assert result.energy == 3
    assert result.labeling[:4].tolist() == [1, 0, 0, 2]
    assert [len(row) for row in result.min_marginals] == counts.tolist()
    assert result.min_marginals[3].tolist() == [math.inf, math.inf, 3]
    assert client.solve(grid() | {"evidence": {np.int64(0): 2}}, solver="icm").labeling[0, 0] == 2


def test_a_starting_labeling(client):
    start = np.ones((12, 10), np.uint8)
    result = client.solve(grid(), solver="icm", initial=start)
    assert result.trace[0]["energy"] == pytest.approx(grid_energy(grid(), start))
    assert client.energy(grid(), start) == pytest.approx(grid_energy(grid(), start))


def test_a_uai_file_by_path_or_as_bytes(client, tmp_path):
    (tmp_path / "model.gz").write_bytes(gzip.compress(b"MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 9 6"))
    assert client.solve({"uai": tmp_path / "model.gz"}).labeling.tolist() == [1, 1]
    assert client.solve({"uai": tmp_path / "model.gz", "evidence": b"1 0 0"}).labeling.tolist() == [0, 2]


def test_infinities_come_back_as_numbers(client):
    model = {"labels": 1, "unary": {"costs": np.zeros((2, 1))}, "factors": [{"sites": [0, 1], "costs": [[np.inf]]}]}
    result = client.solve(model, solver="dp")
    assert (result.status, result.labeling, result.lower_bound, result.gap) == ("infeasible", None, math.inf, None)
    assert result.trace[-1]["energy"] == client.energy(model, [0, 0]) == math.inf


def test_a_batch_keeps_each_error_in_its_place(client, monkeypatch):
    monkeypatch.setattr(body, "_MOST_PARTS", 2)
    models = [grid(9, width) for width in range(8, 13)]
    models[4]["unary"]["costs"] = np.asfortranarray(models[4]["unary"]["costs"])
    items = [{"model": {"unary": model["unary"]}} for model in models]
    items[1]["solver"] = "dp"
    results = client.batch(items, models[0], solver="icm")
    assert isinstance(results.pop(1), lf.Unsupported)
    del models[1]
    for model, result in zip(models, results, strict=True):
        assert result.energy == pytest.approx(grid_energy(model, result.labeling))


def test_inspect_and_the_catalogue(client):
    inspection = client.inspect(grid())
    assert inspection["shape"] == [12, 10]
    assert [fit["name"] for fit in inspection["solvers"]] == [solver["name"] for solver in client.solvers()]


def test_errors_are_typed_and_carry_the_problem(client):
    with pytest.raises(lf.Invalid, match=r"/model/unary.*probab") as caught:
        client.solve({"unary": {"probs": -np.ones((50, 2))}})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, copy.code, copy.detail) == (422, "invalid", caught.value.detail)
    with pytest.raises(lf.TooLarge):
        client.solve({"sites": 10**10, "labels": 1000})
    with pytest.raises(lf.Invalid, match="stpo"):
        client.solve(TEXTBOOK_MODEL, stpo={})


@pytest.mark.parametrize("costs", [np.ma.masked_less(np.eye(20), 1), np.eye(20, dtype=complex), {1, 2}])
def test_what_cannot_be_sent_is_refused(client, costs):
    with pytest.raises(TypeError, match=r"mask|complex|set"):
        client.solve({"unary": {"costs": costs}})


def test_an_array_is_sent_once_and_never_copied_whole():
    costs = np.zeros((1000, 1000, 4)).transpose(1, 0, 2)
    tracemalloc.start()
    sent = body.Body({"first": costs, "again": costs})
    size = sum(map(len, sent))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert costs.nbytes < size == int(sent.headers["Content-Length"]) < costs.nbytes + 1000
    assert peak < costs.nbytes / 10


def test_life_of_a_job(client):
    job = client.submit(grid(), solver="hcf")
    result = job.wait(timeout=30)
    assert (result.labeling == client.solve(grid(), solver="hcf").labeling).all()
    assert client.job(job.id).status().state == "succeeded"
    assert next(client.jobs()).id == job.id
    job.delete()
    with pytest.raises(lf.NotFound):
        job.status()


def test_a_job_that_another_program_submitted_has_arrays_too(client, http):
    model = {"labels": [2, 3], "unary": {"costs": [["inf", 1], [0, 1, 2]]}}
    result = client.job(http.post("/v1/jobs", json={"model": model, "include": ["min_marginals"]}).json()["id"]).wait(
        30
    )
    assert result.labeling.tolist() == [1, 0]
    assert [row.tolist() for row in result.min_marginals] == [[math.inf, 1], [1, 2, 3]]


def test_following_and_cancelling_a_job(client):
    job, rows = client.submit(**endless()), []
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.01)
    with pytest.raises(lf.NotFinished):
        job.result()
    for row in job.progress():
        rows.append(row)
        if len(rows) == 2:
            job.cancel()
    result = job.wait(timeout=30)
    assert (result.stopped, result.labeling.shape) == ("cancelled", (150, 150))
    assert result.energy <= rows[1]["energy"] < rows[0]["energy"]


def test_a_lost_answer_does_not_duplicate_the_job(server, client):
    class LosesAnswers(httpx.HTTPTransport):
        to_lose = 2

        def handle_request(self, request):
            response = super().handle_request(request)
            if self.to_lose:
                self.to_lose -= 1
                response.close()
                raise httpx.ReadError("lost")
            return response

    before = {status.id for status in client.jobs()}
    job = Client(server.url, transport=LosesAnswers()).submit(grid(), solver="icm")
    assert {status.id for status in client.jobs()} - before == {job.id}


def test_an_idempotency_key_names_one_request(client):
    first, again = (client.submit(grid(), solver="icm", idempotency_key="once") for _ in range(2))
    assert first.id == again.id
    with pytest.raises(lf.Conflict):
        client.submit(grid(), solver="hcf", idempotency_key="once")


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


def scripted(*answers, **options):
    """A client that opens no socket, and gets these responses or errors in turn."""
    waiting = list(answers)

    def answer(request):
        if isinstance(waiting[0], Exception):
            raise waiting.pop(0)
        return waiting.pop(0)

    return Client("http://scripted", transport=httpx.MockTransport(answer), **options)


def busy(wait):
    return httpx.Response(503, headers={"Retry-After": wait}, json={"status": 503, "code": "busy", "detail": "Full."})


def test_retries_honour_retry_after_as_seconds_or_a_date(pauses):
    date = email.utils.formatdate(time.time() + 30, usegmt=True)
    client = scripted(busy("7"), busy(date), httpx.ConnectError("down"), httpx.Response(200, json={"energy": 2}))
    assert client.energy(TEXTBOOK_MODEL, [0]) == 2
    assert 7 <= pauses[0] < 8
    assert 25 < pauses[1] < 31
    assert 0 < pauses[2] < 1


@pytest.mark.parametrize(
    ("answers", "error", "text", "waits"),
    [
        ([busy("1")] * 3, lf.Busy, "Full", 2),
        ([busy("86400")], lf.Busy, "Full", 0),
        ([httpx.ConnectError("refused")] * 3, lf.Unreachable, "http://scripted: refused", 2),
        ([httpx.ReadTimeout("timed out")], lf.Unreachable, "timed out", 0),
        ([httpx.Response(502, text="<h1>Bad gateway</h1>")] * 3, lf.ServiceError, "502 Bad Gateway", 2),
        ([httpx.Response(404, json={"detail": "Not Found"})], lf.ServiceError, "not Labelfield's", 0),
        ([httpx.Response(200, text="<h1>Welcome</h1>")], lf.ServiceError, "not Labelfield's", 0),
    ],
)
def test_when_the_client_gives_up(pauses, answers, error, text, waits):
    with pytest.raises(error, match=text):
        scripted(*answers, retries=2).solvers()
    assert len(pauses) == waits


def test_progress_survives_a_broken_stream(pauses):
    def breaks():
        yield b': ping\n\nevent: progress\ndata: {"energy": "inf"}\n\nevent: progress\ndata: {"ener'
        raise httpx.ReadError("reset")

    rest = (
        'event: progress\ndata: {"energy": "inf"}\n\nevent: progress\ndata: {"energy": 4}\n\nevent: done\ndata: {}\n\n'
    )
    job = scripted(httpx.Response(200, content=breaks()), httpx.Response(200, text=rest)).job("a")
    assert [row["energy"] for row in job.progress()] == [math.inf, 4]
    with pytest.raises(lf.Unreachable):
        list(scripted(*(httpx.Response(200, text="") for _ in range(3)), retries=1).job("a").progress())


def test_a_failed_job_raises_its_reason_and_jobs_are_paged():
    failed = {"id": "a", "state": "failed", "error": {"status": 500, "code": "crashed", "detail": "Out of memory."}}
    with pytest.raises(lf.JobFailed, match="Out of memory"):
        scripted(httpx.Response(200, json=failed)).job("a").wait()
    pages = [{"jobs": [failed], "next": "b"}, {"jobs": [{"id": "b", "state": "queued"}], "next": None}]
    assert [job.id for job in scripted(*(httpx.Response(200, json=page) for page in pages)).jobs()] == ["a", "b"]
