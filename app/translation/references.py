"""Which parts a request refers to."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

from solvers.errors import Invalid, quoted


def referenced_parts(document: Any) -> Iterator[str]:
    """The name in each {"part": name} of a parsed request. Lists of numbers are not looked through."""
    waiting = [document]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            if len(value) == 1 and isinstance(value.get("part"), str):
                yield value["part"]
            else:
                waiting.extend(value.values())
        elif isinstance(value, list) and value and not isinstance(value[0], float):
            waiting.extend(item for item in value if isinstance(item, dict | list))


def check_parts_are_used(document: Any, parts: Mapping[str, Sized]) -> None:
    """Whoever sends a file expects it to count. An empty one is what a form sends for a field left blank."""
    unused = {name for name, content in parts.items() if len(content)}
    if not unused:
        return
    missing = set()
    for name in referenced_parts(document):
        unused.discard(name)
        if not unused:
            return
        if name not in parts:
            missing.add(name)
    name = quoted(min(unused))
    if missing:
        raise Invalid(f"Nothing refers to the part {name}, and there is no part named {quoted(min(missing))}.")
    raise Invalid(f'Nothing refers to the part {name}. Put {{"part": name}} where it belongs, or leave it out.')
