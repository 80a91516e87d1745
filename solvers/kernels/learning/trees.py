"""Sum-product on any forest with one shared table, in float64, with the table's gradient. No cost is too extreme.

Messages are kept as costs. To send one, the child's costs become masses and are multiplied by the edge's *transfer*,
exp(-cost). Where that product comes near underflow, it is worked out again from the costs.
"""

import math
from typing import NamedTuple

from solvers.kernels.terms import copy, fill, lowest, weighted
from solvers.runtime.jit import F64, I32, inline, kernel
from solvers.runtime.lanes import span

# Terms lost to underflow are below 1e-308, so a sum above this is right to the last digit.
_SMALLEST_SAFE_SUM = 1e-280


class Branches(NamedTuple):
    """A site with label b, whose parent has label a, pays down · table[a, b] + up · table[b, a]."""

    order: I32  # the sites, tree by tree, and parents before their children
    parents: I32  # by site, negative for a root
    down: F64  # by site: the weight of the edges listed as (parent, site)
    up: F64  # by site: the weight of those listed as (site, parent)


class TreePass(NamedTuple):
    labels: int
    table: F64  # labels × labels
    beliefs: F64  # sites × labels: the costs, then with the messages from the children, then the marginals
    edge: F64  # labels × labels: the costs of the latest branch, less their least
    transfer: F64  # labels × labels
    latest: F64  # that branch's down and up, which start as NaN, and the least of its costs
    masses: F64  # (labels,)
    shares: F64  # (labels,)
    marginals: F64  # (labels,)
    down_pairs: F64  # labels × labels: Σ down · P(a, b)
    up_pairs: F64  # labels × labels: Σ up · P(a, b)


@kernel
def _turn_to(work: TreePass, down: float, up: float) -> None:
    """Makes `edge` and `transfer` those of a branch with these weights."""
    labels = work.labels
    for a in range(labels):
        for b in range(labels):
            cost = weighted(down, work.table[a * labels + b]) + weighted(up, work.table[b * labels + a])
            work.edge[a * labels + b] = cost
    least = lowest(work.edge)
    least = least if least < math.inf else 0.0
    for entry in range(labels * labels):
        work.edge[entry] -= least
        work.transfer[entry] = math.exp(-work.edge[entry])
    work.latest[0], work.latest[1], work.latest[2] = down, up, least


@inline
def _to_masses(costs: F64, masses: F64) -> float:
    mass = 0.0
    for label in range(len(costs)):
        masses[label] = math.exp(-costs[label])
        mass += masses[label]
    return mass


@inline
def _given_parent(work: TreePass, costs: F64, parent_label: int) -> tuple[float, float]:
    """Sets `shares` to exp(shift - edge - costs) for each of the child's labels. Returns their sum, and the shift."""
    labels, shares = work.labels, work.shares
    transfer, mass = span(work.transfer, parent_label * labels, labels), 0.0
    for label in range(labels):
        shares[label] = transfer[label] * work.masses[label]
        mass += shares[label]
    if mass > _SMALLEST_SAFE_SUM:
        return mass, 0.0
    for label in range(labels):
        shares[label] = work.edge[parent_label * labels + label] + costs[label]
    shift = lowest(shares)
    if shift == math.inf:
        return 1.0, shift
    for label in range(labels):
        shares[label] -= shift
    return _to_masses(shares, shares), shift


@kernel
def gather_trees(branches: Branches, work: TreePass, start: int, stop: int) -> float:
    """Sends the messages of `order[start:stop]`, last first. Returns what they add to ln Z."""
    labels, log_partition = work.labels, 0.0
    for position in range(stop - 1, start - 1, -1):
        site = branches.order[position]
        parent, costs = branches.parents[site], span(work.beliefs, site * labels, labels)
        least = lowest(costs)
        if least == math.inf:
            return -math.inf
        for label in range(labels):
            costs[label] -= least
        mass = _to_masses(costs, work.masses)
        if parent < 0:
            log_partition += math.log(mass) - least
            continue
        if branches.down[site] != work.latest[0] or branches.up[site] != work.latest[1]:
            _turn_to(work, branches.down[site], branches.up[site])
        log_partition -= least + work.latest[2]
        for label in range(labels):
            mass, shift = _given_parent(work, costs, label)
            work.beliefs[parent * labels + label] += shift - math.log(mass)
    return log_partition


@kernel
def spread_trees(branches: Branches, work: TreePass, start: int, stop: int) -> None:
    """Turns the beliefs of `order[start:stop]` into marginals, by P(a, b) = P(a) · P(b | a), and counts the pairs."""
    labels = work.labels
    for position in range(start, stop):
        site = branches.order[position]
        parent, beliefs = branches.parents[site], span(work.beliefs, site * labels, labels)
        mass = _to_masses(beliefs, work.masses)
        if parent < 0:
            for label in range(labels):
                beliefs[label] = work.masses[label] / mass
            continue
        down, up = branches.down[site], branches.up[site]
        if down != work.latest[0] or up != work.latest[1]:
            _turn_to(work, down, up)
        marginals = work.marginals
        fill(marginals, 0.0)
        for a in range(labels):
            if work.beliefs[parent * labels + a] == 0:
                continue
            factor = work.beliefs[parent * labels + a] / _given_parent(work, beliefs, a)[0]
            for b in range(labels):
                probability = factor * work.shares[b]
                marginals[b] += probability
                work.down_pairs[a * labels + b] += down * probability
                work.up_pairs[a * labels + b] += up * probability
        copy(marginals, beliefs)
