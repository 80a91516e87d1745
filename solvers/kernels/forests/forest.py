"""Dynamic programming on a forest: min-sum and sum-product in one set of passes.

A forest is a list of branches, parents before children. A branch hangs one site from its parent through an edge or a
factor, and the branches of one factor follow each other. Everything here is laid out by branch and not by site, so that
a pass reads memory in order however the sites are numbered. Beliefs and messages are kept with their minimum at 0, and
what was taken off is summed per subtree in `offsets`, so long chains lose no precision.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.kernels.convolve import min_convolve, soft_convolve, soft_lowest, soft_min
from solvers.kernels.model.orders import AHEAD, fetch_edges
from solvers.kernels.terms import (
    Terms,
    UnaryCosts,
    add,
    copy,
    factors_of,
    fill,
    has_own_table,
    label_range,
    link,
    lowest,
    read_costs,
    slots,
    table_layout,
)
from solvers.runtime.instructions import prefetch
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import span

IS_FOREST, HAS_REPEATS, HAS_CYCLE = range(3)
ROOT = UNSEEN = -1
SCRATCH_ROWS = 8
# A smaller mass may have lost digits to underflow in its terms.
_LEAST_MASS = 1e-280


class Forest(NamedTuple):
    """All by branch, except `places`."""

    sites: I32
    parents: I32  # the parent's branch, or ROOT
    cliques: I64  # to the parent: 2 * edge, plus 1 if the site is the edge's second; or -1 - factor
    weights: F64  # of that edge
    rows: I64  # (branches + 1,): where its beliefs start; empty when every site has the same number of labels
    places: I32  # by site: its branch


class SharedMasses(NamedTuple):
    """The shared table as probabilities, which saves sum-product an exponential for each entry of each edge."""

    masses: F64  # exp(lowest - weight · table), laid out like `Pairwise.tables`; empty if not in use
    weight: float
    lowest: float


class Passes(NamedTuple):
    """Only the first two are needed for a labeling. The others are empty when there will be no pass back out."""

    beliefs: F64  # a row for each branch: the site's costs plus the messages from its children
    offsets: F64  # by branch
    inward_starts: I64  # by branch, into the next two, whose rows are as long as the parent's
    inward: F64  # the message to the parent
    rest: F64  # the parent's costs plus the messages from its later branches; on the way out, from all others
    inward_offsets: F64  # by branch: what its message to the parent lacks of being unnormalised
    outward: F64  # like `beliefs`: the message from the parent
    served: F64  # like `beliefs`: that message plus those from the branches already served


@inline
def add_branch(forest: Forest, branch: int, site: int, parent: int, clique: int, weight: float) -> None:
    forest.sites[branch], forest.parents[branch], forest.places[site] = site, parent, branch
    forest.cliques[branch], forest.weights[branch] = clique, weight


@kernel
def grow_forest(terms: Terms, forest: Forest) -> int:
    """Breadth-first search. HAS_REPEATS: the only cycles met might be cliques listed twice."""
    graph, factors, places = terms.graph, terms.factors, forest.places
    verdict, size, head = IS_FOREST, 0, 0
    fill(places, UNSEEN)
    for root in range(graph.sites):
        if places[root] != UNSEEN:
            continue
        add_branch(forest, size, root, ROOT, 0, 0.0)
        size += 1
        while head < size:
            fetch_edges(graph, forest.sites, places, head, size)
            site, parent = forest.sites[head], forest.parents[head]
            above = -1 if parent == ROOT else forest.sites[parent]
            for slot in range(slots(graph, site)):
                child, edge, weight, is_first = link(graph, site, slot)
                if child < 0 or child == above:
                    continue
                if places[child] == UNSEEN:
                    add_branch(forest, size, child, head, 2 * edge + is_first, weight)
                    size += 1
                elif forest.parents[places[child]] == head:
                    verdict = HAS_REPEATS
                else:
                    return HAS_CYCLE
            for factor in factors_of(factors, site):
                if forest.cliques[head] == -1 - factor:
                    continue
                for position in range(factors.starts[factor], factors.starts[factor + 1]):
                    child = factors.sites[position]
                    if places[child] == UNSEEN:
                        add_branch(forest, size, child, head, -1 - factor, 1.0)
                        size += 1
                    elif child != site:
                        return HAS_REPEATS
            head += 1
    return verdict


@inline
def belief_row(unary: UnaryCosts, forest: Forest, values: F64, branch: int) -> F64:
    start, count = branch * unary.labels, unary.labels
    if len(forest.rows):
        start, count = forest.rows[branch], forest.rows[branch + 1] - forest.rows[branch]
    row: F64 = span(values, start, count)
    return row


@inline
def leads(forest: Forest, branch: int) -> bool:
    """Whether the branch is the first, or the only one, of its clique."""
    return bool(forest.cliques[branch] >= 0 or forest.cliques[branch - 1] != forest.cliques[branch])


@inline
def entry_cost(
    terms: Terms, forest: Forest, factor: int, entry: int, beliefs: F64, target: int, parent: int, from_parent: F64
) -> tuple[float, int]:
    """A table entry plus what its branches but `target` believe of it, and `target`'s label in it."""
    factors = terms.factors
    cost, target_label = factors.tables[factors.table_starts[factor] + entry], 0
    for position in range(factors.starts[factor], factors.starts[factor + 1]):
        branch = forest.places[factors.sites[position]]
        belief = belief_row(terms.unary, forest, beliefs, branch)
        label = entry // factors.strides[position] % len(belief)
        if branch == target:
            target_label = label
        else:
            cost += from_parent[label] if branch == parent else belief[label]
    return cost, target_label


