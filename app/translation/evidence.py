"""From `evidence` to the pinned sites."""

from typing import Any

import numpy as np

from app.schemas.common import pointer_step
from app.schemas.model import ModelSpec
from app.translation.names import Names
from app.translation.reader import Reader
from app.translation.unary import Sites
from solvers.errors import Invalid, quoted
from solvers.model.build.assemble import NO_EVIDENCE, Evidence
from solvers.model.build.costs import LARGEST_WEIGHT
from solvers.model.build.unary import labels_or_none
from solvers.model.model import shape_text

_POINTER = "/model/evidence"
_MOST_DIGITS = 11


def read_evidence(spec: ModelSpec, names: Names, sites: Sites, reader: Reader) -> Evidence:
    given, continuous = spec.evidence, spec.labels == "continuous"
    if given is None:
        return NO_EVIDENCE
    if isinstance(given, dict) and not _is_array(given, names):
        return _from_pairs(given, names, sites, continuous)
    if not isinstance(given, dict | list | np.ndarray):
        raise Invalid("Evidence is {site: label} or an array. An evidence file goes with a UAI file.", _POINTER)
    if continuous:
        raise Invalid("With continuous labels -1 is a value like any other, so evidence is {site: value}.", _POINTER)
    return _from_array(given, names, sites, reader)


def _is_array(given: dict[str, Any], names: Names) -> bool:
    """A site that is itself named "part" or "npy" comes first."""
    return given.keys() in ({"part"}, {"npy"}) and next(iter(given)) not in (names.sites or ())


def _from_array(given: Any, names: Names, sites: Sites, reader: Reader) -> Evidence:
    costs, values = sites.costs, reader.per_site(names.labeling(given, _POINTER), _POINTER)
    if values.shape not in (costs.shape, (costs.size,)):
        detail = f"An array of evidence must be shaped {shape_text(costs.shape)}, but is {shape_text(values.shape)}."
        raise Invalid(detail, _POINTER)
    if values.dtype.kind == "b" or isinstance(_first_entry(given), bool):
        raise Invalid("A boolean array cannot leave a site free. Send integers, with -1 for a free site.", _POINTER)
    reader.reserve((8 + values.itemsize) * costs.size, "the evidence")
    limits = costs.counts.reshape(costs.shape) if len(costs.starts) else costs.labels
    labels = labels_or_none(values.reshape(costs.shape), limits, sites.mask, _POINTER).reshape(-1)
    pinned = np.flatnonzero(labels >= 0)
    return Evidence(pinned.astype(np.int32), labels[pinned])


def _first_entry(lists: Any) -> Any:
    while isinstance(lists, list) and lists:
        lists = lists[0]
    return lists


def _from_pairs(given: dict[str, Any], names: Names, sites: Sites, continuous: bool) -> Evidence:
    starts, size, pinned = sites.costs.starts, sites.costs.size, {}
    for key, value in given.items():
        pointer = f"{_POINTER}/{pointer_step(key)}"
        site = names.site(key, pointer) if names.sites else _site_index(key, size, pointer)
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            raise Invalid(f"A label is a number or a name, not {quoted(value)}.", pointer)
        label = names.label(site, value, pointer)
        count = int(starts[site + 1] - starts[site]) if len(starts) else sites.costs.labels
        if continuous and not abs(label) <= LARGEST_WEIGHT:
            raise Invalid(f"The value must lie within ±{LARGEST_WEIGHT:g}.", pointer)
        if not continuous and not (0 <= label < count and label == int(label)):
            raise Invalid(f"The label must be an index from 0 to {count - 1}, or a name.", pointer)
        pinned[site] = label
    return Evidence(np.fromiter(pinned, np.int32), np.fromiter(pinned.values(), np.float64 if continuous else np.int32))


def _site_index(key: str, sites: int, pointer: str) -> int:
    """Only the plain spelling is taken, so that two keys cannot name one site."""
    if key.isdecimal() and len(key) <= _MOST_DIGITS and str(int(key)) == key and int(key) < sites:
        return int(key)
    raise Invalid(f"{quoted(key)} is not the index of a site, from 0 to {sites - 1}.", pointer)
