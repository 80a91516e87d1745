"""The sites of a model and their costs: from a table, from observed data, or all zero."""

import math
from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve, TooLarge
from solvers.kernels.continuous import Observations
from solvers.kernels.terms import COST_TYPES
from solvers.model.build.costs import BadEntry, Scale, check_entries, finite, to_costs
from solvers.model.model import NO_I64, Array, shape_text, starts_of
from solvers.runtime.jit import I64

# Sites and labels are numbered in 32 bits.
MOST_SITES = 2**30


class SiteCosts(NamedTuple):
    costs: Array  # flat, in one of COST_TYPES
    shape: tuple[int, ...]  # of the sites
    labels: int  # the most that a site has
    starts: I64 = NO_I64  # of each site's row, unless all are `labels` long
    own: bool = False  # whether `costs` is a private copy
    negated: bool = False  # whether it holds logits

    @property
    def counts(self) -> I64:
        return np.diff(self.starts) if len(self.starts) else np.full(math.prod(self.shape), self.labels, np.int64)

    def writable(self, dtype: np.dtype) -> "SiteCosts":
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
    reserve(sites * (labels * bytes_per_cost + 16) + 128 * labels, "the unary costs")


def zeros(sites: int, labels: int | I64, reserve: Reserve) -> SiteCosts:
    if isinstance(labels, int):
        check_size(sites, labels, 8, reserve)
        return SiteCosts(np.zeros(sites * labels, np.uint8), (sites,), labels, own=True)
    check_size(sites, int(labels.max(initial=0)), 0, reserve)
    reserve(8 * int(labels.sum()), "the unary costs")
    return with_counts(np.zeros(labels.sum(), np.uint8), labels, own=True)


def _outside(mask: Array | None, shape: tuple[int, ...]) -> Array | None:
    if mask is None:
        return None
    if mask.shape != shape:
        detail = f"The mask is {shape_text(mask.shape)}, but the grid is {shape_text(shape)}."
        raise Invalid(detail, "/model/graph/mask")
    return ~mask


def from_table(values: Array, scale: Scale, label_axis: int, mask: Array | None, reserve: Reserve) -> SiteCosts:
    pointer = f"/model/unary/{scale}"
    if values.ndim < 2:
        raise Invalid(f"It must be shaped sites × labels, but is {shape_text(values.shape)}.", pointer)
    if label_axis != -1:
        if not -values.ndim <= label_axis < values.ndim:
            raise Invalid(f"The array has only {values.ndim} axes.", "/model/unary/label_axis")
        values = np.moveaxis(values, label_axis, -1)
    shape, labels = values.shape[:-1], values.shape[-1]
    check_size(math.prod(shape), labels, 8, reserve)
    if scale == "logits" and mask is None and values.flags.c_contiguous and values.dtype in COST_TYPES[:2]:
        check_entries(values, scale, pointer)
        return SiteCosts(values.reshape(-1), shape, labels, negated=True)
    costs = to_costs(values, scale, pointer, _outside(mask, shape))
    return SiteCosts(costs.reshape(-1), shape, labels, NO_I64, costs is not values)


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


def _observations(
    observed: Array, shape: tuple[int, ...], sigma: float, weights: Array | None, mask: Array | None
) -> tuple[Array, Array]:
    """The data with its holes set to their sites' mean, and each site's weight / 2σ²."""
    precision = np.full(shape, 0.5 / sigma**2)
    if weights is not None:
        if weights.shape != shape:
            detail = f"The weights are {shape_text(weights.shape)}, but the sites are {shape_text(shape)}."
            raise Invalid(detail, "/model/unary/weights")
        precision *= finite(weights, "/model/unary/weights", low=0)
    if (outside := _outside(mask, shape)) is not None:
        precision[outside] = 0
    data = observed.astype(np.float64, order="C")
    unread = (precision == 0).reshape(shape + (1,) * (data.ndim - len(shape))) & ~np.isfinite(data)
    if unread.any():
        known = data[np.isfinite(data)]
        data[unread] = known.mean() if known.size else 0.0
    return finite(data, "/model/unary/observed"), precision.reshape(-1)


def from_observed(
    observed: Array, values: Array, sigma: float, weights: Array | None, mask: Array | None, reserve: Reserve
) -> SiteCosts:
    """weight · ‖observed - value‖² / 2σ², where a value is a number or a colour vector."""
    if values.ndim not in (1, 2):
        raise Invalid("Give one number or one colour vector per label.", "/model/unary/values")
    shape = observed.shape[: observed.ndim + 1 - values.ndim]
    if not shape or observed.shape[len(shape) :] != values.shape[1:] or 0 in values.shape[1:]:
        detail = f"The data is {shape_text(observed.shape)}, which is not sites × the shape of one of the values."
        raise Invalid(detail, "/model/unary/observed")
    sites, labels = math.prod(shape), len(values)
    check_size(sites, labels, 8, reserve)
    reserve(16 * observed.size, "the observed data")
    data, precision = _observations(observed, shape, sigma, weights, mask)
    data, values = data.reshape(sites, -1), finite(values, "/model/unary/values").reshape(labels, -1)
    costs, rows = np.zeros((sites, labels)), 1 + 65536 // labels
    for start in range(0, sites, rows):
        block = costs[start : start + rows]
        for channel in range(values.shape[1]):
            block += np.square(data[start : start + rows, channel, None] - values[:, channel])
        block *= precision[start : start + rows, None]
    return SiteCosts(to_costs(costs, "costs", "/model/unary").reshape(-1), shape, labels, own=True)


def continuous(
    observed: Array, sigma: float, weights: Array | None, mask: Array | None, reserve: Reserve
) -> tuple[SiteCosts, Observations]:
    if not observed.ndim:
        raise Invalid("Give one number per site.", "/model/unary/observed")
    check_size(observed.size, 1, 40, reserve)
    data, precision = _observations(observed, observed.shape, sigma, weights, mask)
    sites = SiteCosts(np.zeros(observed.size, np.uint8), observed.shape, 1, own=True)
    return sites, Observations(data.reshape(-1), precision, np.ones(observed.size, np.uint8))
