"""The ways to write a result."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from app.cli.engine import Document
from app.cli.terminal import effort, figure, percent, printable, relative_gap

_SHOWN_SITES = 24
_ONLY_IN_JSON = ("energies", "min_marginals", "marginals", "messages", "reparameterization", "best", "samples")


def as_json(result: Document) -> str:
    return json.dumps(result, separators=(",", ":"))


def summary(result: Document) -> str:
    bound = None if result["lower_bound"] is None else float(result["lower_bound"])
    energy = None if result["energy"] in (None, "inf") else result["energy"]
    lines = {
        "status": f"{result['status']} (stopped: {result['stopped']})",
        "energy": figure(energy),
        "bound": figure(bound),
        "gap": percent(relative_gap(energy, bound)),
        "solver": f"{result['solver']}, {effort(result)}",
    }
    if result.get("reason"):
        lines["reason"] = result["reason"]
    if statuses := result.get("statuses"):
        counts: Counter[str] = Counter(statuses)
        lines["members"] = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    if result.get("log_partition") is not None:
        lines["ln Z"] = figure(result["log_partition"])
    if result["labeling"] is not None:
        named = result.get("assignment")
        labels = [f"{site}={label}" for site, label in named.items()] if named else _flat(result["labeling"])
        rest = f" ... ({len(labels):,} sites; --format json has them all)" if len(labels) > _SHOWN_SITES else ""
        lines["labeling"] = " ".join(map(str, labels[:_SHOWN_SITES])) + rest
    if others := [name for name in _ONLY_IN_JSON if name in result]:
        lines["also"] = f"{', '.join(others)}: shown by --format json"
    return "\n".join(f"{name:9} {printable(text)}" for name, text in lines.items())


def uai_labeling(result: Document) -> str | None:
    return None if result["labeling"] is None else f"MPE\n{_counted(_flat(result['labeling']))}"


def uai_marginals(result: Document) -> str | None:
    if result["marginals"] is None:
        return None
    return f"MAR\n{_counted([_counted(row) for row in _rows(result['marginals'])])}"


def uai_partition(result: Document) -> str | None:
    """The format wants the logarithm to base 10."""
    return None if result["log_partition"] is None else f"PR\n{float(result['log_partition']) / math.log(10)}"


def _counted(values: list[Any]) -> str:
    return " ".join(map(str, [len(values), *values]))


def _rows(lists: list[Any]) -> Iterator[list[Any]]:
    if lists and isinstance(lists[0], list):
        for inner in lists:
            yield from _rows(inner)
    else:
        yield lists


def _flat(lists: list[Any]) -> list[Any]:
    return [value for row in _rows(lists) for value in row]
