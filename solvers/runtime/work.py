"""The one unit in which solvers count their effort: about a nanosecond of one core.

A solver that must choose between methods, or decide that more is not worth the wait, counts work and never reads the
clock. So its answer is the same on any machine, under any load and with any number of threads. A count is an estimate
from the sizes of what a kernel went through, such as `3 * edges * labels`, and it need only be right to within a
factor of two. Work that threads share counts in full.
"""

MILLISECOND = 1e6
SECOND = 1e9
# One call of a kernel. More would make a run slow to notice its time limit, and less would leave too large a share of
# the time to Python, which takes some microseconds for each call.
CHUNK = 2_000_000


def chunk_size(work_each: float) -> int:
    """How many items make a chunk, if each takes this much work. It is the `size` for `Run.in_turn` and its like."""
    return 1 + int(CHUNK / max(work_each, 1.0))
