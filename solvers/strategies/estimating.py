"""Estimates of marginals, min-marginals, ln Z and samples for any factor graph, by the run's deadline.

It first looks for a good labeling, which every estimate starts from. A small model then gets join graphs and samplers,
which come closer the more time they have. A large one, such as a picture, gets message passing along its own cliques.
A stage that runs out of its share of the time or of memory leaves what it has to the next.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.algorithms.approximate.margins import loopy_beliefs, reweighted, widening_beliefs
from solvers.algorithms.approximate.propagation import lowest_labels
from solvers.algorithms.approximate.survey import Survey
from solvers.algorithms.approximate.timing import ending_early, with_share
from solvers.algorithms.approximate.widening import Budget
from solvers.algorithms.contraction.pruning import expanded, expanded_labelings, pruned
from solvers.algorithms.passing.grid import repels
from solvers.engine.driver import solve
from solvers.engine.extras import labelings_memory
from solvers.engine.progress import Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import TooLarge
from solvers.kernels.terms import TABLE
from solvers.methods.bp import Bp
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Array, Model
from solvers.model.traits import table_entries
from solvers.runtime.jit import F64
from solvers.runtime.work import SECOND
from solvers.strategies.estimates import SAMPLING_PACE, Estimates, allowed_seconds
from solvers.strategies.portfolio import portfolio, portfolio_memory

ESTIMABLE = frozenset({"marginals", "min_marginals", "log_partition", "samples"})

# The limits of a small model. Message passing does well on a picture, a grid whose edges all favour like labels, so
# there it takes over sooner.
_MOST_PICTURE_SITES, _MOST_SITES, _MOST_TABLE_ENTRIES = 5000, 30_000, 30_000_000
# The memory that the narrowest join graphs and their samplers need, for each entry of a clique and of a site.
_BYTES_PER_TABLE_ENTRY, _BYTES_PER_ENTRY = 150, 12_000
# The work of making one join graph, for a site and for a clique. A small model must have time for several.
_SITE_WORK, _CLIQUE_WORK, _GRAPHS = 30_000, 5000, 6
# The share of the time that the search for a labeling may take. A large model's estimates depend on it more.
_SEARCH_SHARE_IF_SMALL, _SEARCH_SHARE_IF_LARGE = 0.12, 0.4
# The work of reading an answer off and writing it out: for each label of each site, for each site of a sample, and in
# any case.
_ENTRY_WORK, _SAMPLE_WORK, _FINISHING_WORK = 15, 5, 0.003 * SECOND
# This share of the time is left spare, for stages that are slow to notice the clock.
_SPARE_SHARE = 0.02
# The labels of all the chains that a survey starts. More make the samples less alike, but each pool keeps as many.
_CHAIN_LABELS = 1_000_000

Stage = Callable[[Estimates, Run], Iterator[None]]


@dataclass(frozen=True)
class _Portfolio(Solver):
    """What `auto` does when it is asked for nothing but a labeling."""

    name = "auto"
    takes = FACTOR_GRAPHS
    takes_initial = True
    reserves_by_stage = True

    def memory(self, model: Model, run: Run) -> int:
        return portfolio_memory(model, run)

    def steps(self, model: Model, run: Run) -> Steps:
        return portfolio(model, run, insists=False)


def may_estimate(run: Run) -> bool:
    """`best`, `maximize` and messages have no estimates. Where they are in reach, so is all else."""
    return run.questions.approximate and frozenset() < run.include <= ESTIMABLE


def estimating_memory(model: Model, run: Run) -> int:
    """What the answers themselves take. Each stage makes do with the rest."""
    return 64 * model.entries + labelings_memory(model, run.questions)


def reading_seconds(model: Model, run: Run) -> float:
    entries = model.entries * len(run.include - {"samples"})
    work = _ENTRY_WORK * entries + _SAMPLE_WORK * run.questions.samples * model.sites + _FINISHING_WORK
    return work / SECOND + _SPARE_SHARE * min(run.seconds_left, allowed_seconds(run))


def estimating(model: Model, run: Run, known: Array | None = None) -> Steps:
    """`known` is a labeling that an earlier method has found."""
    run.reserve(estimating_memory(model, run), "the answers")
    early = ending_early(run, min(reading_seconds(model, run), max(0.0, run.seconds_left / 2)))
    start = model.first_guess() if run.initial is None else run.initial
    estimates, method, shortage = Estimates(model, early, start, model.energy(start)), "search", None
    estimates.offer(known)
    for method, stage, share in _stages(model, early):
        try:
            early.check()
            with run.memory.scope():
                for _ in stage(estimates, dataclasses.replace(early, deadline=with_share(early, share).deadline)):
                    # The driver would end the run there, without the bound.
                    if early.seconds_left > 0:
                        yield estimates.progress(method)
        except Stopped as stopped:
            shortage = str(stopped)
        except TooLarge:
            shortage = "memory"
        if estimates.is_infeasible:
            break
    yield estimates.progress(method, is_last=True)
    if shortage:
        raise Stopped(shortage)


def _stages(model: Model, run: Run) -> list[tuple[str, Stage, float]]:
    """Each has its name in the trace, and its share of the time that is left when it starts."""
    if model.members is not None:
        # Only a stack of forests comes here whole, and nothing would have been quicker than its exact answer.
        return []
    is_small, wants_sums = _is_small(model, run), bool(run.include - {"min_marginals"})
    stages: list[tuple[str, Stage, float]] = []
    stages.append(("search", _search, _SEARCH_SHARE_IF_SMALL if is_small else _SEARCH_SHARE_IF_LARGE))
    if "min_marginals" in run.include:
        share = 0.4 if wants_sums else 1.0
        if is_small:
            stages.append(("join_graph", _widen, share))
        else:
            stages.append(("bp", _pass_minima, share) if model.factor_count else ("trws", _reweight, share))
    # Samples are drawn last of all, in the time that is left.
    share = 0.6 if "samples" in run.include else 1.0
    if wants_sums and is_small:
        stages.append(("join_graph", _survey, share))
    elif run.include & {"marginals", "log_partition"}:
        stages.append(("bp", _pass_sums, share))
    return stages


def _is_small(model: Model, run: Run) -> bool:
    sites = model.sites - len(model.pinned)
    is_picture = model.offsets and model.terms.pairwise.kind != TABLE and not repels(model)
    if sites > (_MOST_PICTURE_SITES if is_picture else _MOST_SITES) or table_entries(model) > _MOST_TABLE_ENTRIES:
        return False
    if _BYTES_PER_TABLE_ENTRY * table_entries(model) + _BYTES_PER_ENTRY * model.entries > run.memory.available:
        return False
    work = _SITE_WORK * sites + _CLIQUE_WORK * (model.edge_count + model.factor_count)
    return _GRAPHS * work < SECOND * run.seconds_left


def _search(estimates: Estimates, run: Run) -> Iterator[None]:
    solution = solve(estimates.model, _Portfolio(), with_share(run, 1.0))
    bound = solution.energy if solution.status == "optimal" else solution.lower_bound
    estimates.offer(solution.labeling, bound)
    yield


def _reweight(estimates: Estimates, run: Run) -> Iterator[None]:
    found = reweighted(estimates.model, estimates.allowed, run)
    estimates.offer(found.labeling, found.bound)
    estimates.beliefs = lambda: found.beliefs
    yield


def _pass_minima(estimates: Estimates, run: Run) -> Iterator[None]:
    estimates.beliefs = loopy_beliefs(estimates.model, estimates.allowed, run).copy
    yield


def _pass_sums(estimates: Estimates, run: Run) -> Iterator[None]:
    asked = dataclasses.replace(with_share(run, 1.0), initial=estimates.allowed, include=run.include & Bp.provides)
    solution = solve(estimates.model, Bp(), asked)
    estimates.offer(solution.labeling, solution.lower_bound)
    if solution.iterations:
        estimates.marginals = partial(solution.extras.get, "marginals")
        estimates.log_partition = partial(solution.extras.get, "log_partition")
    yield
    if solution.stopped != "converged":
        raise Stopped(solution.stopped)


def _widen(estimates: Estimates, run: Run) -> Iterator[None]:
    model, core = estimates.model, pruned(estimates.model, run)
    if core.model is None:
        estimates.offer(core.expand(None), core.constant)
        return
    for beliefs in widening_beliefs(core.model, run):
        estimates.offer(core.expand(lowest_labels(beliefs, core.model.label_starts)))
        estimates.beliefs = partial(expanded, model, core, beliefs)
        yield


def _survey(estimates: Estimates, run: Run) -> Iterator[None]:
    model, core = estimates.model, pruned(estimates.model, run)
    if core.model is None:
        estimates.offer(core.expand(None), core.constant)
        return
    best = None if estimates.allowed is None else core.contract(estimates.labeling)
    samples = run.questions.samples
    budget = Budget(run, SAMPLING_PACE * allowed_seconds(estimates.run) if samples else math.inf)
    survey = Survey(core.model, run, budget, best, int(np.clip(_CHAIN_LABELS // model.sites, 1, max(1, samples))))

    def marginals() -> F64:
        return expanded(model, core, survey.marginals(), if_settled=1.0, if_pruned=0.0)

    def labelings() -> Array | None:
        found = survey.labelings()
        return None if found is None else expanded_labelings(core, found)

    for _ in survey.steps():
        if survey.is_infeasible:
            estimates.offer(None, math.inf)
            return
        estimates.marginals, estimates.chain_starts = marginals, labelings
        estimates.log_partition = lambda: survey.log_partition() - core.constant
        if (found := survey.labelings()) is not None:
            estimates.offer(core.expand(found[0]))
        yield
    if budget.left <= 0:
        raise Stopped("seconds")
