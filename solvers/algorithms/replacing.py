"""Replacing an incumbent's labeling as a whole, and improving it on a copy of the model that lies better in memory."""

import numpy as np

from solvers.algorithms.incumbent import Incumbent
from solvers.kernels.energy import STALE, Tally, merged, tally_value
from solvers.kernels.passing.layout import breadth_first, sum_rows
from solvers.kernels.terms import TABLE
from solvers.model.build.graphs import from_ends
from solvers.model.model import Model, fact
from solvers.model.traits import grouped
from solvers.runtime.jit import I32

# Fewer sites fit in the cache in any order.
_FEWEST_SCATTERED = 10_000
# Sites are scattered if the numbers of neighbours lie this share of all apart. At random it is a third.
_SCATTERED_REACH = 0.05


def tally_difference(after: Tally, before: Tally) -> Tally:
    return merged(after, (-before[0], -before[1], -before[2]))


def take_if_lower(best: Incumbent, proposal: I32) -> bool:
    tally = best.model.tally(proposal)
    if lower := tally_value(tally) < best.energy:
        best.labeling[:], best.stale[:] = proposal, STALE
        best.record(0, tally_difference(tally, best.tally))
    return lower


def try_constant(best: Incumbent) -> int:
    """Takes the best labeling of one label everywhere, if it is better, and returns that label.

    It is a good start where smoothing is strong, and often an allowed one where the potential forbids much.
    """
    model, sums, scratch = best.model, np.zeros(best.model.labels), best.model.scratch()
    inside = np.ones(model.sites, np.int32) if model.mask is None else model.mask.astype(np.int32)
    targets = inside - 1

    def add(start: int, stop: int) -> None:
        sum_rows(model.terms.unary, targets, sums, scratch, start, stop)

    best.run.in_turn(add, model.sites, 4 * model.chunk)
    if model.terms.pairwise.kind == TABLE:
        sums[np.isinf(model.shared_costs[:: model.labels + 1])] = np.inf
    shared_labels = int(model.label_counts.min()) if len(model.terms.unary.starts) else model.labels
    label = int(sums[:shared_labels].argmin())
    take_if_lower(best, inside * np.int32(label))
    return label


@fact
def is_scattered(model: Model) -> bool:
    """Whether it is a plain edge list whose neighbours lie far apart, as in a cloud of points."""
    if model.offsets or model.sites < _FEWEST_SCATTERED or not model.edge_count or model.factor_count:
        return False
    if len(model.terms.unary.starts) or len(model.terms.pairwise.table_starts):
        return False
    sample = model.ends.reshape(-1, 2)[:: 1 + model.edge_count // 1000]
    return bool(np.abs(sample[:, 0] - sample[:, 1]).mean() > _SCATTERED_REACH * model.sites)


def gathered_memory(model: Model) -> int:
    return len(model.terms.unary.data) + 32 * model.edge_count + 24 * model.sites


class GatheredCopy:
    """An incumbent of a scattered model, renumbered so that neighbours lie close. Cuts are much quicker on it."""

    def __init__(self, original: Incumbent) -> None:
        model, self._original = original.model, original
        self._order, ranks = np.empty(model.sites, np.int32), np.empty(model.sites, np.int32)
        breadth_first(model.terms.graph, self._order, ranks)
        ends = ranks.take(model.ends.reshape(-1, 2))
        by_site = grouped(np.ascontiguousarray(ends[:, 0]), model.sites)[1]
        original.run.check()
        graph, count, _, ends = from_ends(model.sites, ends.take(by_site, 0), model.terms.graph.weights.take(by_site))
        rows = model.terms.unary.data.reshape(model.sites, -1).take(self._order, 0)
        terms = model.terms._replace(unary=model.terms.unary._replace(data=rows.reshape(-1)), graph=graph)
        copy = Model(terms, (model.sites,), count, ends=ends)
        self.best = Incumbent(copy, original.run, original.labeling.take(self._order))
        self._written = self.best.tally

    def write_back(self) -> None:
        self._original.labeling[self._order] = self.best.labeling
        self._original.record(0, tally_difference(self.best.tally, self._written))
        self._written = self.best.tally
