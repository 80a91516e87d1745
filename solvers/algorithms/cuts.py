"""The best way to mix two labelings, by a minimum cut."""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.algorithms.flows import NODE_BYTES, FlowNetwork
from solvers.algorithms.gathering import typical_reach
from solvers.engine.run import Run
from solvers.kernels.cuts.maxflow import Arcs, Preflow
from solvers.kernels.cuts.move_network import (
    Move,
    build_move,
    build_potts_move,
    keep_takers,
    list_arcs,
    pair_halves,
    place_halves,
    save_tilts,
)
from solvers.model.model import NO_I32, NO_I64, Array, Model, fact
from solvers.model.traits import grouped, is_potts
from solvers.runtime.jit import F32, F64, I32
from solvers.runtime.parallel import in_chunks
from solvers.runtime.work import chunk_size

_NO_U32 = np.empty(0, np.uint32)
_CACHE_LINE = 64
# The work of building one arc.
_ARC_WORK = 4
# A pass over a small model is split into this many chunks, unless they would not be worth waking a thread for.
_FEWEST_CHUNKS, _LEAST_CHUNK_WORK = 4, 150_000


class KeptFlow(NamedTuple):
    """The flow of an earlier cut, for a similar one to start from: see `solvers.kernels.cuts.move_network`."""

    tilts: F32  # by edge number
    widest: float  # an edge with more room than this starts without flow


NO_KEPT_FLOW = KeptFlow(np.empty(0, np.float32), 0.0)


def edge_numbers(model: Model) -> int:
    """How many numbers kernels have for edges. On a grid some are unused."""
    return len(model.offsets) * model.sites or model.edge_count


