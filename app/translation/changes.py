"""From a live model's `changes` to checked arrays. Nothing here touches the model, so a refusal leaves it as it was."""

from typing import Any

import numpy as np

from app.schemas.live import EvidenceChange, ModelChanges, UnaryChange
from app.translation.arrays import read_arrays
from app.translation.factors import one_scale
from app.translation.live import Origin
from app.translation.names import Names
from app.translation.reader import Reader
from solvers.errors import Invalid
from solvers.kernels.terms import Pairwise
from solvers.live.editable import Changes, NewRows, Pins
from solvers.model.build import potentials
from solvers.model.build.costs import BadEntry, finite, indices, to_costs
from solvers.model.build.unary import labels_or_none
from solvers.model.continuous import ContinuousModel
from solvers.model.dense.term import DenseTerm
from solvers.model.model import Array, Model, shape_text, spans
from solvers.runtime.jit import I32

# A listed site as it is checked, and the indices and costs that changing it passes through.
_BYTES_PER_SITE, _BYTES_PER_COST = 64, 16


def read_changes(given: ModelChanges | None, model: Model, origin: Origin, reader: Reader) -> Changes:
    if given is None:
        return Changes()
    return Changes(
        _pins(given.evidence, model, origin.names, reader) if given.evidence else None,
        _rows(given.unary, model, origin, reader) if given.unary else None,
        _reweighted(given.pairwise.weight, model, origin, reader) if given.pairwise else None,
    )


def _has_booleans(given: Any, values: Array) -> bool:
    """Lists are read as floats, so their first entry is looked at."""
    while isinstance(given, list) and given:
        given = given[0]
    return isinstance(given, bool) or values.dtype.kind == "b"


def _sites(given: Any, model: Model, names: Names, reader: Reader, pointer: str) -> I32:
    if isinstance(given, list) and (names.sites or (given and isinstance(given[0], str))):
        given = [names.site(site, pointer) for site in given]
    sites = reader.array(given, pointer)
    if _has_booleans(given, sites):
        raise Invalid("It must list sites by flat index or name. For a mask, send numpy.flatnonzero(mask).", pointer)
    if sites.ndim != 1:
        detail = f"It must list sites by flat index or name, but is {shape_text(sites.shape)}."
        raise Invalid(f"{detail} For coordinates, send numpy.ravel_multi_index of them.", pointer)
    reader.reserve((_BYTES_PER_SITE + _BYTES_PER_COST * model.labels) * len(sites), "the changes")
    return indices(sites, model.sites, "site", pointer)


def _label_counts(model: Model, sites: I32) -> Array | int:
    starts = model.terms.unary.starts
    return starts[sites + 1] - starts[sites] if len(starts) else model.labels


def _pins(given: EvidenceChange, model: Model, names: Names, reader: Reader) -> Pins:
    pointer = "/changes/evidence/labels"
    sites = _sites(given.sites, model, names, reader, "/changes/evidence/sites")
    listed = [given.labels] * len(sites) if isinstance(given.labels, str) else given.labels
    if isinstance(listed, list) and len(listed) == len(sites) and str in set(map(type, listed)):
        listed = [names.label(site, label, pointer) for site, label in zip(sites.tolist(), listed, strict=True)]
    labels = reader.array(listed, pointer)
    if labels.shape not in ((), sites.shape):
        detail = f"Give one label, or one for each of the {len(sites)} sites, not {shape_text(labels.shape)}."
        raise Invalid(detail, pointer)
    if _has_booleans(listed, labels):
        raise Invalid("A label is a number or a name, not true or false.", pointer)
    labels = labels if labels.ndim else np.full(len(sites), labels)
    if isinstance(model, ContinuousModel):
        finite(np.where(np.isnan(labels), 0.0, labels), pointer)
    else:
        labels = labels_or_none(labels, _label_counts(model, sites), None, pointer)
    if model.mask is None:
        return Pins(sites, labels)
    inside = model.mask[sites]
    return Pins(sites[inside], labels[inside])


