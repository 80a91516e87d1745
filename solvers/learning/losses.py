"""How unlikely a truth is under given costs: exactly on a forest, and by pseudo-likelihood elsewhere."""

import math
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.learning.trees import Branches
from solvers.learning.expectations import ForestSums, lone_sites
from solvers.learning.field import HUGE_COST, Field
from solvers.learning.sampler import Sampler, Surroundings
from solvers.model.build.graphs import from_ends
from solvers.model.build.sparse import SparseMatrix, times, transposed_times
from solvers.model.model import Array

UNKNOWN = -1


class Loss(NamedTuple):
    value: float
    by_costs: Array  # its gradient, sites × labels
    by_table: Array  # labels × labels


def clamped(costs: Array, truth: Array) -> Array:
    """The costs with every label forbidden that the truth rules out."""
    allowed = (truth[:, None] == UNKNOWN) | (truth[:, None] == np.arange(costs.shape[1]))
    return np.where(allowed, costs, np.inf)


def _surprise(energy: float, log_partition: float) -> float:
    """Their sum, -ln P. Where they cancel so far that rounding could pass for a gain, it counts as infinite."""
    surprise = energy + log_partition
    return surprise if abs(energy) < HUGE_COST * (1 + surprise) else math.inf


class ForestLoss:
    """-ln P(the known labels) = ln Z - ln Z of the labelings that agree with them."""

    def __init__(self, field: Field, branches: Branches, truth: Array) -> None:
        labels = field.costs.shape[1]
        self._sums, self._truth = ForestSums(branches, labels), truth
        self._complete = bool((truth != UNKNOWN).all())
        if self._complete:
            self._entries = np.arange(len(truth)) * labels + truth
            pairs = truth[field.ends[:, 0]].astype(np.int64) * labels + truth[field.ends[:, 1]]
            self._pairs = np.bincount(pairs, field.weights, labels**2).reshape(labels, labels)

    def __call__(self, costs: Array, table: Array, run: Run) -> Loss:
        """Overwrites `costs`."""
        if not self._complete:
            agreeing = clamped(costs, self._truth)
            given = self._sums.marginalise(agreeing, table, run)
            free = self._sums.marginalise(costs, table, run)
            agreeing -= costs
            return Loss(_surprise(-given.log_partition, free.log_partition), agreeing, given.pairs - free.pairs)
        used = self._pairs != 0
        energy = costs.take(self._entries).sum() + (self._pairs[used] * table[used]).sum()
        free = self._sums.marginalise(costs, table, run)
        np.negative(costs, out=costs).reshape(-1)[self._entries] += 1
        return Loss(_surprise(energy, free.log_partition), costs, self._pairs - free.pairs)


class PseudoLoss:
    """Σ over the known sites of -ln P(its label | its neighbours' labels): Besag's pseudo-likelihood.

    Each term's gradient is 0 on average at the true parameters, which makes the estimate consistent. That stays so
    when unknown neighbours are filled in with a draw from the model, given all known labels.
    """

    def __init__(self, field: Field, truth: Array) -> None:
        self._labels = field.costs.shape[1]
        self._labeling = np.where(truth == UNKNOWN, field.costs.argmin(axis=1), truth).astype(np.int32)
        known = truth != UNKNOWN
        self._known = np.flatnonzero(known)
        self._entries = np.arange(len(self._known)) * self._labels + truth[known]
        self._softmax = ForestSums(lone_sites(len(self._known)), self._labels)

        # An edge votes at each of its known sites, in the column of the other's label: in the first `labels` columns
        # at its first site, and in the rest at its second.
        ends = field.ends.reshape(-1)
        halves = np.flatnonzero(known[ends])
        self._voters, self._sides = ends[halves ^ 1], (halves & 1).astype(np.int32) * self._labels
        rows = (np.cumsum(known, dtype=np.int32) - 1)[ends[halves]]
        shape = len(self._known), 2 * self._labels
        self._votes = SparseMatrix(rows, self._labeling[self._voters] + self._sides, field.weights[halves >> 1], shape)

        self._sampler = None
        if not known[self._voters].all():
            graph = from_ends(len(truth), field.ends, field.weights).graph
            self._sampler = Sampler(graph, self._labels, self._labeling, np.flatnonzero(~known))

    @property
    def needs_draws(self) -> bool:
        return self._sampler is not None

    def draw_unknown(self, costs: Array, table: Array, sweeps: int, run: Run) -> None:
        if self._sampler is None:
            return
        around, potts = Surroundings(table, 1.0, costs), 1 - np.eye(self._labels)
        if math.isfinite(table[0, -1]) and np.array_equal(table, table[0, -1] * potts):
            around = Surroundings(potts, float(table[0, -1]), costs)
        for _ in range(sweeps):
            self._sampler.sweep(around, run)
        self._votes = self._votes._replace(columns=self._labeling[self._voters] + self._sides)

    def __call__(self, costs: Array, table: Array, run: Run) -> Loss:
        labels, complete = self._labels, len(self._known) == len(costs)
        local = times(self._votes, np.concatenate([table.T, table]))
        # A draw may break a hard rule that the truth keeps. Such a site is left out, by making it sure of its label.
        if self.needs_draws and np.isinf(table).any():
            broken = np.flatnonzero(local.take(self._entries) == np.inf)
            local[broken] = np.inf
            local.reshape(-1)[self._entries[broken]] = 0
        local += costs if complete else costs[self._known]
        energy = local.take(self._entries).sum()
        value = _surprise(energy, self._softmax.marginalise(local, np.zeros((labels, labels)), run).log_partition)
        np.negative(local, out=local).reshape(-1)[self._entries] += 1
        by_votes = transposed_times(self._votes, local)
        by_table = by_votes[:labels].T + by_votes[labels:]
        if complete:
            return Loss(value, local, by_table)
        by_costs = np.zeros_like(costs)
        by_costs[self._known] = local
        return Loss(value, by_costs, by_table)
