"""Writes what a request asked for beside the labeling."""

from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
import pybase64

from app.translation.arrays import json_array, npy_array, number
from app.translation.models import NamedModel
from solvers.engine.extras import MOST_REPARAMETERIZED_ENTRIES, EdgeMessages, Ranking, Reparameterization
from solvers.model.model import Array, Model, starts_of
from solvers.model.traits import table_entries
from solvers.runtime.jit import F64, I32, I64

Writer = Callable[[Array], Any]

# A float64 and its text, which is copied into the response: up to 24 characters of JSON, or 11 of base64.
_BYTES_PER_NUMBER = {"json": 64, "npy": 32}
# More for each of a list of rows that differ in length, mostly for the .npy header that each one has.
_BYTES_PER_ROW = {"json": 50, "npy": 520}


def written_memory(model: Model, include: frozenset[str], arrays: str) -> int:
    """Bytes for the answers shaped like the unary costs, from when the solver hands them over until they are sent."""
    numbers = rows = 0
    for _ in include & {"marginals", "min_marginals", "reparameterization"}:
        numbers, rows = numbers + model.entries, rows + model.sites
    if "messages" in include:
        numbers, rows = numbers + 2 * model.edge_count * model.entries // model.sites, rows + 2 * model.edge_count
    if "reparameterization" in include:
        numbers, rows = numbers + min(table_entries(model), MOST_REPARAMETERIZED_ENTRIES), rows + model.edge_count
    return _BYTES_PER_NUMBER[arrays] * numbers + (_BYTES_PER_ROW[arrays] * rows if len(model.terms.unary.starts) else 0)


def written_extras(extras: dict[str, Any], include: frozenset[str], named: NamedModel, write: Writer) -> dict[str, Any]:
    """The result's keys for `Run.include`. An answer that the solver did not reach is `None`."""
    names = set(include) - {"maximize"}
    if "log_partition" in include and "log_partitions" in extras:
        names.add("log_partitions")
    return {
        name: None if extras.get(name) is None else written_extra(name, extras[name], named, write)
        for name in sorted(names)
    }


def written_extra(name: str, extra: Any, named: NamedModel, write: Writer) -> Any:
    model = named.model
    if isinstance(extra, EdgeMessages):
        first, second = model.label_counts[extra.ends.T]
        return {"to_first": _rows(extra.to_first, first, write), "to_second": _rows(extra.to_second, second, write)}
    if isinstance(extra, Reparameterization):
        return _reparameterized_model(extra, named, write)
    if isinstance(extra, Ranking):
        return {"labelings": _labelings(extra.labelings, model, write), "energies": write(extra.energies)}
    if name == "samples":
        return _labelings(extra, model, write)
    if name == "log_partition":
        return number(extra)
    if name == "log_partitions":
        return write(extra)
    if model.mask is not None:
        extra = np.where(model.mask.repeat(model.labels), extra, 0.0 if name == "marginals" else np.inf)
    return _like_unary(extra, model, write)


def _labelings(labelings: I32, model: Model, write: Writer) -> Any:
    if model.mask is not None:
        labelings = np.where(model.mask, labelings, np.int32(-1))
    return write(labelings.reshape(-1, *model.shape))


def _like_unary(values: F64, model: Model, write: Writer) -> Any:
    if len(model.terms.unary.starts):
        return _rows(values, model.label_counts, write)
    return write(values.reshape(*model.shape, model.labels))


def _rows(values: F64, shapes: I64, write: Writer) -> Any:
    """Arrays of these lengths or shapes, laid end to end: as one array if they are all alike, and as a list if not."""
    if not len(shapes):
        return []
    if (shapes == shapes[0]).all():
        return write(values.reshape(len(shapes), *shapes[:1].reshape(-1)))
    # One Python object for each row would take a hundred times the memory of its text, so rows of one shape are
    # written together and their texts are put in order.
    shapes = shapes.reshape(len(shapes), -1)
    starts, texts = starts_of(shapes.prod(axis=1)), np.empty(len(shapes), object)
    keys = shapes[:, 0] * (shapes.max() + 1) + shapes[:, -1]
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        shape = shapes[rows[0]]
        alike = values[starts[rows, None] + np.arange(shape.prod())].reshape(len(rows), *shape)
        texts[rows] = _npy_texts(alike) if write is npy_array else _json_texts(alike)
    return orjson.Fragment(b"[%b]" % b",".join(texts))


def _json_texts(rows: F64) -> list[bytes]:
    """The JSON of each entry along the first axis."""
    closing, opening = b"]" * (rows.ndim - 1), b"[" * (rows.ndim - 1)
    text = orjson.dumps(json_array(rows))[1:-1]
    return text.replace(closing + b"," + opening, closing + b"|" + opening).split(b"|")


def _npy_texts(rows: F64) -> list[bytes]:
    """The JSON of each entry along the first axis, as a .npy file."""
    # All rows have one header. It is taken from their minimum, so that a NaN in any is caught as usual.
    size, data = rows[0].nbytes, rows.tobytes()
    header = pybase64.b64decode(npy_array(rows.min(axis=0))["npy"])[:-size]
    files = (header + data[start : start + size] for start in range(0, len(data), size))
    return [b'{"npy":"%b"}' % pybase64.b64encode(file) for file in files]


def _reparameterized_model(changed: Reparameterization, named: NamedModel, write: Writer) -> dict[str, Any]:
    model, spec = named.model, named.spec
    is_chain = len(model.offsets) == 1
    written: dict[str, Any] = {
        "sites": spec.sites or model.sites,
        "labels": spec.labels or model.label_counts,
        "unary": {"costs": _like_unary(changed.unary, model, write)},
        "graph": {"type": "chain"} if is_chain else {"type": "edges", "edges": write(changed.ends)},
        "pairwise": {"type": "table", "costs": _rows(changed.tables, model.label_counts[changed.ends], write)},
    }
    if changed.factors:
        written["factors"] = [{"sites": sites, "costs": write(table)} for sites, table in changed.factors]
    return written
