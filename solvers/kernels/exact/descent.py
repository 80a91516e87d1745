"""Labelings from a contraction tree whose tables are made.

From the roots down, each step is a decision (see `solvers.kernels.choices`). The sites of its scope have their labels
by then, and its choices are the joint labelings of the sites that it takes out, the lowest site varying fastest.
"""

from solvers.kernels.choices import Detours, accumulate, drawn, note_detours
from solvers.kernels.exact.node_tables import NodeTables
from solvers.kernels.exact.rotations import Rows, Tree
from solvers.kernels.terms import best_label
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import span

# What `axes` holds for each site that a step takes out.
_SITE, _COUNT, _FIRST_STRIDE, _SECOND_STRIDE, _LABEL = range(5)
AXIS_FIELDS = 5


@inline
def _open_axes(tree: Tree, tables: NodeTables, step: int, labeling: I32, axes: I64) -> tuple[int, int, int]:
    """Lists the sites that the step takes out. Returns their number, and where its first choice is in each child."""
    first, second = tree.children[step, 0], tree.children[step, 1]
    first_index, second_index, first_stride, second_stride = tables.starts[first], tables.starts[second], 1, 1
    i = j = k = found = 0
    while True:
        site = min(tree.scopes[first, i], tree.scopes[second, j])
        if site == len(tree.counts) - 1:
            break
        in_first, in_second = tree.scopes[first, i] == site, tree.scopes[second, j] == site
        stays, count = tree.scopes[step, k] == site, int(tree.counts[site])
        if stays:
            first_index += labeling[site] * first_stride * in_first
            second_index += labeling[site] * second_stride * in_second
        else:
            axis = span(axes, AXIS_FIELDS * found, AXIS_FIELDS)
            axis[_SITE], axis[_COUNT], axis[_LABEL] = site, count, 0
            axis[_FIRST_STRIDE], axis[_SECOND_STRIDE] = first_stride, second_stride
            found += 1
        first_stride *= count if in_first else 1
        second_stride *= count if in_second else 1
        i, j, k = i + in_first, j + in_second, k + stays
    return found, first_index, second_index


@inline
def _weigh_choices(values: F64, first: int, second: int, axes: I64, found: int, are_costs: bool, out: F64) -> None:
    for choice in range(len(out)):
        out[choice] = values[first] + values[second] if are_costs else values[first] * values[second]
        for index in range(found):
            axis = span(axes, AXIS_FIELDS * index, AXIS_FIELDS)
            if axis[_LABEL] + 1 < axis[_COUNT]:
                axis[_LABEL] += 1
                first, second = first + axis[_FIRST_STRIDE], second + axis[_SECOND_STRIDE]
                break
            first, second = first - axis[_LABEL] * axis[_FIRST_STRIDE], second - axis[_LABEL] * axis[_SECOND_STRIDE]
            axis[_LABEL] = 0


@inline
def _choose(choice: int, axes: I64, found: int, labeling: I32) -> None:
    for index in range(found):
        choice, labeling[axes[AXIS_FIELDS * index + _SITE]] = divmod(choice, axes[AXIS_FIELDS * index + _COUNT])


@kernel
def descend(
    tree: Tree,
    tables: NodeTables,
    decisions: I32,
    labeling: I32,
    last: Detours,
    taken: Detours,
    following: Detours,
    axes: I64,
    scratch: F64,
    start: int,
    stop: int,
) -> None:
    """Over a range of `decisions`, makes the `last` detour and only best choices after it. See `note_detours`."""
    for decision in range(max(start, last.decisions[0]), stop):
        step = decisions[decision]
        found, first, second = _open_axes(tree, tables, step, labeling, axes)
        choice = last.choices[0]
        if decision > last.decisions[0]:
            costs = span(scratch, 0, round(tree.terms[step] / tree.sizes[step]))
            _weigh_choices(tables.values, first, second, axes, found, True, costs)
            choice = best_label(costs)
            note_detours(costs, choice, decision, taken, following, 0)
        _choose(choice, axes, found, labeling)


@kernel
def draw_labels(
    tree: Tree,
    tables: NodeTables,
    steps: I32,
    are_costs: bool,
    samples: Rows,
    chosen: I64,
    seed: int,
    axes: I64,
    scratch: F64,
) -> None:
    """Makes the decisions of `steps` for the `chosen` samples. Neighbours that face the same choices share the work."""
    for step in steps:
        masses, weighed = span(scratch, 0, round(tree.terms[step] / tree.sizes[step])), (-1, -1)
        for sample in chosen:
            found, first, second = _open_axes(tree, tables, step, samples[sample], axes)
            if (first, second) != weighed:
                _weigh_choices(tables.values, first, second, axes, found, are_costs, masses)
                accumulate(masses, are_costs)
                weighed = (first, second)
            _choose(drawn(masses, seed, sample, step), axes, found, samples[sample])
