"""The sites of a model and their costs: from a table, a rough labeling, features or observed data, or all zero."""

import math
from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve, TooLarge
from solvers.kernels.local.continuous import Observations
from solvers.kernels.model.checks import first_outside
from solvers.kernels.terms import COST_TYPES
from solvers.model.build.costs import (
    LARGEST_WEIGHT,
    BadEntry,
    Scale,
    check_entries,
    finite,
    float_type,
    indices,
    to_costs,
)
from solvers.model.build.sparse import Matrix, SparseMatrix, times
from solvers.model.model import NO_I64, Array, shape_text, starts_of
from solvers.runtime.jit import I64

# Sites and labels are numbered in 32 bits.
MOST_SITES = 2**30
# What every model takes beside its costs: a grid's links, the labeling and its text; and a potential and scratch rows.
_BYTES_PER_SITE, _BYTES_PER_LABEL = 16, 128
# Costs are worked out this many at a time: few enough to stay in cache, and enough to hide the cost of calling NumPy.
_BLOCK_ENTRIES = 65536


class SiteCosts(NamedTuple):
    costs: Array  # flat, in one of COST_TYPES
    shape: tuple[int, ...]  # of the sites
    labels: int  # the most that a site has
    starts: I64 = NO_I64  # of each site's row, unless all are `labels` long
    own: bool = False  # whether `costs` is a private copy
    negated: bool = False  # whether it holds logits

    @property
    def size(self) -> int:
        """The number of sites."""
        return math.prod(self.shape)

    @property
    def counts(self) -> I64:
        """Each site's number of labels."""
        return np.diff(self.starts) if len(self.starts) else np.full(self.size, self.labels, np.int64)

    def writable(self, dtype: np.dtype, reserve: Reserve) -> "SiteCosts":
        if not self.own or self.costs.dtype != dtype:
            reserve(self.costs.size * dtype.itemsize, "the unary costs")
        costs = self.costs.astype(dtype, copy=not self.own)
        return self._replace(costs=np.negative(costs, out=costs) if self.negated else costs, own=True, negated=False)


def with_counts(costs: Array, counts: I64, own: bool) -> SiteCosts:
    labels = int(counts.max())
    return SiteCosts(costs, (len(counts),), labels, NO_I64 if counts.min() == labels else starts_of(counts), own)


def check_size(sites: int, labels: int, bytes_per_cost: int, reserve: Reserve) -> None:
    if not sites or not labels:
        raise Invalid("A model needs at least one site, and each site at least one label.", "/model/unary")
    if max(sites, labels) > MOST_SITES:
        raise TooLarge(f"A model has at most {MOST_SITES:,} sites, and as many labels per site.", "/model")
    reserve(sites * (labels * bytes_per_cost + _BYTES_PER_SITE) + _BYTES_PER_LABEL * labels, "the unary costs")


def zeros(sites: int, labels: int | I64, reserve: Reserve) -> SiteCosts:
    if isinstance(labels, int):
        check_size(sites, labels, 1, reserve)
        return SiteCosts(np.zeros(sites * labels, np.uint8), (sites,), labels, own=True)
    check_size(sites, int(labels.max(initial=0)), 0, reserve)
    reserve(int(labels.sum()) + 16 * sites, "the unary costs")
    return with_counts(np.zeros(labels.sum(), np.uint8), labels, own=True)


def _outside(mask: Array | None) -> Array | None:
    return None if mask is None else ~mask


def from_table(values: Array, scale: Scale, mask: Array | None, reserve: Reserve, narrow: bool = False) -> SiteCosts:
    """`values` is shaped like the sites, as `mask` is, with a last axis of labels. If it can be, it is not copied.

    `narrow` is as for `to_costs`.
    """
    pointer = f"/model/unary/{scale}"
    shape, labels = values.shape[:-1], values.shape[-1]
    in_place = mask is None and values.flags.c_contiguous and values.dtype in COST_TYPES
    if scale == "logits" and in_place and values.dtype.kind == "f":
        check_size(math.prod(shape), labels, 0, reserve)
        check_entries(values, scale, pointer)
        return SiteCosts(values.reshape(-1), shape, labels, negated=True)
    copied = 8 if scale == "probs" and not narrow else float_type(values).itemsize
    check_size(math.prod(shape), labels, 0 if scale == "costs" and in_place else copied, reserve)
    costs = to_costs(values, scale, pointer, _outside(mask), narrow)
    return SiteCosts(costs.reshape(-1), shape, labels, NO_I64, costs is not values)