def _rows(given: UnaryChange, model: Model, origin: Origin, reader: Reader) -> NewRows:
    if isinstance(model, ContinuousModel):
        raise Invalid("Continuous labels have no table of costs. Keep a new model for new data.", "/changes/unary")
    scale, value = one_scale(given, "/changes/unary")
    pointer = f"/changes/unary/{scale}"
    sites = None if given.sites is None else _sites(given.sites, model, origin.names, reader, "/changes/unary/sites")
    table = read_arrays(value, reader.parts, pointer, reader.reserve)
    if sites is None:
        reader.reserve(8 * model.entries, "the changes")
    if len(model.terms.unary.starts) or isinstance(table, list):
        chosen = np.arange(model.sites, dtype=np.int32) if sites is None else sites
        table, outside = _joined_rows(table, np.broadcast_to(_label_counts(model, chosen), len(chosen)), pointer), None
    else:
        table = _shaped_table(table, sites, model, pointer)
        inside = model.mask if model.mask is None or sites is None else model.mask[sites]
        outside = None if inside is None else ~inside.reshape(table.shape[:-1])
    try:
        costs = to_costs(table, scale, pointer, outside, narrow=bool(model.global_term(DenseTerm))).reshape(-1)
    except BadEntry as bad:
        raise Invalid(bad.detail, pointer) from None
    if origin.factor_costs is not None:
        costs = costs + origin.factor_costs[slice(None) if sites is None else _entries(model, sites)]
    if sites is not None and outside is not None:
        return NewRows(sites[~outside], costs.reshape(-1, model.labels)[~outside].reshape(-1))
    return NewRows(sites, costs)


def _entries(model: Model, sites: I32) -> Array:
    starts = model.label_starts
    return spans(starts[sites], starts[sites + 1] - starts[sites])


def _shaped_table(table: Array, sites: I32 | None, model: Model, pointer: str) -> Array:
    """With a last axis of labels."""
    if sites is None:
        wanted, hint = (*model.shape, model.labels), "To change only some rows, list their `sites`."
        if table.shape in (wanted, (model.sites, model.labels)):
            return table
    else:
        wanted, hint = (len(sites), model.labels), "It has a row for each listed site, or is one row for all of them."
        if table.shape == wanted:
            return table
        if table.shape == (model.labels,):
            return np.tile(table, (len(sites), 1))
        if not table.size and not len(sites):
            return table.reshape(wanted)
    raise Invalid(f"It must be shaped {shape_text(wanted)}, but is {shape_text(table.shape)}. {hint}", pointer)


def _joined_rows(rows: Array | list[Array], counts: Array, pointer: str) -> Array:
    """Rows of these lengths, end to end. A single row stands for all."""
    if isinstance(rows, np.ndarray) and rows.ndim == 1:
        rows = [rows] * len(counts)
    if (isinstance(rows, np.ndarray) and not rows.ndim) or len(rows) != len(counts):
        raise Invalid(f"It must have a row for each of the {len(counts)} sites.", pointer)
    for index, (row, count) in enumerate(zip(rows, counts.tolist(), strict=True)):
        if row.shape != (count,):
            detail = f"The site has {count} labels, but its row is {shape_text(row.shape)}."
            raise Invalid(detail, f"{pointer}/{index}")
    return np.concatenate([np.empty(0), *rows])


def _reweighted(weight: float, model: Model, origin: Origin, reader: Reader) -> Pairwise:
    """The tables of two-site factors follow those of the graph's potential, and stay."""
    pointer, old = "/changes/pairwise/weight", model.terms.pairwise
    if origin.weighted_edges is None:
        raise Invalid("Only a model with a `potts`, `linear` or `quadratic` potential has a weight to change.", pointer)
    if isinstance(model, ContinuousModel) and weight < 0:
        raise Invalid("With continuous labels no weight may be negative: the energy might have no minimum.", pointer)
    if origin.compares_names and (numbers := origin.names.numbered_labels()) is not None:
        ends = model.edge_list().ends[: origin.weighted_edges]
        new = potentials.potts_by_name(weight, ends, *numbers, reader.reserve)
    else:
        new = potentials.named(old.kind, weight, old.cap, model.labels)
    reader.reserve(old.tables.nbytes, "the pairwise tables")
    return old._replace(weight=new.weight, tables=np.concatenate([new.tables, old.tables[len(new.tables) :]]))
