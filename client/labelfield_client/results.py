"""The service's result, with its arrays as NumPy arrays."""

import binascii
import functools
import io
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

# A list of arrays where sites differ in their number of labels.
Rows = NDArray[np.float64] | list[NDArray[np.float64]]
Status = Literal["optimal", "feasible", "infeasible", "unknown"]


class TraceRow(TypedDict):
    iteration: int
    energy: float  # while sites are uncommitted: of the committed ones only
    seconds: float
    method: NotRequired[str]
    lower_bound: NotRequired[float]
    changed: NotRequired[int]
    uncommitted: NotRequired[int]
    temperature: NotRequired[float]
    site: NotRequired[int]
    label: NotRequired[int]
    stability: NotRequired[float]


class Messages(NamedTuple):
    to_first: Rows
    to_second: Rows


class Best(NamedTuple):
    """The k labelings of lowest energy, in order. Those that do not exist have an infinite energy and labels -1."""

    labelings: NDArray[np.int32]  # k × sites
    energies: NDArray[np.float64]  # k, or k × members


class Changed(NamedTuple):
    """The sites of a live model that took a new label, by flat index."""

    sites: NDArray[np.int32]
    labels: NDArray[Any]


@dataclass(slots=True, eq=False)
class Result:
    """`labeling` and `energy` are None when the status is `infeasible` or `unknown`.

    A stack or several sequences always have a labeling, with -1 for a member that has none. `energy` and
    `log_partition` are then totals, and `energies`, `statuses` and `log_partitions` have one entry per member.
    """

    solver: str
    status: Status
    stopped: Literal["converged", "seconds", "iterations", "gap", "energy", "memory", "cancelled"]
    labeling: NDArray[Any] | None = field(repr=False)
    energy: float | None
    lower_bound: float | None
    iterations: int
    seconds: float
    trace: list[TraceRow] = field(repr=False)
    assignment: dict[str, str | int | float] | None = field(default=None, repr=False)
    min_marginals: Rows | None = field(default=None, repr=False)
    marginals: Rows | None = field(default=None, repr=False)
    log_partition: float | None = field(default=None, repr=False)
    approximate: bool | None = field(default=None, repr=False)
    messages: Messages | None = field(default=None, repr=False)
    reparameterization: dict[str, Any] | None = field(default=None, repr=False)
    energies: NDArray[np.float64] | None = field(default=None, repr=False)
    statuses: list[Status] | None = field(default=None, repr=False)
    log_partitions: NDArray[np.float64] | None = field(default=None, repr=False)
    best: Best | None = field(default=None, repr=False)
    samples: NDArray[np.int32] | None = field(default=None, repr=False)
    changed: Changed | None = field(default=None, repr=False)
    reason: str | None = field(default=None, repr=False)  # with `infeasible`, where one site alone is the cause

    @property
    def gap(self) -> float | None:
        """The most by which `energy` can be above the optimum, where a bound is proved."""
        if self.energy is None or self.lower_bound is None:
            return None
        return 0.0 if self.energy == self.lower_bound else self.energy - self.lower_bound


def read_result(document: dict[str, Any]) -> Result:
    optional = document.get
    messages, best, changed = optional("messages"), optional("best"), optional("changed")
    return Result(
        document["solver"],
        document["status"],
        document["stopped"],
        _array(optional("labeling")),
        _number(document["energy"]),
        _number(document["lower_bound"]),
        document["iterations"],
        document["seconds"],
        list(map(read_row, document["trace"])),
        optional("assignment"),
        _rows(optional("min_marginals")),
        _rows(optional("marginals")),
        _number(optional("log_partition")),
        optional("approximate"),
        messages and Messages(_rows(messages["to_first"]), _rows(messages["to_second"])),
        _with_arrays(optional("reparameterization")),
        _array(optional("energies"), np.float64),
        optional("statuses"),
        _array(optional("log_partitions"), np.float64),
        best and Best(_array(best["labelings"], np.int32), _array(best["energies"], np.float64)),
        _array(optional("samples"), np.int32),
        changed and Changed(_array(changed["sites"], np.int32), _array(changed["labels"])),
        optional("reason"),
    )


def read_row(row: Any) -> TraceRow:
    """JSON has no infinity, so the service writes it as text."""
    for key in ("energy", "lower_bound", "stability"):
        if type(row.get(key)) is str:
            row[key] = float(row[key])
    return row  # type: ignore[no-any-return]


def _number(value: float | str | None) -> float | None:
    return None if value is None else float(value)


def _array(value: Any, dtype: Any = None) -> Any:
    """A job that another program submitted may have its arrays as lists."""
    if isinstance(value, dict):
        return _from_npy(binascii.a2b_base64(value["npy"]))
    return None if value is None else np.array(value, dtype)


def _rows(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(row, dict) or len(row) != len(value[0]) for row in value):
        return [_array(row, np.float64) for row in value]
    return _array(value, np.float64)


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return _array(value) if "npy" in value else {key: _with_arrays(item) for key, item in value.items()}
    return list(map(_with_arrays, value)) if isinstance(value, list) else value


def _from_npy(content: bytes) -> NDArray[Any]:
    """As `numpy.load`, which spends most of a small array's time on its header."""
    start = 10 + int.from_bytes(content[8:10], "little")
    shape, by_columns, dtype = _read_head(content[8:start])
    return np.frombuffer(content, dtype, offset=start).reshape(shape, order="F" if by_columns else "C").copy()


@functools.lru_cache(1024)
def _read_head(head: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(head))
