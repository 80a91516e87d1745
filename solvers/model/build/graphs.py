"""Chains, grids and edge lists."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve, TooLarge
from solvers.kernels.terms import Graph
from solvers.model.build.costs import finite, indices
from solvers.model.model import NO_F64, NO_I32, NO_I64, Array, shape_text
from solvers.model.traits import grouped
from solvers.runtime.jit import F64, I32

_NO_LINKS = np.empty(0, np.uint32)
MOST_EDGES = 2**30

Offset = tuple[int, ...]


class Topology(NamedTuple):
    graph: Graph
    edge_count: int
    offsets: tuple[Offset, ...] = ()
    ends: I32 = NO_I32


class ImageContrast(NamedTuple):
    image: Array
    sigma: float


def no_edges(sites: int) -> Topology:
    return from_ends(sites, NO_I32.reshape(0, 2), NO_F64)


def from_ends(sites: int, ends: I32, weights: F64) -> Topology:
    """For edges that are known to be valid."""
    starts, halves = grouped(ends.reshape(-1), sites)
    neighbours = ends.reshape(-1).take(halves ^ 1)
    return Topology(Graph(sites, NO_I64, _NO_LINKS, starts, neighbours, halves, weights, 0), len(ends), (), ends)


def _edge_weights(weights: Array, count: int) -> F64:
    if weights.shape != (count,):
        detail = f"Give one weight for each of the {count} edges, not {shape_text(weights.shape)}."
        raise Invalid(detail, "/model/graph/weights")
    return finite(weights, "/model/graph/weights")


def edge_list(sites: int, edges: Array, weights: Array | None, reserve: Reserve) -> Topology:
    pointer = "/model/graph/edges"
    if edges.size == 0:
        edges = edges.reshape(0, 2)
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise Invalid(f"The edges must be shaped edges × 2, but are {shape_text(edges.shape)}.", pointer)
    if len(edges) >= MOST_EDGES:
        raise TooLarge(f"A model has fewer than {MOST_EDGES:,} edges.", pointer)
    reserve(48 * len(edges) + 8 * sites, "the graph")
    ends = indices(edges, sites, "site", pointer)
    if len(loops := np.flatnonzero(ends[:, 0] == ends[:, 1])):
        detail = f"Edge {loops[0]} joins site {ends[loops[0], 0]} to itself. Put that cost in unary."
        raise Invalid(detail, f"{pointer}/{loops[0]}")
    return from_ends(sites, ends, np.ones(len(ends)) if weights is None else _edge_weights(weights, len(ends)))


def chain(sites: int, weights: Array | None) -> Topology:
    """A grid with one axis. Edge i joins sites i and i + 1."""
    topology = _short_chain(sites) if sites <= 512 else _plain_chain(sites)
    if weights is None:
        return topology
    graph = topology.graph._replace(weights=_edge_weights(weights, sites - 1), weights_per_site=1)
    return topology._replace(graph=graph)


def _plain_chain(sites: int) -> Topology:
    links = np.full(sites, 3, np.uint32)
    links[0] &= 1
    links[-1] &= 2
    return Topology(
        Graph(sites, np.ones(1, np.int64), links, NO_I64, NO_I32, NO_I32, np.ones(1), 0), sites - 1, ((1,),)
    )


_short_chain = functools.cache(_plain_chain)


def _forward_offsets(axes: int, connectivity: int | None) -> tuple[Offset, ...]:
    """One of each pair of opposite directions: the axes in order, then the diagonals."""
    faces, everything = 2 * axes, 3**axes - 1
    if connectivity not in (None, faces, everything):
        detail = f"A grid with {axes} axes has {faces} or {everything} neighbours, not {connectivity}."
        raise Invalid(detail, "/model/graph/connectivity")
    straight = [tuple(int(axis == along) for axis in range(axes)) for along in range(axes)]
    forward = [offset for offset in itertools.product((-1, 0, 1), repeat=axes) if offset > (0,) * axes]
    diagonal = [offset for offset in forward if offset not in straight]
    return tuple(straight + diagonal if connectivity == everything else straight)


def ends_of(offset: Offset) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Indexes a grid-shaped array at the first sites, and at the second sites, of the edges in one direction."""
    sides = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
    return tuple(sides[step] for step in offset), tuple(sides[-step] for step in offset)


