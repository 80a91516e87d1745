"""The one operation on long vectors that L-BFGS spends its time in."""

from solvers.runtime.jit import F32, kernel
from solvers.runtime.lanes import as_lanes, like, total

# Products are summed in float32 over this many vectors, and from there in float64.
_BLOCK = 64


@kernel
def add_and_dot(target: F32, factor: float, source: F32, other: F32) -> float:
    """Adds factor · source to the target and returns target · other, in one pass. All hold whole vectors."""
    targets, sources, others = as_lanes(target), as_lanes(source), as_lanes(other)
    result = 0.0
    for start in range(0, len(targets), _BLOCK):
        block = like(targets[0], 0.0)
        for at in range(start, min(start + _BLOCK, len(targets))):
            targets[at] += sources[at] * factor
            block += targets[at] * others[at]
        result += total(block)
    return result
