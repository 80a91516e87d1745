"""Local HCF, with work lists so that an iteration costs in proportion to what changed.

An iteration is `mark_movers`, `move`, `refresh_sites` and `relist`. The first and third only write to the sites they
are given, so a caller may split them among threads; `iterate` runs all four while the lists are too short for that.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.local.stability import Commitments, commit_sites, committed_energy, refresh_sites
from solvers.kernels.terms import UNCOMMITTED, Factors, Graph, Terms, adjacent, degree
from solvers.runtime.jit import F64, I32, I64, U8, inline, kernel
from solvers.runtime.lanes import span

LOG_COLUMNS = ("energy", "uncommitted", "changed")
# CANDIDATES may move next. STALE need a new stability. WAITING are unstable but above the threshold. TIED may commit
# once no site is unstable. Each list has a flag bit, so that it holds a site at most once.
CANDIDATES, STALE, WAITING, TIED = range(4)
_MOVES = 16  # the flag bit, after those of the lists, of a candidate that moves in this iteration
ANY_UNSTABLE = -float(np.finfo(np.float64).smallest_subnormal)


class Agenda(NamedTuple):
    candidates: I32
    stale: I32
    waiting: I32
    tied: I32
    sizes: I64  # of the four lists
    flags: U8
    threshold: F64  # one number: sites with a stability at or below it take part
    confidence: float


@inline
def _push(agenda: Agenda, sites: I32, which: int, site: int) -> None:
    if not agenda.flags[site] & (1 << which):
        agenda.flags[site] |= 1 << which
        sites[agenda.sizes[which]] = site
        agenda.sizes[which] += 1


@inline
def _drain(agenda: Agenda, sites: I32, which: int) -> I32:
    """Empties a list and returns what it held. Its sites may be pushed again while they are read in order."""
    held: I32 = span(sites, 0, agenda.sizes[which])
    for site in held:
        agenda.flags[site] &= ~(1 << which)
    agenda.sizes[which] = 0
    return held


@kernel
def mark_movers(graph: Graph, factors: Factors, state: Commitments, agenda: Agenda, start: int, stop: int) -> None:
    """Flags each of `candidates[start:stop]` whose (stability, index) is lower than that of each active neighbour."""
    for site in span(agenda.candidates, start, stop - start):
        own, flag = state.stability[site], _MOVES
        for index in range(degree(graph, factors, site)):
            other = adjacent(graph, factors, site, index)
            if other >= 0 and (own < 0 or state.labeling[other] == UNCOMMITTED):
                theirs = state.stability[other]
                if (theirs < own) | ((theirs == own) & (other < site)):
                    flag = 0
                    break
        agenda.flags[site] |= flag


@kernel
def move(terms: Terms, state: Commitments, agenda: Agenda) -> int:
    """Moves the flagged candidates, lists them and their neighbours as stale, and returns how many moved."""
    graph, factors, moved = terms.graph, terms.factors, 0
    for site in _drain(agenda, agenda.candidates, CANDIDATES):
        if agenda.flags[site] & _MOVES:
            agenda.flags[site] &= ~_MOVES
            agenda.candidates[moved] = site
            moved += 1
            # At its best label a site is inactive, and no neighbour moves with it.
            state.stability[site] = 0.0
            for index in range(degree(graph, factors, site)):
                other = adjacent(graph, factors, site, index)
                if other >= 0:
                    _push(agenda, agenda.stale, STALE, other)
    commit_sites(terms, state, span(agenda.candidates, 0, moved))
    return moved


@kernel
def relist(graph: Graph, factors: Factors, state: Commitments, agenda: Agenda) -> None:
    """Lists the next candidates from the refreshed stale sites. None are listed once no site is active."""
    stability, threshold = state.stability, agenda.threshold[0]
    stale, links = _drain(agenda, agenda.stale, STALE), 0
    for site in stale:
        links += degree(graph, factors, site)
    # A stale site may have stopped blocking its neighbours. In a dense graph it is quicker to try every site.
    everywhere = links > graph.sites
    if everywhere:
        for site in range(graph.sites):
            if stability[site] <= threshold:
                _push(agenda, agenda.candidates, CANDIDATES, site)
    for site in stale:
        if stability[site] <= threshold:
            _push(agenda, agenda.candidates, CANDIDATES, site)
        elif stability[site] < 0:
            _push(agenda, agenda.waiting, WAITING, site)
        elif state.labeling[site] == UNCOMMITTED:
            _push(agenda, agenda.tied, TIED, site)
        if everywhere:
            continue
        for index in range(degree(graph, factors, site)):
            other = adjacent(graph, factors, site, index)
            if other >= 0 and stability[other] <= threshold:
                _push(agenda, agenda.candidates, CANDIDATES, other)

    if agenda.sizes[CANDIDATES] == 0 and agenda.sizes[WAITING]:
        waiting, least = _drain(agenda, agenda.waiting, WAITING), 0.0
        for site in waiting:
            least = min(least, stability[site])
        if least < 0:
            threshold = min(agenda.confidence * least, ANY_UNSTABLE)
        for site in waiting:
            if stability[site] <= threshold:
                _push(agenda, agenda.candidates, CANDIDATES, site)
            elif stability[site] < 0:
                _push(agenda, agenda.waiting, WAITING, site)
    agenda.threshold[0] = threshold

    if agenda.sizes[CANDIDATES] == 0:
        for site in _drain(agenda, agenda.tied, TIED):
            if state.labeling[site] == UNCOMMITTED:
                _push(agenda, agenda.candidates, CANDIDATES, site)


@kernel
def iterate(terms: Terms, state: Commitments, agenda: Agenda, scratch: F64, log: F64, budget: int) -> int:
    """Runs iterations until `log` (iterations × LOG_COLUMNS) is full or `budget` candidates are spent.

    Returns how many it ran.
    """
    columns = len(LOG_COLUMNS)
    for iteration in range(len(log) // columns):
        budget -= agenda.sizes[CANDIDATES]
        if agenda.sizes[CANDIDATES] == 0 or budget < 0:
            return iteration
        mark_movers(terms.graph, terms.factors, state, agenda, 0, agenda.sizes[CANDIDATES])
        log[iteration * columns + 2] = move(terms, state, agenda)
        refresh_sites(terms, state, agenda.stale, scratch, 0, agenda.sizes[STALE])
        relist(terms.graph, terms.factors, state, agenda)
        log[iteration * columns], log[iteration * columns + 1] = committed_energy(state), state.totals[3]
    return len(log) // columns
