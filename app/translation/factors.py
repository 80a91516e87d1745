"""From a list of factors as it is sent to flat cliques."""

from typing import Any

import numpy as np

from app.schemas.model import Factor, Table
from app.translation.arrays import read_array
from app.translation.names import Names
from solvers.errors import Invalid, Reserve
from solvers.model.build.cliques import Cliques, check_scopes
from solvers.model.build.costs import BadEntry, Scale, to_costs
from solvers.model.model import Members, shape_text, starts_of
from solvers.runtime.jit import I64, U8


def one_scale(table: Table | Factor, pointer: str) -> tuple[Scale, Any]:
    costs, probs, logits = table.costs, table.probs, table.logits
    if (costs is None) + (probs is None) + (logits is None) != 2:
        raise Invalid("Give exactly one of `costs`, `probs` and `logits`.", pointer)
    if costs is not None:
        return "costs", costs
    return ("probs", probs) if probs is not None else ("logits", logits)


def read_factors(factors: list[Factor], names: Names, counts: I64, parts: dict[str, U8], reserve: Reserve) -> Cliques:
    members, orders, tables, scales, labels = [], [], [], [], counts.tolist()
    for index, factor in enumerate(factors):
        pointer, shape = f"/model/factors/{index}", []
        for reference in factor.sites:
            site = names.site(reference, f"{pointer}/sites") if isinstance(reference, str) else reference
            if not 0 <= site < len(labels):
                detail = f"Factor {index} holds a site that does not exist. Indices run from 0 to {len(labels) - 1}."
                raise Invalid(detail, f"{pointer}/sites")
            members.append(site)
            shape.append(labels[site])
        scale, value = one_scale(factor, pointer)
        table = read_array(value, parts, f"{pointer}/{scale}", reserve)
        if table.shape != tuple(shape):
            detail = f"The table of factor {index} must be {shape_text(shape[:64])}, but is {shape_text(table.shape)}."
            raise Invalid(detail, f"{pointer}/{scale}")
        orders.append(len(shape))
        tables.append(table)
        scales.append(scale)

    starts, sites = starts_of(np.array(orders)), np.array(members, np.int32)
    check_scopes(starts, sites, len(labels), lambda index: (f"Factor {index}", f"/model/factors/{index}/sites"))
    sizes = np.array([table.size for table in tables])
    # Many factors may name one part, so their tables can be far larger than the request.
    reserve(24 * int(sizes.sum()), "the factors")
    costs, table_starts = np.concatenate(tables, axis=None, dtype=np.float64), starts_of(sizes)
    for scale in sorted(set(scales)):
        entries = np.repeat([given == scale for given in scales], sizes)
        try:
            costs[entries] = to_costs(costs[entries], scale, "/model/factors")
        except BadEntry as bad:
            index = int(np.searchsorted(table_starts, np.flatnonzero(entries)[bad.index], side="right")) - 1
            raise Invalid(f"Factor {index} has the entry {bad.cause}", f"/model/factors/{index}/{scale}") from None
    return Cliques(starts, sites, table_starts, costs)


def factors_of_members(cliques: Cliques, members: Members, reserve: Reserve) -> Cliques:
    """Each member of a stack has all the factors. Among sequences, each factor lies within one."""
    if not cliques.orders.all():
        raise Invalid("A factor without sites belongs to no member. Add its cost to a site's.", "/model/factors")
    if members.stacked:
        reserve(members.count * (8 * len(cliques.tables) + 40 * len(cliques.sites)), "the factors")
        return cliques.repeated(members.count, int(members.starts[1]))
    owners, heads = np.searchsorted(members.starts, cliques.sites, side="right"), cliques.starts[:-1]
    if len(across := np.flatnonzero(np.minimum.reduceat(owners, heads) != np.maximum.reduceat(owners, heads))):
        raise Invalid(f"Factor {across[0]} joins sites of different sequences.", f"/model/factors/{across[0]}/sites")
    return cliques
