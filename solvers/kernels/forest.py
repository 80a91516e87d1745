"""Dynamic programming on a forest: min-sum and sum-product in one set of passes.

A forest is a list of branches, parents before children. A branch hangs one site from its parent through an edge or a
factor; the branches of one factor follow each other. Beliefs and messages are kept with their minimum at 0, and what
was taken off is summed per subtree in `offsets`, so long chains lose no precision.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.convolve import min_convolve, soft_convolve, soft_min
from solvers.kernels.terms import (
    Factors,
    Terms,
    UnaryCosts,
    add,
    add_row,
    best_label,
    copy,
    edge_layout,
    factors_of,
    fill,
    label_range,
    link,
    lowest,
    read_costs,
    slots,
)
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import span

IS_FOREST, HAS_REPEATS, HAS_CYCLE = range(3)
ROOT = -1
SCRATCH_ROWS = 8


class Forest(NamedTuple):
    sites: I32  # by branch
    parents: I32  # by site, or ROOT
    cliques: I32  # by site: its slot that leads to the parent, or -1 - the factor that does
    rows: I64  # by site: where its beliefs start; empty if they are laid out like the unary costs


class Passes(NamedTuple):
    """Only the first two are needed for a labeling. The others are empty when there will be no pass back out."""

    beliefs: F64  # like the unary costs: the site's costs plus the messages from its children
    offsets: F64  # by site
    inward_starts: I64  # by site, into the next two, whose rows are as long as the parent's
    inward: F64  # the message to the parent
    rest: F64  # the parent's costs plus the messages from its later branches; on the way out, from all others
    inward_offsets: F64  # by site: what its message to the parent lacks of being unnormalised
    outward: F64  # like the unary costs: the message from the parent
    served: F64  # like the unary costs: that message plus those from the branches already served


@kernel
def grow_forest(terms: Terms, forest: Forest) -> int:
    """Breadth-first search. HAS_REPEATS: the only cycles met might be cliques listed twice."""
    graph, factors, parents = terms.graph, terms.factors, forest.parents
    unseen, verdict, size, head = ROOT - 1, IS_FOREST, 0, 0
    fill(parents, unseen)
    for root in range(graph.sites):
        if parents[root] != unseen:
            continue
        parents[root], forest.sites[size] = ROOT, root
        size += 1
        while head < size:
            site = forest.sites[head]
            head += 1
            for slot in range(slots(graph, site)):
                child = link(graph, site, slot)[0]
                if child < 0:
                    continue
                if child == parents[site]:
                    if forest.cliques[site] >= 0:
                        forest.cliques[site] = slot
                    else:
                        verdict = HAS_REPEATS
                elif parents[child] == unseen:
                    parents[child], forest.cliques[child], forest.sites[size] = site, 0, child
                    size += 1
                elif parents[child] == site:
                    verdict = HAS_REPEATS
                else:
                    return HAS_CYCLE
            for factor in factors_of(factors, site):
                if parents[site] != ROOT and forest.cliques[site] == -1 - factor:
                    continue
                for position in range(factors.starts[factor], factors.starts[factor + 1]):
                    child = factors.sites[position]
                    if parents[child] == unseen:
                        parents[child], forest.cliques[child], forest.sites[size] = site, -1 - factor, child
                        size += 1
                    elif child != site:
                        return HAS_REPEATS
    return verdict


@inline
def belief_row(unary: UnaryCosts, forest: Forest, values: F64, site: int) -> F64:
    start, count = label_range(unary, site)
    row: F64 = span(values, forest.rows[site] if len(forest.rows) else start, count)
    return row


@inline
def _leads(forest: Forest, branch: int) -> bool:
    """Whether the branch is the first, or the only one, of its clique."""
    site, before = forest.sites[branch], forest.sites[branch - 1]
    clique = forest.cliques[site]
    return bool(clique >= 0 or forest.parents[before] == ROOT or forest.cliques[before] != clique)


@inline
def _entry_cost(
    unary: UnaryCosts,
    factors: Factors,
    factor: int,
    entry: int,
    beliefs: F64,
    target: int,
    parent: int,
    from_parent: F64,
) -> tuple[float, int]:
    """A table entry plus what its sites but `target` believe of it, and `target`'s label in it."""
    cost, target_label = factors.tables[factors.table_starts[factor] + entry], 0
    for position in range(factors.starts[factor], factors.starts[factor + 1]):
        site = factors.sites[position]
        start, count = label_range(unary, site)
        label = entry // factors.strides[position] % count
        if site == target:
            target_label = label
        else:
            cost += from_parent[label] if site == parent else beliefs[start + label]
    return cost, target_label


