"""Keeps freed memory for the next request, where the C library is glibc.

By default it hands each request's arrays back to the system, and faulting their pages in again takes up to half the
time of a small solve.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
# Each arena may keep this share of the memory limit while idle, up to these bytes. More would spare larger models their
# page faults, and hold more memory.
_KEPT_SHARE, _MOST_KEPT_BYTES = 1 / 32, 256 << 20
# Larger arrays still go straight back to the system. It is the most that glibc allows.
_LARGEST_KEPT_ARRAY = 32 << 20
# Arrays are made under the GIL, so more arenas would only multiply what is kept.
_ARENAS = 2


def keep_freed_memory(limit: int) -> None:
    """For the whole process, whose work may take `limit` bytes. Call it before any threads start."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_ARENA_MAX, _ARENAS)
        set_option(_TRIM_THRESHOLD, min(_MOST_KEPT_BYTES, int(_KEPT_SHARE * limit)))
        set_option(_MMAP_THRESHOLD, _LARGEST_KEPT_ARRAY)
