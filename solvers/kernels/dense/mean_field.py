"""The mean-field update of all sites, and what the energy needs of filtered planes."""

from typing import NamedTuple

import numpy as np

from solvers.kernels.dense.gaussian import decay_to_zero
from solvers.kernels.terms import (
    POTTS,
    UNCOMMITTED,
    Terms,
    UnaryCosts,
    add_row,
    edge_layout,
    has_own_table,
    link,
    lowest,
    read_costs,
    slots,
    unary_row,
)
from solvers.runtime.jit import F32, F64, I32, kernel
from solvers.runtime.lanes import LANES, as_lanes, higher, if_less, like, lower, span, total
from solvers.runtime.octets import OCTET, octets_to_lanes, prefetch

# Sites ahead that the update asks the memory for. With many planes, the processor does not foresee that by itself.
_AHEAD = 3 * LANES


class UpdateSums(NamedTuple):
    """Over a range of sites."""

    costs: float  # of the chosen labels
    field: float  # at the chosen labels
    whole_field: float  # at all labels


@kernel
def update_beliefs(
    costs: UnaryCosts, field: F32, previous: F32, labeling: I32, scratch: F32, extremes: F32, start: int, stop: int
) -> UpdateSums:
    """Turns the planes `field` into Q ∝ exp(-costs - field), and zeroes `previous` to be the next field.

    Args:
        costs: Equally many for every site. They are read in float32.
        field: Planes: what the dense kernels add to the costs.
        previous: Planes: Q as it was.
        labeling: For each site's most probable label, the first among equals.
        scratch: Zeroed, with 2 · LANES · (labels + OCTET) entries.
        extremes: Two zeroed vectors of lanes. The first gets the largest change of Q, and the second the largest size
            of a site's lowest cost.
        start: The first of a range of groups of LANES sites.
        stop: The end of that range.
    """
    labels, stride, half = costs.labels, len(field) // costs.labels, len(scratch) // 2
    by_site, by_label = span(scratch, 0, half), span(scratch, half, half)
    rows = as_lanes(by_label)
    change, largest = as_lanes(extremes)[0], as_lanes(extremes)[1]
    zero = like(change, 0.0)
    cost_sum = field_sum = whole_sum = 0.0
    for first in range(start * LANES, stop * LANES, LANES):
        sites = min(LANES, len(labeling) - first)
        read_costs(costs, first * labels, span(by_site, 0, sites * labels))
        for index in range(sites * labels, LANES * labels):
            by_site[index] = 0
        for label in range(0, labels, OCTET):
            octets_to_lanes(by_site, label, labels, span(by_label, label * LANES, OCTET * LANES))

        floor = best = like(zero, np.inf)
        chosen = chosen_cost = chosen_field = whole_field = zero
        for label in range(labels):
            cost, message = rows[label], as_lanes(span(field, label * stride + first, LANES))[0]
            prefetch(field, label * stride + first + _AHEAD)
            prefetch(previous, label * stride + first + _AHEAD)
            energy = cost + message
            rows[label] = energy
            chosen = if_less(energy, best, label, chosen)
            chosen_cost = if_less(energy, best, cost, chosen_cost)
            chosen_field = if_less(energy, best, message, chosen_field)
            whole_field += message
            best, floor = lower(best, energy), lower(floor, cost)
        mass = zero
        for label in range(labels):
            rows[label] = decay_to_zero(rows[label] - best)
            mass += rows[label]
        share = 1.0 / mass
        for label in range(labels):
            belief, old = rows[label] * share, as_lanes(span(previous, label * stride + first, LANES))
            change = higher(change, higher(belief - old[0], old[0] - belief))
            as_lanes(span(field, label * stride + first, LANES))[0] = belief
            old[0] = zero

        rows[0] = chosen
        own_labels = span(labeling, first, sites)
        for lane in range(sites):
            own_labels[lane] = np.int32(by_label[lane])
        largest = higher(largest, higher(floor, zero - floor))
        cost_sum += total(chosen_cost)
        field_sum += total(chosen_field)
        whole_sum += total(whole_field)
    as_lanes(extremes)[0], as_lanes(extremes)[1] = change, largest
    return UpdateSums(cost_sum, field_sum, whole_sum)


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
def add_mixed(table: F32, source: F32, stride: int, target: F32, start: int, stop: int) -> None:
    """Adds table @ source to `target`, for a range of groups of LANES sites. Both are planes of `stride` entries."""
    columns = len(source) // stride
    for first in range(start * LANES, stop * LANES, LANES):
        for row in range(len(target) // stride):
            totals, entries = as_lanes(span(target, row * stride + first, LANES)), span(table, row * columns, columns)
            mixed = totals[0]
            for column in range(columns):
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
def sum_by_label(table: F64, planes: F32, stride: int, labeling: I32, start: int, stop: int) -> float:
    """Σ_i Σ_m table[labeling_i, m] · planes[m, i] over a range of sites, for a table of labels × planes."""
    columns, result = len(planes) // stride, 0.0
    for site in range(start, stop):
        entries, own = span(table, labeling[site] * columns, columns), 0.0
        for column in range(columns):
            own += entries[column] * span(planes, column * stride + site, 1)[0]
        result += own
    return result
