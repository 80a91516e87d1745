"""Marginals and ln Z of a model too wide for elimination, which get closer for as long as there is time.

It works in rounds, each on a wider join graph. A round propagates beliefs in several ways. Each set of beliefs is an
estimate in itself, and also guides a sampler whose weights correct it. One more sampler anneals and needs no beliefs.
No one of these is best on all models, so each sampler is judged by its own runs, the best gets most of the work, and
`solvers.algorithms.approximate.pools` blends them all. After the widest round that fits, the rest goes to sampling.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.algorithms.approximate.join_graph import JoinGraph
from solvers.algorithms.approximate.pools import LEAST_RUNS, Estimate, Pool, blended, combined, with_missed_modes
from solvers.algorithms.approximate.propagation import Propagation, written_terms
from solvers.algorithms.approximate.sampling import (
    Draws,
    Population,
    annealed_draws,
    guided_draws,
    nearby_draws,
    particle_work,
)
from solvers.algorithms.approximate.widening import Budget, Widening, settle, settling_work
from solvers.engine.extras import probabilities
from solvers.engine.run import Run
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64
from solvers.runtime.parallel import in_parallel
from solvers.runtime.work import MILLISECOND


class _Way(NamedTuple):
    """A way to propagate."""

    caution: float  # see `JoinGraph.weights`
    leans: bool  # whether it starts from the best labeling, and not from flat beliefs


_BOLD_WAYS, _CAUTIOUS_WAYS = (_Way(0.0, True), _Way(0.0, False)), (_Way(0.4, False), _Way(1.0, False))
# Until one way takes this much work, a round tries all four. After that it keeps the better of each pair.
_CHEAP = 20 * MILLISECOND
# A round's propagation may take this share of the work that is left. More gives better guides, and fewer samples.
_ROUND_SHARE = 0.4
# Sampling goes in turns of this many tasks, which threads share. All but one go to the best sampler.
_TASKS = 4
# A task's work: at least this, and this share of all so far. More wastes less on judging, but heeds it later.
_LEAST_TASK, _TASK_SHARE = 8 * MILLISECOND, 0.02
# What Python adds to each step of a sampler.
_STEP_WORK = 0.05 * MILLISECOND
# Particles in a run. More lose less variety to resampling, but leave fewer runs to judge the error by.
_FEWEST_GUIDED, _MOST_GUIDED, _ANNEALED = 32, 4096, 32
# The labels of all particles of a guided run. More would not stay in the cache.
_GUIDED_LABELS = 2_000_000
# For each particle and each label of each site, in all the runs that can be under way at once.
_BYTES_PER_LABEL = 36
# The pools that all rounds together may leave.
_MOST_POOLS = 16
# Chains from the best labeling agree with each other even where they miss much, so they count as this far off.
_NEARBY_BIAS = 0.05
# It stops early once the typical Hellinger distance, and the standard error of ln Z, are judged to be below these.
_CLOSE_MARGINALS, _CLOSE_LOG_PARTITION = 5e-4, 5e-3
# With a larger standard error, a sampler's ln Z is little more than a lower bound.
_CREDIBLE_LOG_PARTITION = 1.0


class _Contender:
    """A pool, and the runs under way that will add to it. Each task of a turn goes on with a run of its own."""

    def __init__(self, begin: Callable[[np.random.Generator], Draws], pool: Pool, rng: np.random.Generator) -> None:
        self._begin, self.pool, self._rngs = begin, pool, rng.spawn(_TASKS)
        self._under_way = [begin(own) for own in self._rngs]

    def advance(self, task: int, work: float) -> list[Population]:
        """Returns the runs that it finished."""
        finished = []
        while work > 0:
            try:
                work -= next(self._under_way[task]) + _STEP_WORK
            except StopIteration as end:
                finished.append(end.value)
                self._under_way[task] = self._begin(self._rngs[task])
        return finished


class Survey:
    """The model must have finite unary costs. `marginals`, `log_partition` and `labelings` hold at any time."""

    def __init__(self, model: Model, run: Run, budget: Budget, best: Array | None, kept: int) -> None:
        """`best` is an allowed labeling of low energy, if one is known. `kept` is the length of `labelings`."""
        self._model, self._run, self._budget, self._best, self._kept = model, run, budget, best, kept
        self._terms, self._rng = written_terms(model, run), np.random.default_rng(run.questions.seed)
        self._least = -math.inf if best is None else -model.energy(best)  # ln Z is no lower
        self._pools: list[Pool] = []
        self._judged: dict[Pool, Estimate] = {}  # of the pools that have enough runs
        self._beliefs: list[F64] = []  # as marginals, the most trusted first
        self._bethe = -math.inf  # the ln Z that goes with the first of them
        self._settled_bethe = -math.inf  # the same, from the latest beliefs that came to rest
        self._is_exact = False
        self.is_infeasible = False
        in_cache = min(_MOST_GUIDED, _GUIDED_LABELS // model.sites)
        in_memory = run.memory.available // (4 * _BYTES_PER_LABEL * model.entries)
        self._guided_size = max(_FEWEST_GUIDED, min(in_cache, in_memory))
        self._annealer = self._sampler(lambda rng: annealed_draws(model, _ANNEALED, rng, run))
        self._nearby: list[_Contender] = []  # it has one sampler, or none
        if best is not None:
            self._nearby.append(self._sampler(partial(nearby_draws, model, best, run=run), _NEARBY_BIAS))

    def steps(self) -> Iterator[None]:
        """Yields whenever the answers have improved. It ends when they are close enough or the budget is spent."""
        model, run, budget = self._model, self._run, self._budget
        pool_bytes = Pool.memory(model.sites, model.entries, self._kept)
        run.reserve(_BYTES_PER_LABEL * self._guided_size * model.entries + _MOST_POOLS * pool_bytes, "the samplers")
        ways, widening, memory = [*_BOLD_WAYS, *_CAUTIOUS_WAYS], Widening(self._terms), run.memory.available / 2
        join = widening.wider(0, memory / len(ways), run)
        while join is not None:
            work = settling_work(join, join.sizes(self._terms.counts))
            with run.memory.scope():
                guides = self._propagate(join, ways if join.splits else ways[:1], work)
                yield
                if not join.splits or self.is_infeasible:
                    return
                # The next round is about to be dear, so this one's samplers must show which ways are worth it.
                on_trial = work > _CHEAP
                count = 2 if on_trial else len(ways)
                join = widening.wider(_ROUND_SHARE * budget.left / count, memory / count, run)
                if join is None:
                    yield from self._sample(self._guided(guides, budget.left), math.inf)
                elif on_trial:
                    samplers = self._guided(guides, work * len(ways))
                    yield from self._sample(samplers, work * len(ways))
                    ways = [self._better(pair, samplers) for pair in (_BOLD_WAYS, _CAUTIOUS_WAYS)]
                    del samplers
                del guides
            if self._is_close():
                return

    def _guided(self, guides: dict[_Way, Propagation], work: float) -> dict[_Way, _Contender]:
        """A sampler for each guide, whose runs are short enough that this much work can judge them all."""
        affordable = work / (2 * LEAST_RUNS * len(guides) * particle_work(next(iter(guides.values()))))
        size = int(np.clip(affordable, _FEWEST_GUIDED, self._guided_size))
        return {way: self._sampler(partial(guided_draws, guide, size, run=self._run)) for way, guide in guides.items()}

    def _sampler(self, begin: Callable[[np.random.Generator], Draws], bias: float = 0.0) -> _Contender:
        self._pools.append(Pool(self._terms.label_starts, self._kept, bias))
        return _Contender(begin, self._pools[-1], self._rng)

    def _propagate(self, join: JoinGraph, ways: list[_Way], work: float) -> dict[_Way, Propagation]:
        terms, run = self._terms, self._run
        guides = [Propagation(terms, join, True, run, way.caution) for way in ways]

        def propagate(index: int) -> tuple[bool, float]:
            if ways[index].leans and self._best is not None and join.splits:
                guides[index].lean_towards(self._best, run)
            has_settled = settle(guides[index], run)
            return has_settled, guides[index].log_partition()

        outcomes = in_parallel(propagate, len(ways))
        self._budget.spent += work * len(ways)
        if any(log_partition == -math.inf for _, log_partition in outcomes):
            self.is_infeasible = True
            return {}
        # Where no sampler can judge, bold beliefs at rest are trusted most, and of those the ones with more mass.
        bold = [index for index, way in enumerate(ways) if not way.caution]
        trusted = max(bold, key=lambda index: outcomes[index] if outcomes[index][0] else (False, ways[index].leans))
        beliefs = [probabilities(guide.beliefs, terms.label_starts) for guide in guides]
        self._beliefs = [beliefs.pop(trusted), *beliefs, *self._beliefs]
        self._bethe, self._is_exact = outcomes[trusted][1], not join.splits
        if outcomes[trusted][0]:
            self._settled_bethe = self._bethe
        if self._is_exact:
            # So are draws by these beliefs, and one run gives all the labelings that are wanted.
            self._pools = [Pool(terms.label_starts, self._kept)]
            exact = _Contender(partial(guided_draws, guides[0], self._kept, run=run), self._pools[0], self._rng)
            while not exact.pool.runs:
                self._take_turn([(exact, 0)], 1.0)
        return dict(zip(ways, guides, strict=True))

    def _sample(self, guided: dict[_Way, _Contender], work: float) -> Iterator[None]:
        """Goes on for this much work and until every guide has been tried, or for as long as it may."""
        budget, until = self._budget, self._budget.spent + work
        # More runs near the best labeling would find nothing new, so that sampler never gets most of the work.
        rivals = [*guided.values(), self._annealer]
        # The annealer has every other turn at exploring, as its runs are the longest and its errors unlike the others'.
        rest = [*guided.values(), *self._nearby]
        others = itertools.cycle([sampler for other in rest for sampler in (self._annealer, other)])
        while budget.left > 0 and not self._is_close():
            if untried := [sampler for sampler in guided.values() if sampler.pool.runs < LEAST_RUNS]:
                untried += [sampler for sampler in self._nearby if sampler.pool.runs < LEAST_RUNS]
                tasks = [(untried[task % len(untried)], task // len(untried)) for task in range(_TASKS)]
            elif budget.spent < until:
                best = min(rivals, key=self._error_of)
                tasks = [(next(others), 0), *((best, task) for task in range(1, _TASKS))]
            else:
                return
            self._take_turn(tasks, max(_LEAST_TASK, min(_TASK_SHARE * budget.spent, budget.left / (4 * _TASKS))))
            yield

    def _take_turn(self, tasks: list[tuple[_Contender, int]], work: float) -> None:
        finished = in_parallel(lambda index: tasks[index][0].advance(tasks[index][1], work), len(tasks))
        self._budget.spent += len(tasks) * work
        for (sampler, _), populations in zip(tasks, finished, strict=True):
            for population in populations:
                sampler.pool.add(population, self._rng)
        found = {pool: estimate for pool in self._pools if (estimate := pool.estimate())}
        judged = with_missed_modes(list(found.values()), self._least, self._terms.label_starts)
        self._judged = dict(zip(found, judged, strict=True))

    def _error_of(self, sampler: _Contender) -> float:
        estimate = self._judged.get(sampler.pool)
        return math.inf if estimate is None else float(estimate.noise.mean())

    def _better(self, pair: tuple[_Way, _Way], samplers: dict[_Way, _Contender]) -> _Way:
        return min((way for way in pair if way in samplers), key=lambda way: self._error_of(samplers[way]))

    def _sampled(self) -> Estimate | None:
        estimates = list(self._judged.values())
        return combined(estimates) if estimates and not self._is_exact else None

    def _is_close(self) -> bool:
        sampled = self._sampled()
        if sampled is None:
            return False
        return bool(np.sqrt(sampled.noise).mean() < _CLOSE_MARGINALS and sampled.variance < _CLOSE_LOG_PARTITION**2)

    def marginals(self) -> F64:
        sampled = self._sampled()
        return self._beliefs[0] if sampled is None else blended(sampled, self._beliefs, self._terms.label_starts)

    def log_partition(self) -> float:
        sampled = self._sampled()
        if sampled is None:
            return self._bethe
        is_credible = sampled.variance < _CREDIBLE_LOG_PARTITION**2
        return sampled.log_partition if is_credible else max(sampled.log_partition, self._settled_bethe)

    def labelings(self) -> Array | None:
        """`kept` × sites: allowed labelings from the best sampler, about as P(x) would give them."""
        estimates = self._judged
        pools = [pool for pool in self._pools if pool.labelings is not None]
        pools.sort(key=lambda pool: estimates[pool].noise.mean() if pool in estimates else math.inf)
        return pools[0].labelings if pools else None
