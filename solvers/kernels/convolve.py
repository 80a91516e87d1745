"""Messages across one edge: out(k) = min over i of source(i) + weight · θ(i, k), and the same with log-sum-exp.

For the minimum, the named potentials take time linear in the number of labels, or nearly so if they repel.
Functions whose arrays are typed `Any` take float64 arrays or lanes.
"""

import math
from typing import Any

import numpy as np

from solvers.kernels.repelling import convolve_repelling
from solvers.kernels.terms import (
    LINEAR,
    POTTS,
    TABLE,
    Pairwise,
    copy,
    fill,
    has_own_table,
    lowest,
    table_layout,
)
from solvers.runtime.jit import F64, inline
from solvers.runtime.lanes import higher, like, lower, span

# Up to this label difference, trying each difference beats the lower envelope of parabolas.
WIDEST_BAND = 24
# Up to this many labels, a potential that repels is quicker as a table.
_MOST_TABLED_LABELS = 1024
SCRATCH_ROWS = 3
# exp(-cost) keeps its precision up to about this cost.
FLOAT64_RANGE = 600.0
# exp(-cost) from here on is lost beside 1, even summed over many labels.
NEGLIGIBLE = 50.0


@inline
def reach(pairwise: Pairwise, labels: int) -> int:
    """The largest label difference at which a named potential may be below its cap."""
    if pairwise.kind == POTTS:
        return 0
    return int(min(pairwise.cap if pairwise.kind == LINEAR else math.sqrt(pairwise.cap), labels - 1))


@inline
def convolve_table(
    tables: F64, start: int, along_out: int, along_source: int, weight: Any, source: Any, out: Any
) -> None:
    if along_out == 1:
        fill(out, like(weight, np.inf))
        # Several rows at a time keep `out` in a register for longer.
        whole = len(source) - len(source) % 8
        for first in range(0, whole, 8):
            origin, block = start + along_source * first, span(source, first, 8)
            sums = block[0], block[1], block[2], block[3], block[4], block[5], block[6], block[7]
            for target in range(len(out)):
                low = out[target]
                for row in range(8):
                    low = lower(low, sums[row] + weight * tables[np.uint64(origin + row * along_source + target)])
                out[target] = low
        for label in range(whole, len(source)):
            rest, cost = span(tables, start + along_source * label, len(out)), source[label]
            for target in range(len(out)):
                out[target] = lower(out[target], cost + weight * rest[target])
    else:
        for target in range(len(out)):
            row, low = span(tables, start + along_out * target, len(source)), like(weight, np.inf)
            for label in range(len(source)):
                low = lower(low, source[label] + weight * row[label])
            out[target] = low


@inline
def convolve_named(pairwise: Pairwise, weight: Any, source: Any, low: Any, out: Any, scratch: Any) -> None:
    """For `source` and `out` of one length, where `low` is the source's minimum and the potential attracts."""
    labels, weight = len(out), weight * pairwise.weight
    farthest = 1.0 if pairwise.kind == POTTS else float(labels if pairwise.kind == LINEAR else labels * labels)
    ceiling = low + weight * min(pairwise.cap, farthest)
    for label in range(labels):
        out[label] = lower(source[label], ceiling)
    if pairwise.kind == LINEAR:
        rising, falling = out[0], out[labels - 1]
        for label in range(labels):
            rising = lower(rising + weight, out[label])
            out[label] = rising
            falling = lower(falling + weight, out[labels - 1 - label])
            out[labels - 1 - label] = falling
    elif pairwise.kind != POTTS:
        width = reach(pairwise, labels)
        fill(span(scratch, 0, width), ceiling)
        copy(source, span(scratch, width, labels))
        fill(span(scratch, width + labels, width), ceiling)
        for near in range(1, width + 1, 2):
            far = min(near + 1, width)
            near_cost, far_cost = weight * (near * near), weight * (far * far)
            near_below, near_above = span(scratch, width - near, labels), span(scratch, width + near, labels)
            far_below, far_above = span(scratch, width - far, labels), span(scratch, width + far, labels)
            for label in range(labels):
                from_near = lower(near_below[label], near_above[label]) + near_cost
                out[label] = lower(out[label], lower(from_near, lower(far_below[label], far_above[label]) + far_cost))


@inline
def _convolve_parabolas(weight: float, cap: float, source: F64, low: float, out: F64, scratch: F64) -> None:
    """The lower envelope of Felzenszwalb and Huttenlocher (2012)."""
    labels = len(out)
    centres, takeovers = span(scratch, 0, labels), span(scratch, labels, labels)
    top = -1
    for label in range(labels):
        if source[label] == np.inf:
            continue
        takeover = -np.inf
        while top >= 0:
            centre = centres[top]
            takeover = 0.5 * ((source[label] - source[int(centre)]) / (weight * (label - centre)) + label + centre)
            if takeover > takeovers[top]:
                break
            top, takeover = top - 1, -np.inf
        top += 1
        centres[top], takeovers[top] = label, takeover
    if top < 0:
        fill(out, np.inf)
        return
    for label in range(labels - 1, -1, -1):
        while takeovers[top] > label:
            top -= 1
        out[label] = lower(source[int(centres[top])] + weight * (label - centres[top]) ** 2, low + weight * cap)


