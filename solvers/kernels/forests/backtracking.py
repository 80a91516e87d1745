"""Labelings from a forest whose messages have reached the roots. Labels are held by branch.

Each branch that leads its clique is a decision (see `solvers.kernels.choices`). Given the parent's label, its choices
are its own labels, or the entries of its factor's table.
"""

import numpy as np

from solvers.kernels.choices import Detours, accumulate, drawn, note_detours
from solvers.kernels.exact.rotations import Rows
from solvers.kernels.forests.forest import ROOT, Forest, belief_row, entry_cost, leads
from solvers.kernels.terms import Terms, add_row, best_label, copy, fill, label_range, table_layout
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import span


@inline
def _choices(terms: Terms, forest: Forest, beliefs: F64, branch: int) -> int:
    if forest.cliques[branch] >= 0:
        return len(belief_row(terms.unary, forest, beliefs, branch))
    factor = -1 - forest.cliques[branch]
    return int(terms.factors.table_starts[factor + 1] - terms.factors.table_starts[factor])


@inline
def _given(forest: Forest, branch: int, labels: I32) -> int:
    return 0 if forest.parents[branch] == ROOT else int(labels[forest.parents[branch]])


@inline
def _weigh(terms: Terms, forest: Forest, beliefs: F64, branch: int, given: int, costs: F64) -> None:
    """The cost of each choice with all that hangs from it, when the parent has the label `given`."""
    unary, parent, clique = terms.unary, forest.parents[branch], forest.cliques[branch]
    if clique < 0:
        for entry in range(len(costs)):
            cost, label = entry_cost(terms, forest, -1 - clique, entry, beliefs, parent, parent, costs)
            costs[entry] = cost if label == given else np.inf
        return
    copy(belief_row(unary, forest, beliefs, branch), costs)
    if parent != ROOT:
        others = len(belief_row(unary, forest, beliefs, parent))
        layout = table_layout(terms.pairwise, unary.labels, clique >> 1, clique & 1 == 0, len(costs), others)
        add_row(terms.pairwise.tables, layout[0] + layout[2] * given, layout[1], forest.weights[branch], costs)


@inline
def _choose(terms: Terms, forest: Forest, branch: int, choice: int, labels: I32) -> None:
    if forest.cliques[branch] >= 0:
        labels[branch] = choice
        return
    factors, factor = terms.factors, -1 - forest.cliques[branch]
    for position in range(factors.starts[factor], factors.starts[factor + 1]):
        site = factors.sites[position]
        if forest.places[site] != forest.parents[branch]:
            labels[forest.places[site]] = choice // factors.strides[position] % label_range(terms.unary, site)[1]


@kernel
def backtrack(terms: Terms, forest: Forest, beliefs: F64, labels: I32, scratch: F64, start: int, stop: int) -> None:
    """Makes the best choices over a range of branches. `scratch` holds the choices of any one."""
    for branch in range(start, stop):
        if leads(forest, branch):
            costs = span(scratch, 0, _choices(terms, forest, beliefs, branch))
            _weigh(terms, forest, beliefs, branch, _given(forest, branch, labels), costs)
            _choose(terms, forest, branch, best_label(costs), labels)


@kernel
def walk_branches(
    terms: Terms,
    forest: Forest,
    beliefs: F64,
    labels: I32,
    member_starts: I64,
    member: int,
    last: Detours,
    taken: Detours,
    following: Detours,
    scratch: F64,
    start: int,
    stop: int,
) -> None:
    """Makes each member's `last` detour and only best choices after it. `member` is the one that `start` lies in."""
    for branch in range(start, stop):
        member += branch == member_starts[member + 1]
        if branch < last.decisions[member] or not leads(forest, branch):
            continue
        choice = last.choices[member]
        if branch > last.decisions[member]:
            costs = span(scratch, 0, _choices(terms, forest, beliefs, branch))
            _weigh(terms, forest, beliefs, branch, _given(forest, branch, labels), costs)
            choice = best_label(costs)
            note_detours(costs, choice, branch, taken, following, member)
        _choose(terms, forest, branch, choice, labels)


@kernel
def draw_branches(
    terms: Terms,
    forest: Forest,
    beliefs: F64,
    samples: Rows,
    first_sample: int,
    seed: int,
    kept: I64,
    scratch: F64,
    start: int,
    stop: int,
) -> None:
    """Draws the choices of a range of branches for each row of `samples`.

    Samples with the same label at the parent face the same masses. Those are kept in the rows of `scratch`, and `kept`
    says for which label.
    """
    for branch in range(start, stop):
        if not leads(forest, branch):
            continue
        choices = _choices(terms, forest, beliefs, branch)
        fill(kept, -1)
        for sample in range(len(samples)):
            given = _given(forest, branch, samples[sample])
            row = given & (len(kept) - 1)
            masses = span(scratch, row * choices, choices)
            if kept[row] != given:
                _weigh(terms, forest, beliefs, branch, given, masses)
                accumulate(masses, True)
                kept[row] = given
            _choose(terms, forest, branch, drawn(masses, seed, first_sample + sample, branch), samples[sample])
