"""How wide a grid is, from its shape and without planning, which takes seconds on a picture."""

import math

import numpy as np

from solvers.model.model import Array, Model
from solvers.model.traits import cost_range

# Tables of more bits than this are out of reach of any request.
_HOPELESS_BITS = 36


def _sweep_width(model: Model) -> int:
    return math.prod(sorted(model.shape)[:-1])


def sweep_bits(model: Model) -> float | None:
    """On a whole grid, log2 of the smallest table that any order can end up with."""
    if len(model.offsets) < 2 or len(model.pinned) or len(model.terms.unary.starts):
        return None
    return _sweep_width(model) * math.log2(model.labels)


def hopeless_width(model: Model) -> int | None:
    """A width that a grid has at least, if that rules out elimination. It is the width of a block without gaps."""
    if len(model.offsets) < 2 or len(model.terms.unary.starts) or model.labels < 2:
        return None
    side = math.ceil((_HOPELESS_BITS + 1) / math.log2(model.labels))
    if _sweep_width(model) < side or cost_range(model).forbids or not np.ptp(model.shared_costs):
        return None
    graph = model.terms.graph
    is_free = np.isfinite(model.costs).reshape(model.sites, -1).all(axis=1)
    weights_of_edges = model.edge_count if graph.weights_per_site else len(model.offsets)
    if is_free.all() and np.count_nonzero(graph.weights) >= weights_of_edges:
        return _sweep_width(model)
    is_joined = graph.weights.reshape(-1, len(model.offsets)).all(axis=1)
    return side if _has_full_square(np.reshape(is_free & is_joined, model.shape), side) else None


def _has_full_square(is_solid: Array, side: int) -> bool:
    """Looks along the two longest axes, and only at the squares that tile them."""
    planes = is_solid.transpose(np.argsort(is_solid.shape))
    rows, columns = planes.shape[-2] // side, planes.shape[-1] // side
    squares = planes[..., : rows * side, : columns * side].reshape(*planes.shape[:-2], rows, side, columns, side)
    return bool(squares.all(axis=(-3, -1)).any())
