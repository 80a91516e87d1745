"""The forms in which solvers hand over what `include` asks for.

`min_marginals` and `marginals` are flat float64 arrays shaped like the unary costs, and `log_partition` is a float.
`messages` and `reparameterization` are the types below.
"""

from typing import NamedTuple

import numpy as np

from solvers.errors import TooLarge
from solvers.model.model import Array, Model, places_in_rows, spans, starts_of
from solvers.model.traits import edge_tables, table_entries
from solvers.runtime.jit import F64, I32, I64

MOST_REPARAMETERIZED_ENTRIES = 2_000_000


class EdgeMessages(NamedTuple):
    """The vectors that the edges send to their first and to their second sites, flat, in the order of `ends`."""

    ends: I32
    to_first: F64
    to_second: F64


class Reparameterization(NamedTuple):
    unary: F64
    ends: I32
    tables: F64  # one per edge, flat
    factors: list[tuple[list[int], Array]]


def check_reparameterization_size(model: Model) -> None:
    entries = table_entries(model)
    if entries > MOST_REPARAMETERIZED_ENTRIES:
        raise TooLarge(
            f"The reparameterization has a table per edge, {entries:,} entries in all, and the limit is "
            f"{MOST_REPARAMETERIZED_ENTRIES:,}. Include messages instead: they define it.",
            "/include",
        )


def reparameterized(model: Model, messages: EdgeMessages, to_members: list[F64]) -> Reparameterization:
    """Moves each message from its clique to its site. `to_members` follows `model.terms.factors.sites`."""
    starts, counts, ends = model.label_starts, model.label_counts, messages.ends
    unary = model.costs.astype(np.float64)
    tables = edge_tables(model, np.arange(len(ends)))
    sizes = counts[ends].prod(axis=1)
    labels = np.divmod(places_in_rows(sizes), np.repeat(counts[ends[:, 1]], sizes))
    for sites, label, sent in zip(ends.T, labels, (messages.to_first, messages.to_second), strict=True):
        np.add.at(unary, spans(starts[sites], counts[sites]), sent)
        tables -= _finite(sent)[np.repeat(starts_of(counts[sites])[:-1], sizes) + label]

    factors, changed = model.terms.factors, []
    for factor in range(model.factor_count):
        first, scope = factors.starts[factor], factors.sites[factors.starts[factor] : factors.starts[factor + 1]]
        table = factors.tables[factors.table_starts[factor] : factors.table_starts[factor + 1]].reshape(counts[scope])
        for axis, site in enumerate(scope):
            unary[starts[site] : starts[site + 1]] += to_members[first + axis]
            table = table - _finite(to_members[first + axis]).reshape([-1] + [1] * (len(scope) - 1 - axis))
        changed.append((scope.tolist(), table))
    return Reparameterization(unary, ends, tables, changed)


def _finite(message: F64) -> F64:
    """An infinite message forbids the label at its site, so the clique need not give anything up for it."""
    return np.where(np.isinf(message), 0.0, message)


def row_minima(values: F64, starts: I64) -> F64:
    """Each entry's row minimum, for flat rows that start at `starts`."""
    return np.repeat(np.minimum.reduceat(values, starts[:-1]), np.diff(starts))


def probabilities(costs: F64, starts: I64) -> F64:
    """exp(-cost), normalised within each row."""
    mass = row_minima(costs, starts)
    np.exp(np.subtract(mass, costs, out=mass), out=mass)
    mass /= np.repeat(np.add.reduceat(mass, starts[:-1]), np.diff(starts))
    return mass