@inline
def _send_masses(terms: Terms, shared: SharedMasses, start: int, source: F64, out: F64, scratch: F64) -> None:
    """Sum-product over the shared table that lies at `start`, for a source whose minimum is 0."""
    labels, tables = terms.unary.labels, terms.pairwise.tables
    fill(out, 0.0)
    for label in range(len(source)):
        mass, row = math.exp(-source[label]), span(shared.masses, start + labels * label, len(out))
        for target in range(len(out)):
            out[target] += mass * row[target]
    costs = span(scratch, 0, len(source))
    for target in range(len(out)):
        if out[target] >= _LEAST_MASS:
            out[target] = shared.lowest - math.log(out[target])
            continue
        for label in range(len(source)):
            costs[label] = source[label] + shared.weight * tables[start + labels * label + target]
        out[target] = soft_lowest(costs)


@inline
def _send(
    terms: Terms,
    forest: Forest,
    beliefs: F64,
    branch: int,
    inward: bool,
    source: F64,
    out: F64,
    soft: bool,
    shared: SharedMasses,
    scratch: F64,
) -> None:
    """The message over a branch, to its parent or to it. `source` is what the sending end believes."""
    pairwise, labels, clique, parent = (
        terms.pairwise,
        terms.unary.labels,
        forest.cliques[branch],
        forest.parents[branch],
    )
    if clique >= 0:
        edge, weight, to_first = clique >> 1, forest.weights[branch], (clique & 1 == 1) == inward
        if not soft:
            min_convolve(pairwise, labels, edge, to_first, weight, source, out, scratch)
        elif len(shared.masses) and weight == shared.weight and not has_own_table(pairwise, edge):
            start = table_layout(pairwise, labels, edge, to_first, len(out), len(source))[0]
            _send_masses(terms, shared, start, source, out, scratch)
        else:
            soft_convolve(pairwise, labels, edge, to_first, weight, source, out, scratch)
        return
    factor, target = -1 - clique, parent if inward else branch
    fill(out, np.inf)
    for entry in range(terms.factors.table_starts[factor + 1] - terms.factors.table_starts[factor]):
        cost, label = entry_cost(terms, forest, factor, entry, beliefs, target, parent, source)
        out[label] = soft_min(out[label], cost) if soft else min(out[label], cost)


@inline
def _normalise(values: F64) -> float:
    low: float = lowest(values)
    if low < np.inf:
        for label in range(len(values)):
            values[label] -= low
    return low


@kernel
def load_beliefs(unary: UnaryCosts, forest: Forest, passes: Passes, item_size: int, start: int, stop: int) -> None:
    """`item_size` is the bytes of one stored cost."""
    for branch in range(start, stop):
        first, count = label_range(unary, forest.sites[min(branch + AHEAD, stop - 1)])
        prefetch(unary.data, item_size * first)
        prefetch(unary.data, item_size * (first + count - 1))
        belief = belief_row(unary, forest, passes.beliefs, branch)
        read_costs(unary, label_range(unary, forest.sites[branch])[0], belief)
        passes.offsets[branch] = _normalise(belief)


@kernel
def propagate(
    terms: Terms,
    forest: Forest,
    passes: Passes,
    inward: bool,
    soft: bool,
    shared: SharedMasses,
    scratch: F64,
    start: int,
    stop: int,
) -> None:
    """Sends the messages of a range of branches: inward, from the last to the first, or else outward."""
    unary, beliefs = terms.unary, passes.beliefs
    work = span(scratch, unary.labels, len(scratch) - unary.labels)
    for step in range(start, stop):
        branch = start + stop - 1 - step if inward else step
        parent, belief = forest.parents[branch], belief_row(unary, forest, beliefs, branch)
        if inward:
            passes.offsets[branch] += _normalise(belief)
        if parent == ROOT:
            continue
        parent_belief, is_leader = belief_row(unary, forest, beliefs, parent), leads(forest, branch)
        message = rest = span(scratch, 0, len(parent_belief))
        if len(passes.inward_starts):
            message = span(passes.inward, passes.inward_starts[branch], len(parent_belief))
            rest = span(passes.rest, passes.inward_starts[branch], len(parent_belief))
        if inward:
            passes.offsets[parent] += passes.offsets[branch]
            if not is_leader:
                continue
            if len(passes.inward_starts):
                copy(parent_belief, rest)
        elif is_leader:
            # Adding the earlier and the later branches avoids subtracting a message, which may be infinite or huge.
            add(belief_row(unary, forest, passes.served, parent), rest)
            add(message, belief_row(unary, forest, passes.served, parent))
            _normalise(rest)
        else:
            copy(span(passes.rest, passes.inward_starts[branch - 1], len(rest)), rest)
        source, out = (belief, message) if inward else (rest, belief_row(unary, forest, passes.outward, branch))
        _send(terms, forest, beliefs, branch, inward, source, out, soft, shared, work)
        taken = _normalise(out)
        if inward:
            passes.offsets[parent] += taken
            add(message, parent_belief)
            if len(passes.inward_starts):
                passes.inward_offsets[branch] = passes.offsets[branch] + taken
        else:
            copy(out, belief_row(unary, forest, passes.served, branch))
