"""Variable elimination (Dechter 1999), with its tables multiplied pair by pair as matrices.

It is exact on any model. Labels that forbidden entries rule out go first. Time and memory are exponential in the width
of what is left, the most sites that one table is over, so both are worked out before any table is made. Where memory is
short, a few sites are sliced: each of their labelings gets a pass of its own. See `solvers.algorithms.contraction`.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from solvers.algorithms.contraction.buckets import BucketPass
from solvers.algorithms.contraction.factor_graph import Restriction, factor_graph_memory
from solvers.algorithms.contraction.grids import hopeless_width
from solvers.algorithms.contraction.passes import pass_memory
from solvers.algorithms.contraction.planning import Planner, log10_bytes, planner_of
from solvers.algorithms.contraction.pruning import expanded, expanded_labelings, pruned
from solvers.algorithms.contraction.slices import SlicedContraction
from solvers.algorithms.contraction.trees import TreeSchedule
from solvers.algorithms.ranking import empty_ranking, refusing_when_late, with_energies
from solvers.engine.extras import Ranking, labelings_memory
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import TooLarge
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import NO_F64, Array, Model
from solvers.runtime.jit import I32
from solvers.runtime.parallel import THREADS
from solvers.runtime.work import SECOND

_FROM_SUMS = frozenset({"marginals", "log_partition", "samples"})
# A plan that takes this much work is quick: no other method is worth trying first.
_QUICK_WORK = 0.1 * SECOND
# Annealing is not tried in search of a quick plan if the greedy order has more entries than this.
_MOST_ENTRIES_IF_QUICK = 1e10
# Up to this many entries, plain buckets find a labeling before a tree would be set up.
_FEW_ENTRIES = 100_000
# A plan is refused if it would take this many times as long as there is, and at least these seconds. A closer call is
# left to the clock, as the estimate may be off.
_OVERRUN, _LEAST_REFUSED_SECONDS = 2.0, 2.0
# Planning assumes no more time than this, however much the request allows.
_LONGEST_SECONDS = 3600.0
# How many cores' worth of work a pass gets through. It mostly waits for memory, so many cores add little.
_PACE = min(THREADS, 4) ** 0.5
# The share of the free memory that sliced tables may take.
_MEMORY_SHARE = 0.8
_CURE = "For a labeling use auto or exact. For estimates of probabilities, use auto and set `approximate` to true."


class ExactCost(NamedTuple):
    seconds: float
    memory: float  # bytes


class _Workload(NamedTuple):
    """One kind of pass over a pruned model."""

    planner: Planner
    passes: int  # counted in passes from the leaves to the roots
    both_ways: bool


def _too_wide(width: str, need: str) -> TooLarge:
    return TooLarge(f"The model is too wide for elimination: its width is {width}, and {need}. {_CURE}", "/solver")


def _core(model: Model, run: Run) -> Restriction:
    if width := hopeless_width(model):
        need = f"its tables would take more than 1e{log10_bytes(width * math.log2(model.labels)):.0f} bytes"
        raise _too_wide(f"at least {width}", need)
    return pruned(model, run)


def _maximized(core: Restriction, run: Run) -> Array:
    """A mask of the core's sites."""
    return np.isin(core.sites, run.questions.maximize)


def _workloads(core: Restriction, run: Run) -> list[_Workload]:
    """The workload for `maximize` if that is asked, and last the one for everything else."""
    workloads: list[_Workload] = []
    if core.model is None:
        return workloads
    if "maximize" in run.include:
        workloads.append(_Workload(planner_of(core.model, run, _maximized(core, run)), 1, False))
    if run.include != {"maximize"}:
        # The way back out takes twice the work of the way in.
        passes = 1 + bool(run.include & _FROM_SUMS) + 2 * len(run.include & {"min_marginals", "marginals"})
        workloads.append(_Workload(planner_of(core.model, run), passes, passes > 1))
    return workloads


def _budget(run: Run) -> float:
    """The work that the whole request has time for."""
    return SECOND * min(run.deadline - run.started, _LONGEST_SECONDS)


