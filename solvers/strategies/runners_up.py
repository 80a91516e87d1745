"""The k best labelings of any model whose optimum can be proved, even if it is far too wide to eliminate.

They all lie close to the optimum x, so they use few other labels. Elimination ranks the labelings that keep to a
shortlist of labels, and the k-th of those is some `margin` above x. To show that no labeling off the list beats that,
every label off the list is made cheaper by the margin. If x is still optimal, then any labeling with such a label costs
at least the margin more than x, and the ranking stands. If not, the labels of the new optimum join the list, and so on.
Only unary costs change, so each proof is of the same kind as the first.

A large region gains the margin once for each of its sites, so it may become optimal though it is no runner-up at all.
Then only a scattered share of the labels is made cheaper. Once those are shown to be too costly they are forbidden,
which breaks up every large region, and the share can grow again.
"""

import dataclasses
import math
from functools import partial

import numpy as np

from solvers.algorithms.contraction.grids import sweep_bits
from solvers.algorithms.ranking import empty_ranking, refusing_when_late
from solvers.engine.driver import Solution, solve
from solvers.engine.extras import Ranking, labelings_memory
from solvers.engine.progress import Progress, Steps
from solvers.engine.questions import Questions
from solvers.engine.run import Run, Stop, Stopped
from solvers.engine.stages import relay
from solvers.errors import TooLarge
from solvers.kernels.approximate.draws import local_energies
from solvers.kernels.terms import UnaryCosts
from solvers.methods.elimination import Elimination, exact_cost
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range, table_entries, typical_cost
from solvers.runtime.jit import F64
from solvers.strategies.exact import Exact

# Plain elimination is tried first on a model up to this size, and is used if it needs at most this share of the time.
_SMALL_SITES, _SMALL_ENTRIES, _NARROW_BITS, _ELIMINATION_SHARE = 20_000, 10_000_000, 20, 0.3
# The margin starts at this many typical costs and grows by this factor, so that the closest runners-up are found first
# and keep it small. A smaller start would cost proofs that find nothing.
_FIRST_MARGIN, _GROWTH = 2.0**-9, 8
# Up to this many labels join the list at once, needed or not. More would save proofs, but make the elimination wide.
_MOST_NEWCOMERS = 64
# The share of the labels that is tried changes by this factor. More takes fewer steps, but overshoots more often.
_SHARE_STEP = 8


def runners_up_memory(model: Model, run: Run) -> int:
    return 40 * model.entries + labelings_memory(model, run.questions)


def runners_up(model: Model, run: Run) -> Steps:
    """For a run that asks for `best` and nothing else."""
    with refusing_when_late(run):
        if _may_eliminate(model) and exact_cost(model, run).seconds <= _ELIMINATION_SHARE * run.seconds_left:
            yield from relay(Elimination(), model, run)
            return
        run.reserve(runners_up_memory(model, run), "the shortlist of labels")
        first = _proved(model, run.initial, run)
        ranking = empty_ranking(model, run.questions.best)
        if first.labeling is not None:
            ranking = _ranking(model, first.labeling, run)
    energy, extras = float(ranking.energies[0]), {"best": ranking}
    yield Progress(1, energy, ranking.labelings[0], proved=True, extras=extras.copy, method="shortlist")


def _may_eliminate(model: Model) -> bool:
    is_small = model.sites <= _SMALL_SITES and table_entries(model) <= _SMALL_ENTRIES
    return is_small or (sweep_bits(model) or math.inf) <= _NARROW_BITS


def _proved(model: Model, initial: Array | None, run: Run) -> Solution:
    plain = dataclasses.replace(
        run, stop=Stop(), initial=initial, include=frozenset(), questions=Questions(), iteration=0
    )
    solution = solve(model, Exact(), plain)
    if solution.status in ("optimal", "infeasible"):
        return solution
    if solution.stopped in ("seconds", "cancelled"):
        raise Stopped(solution.stopped)
    raise TooLarge("`best` needs a proof of the optimum, which is out of reach for this model.", "/best")


def _with_costs(model: Model, costs: F64) -> Model:
    unary = UnaryCosts(costs.view(np.uint8), 0, model.terms.unary.starts, model.labels, negated=False)
    return dataclasses.replace(model, terms=model.terms._replace(unary=unary))


def _first_shortlist(model: Model, optimum: Array, run: Run) -> Array:
    """A mask like the unary costs: the optimum's labels, and the k cheapest changes of a single site."""
    rises, held = np.empty(model.entries), model.label_starts[:-1] + optimum
    run.in_turn(partial(local_energies, model.terms, optimum, rises, model.scratch()), model.sites, model.chunk)
    rises -= rises[held].repeat(model.label_counts)
    rises[held] = np.inf
    count = min(run.questions.best - 1, model.entries - 1)
    listed = np.zeros(model.entries, bool)
    listed[np.argpartition(rises, count)[:count]] = listed[held] = True
    return listed


def _ranked_within(model: Model, costs: F64, listed: Array, run: Run) -> Ranking:
    shortlisted = _with_costs(model, np.where(listed, costs, np.inf))
    try:
        solution = solve(shortlisted, Elimination(), dataclasses.replace(run, stop=Stop(), initial=None, iteration=0))
    except TooLarge:
        # Running out of time is refused too, and has another cure.
        run.check()
        detail = "Too many labelings are nearly as good as the best for `best` to rank them. Ask for fewer."
        raise TooLarge(detail, "/best") from None
    if "best" not in solution.extras:
        raise Stopped(solution.stopped)
    ranking: Ranking = solution.extras["best"]
    return ranking


def _ranking(model: Model, optimum: Array, run: Run) -> Ranking:
    costs, starts = model.costs.astype(np.float64), model.label_starts[:-1]
    listed = _first_shortlist(model, optimum, run)
    ranking, guess = _ranked_within(model, costs, listed, run), _FIRST_MARGIN * typical_cost(model)
    share, rng = 1.0, np.random.default_rng(0)
    while True:
        lowest = ranking.energies[0]
        needed = min(ranking.energies[-1], cost_range(model).ceiling + typical_cost(model)) - lowest
        if needed <= 0:
            return ranking
        margin = min(needed, guess)
        tried = ~listed & (rng.random(len(costs), np.float32) < share)
        tempting = _with_costs(model, costs - margin * tried)
        rival = _proved(tempting, ranking.labelings[0], run).labeling
        assert rival is not None
        newcomers = np.count_nonzero(~listed[starts + rival])
        if newcomers and tempting.energy(rival) < lowest:
            if newcomers > _MOST_NEWCOMERS and model.energy(rival) >= lowest + needed:
                share /= _SHARE_STEP
                continue
            listed[starts + rival] = True
            ranking = _ranked_within(model, costs, listed, run)
        elif margin < needed:
            guess *= _GROWTH
        elif share == 1:
            return ranking
        else:
            costs[tried], share = np.inf, min(1.0, share * _SHARE_STEP)
