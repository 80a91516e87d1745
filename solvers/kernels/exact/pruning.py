"""Finding the labels that forbidden entries rule out, and the sites that a table does not depend on."""

import numpy as np

from solvers.kernels.exact.factor_graph import FactorGraph, labels_of
from solvers.runtime.jit import I64, U8, inline, kernel


@inline
def _advance(graph: FactorGraph, clique: int, labels: I64, index: int) -> int:
    """Steps `labels` on to the clique's next entry and returns its index in `tables`, or -1 after the last."""
    first = graph.starts[clique]
    for axis in range(graph.starts[clique + 1] - first - 1, -1, -1):
        if labels[axis] + 1 < labels_of(graph, graph.sites[first + axis]):
            labels[axis] += 1
            return int(index + graph.strides[first + axis])
        index -= labels[axis] * graph.strides[first + axis]
        labels[axis] = 0
    return -1


@kernel
def prune_labels(
    graph: FactorGraph, allowed: U8, supported: U8, waiting: I64, count: int, is_waiting: U8, labels: I64, budget: int
) -> int:
    """Arc consistency: a label stays `allowed` while each of its cliques has a finite entry of allowed labels with it.

    `waiting` is a stack of `count` cliques to look at. Reads about `budget` entries, and returns how many still wait.
    `supported` is shaped like the unary costs, and it and `labels` start and end at 0.
    """
    while count and budget > 0:
        count -= 1
        clique = waiting[count]
        first, order = graph.starts[clique], graph.starts[clique + 1] - graph.starts[clique]
        index = graph.origins[clique]
        while index >= 0:
            counts = graph.tables[index] < np.inf
            for axis in range(order if counts else 0):
                counts &= allowed[graph.label_starts[graph.sites[first + axis]] + labels[axis]] != 0
            for axis in range(order if counts else 0):
                supported[graph.label_starts[graph.sites[first + axis]] + labels[axis]] = 1
            index = _advance(graph, clique, labels, index)
            budget -= order
        for position in range(first, first + order):
            site, has_lost = graph.sites[position], False
            for entry in range(graph.label_starts[site], graph.label_starts[site + 1]):
                has_lost |= allowed[entry] != supported[entry]
                allowed[entry], supported[entry] = supported[entry], 0
            for member in range(graph.member_starts[site], graph.member_starts[site + 1] if has_lost else 0):
                if not is_waiting[graph.members[member]]:
                    waiting[count], is_waiting[graph.members[member]] = graph.members[member], 1
                    count += 1
        is_waiting[clique] = 0
    return count


@kernel
def find_dependence(graph: FactorGraph, matters: U8, labels: I64, start: int, stop: int) -> None:
    """For a range of cliques, sets `matters`, shaped like `graph.sites`, where a site's label can change the cost."""
    for clique in range(start, stop):
        first, order = graph.starts[clique], graph.starts[clique + 1] - graph.starts[clique]
        index, unknown = graph.origins[clique], order
        while index >= 0 and unknown:
            for axis in range(order):
                is_open = labels[axis] > 0 and not matters[first + axis]
                if is_open and graph.tables[index] != graph.tables[index - graph.strides[first + axis]]:
                    matters[first + axis] = 1
                    unknown -= 1
            index = _advance(graph, clique, labels, index)
        for axis in range(order):
            labels[axis] = 0