def plain_grid(shape: tuple[int, ...], offsets: tuple[Offset, ...], mask: Array | None, weights: Array) -> Topology:
    """`weights` is one per direction, or shaped like the grid with a last axis of directions."""
    links, count = np.zeros(shape, np.uint32), 0
    for direction, offset in enumerate(offsets):
        first, second = ends_of(offset)
        present = np.uint32(1) if mask is None else (mask[first] & mask[second]).astype(np.uint32)
        links[first] |= present << np.uint32(2 * direction)
        links[second] |= present << np.uint32(2 * direction + 1)
        count += links[first].size if mask is None else int(np.count_nonzero(present))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    steps, per_site = np.array(offsets, np.int64) @ strides, len(offsets) if weights.ndim > 1 else 0
    graph = Graph(links.size, steps, links.reshape(-1), NO_I64, NO_I32, NO_I32, weights.reshape(-1), per_site)
    return Topology(graph, count, offsets)


def grid(
    shape: tuple[int, ...],
    reserve: Reserve,
    connectivity: int | None = None,
    weights: list[Array] | None = None,
    mask: Array | None = None,
    spacing: list[float] | None = None,
    contrast: ImageContrast | None = None,
) -> Topology:
    axes = len(shape)
    if axes not in (2, 3):
        detail = f"A grid has 2 or 3 axes, taken from unary, but the sites are shaped {shape_text(shape)}."
        raise Invalid(detail, "/model/graph")
    offsets = _forward_offsets(axes, connectivity)
    if spacing is not None and len(spacing) != axes:
        raise Invalid(f"Give one spacing for each of the {axes} axes.", "/model/graph/spacing")
    if weights is not None and (len(offsets) != axes or len(weights) != axes):
        detail = f"Give one array for each of the {axes} axes, with {2 * axes} neighbours. Otherwise use an edge list."
        raise Invalid(detail, "/model/graph/weights")
    lengths = np.linalg.norm(np.multiply(offsets, spacing or 1.0), axis=1)
    if weights is None and contrast is None:
        return plain_grid(shape, offsets, mask, 1 / lengths)

    reserve(
        8 * (len(offsets) + 3) * math.prod(shape) + (8 * contrast.image.size if contrast else 0), "the edge weights"
    )
    image = _channels_last(contrast.image, shape, mask) if contrast else None
    strengths = np.zeros((*shape, len(offsets)))
    for direction, offset in enumerate(offsets):
        first, second = ends_of(offset)
        target = strengths[..., direction][first]
        factor: Array | float = 1.0
        if weights is not None:
            pointer = f"/model/graph/weights/{direction}"
            if weights[direction].shape != target.shape and (weights[direction].size or target.size):
                detail = (
                    f"These weights must be {shape_text(target.shape)}, not {shape_text(weights[direction].shape)}."
                )
                raise Invalid(detail, pointer)
            factor = finite(weights[direction], pointer).reshape(target.shape)
        if contrast and image is not None:
            difference = image[first] - image[second]
            factor = factor * np.exp(np.einsum("...c,...c->...", difference, difference) / (-2 * contrast.sigma**2))
        np.divide(factor, lengths[direction], out=target)
    return plain_grid(shape, offsets, mask, strengths)


def _channels_last(image: Array, shape: tuple[int, ...], mask: Array | None) -> Array:
    pointer = "/model/graph/contrast/image"
    if image.shape == shape:
        image = image[..., None]
    elif image.shape[:-1] != shape:
        if image.shape[1:] != shape:
            detail = f"The image is {shape_text(image.shape)}, but the grid is {shape_text(shape)}, plus any channels."
            raise Invalid(detail, pointer)
        image = np.moveaxis(image, 0, -1)
    return finite(image if mask is None else np.where(mask[..., None], image, 0), pointer)
