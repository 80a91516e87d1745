"""Exact marginals, expected pair counts and ln Z of a forest, again and again for new costs and tables."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.learning.chains import WIDEST_TABLE, ChainPass, sum_chains
from solvers.kernels.learning.trees import Branches, TreePass, gather_trees, spread_trees
from solvers.model.model import Array
from solvers.runtime.lanes import LANES
from solvers.runtime.work import SECOND, chunk_size

# With fewer unary costs than this, float64 takes under a millisecond, so its digits are had for nothing.
FEWEST_FOR_FLOAT32 = 10_000
# Trees are shared among threads in pieces of about this many unary costs, whose messages stay in the cache.
_PIECE_COSTS = 60_000
# The float32 pass cannot stop within a chain. A longer one than this takes the other, which is some times slower.
_MOST_UNBROKEN_WORK = SECOND / 2


class Expectation(NamedTuple):
    log_partition: float
    pairs: Array  # labels × labels: Σ over edges of weight · P(a, b), which is the gradient of -ln Z by the table


def lone_sites(count: int) -> Branches:
    """A forest without edges, whose marginals are each site's softmax."""
    return Branches(np.arange(count, dtype=np.int32), np.full(count, -1, np.int32), np.zeros(count), np.zeros(count))


class ForestSums:
    def __init__(self, branches: Branches, labels: int) -> None:
        self._branches, self._labels = branches, labels
        order, parents, down, up = branches
        sites = np.arange(len(order))
        # Each piece starts at the root of the tree that holds a multiple of the piece's size.
        roots = np.flatnonzero(parents[order] < 0)
        holding = np.searchsorted(roots, sites[:: 1 + _PIECE_COSTS // labels], side="right") - 1
        self._bounds = [*np.unique(roots[holding]).tolist(), len(order)]
        in_a_row = np.array_equal(order, sites) and ((parents < 0) | (parents == sites - 1)).all()
        plain = in_a_row and not up.any() and ((down == 0) | (down == 1)).all()
        unbroken_work = np.diff(self._bounds).max() * (40 + labels * labels / 6)
        suits_float32 = len(order) * labels >= FEWEST_FOR_FLOAT32 and unbroken_work <= _MOST_UNBROKEN_WORK
        self._joined = down.astype(np.uint8) if plain and suits_float32 else None

    @staticmethod
    def memory(sites: int, labels: int) -> int:
        pieces = 1 + sites * labels // _PIECE_COSTS
        return sites * (48 + 8 * (labels + LANES)) + 8 * labels**2 * (pieces + 32)

    def marginalise(self, costs: Array, table: Array, run: Run) -> Expectation:
        """Replaces `costs` (sites × labels, contiguous) by the marginals, unless ln Z is -infinity."""
        if self._joined is not None and (table.max() <= table.min() + WIDEST_TABLE < math.inf):
            piece = partial(self._sum_chains, costs, table, self._joined)
        else:
            piece = partial(self._sum_trees, costs, np.ascontiguousarray(table), run)
        found = run.in_parallel(
            lambda first, last: piece(self._bounds[first], self._bounds[last]), len(self._bounds) - 1, 1
        )
        return Expectation(math.fsum(part.log_partition for part in found), np.sum([part.pairs for part in found], 0))

    def _sum_chains(self, costs: Array, table: Array, joined: Array, start: int, stop: int) -> Expectation:
        labels, width = self._labels, -(-self._labels // LANES) * LANES
        transfer, pairs = np.exp(table.min() - table), np.zeros(labels * labels)
        padded = np.zeros((3, labels, width), np.float32)
        padded[0, :, :labels], padded[1, :, :labels] = transfer, transfer.T
        forward, backward, recent = padded.reshape(3, -1)
        filtered, predicted = np.empty((2, (stop - start) * width), np.float32)
        work = ChainPass(labels, forward, backward, filtered, predicted, recent, pairs)
        log_partition = sum_chains(costs[start:stop].reshape(-1), joined[start:stop], work)
        log_partition -= float(table.min()) * np.count_nonzero(joined[start:stop])
        return Expectation(log_partition, pairs.reshape(labels, labels) * transfer)

    def _sum_trees(self, costs: Array, table: Array, run: Run, start: int, stop: int) -> Expectation:
        branches, labels = self._branches, self._labels
        edge, transfer, down_pairs, up_pairs = np.zeros((4, labels * labels))
        masses, shares, marginals = np.empty((3, labels))
        latest, beliefs = np.full(3, np.nan), costs.reshape(-1)
        work = TreePass(
            labels, table.reshape(-1), beliefs, edge, transfer, latest, masses, shares, marginals, down_pairs, up_pairs
        )
        count, size = stop - start, chunk_size(4 * labels * (labels + 8))
        gathered = run.in_turn(lambda first, last: gather_trees(branches, work, stop - last, stop - first), count, size)
        if (log_partition := math.fsum(gathered)) > -math.inf:
            run.in_turn(lambda first, last: spread_trees(branches, work, start + first, start + last), count, size)
        return Expectation(log_partition, down_pairs.reshape(labels, labels) + up_pairs.reshape(labels, labels).T)
