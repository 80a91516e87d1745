"""The flat, array-only form of a model, and the few primitives through which every kernel reads it.

Grid or edge list, named potential or table, and the type of the costs are all data. A kernel that reads a model through
these primitives works on all of them, with one source and one compilation.

A slot is one of a site's places for an edge: on a grid each direction, forward and backward, and otherwise each edge
that the site has. A half is one end of an edge. A site's mates are the other sites of its factors.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.runtime.jit import F64, I32, I64, U8, U32, inline
from solvers.runtime.lanes import lower, span, viewed

UNCOMMITTED = -1
TABLE, POTTS, LINEAR, QUADRATIC = range(4)
# Unary costs stay in the type they were sent in, when it is one of these.
COST_TYPES = tuple(map(np.dtype, (np.float64, np.float32, np.int32, np.uint16, np.uint8)))


class UnaryCosts(NamedTuple):
    """Each site's costs, one after another. Evidence is already folded in as infinite costs."""

    data: U8
    cost_type: int  # index into COST_TYPES
    starts: I64  # (sites + 1,), or empty when every site has `labels` labels
    labels: int  # the most that a site has
    negated: bool  # `data` holds logits, which spares a network's output a copy


class Graph(NamedTuple):
    """A grid (a chain is one too) keeps its neighbours implicit; an edge list has them in compressed rows."""

    sites: int
    steps: I64  # grid: the index step of each forward direction; edge (site, d) is number site * directions + d
    links: U32  # grid: bit 2d says that the site has a forward edge in direction d, bit 2d + 1 a backward one
    starts: I64  # edge list: (sites + 1,) into the next two
    neighbours: I32
    halves: I32  # edge list: 2 * edge, plus 1 when the site is the edge's second; ascending for each site
    weights: F64  # by edge number, or on a grid possibly just one per direction
    weights_per_site: int  # grid: the number of directions, or 0 for one weight per direction


class Pairwise(NamedTuple):
    """The potential that edges share, and the tables of the edges that have their own.

    `tables` starts with the shared potential: a table followed by its transpose, or a named potential's cost at each
    label difference from 1 - labels to labels - 1.
    """

    kind: int
    weight: float
    cap: float
    tables: F64
    table_starts: I64  # by edge number, -1 for the shared potential; empty when all edges share it


class Factors(NamedTuple):
    """Cliques of three or more sites. All arrays are empty when there are none."""

    starts: I64  # (factors + 1,) into `sites` and `strides`
    sites: I32
    strides: I64
    table_starts: I64  # (factors + 1,) into `tables`
    tables: F64
    member_starts: I64  # (sites + 1,) into `members`
    members: I32  # the factors that contain each site
    mate_starts: I64  # (sites + 1,) into `mates`
    mates: I32  # the other sites of those factors


class Terms(NamedTuple):
    unary: UnaryCosts
    graph: Graph
    pairwise: Pairwise
    factors: Factors


@inline
def label_range(unary: UnaryCosts, site: int) -> tuple[int, int]:
    """Where the site's row starts in any array shaped like the unary costs, and its length."""
    if len(unary.starts) == 0:
        return site * unary.labels, unary.labels
    return unary.starts[site], unary.starts[site + 1] - unary.starts[site]


@inline
def copy(source: Any, target: Any) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@inline
def fill(target: Any, value: Any) -> None:
    for index in range(len(target)):
        target[index] = value


@inline
def add(source: Any, target: Any) -> None:
    for index in range(len(target)):
        target[index] += source[index]


@inline
def lowest(values: Any) -> Any:
    result = values[0]
    for index in range(len(values)):
        result = lower(result, values[index])
    return result


@inline
def best_label(costs: F64) -> int:
    """The index of the lowest cost, the first among equals."""
    best, low = 0, costs[0]
    for label in range(1, len(costs)):
        if costs[label] < low:
            best, low = label, costs[label]
    return best


@inline
def read_costs(unary: UnaryCosts, start: int, out: F64) -> None:
    if unary.cost_type == 0:
        copy(span(viewed(unary.data, np.float64), start, len(out)), out)
    elif unary.cost_type == 1:
        copy(span(viewed(unary.data, np.float32), start, len(out)), out)
    elif unary.cost_type == 2:
        copy(span(viewed(unary.data, np.int32), start, len(out)), out)
    elif unary.cost_type == 3:
        copy(span(viewed(unary.data, np.uint16), start, len(out)), out)
    else:
        copy(span(unary.data, start, len(out)), out)
    if unary.negated:
        for index in range(len(out)):
            out[index] = -out[index]


@inline
def unary_row(unary: UnaryCosts, site: int, scratch: F64) -> F64:
    """The site's costs in float64, as a view of `scratch`."""
    start, count = label_range(unary, site)
    row: F64 = span(scratch, 0, count)
    read_costs(unary, start, row)
    return row


@inline
def unary_cost(unary: UnaryCosts, site: int, label: int) -> float:
    index, sign = np.uint64(label_range(unary, site)[0] + label), -1.0 if unary.negated else 1.0
    if unary.cost_type == 0:
        return sign * float(viewed(unary.data, np.float64)[index])
    if unary.cost_type == 1:
        return sign * np.float64(viewed(unary.data, np.float32)[index])
    if unary.cost_type == 2:
        return float(viewed(unary.data, np.int32)[index])
    if unary.cost_type == 3:
        return float(viewed(unary.data, np.uint16)[index])
    return float(unary.data[index])


