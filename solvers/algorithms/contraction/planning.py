"""Finding a cheap contraction tree, with effort in proportion to the work that it stands to save.

Greedy elimination orders give the first trees. Then come rounds of annealing, each twice as long as the last, until
they have cost a share of the best tree's work. Effort is counted, not timed, so a plan depends only on the model and on
the time that the request allows.
"""

import math

import numpy as np

from solvers.algorithms.contraction.buckets import (
    KINDS_OF_ORDER,
    SITE_PLANNING_WORK,
    EliminationPlan,
    greedy_plan,
    planning_memory,
)
from solvers.algorithms.contraction.passes import pass_memory
from solvers.algorithms.contraction.pruning import sparsest_graph
from solvers.algorithms.contraction.trees import (
    ROTATION_WORK,
    TreeSchedule,
    annealed,
    least_effort,
    schedule_of,
    sliced_once,
)
from solvers.engine.run import Run
from solvers.model.model import Array, Model
from solvers.runtime.parallel import in_parallel
from solvers.runtime.work import MILLISECOND

# The bits of the largest table in a greedy order. Annealing can save many of them, but the wider orders of a large
# model take too long to find.
_MOST_BITS, _MOST_BITS_IF_LARGE, _LARGE_SITES = 50, 32, 20_000
# Planning stops at this share of the best tree's work, or at this share of all the work that there is time for.
_SHARE_OF_WORK, _SHARE_OF_BUDGET = 0.5, 0.1
# Less annealing than this is not worth its setup.
_LEAST_EFFORT = 0.4 * MILLISECOND
# The first round offers each step this many rotations. Shorter rounds seldom leave the greedy tree's shape.
_FIRST_SWEEPS = 100
# A round that is shorter than this share of all effort so far would find nothing new.
_LEAST_ROUND = 0.3
# After this many rounds, more of them will not bring a tree down by this factor.
_TELLING_ROUNDS, _HOPELESS = 2, 1000
# The temperatures from which a greedy tree is reshaped and the best one polished, and at which both end.
# These did best on pedigrees, grids and dense graphs. Polishing any hotter forgets the tree that it starts from.
_RESHAPING, _POLISHING, _COLDEST = 0.6, 0.22, 0.02
# A score that puts a site after all others, and that ties can still be told apart beside.
_LAST = 1e11
# Slicing gives up when one more site would not even save this share of the memory.
_LEAST_SAVING = 0.02
# Each sliced site is followed by annealing for this share of the effort so far.
_SHARE_FOR_SLICES = 0.1


