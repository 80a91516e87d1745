"""The forms in which solvers hand over what `include` asks for.

| Key | Form |
|---|---|
| `min_marginals`, `marginals` | Flat float64, shaped like the unary costs |
| `log_partition` | A float. A model with members also has `log_partitions`, (members,) float64 |
| `messages`, `reparameterization`, `best` | `EdgeMessages`, `Reparameterization` and `Ranking` |
| `samples` | (count, sites) int32 |

`maximize` has no key here. Its answer is the labeling itself, with -1 at the sites that are summed out.
"""

from typing import NamedTuple

import numpy as np

from solvers.engine.questions import Questions
from solvers.errors import TooLarge
from solvers.model.model import Array, Model, places_in_rows, spans, starts_of
from solvers.model.traits import edge_tables, table_entries
from solvers.runtime.jit import F64, I32, I64

MOST_REPARAMETERIZED_ENTRIES = 2_000_000
# An int32, its masked copy, and up to four characters of JSON that are copied once.
_BYTES_PER_LABEL = 16
# What a row's energy and brackets take, counted in labels.
_LABELS_PER_ROW = 4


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


class Ranking(NamedTuple):
    """The k best labelings in order. Those that do not exist have an infinite energy and labels -1."""

    labelings: I32  # (k, sites)
    energies: F64  # (k,), or (k, members)


def labelings_memory(model: Model, questions: Questions) -> int:
    """Bytes for the labelings that `best` and `samples` return, up to and including their text in the response."""
    return _BYTES_PER_LABEL * (questions.best + questions.samples) * (model.sites + _LABELS_PER_ROW)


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
