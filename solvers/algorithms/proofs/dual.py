"""A lower bound for any model, and the labels that it rules out.

For any messages, the energy is the sum of the sites' beliefs (costs plus the messages they get) and of what the cliques
have left (tables less the messages they send). So the minima of all those terms add up to a bound. A label's lift is
how far above their minima it forces its site and the site's cliques: a labeling with that label costs at least the
bound plus the lift, and the label can go if that is more than the best labeling known.

Each minimum is a float64 sum of at most (messages at that term + 2) numbers, so its error is at most that many
roundings of their magnitudes. The bound gives up the sum of those errors, which keeps it a proof.
"""

import math
from functools import partial

import numpy as np

from solvers.algorithms.contraction.factor_graph import factor_graph
from solvers.engine.extras import EdgeMessages, row_minima
from solvers.engine.run import Run
from solvers.kernels.exact.dual import Dual, pass_cliques
from solvers.model.model import NO_F64, Array, Model, spans, starts_of
from solvers.model.traits import cost_range, table_entries, typical_cost
from solvers.runtime.jit import F64, I32
from solvers.runtime.work import chunk_size

# In typical costs. Larger messages would add more rounding error than bound.
_CEILING = 1e4
_ROUNDING = 2.0**-52


class DualBound:
    """Each `tighten` also forbids the labels that some clique no longer allows, which is arc consistency."""

    def __init__(self, model: Model, run: Run, start: EdgeMessages | None = None) -> None:
        self._model, self._run, self._graph = model, run, factor_graph(model)
        graph, counts = self._graph, model.label_counts.take(self._graph.sites)
        starts = starts_of(counts)
        run.reserve(32 * int(starts[-1]) + 48 * model.entries, "the bound's messages")
        self._targets = spans(graph.label_starts.take(graph.sites), counts)
        longest = int(np.diff(starts.take(graph.starts)).max(initial=0))
        scratch = np.empty(longest), np.empty(longest), np.empty(64, np.int64)
        self._dual = Dual(graph.costs.copy(), starts, np.zeros(starts[-1]), _CEILING * typical_cost(model), *scratch)
        self._chunk = chunk_size(table_entries(model) / max(1, len(graph.origins)))
        self.bound, self._lifts = -math.inf, NO_F64
        if start:
            self._take_over(start)

    def _take_over(self, start: EdgeMessages) -> None:
        """TRW-S leaves its bound in chains. Handing each site's belief to its edges keeps it."""
        graph, dual, counts = self._graph, self._dual, self._model.label_counts
        present = self._model.edge_list().weights != 0
        for side, sent in enumerate((start.to_first, start.to_second)):
            sizes = counts[start.ends[:, side]]
            dual.messages[spans(dual.message_starts[side:-1:2], sizes[present])] = sent[np.repeat(present, sizes)]
        beliefs = self._summed()
        degrees = np.repeat(np.maximum(1, np.diff(graph.member_starts)), counts)
        shares = np.minimum((beliefs - np.nan_to_num(row_minima(beliefs, graph.label_starts))) / degrees, dual.ceiling)
        dual.messages[:] -= shares.take(self._targets)
        dual.beliefs[:] = self._summed()

    def _summed(self) -> F64:
        """The beliefs, free of the rounding that their updates have gathered."""
        received = np.bincount(self._targets, self._dual.messages, len(self._graph.costs))
        return np.where(self._dual.beliefs < np.inf, self._graph.costs + received, np.inf)

    def _pass(self, excess: F64) -> list[tuple[float, float]]:
        return self._run.in_turn(
            partial(pass_cliques, self._graph, self._dual, excess), len(self._graph.origins), self._chunk
        )

    def tighten(self, passes: int) -> None:
        for _ in range(passes):
            self._run.check()
            self._pass(NO_F64)
        graph, lifts, beliefs = self._graph, np.zeros(len(self._graph.costs)), self._summed()
        minima, magnitudes = zip(*self._pass(lifts), strict=True)
        lowest = np.minimum.reduceat(beliefs, graph.label_starts[:-1])
        bound = math.fsum(minima) + math.fsum(lowest)
        if bound == math.inf:
            self.bound = bound
            return
        degrees = np.diff(graph.member_starts)
        received = np.bincount(self._targets, np.abs(self._dual.messages), len(beliefs))
        of_sites = (degrees + 2) @ np.maximum.reduceat(received, graph.label_starts[:-1]) + 2 * np.abs(lowest).sum()
        self.bound = bound - _ROUNDING * float(sum(magnitudes) + of_sites + cost_range(self._model).negative)
        self._lifts = lifts + (beliefs - np.repeat(lowest, np.diff(graph.label_starts)))

    def labeling(self) -> I32:
        """Each site's most promising label."""
        starts = self._graph.label_starts
        best = np.flatnonzero(self._lifts == row_minima(self._lifts, starts))
        return np.asarray(best[np.searchsorted(best, starts[:-1])] - starts[:-1], np.int32)

    def allowed(self, labeling: Array, energy: float) -> Array:
        """A mask like the unary costs that keeps an optimum: the labels of `labeling`, and any that could beat it."""
        # With whole costs, a labeling beats this one only by at least 1.
        room = energy - self.bound - (1 if cost_range(self._model).whole else 0)
        allowed = (self._lifts <= room + 1e-9 * (energy - self.bound)) & (self._lifts < np.inf)
        if energy < math.inf:
            allowed[self._graph.label_starts[:-1] + labeling] = True
        return np.asarray(allowed)
