"""How many cores and how much memory this process may use, in a container or not."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's Linux control group and of those above it, any of which may set a limit.

    In a container only the topmost may exist, and it is then the container's own.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        # Version 2 has one tree, which names no controllers. Version 1 has a tree for each.
        if not controllers or controller in controllers.split(","):
            tree, own = root / "sys/fs/cgroup" / (controller if controllers else ""), Path(group.lstrip("/"))
            yield from (tree / folder for folder in (own, *own.parents))


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer under a CPU quota. A part of a core counts as one."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _control_groups("cpu", root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # Without a quota, version 2 says "max" and version 1 says -1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory(installed: int, root: Path = Path("/")) -> int:
    """The machine's `installed` bytes, or fewer under a container's limit."""
    limits = [installed]
    for folder in _control_groups("memory", root):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / file).read_text()))
    return min(limits)
