"""A model that the service keeps, so that small changes to it are answered quickly."""

import copy
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelfield_client.connection import Connection
from labelfield_client.errors import Invalid, LabelfieldError, NotFound, TooLarge, Unsupported
from labelfield_client.results import Changed, Result, read_result

# The options of `keep` that go with every later solve, unless that has its own.
_LASTING_OPTIONS = ("stop", "include", "approximate")
_SCALES = ("costs", "probs", "logits")
# How often one solve sends the model again. Behind a balancer that ignores the routing, more would only upload more.
_MOST_RESENDS = 4


class ChangeLog:
    """All changes so far, with only the latest for each site. Sites are keyed by flat index."""

    def __init__(self, site_names: Any) -> None:
        self._indices = {name: index for index, name in enumerate(site_names)} if isinstance(site_names, list) else {}
        self._labels: dict[int, Any] = {}
        self._rows: dict[int, tuple[str, Any]] = {}  # the scale and the row
        self._whole: dict[str, Any] = {}  # the latest `pairwise`, and `unary` for all sites

    def add(self, changes: Mapping[str, Any]) -> None:
        """For changes that the service has accepted. They are copied, as the caller may reuse its arrays."""
        if evidence := changes.get("evidence"):
            sites, labels = self._sites(evidence["sites"]), evidence["labels"]
            labels = labels if isinstance(labels, list | tuple) else np.asarray(labels).tolist()
            labels = labels if isinstance(labels, list | tuple) else [labels] * len(sites)
            self._labels.update(zip(sites, labels, strict=True))
        if unary := changes.get("unary"):
            self._add_rows(unary)
        if pairwise := changes.get("pairwise"):
            self._whole["pairwise"] = dict(pairwise)

    def _add_rows(self, unary: Mapping[str, Any]) -> None:
        scale = next(scale for scale in _SCALES if unary.get(scale) is not None)
        rows = _copied(unary[scale])
        if unary.get("sites") is None:
            self._whole["unary"], self._rows = {scale: rows}, {}
            return
        sites = self._sites(unary["sites"])
        if len(rows) and not np.ndim(rows[0]):
            rows = [rows] * len(sites)
        self._rows.update((site, (scale, row)) for site, row in zip(sites, rows, strict=True))

    def _sites(self, sites: Any) -> list[int]:
        listed = sites if isinstance(sites, list | tuple) else np.asarray(sites).tolist()
        return (
            [self._indices[site] if isinstance(site, str) else site for site in listed]
            if self._indices
            else list(listed)
        )

    def replay(self) -> Iterator[dict[str, Any]]:
        """Changes that lead from the model as it was kept to the model as it stands."""
        if self._whole:
            yield self._whole
        for scale in _SCALES:
            if rows := {site: row for site, (given, row) in self._rows.items() if given == scale}:
                table = [np.asarray(row, np.float64) for row in rows.values()]
                is_even = len(set(map(len, table))) == 1
                yield {"unary": {"sites": np.array(list(rows)), scale: np.array(table) if is_even else table}}
        if self._labels:
            labels = list(self._labels.values())
            is_numbers = not {str, np.str_, type(None)} & set(map(type, labels))
            yield {
                "evidence": {
                    "sites": np.array(list(self._labels)),
                    "labels": np.array(labels) if is_numbers else labels,
                }
            }