@inline
def _convolve_repelling_potts(weight: float, source: F64, out: F64) -> None:
    low = second = np.inf
    for label in range(len(source)):
        second = lower(second, higher(low, source[label]))
        low = lower(low, source[label])
    for label in range(len(out)):
        out[label] = lower(source[label], (second if source[label] == low else low) + weight)


@inline
def min_convolve(
    pairwise: Pairwise, labels: int, edge: int, to_first: bool, weight: float, source: F64, out: F64, scratch: F64
) -> None:
    """The message over any edge. `scratch` has SCRATCH_ROWS + 2 rows of `labels`, the model's largest count."""
    strength = weight * pairwise.weight
    named = pairwise.kind != TABLE and not has_own_table(pairwise, edge)
    repels = strength < 0 and pairwise.kind != POTTS
    if weight == 0 or (named and strength == 0):
        fill(out, lowest(source))
    elif named and repels and min(len(source), len(out)) > _MOST_TABLED_LABELS:
        convolve_repelling(pairwise, labels, reach(pairwise, labels), weight, source, out, scratch)
    elif not named or repels:
        start, along_out, along_source = table_layout(pairwise, labels, edge, to_first, len(out), len(source))
        convolve_table(pairwise.tables, start, along_out, along_source, weight, source, out)
    else:
        count, padded, result = max(len(source), len(out)), source, out
        if len(source) < count:
            padded = span(scratch, SCRATCH_ROWS * labels, count)
            fill(padded, np.inf)
            copy(source, span(padded, 0, len(source)))
        if len(out) < count:
            result = span(scratch, (SCRATCH_ROWS + 1) * labels, count)
        if strength < 0:
            _convolve_repelling_potts(strength, padded, result)
        elif pairwise.kind != LINEAR and reach(pairwise, count) > WIDEST_BAND:
            _convolve_parabolas(strength, pairwise.cap, padded, lowest(source), result, scratch)
        else:
            convolve_named(pairwise, weight, padded, lowest(source), result, scratch)
        if len(out) < count:
            copy(result, out)


@inline
def soft_min(a: float, b: float) -> float:
    """-ln(exp(-a) + exp(-b))."""
    low, high = min(a, b), max(a, b)
    return low if high == np.inf else low - math.log1p(math.exp(low - high))


@inline
def soft_lowest(values: F64) -> float:
    low: float = lowest(values)
    if low == np.inf:
        return low
    mass = 0.0
    for value in values:
        if value - low < NEGLIGIBLE:
            mass += math.exp(low - value)
    return low - math.log(mass)


@inline
def _convolve_masses(pairwise: Pairwise, labels: int, weight: float, source: F64, out: F64, scratch: F64) -> None:
    """In probabilities: every label pays the potential's highest cost, and those within its reach get some back."""
    width, count = reach(pairwise, len(out)), len(out)
    masses, low, mass = span(scratch, 0, count + 2 * width), lower(lowest(source), 1e300), 0.0
    fill(masses, 0.0)
    for label in range(count):
        masses[width + label] = math.exp(low - source[label])
        mass += masses[width + label]
    least = math.exp(-weight * pairwise.tables[0])
    for label in range(count):
        out[label] = least * mass + (1 - least) * masses[width + label]
    for step in range(1, width + 1):
        gain = math.exp(-weight * pairwise.tables[labels - 1 + step]) - least
        below, above = span(masses, width - step, count), span(masses, width + step, count)
        for label in range(count):
            out[label] += gain * (below[label] + above[label])
    for label in range(count):
        out[label] = low - np.log(out[label])


@inline
def soft_convolve(
    pairwise: Pairwise, labels: int, edge: int, to_first: bool, weight: float, source: F64, out: F64, scratch: F64
) -> None:
    """`min_convolve` with log-sum-exp in place of the minimum."""
    strength = weight * pairwise.weight
    named = pairwise.kind != TABLE and len(source) == len(out) and not has_own_table(pairwise, edge)
    ramp = pairwise.kind == LINEAR and pairwise.cap >= labels - 1
    if weight == 0:
        fill(out, soft_lowest(source))
    elif named and not (ramp and labels > WIDEST_BAND) and 0 <= weight * pairwise.tables[0] < FLOAT64_RANGE:
        _convolve_masses(pairwise, labels, weight, source, out, scratch)
    elif named and (pairwise.kind == POTTS or ramp):
        step, jump = (0.0, strength) if pairwise.kind == POTTS else (strength, 0.0)
        copy(source, out)
        below = above = np.inf
        for label in range(len(out)):
            mirror = len(out) - 1 - label
            out[label] = soft_min(out[label], below + jump)
            out[mirror] = soft_min(out[mirror], above + jump)
            below, above = soft_min(below, source[label]) + step, soft_min(above, source[mirror]) + step
    else:
        start, along_out, along_source = table_layout(pairwise, labels, edge, to_first, len(out), len(source))
        sums = span(scratch, 0, len(source))
        for target in range(len(out)):
            for label in range(len(source)):
                sums[label] = (
                    source[label] + weight * pairwise.tables[start + along_out * target + along_source * label]
                )
            out[target] = soft_lowest(sums)
