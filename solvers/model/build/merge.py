"""Adds up edges and factors that are listed more than once."""

import dataclasses

import numpy as np

from solvers.kernels.terms import TABLE, Factors, Pairwise
from solvers.model.build.cliques import Cliques, indexed
from solvers.model.build.graphs import from_ends
from solvers.model.model import Array, Model, places_in_rows, starts_of
from solvers.model.traits import edge_tables
from solvers.runtime.jit import I64


def without_repeats(model: Model) -> tuple[Model, I64]:
    """A model with the same energies and no two cliques on one set of sites, and the edges that it keeps."""
    ends, _, weights = model.edge_list()
    keys = ends.min(axis=1).astype(np.int64) * model.sites + ends.max(axis=1)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    leaders, kept, pairwise = firsts[groups], np.sort(firsts), model.terms.pairwise
    if len(pairwise.table_starts) or pairwise.kind == TABLE:
        pairwise, weights = _with_summed_tables(model, leaders, kept)
    else:
        weights = np.bincount(leaders, weights, len(ends)).astype(np.float64)
    topology = from_ends(model.sites, ends[kept], weights[kept])
    terms = model.terms._replace(graph=topology.graph, pairwise=pairwise, factors=_merged_factors(model))
    return dataclasses.replace(model, terms=terms, edge_count=len(kept), offsets=()), kept


def _with_summed_tables(model: Model, leaders: I64, kept: I64) -> tuple[Pairwise, Array]:
    """Gives the first edge of each repeated pair its own table, the sum of them all."""
    (ends, numbers, weights), pairwise, counts = model.edge_list(), model.terms.pairwise, model.label_counts
    repeated = np.flatnonzero(np.bincount(leaders, minlength=len(ends))[leaders] > 1)
    heads, head_of = np.unique(leaders[repeated], return_inverse=True)
    starts = starts_of(counts[ends[heads]].prod(axis=1))
    rows, columns = counts[ends[repeated]].T
    sizes = rows * columns
    entry = places_in_rows(sizes)
    row, column = np.divmod(entry, np.repeat(columns, sizes))
    reverse = np.repeat(ends[repeated, 0] != ends[leaders[repeated], 0], sizes)
    target = np.repeat(starts[head_of], sizes) + np.where(reverse, column * np.repeat(rows, sizes) + row, entry)
    tables = np.concatenate(
        [pairwise.tables, np.bincount(target, edge_tables(model, repeated), starts[-1])], dtype=float
    )
    table_starts = pairwise.table_starts[numbers] if len(pairwise.table_starts) else np.full(len(ends), -1, np.int64)
    weights = weights.copy()
    table_starts[heads], weights[heads] = len(pairwise.tables) + starts[:-1], 1.0
    return pairwise._replace(tables=tables, table_starts=table_starts[kept]), weights


def _merged_factors(model: Model) -> Factors:
    factors, counts = model.terms.factors, model.label_counts
    sites, starts = factors.sites.tolist(), factors.starts.tolist()
    tables, keep = factors.tables.copy(), np.ones(model.factor_count, bool)
    first_on: dict[frozenset[int], int] = {}

    def table(factor: int) -> Array:
        scope = sites[starts[factor] : starts[factor + 1]]
        flat = tables[factors.table_starts[factor] : factors.table_starts[factor + 1]]
        return flat.reshape(counts[scope]).transpose(np.argsort(scope))

    for factor in range(model.factor_count):
        first = first_on.setdefault(frozenset(sites[starts[factor] : starts[factor + 1]]), factor)
        if first != factor:
            table(first)[...] += table(factor)
            keep[factor] = False
    if keep.all():
        return factors
    return indexed(Cliques(factors.starts, factors.sites, factors.table_starts, tables).where(keep), counts)