def shared_chunk(count: int, work_each: int) -> int:
    """Like `chunk_size`, but threads share even a short pass. Expansion makes several of those for every move."""
    return min(chunk_size(work_each), 1 + max(count // _FEWEST_CHUNKS, _LEAST_CHUNK_WORK // work_each))


def cut_memory(model: Model) -> int:
    """The peak of `best_mix`, with its proposal.

    Each edge has two arcs with 8 bytes of room. A network with listed arcs takes twice as much for each, but has at
    most half of them. An edge list also keeps where each arc's sister is, and a grid has idle nodes at both ends.
    """
    arcs = 2 * edge_numbers(model)
    if model.offsets:
        return (NODE_BYTES + 5) * model.sites + 8 * arcs + 2 * typical_reach(model) * (12 + 8 * arcs // model.sites)
    return (NODE_BYTES + 17) * model.sites + 12 * arcs


@fact
def _twins(model: Model) -> I32:
    """For an edge list, by position in `Graph.halves`: the position of the same edge at its other end."""
    halves = model.terms.graph.halves
    positions, twins = np.empty_like(halves), np.empty_like(halves)
    in_chunks(partial(place_halves, halves, positions), len(halves), chunk_size(_ARC_WORK))
    in_chunks(partial(pair_halves, positions, twins), model.edge_count, chunk_size(2 * _ARC_WORK))
    return twins


def _aligned(count: int) -> F64:
    """Room for arcs, placed so that the eight of a node share one cache line."""
    spare = np.empty(count + _CACHE_LINE // 8)
    start = -spare.ctypes.data % _CACHE_LINE // 8
    return spare[start : start + count]


def _all_arcs(model: Model, move: Move) -> tuple[Move, Arcs]:
    graph = model.terms.graph
    if model.offsets:
        steps = np.outer(graph.steps, (1, -1)).reshape(-1)
        return move._replace(margin=typical_reach(model)), Arcs(steps, _NO_U32, _NO_U32, _NO_U32)
    return move, Arcs(
        NO_I64, graph.starts.astype(np.uint32), graph.neighbours.view(np.uint32), _twins(model).view(np.uint32)
    )


def _slot_counts(model: Model, sites: I32) -> Array:
    graph = model.terms.graph
    if model.offsets:
        return np.full(len(sites), 2 * len(graph.steps), np.uint32)
    return np.asarray(graph.starts[sites + 1] - graph.starts[sites], np.uint32)


def _listed_arcs(model: Model, run: Run, move: Move, sites: I32, counts: Array) -> tuple[Move, Arcs]:
    """`counts` is how many arcs each node has. Those that stand for no edge are left for the caller to fill in."""
    starts, nodes = np.zeros(len(counts) + 1, np.uint32), np.empty(model.sites, np.int32)
    np.cumsum(counts, out=starts[1:])
    nodes[sites] = np.arange(len(sites), dtype=np.int32)
    move = move._replace(sites=sites, nodes=nodes)
    arcs = Arcs(NO_I64, starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.uint32))
    run.in_parallel(
        partial(list_arcs, model.terms, move, arcs), len(sites), shared_chunk(len(sites), _site_work(model))
    )
    return move, arcs


def _site_work(model: Model) -> int:
    return _ARC_WORK * (1 + 2 * edge_numbers(model) // model.sites)


class Cut:
    """The flow network of the choice, at each site, between its label and a proposed one.

    From node `network.margin` on, `count` nodes stand for the sites in `move.sites`, or for all if that is empty.
    """

    def __init__(self, model: Model, run: Run, labeling: I32, proposal: I32, kept: KeptFlow = NO_KEPT_FLOW) -> None:
        move = Move(labeling, proposal, NO_I32, NO_I32, 0)
        self.move, arcs, self.count = self._lay_out(model, run, move)
        self.terms, self._chunk = model.terms, shared_chunk(self.count, _site_work(model))
        margin, width = self.move.margin, len(arcs.steps)
        nodes = self.count + 2 * margin if width else len(arcs.starts) - 1
        flow = Preflow(_aligned(nodes * width or len(arcs.heads)), np.empty(nodes), np.empty(nodes, np.int32))
        for first in (0, nodes - margin):
            flow.excess[first : first + margin] = flow.residual[first * width : (first + margin) * width] = 0
        build = build_potts_move if is_potts(model) else build_move
        run.in_parallel(partial(build, self.terms, self.move, arcs, flow, *kept), self.count, self._chunk)
        work = 2 * model.sites + _site_work(model) * self.count
        self.network = FlowNetwork(arcs, flow, margin, typical_reach(model) * self.count // model.sites, work)

    def _lay_out(self, model: Model, run: Run, move: Move) -> tuple[Move, Arcs, int]:
        """Just the sites that have a choice, unless they have over half of all arcs: the whole graph needs no list."""
        differs = move.proposal != move.labeling
        if 2 * np.count_nonzero(differs) <= model.sites:
            sites = np.flatnonzero(differs).astype(np.int32)
            counts = _slot_counts(model, sites)
            if counts.sum() <= edge_numbers(model):
                return *_listed_arcs(model, run, move, sites, counts), len(sites)
        return *_all_arcs(model, move), model.sites

    def solve(self, run: Run) -> I32 | None:
        """The best mix, in the proposal's array, or `None` if every mix is forbidden."""
        if not self.network.maximise(run):
            return None
        keep_takers(self.move, self.network.flow, 0, self.count)
        return self.move.proposal

    def save(self, run: Run, kept: KeptFlow) -> None:
        network = self.network
        task = partial(save_tilts, self.terms, self.move, network.arcs, network.flow, kept.tilts)
        run.in_parallel(task, self.count, self._chunk)


class SavingCut(Cut):
    """A cut in which a label saves a cost if all of its sites move (Delong, Osokin, Isack and Boykov 2012).

    Each such label has one more node, its hub, with the saving as its deficit. An infinite arc leads to it from each of
    the label's sites, so the hub can move only if they all do.
    """

    def __init__(self, model: Model, run: Run, labeling: I32, proposal: I32, kept: KeptFlow, savings: F64) -> None:
        """`savings` (labels,) are finite, and 0 for a label unless all of its sites have a choice."""
        self._savings = savings
        super().__init__(model, run, labeling, proposal, kept)
        arcs, flow = self.network.arcs, self.network.flow
        from_hubs = slice(arcs.starts[self.count], None)
        flow.residual[from_hubs], flow.residual[arcs.sisters[from_hubs]] = 0, np.inf
        flow.excess[self.count :] = -savings[savings > 0]

    @staticmethod
    def memory(model: Model) -> int:
        """In place of `cut_memory`: every arc may be listed, and each site has two more."""
        return (NODE_BYTES + 84) * model.sites + (32 if model.offsets else 40) * edge_numbers(model)

    def _lay_out(self, model: Model, run: Run, move: Move) -> tuple[Move, Arcs, int]:
        sites = np.flatnonzero(move.proposal != move.labeling).astype(np.int32)
        held, has_hub = move.labeling[sites], self._savings > 0
        tied = has_hub[held]
        label_starts, order = grouped(held, model.labels)
        hub_counts = np.diff(label_starts)[has_hub].astype(np.uint32)
        counts = np.concatenate([_slot_counts(model, sites) + tied, hub_counts])
        move, arcs = _listed_arcs(model, run, move, sites, counts)
        # The arc to its hub is a site's last.
        members, first = order[tied[order]], arcs.starts[len(sites)]
        to_hubs = arcs.starts[members + 1] - 1
        arcs.heads[first:], arcs.sisters[first:] = members, to_hubs
        arcs.heads[to_hubs] = np.repeat(np.arange(len(sites), len(counts), dtype=np.uint32), hub_counts)
        arcs.sisters[to_hubs] = np.arange(first, len(arcs.heads), dtype=np.uint32)
        return move, arcs, len(sites)


def best_mix(model: Model, run: Run, labeling: I32, proposal: I32) -> I32 | None:
    """The labeling of lowest energy in which each site has its label from one of the two. Overwrites `proposal`.

    Exact if the choice is submodular, and then `None` proves that every mix is forbidden. Otherwise it minimises an
    upper bound on the energy that is tight at `labeling`.
    """
    return Cut(model, run, labeling, proposal).solve(run)
