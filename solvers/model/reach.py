"""The labels that a good labeling can take, and so the lowest cost that each term can really reach.

A term's plain minimum is no guide once costs are huge: evidence or a neighbour may block a reward of 1e30, or force a
cost of 1e30 on every labeling.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from solvers.kernels.model.huge import Clique, Reach, SharedPotential, narrow_cliques, narrow_sites
from solvers.model.build.cliques import MOST_FACTOR_SITES
from solvers.model.model import Array, Model
from solvers.model.scale import HUGE, first_factor, ordinary_cost, term_costs
from solvers.model.traits import table_entries
from solvers.runtime.parallel import in_chunks
from solvers.runtime.work import chunk_size

# Passes over the cliques, in alternate directions. Two settle a chain. Stopping early only leaves more labels allowed.
_MOST_PASSES = 6


class ReachableCosts:
    """The labels that a good labeling of the model can take, and each term's lowest cost over them."""

    def __init__(self, model: Model, check: Callable[[], None]) -> None:
        """`check` is called every few milliseconds, and may raise to end the work."""
        self.model, self._check = model, check
        terms = first_factor(model) + model.factor_count
        allowed, narrowed = np.ones(model.entries, np.uint8), np.zeros(model.sites, np.uint8)
        self.reach = Reach(allowed, narrowed, np.zeros(terms), np.full(terms, -1, np.int64), first_factor(model))
        self._narrow(math.inf)

    def excess(self, labeling: Array) -> float:
        """How far the labeling's energy lies above the sum of the lowest reachable costs."""
        if self.reach.lows.max() == math.inf:
            return math.inf
        return float((term_costs(self.model, self.model.terms, labeling) - self.reach.lows).sum())

    def narrow_below(self, labeling: Array, margin: float) -> float:
        """Drops the labels that only labelings at least `margin` worse than this one have. Returns its new `excess`.

        No term of such a labeling can lie further above its lowest cost than the whole of this one does. Dropping
        labels raises other lowest costs, so it is repeated while that pays.
        """
        before, excess = math.inf, self.excess(labeling)
        while excess < before / 2:
            # The excess is a rounded sum, and so is each cost that is compared with it.
            self._narrow(excess * (1 + 2.0**-40) + margin)
            before, excess = excess, self.excess(labeling)
        return excess

    def _narrow(self, limit: float) -> None:
        model, order = self.model, MOST_FACTOR_SITES if self.model.factor_count else 2
        sites, strides, digits = np.zeros((3, order), np.int64)
        clique = Clique(sites, strides, digits, np.empty(order * model.labels))
        shared = _shared_potential(model)
        sites_per_chunk = chunk_size(16 + table_entries(model) / model.sites)
        self._narrow_sites(limit)
        for number in range(_MOST_PASSES):
            narrow = partial(narrow_cliques, model.terms, self.reach, shared, clique, limit, number % 2 == 0)
            changed = False
            for start in range(0, model.sites, sites_per_chunk):
                self._check()
                changed |= narrow(start, min(model.sites, start + sites_per_chunk))
            if not changed:
                return
            self._narrow_sites(limit)

    def _narrow_sites(self, limit: float) -> None:
        model = self.model
        in_chunks(
            lambda start, stop: narrow_sites(model.terms.unary, self.reach, limit, model.scratch(), start, stop),
            model.sites,
            model.chunk,
        )


def _shared_potential(model: Model) -> SharedPotential:
    costs = model.shared_costs
    largest = float(np.abs(costs).max())
    gentle = HUGE * ordinary_cost(model) / largest if largest else math.inf
    return SharedPotential(int(costs.argmin()), int(costs.argmax()), gentle)
