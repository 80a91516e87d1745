"""The random walk over labelings that annealing cools, and that the search escapes its local minima with."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.energy import Tally, tally_value
from solvers.kernels.local.anneal import Spins, heat_sites, heat_spins, load_spins
from solvers.kernels.terms import TABLE
from solvers.model.model import NO_F64, Model, fact, summed
from solvers.model.traits import cost_range, typical_cost
from solvers.runtime.jit import I32, U64

# The last temperature, as a share of the first. Lower would spend sweeps on a labeling that has frozen.
_COOLING = 0.12
# In typical costs: how far a forbidden entry lies above the others. More would wall in the walk, and less end it there.
_PENALTY = 8
# The work of a sweep, fitted to timings: once, per site of two labels, and per clique of a site beside its labels.
_SWEEP_WORK, _SPIN_WORK, _CLIQUE_WORK = 8000, 4, 16
# In typical costs per root of the sites: with a wider range, running sums would lose the small costs.
_WIDEST_SPIN_RANGE = 1e9

Sweep = Callable[[float, int, int], tuple[int, Tally]]


@fact
def softened(model: Model) -> Model | None:
    """Forbidden combinations get a high finite cost, so that the walk can tell one violation from many.

    `None` if nothing is forbidden.
    """
    if not cost_range(model).forbids:
        return None
    pairwise, factors = model.terms.pairwise, model.terms.factors
    entries = np.concatenate([pairwise.tables, factors.tables])
    penalty = entries.max(initial=0, where=np.isfinite(entries)) + _PENALTY * typical_cost(model)
    pairwise = pairwise._replace(tables=np.minimum(pairwise.tables, penalty))
    factors = factors._replace(tables=np.minimum(factors.tables, penalty))
    return dataclasses.replace(model, terms=model.terms._replace(pairwise=pairwise, factors=factors))


class Walk:
    """A labeling on a random walk, which changes it in place."""

    def __init__(self, model: Model, run: Run, labeling: I32, seed: int) -> None:
        self.model, self.labeling, self._run = softened(model) or model, labeling, run
        self._tally = self.model.tally(labeling)
        cliques = (2 * model.edge_count + len(model.terms.factors.sites)) / model.sites
        # About where a spin glass with these costs and this many neighbours begins to freeze.
        self._hottest = 0.5 * typical_cost(model) * math.sqrt(max(1.0, cliques))
        # Between ordered labels, the smallest step costs far less than the largest, and it must freeze too.
        steps = np.abs(model.shared_costs)[model.labels :] if model.terms.pairwise.kind != TABLE else NO_F64
        self._cooling = _COOLING * (steps[0] / steps[-1] if steps.any() else 1.0)
        random = np.random.default_rng(seed).integers(2**63, size=1, dtype=np.uint64)
        quick = _spin_sweep(self.model, run, labeling, random)
        self._sweep = quick or _site_sweep(self.model, labeling, random)
        site_work = _SPIN_WORK + cliques / 2 if quick else (1 + cliques) * (model.labels + _CLIQUE_WORK)
        self.sweep_work = _SWEEP_WORK + model.sites * site_work

    @property
    def energy(self) -> float:
        """In `self.model`, where nothing but unary costs is forbidden."""
        return tally_value(self._tally)

    def temperature(self, cooled: float) -> float:
        """Falls geometrically as `cooled` goes from 0 to 1."""
        return float(self._hottest * self._cooling**cooled)

    def sweep(self, temperature: float) -> int:
        outcomes = self._run.in_turn(partial(self._sweep, temperature), self.model.sites, 8 * self.model.chunk)
        self._tally = summed((change for _, change in outcomes), self._tally)
        return sum(changed for changed, _ in outcomes)


def _site_sweep(model: Model, labeling: I32, random: U64) -> Sweep:
    energies, stale, scratch = np.empty(model.entries), np.ones(model.sites, np.uint8), model.scratch()
    return lambda heat, start, stop: heat_sites(
        model.terms, labeling, energies, stale, random, heat, scratch, start, stop
    )


def _spin_sweep(model: Model, run: Run, labeling: I32, random: U64) -> Sweep | None:
    """For two labels. Its running sums need costs of like size, or the small ones would drown."""
    costs, graph = cost_range(model), model.terms.graph
    if model.labels != 2 or len(model.terms.unary.starts) or model.factor_count or model.energy(labeling) == math.inf:
        return None
    if costs.ceiling - costs.floor > _WIDEST_SPIN_RANGE * typical_cost(model) * model.sites**0.5:
        return None
    starts = (np.arange(model.sites + 1) * 2 * len(graph.steps) if model.offsets else graph.starts).astype(np.uint32)
    spins = Spins(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]), np.empty(model.sites))
    run.in_parallel(
        lambda start, stop: load_spins(model.terms, labeling, spins, model.scratch(), start, stop),
        model.sites,
        model.chunk,
    )
    return partial(heat_spins, spins, labeling, random)
