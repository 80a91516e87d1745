"""Min-sum messages across a linear or quadratic potential of negative weight, in O(labels · log² labels)."""

import numpy as np

from solvers.kernels.terms import Pairwise, fill
from solvers.runtime.jit import F64, inline
from solvers.runtime.lanes import lower, span


@inline
def _offer_range(curve: F64, source: F64, label: int, low: int, high: int, holders: F64) -> None:
    """Offers a source label to all targets from `low` to below `high`, which is a node of a Li Chao tree.

    A node is the middle target of its range, and holds the label that is cheapest there. A potential that repels is
    concave, so of two labels the lower gains as the target rises, and the loser can win on one side only.
    """
    while low < high:
        middle = (low + high) >> 1
        holder = int(holders[middle])
        if holder < 0:
            holders[middle] = label
            return
        if source[label] + curve[abs(label - middle)] < source[holder] + curve[abs(holder - middle)]:
            holders[middle], holder, label = label, label, holder
        low, high = (middle + 1, high) if label < holder else (low, middle)


@inline
def convolve_repelling(
    pairwise: Pairwise, labels: int, width: int, weight: float, source: F64, out: F64, scratch: F64
) -> None:
    """`width` is the largest label difference at which the potential is below its cap. `scratch` has two rows."""
    curve, holders = span(scratch, 0, labels), span(scratch, labels, len(out))
    for step in range(labels):
        curve[step] = weight * pairwise.tables[labels - 1 + step]
    fill(holders, -1.0)
    fill(out, np.inf)
    for label in range(len(source)):
        # The reach is covered by the nodes that hang inside the paths to its two ends, and by those paths.
        first, last = label - width, label + width
        for end in (first - 1, last + 1):
            low, high = 0, len(out) if source[label] < np.inf else 0
            while low < high:
                middle = (low + high) >> 1
                out[middle] = lower(out[middle], source[label] + curve[abs(label - middle)])
                if end >= middle and first <= low and middle - 1 <= last:
                    _offer_range(curve, source, label, low, middle, holders)
                if end <= middle and first <= middle + 1 and high - 1 <= last:
                    _offer_range(curve, source, label, middle + 1, high, holders)
                low, high = (low, middle) if end < middle else (middle + 1, high) if end > middle else (0, 0)
    for target in range(len(out)):
        low, high, middle = 0, len(out), -1
        while middle != target:
            middle = (low + high) >> 1
            if holders[middle] >= 0:
                out[target] = lower(
                    out[target], source[int(holders[middle])] + curve[abs(int(holders[middle]) - target)]
                )
            low, high = (low, middle) if target < middle else (middle + 1, high)
    # Beyond its reach, the potential is at its cap.
    below = above = np.inf
    for label in range(labels - width - 1):
        below = lower(below, source[label]) if label < len(source) else below
        mirror = labels - 1 - label
        above = lower(above, source[mirror]) if mirror < len(source) else above
        if label + width + 1 < len(out):
            out[label + width + 1] = lower(out[label + width + 1], below + curve[labels - 1])
        if mirror - width - 1 < len(out):
            out[mirror - width - 1] = lower(out[mirror - width - 1], above + curve[labels - 1])
