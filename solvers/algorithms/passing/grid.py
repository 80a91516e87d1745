"""A grid laid out so that 16 independent sites fill the lanes of a vector, and its start from coarser grids.

Slice r along the grid's longest axis runs in lane r mod 16, delayed by r times a sixteenth of a slice. Each node is
then a piece of a wavefront: its sites' earlier neighbours are all in earlier nodes, in the same lane or the next, and
sweeping the nodes in order equals sweeping the sites row by row. Any connectivity, in two or three axes, is just a list
of steps between nodes.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from solvers.algorithms.passing.network import Network, aligned
from solvers.algorithms.passing.plan import plan_for, schedule
from solvers.engine.run import Run
from solvers.kernels.convolve import reach
from solvers.kernels.layout import Links, inherit, load_weights, sum_rows
from solvers.kernels.terms import QUADRATIC, TABLE, Pairwise, UnaryCosts
from solvers.kernels.trws import Beliefs
from solvers.model.build.graphs import plain_grid
from solvers.model.model import CHUNK_WORK, NO_I64, Model, fact
from solvers.runtime.jit import F32, F64, I32
from solvers.runtime.lanes import LANES

# With more cells than this per site, or a wider band of differences, one site at a time is faster.
_MOST_CELLS_PER_SITE = 5
_WIDEST_BAND = 160
# In units of the strongest edge. Costs above are lowered and weights below dropped, which keeps float32 in its range.
_HIGHEST_COST = 1e30
_LEAST_WEIGHT = 1e-18
_COARSEST_SITES = 1500
_COARSE_ITERATIONS = 10


class _Wavefront(NamedTuple):
    axis: int
    strides: list[int]  # how many nodes further on a step along each axis leads
    nodes: int


@fact
def _wavefront(model: Model) -> _Wavefront:
    shape = model.shape
    axis = int(np.argmax(shape))
    across = [*shape[:axis], 1, *shape[axis + 1 :]]
    strides = [math.prod(across[along + 1 :]) for along in range(len(shape))]
    strides[axis] = 0
    sideways = max(abs(np.dot(offset, strides)) for offset in model.offsets if offset[axis])
    strides[axis] = max(-(-math.prod(across) // LANES), int(sideways) + 1)
    return _Wavefront(axis, strides, (shape[axis] - 1) * strides[axis] + math.prod(across))


def suits_lanes(model: Model) -> bool:
    pairwise = model.terms.pairwise
    if len(model.offsets) < 2 or len(model.terms.unary.starts) or not np.isfinite(model.shared_costs).all():
        return False
    if LANES * _wavefront(model).nodes > _MOST_CELLS_PER_SITE * (model.sites - len(model.pinned)):
        return False
    if repels(model):
        return model.labels <= 32
    return pairwise.kind != QUADRATIC or reach(pairwise, model.labels) <= _WIDEST_BAND


def repels(model: Model) -> bool:
    return model.terms.pairwise.weight < 0 or bool(model.terms.graph.weights.min() < 0)


@dataclass
class GridNetwork(Network):
    edge_weights: F32 = field(kw_only=True)  # (node, direction, lane), at the edges' first sites

    def message_starts(self) -> np.ndarray:
        first, direction = np.divmod(self.model.edge_list().numbers, len(self.model.offsets))
        nodes = self.cells[first].astype(np.int64) // LANES
        return np.asarray((nodes * len(self.model.offsets) + direction) * self.model.labels)


def _unit_potential(model: Model) -> tuple[Pairwise, float, float]:
    """The shared potential brought to the range from 0 to 1, its lowest cost and its range."""
    pairwise, labels = model.terms.pairwise, model.labels
    low, spread = float(model.shared_costs.min()), float(np.ptp(model.shared_costs)) or 1.0
    tables = (pairwise.tables - low) / spread
    if pairwise.kind != TABLE and repels(model):
        table = tables[labels - 1 + np.subtract.outer(range(labels), range(labels))]
        return pairwise._replace(kind=TABLE, weight=1.0, tables=np.tile(table.reshape(-1), 2)), low, spread
    return pairwise._replace(weight=pairwise.weight / spread, tables=tables), low, spread


def _along_axes(shape: tuple[int, ...], terms: list[np.ndarray]) -> I32:
    """For each site, the sum over axes of that axis's term at the site's coordinate."""
    columns = np.ix_(*(term.astype(np.int32) for term in terms))
    return np.broadcast_to(sum(columns[1:], columns[0]), shape).reshape(-1)


def grid_network(model: Model, run: Run) -> GridNetwork:
    front, labels, directions, graph = _wavefront(model), model.labels, len(model.offsets), model.terms.graph
    nodes = front.nodes
    run.reserve(4 * LANES * nodes * ((1 + directions) * (labels + 4) + 2), "the messages")
    terms = [np.arange(size) * LANES * stride for size, stride in zip(model.shape, front.strides, strict=True)]
    terms[front.axis] += np.arange(model.shape[front.axis]) % LANES
    cells, sites = np.array(_along_axes(model.shape, terms)), np.full(LANES * nodes, -1, np.int32)
    sites[cells] = np.arange(model.sites, dtype=np.int32)

    pairwise, low, spread = _unit_potential(model)
    strongest = max(float(graph.weights.max()), -float(graph.weights.min())) or 1.0
    edge_weights = np.empty(LANES * nodes * directions, np.float32)
    load_weights(graph, sites, 1 / strongest, _LEAST_WEIGHT, edge_weights)
    by_edge = edge_weights.reshape(-1, LANES)
    edges = np.flatnonzero(np.einsum("ij->i", np.abs(by_edge)))
    first, direction = np.divmod(edges, directions)
    offsets = np.array(model.offsets)
    ends = np.stack([first, first + (offsets @ front.strides)[direction]], axis=1).astype(np.int32)
    links = Links(ends.reshape(-1), edges, offsets[direction, front.axis].astype(np.int32), edges * labels)
    timing = schedule(nodes, links.ends, 12 * labels * len(edges))
    plan, halves = plan_for(timing.order, np.arange(nodes + 1, dtype=np.int64) * labels, links, labels, math.inf)

    weights = aligned(LANES * len(halves), np.float32).reshape(-1, LANES)
    by_edge.take(edges[halves >> 1], axis=0, out=weights, mode="clip")
    for turn in (-1, 1):
        turned = np.flatnonzero((halves & 1 == 1) & (plan.turns == -turn))
        weights[turned] = np.roll(weights[turned], turn, axis=1)
    costs, messages = aligned(LANES * nodes * labels, np.float32), aligned(len(edge_weights) * labels, np.float32)
    state = Beliefs(costs, messages, weights.reshape(-1), aligned(LANES * nodes, np.float32))
    scale = 1 / max(strongest * spread, 1e-300)
    network = GridNetwork(model, plan, timing.groups, state, pairwise, sites, cells, scale, edge_weights=edge_weights)
    network.floor_error = _LEAST_WEIGHT * model.edge_count / scale
    if pairwise.kind == TABLE:
        every = model.edge_list().weights
        network.floor, network.negative = low * float(every.sum()), -float(every[every < 0].sum()) / strongest
        network.floor_error += 2.0**-46 * abs(low) * float(np.abs(every).sum())
    network.load_costs(run, _HIGHEST_COST)
    return network


def _coarsened(model: Model, run: Run) -> tuple[Model, I32]:
    """A grid of half the size along each axis, whose sites stand for blocks, and each site's block."""
    shape, graph = tuple(-(-size // 2) for size in model.shape), model.terms.graph
    terms = [np.arange(size) // 2 * math.prod(shape[axis + 1 :]) for axis, size in enumerate(model.shape)]
    blocks, slab = np.array(_along_axes(model.shape, terms)), 2 * math.prod(model.shape[1:])
    run.reserve(8 * math.prod(shape) * (model.labels + len(model.offsets)), "the coarse grids")

    def block_sums(rows: UnaryCosts) -> F64:
        sums = np.zeros(math.prod(shape) * rows.labels)

        def add(start: int, stop: int) -> None:
            sum_rows(rows, blocks, sums, np.empty(rows.labels + 16), start * slab, min(stop * slab, model.sites))

        run.in_parallel(add, shape[0], 1 + CHUNK_WORK // (2 * slab * (rows.labels + 8)))
        return sums

    # Half of a block's edges in any direction lead out of it.
    weights = graph.weights * 2 ** (len(shape) - 1)
    if graph.weights_per_site:
        weights = (
            block_sums(UnaryCosts(graph.weights.view(np.uint8), 0, NO_I64, len(model.offsets), False)).reshape(
                *shape, -1
            )
            / 2
        )
    topology = plain_grid(shape, model.offsets, None, weights)
    unary = UnaryCosts(block_sums(model.terms.unary).view(np.uint8), 0, NO_I64, model.labels, False)
    return Model(
        model.terms._replace(unary=unary, graph=topology.graph), shape, topology.edge_count, model.offsets
    ), blocks


def warm_network(model: Model, run: Run) -> GridNetwork:
    """Starts from the messages of a coarser grid, where evidence crosses wide regions in few iterations."""
    if model.sites < 4 * _COARSEST_SITES or min(model.shape) < 4 or repels(model):
        return grid_network(model, run)
    smaller, blocks = _coarsened(model, run)
    coarse = warm_network(smaller, run)
    for _ in range(_COARSE_ITERATIONS):
        coarse.sweep(run, forward=True)
        coarse.sweep(run, forward=False)
    messages, weights, parents = coarse.state.messages, coarse.edge_weights, coarse.cells.take(blocks)
    del coarse, smaller
    fine = grid_network(model, run)
    parents = np.append(parents, np.int32(-1)).take(fine.sites)

    def copy(start: int, stop: int) -> None:
        inherit(messages, weights, parents, fine.state.messages, fine.edge_weights, len(model.offsets), start, stop)

    run.in_parallel(copy, len(fine.plan.order), 1 + CHUNK_WORK // (4 * LANES * len(model.offsets) * model.labels))
    return fine
