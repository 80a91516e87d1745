"""The best way to mix two labelings, by a minimum cut."""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.algorithms.flows import NODE_BYTES, FlowNetwork
from solvers.engine.run import Run
from solvers.engine.work import chunk_size
from solvers.kernels.maxflow import Arcs, Preflow
from solvers.kernels.move_network import Move, build_move, keep_takers, list_arcs, save_tilts
from solvers.model.model import NO_I32, NO_I64, Model, fact
from solvers.runtime.jit import F32, F64, I32

_NO_U32 = np.empty(0, np.uint32)
_CACHE_LINE = 64
# The work of building one arc.
_ARC_WORK = 4


class KeptFlow(NamedTuple):
    """The flow of an earlier cut, for a similar one to start from: see `solvers.kernels.move_network`."""

    tilts: F32  # by edge number
    widest: float  # an edge with more room than this starts without flow


NO_KEPT_FLOW = KeptFlow(np.empty(0, np.float32), 0.0)


def edge_numbers(model: Model) -> int:
    """How many numbers kernels have for edges. On a grid some are unused."""
    return len(model.offsets) * model.sites or model.edge_count


def cut_memory(model: Model) -> int:
    """The peak of `best_mix`, with its proposal.

    Each edge has two arcs with 8 bytes of room. A network with listed arcs takes twice as much for each, but has at
    most half of them. An edge list also keeps where each arc's sister is.
    """
    arcs = 2 * edge_numbers(model)
    if model.offsets:
        return (NODE_BYTES + 5) * model.sites + 8 * arcs + 2 * _reach(model) * (12 + 8 * arcs // model.sites)
    return (NODE_BYTES + 17) * model.sites + 12 * arcs


@fact
def _twins(model: Model) -> I32:
    if model.offsets:
        return NO_I32
    halves = model.terms.graph.halves
    positions = np.empty_like(halves)
    positions[halves] = np.arange(len(halves), dtype=np.int32)
    twins: I32 = positions[halves ^ 1]
    return twins


@fact
def _reach(model: Model) -> int:
    """How far apart the numbers of neighbours are."""
    if model.offsets:
        return int(np.abs(model.terms.graph.steps).max())
    sample = model.ends[:: 1 + model.edge_count // 4096]
    return int(np.abs(sample[:, 0] - sample[:, 1]).mean()) if model.edge_count else 0


def _aligned(count: int) -> F64:
    """Room for arcs, placed so that the eight of a node share one cache line."""
    spare = np.empty(count + _CACHE_LINE // 8)
    start = -spare.ctypes.data % _CACHE_LINE // 8
    return spare[start : start + count]


class Cut:
    """The flow network of the choice, at each site, between its label and a proposed one.

    `network.size` nodes stand for the sites in `move.sites`, or for all sites if that is empty. The first of them is
    node `network.margin`.
    """

    def __init__(self, model: Model, run: Run, labeling: I32, proposal: I32, kept: KeptFlow = NO_KEPT_FLOW) -> None:
        self.terms, self.move = model.terms, Move(labeling, proposal, NO_I32, NO_I32, 0, _twins(model))
        slots = 2 * edge_numbers(model) // model.sites + 1
        self._chunk = chunk_size(_ARC_WORK * slots)
        arcs, count = self._listed_arcs(model, run) or self._all_arcs(model)
        margin, width = self.move.margin, len(arcs.steps)
        nodes = count + 2 * margin
        flow = Preflow(_aligned(nodes * width or len(arcs.heads)), np.empty(nodes), np.empty(nodes, np.int32))
        for first in (0, margin + count):
            flow.excess[first : first + margin] = flow.residual[first * width : (first + margin) * width] = 0
        run.in_parallel(partial(build_move, self.terms, self.move, arcs, flow, *kept), count, self._chunk)
        work = 2 * model.sites + _ARC_WORK * slots * count
        self.network = FlowNetwork(arcs, flow, margin, _reach(model) * count // model.sites, work)

    def _all_arcs(self, model: Model) -> tuple[Arcs, int]:
        graph = model.terms.graph
        if model.offsets:
            self.move = self.move._replace(margin=_reach(model))
            return Arcs(np.outer(graph.steps, (1, -1)).reshape(-1), _NO_U32, _NO_U32, _NO_U32), model.sites
        heads, sisters = graph.neighbours.view(np.uint32), self.move.twins.view(np.uint32)
        return Arcs(NO_I64, graph.starts.astype(np.uint32), heads, sisters), model.sites

    def _listed_arcs(self, model: Model, run: Run) -> tuple[Arcs, int] | None:
        """Just the sites that have a choice, unless they have over half of all arcs: the whole graph needs no list."""
        graph, differs = model.terms.graph, self.move.proposal != self.move.labeling
        if 2 * np.count_nonzero(differs) > model.sites:
            return None
        sites = np.flatnonzero(differs).astype(np.int32)
        starts = np.zeros(len(sites) + 1, np.uint32)
        starts[1:] = 2 * len(graph.steps) if model.offsets else graph.starts[sites + 1] - graph.starts[sites]
        np.cumsum(starts, out=starts)
        if starts[-1] > edge_numbers(model):
            return None
        nodes = np.empty(model.sites, np.int32)
        nodes[sites] = np.arange(len(sites), dtype=np.int32)
        self.move = self.move._replace(sites=sites, nodes=nodes)
        arcs = Arcs(NO_I64, starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.uint32))
        run.in_parallel(partial(list_arcs, self.terms, self.move, arcs), len(sites), self._chunk)
        return arcs, len(sites)

    def solve(self, run: Run) -> I32 | None:
        """The best mix, in the proposal's array, or `None` if every mix is forbidden."""
        if not self.network.maximise(run):
            return None
        keep_takers(self.move, self.network.flow, 0, self.network.size)
        return self.move.proposal

    def save(self, run: Run, kept: KeptFlow) -> None:
        network = self.network
        task = partial(save_tilts, self.terms, self.move, network.arcs, network.flow, kept.tilts)
        run.in_parallel(task, network.size, self._chunk)


def best_mix(model: Model, run: Run, labeling: I32, proposal: I32) -> I32 | None:
    """The labeling of lowest energy in which each site has its label from one of the two. Overwrites `proposal`.

    Exact if the choice is submodular, and then `None` proves that every mix is forbidden. Otherwise it minimises an
    upper bound on the energy that is tight at `labeling`.
    """
    return Cut(model, run, labeling, proposal).solve(run)