def from_binary(values: Array, scale: Scale, mask: Array | None, reserve: Reserve) -> SiteCosts:
    """`values` is label 1's alone, shaped like the sites. Label 0 has the rest of the probability, or a cost of 0."""
    pointer = f"/model/unary/{scale}"
    check_size(values.size, 2, 12 if scale == "probs" else 3 * float_type(values).itemsize // 2, reserve)
    if scale != "probs":
        costs = np.zeros((*values.shape, 2), float_type(values))
        costs[..., 1] = to_costs(values, scale, pointer, _outside(mask))
        return SiteCosts(costs.reshape(-1), values.shape, 2, own=True)
    probs = values.astype(np.float64, order="C")
    if mask is not None:
        probs[~mask] = 0.5
    if not (probs.min() >= 0 and probs.max() <= 1):
        index = int(((probs >= 0) & (probs <= 1)).argmin())
        raise BadEntry(probs, index, "With `binary`, a probability lies between 0 and 1.", pointer)
    costs = np.empty((*values.shape, 2))
    with np.errstate(divide="ignore"):
        np.log(probs, out=costs[..., 1])
        np.log1p(np.negative(probs, out=probs), out=costs[..., 0])
    np.subtract(0, costs, out=costs)
    if mask is not None:
        costs[~mask] = 0
    return SiteCosts(costs.reshape(-1), values.shape, 2, own=True)


def from_labeling(labeling: Array, confidence: float, labels: int, mask: Array | None, reserve: Reserve) -> SiteCosts:
    """The given label has probability `confidence` and the others share the rest. At -1, all are equally likely."""
    check_size(labeling.size, labels, 8, reserve)
    reserve(12 * labeling.size, "the rough labeling")
    given = labels_or_none(labeling, labels, mask, "/model/unary/labeling").reshape(-1)
    others = math.inf if confidence == 1 else math.log(max(1, labels - 1) / (1 - confidence))
    costs = np.full((len(given), labels), others)
    np.put_along_axis(costs, given[:, None], 0 - math.log(confidence), axis=1)
    costs[given < 0] = math.log(labels)
    if mask is not None:
        costs[~mask.reshape(-1)] = 0
    return SiteCosts(costs.reshape(-1), labeling.shape, labels, own=True)


def labels_or_none(values: Array, limits: Array | int, mask: Array | None, pointer: str) -> Array:
    """As int32: a label below its limit, or -1. What the mask leaves out is not read, and becomes -1."""
    none = values == -1 if mask is None else (values == -1) | ~mask
    try:
        labels = indices(np.where(none, 0, values), limits, "label", pointer)
    except BadEntry as bad:
        raise Invalid(f"{bad.detail.removesuffix('.')}, or -1 for none.", pointer) from None
    labels[none] = -1
    return labels


def from_features(features: Matrix, coefficients: Array, mask: Array | None, reserve: Reserve) -> SiteCosts:
    """logits = features times coefficients. `features` is shaped like the sites, with a last axis of F features."""
    pointer = "/model/unary/features"
    shape, width = features.shape[:-1], features.shape[-1]
    if coefficients.ndim != 2 or len(coefficients) != width:
        detail = f"They must be {width} × labels, a row for each feature, but are {shape_text(coefficients.shape)}."
        raise Invalid(detail, "/model/unary/coefficients")
    sites, labels = math.prod(shape), coefficients.shape[1]
    check_size(sites, labels, 8, reserve)
    reserve(8 * coefficients.size, "the coefficients")
    coefficients = _moderate(coefficients, "/model/unary/coefficients")
    if isinstance(features, SparseMatrix):
        _moderate(features.values, f"{pointer}/values")
        logits = times(features, coefficients)
    else:
        dtype = float_type(features)
        if mask is not None or features.dtype != dtype or not features.flags.c_contiguous:
            reserve(dtype.itemsize * features.size, "the features")
            features = features.astype(dtype, order="C")
        if mask is not None:
            features[~mask] = 0
        logits = times(_moderate(features, pointer).reshape(sites, width), coefficients)
    return SiteCosts(logits.reshape(-1), shape, labels, own=True, negated=True)


def _moderate(values: Array, pointer: str) -> Array:
    """Checked like weights, so that no sum of their products overflows. Float32 is not widened."""
    narrow = values.dtype == np.float32 and values.flags.c_contiguous
    if narrow and first_outside(values.reshape(-1), -LARGEST_WEIGHT, LARGEST_WEIGHT, 0.0) < 0:
        return values
    return finite(values, pointer)


def from_rows(rows: list[Array], scale: Scale, reserve: Reserve) -> SiteCosts:
    """For sites that differ in their number of labels."""
    pointer = f"/model/unary/{scale}"
    for site, row in enumerate(rows):
        if row.ndim != 1 or not row.size:
            raise Invalid("Each row must be a list of one or more numbers.", f"{pointer}/{site}")
    counts = np.array([len(row) for row in rows], np.int64)
    reserve(16 * int(counts.sum()), "the unary costs")
    try:
        return with_counts(to_costs(np.concatenate(rows, dtype=float), scale, pointer), counts, own=True)
    except BadEntry as bad:
        site = int(np.searchsorted(counts.cumsum(), bad.index, side="right"))
        raise Invalid(f"Site {site} has the entry {bad.cause}", f"{pointer}/{site}") from None


def observations(
    observed: Array, shape: tuple[int, ...], weights: Array | None, mask: Array | None
) -> tuple[Array, Array]:
    """The data in float64 with its holes set to the mean of the rest, and each site's weight, flat."""
    if weights is None:
        weights = np.ones(shape)
    elif weights.shape != shape:
        detail = f"The weights are {shape_text(weights.shape)}, but the sites are {shape_text(shape)}."
        raise Invalid(detail, "/model/unary/weights")
    weights = finite(weights if mask is None else np.where(mask, weights, 0), "/model/unary/weights", low=0)
    data = observed.astype(np.float64, order="C")
    unread = (weights == 0).reshape(shape + (1,) * (data.ndim - len(shape))) & ~np.isfinite(data)
    if unread.any():
        known = np.isfinite(data)
        data[unread] = data.mean(where=known) if known.any() else 0.0
    return finite(data, "/model/unary/observed"), weights.reshape(-1)


def observed_shape(observed: Array, values: Array) -> tuple[int, ...]:
    """The shape of the sites: that of the data, without its channels if the values are colours."""
    if values.ndim not in (1, 2):
        raise Invalid("Give one number or one colour vector per label.", "/model/unary/values")
    shape = observed.shape[: observed.ndim + 1 - values.ndim]
    if not shape or observed.shape[len(shape) :] != values.shape[1:] or 0 in values.shape[1:]:
        detail = f"The data is {shape_text(observed.shape)}, which is not sites × the shape of one of the values."
        raise Invalid(detail, "/model/unary/observed")
    return shape


def from_observed(
    observed: Array, values: Array, sigma: float | Array, weights: Array | None, mask: Array | None, reserve: Reserve
) -> SiteCosts:
    """weight · ‖observed - value‖² / 2σ², where a value is a number or a colour vector of d channels.

    With one sigma per label, weight · d ln σ is added: it is what keeps a wide label from taking every site.
    """
    shape = observed_shape(observed, values)
    sites, labels = math.prod(shape), len(values)
    if isinstance(sigma, np.ndarray) and sigma.shape != (labels,):
        detail = f"Give one sigma, or one for each of the {labels} labels, not {shape_text(sigma.shape)}."
        raise Invalid(detail, "/model/unary/sigma")
    check_size(sites, labels, 8, reserve)
    reserve(10 * observed.size + 8 * sites, "the observed data")
    data, weights = observations(observed, shape, weights, mask)
    data, values = data.reshape(sites, -1), finite(values, "/model/unary/values").reshape(labels, -1)
    costs, rows = np.zeros((sites, labels)), 1 + _BLOCK_ENTRIES // labels
    for start in range(0, sites, rows):
        block, block_weights = costs[start : start + rows], weights[start : start + rows, None]
        for channel in range(values.shape[1]):
            block += np.square(data[start : start + rows, channel, None] - values[:, channel])
        block *= block_weights * (0.5 / sigma**2)
        if isinstance(sigma, np.ndarray):
            block += block_weights * (values.shape[1] * np.log(sigma))
    return SiteCosts(to_costs(costs, "costs", "/model/unary").reshape(-1), shape, labels, own=True)


def continuous(
    observed: Array, sigma: float, weights: Array | None, mask: Array | None, reserve: Reserve
) -> tuple[SiteCosts, Observations]:
    if not observed.ndim:
        raise Invalid("Give one number per site.", "/model/unary/observed")
    check_size(observed.size, 1, 40, reserve)
    data, weights = observations(observed, observed.shape, weights, mask)
    sites = SiteCosts(np.zeros(observed.size, np.uint8), observed.shape, 1, own=True)
    return sites, Observations(data.reshape(-1), weights * (0.5 / sigma**2), np.ones(observed.size, np.uint8))
