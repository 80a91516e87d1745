"""Sweeps of simulated annealing.

A site draws an exponential allowance above its local energy, and moves to another label that lies within it, chosen
evenly. That is slice sampling, which keeps the Gibbs distribution. For two labels it is the Metropolis rule.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.cuts.moves import corners
from solvers.kernels.energy import EMPTY_TALLY, Tally, local_energy, mark_stale, relabel
from solvers.kernels.terms import Terms, copy, label_range, link, slots
from solvers.runtime.jit import F64, I32, U8, U32, U64, inline, kernel
from solvers.runtime.lanes import span

# More bits would draw rarer allowances, above 9 temperatures, from a table that no longer fits the first cache.
_ALLOWANCE_BITS = 12
# The quantiles of the exponential distribution.
ALLOWANCES = -np.log((np.arange(1 << _ALLOWANCE_BITS) + 0.5) / (1 << _ALLOWANCE_BITS))


class Spins(NamedTuple):
    """A two-label pairwise model with finite edges, whose sites keep the cost of a flip up to date."""

    starts: U32  # (sites + 1,) into the next two
    neighbours: U32
    couplings: F64  # what a site's field gains when this neighbour goes from label 0 to 1
    fields: F64  # the local energy of label 1 minus that of label 0


@inline
def _draw(state: np.uint64) -> tuple[np.uint64, float]:
    """The next state of a 64-bit linear congruential generator, and an exponential number from its highest bits."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, ALLOWANCES[state >> np.uint64(64 - _ALLOWANCE_BITS)]


@kernel
def heat_sites(
    terms: Terms,
    labeling: I32,
    energies: F64,
    stale: U8,
    random: U64,
    temperature: float,
    scratch: F64,
    start: int,
    stop: int,
) -> tuple[int, Tally]:
    """`energies`, shaped like the unary costs, holds the local energies of the sites that are not stale."""
    state, changed = random[0], 0
    change: Tally = EMPTY_TALLY
    for site in range(start, stop):
        first, count = label_range(terms.unary, site)
        costs, held = span(energies, first, count), labeling[site]
        if stale[site]:
            copy(local_energy(terms, labeling, site, scratch), costs)
        state, allowance = _draw(state)
        limit, within = costs[held] + temperature * allowance, 0
        for label in range(count):
            within += costs[label] <= limit
        if within > 1:
            # The middle 32 bits of the state choose evenly among the other labels within the limit.
            pick = (int((state >> np.uint64(20)) & np.uint64(0xFFFFFFFF)) * (within - 1)) >> 32
            for label in range(count):
                pick -= costs[label] <= limit and label != held
                if pick < 0:
                    changed, change = changed + 1, relabel(terms, labeling, site, label, change)
                    break
            mark_stale(terms, stale, site)
        stale[site] = 0
    random[0] = state
    return changed, change


@kernel
def load_spins(terms: Terms, labeling: I32, spins: Spins, scratch: F64, start: int, stop: int) -> None:
    """Fills a range of sites. An empty slot couples its site to itself, with no strength."""
    for site in range(start, stop):
        costs = local_energy(terms, labeling, site, scratch)
        spins.fields[site] = costs[1] - costs[0]
        for slot in range(slots(terms.graph, site)):
            other, place, coupling = link(terms.graph, site, slot)[0], spins.starts[site] + slot, 0.0
            if other >= 0:
                neither, theirs, ours, both = corners(terms, site, slot, (0, 1), (0, 1))
                coupling = (both - ours) - (theirs - neither)
            spins.neighbours[place], spins.couplings[place] = site if other < 0 else other, coupling


@kernel
def heat_spins(
    spins: Spins, labeling: I32, random: U64, temperature: float, start: int, stop: int
) -> tuple[int, Tally]:
    state, changed, change, fields = random[0], 0, 0.0, spins.fields
    for site in range(np.uint64(start), np.uint64(stop)):
        state, allowance = _draw(state)
        direction = 1 - 2 * labeling[site]
        cost = direction * fields[site]
        if cost <= temperature * allowance:
            labeling[site] += direction
            changed, change = changed + 1, change + cost
            for slot in range(np.uint64(spins.starts[site]), np.uint64(spins.starts[site + np.uint64(1)])):
                fields[spins.neighbours[slot]] += direction * spins.couplings[slot]
    random[0] = state
    return changed, (change, 0.0, 0.0)
