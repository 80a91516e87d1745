"""Sharing one time limit among independent pieces of work: the items of a batch, or the members of a stack."""

import time
from collections.abc import Callable, Sequence

# Seconds past the limit in which pieces are still started, each to give its first guess. More answers more pieces of
# a long list, and is overrun.
GRACE_SECONDS = 0.15
# A piece starts again only with this many times the time that it had. It repeats its work, so less would gain little.
_RETRY_FACTOR = 2.0


def share_time(
    sizes: Sequence[float], attempt: Callable[[int, float], bool], deadline: float, cancelled: Callable[[], bool]
) -> None:
    """Gives each piece in turn its share of the time that is left, so what one does not use goes to the later ones.

    Those that ran out of time are attempted again if the others left much over. So one hard piece among many easy ones
    gets nearly all the time, wherever it stands. Pieces that the time does not reach are never attempted.

    Args:
        sizes: Each piece's share is in proportion to its size.
        attempt: Works on the piece with this index until this deadline, and says whether it ran out of time.
        deadline: On the clock of `time.perf_counter`.
        cancelled: Whether the caller has given up.
    """
    had = dict.fromkeys(range(len(sizes)), 0.0)  # seconds, for each piece that wants more
    last_start = deadline + GRACE_SECONDS
    while had:
        size_left, wanting = sum(sizes[index] for index in had), {}
        for index, before in had.items():
            now = time.perf_counter()
            if now >= last_start or cancelled():
                return
            share = max(0.0, deadline - now) * sizes[index] / size_left
            size_left -= sizes[index]
            if share >= _RETRY_FACTOR * before and attempt(index, now + share):
                wanting[index] = time.perf_counter() - now
        had, last_start = wanting, deadline
