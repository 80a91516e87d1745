"""Which sites are joined: edge lists, adjacency matrices, chains, and the links of a grid."""

import functools
import math
from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve, TooLarge
from solvers.kernels.model.graph import find_neighbours
from solvers.kernels.terms import Graph
from solvers.model.build.costs import LARGEST_WEIGHT, BadEntry, finite, indices
from solvers.model.build.sparse import Matrix, SparseMatrix
from solvers.model.model import NO_F64, NO_I32, NO_I64, Array, Members, list_edges, shape_text
from solvers.model.traits import grouped
from solvers.runtime.jit import F64, I32, I64, U32
from solvers.runtime.parallel import in_chunks
from solvers.runtime.work import chunk_size

_NO_LINKS = np.empty(0, np.uint32)
# Edges are numbered in 31 bits, twice over: once for each of their sites.
MOST_EDGES = 2**30
# Chains up to this length are kept for the next request. They are small, and building one takes as long as solving it.
_SHORT_CHAIN = 512
# The bits of `Graph.links` on a chain.
_TO_NEXT, _TO_PREVIOUS = 1, 2
_WEIGHTS = "/model/graph/weights"

Offset = tuple[int, ...]


class Topology(NamedTuple):
    graph: Graph
    edge_count: int
    offsets: tuple[Offset, ...] = ()  # a grid's or a chain's forward directions


def no_edges(sites: int) -> Topology:
    graph = Graph(sites, NO_I64, _NO_LINKS, np.zeros(sites + 1, np.int64), NO_I32, NO_I32, NO_F64, 0)
    return Topology(graph, 0)


def from_ends(sites: int, ends: I32, weights: F64) -> Topology:
    """For edges that are known to be valid."""
    starts, halves = grouped(ends.reshape(-1), sites)
    neighbours = np.empty_like(halves)
    in_chunks(functools.partial(find_neighbours, ends.reshape(-1), halves, neighbours), len(halves), chunk_size(8))
    return Topology(Graph(sites, NO_I64, _NO_LINKS, starts, neighbours, halves, weights, 0), len(ends))


def as_edge_list(topology: Topology, reserve: Reserve) -> Topology:
    """The same edges, numbered in the order that `Model.edge_list` gives them."""
    if not topology.offsets:
        return topology
    reserve(96 * topology.edge_count, "the graph")
    ends, _, weights = list_edges(topology.graph)
    return from_ends(topology.graph.sites, ends, weights)


def _check_edge_count(edges: int, sites: int, reserve: Reserve) -> None:
    if edges >= MOST_EDGES:
        raise TooLarge(f"A model has fewer than {MOST_EDGES:,} edges.", "/model/graph")
    reserve(48 * edges + 8 * sites, "the graph")


def _wrong_weights(weights: Array, edges: int, copies: int | None) -> Invalid:
    each = "" if copies is None else f" of a member, or {copies} × {edges} for each member's own"
    return Invalid(f"Give one weight for each of the {edges} edges{each}, not {shape_text(weights.shape)}.", _WEIGHTS)


def edge_list(sites: int, edges: Array, weights: Array | None, reserve: Reserve, copies: int | None = None) -> Topology:
    """In a stack of `copies` members, `sites` and `edges` are those of one."""
    pointer = "/model/graph/edges"
    if edges.size == 0:
        edges = edges.reshape(0, 2)
    if edges.ndim != 2 or edges.shape[1] != 2:
        hint = " Transpose them: each row is one edge." if edges.ndim == 2 and len(edges) == 2 else ""
        raise Invalid(f"The edges must be shaped edges × 2, but are {shape_text(edges.shape)}.{hint}", pointer)
    count = len(edges)
    _check_edge_count(count * (copies or 1), sites * (copies or 1), reserve)
    ends = indices(edges, sites, "site", pointer)
    if len(loops := np.flatnonzero(ends[:, 0] == ends[:, 1])):
        detail = f"Edge {loops[0]} joins site {ends[loops[0], 0]} to itself. Put that cost in unary."
        raise Invalid(detail, f"{pointer}/{loops[0]}")
    if weights is not None and weights.shape not in ((count,), (copies, count)):
        raise _wrong_weights(weights, count, copies)
    weights = np.ones(count) if weights is None else finite(weights, _WEIGHTS)
    if copies is None:
        return from_ends(sites, ends, weights)
    ends = ends + sites * np.arange(copies, dtype=np.int32)[:, None, None]
    return from_ends(copies * sites, ends.reshape(-1, 2), np.broadcast_to(weights, (copies, count)).flatten())


