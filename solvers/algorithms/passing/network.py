"""The layout that takes any pairwise model: one site to a node, in float64. Grids use the same plan with 16."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.algorithms.gathering import close_order
from solvers.algorithms.messages import message_work
from solvers.algorithms.passing.plan import Schedule, plan_for, schedule
from solvers.algorithms.passing.sweeper import Sweeper, aligned
from solvers.algorithms.passing.units import message_ceiling
from solvers.engine.run import Run
from solvers.kernels.convolve import reach
from solvers.kernels.passing.layout import Links
from solvers.kernels.passing.trws import DECODE, POLISH, SCRATCH_ROWS, SEND, Beliefs, SweepPlan, sweep
from solvers.kernels.terms import LINEAR, QUADRATIC, Pairwise
from solvers.model.model import Array, Model, starts_of
from solvers.model.traits import cost_range
from solvers.runtime.jit import I32, I64

__all__ = ["Network", "aligned", "site_memory", "site_network"]


@dataclass(kw_only=True)
class Network(Sweeper):
    """Nodes that a `SweepPlan` links."""

    plan: SweepPlan
    state: Beliefs
    pairwise: Pairwise

    def arrays(self) -> tuple[Array, Array, Array]:
        return self.state.costs, self.state.messages, self.state.labeling

    def order(self) -> I32:
        return self.plan.order

    def cost_starts(self) -> I64:
        return self.plan.rows

    def message_starts(self) -> I64:
        numbers = self.model.edge_list().numbers
        starts = np.zeros(int(numbers.max(initial=0)) + 1, np.int64)
        starts[self.plan.halves >> 1] = self.plan.message_starts
        return starts[numbers]

    def scratch(self, rows: int) -> Array:
        return aligned(rows * self.plan.labels * self.width, self.state.costs.dtype)

    def send(self, forward: bool, decode: bool, kept: Array, start: int, stop: int) -> tuple[float, float]:
        task, scratch = DECODE if decode else SEND, self.scratch(SCRATCH_ROWS)
        return sweep(self.plan, self.state, self.pairwise, forward, task, kept, scratch, start, stop)

    def polish_range(self, start: int, stop: int) -> None:
        nothing = self.state.costs[:0]
        sweep(self.plan, self.state, self.pairwise, True, POLISH, nothing, self.scratch(SCRATCH_ROWS), start, stop)


def roundings(plan: SweepPlan, pairwise: Pairwise) -> int:
    """How many operations can round on the way from the costs to a message."""
    degree = int(np.diff(plan.slots[::2]).max())
    along_labels = reach(pairwise, plan.labels) if pairwise.kind == LINEAR else 0
    # Two for each message of a belief. The rest: scaling, the share, the potential, the minimum and storing.
    return 2 * degree + along_labels + (16 if plan.narrow else 8)


def edge_work(model: Model) -> float:
    """Of an edge in one pass in float64, where reading and writing a message cost as much as a short one."""
    return 40 + message_work(model, soft=False)


def _message_entries(model: Model) -> int:
    if not len(model.terms.unary.starts):
        return model.edge_count * model.labels
    return int(model.label_counts[model.edge_list().ends].max(axis=1, initial=0).sum())


def site_memory(model: Model) -> int:
    return 8 * (_message_entries(model) + model.entries) + 140 * model.edge_count + 80 * model.sites


def site_network(model: Model, run: Run, like: Sweeper | None = None) -> Network:
    """Reserves `site_memory`. With `like`, it has that layout's order and goes on from its messages."""
    run.reserve(site_memory(model), "the messages")
    (ends, numbers, weights), pairwise = model.edge_list(), model.terms.pairwise
    size, work = _message_entries(model), model.edge_count * edge_work(model)
    sites, cells = np.arange(model.sites, dtype=np.int32), np.arange(model.sites, dtype=np.int32)
    if like:
        sites, timing = _in_order_of(like)
        cells[sites] = timing.order
    elif not model.offsets:
        sites, cells = close_order(model)
    run.check()
    links = Links(cells.take(ends.reshape(-1)), numbers, np.zeros(len(ends), np.int32), np.full(len(ends), -1))
    if not like:
        timing = schedule(model.sites, links.ends, work)
    run.check()
    plan = plan_for(timing.order, starts_of(model.label_counts[sites]), links, model.labels, message_ceiling(model))
    run.check()
    by_number = np.zeros(int(numbers.max(initial=0)) + 1)
    by_number[numbers] = weights
    # One site at a time, a quadratic potential may go through the lower envelope, which divides.
    steps = roundings(plan, pairwise) + 4 * model.labels * (pairwise.kind == QUADRATIC)
    network = Network(
        model=model,
        groups=timing.groups,
        sites=sites,
        cells=cells,
        work=work + 30 * model.sites,
        rounding=steps * 2.0**-53,
        negative=cost_range(model).negative,
        plan=plan,
        state=Beliefs(np.empty(model.entries), np.zeros(size), by_number, np.zeros(model.sites)),
        pairwise=pairwise,
    )
    network.load_costs(run, math.inf)
    if like:
        receivers = ends[np.arange(len(ends)), like.earlier_ends()]
        like.copy_messages(receivers, network.state.messages, network.message_starts())
    return network


def _in_order_of(like: Sweeper) -> tuple[I32, Schedule]:
    """The sites in another layout's order, and the same parts. Those that it leaves out have no edges."""
    by_node = like.sites.reshape(-1, like.width)[like.order()]
    groups = starts_of((by_node >= 0).sum(axis=1))[like.groups]
    left_out = np.ones(like.model.sites, bool)
    left_out[by_node[by_node >= 0]] = False
    sites = np.concatenate([by_node[by_node >= 0], np.flatnonzero(left_out)], dtype=np.int32)
    groups[-1] = len(sites)
    return sites, Schedule(np.arange(len(sites), dtype=np.int32), groups)
