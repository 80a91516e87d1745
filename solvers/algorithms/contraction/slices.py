"""Answers about a whole model, joined from one pass for each labeling of its sliced sites."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from solvers.algorithms.contraction.passes import Contraction, pass_memory
from solvers.algorithms.contraction.planning import Planner
from solvers.algorithms.contraction.trees import TreeSchedule
from solvers.engine.extras import Ranking, probabilities, row_minima
from solvers.engine.run import Run
from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.exact.node_tables import LOGS, MASSES, MINIMA
from solvers.model.model import NO_F64
from solvers.runtime.jit import F64, I32


class Minima(NamedTuple):
    ranking: Ranking
    regrets: F64  # shaped like the unary costs: each min-marginal less the optimum


class Sums(NamedTuple):
    cost: float  # -ln Z
    marginals: F64
    samples: I32  # count × sites


class SlicedContraction:
    def __init__(self, graph: FactorGraph, schedule: TreeSchedule, both_ways: bool, run: Run) -> None:
        """Everything but `minima` without regrets needs `both_ways`."""
        self._starts, self._sliced = graph.label_starts, schedule.sliced
        self._contraction, self._sites = Contraction(graph, schedule, both_ways, run), len(graph.label_starts) - 1

    def _slices(self) -> Iterator[I32]:
        for labels in itertools.product(*map(range, np.diff(self._starts)[self._sliced])):
            held = np.zeros(self._sites, np.int32)
            held[self._sliced] = labels
            yield held

    def minima(self, count: int, with_regrets: bool) -> Minima:
        """The `count` best labelings, and if asked the regrets. Both are void if the first energy is infinite."""
        labelings, energies = np.zeros((count, self._sites), np.int32), np.full(count, np.inf)
        regrets = np.full(self._starts[-1], np.inf) if with_regrets else NO_F64
        for held in self._slices():
            lowest, before = self._contraction.inward(MINIMA, held), energies[0]
            if lowest < energies[-1]:
                found = self._contraction.best(count)
                energies = np.concatenate([energies, lowest + found.energies])
                kept = np.argsort(energies, kind="stable")[:count]
                labelings, energies = np.concatenate([labelings, found.labelings])[kept], energies[kept]
            if with_regrets and lowest < math.inf:
                own = self._contraction.outward()
                own -= row_minima(own, self._starts)
                regrets = np.minimum(regrets + (before - energies[0]), own + (lowest - energies[0]))
        return Minima(Ranking(labelings, energies), regrets)

    def sums(self, with_marginals: bool, count: int, seed: int) -> Sums:
        """For a model that allows some labeling. It draws `count` samples."""
        total, marginals = math.inf, np.zeros(self._starts[-1])
        samples, rng = np.zeros((count, self._sites), np.int32), np.random.default_rng(seed)
        for held in self._slices():
            # Each sample passes to a slice with that slice's share of the mass so far, which ends in true proportions.
            tickets, draws_seed = rng.random(count), int(rng.integers(2**63))
            for ring in (MASSES, LOGS):
                cost = self._contraction.inward(ring, held)
                if cost == math.inf:
                    break
                share = math.exp(-np.logaddexp(0.0, cost - total))
                taken = np.flatnonzero(tickets < share)
                drawn = self._contraction.samples(len(taken), draws_seed) if len(taken) else samples[:0]
                own = self._marginals(ring, with_marginals)
                if own is not None:
                    total = -float(np.logaddexp(-total, -cost))
                    marginals, samples[taken] = (1 - share) * marginals + share * own, drawn
                    break
        return Sums(total, marginals, samples)

    def _marginals(self, ring: int, are_wanted: bool) -> F64 | float | None:
        """Of the slice just summed, or 0 if they need not be made. `None` if scaled masses lost too much."""
        contraction = self._contraction
        if not are_wanted and (ring == LOGS or contraction.stayed_off_the_floor):
            return 0.0
        costs = contraction.outward()
        return probabilities(costs, self._starts) if ring == LOGS or contraction.kept_its_precision else None


def best_labeling(planner: Planner, run: Run) -> I32:
    """The optimum along the planner's best tree, which is sliced if memory is short."""
    schedule = planner.fitted(False, run.memory.available, math.inf, run) or planner.best
    assert schedule is not None
    with run.memory.holding(int(pass_memory(schedule, both_ways=False)), "the tables of elimination"):
        ranking = SlicedContraction(planner.graph, schedule, False, run).minima(1, with_regrets=False).ranking
    return np.array(ranking.labelings[0])