@inline
def slots(graph: Graph, site: int) -> int:
    """How many values of `slot` to try with `link`."""
    if len(graph.steps):
        return 2 * len(graph.steps)
    return int(graph.starts[np.uint64(site + 1)] - graph.starts[np.uint64(site)])


@inline
def _listed_link(graph: Graph, site: int, slot: int) -> tuple[int, int, float, bool]:
    position = np.uint64(graph.starts[np.uint64(site)] + slot)
    half = int(np.int64(graph.halves[position]))
    return int(np.int64(graph.neighbours[position])), half >> 1, graph.weights[np.uint64(half >> 1)], half & 1 == 0


@inline
def link(graph: Graph, site: int, slot: int) -> tuple[int, int, float, bool]:
    """The neighbour (-1 for an empty slot), the edge's number, its weight, and whether `site` is its first site."""
    if len(graph.steps) == 0:
        return _listed_link(graph, site, slot)
    if not (graph.links[np.uint64(site)] >> slot) & 1:
        return -1, 0, 0.0, False
    step, forward = graph.steps[np.uint64(slot >> 1)], slot & 1 == 0
    other = site + step if forward else site - step
    first = site if forward else other
    weight = graph.weights[np.uint64(first * graph.weights_per_site + (slot >> 1))]
    return other, first * len(graph.steps) + (slot >> 1), weight, forward


@inline
def link_or_loop(graph: Graph, width: int, site: int, slot: int) -> tuple[int, int, float]:
    """`link` for loops without branches: an empty slot has an edge of weight 0 from the site to itself.

    `width` is a grid's number of slots, or 0. Where that is a constant, a loop over them unrolls. The graph must have
    an edge.
    """
    if not width:
        return _listed_link(graph, site, slot)[:3]
    present = np.int64(graph.links[np.uint64(site)] >> slot) & 1
    step = graph.steps[np.uint64(slot >> 1)] & -present
    first, other = (site - step, site - step) if slot & 1 else (site, site + step)
    weight = graph.weights[np.uint64((first * graph.weights_per_site + (slot >> 1)) & -present)]
    return other, first * (width >> 1) + (slot >> 1), weight * present


@inline
def has_own_table(pairwise: Pairwise, edge: int) -> bool:
    return len(pairwise.table_starts) > 0 and pairwise.table_starts[edge] >= 0


@inline
def table_layout(
    pairwise: Pairwise, labels: int, edge: int, first: bool, own: int, others: int
) -> tuple[int, int, int]:
    """(start, a, b) such that `tables[start + a * label + b * other_label]` is the edge's unweighted cost.

    `label` belongs to a site with `own` labels, which is the edge's `first` site or not.
    """
    if has_own_table(pairwise, edge):
        return (pairwise.table_starts[edge], others, 1) if first else (pairwise.table_starts[edge], 1, own)
    if pairwise.kind == TABLE:
        return labels * labels if first else 0, 1, labels
    return labels - 1, 1, -1


@inline
def edge_layout(
    unary: UnaryCosts, pairwise: Pairwise, site: int, other: int, edge: int, first: bool
) -> tuple[int, int, int]:
    own, others = label_range(unary, site)[1], label_range(unary, other)[1]
    return table_layout(pairwise, unary.labels, edge, first, own, others)


@inline
def weighted(weight: float, cost: float) -> float:
    """An edge of weight 0 is absent, even where its table forbids."""
    return weight * cost if weight != 0 else 0.0


@inline
def add_row(tables: F64, start: int, stride: int, weight: float, out: F64) -> None:
    if weight == 0:
        return
    if stride == 1:
        row = span(tables, start, len(out))
        for label in range(len(out)):
            out[label] += weight * row[label]
    else:
        for label in range(len(out)):
            out[label] += weight * tables[start + stride * label]


@inline
def factors_of(factors: Factors, site: int) -> I32:
    if len(factors.members) == 0:
        return factors.members
    start = factors.member_starts[site]
    members: I32 = span(factors.members, start, factors.member_starts[site + 1] - start)
    return members


@inline
def factor_row(factors: Factors, factor: int, site: int, labeling: I32) -> tuple[int, int]:
    """Start and stride in `tables` of the row over `site`'s labels; start -1 while another site is uncommitted."""
    start, stride = factors.table_starts[factor], 0
    for position in range(factors.starts[factor], factors.starts[factor + 1]):
        member = factors.sites[position]
        if member == site:
            stride = factors.strides[position]
        elif labeling[member] == UNCOMMITTED:
            return -1, 0
        else:
            start += factors.strides[position] * labeling[member]
    return start, stride


@inline
def degree(graph: Graph, factors: Factors, site: int) -> int:
    """How many values of `index` to try with `adjacent`."""
    if len(factors.mates) == 0:
        return slots(graph, site)
    return slots(graph, site) + int(factors.mate_starts[site + 1] - factors.mate_starts[site])


@inline
def adjacent(graph: Graph, factors: Factors, site: int, index: int) -> int:
    """A site that shares an edge or a factor with `site`, or -1. One may come up more than once."""
    edges = slots(graph, site)
    if index < edges:
        return link(graph, site, index)[0]
    return int(factors.mates[factors.mate_starts[site] + index - edges])
