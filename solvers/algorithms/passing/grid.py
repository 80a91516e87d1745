"""A grid laid out so that 16 independent sites fill the lanes of a vector.

Slice r along one of the grid's axes runs in lane r mod 16, delayed by r times a sixteenth of a slice. Each node is
then a piece of a wavefront: its sites' earlier neighbours are all in earlier nodes, in the same lane or the next, and
sweeping the nodes in order equals sweeping the sites row by row. Any connectivity, in two or three axes, is just a list
of steps between nodes.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.algorithms.passing.network import Network, roundings
from solvers.algorithms.passing.plan import plan_for, schedule
from solvers.algorithms.passing.sweeper import aligned
from solvers.algorithms.passing.units import (
    HIGHEST_COST,
    HIGHEST_WEIGHT,
    LEAST_WEIGHT,
    edge_range,
    fits_float32,
    message_ceiling,
    scaling,
)
from solvers.engine.run import Run
from solvers.kernels.convolve import reach
from solvers.kernels.passing.layout import Links, invert, load_weights
from solvers.kernels.passing.trws import Beliefs
from solvers.kernels.terms import LINEAR, QUADRATIC, TABLE, Pairwise
from solvers.model.model import Model, fact
from solvers.runtime.jit import I32, I64
from solvers.runtime.lanes import LANES
from solvers.runtime.work import chunk_size

# With more cells than this per site, or a wider band of differences, another layout is faster.
_MOST_CELLS_PER_SITE = 5
_WIDEST_BAND = 160
# A named potential that repels is read as a table, which takes longer than float64's messages with more labels.
_MOST_REPELLING_LABELS = 32
# Slices along the first axis lie together in memory, which is worth this share more nodes.
_FIRST_AXIS_BONUS = 0.1


class _Wavefront(NamedTuple):
    axis: int
    strides: list[int]  # how many nodes further on a step along each axis leads
    nodes: int


def _wavefront_along(model: Model, axis: int) -> _Wavefront:
    shape = model.shape
    across = [*shape[:axis], 1, *shape[axis + 1 :]]
    strides = [math.prod(across[along + 1 :]) for along in range(len(shape))]
    strides[axis] = 0
    sideways = max(abs(np.dot(offset, strides)) for offset in model.offsets if offset[axis])
    strides[axis] = max(-(-math.prod(across) // LANES), int(sideways) + 1)
    return _Wavefront(axis, strides, (shape[axis] - 1) * strides[axis] + math.prod(across))


@fact
def _wavefront(model: Model) -> _Wavefront:
    first, longest = _wavefront_along(model, 0), _wavefront_along(model, int(np.argmax(model.shape)))
    return first if first.nodes <= (1 + _FIRST_AXIS_BONUS) * longest.nodes else longest


def repels(model: Model) -> bool:
    return edge_range(model).repels


def suits_lanes(model: Model) -> bool:
    pairwise = model.terms.pairwise
    if len(model.offsets) < 2 or not fits_float32(model):
        return False
    inside = model.sites if model.mask is None else np.count_nonzero(model.mask)
    if LANES * _wavefront(model).nodes > _MOST_CELLS_PER_SITE * inside:
        return False
    if repels(model):
        return model.labels <= _MOST_REPELLING_LABELS
    return pairwise.kind != QUADRATIC or reach(pairwise, model.labels) <= _WIDEST_BAND


def grid_memory(model: Model, narrow: bool = False) -> int:
    # For each cell: its costs, label and site; and for each direction a message, a weight and a share of the plan.
    per_direction = (2 if narrow else 4) * model.labels + 4 + 6
    per_cell = 4 * model.labels + 10 + len(model.offsets) * per_direction
    return LANES * _wavefront(model).nodes * per_cell + 4 * model.sites


@dataclass(kw_only=True)
class GridNetwork(Network):
    """The edges of node n in direction d are number `n · directions + d`, whether or not there are any."""

    def message_starts(self) -> I64:
        first, direction = np.divmod(self.model.edge_list().numbers, len(self.model.offsets))
        nodes = self.cells[first].astype(np.int64) // LANES
        return np.asarray((nodes * len(self.model.offsets) + direction) * self.model.labels)


def along_axes(terms: list[np.ndarray]) -> I32:
    """For each site of a grid, the sum over axes of that axis's term at the site's coordinate."""
    columns = np.ix_(*(term.astype(np.int32) for term in terms))
    return np.asarray(sum(columns[1:], columns[0])).reshape(-1)


def _edge_work(pairwise: Pairwise, labels: int) -> float:
    """Of the messages along the edges between two nodes."""
    if pairwise.kind == TABLE:
        return 50 + labels * (5 + labels / 2)
    band = reach(pairwise, labels) if pairwise.kind == QUADRATIC else 0
    return 50 + labels * (5 + band + 2 * (pairwise.kind == LINEAR))


def grid_network(model: Model, run: Run, narrow: bool = False) -> GridNetwork:
    """Reserves `grid_memory`. `narrow` is for a model that `fits_shorts`."""
    run.reserve(grid_memory(model, narrow), "the messages")
    front, labels, directions, scaled = _wavefront(model), model.labels, len(model.offsets), scaling(model, narrow)
    nodes = front.nodes
    terms = [np.arange(size) * LANES * stride for size, stride in zip(model.shape, front.strides, strict=True)]
    terms[front.axis] += np.arange(model.shape[front.axis]) % LANES
    cells, sites = along_axes(terms), np.full(LANES * nodes, -1, np.int32)
    run.in_parallel(partial(invert, cells, sites), model.sites, chunk_size(4))

    weights, used = aligned(LANES * nodes * directions, np.float32), np.zeros(nodes * directions, np.uint8)
    load = partial(load_weights, model.terms.graph, sites, scaled.weights, LEAST_WEIGHT, HIGHEST_WEIGHT, weights, used)
    run.in_parallel(load, nodes, chunk_size(4 * LANES * directions))
    edges, offsets = np.flatnonzero(used), np.array(model.offsets)
    first, direction = np.divmod(edges, directions)
    ends = np.stack([first, first + (offsets @ front.strides)[direction]], axis=1).astype(np.int32)
    links = Links(ends.reshape(-1), edges, offsets[direction, front.axis].astype(np.int32), edges * labels)
    work = len(edges) * _edge_work(scaled.pairwise, labels)
    timing = schedule(nodes, links.ends, work)
    ceiling = HIGHEST_COST if narrow else min(HIGHEST_COST, message_ceiling(model) * scaled.costs)
    rows = np.arange(nodes + 1, dtype=np.int64) * labels
    plan = plan_for(timing.order, rows, links, labels, ceiling)._replace(narrow=narrow)
    del links, ends, first, direction, edges

    costs = aligned(LANES * nodes * labels, np.float32)
    messages = aligned(len(weights) * labels // (2 if narrow else 1), np.float32)
    network = GridNetwork(
        model=model,
        groups=timing.groups,
        sites=sites,
        cells=cells,
        work=work + 20 * nodes,
        rounding=roundings(plan, scaled.pairwise) * 2.0**-24,
        width=LANES,
        narrow=narrow,
        scale=scaled.costs,
        floor=scaled.floor,
        floor_error=scaled.floor_error,
        negative=scaled.negative,
        plan=plan,
        state=Beliefs(costs, messages, weights, aligned(LANES * nodes, np.float32)),
        pairwise=scaled.pairwise,
    )
    network.load_costs(run, HIGHEST_COST)
    return network