def adjacency(sites: int, matrix: Matrix, reserve: Reserve, copies: int | None = None) -> Topology:
    """In a stack of `copies` members, `sites` are those of one, and a dense matrix may have a first axis of members."""
    pointer = "/model/graph/matrix"
    if matrix.shape not in ((sites, sites), (copies, sites, sites)):
        detail = f"The matrix must be {sites} × {sites}, a row and a column per site, not {shape_text(matrix.shape)}."
        raise Invalid(detail, pointer)
    entries = len(matrix.values) if isinstance(matrix, SparseMatrix) else int(np.count_nonzero(matrix))
    reserve(64 * entries, "the adjacency matrix")
    if isinstance(matrix, SparseMatrix):
        return edge_list(sites, *_pairs(matrix.rows, matrix.columns, matrix.values, pointer), reserve, copies)
    places = np.nonzero(matrix)
    if matrix.ndim == 2:
        return edge_list(sites, *_pairs(places[0], places[1], matrix[places], pointer), reserve, copies)
    rows, columns = (places[0] * sites + place for place in places[1:])
    return edge_list(len(matrix) * sites, *_pairs(rows, columns, matrix[places], pointer), reserve)


def _pairs(rows: Array, columns: Array, values: Array, pointer: str) -> tuple[I64, F64]:
    """The edges of a matrix's entries, sorted by their lower site and then their higher, and their weights."""
    off_diagonal = rows != columns
    rows, columns = rows[off_diagonal], columns[off_diagonal]
    try:
        values = finite(values[off_diagonal], pointer)
    except BadEntry as bad:
        raise Invalid(f"The entry at [{rows[bad.index]}, {columns[bad.index]}] is {bad.cause}", pointer) from None
    keys = np.minimum(rows, columns).astype(np.int64) << 32 | np.maximum(rows, columns)
    keys, pair_of_entry = np.unique(keys, return_inverse=True)
    upper, lower = np.bincount(2 * pair_of_entry + (rows > columns), values, 2 * len(keys)).reshape(-1, 2).T
    ends = np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1)
    weights = np.where(np.abs(upper) >= np.abs(lower), upper, lower)
    if len(unclear := np.flatnonzero((upper == -lower) & (upper != 0))):
        detail = f"The two entries for {ends[unclear[0]].tolist()} differ only in sign, so neither is the larger."
        raise Invalid(detail, pointer)
    if np.abs(weights).max(initial=0) > LARGEST_WEIGHT:
        raise Invalid(f"Repeated entries add up to more than {LARGEST_WEIGHT:g}.", pointer)
    return ends[weights != 0], weights[weights != 0]


def chain(sites: int, weights: Array | None) -> Topology:
    """A grid with one axis. Edge i joins sites i and i + 1."""
    topology = _short_chain(sites) if sites <= _SHORT_CHAIN else _plain_chain(sites)
    if weights is None:
        return topology
    if weights.shape != (sites - 1,):
        raise _wrong_weights(weights, sites - 1, None)
    return topology._replace(graph=topology.graph._replace(weights=finite(weights, _WEIGHTS), weights_per_site=1))


