"""A labeling that only ever improves, and the moves that improve it."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from solvers.algorithms.cuts import best_mix
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.kernels.cuts.moves import flag_hopeful, fuse
from solvers.kernels.energy import STALE, Tally, tally_value
from solvers.kernels.local import icm
from solvers.model.model import NO_I32, Array, Model, summed
from solvers.runtime.jit import I32

Outcome = TypeVar("Outcome")

# A tally keeps about 100 bits of the largest sum that it has held. Once the energy is this many times smaller, as when
# a huge cost is no longer paid, it is counted afresh. Less would count more often for digits that nobody reads.
_LARGEST_FALL = 2.0**40


def visit_all(
    model: Model, run: Run, sets: list[I32] | None, visit: Callable[[I32, int, int], Outcome]
) -> list[Outcome]:
    """Every site in index order, or sets of non-neighbours one after another, each in parallel."""
    if sets is None:
        return run.in_turn(partial(visit, NO_I32), model.sites, 4 * model.chunk)
    return [part for sites in sets for part in run.in_parallel(partial(visit, sites), len(sites), model.chunk)]


class Incumbent:
    """Each move changes `labeling` in place and returns how many sites it changed."""

    def __init__(self, model: Model, run: Run, labeling: Array | None = None) -> None:
        """Takes over `labeling`. Without one it starts from the run's, or from each site's cheapest label."""
        if labeling is None:
            labeling = model.first_guess() if run.initial is None else run.initial.copy()
        self.model, self.run, self.labeling = model, run, labeling
        self.tally = model.tally(labeling)
        self._largest_sum = 0.0  # since the tally was last counted afresh
        self.stale = np.full(model.sites, STALE, np.uint8)  # see `mark_stale`

    @property
    def energy(self) -> float:
        return tally_value(self.tally)

    def progress(self, iteration: int, changed: int, final: bool = False, bound: float | None = None) -> Progress:
        return Progress(iteration, self.energy, self.labeling, bound, {"changed": changed}, final=final)

    def record(self, changed: int, change: Tally) -> int:
        """Adds a move's change to the energy."""
        self._largest_sum = max(self._largest_sum, abs(self.tally[0]), abs(change[0]))
        self.tally = summed([change], self.tally)
        if self._largest_sum > _LARGEST_FALL * abs(self.tally[0] + self.tally[1]):
            self.tally, self._largest_sum = self.model.tally(self.labeling), 0.0
        return changed

    def become(self, other: "Incumbent") -> None:
        """Takes over the labeling of another on the same model."""
        self.labeling[:], self.stale[:] = other.labeling, other.stale
        self.tally, self._largest_sum = other.tally, other._largest_sum

    def descend(self, move: Callable[[], int]) -> Steps:
        """Repeats the move until it changes nothing."""
        yield self.progress(0, 0)
        for iteration in itertools.count(1):
            changed = move()
            yield self.progress(iteration, changed, final=not changed)
            if not changed:
                return

    def sweep(self, sets: list[I32] | None = None) -> int:
        """One iteration of ICM."""

        def visit(order: I32, start: int, stop: int) -> tuple[int, Tally]:
            return icm.sweep(self.model.terms, self.labeling, self.stale, order, self.model.scratch(), start, stop)

        outcomes = visit_all(self.model, self.run, sets, visit)
        return self.record(sum(changed for changed, _ in outcomes), summed(change for _, change in outcomes))

    def take_patches(self, proposal: I32) -> int:
        """Takes each connected patch of the proposal that lowers the energy. Overwrites `proposal`."""
        sites = np.flatnonzero(proposal != self.labeling).astype(np.int32)
        return self.record(*fuse(self.model.terms, self.labeling, proposal, sites, np.empty_like(sites), self.stale))

    def take_best_mix(self, proposal: I32, prune: bool = False) -> int:
        """Takes the part of the proposal that a minimum cut finds best, on a pairwise model. Overwrites `proposal`.

        `prune` first drops the sites that could not gain, which pays when the proposal is mostly bad.
        """
        model, labeling = self.model, self.labeling
        if prune:
            hopeful = np.empty(model.sites, np.uint8)
            self.run.in_parallel(partial(flag_hopeful, model.terms, labeling, proposal, hopeful), model.sites, 32768)
            proposal = np.where(hopeful, proposal, labeling)
        mix = best_mix(model, self.run, labeling, proposal)
        return 0 if mix is None else self.take_patches(mix)
