"""The best way to mix two labelings, by a minimum cut."""

from functools import partial

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.maxflow import CUT_OFF, Arcs, Preflow, discharge, measure_heights, spend_infinities, start_search
from solvers.kernels.moves import Move, build_move
from solvers.model.model import NO_I32, NO_I64, Model, fact
from solvers.runtime.jit import I32
from solvers.runtime.parallel import in_parallel

# A tile's arcs: a tenth of all, within limits set by the cache. It is also this many times the reach of an arc.
_FEWEST_TILE_ARCS, _MOST_TILE_ARCS = 160_000, 400_000
_TILE_DEPTH = 12
_NO_U32 = np.empty(0, np.uint32)


def cut_memory(model: Model) -> int:
    return 56 * model.sites + 32 * (len(model.offsets) * model.sites or 2 * model.edge_count)


@fact
def _twins(model: Model) -> I32:
    graph = model.terms.graph
    if model.offsets:
        return NO_I32
    positions = np.empty_like(graph.halves)
    positions[graph.halves] = np.arange(len(graph.halves), dtype=np.int32)
    return (positions.take(graph.halves ^ 1) - graph.starts.take(graph.neighbours)).astype(np.int32)


@fact
def _reach(model: Model) -> int:
    """How far apart the numbers of neighbours are."""
    if model.offsets:
        return int(model.terms.graph.steps.max())
    return int(np.abs(model.ends[:, 0] - model.ends[:, 1]).mean()) if model.edge_count else 0


def _arcs(model: Model, sites: I32) -> Arcs:
    graph = model.terms.graph
    if len(graph.steps) and len(sites) == graph.sites:
        return Arcs(np.outer(graph.steps, (1, -1)).reshape(-1), _NO_U32, _NO_U32, _NO_U32)
    starts = np.zeros(len(sites) + 1, np.uint32)
    starts[1:] = 2 * len(graph.steps) if len(graph.steps) else graph.starts[sites + 1] - graph.starts[sites]
    np.cumsum(starts, out=starts)
    return Arcs(NO_I64, starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.uint32))


def _saturate(arcs: Arcs, whole: Preflow, run: Run, start: int, stop: int) -> None:
    """Moves all the flow that can move among a range of the nodes."""
    start, stop = max(0, start), min(stop, whole.size)
    open_nodes, queue = np.empty(stop - start + 1, np.uint32), np.empty(stop - start + 1, np.uint32)
    flow = whole._replace(start=whole.start + start, size=stop - start, open_nodes=open_nodes, queue=queue)
    count, queued = measure_heights(arcs, flow, start_search(flow))
    while queued:
        run.check()
        count = discharge(arcs, flow, count, queued)
        run.check()
        count, queued = measure_heights(arcs, flow, count)


def _maximise(model: Model, arcs: Arcs, flow: Preflow, run: Run) -> None:
    """Most flow travels a short way. Tiles move that in parallel and in cache, which leaves few waves for the whole."""
    share = np.clip(len(flow.residual) / 10, _FEWEST_TILE_ARCS, _MOST_TILE_ARCS) / (len(flow.residual) + 1)
    tiles = round(1 / max(share, _TILE_DEPTH * _reach(model) / model.sites))

    def saturate_tile(size: int, shift: int, index: int) -> None:
        _saturate(arcs, flow, run, index * size - shift, (index + 1) * size - shift)

    if tiles >= 2:
        # The second tiling straddles the borders of the first. Halves take the long ways, still on two threads.
        size = -(-flow.size // tiles)
        for width, shift in ((size, 0), (size, size // 2), (-(-flow.size // 2), 0)):
            in_parallel(partial(saturate_tile, width, shift), -(-(flow.size + shift) // width))
    _saturate(arcs, flow, run, 0, flow.size)


def best_mix(model: Model, run: Run, labeling: I32, proposal: I32) -> I32 | None:
    """The labeling of lowest energy in which each site has its label from one of the two. Overwrites `proposal`.

    Exact if the choice is submodular, and then `None` proves that every mix is forbidden. Otherwise it minimises an
    upper bound on the energy that is tight at `labeling`.
    """
    differs = proposal != labeling
    # A whole grid needs no list of arcs, which outweighs carrying some sites that have no choice.
    whole = bool(model.offsets) and np.count_nonzero(differs) > 0.6 * model.sites
    sites = np.arange(model.sites, dtype=np.int32) if whole else np.flatnonzero(differs).astype(np.int32)
    chosen, count, arcs = slice(None) if whole else sites, len(sites), _arcs(model, sites)
    margin = int(np.abs(arcs.steps).max(initial=0))
    total, nodes = count + 2 * margin, np.full(model.sites, -1, np.int32)
    nodes[chosen] = np.arange(margin, margin + count, dtype=np.int32)
    residual, heights = np.zeros(total * len(arcs.steps) or len(arcs.heads)), np.empty(total, np.int32)
    flow = Preflow(residual, np.zeros(total), heights, margin, count, _NO_U32, np.empty(total, np.uint32))
    move = Move(labeling, proposal, sites, nodes, margin, _twins(model))
    run.in_parallel(partial(build_move, model.terms, move, arcs, flow), count, 16384)
    if not spend_infinities(arcs, flow):
        return None
    _maximise(model, arcs, flow, run)
    takes = heights[margin : margin + count] < CUT_OFF
    proposal[chosen] = labeling[chosen] + takes * (proposal[chosen] - labeling[chosen])
    return proposal
