"""Closes the gap on any model: bound, reduce, eliminate what is narrow, and search and prove the rest side by side."""

import itertools
import math
from contextlib import closing

import numpy as np

from solvers.algorithms.contraction.buckets import BucketPass, plan_region
from solvers.algorithms.contraction.factor_graph import (
    Restriction,
    components,
    factor_graph,
    factor_graph_memory,
    restricted,
)
from solvers.algorithms.contraction.planning import planner_of
from solvers.algorithms.contraction.slices import best_labeling
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.patience import Patience
from solvers.algorithms.proofs import toulbar2
from solvers.algorithms.proofs.dual import DualBound
from solvers.algorithms.proofs.search import ENTRY_WORK, Search
from solvers.engine.certificate import closing_gap
from solvers.engine.extras import EdgeMessages
from solvers.engine.progress import Progress, Steps
from solvers.errors import Refusal
from solvers.model.model import Array, spans
from solvers.model.traits import cost_range, table_entries
from solvers.runtime.work import MILLISECOND, SECOND

# The bound may take this much unless it is closing the gap. More rules out more labels, but delays the search.
_BOUND_WORK = 120 * MILLISECOND
# Passes of the bound go into one trace row until they reach this, as each row also reads off a labeling.
_BOUND_ROW_WORK, _MOST_PASSES = 0.3 * MILLISECOND, 10
# A site costs a pass of the bound as much as this many table entries.
_ENTRIES_PER_SITE = 50
# Components whose tables stay within this many bits are eliminated at once. More would delay the first search.
_EASY_BITS = 14
# An elimination of this much work is done before any search, which would seldom finish sooner.
_QUICK_WORK = 100 * MILLISECOND
# The planner is told of a budget this many times the search so far, and spends a tenth of it. More would find cheap
# eliminations sooner, and slow the search on models that have none.
_PLANNING_BUDGET = 4
# The search before toulbar2 starts. More gives it a better labeling to beat, but is lost on models that it finds easy.
_WARM_UP = 30 * MILLISECOND
# The least search that is tried in vain before giving up, and the share of the excess that counts as a gain.
_PATIENCE, _WORTHWHILE_GAIN = 1.5 * SECOND, 1e-4
# toulbar2 starts again from a better labeling only once the work has grown by this factor, as it loses its tree.
_RESTART = 8


