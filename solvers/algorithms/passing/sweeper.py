"""What every layout of TRW-S shares: passes in parallel parts, and the lower bound that a pass proves.

**The floor.** A layout takes each site's lowest cost off its costs, and perhaps the potential's lowest entry off every
edge. `floor` is the sum of what it took. It multiplies the rest by `scale` and lowers whatever is too high to store.
So for every labeling, energy ≥ floor + scaled energy / scale.

**The bound.** When a pass reaches site i, its belief b is its costs plus all the messages that it receives. It cuts b
into n equal shares, gives one to each edge ahead of it, and keeps the k that are left. Along an edge to j, it replaces
the old message to i by a new one to j. Each message is added once and taken away once, so whatever their values,

    scaled energy = Σ over sites (k / n) · b(x_i)  +  Σ over edges [b(x_i) / n - old(x_i) + θ(x_i, x_j) - new(x_j)].

The sum of each term's minimum is therefore a bound. Let out(x_j) be the minimum over x_i of all but `new` in an edge's
term, and `low` the minimum of `out`. Any `new` that is at most out - low leaves the term at least `low`, which is why a
message may be capped or rounded down.

**The slack.** The kernel computes `low` with rounding. Costs and messages are not negative, so each sum's error is at
most its length in roundings times its size. The only sums that matter are those that can be a minimum, and for them
b / n ≤ |low| + new + old + |θ's lowest entry|. A pass reports Σ(|low| + the highest new entry) as its magnitude, and
the old messages are the new ones of the pass before. Adding the two, with the old messages and the negative entries
counted twice as they appear on both sides, gives what is exposed to rounding. `slack` is that, times the roundings in
the longest chain of operations, plus the error in `floor`. The reported bound has had it taken off.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from solvers.algorithms.passing.units import edge_range
from solvers.engine.run import Run
from solvers.kernels.passing.layout import gather_rows, load_costs, read_labeling
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.parallel import in_chunks, in_parallel
from solvers.runtime.shorts import LARGEST_SHORT
from solvers.runtime.work import chunk_size

Value = TypeVar("Value")


def aligned(size: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 64 // np.dtype(dtype).itemsize, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + size]


@dataclass(kw_only=True)
class Sweeper:
    """A model's costs and messages, laid out in nodes of `width` sites. A cell is `node · width + lane`.

    It holds nothing of a run, so it can be kept and swept again later.
    """

    model: Model
    groups: I64  # see `Schedule`
    sites: I32  # by cell, -1 where it is empty
    cells: I32  # by site
    work: float  # of one pass
    rounding: float  # the relative error of the longest chain of operations that leads to a message
    width: int = 1
    narrow: bool = False  # messages are 16-bit fractions of their edge's highest cost
    scale: float = 1.0
    floor: float = 0.0
    floor_error: float = 0.0
    negative: float = 0.0  # the magnitudes of the edges' lowest costs, scaled
    last_magnitude: float = 0.0
    slack: float = 0.0  # what the last bound gave up to cover rounding

    def arrays(self) -> tuple[Array, Array, Array]:
        """The costs, the messages, and the labels by cell."""
        raise NotImplementedError

    def order(self) -> I32:
        """The nodes, in the order of a forward pass."""
        raise NotImplementedError

    def cost_starts(self) -> I64:
        """(nodes + 1,): where each node's costs start, counted in entries of `width` lanes."""
        raise NotImplementedError

    def message_starts(self) -> I64:
        """The same for the message of each edge of `model.edge_list()`."""
        raise NotImplementedError

    def send(self, forward: bool, decode: bool, kept: Array, start: int, stop: int) -> tuple[float, float]:
        """The kernel's pass over a range of the order: see `solvers.kernels.passing.trws.sweep`."""
        raise NotImplementedError

    def polish_range(self, start: int, stop: int) -> None:
        raise NotImplementedError

    def load_costs(self, run: Run, most: float) -> None:
        """Fills in the scaled costs, none above `most`, and adds to the floor what it takes off them."""
        model, rows, costs = self.model, self.cost_starts(), self.arrays()[0]

        def load(start: int, stop: int) -> tuple[float, float]:
            return load_costs(
                model.terms.unary, self.sites, rows, self.scale, most, costs, model.scratch(), start, stop
            )

        parts = run.in_parallel(load, len(rows) - 1, chunk_size(2 * self.width * (model.labels + 8)))
        self.floor += math.fsum(floor for floor, _ in parts)
        self.floor_error += 2.0**-51 * sum(magnitude for _, magnitude in parts)

    def each_node(self, run: Run, forward: bool, task: Callable[[int, int], Value], work: float) -> list[Value]:
        """Runs `task` over ranges of the order, so that neighbours keep their order or its reverse.

        `work` is what all of them cost.
        """
        bounds = self.groups.tolist()
        size = 4 * chunk_size(work / bounds[-1]) - 3

        def group(index: int) -> list[Value]:
            starts, results = range(bounds[index], bounds[index + 1], size), []
            for start in starts if forward else reversed(starts):
                run.check()
                results.append(task(start, min(start + size, bounds[index + 1])))
            return results

        parts = len(bounds) - 2
        before = [] if forward else group(parts)
        inside = [result for results in in_parallel(group, parts) for result in results]
        return inside + (group(parts) if forward else before)

    def sweep(self, run: Run, forward: bool, decode: bool = False, kept: Array | None = None) -> float:
        """One pass. Returns a lower bound on the model as it was sent, if a pass came before this one.

        With `decode`, it also chooses a labeling.
        """
        send = partial(self.send, forward, decode, self.arrays()[0][:0] if kept is None else kept)
        parts = self.each_node(run, forward, send, self.work)
        bound, magnitude = math.fsum(part for part, _ in parts), sum(size for _, size in parts)
        if bound == math.inf or self.floor == math.inf:
            return math.inf
        exposed = magnitude + 2 * self.last_magnitude + 2 * self.negative
        self.last_magnitude = magnitude
        self.slack = self.rounding * exposed / self.scale + self.floor_error
        return math.nextafter(self.floor + (bound / self.scale - self.slack), -math.inf)

    def polish(self, run: Run) -> None:
        """One iteration of ICM on the decoded labeling, many times quicker here than on the model itself."""
        self.each_node(run, True, self.polish_range, self.work / 2)

    @property
    def resolution(self) -> float:
        """About how much of the gap may be due to the number formats, which float64 would win back."""
        edges = edge_range(self.model)
        step = edges.strong * edges.spread / LARGEST_SHORT if self.narrow else 0.0
        return self.slack + step * self.model.edge_count

    def labeling(self) -> I32:
        """What the last pass that decoded has chosen."""
        labeling = np.empty(self.model.sites, np.int32)
        in_chunks(partial(read_labeling, self.arrays()[2], self.cells, labeling), len(labeling), chunk_size(4))
        return labeling

    def beliefs(self, run: Run) -> F64:
        """Each site's costs plus all the messages that it receives, flat like the model's costs and in its units."""
        model, costs = self.model, self.arrays()[0]
        kept, beliefs = aligned(len(costs), costs.dtype), np.empty(model.entries)
        self.sweep(run, forward=True)
        self.sweep(run, forward=False, kept=kept)
        starts = self.width * self.cost_starts()[self.cells // self.width] + self.cells % self.width
        gather_rows(kept, starts, self.width, 1 / self.scale, beliefs, model.label_starts, model.label_counts)
        if model.mask is not None:
            beliefs[np.isinf(model.costs)] = np.inf
        return beliefs

    def earlier_ends(self) -> Array:
        """For each edge, which of its ends (0 or 1) comes first. A backward pass leaves its message there."""
        ranks = np.argsort(self.order())[self.cells[self.model.edge_list().ends] // self.width]
        return np.asarray(ranks[:, 1] < ranks[:, 0], np.int64)

    def copy_messages(self, receivers: Array, out: F64, out_starts: I64) -> None:
        """Copies each edge's message, which is now meant for the site in `receivers`, in the model's units."""
        model, messages = self.model, self.arrays()[1]
        starts = self.width * self.message_starts() + self.cells[receivers] % self.width
        if not self.narrow:
            gather_rows(messages, starts, self.width, 1 / self.scale, out, out_starts, model.label_counts[receivers])
            return
        steps = model.edge_list().weights * (edge_range(model).spread / LARGEST_SHORT)
        for label in range(model.labels):
            out[out_starts + label] = messages.view(np.uint16)[starts + self.width * label] * steps
