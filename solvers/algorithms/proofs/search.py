"""Large-neighbourhood search: solve as much of the model as has low width exactly, with the rest held.

Each move holds a different few sites, so a descent ends only in a labeling that no wide change improves. To escape
from there a rival is made: another good labeling, found by annealing or under noisy costs. Fusion then solves exactly
the sites where the two differ, so that the best parts of both survive.

Forbidden entries count as very high costs, so the same moves first work toward an allowed labeling.
"""

import math
from collections.abc import Callable

import numpy as np

from solvers.algorithms.contraction.buckets import BucketPass, plan_region
from solvers.algorithms.contraction.factor_graph import factor_graph
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.walk import Walk
from solvers.kernels.exact.factor_graph import spread
from solvers.model.traits import cost_range, typical_cost
from solvers.runtime.jit import I32
from solvers.runtime.work import MILLISECOND

# Larger regions allow wider changes, but each takes longer to plan than it gains.
_MOST_REGION_SITES = 8000
# The largest table of a move, as a power of two. One more bit doubles a move's time and frees a few more sites.
# With many labels a move needs at least an edge's table. A fusion may go a little further, as it has few sites.
_BITS, _MOST_BITS, _FUSION_BITS = 10, 16, 2
# In typical costs: noise that only breaks ties, so that moves drift along plateaus, and noise that drowns the costs.
_DRIFT, _SCRAMBLE = 1e-9, 8.0
# In typical costs: a change smaller than this is a tie.
_TIE = 1e-6
# In typical costs: what a forbidden entry costs at most. Less would let a move break one rule to save ordinary costs.
_PENALTY = 1e9
# The longest annealing for one rival. Longer gives better rivals, but fewer of them.
_ANNEALING_WORK = 100 * MILLISECOND
# On more sites than this, fusion does more for the time than a descent from an annealed rival would.
_MOST_DESCENDED_SITES = 1000
# The share of the usual rise in energy that the start of rivals may take. More leaves deep basins, and good ones too.
_WANDER = 0.3
# How much of the memory of being held is left after a move. More spreads the holding over more sites.
_HELD_MEMORY = 0.7
# The work of a move, fitted to timings: once, per site planned, per unary cost copied and per place in a clique.
_MOVE_WORK, _SITE_WORK, _COST_WORK, _CLIQUE_WORK = 2e5, 1500, 10, 100
# The work of one entry of an elimination's tables.
ENTRY_WORK = 3


