"""Bringing a model's costs into the range of float32, and deciding whether its messages fit in 16 bits.

Whatever does not fit is lowered, never raised, so a bound on the scaled model is a bound on the model.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.kernels.passing.layout import sum_weights
from solvers.kernels.terms import COST_TYPES, TABLE, Pairwise
from solvers.model.model import Array, Model, fact, spans, starts_of
from solvers.model.traits import typical_cost
from solvers.runtime.shorts import LARGEST_SHORT

# The limits of scaled numbers. A weight times an entry of the potential, summed over a site's edges, stays in float32.
HIGHEST_COST = 1e30
LEAST_WEIGHT, HIGHEST_WEIGHT = 1e-18, 1e12
_HIGHEST_ENTRY = 1e18
# A term this many times an ordinary one stands for "never" or "must", and does not set the scale.
_HUGE = 1e6
# Messages stop at this many times a typical cost: far above what matters, and far below where rounding does.
_CEILING = 1e4
# In 16 bits the strongest edge may be this many times a typical margin, which is then resolved to one part in 65.
_NARROW_RANGE = 1000
# Sites and edges to look at, and costs in all, when estimating what is typical.
_SAMPLE, _SAMPLED_COSTS = 512, 50_000


class TypicalUnary(NamedTuple):
    """How far a site's finite costs lie above its lowest, in a sample of the sites."""

    margin: float  # the next one: the median over the sites that have any, or 0
    spread: float  # all of them on average: the median over all sites that have a choice


@fact
def typical_unary(model: Model) -> TypicalUnary:
    unary, count = model.terms.unary, min(_SAMPLE, 1 + _SAMPLED_COSTS // model.labels)
    inside = None if model.mask is None else np.flatnonzero(model.mask)
    available = model.sites if inside is None else len(inside)
    # Steps of the golden ratio spread evenly, and fall in with no pattern of a grid.
    sites = (np.arange(min(count, available)) * 0.6180339887 % 1 * available).astype(np.int64)
    sites = sites if inside is None else inside[sites]
    if not len(sites):
        return TypicalUnary(0.0, 0.0)
    starts = unary.starts[sites] if len(unary.starts) else sites * model.labels
    counts = unary.starts[sites + 1] - starts if len(unary.starts) else np.full(len(sites), model.labels)
    costs = unary.data.view(COST_TYPES[unary.cost_type])[spans(starts, counts)] * np.float64(-1 if unary.negated else 1)
    rows = starts_of(counts)[:-1]
    allowed = costs < np.inf
    above = np.subtract(costs, np.minimum.reduceat(costs, rows).repeat(counts), out=np.zeros(len(costs)), where=allowed)
    margins = np.minimum.reduceat(np.where(above > 0, above, np.inf), rows)
    choices = np.add.reduceat(allowed, rows, dtype=np.int64) - 1
    spreads = np.add.reduceat(above, rows)[choices > 0] / choices[choices > 0]
    return TypicalUnary(_median(margins[margins < np.inf]), _median(spreads))


def _median(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2]) if len(values) else 0.0


class EdgeRange(NamedTuple):
    """Weights are given by their magnitudes, and the quartiles leave out zeros."""

    repels: bool  # some edge weight, or a named potential's own, is negative
    weak: float  # the lower quartile of the weights
    strong: float  # the upper one
    strongest: float
    low: float  # the shared potential's lowest entry
    spread: float  # from there to its highest finite one
    forbids: bool  # it has an infinite one


@fact
def edge_range(model: Model) -> EdgeRange:
    weights, shared = model.terms.graph.weights, model.shared_costs
    least, most = float(weights.min(initial=0)), float(weights.max(initial=0))
    sample = np.abs(weights[:: (len(weights) // _SAMPLE) | 1])
    sample = np.sort(sample[sample > 0])
    strongest = max(most, -least) or 1.0
    weak, strong = sample[[len(sample) // 4, 3 * len(sample) // 4]].tolist() if len(sample) else (strongest, strongest)
    finite = shared[shared < np.inf]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    repels = least < 0 or model.terms.pairwise.weight < 0
    return EdgeRange(repels, weak, strong, strongest, low, high - low, len(finite) < len(shared))


def message_ceiling(model: Model) -> float:
    """Lowering a message keeps the bound true, and keeps a huge cost from swamping the sums that it enters."""
    edges = edge_range(model)
    return _CEILING * max(typical_cost(model), typical_unary(model).margin, edges.strong * edges.spread)


def fits_float32(model: Model) -> bool:
    """Lowering a negative weight's magnitude would raise the energy, so those must be in range as they are."""
    edges = edge_range(model)
    has_one_potential = not len(model.terms.pairwise.table_starts) and not len(model.terms.unary.starts)
    return has_one_potential and not (edges.repels and (edges.forbids or edges.strongest > _HUGE * edges.strong))


def fits_shorts(model: Model) -> bool:
    edges = edge_range(model)
    if not fits_float32(model) or edges.repels or edges.forbids:
        return False
    return 0 < edges.strongest * edges.spread <= _NARROW_RANGE * typical_unary(model).margin


class Scaling(NamedTuple):
    """An edge's cost is its share of `floor`, plus at least its scaled weight times `pairwise`, divided by `costs`."""

    costs: float  # multiplies the unary costs
    weights: float  # multiplies the weights
    pairwise: Pairwise  # its lowest entry is 0
    floor: float
    floor_error: float
    negative: float  # the magnitudes of the edges' lowest scaled costs


def scaling(model: Model, narrow: bool) -> Scaling:
    """For a model that `fits_float32`, or if `narrow`, `fits_shorts`."""
    edges, pairwise, labels = edge_range(model), model.terms.pairwise, model.labels
    weight_unit, entry_unit = edges.strongest, edges.spread or 1.0
    if narrow:
        entry_unit /= LARGEST_SHORT
    elif not edges.repels:
        margin = typical_unary(model).margin
        weight_unit = min(weight_unit, _HUGE * max(edges.weak, margin / entry_unit))
        if pairwise.kind == TABLE and margin:
            entry_unit = min(edges.spread or math.inf, _HUGE * margin / weight_unit)
    # In float64's range, whatever the model's extremes.
    entry_unit = max(entry_unit, 1e-290 / min(weight_unit, 1.0))
    tables = np.minimum(pairwise.tables - edges.low, _HIGHEST_ENTRY * entry_unit) / entry_unit
    if pairwise.kind != TABLE and edges.repels:
        # The quick messages of the named potentials need them to attract.
        table = tables[labels - 1 + np.subtract.outer(range(labels), range(labels))]
        pairwise = pairwise._replace(kind=TABLE, weight=1.0, tables=np.tile(table.reshape(-1), 2))
    else:
        pairwise = pairwise._replace(weight=pairwise.weight / entry_unit, tables=tables)

    total, negative = sum_weights(model.terms.graph) if edges.low or edges.repels else (0.0, 0.0)
    unit = weight_unit * entry_unit
    # The second part covers negative weights that are left out, and costs that underflow.
    error = 2.0**-50 * abs(edges.low) * (total + 2 * negative) + LEAST_WEIGHT * (model.edge_count + model.sites) * unit
    return Scaling(1 / unit, 1 / weight_unit, pairwise, edges.low * total, error, negative / weight_unit)