def sequences(members: Members, mask: Array | None, weights: Array | None, reserve: Reserve) -> Topology:
    """A chain that is cut between its members, and before the padding that `mask` leaves out."""
    sites = int(members.starts[-1])
    has_next = np.ones(sites, bool)
    if mask is not None:
        has_next[:-1] = mask.reshape(-1)[1:]
    has_next[members.starts[1:] - 1] = False
    links = has_next * np.uint32(_TO_NEXT)
    links[1:] |= has_next[:-1] * np.uint32(_TO_PREVIOUS)
    topology = _linked_chain(links, int(np.count_nonzero(has_next)), (0, 1) if members.stacked else (1,))
    if weights is None:
        return topology
    reserve(16 * sites, "the edge weights")
    by_site = np.zeros(sites)
    if members.stacked:
        steps = sites // members.count - 1
        if weights.shape not in ((steps,), (members.count, steps)):
            raise _wrong_weights(weights, steps, members.count)
        present = has_next.reshape(members.count, -1)[:, :-1]
        by_site.reshape(members.count, -1)[:, :-1] = finite(np.where(present, weights, 0), _WEIGHTS)
    elif weights.shape == (topology.edge_count,):
        by_site[has_next] = finite(weights, _WEIGHTS)
    elif weights.shape == (sites - 1,):
        by_site[:-1] = finite(np.where(has_next[:-1], weights, 0), _WEIGHTS)
    else:
        raise _wrong_weights(weights, topology.edge_count, None)
    return topology._replace(graph=topology.graph._replace(weights=by_site, weights_per_site=1))


def _linked_chain(links: U32, edge_count: int, offset: Offset) -> Topology:
    graph = Graph(len(links), np.ones(1, np.int64), links, NO_I64, NO_I32, NO_I32, np.ones(1), 0)
    return Topology(graph, edge_count, (offset,))


def _plain_chain(sites: int) -> Topology:
    links = np.full(sites, _TO_NEXT | _TO_PREVIOUS, np.uint32)
    links[0] &= _TO_NEXT
    links[-1] &= _TO_PREVIOUS
    return _linked_chain(links, sites - 1, (1,))


_short_chain = functools.cache(_plain_chain)


def ends_of(offset: Offset) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Indexes a grid-shaped array at the first sites, and at the second sites, of the edges in one direction."""
    sides = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
    return tuple(sides[step] for step in offset), tuple(sides[-step] for step in offset)


def plain_grid(shape: tuple[int, ...], offsets: tuple[Offset, ...], mask: Array | None, weights: Array) -> Topology:
    """`weights` is one per direction, or shaped like the grid with a last axis of directions."""
    links = _full_links(shape, offsets)
    if mask is None:
        count = int(np.subtract(shape, np.abs(offsets)).prod(axis=1).sum())
    else:
        for direction, offset in enumerate(offsets):
            first, second = ends_of(offset)
            absent = ~(mask[first] & mask[second])
            links[first] ^= absent * np.uint32(1 << 2 * direction)
            links[second] ^= absent * np.uint32(2 << 2 * direction)
        count = int(np.bitwise_count(links).sum()) // 2
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    steps, per_site = np.array(offsets, np.int64) @ strides, len(offsets) if weights.ndim > 1 else 0
    graph = Graph(links.size, steps, links.reshape(-1), NO_I64, NO_I32, NO_I32, weights.reshape(-1), per_site)
    return Topology(graph, count, offsets)


def _full_links(shape: tuple[int, ...], offsets: tuple[Offset, ...]) -> U32:
    """A site has a link unless it leads over the border along some axis, so each axis can rule links out alone."""
    every_link = (1 << 2 * len(offsets)) - 1
    links = np.array(every_link, np.uint32)
    for axis, size in enumerate(shape):
        upward = downward = 0  # the links that lead to a higher, and to a lower, index along this axis
        for direction, offset in enumerate(offsets):
            forward, backward = 1 << 2 * direction, 2 << 2 * direction
            if offset[axis]:
                upward |= forward if offset[axis] > 0 else backward
                downward |= backward if offset[axis] > 0 else forward
        allowed = np.full(size, every_link, np.uint32)
        allowed[0] &= every_link ^ downward
        allowed[-1] &= every_link ^ upward
        links = links[..., None] & allowed
    return links
