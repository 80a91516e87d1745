"""HCF's loop."""

import numpy as np

from solvers.kernels.local.stability import Commitments, commit, committed_energy, refresh
from solvers.kernels.terms import UNCOMMITTED, Terms, adjacent, degree
from solvers.kernels.tournament import Tournament, lowest_key, set_key, winner
from solvers.runtime.jit import F64, inline, kernel

LOG_COLUMNS = ("energy", "uncommitted", "site", "label", "stability")


@inline
def _key(state: Commitments, site: int) -> float:
    active = state.labeling[site] == UNCOMMITTED or state.stability[site] < 0
    return float(state.stability[site]) if active else np.inf


@kernel
def enqueue(state: Commitments, queue: Tournament, start: int, stop: int) -> None:
    for site in range(start, stop):
        set_key(queue, site, _key(state, site))


@kernel
def commit_in_turn(terms: Terms, state: Commitments, queue: Tournament, scratch: F64, log: F64) -> int:
    """Runs iterations until no site is active or `log` (iterations × LOG_COLUMNS) is full. Returns how many."""
    graph, factors, columns = terms.graph, terms.factors, len(LOG_COLUMNS)
    for iteration in range(len(log) // columns):
        if lowest_key(queue) == np.inf:
            return iteration
        site, row = winner(queue), iteration * columns
        commit(terms, state, site)
        log[row], log[row + 1] = committed_energy(state), state.totals[3]
        log[row + 2], log[row + 3], log[row + 4] = site, state.labeling[site], lowest_key(queue)
        # A site at its best label is inactive, whatever its stability.
        state.stability[site] = 0.0
        for index in range(-1, degree(graph, factors, site)):
            other = site if index < 0 else adjacent(graph, factors, site, index)
            if other < 0:
                continue
            if other != site:
                refresh(terms, state, other, scratch)
            set_key(queue, other, _key(state, other))
    return len(log) // columns
