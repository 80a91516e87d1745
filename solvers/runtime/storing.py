"""Putting a kernel into the cache and taking it out again, with a checksum over Numba's files.

Numba trusts those files. One that a crash or a full disk has damaged would stop every start, or run as machine code.
"""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from solvers.runtime.cache import cache_folder
from solvers.runtime.jit import signatures


def _files(kernel: Any) -> list[Path]:
    """Numba's index of the kernel, and its code for each signature."""
    return sorted(cache_folder(kernel.__module__).glob(f"*.{kernel.__name__}-*.nb[ic]"))


def _checksum(kernel: Any) -> bytes:
    digest = hashlib.sha256()
    for file in _files(kernel):
        digest.update(file.read_bytes())
    return digest.hexdigest().encode()


def _checksum_file(kernel: Any) -> Path:
    return cache_folder(kernel.__module__) / f"{kernel.__name__}.sha256"


def is_stored(kernel: Any) -> bool:
    try:
        return _checksum_file(kernel).read_bytes() == _checksum(kernel)
    except OSError:
        return False


def load(kernel: Any) -> None:
    """From the cache, or by compiling. Afterwards a call with the wrong types is an error, and compiles nothing."""
    for signature in signatures(kernel):
        if signature not in kernel.overloads:
            kernel.compile(signature)
    kernel.disable_compile()


def store(kernel: Any) -> None:
    """Compiles the kernel into the cache. Of several processes that start together, only one does the work."""
    with open(cache_folder(kernel.__module__) / f"{kernel.__name__}.lock", "w") as lock:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        if is_stored(kernel):
            return
        # One that another kernel calls has been compiled with it, and Numba has just written its files.
        if not kernel.overloads:
            for file in _files(kernel):
                with suppress(FileNotFoundError):
                    file.unlink()
        load(kernel)
        _checksum_file(kernel).write_bytes(_checksum(kernel))