@inline
def _send(
    terms: Terms, forest: Forest, beliefs: F64, site: int, inward: bool, source: F64, out: F64, soft: bool, scratch: F64
) -> None:
    """The message over `site`'s branch, to its parent or to it. `source` is what the sending end believes."""
    unary, factors, clique, parent = terms.unary, terms.factors, forest.cliques[site], forest.parents[site]
    if clique >= 0:
        _, edge, weight, first = link(terms.graph, site, clique)
        if soft:
            soft_convolve(terms.pairwise, unary.labels, edge, first != inward, weight, source, out, scratch)
        else:
            min_convolve(terms.pairwise, unary.labels, edge, first != inward, weight, source, out, scratch)
        return
    factor, target = -1 - clique, parent if inward else site
    fill(out, np.inf)
    for entry in range(factors.table_starts[factor + 1] - factors.table_starts[factor]):
        cost, label = _entry_cost(unary, factors, factor, entry, beliefs, target, parent, source)
        out[label] = soft_min(out[label], cost) if soft else min(out[label], cost)


@inline
def _normalise(values: F64) -> float:
    low: float = lowest(values)
    if low < np.inf:
        for label in range(len(values)):
            values[label] -= low
    return low


@kernel
def load_beliefs(unary: UnaryCosts, forest: Forest, passes: Passes, start: int, stop: int) -> None:
    first, last = label_range(unary, start), label_range(unary, stop - 1)
    read_costs(unary, first[0], span(passes.beliefs, first[0], last[0] + last[1] - first[0]))
    for site in range(start, stop):
        passes.offsets[site] = _normalise(belief_row(unary, forest, passes.beliefs, site))


@kernel
def propagate(
    terms: Terms, forest: Forest, passes: Passes, inward: bool, soft: bool, scratch: F64, start: int, stop: int
) -> None:
    """Sends the messages of a range of branches: inward, counted from the last, or outward, from the first."""
    unary, beliefs = terms.unary, passes.beliefs
    work = span(scratch, unary.labels, len(scratch) - unary.labels)
    for step in range(start, stop):
        branch = len(forest.sites) - 1 - step if inward else step
        site = forest.sites[branch]
        parent, belief = forest.parents[site], belief_row(unary, forest, beliefs, site)
        if inward:
            passes.offsets[site] += _normalise(belief)
        if parent == ROOT:
            continue
        parent_belief, leads = belief_row(unary, forest, beliefs, parent), _leads(forest, branch)
        message = rest = span(scratch, 0, len(parent_belief))
        if len(passes.inward_starts):
            message = span(passes.inward, passes.inward_starts[site], len(parent_belief))
            rest = span(passes.rest, passes.inward_starts[site], len(parent_belief))
        if inward:
            passes.offsets[parent] += passes.offsets[site]
            if not leads:
                continue
            if len(passes.inward_starts):
                copy(parent_belief, rest)
        elif leads:
            # Adding the earlier and the later branches avoids subtracting a message, which may be infinite or huge.
            add(belief_row(unary, forest, passes.served, parent), rest)
            add(message, belief_row(unary, forest, passes.served, parent))
            _normalise(rest)
        else:
            copy(span(passes.rest, passes.inward_starts[forest.sites[branch - 1]], len(rest)), rest)
        source, out = (belief, message) if inward else (rest, belief_row(unary, forest, passes.outward, site))
        _send(terms, forest, beliefs, site, inward, source, out, soft, work)
        taken = _normalise(out)
        if inward:
            passes.offsets[parent] += taken
            add(message, parent_belief)
            if len(passes.inward_starts):
                passes.inward_offsets[site] = passes.offsets[site] + taken
        else:
            copy(out, belief_row(unary, forest, passes.served, site))


@kernel
def backtrack(terms: Terms, forest: Forest, beliefs: F64, labeling: I32, scratch: F64, start: int, stop: int) -> None:
    unary, factors = terms.unary, terms.factors
    for branch in range(start, stop):
        site = forest.sites[branch]
        parent, clique, belief = forest.parents[site], forest.cliques[site], belief_row(unary, forest, beliefs, site)
        if parent == ROOT or clique >= 0:
            costs = span(scratch, 0, len(belief))
            copy(belief, costs)
            if parent != ROOT:
                _, edge, weight, first = link(terms.graph, site, clique)
                origin, own, others = edge_layout(unary, terms.pairwise, site, parent, edge, first)
                add_row(terms.pairwise.tables, origin + others * labeling[parent], own, weight, costs)
            labeling[site] = best_label(costs)
        elif _leads(forest, branch):
            factor, best, low = -1 - clique, -1, np.inf
            for entry in range(factors.table_starts[factor + 1] - factors.table_starts[factor]):
                cost, label = _entry_cost(unary, factors, factor, entry, beliefs, parent, parent, belief)
                if label == labeling[parent] and (best < 0 or cost < low):
                    best, low = entry, cost
            for position in range(factors.starts[factor], factors.starts[factor + 1]):
                member = factors.sites[position]
                labeling[member] = best // factors.strides[position] % label_range(unary, member)[1]
