"""Contraction trees: measuring one, and making it cheaper by annealing (Kalachev, Panteleev and Yung 2021).

The leaves of a tree are a model's tables. Every other node is a step, which combines the tables of its two children
and takes out the sites that no table outside it holds. A node's scope is the sites that its table is over.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from solvers.runtime.jit import F64, I32, I64, U8, inline, kernel

Rows = Annotated[NDArray[np.int32], types.int32[:, ::1]]

# In units of work: what a step costs to set up, and for each entry of the three tables that it reads or writes.
STEP_WORK, ENTRY_WORK = 250.0, 0.7
ALLOWANCE_BITS = 8
# The group of a node that annealing leaves as it is. Steps rotate only with a child of their own group.
FIXED = 0


class Tree(NamedTuple):
    """It has one root for each connected part of the model. The last site of `counts` is a filler with one label."""

    counts: F64  # by site: its number of labels
    children: Rows  # nodes × 2, and -1 for a leaf
    scopes: Rows  # by node: its sites, then the filler at least once
    sizes: F64  # by node: the entries of its table
    terms: F64  # by node: the joint labelings of its children's scopes


@inline
def _mark_union(tree: Tree, first: int, second: int, marks: I64, stamp: int) -> float:
    """Marks the sites of two nodes, and returns their number of joint labelings."""
    filler, terms = len(tree.counts) - 1, tree.sizes[first]
    for site in tree.scopes[first]:
        if site == filler:
            break
        marks[np.uint32(site)] = stamp
    for site in tree.scopes[second]:
        if site == filler:
            break
        count = tree.counts[np.uint32(site)]
        terms *= 1.0 if marks[np.uint32(site)] == stamp else count
        marks[np.uint32(site)] = stamp
    return float(terms)


@inline
def _take_marked(tree: Tree, node: int, marks: I64, stamp: int, scope: I32, width: int) -> tuple[int, float, float]:
    """Appends to `scope` the node's sites that have `stamp`, and gives all its sites the next stamp.

    Returns the new width, and the labelings of the sites appended and of those that lacked the next stamp.
    """
    filler, taken, unseen = len(tree.counts) - 1, 1.0, 1.0
    for site in tree.scopes[node]:
        if site == filler:
            break
        mark, count = marks[np.uint32(site)], tree.counts[np.uint32(site)]
        scope[np.uint32(width)] = site
        width += mark == stamp
        taken *= count if mark == stamp else 1.0
        unseen *= 1.0 if mark == stamp + 1 else count
        marks[np.uint32(site)] = stamp + 1
    return width, taken, unseen


@kernel
def measure(tree: Tree, steps: I32, taken_out: I32, marks: I64) -> None:
    """Fills in `terms` for the steps, which come children first. `marks` starts at 0.

    Given `taken_out`, the site that each step takes out or else the filler, it fills in their scopes and sizes too.
    """
    filler = len(tree.counts) - 1
    for position in range(len(steps)):
        node, stamp = steps[position], 2 * position + 1
        tree.terms[node] = _mark_union(tree, tree.children[node, 0], tree.children[node, 1], marks, stamp)
        if len(taken_out):
            marks[taken_out[position]] = width = 0
            for child in tree.children[node]:
                width = _take_marked(tree, child, marks, stamp, tree.scopes[node], width)[0]
            tree.scopes[node, width] = filler
            tree.sizes[node] = tree.terms[node] / tree.counts[taken_out[position]]


@kernel
def list_steps(children: Rows, waiting: I32, count: int, steps: I32) -> None:
    """Lists the steps depth first, children before parents. `waiting` starts with `count` roots, and is overwritten."""
    position = len(steps)
    while count:
        count -= 1
        node = waiting[count]
        if children[node, 0] >= 0:
            position -= 1
            steps[position] = node
            waiting[count], waiting[count + 1] = children[node, 0], children[node, 1]
            count += 2


@kernel
def rotate(
    tree: Tree, steps: I32, groups: U8, term_work: F64, allowances: F64, base: float, seed: int, marks: I64, scope: I32
) -> None:
    """Offers each of `steps` one rotation, from ((a, b), c) to ((a, c), b), which changes only the inner node's scope.

    It is taken if the work of the two steps, plus `base`, grows by less than a ratio drawn from `allowances`.
    `term_work` is by group, `marks` starts at 0, and `scope` is scratch as long as two scopes.
    """
    children, sizes, terms, filler = tree.children, tree.sizes, tree.terms, len(tree.counts) - 1
    state, stamp = np.uint64(seed), 1
    for outer in steps:
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        side, inner_side = np.int64(state >> np.uint64(40)) & 1, np.int64(state >> np.uint64(41)) & 1
        if groups[children[outer, side]] != groups[outer]:
            side = 1 - side
        inner, c = children[outer, side], children[outer, 1 - side]
        if groups[inner] != groups[outer]:
            continue
        a, b = children[inner, inner_side], children[inner, 1 - inner_side]
        stamp += 2
        outer_terms = _mark_union(tree, outer, b, marks, stamp)
        width, from_a, _ = _take_marked(tree, a, marks, stamp, scope, 0)
        width, from_c, only_in_c = _take_marked(tree, c, marks, stamp, scope, width)
        size, inner_terms = from_a * from_c, sizes[a] * only_in_c

        each_term = term_work[groups[outer]]
        unchanged = base + ENTRY_WORK * (sizes[a] + sizes[b] + sizes[c] + sizes[outer])
        before = unchanged + 2 * ENTRY_WORK * sizes[inner] + each_term * (terms[inner] + terms[outer])
        after = unchanged + 2 * ENTRY_WORK * size + each_term * (inner_terms + outer_terms)
        if after <= before * allowances[state >> np.uint64(64 - ALLOWANCE_BITS)] and width < tree.scopes.shape[1]:
            children[inner, 1 - inner_side], children[outer, 1 - side] = c, b
            sizes[inner], terms[inner], terms[outer] = size, inner_terms, outer_terms
            for index in range(width):
                tree.scopes[inner, index] = scope[index]
            tree.scopes[inner, width] = filler
