"""The tables of a contraction tree's nodes, and loading those of its leaves.

A table is held in one of three ways, its ring:

- MINIMA: costs, which add up, and of which the lowest counts. An entry stands for the cost `level + entry`.
- LOGS: the same costs, but summed as probabilities. It is exact for costs of any size, and slow.
- MASSES: probabilities. An entry stands for `entry · 2^-level`. Every entry is 0 or lies between FLOOR and TOP, so no
  product of two leaves the range of float64. A smaller mass is raised to FLOOR, and the caller checks that this
  changed nothing that matters.

A table's peak is its lowest cost or its highest mass. Each product is shifted or scaled by the peaks of its operands,
which keeps its entries in range without a second pass over them.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.exact.rotations import Tree
from solvers.kernels.terms import fill, lowest
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import higher, span

MINIMA, LOGS, MASSES = range(3)
TOP_BITS, FLOOR_BITS = 480, -500
TOP, FLOOR = 2.0**TOP_BITS, 2.0**FLOOR_BITS


class NodeTables(NamedTuple):
    """Table t is node t's. With n nodes, table n + t is its outside: what the rest of its tree makes of its scope."""

    values: F64
    starts: I64  # by table, like the next two
    peaks: F64
    levels: F64


@kernel
def load_leaves(
    graph: FactorGraph, tree: Tree, tables: NodeTables, held: I32, ring: int, minima: F64, start: int, stop: int
) -> None:
    """Writes a range of leaves, each less its lowest cost, which goes to `minima`.

    `held` has the label of each sliced site, and 0 for the others.
    """
    sites = len(held)
    for leaf in range(start, stop):
        table, clique = span(tables.values, tables.starts[leaf], int(tree.sizes[leaf])), leaf - sites
        if clique < 0:
            for label in range(len(table)):
                table[label] = graph.costs[graph.label_starts[leaf] + held[leaf] + label]
        elif clique < len(graph.origins):
            _load_clique(graph, tree, clique, tree.scopes[leaf], held, table)
        else:
            fill(table, 0.0)
        minima[leaf] = lowest(table)
        low = minima[leaf] if minima[leaf] < np.inf else 0.0
        for entry in range(len(table)):
            cost = table[entry] - low
            if ring == MASSES:
                table[entry] = higher(math.exp(-cost) * TOP, FLOOR) if cost < np.inf else 0.0
            else:
                table[entry] = cost
        tables.peaks[leaf], tables.levels[leaf] = (TOP, float(TOP_BITS)) if ring == MASSES else (0.0, 0.0)


@inline
def _load_clique(graph: FactorGraph, tree: Tree, clique: int, scope: I32, held: I32, table: F64) -> None:
    """First lists in `table` where each entry lies in the graph's tables, and then reads those."""
    first, last, size = graph.starts[clique], graph.starts[clique + 1], 1
    table[0] = graph.origins[clique]
    for position in range(first, last):
        table[0] += graph.strides[position] * held[graph.sites[position]]
    for axis in range(last - first):
        position, count = first, int(tree.counts[scope[axis]])
        while graph.sites[position] != scope[axis]:
            position += 1
        for entry in range(size, size * count):
            table[entry] = table[entry - size] + graph.strides[position]
        size *= count
    for entry in range(size):
        table[entry] = graph.weights[clique] * graph.tables[int(table[entry])]