class Proof:
    """Goes on from an incumbent. Unless it `insists`, it ends when search has long been in vain."""

    def __init__(self, best: Incumbent, insists: bool) -> None:
        self._best, self._model, self._run, self._insists = best, best.model, best.run, insists
        self._rows = itertools.count(1)

    def _progress(self, method: str, changed: int = 0, bound: float | None = None) -> Progress:
        progress = self._best.progress(next(self._rows), changed, bound=bound)
        progress.method = method
        return progress

    def _proved(self, method: str, labeling: Array) -> Progress:
        return Progress(next(self._rows), self._model.energy(labeling), labeling, proved=True, method=method)

    def steps(self, messages: EdgeMessages | None = None) -> Steps:
        self._run.reserve(2 * factor_graph_memory(self._model), "the exact methods")
        dual = DualBound(self._model, self._run, messages)
        # A better incumbent rules out more labels, so the reduction is repeated after a short search.
        for warmed_up in (False, True):
            yield from self._tighten(dual)
            energy, core = self._best.energy, self._reduced(dual.allowed(self._best.labeling, self._best.energy))
            if core.model is None or core.constant == math.inf or cost_range(core.model).floor == math.inf:
                yield self._proved("reduction", core.expand(None))
                return
            if self._can_eliminate(core, _QUICK_WORK):
                yield self._eliminated(core)
                return
            search = Search(Incumbent(core.model, self._run, core.contract(self._best.labeling)))
            while not warmed_up and search.work < _WARM_UP:
                yield self._progress("search", self._adopt(core, search.best, search.next_round()))
            if self._best.energy >= energy:
                break
        yield from self._side_by_side(core, search)

    def _tighten(self, dual: DualBound) -> Steps:
        pass_work = ENTRY_WORK * (table_entries(self._model) + _ENTRIES_PER_SITE * self._model.sites)
        passes, patience = int(min(_MOST_PASSES, 2 + _BOUND_ROW_WORK / pass_work)), Patience(self._model, 0)
        for row in itertools.count(1):
            dual.tighten(passes)
            changed = 0 if dual.bound == math.inf else self._best.take_patches(dual.labeling()) + self._best.sweep()
            yield self._progress("dual", changed, dual.bound)
            patience.note(min(self._best.energy, cost_range(self._model).ceiling), dual.bound)
            if patience.stalled or (row * (passes + 1) * pass_work > _BOUND_WORK and not patience.closing):
                return

    def _reduced(self, allowed: Array) -> Restriction:
        """The model over the allowed labels, with the components that are easy to eliminate settled too."""
        core = restricted(self._model, allowed, self._run)
        if core.model is None:
            return core
        graph, sites = factor_graph(core.model), np.arange(core.model.sites, dtype=np.int32)
        numbers, flat = components(graph)[0], np.zeros(len(sites))
        if not numbers.any():
            return core
        plan = plan_region(graph, sites, _EASY_BITS, flat, self._run, appeal=flat + 1)
        easy = ~np.isin(numbers, np.delete(numbers, plan.order))
        if not easy.any():
            return core
        with self._run.memory.holding(plan.memory, "elimination"):
            labels = core.expand(BucketPass(graph, plan, np.zeros_like(sites), self._run).labeling())
        settled, starts = core.sites[easy], self._model.label_starts
        allowed[spans(starts[settled], self._model.label_counts[settled])] = False
        allowed[starts[settled] + labels[settled]] = True
        return restricted(self._model, allowed, self._run)

    def _can_eliminate(self, core: Restriction, work: float) -> bool:
        """Plans a little further, and says whether the best plan now takes no more than `work`."""
        assert core.model is not None
        planner = planner_of(core.model, self._run)
        planner.improve(1, _PLANNING_BUDGET * work, self._run)
        return planner.best is not None and planner.best.work <= work

    def _eliminated(self, core: Restriction) -> Progress:
        assert core.model is not None
        labeling = best_labeling(planner_of(core.model, self._run), self._run)
        return self._proved("elimination", core.expand(labeling))

    def _adopt(self, core: Restriction, found: Incumbent, changed: int) -> int:
        if changed or found.energy + core.constant < self._best.energy:
            return self._best.take_patches(core.expand(found.labeling))
        return 0

    def _side_by_side(self, core: Restriction, search: Search) -> Steps:
        """Search here and toulbar2 in its process, and elimination once the search has cost about as much."""
        may_eliminate = True
        floor, last_gain, last_energy = cost_range(self._model).floor, search.work, self._best.energy
        with closing(self._rounds(core, search)) as rounds:
            for progress in rounds:
                yield progress
                try:
                    if may_eliminate and self._can_eliminate(core, search.work):
                        yield self._eliminated(core)
                except Refusal:
                    # The search and toulbar2 need far less memory, and go on.
                    may_eliminate = False
                if (energy := self._best.energy) == math.inf:
                    continue
                if last_energy - energy > _WORTHWHILE_GAIN * (energy - floor):
                    last_gain, last_energy = search.work, energy
                if not self._insists and search.work > last_gain + max(_PATIENCE, last_gain):
                    return

    def _rounds(self, core: Restriction, search: Search) -> Steps:
        """Endless. toulbar2 cannot be told of a better labeling, nor given a finer scale, but by starting again."""
        found = search.best
        while toulbar2.AVAILABLE and table_entries(found.model) <= toulbar2.MOST_ENTRIES:
            self._run.check()
            energy, given, restart = self._best.energy, found.energy, _RESTART * search.work
            tolerance = closing_gap(self._model, energy) / 100 if energy < math.inf else 0.0
            with self._run.memory.scope(), closing(toulbar2.Toulbar2(found, tolerance)) as prover:
                while True:
                    # In this order, so that what toulbar2 reports last is not missed.
                    running, bound, news = prover.running, prover.bound, prover.news()
                    if bound < math.inf:
                        bound += core.constant - 2.0**-50 * (abs(bound) + abs(core.constant))
                    if news is not None:
                        # While it finds labelings itself, it is left to run.
                        method, changed, restart = "toulbar2", found.take_patches(news), math.inf
                    else:
                        method = "search"
                        changed = search.next_round() if running else 0
                    yield self._progress(method, self._adopt(core, found, changed), bound)
                    if not running or (found.energy < given and search.work > restart):
                        break
            if not running and found.energy >= given:
                break
        while True:
            yield self._progress("search", self._adopt(core, found, search.next_round()))