def _cost(workload: _Workload, schedule: TreeSchedule) -> ExactCost:
    return ExactCost(workload.passes * schedule.work / (SECOND * _PACE), pass_memory(schedule, workload.both_ways))


def _scheduled(workload: _Workload, run: Run) -> TreeSchedule:
    """Plans the workload, and refuses it if it is out of reach."""
    planner = workload.planner
    planner.improve(workload.passes, _budget(run), run)
    if planner.best is None:
        need = f"its tables would take more than 1e{log10_bytes(planner.limit - 1):.0f} bytes"
        raise _too_wide(f"more than {planner.order.width} in the best order found", need)
    longest = max(_OVERRUN * min(run.seconds_left, _LONGEST_SECONDS), _LEAST_REFUSED_SECONDS)
    most_work = longest * SECOND * _PACE / workload.passes
    schedule = planner.fitted(workload.both_ways, _MEMORY_SHARE * run.memory.available, most_work, run)
    # A run for a labeling alone that fits in memory can always be tried, as it has something to show when time is up.
    if schedule is None or (schedule.work > most_work and (run.include or len(schedule.sliced))):
        cost = _cost(workload, planner.best)
        need = f"it would take about {cost.seconds:.2g} s with {cost.memory:.1e} bytes of tables"
        raise _too_wide(str(min(planner.best.width, planner.order.width)), f"{need}, and longer with less")
    return schedule


def _answers_memory(model: Model, core: Restriction, run: Run) -> int:
    """Bytes for all but the tables of the tree. Labelings are held both for the core and for the model."""
    smaller = factor_graph_memory(core.model) if core.model is not None and core.model is not model else 0
    return 64 * model.entries + factor_graph_memory(model) + 2 * (smaller + labelings_memory(model, run.questions))


def exact_cost(model: Model, run: Run) -> ExactCost:
    """What elimination would take to answer `run.include`, and infinite if that is out of reach.

    It plans until the run's deadline at the latest, and the plan stays with the model for the run that follows.
    """
    costs = []
    try:
        core = _core(model, run)
        for workload in _workloads(core, run):
            schedule = None
            with suppress(Stopped):
                schedule = _scheduled(workload, run)
            schedule = schedule or workload.planner.best
            costs.append(_cost(workload, schedule) if schedule else ExactCost(math.inf, math.inf))
    except (TooLarge, Stopped):
        return ExactCost(math.inf, math.inf)
    tables = max((cost.memory for cost in costs), default=0)
    return ExactCost(sum(cost.seconds for cost in costs), _answers_memory(model, core, run) + tables)


@dataclass(frozen=True)
class Elimination(Solver):
    name = "elimination"
    summary = "Variable elimination by matrix products, for any model of small width."
    guarantee = "The optimum, and exact answers to every question that it takes."
    takes = FACTOR_GRAPHS
    provides = _FROM_SUMS | {"min_marginals", "best", "maximize"}
    # The tables are fitted to the memory that is free when they are planned.
    reserves_by_stage = True

    def memory(self, model: Model, run: Run) -> int:
        core = _core(model, run)
        tables = [pass_memory(_scheduled(workload, run), workload.both_ways) for workload in _workloads(core, run)]
        return _answers_memory(model, core, run) + int(max(tables, default=0))

    def is_quick(self, model: Model, run: Run) -> bool:
        """Whether the optimum takes about a tenth of a second or less. Finding out takes a fifth of that at most."""
        core = _core(model, run)
        if core.model is None:
            return True
        planner = planner_of(core.model, run)
        if _has_few_entries(planner):
            return True
        planner.improve(1, _QUICK_WORK, run)
        if planner.best and planner.order.work <= _MOST_ENTRIES_IF_QUICK:
            planner.improve(1, 3 * _QUICK_WORK, run)
        return planner.best is not None and planner.best.work <= _QUICK_WORK

    def steps(self, model: Model, run: Run) -> Steps:
        with refusing_when_late(run):
            yield from _steps(model, run)


