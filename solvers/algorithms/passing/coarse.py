"""Starting a grid from the messages of coarser ones, where evidence crosses wide regions in few iterations."""

import math
from functools import partial

import numpy as np

from solvers.algorithms.passing.grid import GridNetwork, along_axes, grid_memory, grid_network, repels
from solvers.engine.run import Run
from solvers.kernels.passing.layout import Generation, inherit, sum_rows
from solvers.kernels.terms import UnaryCosts
from solvers.model.build.graphs import plain_grid
from solvers.model.model import NO_I64, Model
from solvers.runtime.jit import F64, I32
from solvers.runtime.lanes import LANES
from solvers.runtime.work import chunk_size

# A grid with fewer sites converges soon enough by itself.
_FEWEST_SITES = 6000
# At each coarse level. All levels together then cost about as much as three iterations on a picture itself.
_COARSE_ITERATIONS = 10


def _coarsens(model: Model) -> bool:
    return model.sites >= _FEWEST_SITES and min(model.shape) >= 4 and not repels(model)


def warm_memory(model: Model, narrow: bool) -> int:
    """The peak, when the finest grid is filled from the one before."""
    memory = grid_memory(model, narrow)
    return memory + (memory >> len(model.shape)) + 4 * model.sites if _coarsens(model) else memory


def _coarsened(model: Model, run: Run) -> tuple[Model, I32]:
    """A grid of half the size along each axis, whose sites stand for blocks, and each site's block or -1."""
    shape, graph = tuple(-(-size // 2) for size in model.shape), model.terms.graph
    count, slab = math.prod(shape), 2 * math.prod(model.shape[1:])
    run.reserve(8 * count * (model.labels + graph.weights_per_site + 1), "the coarse grids")
    blocks = along_axes([np.arange(size) // 2 * math.prod(shape[axis + 1 :]) for axis, size in enumerate(model.shape)])
    mask = None
    if model.mask is not None:
        mask = np.zeros(count, bool)
        mask[blocks[model.mask]] = True
        blocks[~model.mask] = -1

    def block_sums(rows: UnaryCosts) -> F64:
        sums = np.zeros(count * rows.labels)

        def add(start: int, stop: int) -> None:
            sum_rows(rows, blocks, sums, np.empty(rows.labels + 16), start * slab, min(stop * slab, model.sites))

        run.in_parallel(add, shape[0], chunk_size(slab * (rows.labels + 8)))
        return sums

    # Half of a block's edges in any direction lead out of it.
    if graph.weights_per_site:
        weights = block_sums(UnaryCosts(graph.weights.view(np.uint8), 0, NO_I64, len(model.offsets), False))
        weights = np.multiply(weights, 0.5, out=weights).reshape(*shape, -1)
    else:
        weights = graph.weights * 2 ** (len(shape) - 1)
    topology = plain_grid(shape, model.offsets, None if mask is None else mask.reshape(shape), weights)
    unary = UnaryCosts(block_sums(model.terms.unary).view(np.uint8), 0, NO_I64, model.labels, False)
    terms = model.terms._replace(unary=unary, graph=topology.graph)
    return Model(terms, shape, topology.edge_count, model.offsets, mask=mask), blocks


def _generation(network: GridNetwork) -> Generation:
    model, state = network.model, network.state
    return Generation(state.messages, state.weights, model.labels, len(model.offsets), network.narrow)


def warm_network(model: Model, run: Run, narrow: bool) -> GridNetwork:
    """Like `grid_network`, with messages to start from."""
    if not _coarsens(model):
        return grid_network(model, run, narrow)
    with run.memory.scope():
        smaller, blocks = _coarsened(model, run)
        network = warm_network(smaller, run, narrow)
        for _ in range(_COARSE_ITERATIONS):
            network.sweep(run, forward=True)
            network.sweep(run, forward=False)
        coarse, parents = _generation(network), np.append(network.cells, np.int32(-1)).take(blocks)
        del network, smaller, blocks
    with run.memory.holding(coarse.messages.nbytes + coarse.weights.nbytes + parents.nbytes, "the coarse grids"):
        fine = grid_network(model, run, narrow)
        copy = partial(inherit, coarse, _generation(fine), parents, fine.sites)
        run.in_parallel(copy, len(fine.plan.order), chunk_size(2 * LANES * len(model.offsets) * model.labels))
    return fine
