"""Label costs: expansion for a good labeling, then branch and bound over which labels are used.

A branch holds the labelings that use none of its banned labels and all of its paid ones. None of them has less energy
than the paid labels' costs plus the optimum of the plain model, which has no label costs and forbids the banned labels.
If the plain model's best labeling uses unpaid labels l1 ... lk, the branch splits into those without l1, those with l1
but without l2, and so on. What remains pays for them all, so it has nothing better than that labeling.

Sums are exact fractions, so a huge label cost takes no digits from the rest.
"""

import dataclasses
import heapq
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from solvers.algorithms.label_drops import drop_labels
from solvers.engine.loop import Solution, follow
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stop, Stopped
from solvers.engine.solver import Solver
from solvers.engine.stages import relay, stage
from solvers.errors import Refusal
from solvers.methods.expansion import Expansion
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.label_costs import LABEL_COSTS, LabelCosts
from solvers.model.model import Array, Model, places_in_rows
from solvers.model.traits import table_entries
from solvers.runtime.work import MILLISECOND, SECOND

# What a proof may take unless the caller insists. A large model gets none: one plain solve gives a poor bound.
_PROOF_WORK = 3 * SECOND
# About the work of one plain solve: a fixed part, and a part for each entry of the model's tables.
_SOLVE_WORK, _ENTRY_WORK = MILLISECOND / 2, 100
# The relative error of an energy: a few roundings of float64.
_ROUNDING = 2.0**-50

Unrounded = Fraction | float  # a float only if it is infinite


def has_only_label_costs(model: Model) -> bool:
    """Whether it is a factor graph with label costs, and with no other global term."""
    return model.kinds - FACTOR_GRAPHS == {LABEL_COSTS}


def label_subsets_memory(model: Model, run: Run, inner: Solver) -> int:
    """The estimate of the first method that `label_subsets` would run."""
    if not Expansion().objection(model):
        return Expansion().memory(model, run)
    return _plain_memory(model) + inner.memory(dataclasses.replace(model, global_terms=()), run)


def label_subsets(model: Model, run: Run, inner: Solver, insists: bool) -> Steps:
    """`inner` solves the plain models. `insists` goes on until no branch is left, however many there are."""
    solves = _PROOF_WORK / (_SOLVE_WORK + _ENTRY_WORK * (model.entries + table_entries(model)))
    labeling, energy = run.initial, math.inf
    if not Expansion().objection(model):
        for progress in relay(Expansion(), model, run):
            labeling, energy = progress.labeling, progress.energy
            yield progress
        if not insists and solves < model.labels and energy < math.inf:
            assert labeling is not None
            yield from stage("drop_labels", drop_labels(model, run, labeling), run)
            return
    search = _SubsetSearch(model, run, inner)
    steps = search.steps(labeling, math.inf if insists else max(solves, model.labels))
    try:
        yield from stage("label_subsets", steps, run)
    except Refusal:
        if search.labeling is None:
            raise
        raise Stopped("memory") from None


def _plain_memory(model: Model) -> int:
    return (32 if len(model.terms.unary.starts) else 9) * model.entries + 12 * model.sites


def _without(model: Model, banned: tuple[int, ...]) -> Model:
    """The plain model: no label costs, and these labels forbidden inside the mask."""
    if not banned:
        return dataclasses.replace(model, global_terms=())
    unary, costs = model.terms.unary, model.costs.astype(np.float64)
    if len(unary.starts):
        costs[np.isin(places_in_rows(model.label_counts), banned)] = np.inf
    else:
        costs.reshape(model.sites, -1)[:, banned] = np.inf
    if model.mask is not None:
        costs[model.label_starts[:-1][~model.mask]] = 0
    unary = unary._replace(data=costs.view(np.uint8), cost_type=0, negated=False)
    return dataclasses.replace(model, terms=model.terms._replace(unary=unary), global_terms=())


def _exact(*values: float) -> Unrounded:
    return sum(map(Fraction, values), Fraction()) if all(map(math.isfinite, values)) else sum(values)


def _safely_below(bound: Unrounded) -> float:
    """Far enough below that the rounding of an energy cannot close a gap that is open."""
    return float(bound) - _ROUNDING * abs(float(bound)) if bound < math.inf else math.inf


class _LabelBranch(NamedTuple):
    bound: Unrounded
    banned: tuple[int, ...]
    paid: tuple[int, ...]


class _SubsetSearch:
    def __init__(self, model: Model, run: Run, inner: Solver) -> None:
        term = model.global_term(LabelCosts)
        assert term is not None
        self._model, self._run, self._inner, self._term = model, run, inner, term
        self.labeling: Array | None = None
        self._energy: Unrounded = math.inf
        self._open = [_LabelBranch(-math.inf, tuple(np.flatnonzero(term.costs == np.inf).tolist()), ())]  # a heap
        self._closed: Unrounded = math.inf  # the least bound of the labelings that are in no open branch

    def steps(self, labeling: Array | None, solves: float) -> Steps:
        """One iteration for each branch, that with the lowest bound first."""
        if labeling is not None:
            self._offer(labeling)
        iteration = 0
        while iteration < solves and self._open and self._open[0].bound < self._energy:
            iteration += 1
            self._split(heapq.heappop(self._open))
            bound = min(self._closed, self._open[0].bound) if self._open else self._closed
            energy = math.inf if self.labeling is None else self._model.energy(self.labeling)
            known = _safely_below(bound) if bound > -math.inf else None
            yield Progress(iteration, energy, self.labeling, known, proved=bound >= self._energy)

    def _offer(self, labeling: Array) -> None:
        label_costs = self._term.costs[self._term.in_use(self._model, labeling)]
        energy = _exact(_without(self._model, ()).energy(labeling), *label_costs)
        if energy < self._energy:
            self.labeling, self._energy = labeling.copy(), energy

    def _solve_plain(self, banned: tuple[int, ...]) -> Solution:
        stop = Stop(gap=self._run.stop.gap, absolute_gap=self._run.stop.absolute_gap)
        run = dataclasses.replace(self._run, stop=stop, initial=None, iteration=0)
        with run.memory.scope():
            run.reserve(_plain_memory(self._model), "the search over labels")
            return follow(_without(self._model, banned), self._inner, run, lambda *_: None)

    def _split(self, branch: _LabelBranch) -> None:
        costs, solution, paid = self._term.costs, self._solve_plain(branch.banned), branch.paid
        plain_bound = -math.inf if solution.lower_bound is None else solution.lower_bound

        def bound() -> Unrounded:
            return max(branch.bound, _exact(plain_bound, *costs[list(paid)]))

        if solution.labeling is not None:
            self._offer(solution.labeling)
            # The commonest labels come first: doing without them is soon ruled out, and paying for them raises the
            # bounds of the later branches.
            counts = self._term.counts(self._model, solution.labeling)
            for label in np.argsort(-counts, kind="stable").tolist():
                if counts[label] and costs[label] and label not in paid:
                    heapq.heappush(self._open, _LabelBranch(bound(), (*branch.banned, label), paid))
                    paid = (*paid, label)
        self._closed = min(self._closed, bound())
