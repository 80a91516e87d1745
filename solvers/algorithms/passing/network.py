"""A model laid out for message passing, and the sweeps over it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from solvers.algorithms.passing.plan import Schedule, plan_for, schedule
from solvers.engine.run import Run
from solvers.kernels.convolve import reach
from solvers.kernels.layout import Links, breadth_first, gather_rows, load_costs, read_labeling
from solvers.kernels.terms import LINEAR, QUADRATIC, TABLE, Pairwise
from solvers.kernels.trws import SCRATCH_ROWS, Beliefs, SweepPlan, sweep
from solvers.model.model import CHUNK_WORK, Array, Model, starts_of
from solvers.model.traits import cost_range, typical_cost
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.parallel import in_parallel

Value = TypeVar("Value")

# In float64, messages stop at this many times a typical cost: far above what matters, far below where rounding does.
_CEILING = 1e4


def aligned(size: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 16, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + size]


@dataclass
class Network:
    """Nodes of one site in float64, for any pairwise model. `GridNetwork` puts 16 sites in a node."""

    model: Model
    plan: SweepPlan
    groups: I64  # see `Schedule`
    state: Beliefs
    pairwise: Pairwise
    sites: I32  # by cell, -1 where it is empty
    cells: I32  # by site
    scale: float = 1.0  # what the costs were multiplied by
    floor: float = 0.0  # what was taken off them before
    floor_error: float = 0.0
    negative: float = 0.0  # the magnitudes of the edges' lowest costs, scaled
    last_magnitude: float = 0.0
    slack: float = 0.0  # what the last bound gave up to cover rounding

    @property
    def width(self) -> int:
        return len(self.sites) // len(self.plan.order)

    @cached_property
    def work(self) -> float:
        """The cost of a pass, in labels of a Potts edge in lanes."""
        pairwise, labels = self.pairwise, self.plan.labels
        per_label = 1 + (reach(pairwise, labels) / 4 if pairwise.kind == QUADRATIC else 0)
        entries = len(self.state.messages) * (labels / 4 if pairwise.kind == TABLE else min(per_label, 12))
        entries += len(pairwise.tables) / 4 * bool(len(pairwise.table_starts))
        return (entries + 8 * len(self.plan.others)) * (1 if self.width > 1 else 3)

    def scratch(self, rows: int) -> Array:
        return aligned(rows * self.plan.labels * self.width, self.state.costs.dtype)

    def load_costs(self, run: Run, most: float) -> None:
        model, rows = self.model, self.plan.rows

        def load(start: int, stop: int) -> tuple[float, float]:
            return load_costs(
                model.terms.unary, self.sites, rows, self.scale, most, self.state.costs, model.scratch(), start, stop
            )

        parts = run.in_parallel(load, len(rows) - 1, 1 + CHUNK_WORK // (4 * self.width * (model.labels + 8)))
        self.floor += math.fsum(floor for floor, _ in parts)
        self.floor_error += 2.0**-51 * sum(magnitude for _, magnitude in parts)

    def each_node(self, run: Run, forward: bool, task: Callable[[int, int], Value], work: float) -> list[Value]:
        """Runs `task` over ranges of the order, so that neighbours keep their order or its reverse.

        `work` is what all of them cost, in the units of `self.work`.
        """
        bounds, size = self.groups.tolist(), 1 + int(8 * CHUNK_WORK * len(self.plan.order) / (work + 1))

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
        """One pass. Returns a lower bound that holds for the model as sent, if a pass came before it."""
        send = partial(
            sweep, self.plan, self.state, self.pairwise, forward, decode, self.state.costs[:0] if kept is None else kept
        )
        parts = self.each_node(
            run, forward, lambda start, stop: send(self.scratch(SCRATCH_ROWS), start, stop), self.work
        )
        bound, magnitude = math.fsum(part for part, _ in parts), sum(size for _, size in parts)
        if bound == math.inf or self.floor == math.inf:
            return math.inf
        # Every sum that can reach a minimum is bounded by that minimum and the messages in and out.
        exposed, self.last_magnitude = magnitude + 2 * self.last_magnitude + 2 * self.negative, magnitude
        self.slack = self._rounding * exposed / self.scale + self.floor_error
        return math.nextafter(self.floor + (bound / self.scale - self.slack), -math.inf)

    @cached_property
    def _rounding(self) -> float:
        """The relative error of the longest chain of operations that leads to a message."""
        degree = int(np.diff(self.plan.slots[::2]).max())
        steps = reach(self.pairwise, self.plan.labels) if self.pairwise.kind == LINEAR else 0
        # One site at a time, a quadratic potential may go through the lower envelope, which divides.
        steps += 4 * self.plan.labels * (self.pairwise.kind == QUADRATIC and self.width == 1)
        return (2 * degree + steps + 8) * float(np.finfo(self.state.costs.dtype).epsneg)

    def labeling(self) -> I32:
        """What the last pass that decoded has chosen."""
        labeling = np.empty(self.model.sites, np.int32)
        read_labeling(self.state.labeling, self.cells, labeling)
        return labeling

    def beliefs(self, run: Run) -> F64:
        """Each site's costs plus all the messages that it receives, laid out like the model's costs."""
        model, kept, beliefs = (
            self.model,
            aligned(len(self.state.costs), self.state.costs.dtype),
            np.empty(self.model.entries),
        )
        self.sweep(run, True)
        self.sweep(run, False, kept=kept)
        starts = self.width * self.plan.rows[self.cells // self.width] + self.cells % self.width
        gather_rows(kept, starts, self.width, 1 / self.scale, beliefs, model.label_starts, model.label_counts)
        return beliefs

    def message_starts(self) -> I64:
        """Where the message of each edge of `model.edge_list()` starts, counted in nodes' entries."""
        numbers = self.model.edge_list().numbers
        starts = np.zeros(int(numbers.max(initial=0)) + 1, np.int64)
        starts[self.plan.halves >> 1] = self.plan.message_starts
        return starts[numbers]

    def earlier_ends(self) -> Array:
        """For each edge, which of its ends (0 or 1) comes first. A backward pass leaves its message there."""
        ranks = np.argsort(self.plan.order)[self.cells[self.model.edge_list().ends] // self.width]
        return np.asarray(ranks[:, 1] < ranks[:, 0], np.int64)

    def copy_messages(self, receivers: Array, out: F64, out_starts: I64) -> None:
        """Copies each edge's message, which is now meant for the site in `receivers`, in the model's units."""
        starts = self.width * self.message_starts() + self.cells[receivers] % self.width
        counts = self.model.label_counts[receivers]
        gather_rows(self.state.messages, starts, self.width, 1 / self.scale, out, out_starts, counts)


def site_network(model: Model, run: Run, like: Network | None = None) -> Network:
    """With `like`, it has that network's order and goes on from its messages."""
    (ends, numbers, weights), counts = model.edge_list(), model.label_counts
    size = int(np.maximum(*counts[ends.T]).sum()) if len(model.terms.unary.starts) else len(ends) * model.labels
    run.reserve(8 * (size + model.entries) + 160 * len(ends) + 64 * model.sites, "the messages")
    sites, cells = np.arange(model.sites, dtype=np.int32), np.arange(model.sites, dtype=np.int32)
    if like:
        by_node = like.sites.reshape(-1, like.width)[like.plan.order]
        sites, timing = (
            by_node[by_node >= 0],
            Schedule(cells.copy(), starts_of((by_node >= 0).sum(axis=1))[like.groups]),
        )
        cells[sites] = timing.order
    elif not model.offsets:
        breadth_first(model.terms.graph, sites, cells)
    run.check()
    links = Links(cells.take(ends.reshape(-1)), numbers, np.zeros(len(ends), np.int32), np.full(len(ends), -1))
    if not like:
        timing = schedule(model.sites, links.ends, 8 * size)
    run.check()
    ceiling = _CEILING * typical_cost(model)
    plan, halves = plan_for(timing.order, starts_of(counts[sites]), links, model.labels, ceiling)
    run.check()
    state = Beliefs(np.empty(model.entries), np.zeros(size), weights.take(halves >> 1), np.zeros(model.sites))
    network = Network(model, plan, timing.groups, state, model.terms.pairwise, sites, cells)
    network.negative = cost_range(model).negative
    network.load_costs(run, math.inf)
    if like:
        like.copy_messages(ends[np.arange(len(ends)), like.earlier_ends()], state.messages, network.message_starts())
    return network
