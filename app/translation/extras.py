"""Writes what a request asked for beside the labeling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from app.translation.arrays import number
from app.translation.models import NamedModel
from solvers.engine.extras import EdgeMessages, Ranking, Reparameterization
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64, I32, I64

Writer = Callable[[Array], Any]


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
    ends = shapes.reshape(len(shapes), -1).prod(axis=1).cumsum().tolist()
    pieces = zip([0, *ends], ends, shapes.tolist(), strict=False)
    return [write(values[start:end].reshape(shape)) for start, end, shape in pieces]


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
