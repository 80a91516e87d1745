"""A flow network that can be changed and solved again, and the order in which its parts are solved."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.cuts.maxflow import Arcs, Preflow, Wave, advance_wave, spend_infinities, start_wave
from solvers.runtime.parallel import in_parallel
from solvers.runtime.work import chunk_size

# Bytes per node: its excess and height, and its place in the two lists of a `Wave`.
NODE_BYTES = 20
# Smaller tiles do not pay for the calls from Python and for the flow that crosses them, and larger ones leave cache.
_FEWEST_TILE_ARCS, _MOST_TILE_ARCS = 50_000, 800_000
# Within those limits there are this many, so that threads share them evenly although their work differs.
_USUAL_TILES = 4
# A tile is at least this many arcs deep, or most of its flow would want to leave it. A half has only one border, so
# half of that will do. Most volumes are too shallow for any other tiles.
_TILE_DEPTH = 16
# After this many rounds no search ends early, which brings back the time bound of plain push and relabel.
_FRUGAL_ROUNDS = 60
# The work of one round for each node that is awake, and for each of its arcs.
_NODE_WORK, _ARC_WORK = 20, 4


@dataclass(slots=True)
class FlowNetwork:
    """Arcs, and the flow in them so far. After a change to `flow.excess`, `maximise` goes on from that flow."""

    arcs: Arcs
    flow: Preflow
    margin: int  # idle nodes at each end
    reach: int  # how far apart the numbers of neighbouring nodes typically are
    work: int = 0  # done so far: see `solvers.runtime.work`

    @property
    def size(self) -> int:
        return len(self.flow.excess) - 2 * self.margin

    def maximise(self, run: Run) -> bool:
        """Leaves heights below `CUT_OFF` at just the nodes that reach a deficit. False if every cut is infinite."""
        if not spend_infinities(self.arcs, self.flow, self.flow.heights.view(np.uint32)):
            return False
        for borders in self._tilings():
            self.work += sum(in_parallel(partial(self._saturate, run, borders), len(borders) - 1))
        return True

    def _tilings(self) -> list[list[int]]:
        """The borders of each tiling's tiles. They do not depend on the number of threads, so neither does the flow.

        Most flow travels a short way. Tiles move that in parallel and in cache, which leaves few waves for the whole.
        The second tiling straddles the borders of the first, and halves take the long ways still on two threads.
        """
        size, arcs = self.size, len(self.flow.residual)
        depth, halves = size // max(1, self.reach), [0, size // 2, size]
        most = min(arcs // _FEWEST_TILE_ARCS, depth // _TILE_DEPTH)
        pairs = min(most, max(_USUAL_TILES, arcs // _MOST_TILE_ARCS)) // 2
        tiles = 2 * pairs
        if tiles < _USUAL_TILES:
            return [halves, [0, size]] if arcs >= 2 * _FEWEST_TILE_ARCS and depth >= _TILE_DEPTH else [[0, size]]
        marks = [size * mark // (2 * tiles) for mark in range(2 * tiles + 1)]
        first, straddling = marks[::2], [0, *marks[1::2], size]
        return [first, straddling, halves, [0, size]] if tiles > _USUAL_TILES else [first, straddling, [0, size]]

    def _saturate(self, run: Run, borders: list[int], tile: int) -> int:
        """Moves all the flow that can move within a tile, and returns the work done."""
        arcs, flow, size = self.arcs, self.flow, borders[tile + 1] - borders[tile]
        wave = Wave(self.margin + borders[tile], size, np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint32))
        visit_work = _NODE_WORK + _ARC_WORK * len(flow.residual) // (len(flow.excess) + 1)
        state = start_wave(arcs, flow, wave)
        while not state.is_over:
            run.check()
            state = advance_wave(arcs, flow, wave, state, _FRUGAL_ROUNDS, state.visits + chunk_size(visit_work))
        return 2 * size + state.visits * visit_work
