"""How much memory a kept object holds."""

import sys
from collections.abc import Iterable

import numpy as np

from solvers.engine.run import Run

# Objects of other packages are not looked into, as they lead to the whole interpreter.
_OWN_PACKAGES = ("solvers.", "app.translation.", "app.schemas.")


def bytes_held(*roots: object) -> int:
    """The size of all that can be reached from the roots. A view counts with the whole of its buffer."""
    seen: set[int] = set()
    waiting, total = list(roots), 0
    while waiting:
        found = waiting.pop()
        if id(found) not in seen:
            seen.add(id(found))
            total += sys.getsizeof(found)
            waiting += _parts(found)
    return total


def _parts(found: object) -> Iterable[object]:
    if isinstance(found, np.ndarray):
        return (found.base,)
    if isinstance(found, memoryview):
        return (found.obj,)
    if isinstance(found, dict):
        return found.values()
    if isinstance(found, tuple | list):
        return found
    if isinstance(found, Run) or not type(found).__module__.startswith(_OWN_PACKAGES):
        return ()
    slots = [name for kind in type(found).__mro__ for name in getattr(kind, "__slots__", ())]
    return [*getattr(found, "__dict__", {}).values(), *(getattr(found, name, None) for name in slots)]