def _has_few_entries(planner: Planner) -> bool:
    return planner.order.complete and planner.order.work <= _FEW_ENTRIES


def _contraction(workload: _Workload, run: Run) -> SlicedContraction:
    schedule = _scheduled(workload, run)
    run.reserve(int(pass_memory(schedule, workload.both_ways)), "the tables of elimination")
    run.check()
    return SlicedContraction(workload.planner.graph, schedule, workload.both_ways, run)


def _steps(model: Model, run: Run) -> Steps:
    core = _core(model, run)
    run.reserve(_answers_memory(model, core, run), "elimination")
    workloads, contraction = _workloads(core, run), None
    extras: dict[str, Any] = {}
    if "maximize" in run.include:
        with run.memory.scope():
            labeling, energy = _marginal_map(core, _contraction(workloads.pop(0), run) if workloads else None, run)
    if not run.include and workloads and _has_few_entries(workloads[0].planner):
        planner = workloads[0].planner
        labeling = core.expand(
            BucketPass(planner.graph, planner.order, np.zeros_like(core.sites, np.int32), run).labeling()
        )
        energy = model.energy(labeling)
    elif run.include != {"maximize"}:
        contraction = _contraction(workloads[0], run) if workloads else None
        optimal, optimum, extras = _minima(model, core, contraction, run)
        if "maximize" not in run.include:
            labeling, energy = optimal, optimum
    if energy == math.inf:
        extras["log_partition"] = -math.inf
    elif run.include & _FROM_SUMS:
        try:
            extras |= _sums(model, core, contraction, run)
        except Stopped:
            # The answers so far must survive a time limit that ends the sums.
            yield Progress(1, energy, labeling, definitive=True, extras=extras.copy)
            raise
    yield Progress(1, energy, labeling, proved=True, extras=extras.copy)


def _marginal_map(core: Restriction, contraction: SlicedContraction | None, run: Run) -> tuple[I32, float]:
    labels, energy = None, core.constant
    if contraction:
        ranking = contraction.minima(1, with_regrets=False).ranking
        labels, energy = ranking.labelings[0], energy + float(ranking.energies[0])
    whole, sites = core.expand(labels), run.questions.maximize
    labeling = np.full_like(whole, -1)
    labeling[sites] = whole[sites]
    return labeling, energy


def _minima(
    model: Model, core: Restriction, contraction: SlicedContraction | None, run: Run
) -> tuple[I32, float, dict[str, Any]]:
    """The best labeling, its energy, and the extras that need no sums."""
    count = max(1, run.questions.best)
    if contraction:
        (labelings, energies), regrets = contraction.minima(count, "min_marginals" in run.include)
        ranking = Ranking(expanded_labelings(core, labelings), energies + core.constant)
    else:
        ranking, regrets = empty_ranking(model, count), NO_F64
        ranking.labelings[0], ranking.energies[0] = core.expand(None), core.constant
    ranking = with_energies(model, ranking, run)
    optimum = float(ranking.energies[0])
    extras: dict[str, Any] = {"best": ranking} if "best" in run.include else {}
    if "min_marginals" in run.include:
        is_allowed = optimum < math.inf
        extras["min_marginals"] = optimum + (expanded(model, core, regrets) if is_allowed else np.zeros(model.entries))
    return ranking.labelings[0], optimum, extras


def _sums(model: Model, core: Restriction, contraction: SlicedContraction | None, run: Run) -> dict[str, Any]:
    count, with_marginals = run.questions.samples, "marginals" in run.include
    cost, marginals, samples = 0.0, NO_F64, np.zeros((count, 0), np.int32)
    if contraction:
        cost, marginals, samples = contraction.sums(with_marginals, count, run.questions.seed)
    extras: dict[str, Any] = {"log_partition": -(cost + core.constant)}
    if with_marginals:
        extras["marginals"] = expanded(model, core, marginals, if_settled=1.0, if_pruned=0.0)
    if count:
        extras["samples"] = expanded_labelings(core, samples)
    return extras
