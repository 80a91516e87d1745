"""What tables and edges add to the mean-field update, and what the energy needs of filtered planes."""

import numpy as np

from solvers.kernels.terms import (
    POTTS,
    UNCOMMITTED,
    Terms,
    add_row,
    edge_layout,
    has_own_table,
    link,
    lowest,
    slots,
    unary_row,
)
from solvers.runtime.jit import F32, F64, I32, kernel
from solvers.runtime.lanes import LANES, as_lanes, span, total


@kernel
def expected_costs(terms: Terms, beliefs: F32, out: F32, scratch: F64, start: int, stop: int) -> bool:
    """Each site's unary costs plus its edges' costs under its neighbours' Q, less the lowest of them.

    The edges' tables must be finite, and they are left out if the planes `beliefs` are empty. `out` is sites × labels,
    with inf for labels that a site lacks. Returns whether every site has an allowed label. One without gets zeros.
    """
    unary, graph, pairwise, _ = terms
    stride, allowed = len(beliefs) // unary.labels, True
    for site in range(start, stop):
        costs = unary_row(unary, site, scratch)
        # A huge cost that all labels share would swallow what the edges add.
        floor = lowest(costs)
        allowed = allowed and floor < np.inf
        for label in range(len(costs)):
            costs[label] = costs[label] - floor if floor < np.inf else 0.0
        for slot in range(slots(graph, site) if stride else 0):
            other, edge, weight, first = link(graph, site, slot)
            if other < 0:
                continue
            if pairwise.kind == POTTS and not has_own_table(pairwise, edge):
                # Agreeing saves the weight. What all labels pay alike does not count.
                for label in range(len(costs)):
                    costs[label] -= weight * pairwise.weight * beliefs[label * stride + other]
                continue
            table, own, others = edge_layout(unary, pairwise, site, other, edge, first)
            for label in range(unary.labels):
                # Q is 0 at the labels that the neighbour lacks, and such rows are not read.
                add_row(pairwise.tables, table + others * label, own, weight * beliefs[label * stride + other], costs)
        floor, row = lowest(costs), span(out, site * unary.labels, unary.labels)
        for label in range(unary.labels):
            row[label] = costs[label] - floor if label < len(costs) else np.inf
    return allowed


@kernel
def release_conflicts(terms: Terms, labeling: I32, released: I32) -> None:
    """Uncommits in `released` both ends of each edge that forbids what `labeling` gives them."""
    unary, graph, pairwise, _ = terms
    for site in range(graph.sites):
        for slot in range(slots(graph, site)):
            other, edge, weight, first = link(graph, site, slot)
            if other >= 0 and weight != 0:
                table, own, others = edge_layout(unary, pairwise, site, other, edge, first)
                if pairwise.tables[table + own * labeling[site] + others * labeling[other]] == np.inf:
                    released[site] = UNCOMMITTED


@kernel
def add_mixed(table: F32, source: F32, target: F32, stride: int, sites: int) -> None:
    """Adds table @ source to `target` at the first `sites` sites. Both are planes of `stride` entries."""
    labels = len(source) // stride
    for first in range(0, sites, LANES):
        for row in range(labels):
            totals, entries = as_lanes(span(target, row * stride + first, LANES)), span(table, row * labels, labels)
            mixed = totals[0]
            for column in range(labels):
                mixed += as_lanes(span(source, column * stride + first, LANES))[0] * entries[column]
            totals[0] = mixed


@kernel
def mark_labels(labeling: I32, chosen: I32, planes: F32, start: int, stop: int) -> None:
    """For a range of sites, sets each chosen label's plane to 1 where a site has that label, and to 0 elsewhere."""
    stride, labels = len(planes) // len(chosen), span(labeling, start, stop - start)
    for row, label in enumerate(chosen):
        plane = span(planes, row * stride + start, len(labels))
        for site in range(len(labels)):
            plane[site] = labels[site] == label


@kernel
def sum_other_labels(rows: I32, planes: F32, stride: int, labeling: I32) -> float:
    """`sum_by_label` for Potts. `rows` has each label's plane or -1, and each site's own entry is zeroed."""
    for site in range(len(labeling)):
        row = span(rows, labeling[site], 1)[0]
        if row >= 0:
            span(planes, row * stride + site, 1)[0] = 0
    result = 0.0
    for first in range(0, len(labeling), LANES):
        sums = as_lanes(span(planes, first, LANES))[0]
        for position in range(first + stride, len(planes), stride):
            sums += as_lanes(span(planes, position, LANES))[0]
        result += total(sums)
    return result


@kernel
def sum_by_label(table: F64, planes: F32, stride: int, labeling: I32) -> float:
    """Σ_i Σ_m table[labeling_i, m] · planes[m, i], for a table of labels × planes."""
    columns, result = len(planes) // stride, 0.0
    for site in range(len(labeling)):
        entries, own = span(table, labeling[site] * columns, columns), 0.0
        for column in range(columns):
            own += entries[column] * span(planes, column * stride + site, 1)[0]
        result += own
    return result
