"""Splitting a graph into trees, and giving each its best labels while the other sites keep theirs."""

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, improves, local_energy, mark_stale, merged, relabel
from solvers.kernels.forests.backtracking import backtrack
from solvers.kernels.forests.forest import ROOT, UNSEEN, Forest, Passes, SharedMasses, add_branch, belief_row, propagate
from solvers.kernels.terms import UNCOMMITTED, Terms, adjacent, copy, degree, fill, label_range, link, slots
from solvers.runtime.jit import F64, I32, I64, U8, inline, kernel
from solvers.runtime.lanes import span


@inline
def _touch(terms: Terms, site: int, touches: I32, stamp: int) -> None:
    """Counts the site against its neighbours: `stamp` marks one link into this round's trees, `stamp + 1` more."""
    graph, factors = terms.graph, terms.factors
    edges = slots(graph, site)
    for index in range(degree(graph, factors, site)):
        other = adjacent(graph, factors, site, index)
        if other < 0:
            continue
        touches[other] = stamp + (touches[other] >= stamp or index >= edges)


@kernel
def split_into_trees(
    terms: Terms, forest: Forest, direction: int, largest: int, roots: I32, touches: I32, tree_starts: I64, rounds: I64
) -> int:
    """Puts every site into one tree, whose sites share no cliques but its own edges. Trees of one round do not touch.

    Trees start at `roots` (all sites, overwritten) and follow only a grid's `direction`, or any edge if it is -1.
    They have at most `largest` sites, and count their `parents` from their own first branch.
    `tree_starts` indexes `forest.sites` and `rounds` indexes `tree_starts`. Returns the number of rounds.
    """
    fill(forest.places, UNSEEN)
    fill(touches, -1)
    size = trees = count = 0
    waiting = len(roots)
    while waiting:
        rounds[count], stamp, left = trees, 2 * count, 0
        for root in span(roots, 0, waiting):
            if forest.places[root] != UNSEEN:
                continue
            if touches[root] >= stamp:
                roots[left] = root
                left += 1
                continue
            tree_starts[trees] = head = first_branch = size
            add_branch(forest, size, root, ROOT, 0, 0.0)
            _touch(terms, root, touches, stamp)
            trees, size = trees + 1, size + 1
            while head < size:
                site = forest.sites[head]
                first, last = (0, slots(terms.graph, site)) if direction < 0 else (2 * direction, 2 * direction + 2)
                for slot in range(first, last):
                    child, edge, weight, is_first = link(terms.graph, site, slot)
                    is_free = child >= 0 and forest.places[child] == UNSEEN and touches[child] == stamp
                    if is_free and size - first_branch < largest:
                        add_branch(forest, size, child, head - first_branch, 2 * edge + is_first, weight)
                        _touch(terms, child, touches, stamp)
                        size += 1
                head += 1
        count, waiting = count + (trees > rounds[count]), left
    rounds[count], tree_starts[trees] = trees, size
    return count


@kernel
def improve_trees(
    terms: Terms,
    forest: Forest,
    passes: Passes,
    tree_starts: I64,
    labeling: I32,
    rows: I64,
    proposal: I32,
    stale: U8,
    bit: int,
    scratch: F64,
) -> tuple[int, Tally]:
    """Solves each tree that has a site with `bit` set in `stale`, and keeps its labels if they lower the energy.

    `passes`, `rows` and `proposal` are scratch for the largest tree. Returns how many sites changed, and the change in
    energy.
    """
    changed = 0
    change: Tally = EMPTY_TALLY
    for tree in range(len(tree_starts) - 1):
        start, size = tree_starts[tree], tree_starts[tree + 1] - tree_starts[tree]
        sites, flags = span(forest.sites, start, size), 0
        for site in sites:
            flags |= stale[site]
        if not flags & bit:
            continue
        branches = (
            span(forest.parents, start, size),
            span(forest.cliques, start, size),
            span(forest.weights, start, size),
        )
        own = Forest(sites, branches[0], branches[1], branches[2], rows, forest.places)
        # With the tree's own sites uncommitted, a local energy holds just what the rest of the model adds.
        for branch, site in enumerate(sites):
            proposal[branch], labeling[site] = labeling[site], UNCOMMITTED
        rows[0] = 0
        for branch, site in enumerate(sites):
            rows[branch + 1] = rows[branch] + label_range(terms.unary, site)[1]
            copy(local_energy(terms, labeling, site, scratch), belief_row(terms.unary, own, passes.beliefs, branch))
        for branch, site in enumerate(sites):
            labeling[site] = proposal[branch]
        propagate(terms, own, passes, True, False, SharedMasses(passes.inward, 0.0, 0.0), scratch, 0, size)
        backtrack(terms, own, passes.beliefs, proposal, scratch, 0, size)

        # The proposal and the labeling change places, so that the move can be undone.
        gain: Tally = EMPTY_TALLY
        for branch, site in enumerate(sites):
            held = labeling[site]
            if proposal[branch] != held:
                gain = relabel(terms, labeling, site, proposal[branch], gain)
            proposal[branch] = held
        better = improves(gain)
        for branch, site in enumerate(sites):
            if not better:
                labeling[site] = proposal[branch]
            elif labeling[site] != proposal[branch]:
                changed += 1
                mark_stale(terms, stale, site)
        for site in sites:
            stale[site] &= ~np.uint8(bit)
        if better:
            change = merged(change, gain)
    return changed, change
