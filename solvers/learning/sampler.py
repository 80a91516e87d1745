"""Gibbs sampling of hidden labels, and telling when the noisy estimates that come of it have settled."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.learning.gibbs import CURVATURE, FIRST_CLASS, SLOPE, Blocks, SweepSetting, sweep_blocks
from solvers.kernels.model.graph import colour_greedily
from solvers.kernels.terms import Graph
from solvers.learning.field import typical_weight
from solvers.learning.gaussians import Classes, Data
from solvers.model.build.cliques import NO_FACTORS
from solvers.model.model import NO_F64, Array
from solvers.model.traits import grouped
from solvers.runtime.lanes import LANES
from solvers.runtime.work import chunk_size

_NO_F32 = np.empty(0, np.float32)
# Any fixed number would do: the same request gets the same answer.
_SEED = 0
# Numbers are cut off at these, which mean "certain" as well as larger ones do, so that no product overflows float32.
# The first is for sites' weights, means and the smoothness, and the second for precisions and the table's entries.
_LARGE, _VERY_LARGE = 1e6, 1e12
# Under Potts, a site counts for the means and the smoothness by exp(-this · the share of its neighbours that have other
# labels). More keeps blurred borders out of them better, and leaves a thin class fewer sites to go by.
_BORDER_DISCOUNT = 2.0


class Surroundings(NamedTuple):
    """What a sweep draws from, beside the data."""

    table: Array  # labels × labels, at a smoothness of 1
    smoothness: float
    costs: Array = NO_F64  # all the graph's sites × labels, or empty


class Sampler:
    """Draws the labels of some sites given all the others. `labeling`, of all sites, is changed in place."""

    def __init__(
        self, graph: Graph, labels: int, labeling: Array, drawn: Array, data: Data | None = None, run: Run | None = None
    ) -> None:
        """`drawn` lists the sites to draw. With their `data`, each sweep also takes the sums that EM needs."""
        run = run or Run()
        neighbours = 2 * len(graph.steps) or len(graph.neighbours) / graph.sites
        colours, taken = np.empty(graph.sites, np.int32), np.zeros(graph.sites + 1, np.int32)
        run.in_turn(
            partial(colour_greedily, graph, NO_FACTORS, colours, taken), graph.sites, chunk_size(4 * neighbours)
        )
        starts, order = grouped(colours[drawn], int(colours.max()) + 1)
        run.check()
        # Sites of one colour are no neighbours. Each colour fills whole blocks, and `places` has their lanes.
        counts = np.diff(starts)
        self._first_blocks = np.concatenate([[0], np.cumsum(-(-counts // LANES))]).tolist()
        shifts = LANES * np.array(self._first_blocks[:-1]) - starts[:-1]
        self._places = np.empty(len(drawn), np.int64)
        self._places[order] = np.arange(len(drawn)) + np.repeat(shifts, counts)
        run.check()

        lanes, channels = LANES * self._first_blocks[-1], 0 if data is None else len(data.points)
        sites, rows = np.full(lanes, -1, np.int32), np.zeros((1 + channels, lanes), np.float32)
        sites[self._places] = drawn
        if data is not None:
            for row, values in zip(rows, (np.minimum(data.weights, _LARGE), *data.points), strict=True):
                run.check()
                row[self._places] = values
        by_block = rows.reshape(1 + channels, -1, LANES).swapaxes(0, 1).ravel()
        marginals = _NO_F32 if data is None else np.zeros(lanes * labels, np.float32)
        self._unit = typical_weight(graph.weights)
        self._blocks = Blocks(
            graph, 1 / self._unit, labels, channels, sites, by_block, _NO_F32, NO_F64, labeling, marginals
        )
        self._chunk = chunk_size(LANES * (4 * neighbours + labels * (2 + channels)))
        self._seeds = np.random.default_rng(_SEED)

    @staticmethod
    def memory(sites: int, drawn: int, labels: int, channels: int) -> int:
        return 12 * sites + drawn * (48 + 8 * channels + 4 * labels) + 32 * labels**2

    def sweep(self, around: Surroundings, run: Run, classes: Classes | None = None, freshness: float = 1.0) -> Array:
        """Draws each site once. Returns the sums, in the rows of `solvers.kernels.learning.gibbs`.

        `freshness` is this sweep's share in the running mean that `likeliest` goes by.
        """
        labels, table = self._blocks.labels, around.table
        blocks = self._blocks._replace(costs=around.costs.reshape(-1))
        if not np.array_equal(table, 1 - np.eye(labels)):
            blocks = blocks._replace(table=_narrowed(np.stack([table.T, table]) - table.min(), _VERY_LARGE))
        classes = classes or Classes(np.empty((labels, 0)), np.array(1.0))
        setting = SweepSetting(
            _narrowed(classes.means, _LARGE),
            _narrowed(classes.precisions, _VERY_LARGE),
            _narrowed(classes.offsets, _LARGE),
            min(max(around.smoothness * self._unit, -_LARGE), _LARGE),
            freshness,
            0.0 if len(blocks.table) else _BORDER_DISCOUNT,
            int(self._seeds.integers(2**62)),
        )
        parts = []
        for first, last in itertools.pairwise(self._first_blocks):
            parts += run.in_parallel(partial(_sweep_chunk, blocks, setting, first), last - first, self._chunk)
            run.check()
        sums: Array = np.sum(parts, axis=0)
        sums[SLOPE] *= self._unit
        sums[CURVATURE] *= self._unit**2
        return sums

    def likeliest(self) -> Array:
        """The most probable label of each drawn site."""
        marginals = self._blocks.marginals.reshape(-1, self._blocks.labels, LANES)
        return np.asarray(marginals.argmax(axis=1).reshape(-1)[self._places])


def _narrowed(values: Array, limit: float) -> Array:
    return np.asarray(np.clip(values, -limit, limit).astype(np.float32).reshape(-1))


def _sweep_chunk(blocks: Blocks, setting: SweepSetting, first: int, start: int, stop: int) -> Array:
    scratch = np.empty((4 * blocks.labels + 1) * LANES, np.float32)
    sums = np.zeros((FIRST_CLASS + 2 * blocks.labels * (2 + blocks.channels), LANES), np.float32)
    sweep_blocks(blocks, setting, scratch, sums.reshape(-1), first + start, first + stop)
    return np.asarray(sums.sum(axis=1, dtype=np.float64))


class Drift:
    """Watches a noisy sequence of estimates, a window of them at a time."""

    # Under a steady drift, the means of two windows are 3.5 times as far apart as the estimates within one are from
    # its mean. Under noise alone they are closer than that spread, or about as far if successive estimates are alike.
    _SPREADS = 1.5

    def __init__(self, window: int) -> None:
        self._window = window
        self._estimates: list[Array] = []
        self._earlier_mean: Array | None = None

    def has_settled(self, estimate: Array, units: Array, tolerance: float) -> bool:
        """Takes the next estimate. True when, in these units, they drift by less than their noise or the tolerance."""
        self._estimates.append(estimate)
        if len(self._estimates) < self._window:
            return False
        earlier, mean, spread = self._earlier_mean, np.mean(self._estimates, 0), np.std(self._estimates, 0)
        self._earlier_mean, self._estimates = mean, []
        if earlier is None:
            return False
        drift, noise = np.sqrt(np.square([(mean - earlier) / units, spread / units]).sum(axis=1))
        return bool(drift <= max(tolerance, self._SPREADS * noise))
