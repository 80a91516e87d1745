"""Factors of any order, flat."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Refusal, TooLarge
from solvers.kernels.model.graph import first_bad_scope, list_mates
from solvers.kernels.terms import Factors
from solvers.model.model import NO_F64, NO_I32, NO_I64, starts_of
from solvers.model.traits import grouped
from solvers.runtime.jit import F64, I32, I64

MOST_FACTOR_SITES = 64
NO_FACTORS = Factors(NO_I64, NO_I32, NO_I64, NO_I64, NO_F64, NO_I64, NO_I32, NO_I64, NO_I32)


class Cliques(NamedTuple):
    """Scopes and cost tables laid end to end. In a table, the last site of the scope varies fastest."""

    starts: I64  # (cliques + 1,) into `sites`
    sites: I32
    table_starts: I64  # (cliques + 1,) into `tables`
    tables: F64

    @property
    def orders(self) -> I64:
        return np.diff(self.starts)

    def where(self, keep: np.ndarray) -> "Cliques":
        if keep.all():
            return self
        orders, sizes = self.orders, np.diff(self.table_starts)
        sites, tables = self.sites[np.repeat(keep, orders)], self.tables[np.repeat(keep, sizes)]
        return Cliques(starts_of(orders[keep]), sites, starts_of(sizes[keep]), tables)

    def repeated(self, copies: int, sites: int) -> "Cliques":
        """The same cliques in each member of a stack. One member has this many `sites`."""
        scopes = self.sites + sites * np.arange(copies, dtype=np.int32)[:, None]
        orders, sizes = np.tile(self.orders, copies), np.tile(np.diff(self.table_starts), copies)
        return Cliques(starts_of(orders), scopes.reshape(-1), starts_of(sizes), np.tile(self.tables, copies))


def check_scopes(starts: I64, sites: I32, site_count: int, blame: Callable[[int], tuple[str, str]]) -> None:
    """`blame` gives a factor's name in a message, and its pointer."""

    def refuse(kind: type[Refusal], factor: int, fault: str) -> Refusal:
        name, pointer = blame(factor)
        return kind(f"{name} {fault}", pointer)

    if len(wide := np.flatnonzero(np.diff(starts) > MOST_FACTOR_SITES)):
        raise refuse(TooLarge, int(wide[0]), f"has more than {MOST_FACTOR_SITES} sites. Split it.")
    if (position := first_bad_scope(starts, sites, np.full(site_count, -1, np.int64))) >= 0:
        factor = int(np.searchsorted(starts, position, side="right")) - 1
        raise refuse(Invalid, factor, f"lists site {sites[position]} twice. A site may stand in it only once.")


def indexed(cliques: Cliques, counts: I64) -> Factors:
    """The kernels' form of cliques of three or more sites, with each site's factors and mates."""
    orders = cliques.orders
    if not len(orders):
        return NO_FACTORS
    strides = np.ones(len(cliques.sites), np.int64)
    for back in range(2, int(orders.max()) + 1):
        positions = cliques.starts[1:][orders >= back] - back
        strides[positions] = strides[positions + 1] * counts[cliques.sites[positions + 1]]
    member_starts, by_site = grouped(cliques.sites, len(counts))
    members = np.repeat(np.arange(len(orders), dtype=np.int32), orders)[by_site]
    mate_starts, mates = np.empty(len(counts) + 1, np.int64), np.empty(int(orders @ (orders - 1)), np.int32)
    starts, sites, table_starts, tables = cliques
    factors = Factors(starts, sites, strides, table_starts, tables, member_starts, members, mate_starts, mates)
    list_mates(factors)
    return factors
