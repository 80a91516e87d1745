"""Join graphs of growing width, for as long as time and memory allow."""

import math
import time

import numpy as np

from solvers.algorithms.approximate.join_graph import JoinGraph
from solvers.algorithms.approximate.mini_buckets import mini_buckets
from solvers.algorithms.approximate.propagation import Propagation, WrittenTerms, message_work, propagation_memory
from solvers.engine.run import Run
from solvers.runtime.jit import F64
from solvers.runtime.work import SECOND

# log2 of the most entries in a table: at first, and what each round adds. Smaller tables would be no quicker, as their
# time goes on indexing. Three more bits take about five times the work, so all earlier rounds add only a quarter.
_FIRST_BITS, _MORE_BITS = 8, 3
# What one more bit multiplies the work by, about.
_GROWTH = 1.7
# Tables past this many bits fall out of every cache, and one message would keep the clock waiting too long.
_MOST_BITS = 23
# The iterations on one join graph. Beliefs that have not settled by then mostly swing for ever.
_ITERATIONS = 10
# They have settled once no belief changes by this many nats.
_SETTLED = 0.01
# More calms the swinging of dense and frustrated models, and slows all others down.
_DAMPING = 0.3
# Taking a table's memory and filling it, in iterations.
_SETTING_UP = 2


class Budget:
    """The work that may still be done: no more than was allotted, and no more than the clock leaves room for."""

    def __init__(self, run: Run, work: float = math.inf) -> None:
        self._run, self._allotted, self._started = run, work, time.perf_counter()
        self.spent = 0.0

    @property
    def left(self) -> float:
        # The pace so far takes in the machine, its load and the threads. It starts out as that of one core.
        pace = (self.spent + 0.05 * SECOND) / (time.perf_counter() - self._started + 0.05)
        return min(self._allotted - self.spent, self._run.seconds_left * pace)


class Widening:
    """Hands out join graphs, each wider than the last."""

    def __init__(self, terms: WrittenTerms) -> None:
        self._cliques, self._counts = terms.cliques, terms.counts
        self._bits, self._entries, self._work = float(_FIRST_BITS - _MORE_BITS), 0.0, 0.0  # of the last

    def wider(self, work: float, memory: float, run: Run) -> JoinGraph | None:
        """The next one, if propagating on it fits in this work and these bytes. The first need only fit in memory."""
        # Making a graph takes time too, so one that can hardly fit is not made.
        affordable = math.log(max(work, 1.0) / self._work, _GROWTH) if self._work else math.inf
        bits = self._bits + min(_MORE_BITS, affordable)
        while self._bits + 1 <= bits <= _MOST_BITS:
            join = mini_buckets(self._cliques, self._counts, bits, run)
            sizes = join.sizes(self._counts)
            if propagation_memory(sizes) > memory or (self._work and settling_work(join, sizes) > 1.5 * work):
                bits -= 1
            elif sizes.sum() < _GROWTH * self._entries and join.splits:
                # With many labels, a few more bits may not make room for another site.
                self._bits, bits = bits, bits + _MORE_BITS
            else:
                self._bits = bits if join.splits else _MOST_BITS
                self._entries, self._work = sizes.sum(), settling_work(join, sizes)
                return join
        return None


def settling_work(join: JoinGraph, sizes: F64) -> float:
    return float(np.sum(message_work(join, sizes))) * (_SETTING_UP + (_ITERATIONS if join.splits else 1))


def settle(propagation: Propagation, run: Run) -> bool:
    """Returns whether the beliefs have come to rest."""
    propagation.iterate(run, 0.0)
    if not propagation.join.splits:
        return True
    return any(propagation.iterate(run, _DAMPING) <= _SETTLED for _ in range(_ITERATIONS - 1))
