"""A model in whole numbers, as toulbar2 takes it, one file per connected component.

Each term loses its minimum and is scaled and rounded down, so what is proved of the rounded costs is a bound for the
real ones. What the incumbent costs above those minima fills 44 bits.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from solvers.algorithms.contraction.factor_graph import components, factor_graph, written_out
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.extras import row_minima
from solvers.model.model import Array, spans
from solvers.model.traits import cost_range, grouped
from solvers.runtime.jit import I32, I64

# More bits would prove finer gaps, but toulbar2 adds up costs in 64 bits and needs room for sums over many terms.
_RESOLUTION = 2**44
# No allowed labeling of a component costs this much.
_FORBIDDEN = 3 * _RESOLUTION // 2
# About a millisecond of writing between two looks at the clock.
_TERMS_PER_WRITE = 1000


class Component(NamedTuple):
    sites: I32
    terms: I32
    top: int  # only labelings that cost less are of interest


class RoundedModel:
    """Its terms are the sites' costs, then the cliques."""

    def __init__(self, best: Incumbent) -> None:
        self._best, model, graph, costs = best, best.model, factor_graph(best.model), cost_range(best.model)
        cliques, _, _ = written_out(graph, np.ones(model.entries, bool), best.run)
        self._starts = np.concatenate([graph.label_starts[:-1], model.entries + cliques.table_starts])
        self._scope_starts = np.concatenate([np.arange(model.sites), model.sites + graph.starts])
        self._scopes = np.concatenate([np.arange(model.sites, dtype=np.int32), graph.sites])
        values = np.concatenate([graph.costs, cliques.tables])
        minima = row_minima(values, self._starts)
        self._floor = math.fsum(minima[self._starts[:-1]])
        span = min(best.energy, costs.ceiling) - self._floor
        self._exact = costs.whole and span < _RESOLUTION and costs.magnitude < 2.0**52
        self._scale = 1.0 if self._exact or span <= 0 else _RESOLUTION / span
        self._costs = np.minimum((values - minima) * self._scale, _FORBIDDEN).astype(np.int64)

    def parts(self, tolerance: float) -> Iterator[Component]:
        """The components in which the incumbent might be beaten by their share of `tolerance`, the smallest first."""
        model, held = self._best.model, self._held_costs()
        numbers = components(factor_graph(model))[0]
        starts, terms = grouped(numbers[self._scopes[self._scope_starts[:-1]]], int(numbers.max()) + 1)
        margin = 0 if self._exact else int(tolerance * self._scale / (len(starts) - 1))
        for component in np.argsort(np.diff(starts), kind="stable"):
            own = terms[starts[component] : starts[component + 1]]
            cost = sum(held[own].tolist())
            if cost > margin:
                yield Component(own[own < model.sites], own, cost - margin if cost < _FORBIDDEN else _FORBIDDEN)

    def _held_costs(self) -> I64:
        """What each term costs in the incumbent."""
        orders, counts = np.diff(self._scope_starts), self._best.model.label_counts
        entries = np.zeros(len(orders), np.int64)
        for axis in range(int(orders.max())):
            wide = orders > axis
            sites = self._scopes[self._scope_starts[:-1][wide] + axis]
            entries[wide] = entries[wide] * counts[sites] + self._best.labeling[sites]
        return self._costs.take(self._starts[:-1] + entries)

    def write(self, part: Component, path: Path) -> None:
        """In toulbar2's CFN format, a few terms at a time so that the clock is kept."""
        labels = self._best.model.label_counts[part.sites].tolist()
        head = json.dumps({"problem": {"name": "part", "mustbe": f"<{part.top}"}, "variables": labels})
        with path.open("w") as file:
            file.write(head.removesuffix("}") + ', "functions": [')
            for first in range(0, len(part.terms), _TERMS_PER_WRITE):
                self._best.run.check()
                terms = part.terms[first : first + _TERMS_PER_WRITE]
                orders, sizes = (starts[terms + 1] - starts[terms] for starts in (self._scope_starts, self._starts))
                scopes = np.searchsorted(part.sites, self._scopes[spans(self._scope_starts[terms], orders)])
                tables = np.minimum(self._costs[spans(self._starts[terms], sizes)], part.top)
                pairs = zip(_rows(scopes, orders), _rows(tables, sizes), strict=True)
                functions = json.dumps([{"scope": scope, "costs": costs} for scope, costs in pairs])
                file.write((", " if first else "") + functions.removeprefix("[").removesuffix("]"))
            file.write("]}")

    def real_bound(self, bounds: list[int]) -> float:
        """From a bound for each part."""
        if any(bound >= _FORBIDDEN for bound in bounds):
            return math.inf
        excess = sum(bounds) / self._scale
        return self._floor + excess - 2.0**-50 * (excess + cost_range(self._best.model).magnitude)


def _rows(values: Array, lengths: Array) -> list[list[int]]:
    flat, ends = values.tolist(), lengths.cumsum().tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]
