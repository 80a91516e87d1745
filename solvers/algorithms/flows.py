"""A flow network that can be changed and solved again, and the order in which its parts are solved."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.cuts.maxflow import Arcs, Preflow, Wave, discharge, measure_heights, spend_infinities, start_wave
from solvers.runtime.parallel import in_parallel

# Bytes per node: its excess and height, and its place in the three lists of a `Wave`.
NODE_BYTES = 24
# Smaller tiles do not pay for the calls from Python and for the flow that crosses them, and larger ones leave cache.
_FEWEST_TILE_ARCS, _MOST_TILE_ARCS = 80_000, 800_000
# A tile is at least this many arcs deep, or most of its flow would want to leave it.
_TILE_DEPTH = 20
# Halves have only one border, so they pay from this depth on. Most volumes are too shallow for any other tiles.
_HALF_DEPTH = 8
# With more arcs to a node, so much flow crosses that border that the whole does the halves' work again.
_HALF_DEGREE = 10
# After this many rounds every node is woken, which brings back the time bound of plain push and relabel.
_FRUGAL_ROUNDS = 40
# The work of one round for each node that is awake, and for each of its arcs.
_NODE_WORK, _ARC_WORK = 16, 3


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
        tile_arcs = min(max(arcs // 4, _FEWEST_TILE_ARCS), _MOST_TILE_ARCS)
        tiles = min(round(arcs / tile_arcs), size // max(1, _TILE_DEPTH * self.reach))
        halves = [0, size // 2, size]
        if tiles < 2:
            has_halves = 2 * _FEWEST_TILE_ARCS <= arcs <= _HALF_DEGREE * size and size >= 2 * _HALF_DEPTH * self.reach
            return [halves, [0, size]] if has_halves else [[0, size]]
        marks = [size * mark // (2 * tiles) for mark in range(2 * tiles + 1)]
        first, straddling = marks[::2], [0, *marks[1::2], size]
        return [first, straddling, halves, [0, size]] if tiles > 2 else [first, straddling, [0, size]]

    def _saturate(self, run: Run, borders: list[int], tile: int) -> int:
        """Moves all the flow that can move within a tile, and returns the work done."""
        arcs, flow, size = self.arcs, self.flow, borders[tile + 1] - borders[tile]
        awake, queue = np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint32)
        wave = Wave(self.margin + borders[tile], size, awake, queue, np.empty(size + 1, np.float32))
        count, visits = start_wave(arcs, flow, wave), 0
        for rounds in itertools.count():
            count, queued = measure_heights(arcs, flow, wave, count, rounds >= _FRUGAL_ROUNDS)
            visits += count
            if not queued:
                break
            run.check()
            count = discharge(arcs, flow, wave, count, queued)
            run.check()
        return 2 * size + visits * (_NODE_WORK + _ARC_WORK * len(flow.residual) // (len(flow.excess) + 1))
