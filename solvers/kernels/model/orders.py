"""Going through a graph in an order in which neighbours lie close together."""

import numpy as np

from solvers.kernels.terms import Graph, fill, link, slots
from solvers.runtime.instructions import prefetch
from solvers.runtime.jit import F64, I32, inline, kernel

# How many sites ahead memory is fetched. It must cover the wait for memory, and more only delays the start.
AHEAD = 12


@inline
def fetch_edges(graph: Graph, order: I32, ranks: I32, rank: int, known: int) -> None:
    """For the next sites in an order: where their edges are listed, those lists, and what the lists lead to.

    The first `known` places of `order` are filled.
    """
    if len(graph.steps) or rank + 3 * AHEAD >= known:
        return
    prefetch(graph.starts, order[rank + 3 * AHEAD])
    first = graph.starts[order[rank + 2 * AHEAD]]
    prefetch(graph.neighbours, first)
    prefetch(graph.halves, first)
    site = order[rank + AHEAD]
    for position in range(graph.starts[site], graph.starts[site + 1]):
        prefetch(ranks, graph.neighbours[np.uint64(position)])
        prefetch(graph.weights, graph.halves[np.uint64(position)] >> 1)


@kernel
def breadth_first(graph: Graph, order: I32, ranks: I32) -> None:
    """For an edge list: the order, which needs one spare place, and each site's rank in it."""
    fill(ranks, -1)
    head = size = 0
    for root in range(graph.sites):
        if ranks[root] < 0:
            order[size], ranks[root] = root, size
            size += 1
        while head < size:
            if head + 2 * AHEAD < size:
                prefetch(graph.starts, order[head + 2 * AHEAD])
                prefetch(graph.neighbours, graph.starts[order[head + AHEAD]])
            site = order[head]
            head += 1
            # Each neighbour is written down, and stays only if it is new. A branch could not be predicted.
            for position in range(graph.starts[site], graph.starts[site + 1]):
                other = np.uint64(graph.neighbours[np.uint64(position)])
                is_new = ranks[other] < 0
                order[np.uint64(size)] = other
                ranks[other] += is_new * (size + 1)
                size += is_new


@kernel
def renumber_edges(graph: Graph, order: I32, ranks: I32, ends: I32, weights: F64) -> None:
    """Lists an edge list's edges between ranks, sorted by the lower. `ends` (flat) and `weights` need a spare edge."""
    edge = 0
    for rank in range(len(order)):
        fetch_edges(graph, order, ranks, rank, len(order))
        for slot in range(slots(graph, order[rank])):
            other, _, weight, is_first = link(graph, order[rank], slot)
            other_rank = ranks[np.uint64(other)]
            ends[np.uint64(2 * edge + 1 - is_first)], ends[np.uint64(2 * edge + is_first)] = rank, other_rank
            weights[np.uint64(edge)] = weight
            edge += other_rank > rank
