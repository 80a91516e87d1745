"""Reading answers off beliefs, which are costs for each label of each site, laid out as the unary costs are."""

import numpy as np

from solvers.kernels.approximate.clusters import FAR
from solvers.kernels.exponentials import mass_of
from solvers.kernels.terms import UnaryCosts, label_range, lowest
from solvers.runtime.jit import F64, I32, kernel
from solvers.runtime.lanes import higher, lower, span


@kernel
def turn_into_probabilities(unary: UnaryCosts, costs: F64, start: int, stop: int) -> bool:
    """Replaces each row of a range of sites by exp(-cost), normalised. Returns whether every row allows a label."""
    is_possible = True
    for site in range(start, stop):
        first, count = label_range(unary, site)
        row = span(costs, first, count)
        low, total = lowest(row), 0.0
        is_possible &= low < np.inf
        for label in range(count):
            row[label] = mass_of(row[label] - lower(low, FAR))
            total += row[label]
        for label in range(count):
            row[label] /= total
    return is_possible


@kernel
def turn_into_rises(unary: UnaryCosts, costs: F64, labeling: I32, start: int, stop: int) -> None:
    """Replaces each cost by how much it is above that of the site's label in `labeling`, or by 0 if it is below."""
    for site in range(start, stop):
        first, count = label_range(unary, site)
        row = span(costs, first, count)
        own = lower(row[labeling[site]], FAR)
        for label in range(count):
            row[label] = higher(row[label] - own, 0.0)