def _copied(value: Any) -> Any:
    """A deep copy in which tensors have become arrays."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(item) for item in value]
    if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
    return copy.deepcopy(value)


class LiveModel:
    """Made by `Client.keep`. Threads may share it, and take turns.

    If the service no longer has the model, it is sent again with all its changes, which costs one slow solve.

    Attributes:
        result: Of the latest solve.
        labeling: The latest labeling, or `None` while there has been none. A solve that finds none leaves it as it is.
        id: What the service calls the model at present, or `None` if it is to be sent again.
    """

    def __init__(self, connection: Connection, request: Mapping[str, Any]) -> None:
        self._connection, self._request = connection, _copied(request)
        self._log, self._lock = ChangeLog(self._request["model"].get("sites")), threading.Lock()
        self._revision: int | None = None  # of the answer that `labeling` is from
        self.id: str | None = None
        self.result = read_result(self._send_model(self._request))
        self.labeling: NDArray[Any] | None = self.result.labeling

    def solve(
        self,
        changes: Mapping[str, Any] | None = None,
        *,
        stop: Mapping[str, float] | None = None,
        include: Iterable[str] | None = None,
        approximate: bool | None = None,
    ) -> Result:
        """Applies the changes for good and solves again. If it raises, the model is as it was.

        The result has the whole `labeling`, and in `changed` the sites that differ from the last one. An option that is
        left out is as it was given to `keep`.
        """
        include = [include] if isinstance(include, str) else None if include is None else list(include)
        options = {key: self._request[key] for key in _LASTING_OPTIONS if key in self._request}
        given = {"changes": changes, "stop": stop, "include": include, "approximate": approximate}
        options |= {key: value for key, value in given.items() if value is not None}
        with self._lock:
            try:
                document = self._solve_anywhere(options)
                self._log.add(changes or {})
                self.result = self._with_labeling(read_result(document))
            except (Invalid, Unsupported, TooLarge):
                raise
            except BaseException:
                # The service may or may not have applied the changes. It drops its copy when that has been idle.
                self.id = None
                raise
            return self.result

    def _solve_anywhere(self, options: dict[str, Any]) -> dict[str, Any]:
        for _ in range(_MOST_RESENDS):
            try:
                return self._solve_there(options)
            except NotFound:
                self.id = None
        return self._solve_there(options)

    def _solve_there(self, options: dict[str, Any]) -> dict[str, Any]:
        if self.id is None:
            self._send_again()
        if self._revision is not None and self.labeling is not None:
            document = self._call({**options, "labeling": "changed"})
            # An answer that was lost on its way took its list of changed sites with it.
            if document["revision"] == self._revision + 1:
                self._revision += 1
                return document
        document = self._call(options)
        self._revision = None if document["labeling"] is None else document["revision"]
        return document

    def _send_again(self) -> None:
        """Nothing is solved until all changes are there."""
        hurried = {"stop": {"seconds": 0}, "arrays": "npy"}
        self._send_model({key: self._request[key] for key in ("model", "solver") if key in self._request} | hurried)
        model_id, self.id, self._revision = self.id, None, None
        for changes in self._log.replay():
            request = {"changes": changes, "labeling": "changed", **hurried}
            self._connection.call("POST", f"v1/models/{model_id}/solve", request)
        self.id = model_id

    def _send_model(self, request: Mapping[str, Any]) -> dict[str, Any]:
        document: dict[str, Any] = self._connection.call("POST", "v1/models", request)
        self.id, self._revision = document["id"], document["revision"]
        return document

    def _call(self, options: dict[str, Any]) -> dict[str, Any]:
        return dict(self._connection.call("POST", f"v1/models/{self.id}/solve", {**options, "arrays": "npy"}))

    def _with_labeling(self, result: Result) -> Result:
        """Fills in whichever of `labeling` and `changed` the service left out. Earlier results keep their arrays."""
        if result.changed is not None and self.labeling is not None:
            result.labeling = self.labeling.copy()
            result.labeling.reshape(-1)[result.changed.sites] = result.changed.labels
        elif result.labeling is not None:
            differs = np.ones(result.labeling.size, bool) if self.labeling is None else result.labeling != self.labeling
            sites = np.flatnonzero(differs).astype(np.int32)
            result.changed = Changed(sites, result.labeling.reshape(-1)[sites])
        if result.labeling is not None:
            self.labeling = result.labeling
        return result

    def close(self) -> None:
        """Frees the model's memory in the service. A later solve would send it again."""
        with self._lock:
            model_id, self.id = self.id, None
            if model_id is not None:
                # It is only a cache, which the service also empties by itself.
                with suppress(LabelfieldError):
                    self._connection.call("DELETE", f"v1/models/{model_id}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