class Planner:
    """The search for one model's tree. It can be taken up again with a larger budget, and holds no model."""

    def __init__(self, model: Model, run: Run, maximized: Array | None = None) -> None:
        """`maximized` is a mask of the sites that must be taken out after all others."""
        self.graph = sparsest_graph(model, run)
        self.limit = _MOST_BITS if model.sites <= _LARGE_SITES else _MOST_BITS_IF_LARGE
        self._maximized, self._memory = maximized, planning_memory(model, self.limit)
        self._summed_first = 0 if maximized is None else int(np.count_nonzero(~maximized))
        self._effort, self._orders, self._rounds = 0.0, 0, 0
        self._greedy: TreeSchedule | None = None  # the best tree before annealing
        self._fitted: dict[bool, TreeSchedule] = {}
        self.best: TreeSchedule | None = None
        self.order: EliminationPlan = self._next_order(run)  # the best greedy one, complete or not

    def _next_order(self, run: Run) -> EliminationPlan:
        delays = 0.0 if self._maximized is None else _LAST * self._maximized
        with run.memory.holding(self._memory, "the elimination order"):
            plan = greedy_plan(self.graph, self.limit, self._orders, run, delays)
        self._orders += 1
        self._effort += SITE_PLANNING_WORK * (len(self.graph.label_starts) - 1)
        if self._maximized is not None and self._maximized[plan.order[: self._summed_first]].any():
            # A maximized site jumped the queue because every other was too wide.
            return plan._replace(complete=False)
        return plan

    def improve(self, passes: int, budget: float, run: Run) -> None:
        """Plans for a tree that will be passed over this many times, by a request with time for `budget` of work."""
        while not self.order.complete and self._orders < KINDS_OF_ORDER:
            self._try_order(run)
        if not self.order.complete:
            return
        if self.best is None:
            self._adopt(self.order, run)
        assert self.best is not None
        while True:
            work = passes * self.best.work
            allowance = min(_SHARE_OF_WORK * work, _SHARE_OF_BUDGET * budget) - self._effort
            if allowance < _LEAST_EFFORT or (self._rounds >= _TELLING_ROUNDS and work > _HOPELESS * budget):
                return
            if self._orders < KINDS_OF_ORDER - 1 and allowance > self._effort:
                self._try_order(run)
            elif allowance >= max(2 * least_effort(self.best), _LEAST_ROUND * self._effort):
                self._anneal(allowance, run)
            else:
                return

    def _try_order(self, run: Run) -> None:
        plan, known = self._next_order(run), self.order
        if plan.complete and (plan.work < known.work or not known.complete):
            self._adopt(plan, run)
        elif not known.complete and len(plan.order) > len(known.order):
            self.order = plan

    def _adopt(self, plan: EliminationPlan, run: Run) -> None:
        nodes = 2 * (len(plan.order) + len(self.graph.origins))
        # Up to five trees are alive at once: the greedy one, the best, and those being annealed.
        run.memory.check(nodes * (20 * plan.width + 400), "the elimination order")
        self.order, self._greedy = plan, schedule_of(self.graph, plan, run, self._summed_first)
        self._offer(self._greedy)

    def _offer(self, schedule: TreeSchedule) -> None:
        if self.best is None or schedule.work < self.best.work:
            self.best, self._fitted = schedule, {}

    def _anneal(self, allowance: float, run: Run) -> None:
        """One round of two runs side by side: one reshapes the greedy tree, and the other polishes the best."""
        assert self.best is not None
        assert self._greedy is not None
        sweep = ROTATION_WORK * len(self.best.steps)
        effort = max(min(_FIRST_SWEEPS * 2**self._rounds * sweep, allowance / 2), _LEAST_EFFORT)
        starts, seed = ((self._greedy, _RESHAPING), (self.best, _POLISHING)), 2 * self._rounds

        def anneal(index: int) -> TreeSchedule:
            return annealed(starts[index][0], effort, starts[index][1], _COLDEST, seed + index, run)

        for schedule in in_parallel(anneal, len(starts)):
            self._offer(schedule)
        self._rounds, self._effort = self._rounds + 1, self._effort + len(starts) * effort

    def fitted(self, both_ways: bool, memory: float, most_work: float, run: Run) -> TreeSchedule | None:
        """The best tree, sliced until a pass takes at most `memory` bytes. `None` if that fails within `most_work`."""
        schedule = self._fitted.get(both_ways, self.best)
        among = np.ones(len(self.order.order), bool) if self._maximized is None else self._maximized
        while schedule is not None and (needed := pass_memory(schedule, both_ways)) > memory:
            schedule = sliced_once(schedule, among) if schedule.work <= most_work else None
            if schedule is None or pass_memory(schedule, both_ways) > (1 - _LEAST_SAVING) * needed:
                return None
            # Without the sliced site, another shape may be cheaper.
            effort = _SHARE_FOR_SLICES * min(self._effort, schedule.work)
            if effort >= least_effort(schedule):
                polished = annealed(schedule, effort, _POLISHING, _COLDEST, len(schedule.sliced), run)
                schedule = min(schedule, polished, key=lambda tried: tried.work)
            self._fitted[both_ways] = schedule
        return schedule


def planner_of(model: Model, run: Run, maximized: Array | None = None) -> Planner:
    key = (Planner, None if maximized is None else maximized.tobytes())
    if key not in model.facts:
        model.facts[key] = Planner(model, run, maximized)
    planner: Planner = model.facts[key]
    return planner


def log10_bytes(bits: float) -> float:
    """For a table of 2^bits entries."""
    return (bits + 3) * math.log10(2)
