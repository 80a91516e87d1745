"""Splitting a graph into trees, and giving each its best labels while the other sites keep theirs."""

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, improves, local_energy, mark_stale, merged, relabel
from solvers.kernels.forest import ROOT, Forest, Passes, backtrack, belief_row, propagate
from solvers.kernels.terms import UNCOMMITTED, Terms, adjacent, copy, degree, fill, label_range, link, slots
from solvers.runtime.jit import F64, I32, I64, U8, inline, kernel
from solvers.runtime.lanes import span

_UNSEEN = ROOT - 1


@inline
def _join(terms: Terms, forest: Forest, site: int, parent: int, touches: I32, stamp: int) -> None:
    """Counts the site against its neighbours: `stamp` marks one link into this round's trees, `stamp + 1` more."""
    graph, factors = terms.graph, terms.factors
    forest.parents[site], edges = parent, slots(graph, site)
    for index in range(degree(graph, factors, site)):
        other = adjacent(graph, factors, site, index)
        if other < 0:
            continue
        if other == parent:
            forest.cliques[site] = index
        touches[other] = stamp + (touches[other] >= stamp or index >= edges)


@kernel
def split_into_trees(
    terms: Terms, forest: Forest, direction: int, largest: int, roots: I32, touches: I32, tree_starts: I64, rounds: I64
) -> int:
    """Puts every site into one tree, whose sites share no cliques but its own edges. Trees of one round do not touch.

    Trees start at `roots` (all sites, overwritten) and follow only a grid's `direction`, or any edge if it is -1.
    They have at most `largest` sites.
    `tree_starts` indexes `forest.sites` and `rounds` indexes `tree_starts`. Returns the number of rounds.
    """
    fill(forest.parents, _UNSEEN)
    fill(touches, -1)
    size = trees = count = 0
    waiting = len(roots)
    while waiting:
        rounds[count], stamp, left = trees, 2 * count, 0
        for root in span(roots, 0, waiting):
            if forest.parents[root] != _UNSEEN:
                continue
            if touches[root] >= stamp:
                roots[left] = root
                left += 1
                continue
            tree_starts[trees], head, forest.sites[size] = size, size, root
            trees, size = trees + 1, size + 1
            _join(terms, forest, root, ROOT, touches, stamp)
            while head < size:
                site = forest.sites[head]
                head += 1
                first, last = (0, slots(terms.graph, site)) if direction < 0 else (2 * direction, 2 * direction + 2)
                for slot in range(first, last):
                    child = link(terms.graph, site, slot)[0]
                    if (
                        child >= 0
                        and forest.parents[child] == _UNSEEN
                        and touches[child] == stamp
                        and size - tree_starts[trees - 1] < largest
                    ):
                        forest.sites[size] = child
                        size += 1
                        _join(terms, forest, child, site, touches, stamp)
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
    proposal: I32,
    stale: U8,
    bit: int,
    scratch: F64,
) -> tuple[int, Tally]:
    """Solves each tree that has a site with `bit` set in `stale`, and keeps its labels if they lower the energy.

    `passes.beliefs` holds the largest tree. Returns how many sites changed, and the change in energy.
    """
    changed = 0
    change: Tally = EMPTY_TALLY
    for tree in range(len(tree_starts) - 1):
        start, stop = tree_starts[tree], tree_starts[tree + 1]
        sites, flags, used = span(forest.sites, start, stop - start), 0, 0
        for site in sites:
            flags |= stale[site]
        if not flags & bit:
            continue
        for site in sites:
            proposal[site], labeling[site] = labeling[site], UNCOMMITTED
        for site in sites:
            forest.rows[site] = used
            used += label_range(terms.unary, site)[1]
            copy(local_energy(terms, labeling, site, scratch), belief_row(terms.unary, forest, passes.beliefs, site))
        for site in sites:
            labeling[site] = proposal[site]
        propagate(terms, forest, passes, True, False, scratch, len(forest.sites) - stop, len(forest.sites) - start)
        backtrack(terms, forest, passes.beliefs, proposal, scratch, start, stop)

        gain: Tally = EMPTY_TALLY
        for site in sites:
            held = labeling[site]
            if proposal[site] != held:
                gain = relabel(terms, labeling, site, proposal[site], gain)
            proposal[site] = held
        better = improves(gain)
        for site in sites:
            if not better:
                labeling[site] = proposal[site]
            elif labeling[site] != proposal[site]:
                changed += 1
                mark_stale(terms, stale, site)
        for site in sites:
            stale[site] &= ~np.uint8(bit)
        if better:
            change = merged(change, gain)
    return changed, change