class Search:
    """Improves an incumbent. `work` counts what that has cost: see `solvers.runtime.work`."""

    def __init__(self, best: Incumbent) -> None:
        self.best, self._model, self._run = best, best.model, best.run
        self._rng, self._typical = np.random.default_rng(0), typical_cost(best.model)
        graph, costs = factor_graph(best.model), cost_range(best.model)
        penalty = min(costs.ceiling - costs.floor, _PENALTY * self._typical) + self._typical
        highest = graph.tables.max(initial=0, where=np.isfinite(graph.tables))
        self._graph = graph._replace(tables=np.minimum(graph.tables, highest + max(penalty, self._typical)))
        self._times_held = np.zeros(best.model.sites)
        self._bits = min(_MOST_BITS, max(_BITS, 2 * math.log2(best.model.labels)))
        self._rivals: list[Callable[[], I32]] = [self._annealed, self._scrambled, self._shaken]
        self._spent, self._successes = np.zeros(len(self._rivals)), np.ones(len(self._rivals))
        self._start, self._start_energy, self._usual_rise = best.labeling, math.inf, 0.0
        self.work = 0.0

    def next_round(self) -> int:
        """Returns how many sites changed. The kinds of rival share the work in proportion to their success."""
        if not self.work:
            return self._fuse(self._descended(self.best.labeling, self._ball(_MOST_REGION_SITES), 1))
        kind, before = int((self._spent / self._successes).argmin()), self.work
        rival = self._rivals[kind]()
        changed = self._fuse(rival.copy())
        self._wander(self.best.labeling if changed else rival, always=bool(changed))
        self._spent[kind] += self.work - before
        self._successes[kind] += bool(changed)
        return changed

    def _wander(self, labeling: I32, always: bool) -> None:
        """Rivals start from a labeling that may drift a little above the best, which takes it out of a deep basin."""
        energy = self._model.energy(labeling)
        rise = energy - self._start_energy
        if 0 < rise < math.inf:
            self._usual_rise += (rise - self._usual_rise) / 8
        if always or not rise > _WANDER * self._usual_rise * self._rng.exponential() + _TIE * self._typical:
            self._start, self._start_energy = labeling.copy(), energy

    def _annealed(self) -> I32:
        model, seed = self._model, int(self._rng.integers(2**32))
        walk = Walk(model, self._run, self.best.labeling.copy(), seed)
        # From 30 to about 1,000 sweeps: short walks keep more of the start, and long ones get lower.
        sweeps = min(30 * 2 ** self._rng.uniform(0, 5), 10 + _ANNEALING_WORK / walk.sweep_work)
        for cooled in np.linspace(0, 1, int(sweeps)):
            self._run.check()
            walk.sweep(walk.temperature(cooled))
        self.work += sweeps * walk.sweep_work
        if model.sites > _MOST_DESCENDED_SITES:
            return walk.labeling
        return self._descended(walk.labeling, self._ball(model.sites))

    def _scrambled(self) -> I32:
        """Starts afresh in one neighbourhood, of a thirty-second of the largest region or more, then mends its rim."""
        size, seed = min(self._model.sites, _MOST_REGION_SITES) * 2 ** self._rng.uniform(-5, 0), self._any_site()
        labeling = self._solved(self._start, self._ball(int(size) + 2, seed), self._bits, _SCRAMBLE)
        return self._descended(labeling, self._ball(min(_MOST_REGION_SITES, int(3 * size) + 200), seed))

    def _shaken(self) -> I32:
        """Solves for slightly different costs."""
        region = self._ball(_MOST_REGION_SITES)
        return self._descended(self._solved(self._start, region, self._bits, 2 ** self._rng.uniform(-2, 1)), region)

    def _any_site(self) -> int:
        return int(self._rng.integers(self._model.sites))

    def _ball(self, size: int, seed: int | None = None) -> I32:
        """The `size` sites nearest to `seed`, or to any site."""
        sites = self._model.sites
        if size >= sites:
            return np.arange(sites, dtype=np.int32)
        found, seed = np.empty(size, np.int32), self._any_site() if seed is None else seed
        return found[: spread(self._graph, seed, np.zeros(sites, np.int32), 1, found)]

    def _solved(self, labeling: I32, region: I32, bits: float, noise: float = _DRIFT) -> I32:
        """The best labels for the region, less the sites held to keep its tables small. Those take turns."""
        rng, graph = self._rng, self._graph
        self._times_held *= _HELD_MEMORY
        appeal = (0.2 + rng.random(len(region))) / (1 + self._times_held[region]) ** 2
        plan = plan_region(graph, region, bits, 2 * rng.random(len(region)), self._run, appeal=appeal)
        self._times_held[region] += 1
        self._times_held[plan.order] -= 1
        graph = graph._replace(costs=graph.costs + noise * self._typical * rng.standard_normal(len(graph.costs)))
        self.work += _MOVE_WORK + ENTRY_WORK * plan.work + _SITE_WORK * len(region)
        self.work += _COST_WORK * len(graph.costs) + _CLIQUE_WORK * len(graph.sites)
        return BucketPass(graph, plan, labeling, self._run).labeling()

    def _descended(self, labeling: I32, region: I32, patience: int = 2) -> I32:
        """Repeats the move until `patience` of them in a row have gained nothing."""
        failures, (energy, _, forbidden) = 0, self._model.tally(labeling)
        while failures < patience:
            before, labeling = (forbidden, energy - _TIE * self._typical), self._solved(labeling, region, self._bits)
            energy, _, forbidden = self._model.tally(labeling)
            failures = 0 if (forbidden, energy) < before else failures + 1
        return labeling

    def _fuse(self, rival: I32) -> int:
        best = self.best
        differing = np.flatnonzero(rival != best.labeling).astype(np.int32)
        changed = best.take_patches(rival)
        if not len(differing):
            return changed
        for region in np.array_split(differing, math.ceil(len(differing) / _MOST_REGION_SITES)):
            changed += best.take_patches(self._solved(best.labeling, region, self._bits + _FUSION_BITS))
        return changed
