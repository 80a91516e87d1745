"""The potential on a graph's edges."""

import math

import numpy as np

from solvers.errors import Invalid, Reserve
from solvers.kernels.terms import LINEAR, POTTS, QUADRATIC, TABLE, Pairwise
from solvers.model.build.costs import BadEntry, Scale, to_costs
from solvers.model.model import NO_I64, Array, places_in_rows, shape_text, starts_of
from solvers.runtime.jit import F64, I32, I64

KINDS = {"potts": POTTS, "linear": LINEAR, "quadratic": QUADRATIC}


def named(kind: int, weight: float, cap: float | None, labels: int) -> Pairwise:
    distance = np.abs(np.arange(1.0 - labels, labels))
    shape = np.sign(distance) if kind == POTTS else distance if kind == LINEAR else distance * distance
    cap = math.inf if cap is None else float(cap)
    return Pairwise(kind, float(weight), cap, weight * np.minimum(shape, cap), NO_I64)


def shared_table(values: Array, scale: Scale, labels: int) -> Pairwise:
    pointer = f"/model/pairwise/{scale}"
    if values.shape != (labels, labels):
        detail = f"The table must be {labels} × {labels}, or one table per edge, but is {shape_text(values.shape)}."
        raise Invalid(detail, pointer)
    costs = to_costs(values, scale, pointer).astype(np.float64, copy=False)
    return _as_named(costs) or Pairwise(TABLE, 1.0, math.inf, np.concatenate([costs, costs.T], axis=None), NO_I64)


def _as_named(costs: F64) -> Pairwise | None:
    """The named potential with exactly these costs, whose messages are far quicker. People often write one out."""
    labels = len(costs)
    if labels < 3 or costs[0, 0] != 0 or not 0 < costs[0, 1] <= costs[0, -1] < math.inf:
        return None
    weight, cap = float(costs[0, 1]), float(costs[0, -1] / costs[0, 1])
    for kind in (POTTS, LINEAR, QUADRATIC):
        candidate = named(kind, weight, cap, labels)
        if np.array_equal(np.lib.stride_tricks.sliding_window_view(candidate.tables, labels)[::-1], costs):
            return candidate
    return None


def only_own_tables(tables: F64, starts: I64, labels: int) -> Pairwise:
    """The shared potential is a Potts potential of weight 0, which no edge uses."""
    unused = np.zeros(2 * labels - 1)
    return Pairwise(POTTS, 0.0, math.inf, np.concatenate([unused, tables]), starts + len(unused))


def own_tables(values: Array | list[Array], scale: Scale, edges: int, labels: int, shapes: I64 | None) -> Pairwise:
    """One table per edge. `shapes` (edges × 2) holds each edge's label counts, unless all are `labels`."""
    pointer = f"/model/pairwise/{scale}"
    if len(values) != edges:
        raise Invalid(f"There are {len(values)} tables for {edges} edges.", pointer)
    if shapes is None and not isinstance(values, list) and values.shape[1:] == (labels, labels):
        starts = np.arange(0, values.size, labels * labels, dtype=np.int64)
        return only_own_tables(to_costs(values, scale, pointer).reshape(-1), starts, labels)
    shapes = np.full((edges, 2), labels) if shapes is None else shapes
    for edge, (table, shape) in enumerate(zip(values, shapes.tolist(), strict=True)):
        if list(table.shape) != shape:
            detail = f"The table of edge {edge} must be {shape_text(shape)}, but is {shape_text(table.shape)}."
            raise Invalid(detail, f"{pointer}/{edge}")
    starts = starts_of(shapes.prod(axis=1))
    try:
        costs = to_costs(np.concatenate([np.empty(0), *values], axis=None), scale, pointer)
    except BadEntry as bad:
        edge = int(np.searchsorted(starts, bad.index, side="right")) - 1
        raise Invalid(f"The table of edge {edge} has the entry {bad.cause}", f"{pointer}/{edge}") from None
    return only_own_tables(costs, starts[:-1], labels)


def potts_by_name(weight: float, ends: I32, names: I64, starts: I64, reserve: Reserve) -> Pairwise:
    """Potts as one table per edge, for sites whose labels have names of their own.

    `names` has a number for each label's name, in rows that begin at `starts`. An edge to a site without names, marked
    by -1, compares indices.
    """
    counts = np.diff(starts)
    sizes = counts[ends].prod(axis=1)
    reserve(64 * int(sizes.sum()), "the pairwise tables")
    row, column = np.divmod(places_in_rows(sizes), np.repeat(counts[ends[:, 1]], sizes))
    first = names[np.repeat(starts[ends[:, 0]], sizes) + row]
    second = names[np.repeat(starts[ends[:, 1]], sizes) + column]
    differ = np.where((first < 0) | (second < 0), row != column, first != second)
    return only_own_tables(np.where(differ, float(weight), 0.0), starts_of(sizes)[:-1], int(counts.max()))
