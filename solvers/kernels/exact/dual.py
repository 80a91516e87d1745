"""A lower bound for cliques of any order, by max-product linear programming (Globerson and Jaakkola 2007).

Each clique sends each of its sites a message. Whatever the messages are, the energy is the sum of the sites' beliefs
and of what the cliques have left, so the minima of those terms add up to a bound.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied, tally_value
from solvers.kernels.exact.factor_graph import FactorGraph, labels_of
from solvers.kernels.terms import fill, lowest
from solvers.runtime.jit import F64, I64, inline, kernel
from solvers.runtime.lanes import lower, span


class Dual(NamedTuple):
    beliefs: F64  # like the unary costs: those plus the messages; infinite for a label that is ruled out
    message_starts: I64  # by position in `graph.sites`, and one more
    messages: F64  # always finite
    ceiling: float  # on their magnitude
    incoming: F64  # scratch, like one clique's messages
    minima: F64  # the same
    digits: I64  # scratch, one per site of a clique


@inline
def _minimise(graph: FactorGraph, dual: Dual, clique: int) -> None:
    """For each label of each of the clique's sites, the lowest sum of its table and `incoming` that has that label."""
    first, last = graph.starts[clique], graph.starts[clique + 1] - 1
    base, weight, digits = dual.message_starts[first], graph.weights[clique], span(dual.digits, 0, last - first)
    count, stride = labels_of(graph, graph.sites[last]), graph.strides[last]
    incoming, minima = (
        span(dual.incoming, dual.message_starts[last] - base, count),
        span(dual.minima, dual.message_starts[last] - base, count),
    )
    fill(span(dual.minima, 0, dual.message_starts[last + 1] - base), np.inf)
    fill(digits, 0)
    axis = 0
    while axis >= 0:
        index, others = graph.origins[clique], 0.0
        for axis in range(len(digits)):
            index += graph.strides[first + axis] * digits[axis]
            others += dual.incoming[dual.message_starts[first + axis] - base + digits[axis]]
        if others < np.inf:
            low = np.inf
            for label in range(count):
                cost = weight * graph.tables[index + stride * label] + (others + incoming[label])
                minima[label], low = lower(minima[label], cost), lower(low, cost)
            for axis in range(len(digits)):
                place = dual.message_starts[first + axis] - base + digits[axis]
                dual.minima[place] = min(dual.minima[place], low)
        axis = len(digits) - 1
        while axis >= 0 and digits[axis] + 1 == labels_of(graph, graph.sites[first + axis]):
            digits[axis], axis = 0, axis - 1
        if axis >= 0:
            digits[axis] += 1


@kernel
def pass_cliques(graph: FactorGraph, dual: Dual, excess: F64, start: int, stop: int) -> tuple[float, float]:
    """With `excess` empty, shares each clique's min-marginals evenly among its sites, which raises the bound.

    Otherwise changes no message: it adds to `excess` how far each label lifts the clique above its minimum, and returns
    the sum of those minima, and of the magnitudes that their rounding errors are proportional to.
    """
    bound: Tally = EMPTY_TALLY
    magnitude, measuring = 0.0, len(excess) > 0
    for clique in range(start, stop):
        first, last = graph.starts[clique], graph.starts[clique + 1]
        base, size = dual.message_starts[first], 0.0
        for position in range(first, last):
            row, offset, largest = graph.label_starts[graph.sites[position]], dual.message_starts[position], 0.0
            for label in range(labels_of(graph, graph.sites[position])):
                belief, message = dual.beliefs[row + label], dual.messages[offset + label]
                dual.incoming[offset - base + label] = (0.0 if measuring and belief < np.inf else belief) - message
                largest = max(largest, abs(message))
            size += largest
        _minimise(graph, dual, clique)
        low = lowest(span(dual.minima, 0, dual.message_starts[first + 1] - base))
        if low == np.inf:
            return np.inf, 0.0
        bound, magnitude = tallied(bound, low, 1.0), magnitude + (last - first + 2) * (abs(low) + 2 * size)
        for position in range(first, last):
            row, offset = graph.label_starts[graph.sites[position]], dual.message_starts[position]
            for label in range(labels_of(graph, graph.sites[position])):
                lift, incoming = dual.minima[offset - base + label] - low, dual.incoming[offset - base + label]
                if measuring:
                    excess[row + label] += lift
                elif lift == np.inf:
                    dual.beliefs[row + label], dual.messages[offset + label] = np.inf, 0.0
                else:
                    message = min(max(lift / (last - first) - incoming, -dual.ceiling), dual.ceiling)
                    dual.beliefs[row + label], dual.messages[offset + label] = incoming + message, message
    return tally_value(bound), magnitude
