"""The service's routes as methods."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, Self, TypedDict, Unpack

from numpy.typing import ArrayLike

from labelfield_client.body import plain_model
from labelfield_client.connection import Connection, open_http
from labelfield_client.errors import ServiceError, error_of
from labelfield_client.fits import Fit, read_fit
from labelfield_client.jobs import Job, JobStatus, read_status
from labelfield_client.live import LiveModel
from labelfield_client.results import Result, read_result

# The API's own model. An array may stand wherever a list does, and a `Path` or bytes for a UAI text.
Model = Mapping[str, Any]


class Options(TypedDict, total=False):
    """The keys of a request beside its model."""

    solver: str | Mapping[str, Any] | None
    stop: Mapping[str, float] | None
    initial: ArrayLike | None
    include: Iterable[str] | None
    approximate: bool | None
    best: int | None
    samples: Mapping[str, int] | None
    maximize: ArrayLike | None


class FitOptions(TypedDict, total=False):
    """The keys of a fit beside its model, its pointers and its examples."""

    objective: Literal["likelihood", "accuracy"] | None
    l2: float | None
    solver: str | Mapping[str, Any] | None
    stop: Mapping[str, float] | None


# Each has a `truth`, and may have a `model` that overrides the shared one key by key.
Examples = Iterable[Mapping[str, Any]]


class Client:
    """A connection to one service, which threads may share.

    `url` defaults to LABELFIELD_URL or else http://127.0.0.1:8000, and `api_key` to LABELFIELD_API_KEY. A call that
    finds the service busy or away is tried `retries` more times. `timeout` is the longest silence to sit through: none
    by default, as `stop` bounds each solve. Other keywords, such as `verify` or `proxy`, go to `httpx.Client`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        retries: int = 5,
        timeout: float | None = None,
        **http_options: Any,
    ) -> None:
        url = url or os.environ.get("LABELFIELD_URL") or "http://127.0.0.1:8000"
        http = open_http(url, api_key, timeout, **http_options)
        self._connection = Connection(http, retries)
        # A job outlasts a restart of the service, and so should whoever waits for it.
        self._job_connection = Connection(http, 2 * retries)

    def solve(self, model: Model, **options: Unpack[Options]) -> Result:
        """Finds a labeling of low energy."""
        return read_result(self._connection.call("POST", "v1/solve", _request(model=model, **options)))

    def batch(
        self, items: Iterable[Mapping[str, Any]], model: Model | None = None, **options: Unpack[Options]
    ) -> list[Result | ServiceError]:
        """Solves each item, a request that overrides `options`, and `model` key by key.

        An item that is refused has its error in the place of its result.
        """
        request = _request(model=model, items=[_request(**item) for item in items], **options)
        answers = self._connection.call("POST", "v1/batch", request)["results"]
        return [error_of(answer["error"]) if "error" in answer else read_result(answer) for answer in answers]

    def keep(self, model: Model, **options: Unpack[Options]) -> LiveModel:
        """Solves the model and keeps it in the service, so that small changes to it are answered quickly."""
        return LiveModel(self._connection, _request(model=model, **options))

    def fit(
        self, model: Model, learn: str | Iterable[str], examples: Examples | None = None, **options: Unpack[FitOptions]
    ) -> Fit:
        """Learns what the JSON pointers in `learn` name: from examples, or without them from the `observed` data."""
        return read_fit(self._connection.call("POST", "v1/fit", _fit_request(model, learn, examples, options)), model)

    def energy(self, model: Model, labeling: ArrayLike) -> float:
        """The energy of a labeling, infinite if it is forbidden."""
        request = {"model": plain_model(model), "labeling": labeling}
        return float(self._connection.call("POST", "v1/energy", request)["energy"])

    def inspect(self, model: Model) -> dict[str, Any]:
        """The model's size, structure and memory, and which solvers can take it."""
        return dict(self._connection.call("POST", "v1/inspect", {"model": plain_model(model)}))

    def solvers(self) -> list[dict[str, Any]]:
        """Every solver, with its guarantee, requirements and options."""
        return list(self._connection.call("GET", "v1/solvers")["solvers"])

    def submit(self, model: Model, *, idempotency_key: str | None = None, **options: Unpack[Options]) -> Job[Result]:
        """Stores a job. Submitting the same request again under the same `idempotency_key` gives the same job."""
        return Job(self._job_connection, self._store(_request(model=model, **options), idempotency_key))

    def submit_fit(
        self,
        model: Model,
        learn: str | Iterable[str],
        examples: Examples | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[FitOptions],
    ) -> Job[Fit]:
        """Stores a `fit` as a job."""
        job_id = self._store(_fit_request(model, learn, examples, options), idempotency_key)
        return Job(self._job_connection, job_id, partial(read_fit, model=model))

    def _store(self, request: dict[str, Any], idempotency_key: str | None) -> str:
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        return str(self._connection.call("POST", "v1/jobs", request, headers)["id"])

    def job(self, id: str) -> Job[Any]:
        """The job that was submitted under this id, by any program with the same API key. It may be a fit."""
        return Job(self._job_connection, id, _read_either)

    def jobs(self) -> Iterator[JobStatus]:
        """All jobs, newest first."""
        params: dict[str, str] = {}
        while True:
            page = self._connection.call("GET", "v1/jobs", params=params)
            yield from map(read_status, page["jobs"])
            if not page["next"]:
                return
            params = {"cursor": page["next"]}

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _request(**keys: Any) -> dict[str, Any]:
    request = {key: value for key, value in keys.items() if value is not None}
    request["arrays"] = "npy"
    if "model" in request:
        request["model"] = plain_model(request["model"])
    if "include" in request:
        request["include"] = [request["include"]] if isinstance(request["include"], str) else list(request["include"])
    return request


def _fit_request(
    model: Model, learn: str | Iterable[str], examples: Examples | None, options: FitOptions
) -> dict[str, Any]:
    if examples is not None:
        examples = [{**each, "model": plain_model(each.get("model") or {})} for each in examples]
    return _request(model=model, learn=[learn] if isinstance(learn, str) else list(learn), examples=examples, **options)


def _read_either(document: dict[str, Any]) -> Result | Fit:
    return read_fit(document) if "parameters" in document else read_result(document)
