"""Building and colouring adjacency."""

from typing import Any

import numpy as np

from solvers.kernels.terms import Factors, Graph, adjacent, degree, fill
from solvers.runtime.jit import I32, I64, inline, kernel


@inline
def counts_to_starts(starts: Any) -> None:
    """Turns a count per key, stored one place on, into each key's first position, stored one place on.

    Advancing `starts[key + 1]` as the items are placed then leaves the usual compressed rows.
    """
    position = 0
    for key in range(1, len(starts)):
        position, starts[key] = position + starts[key], position


@kernel
def group_by(keys: I32, starts: I64, order: I32) -> None:
    """A stable counting sort: `order[starts[k] : starts[k + 1]]` become the positions that hold key k."""
    fill(starts, 0)
    for key in keys:
        starts[np.uint64(key + 1)] += 1
    counts_to_starts(starts)
    for position in range(len(keys)):
        key = np.uint64(keys[position] + 1)
        order[np.uint64(starts[key])] = position
        starts[key] += 1


@kernel
def find_neighbours(ends: I32, halves: I32, neighbours: I32, start: int, stop: int) -> None:
    """For a range of `Graph.halves`, the site at each one's other end."""
    for position in range(start, stop):
        neighbours[np.uint64(position)] = ends[np.uint64(halves[np.uint64(position)] ^ 1)]


@kernel
def list_mates(factors: Factors) -> None:
    """Fills `mate_starts` and `mates` from the other arrays."""
    count = 0
    for site in range(len(factors.member_starts) - 1):
        factors.mate_starts[site] = count
        for member in range(factors.member_starts[site], factors.member_starts[site + 1]):
            factor = factors.members[member]
            for position in range(factors.starts[factor], factors.starts[factor + 1]):
                if factors.sites[position] != site:
                    factors.mates[count] = factors.sites[position]
                    count += 1
    factors.mate_starts[-1] = count


@kernel
def first_bad_scope(starts: I64, members: I32, seen: I64) -> int:
    """The first position that repeats a site of its own scope, or -1. `seen` (sites,) starts at -1."""
    for scope in range(len(starts) - 1):
        for position in range(starts[scope], starts[scope + 1]):
            if seen[members[position]] == scope:
                return position
            seen[members[position]] = scope
    return -1


@kernel
def colour_greedily(graph: Graph, factors: Factors, colours: I32, taken: I32, start: int, stop: int) -> None:
    """Gives each site the lowest colour that no earlier neighbour has. `taken` (sites + 1,) starts at 0."""
    for site in range(start, stop):
        for index in range(degree(graph, factors, site)):
            other = adjacent(graph, factors, site, index)
            if 0 <= other < site:
                taken[colours[other]] = site + 1
        colour = 0
        while taken[colour] == site + 1:
            colour += 1
        colours[site] = colour
