"""The state that HCF and local HCF share: labels, stabilities and the energy of what is committed.

A site's local energy is recomputed whenever a neighbour moves. For a hub, a site with very many neighbours, that would
take time quadratic in its degree, so hubs keep a running tally per label instead.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, improves, local_energy, relabel, tallied, tally_move, tally_value
from solvers.kernels.terms import (
    UNCOMMITTED,
    Terms,
    edge_layout,
    factor_row,
    factors_of,
    label_range,
    link,
    slots,
    unary_row,
    weighted,
)
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import higher, lower, span


class Commitments(NamedTuple):
    labeling: I32
    stability: F64
    best: I32  # each site's best label when its stability was last refreshed
    hub_starts: I64  # (sites,) where a hub's tallies start, -1 for other sites; empty when there is no hub
    hub_tallies: F64  # three floats for each label of each hub: its cliques, without its unary cost
    totals: F64  # the tally of the committed terms, then the number of uncommitted sites


@inline
def _tally_at(tallies: F64, start: int) -> Tally:
    return tallies[start], tallies[start + 1], tallies[start + 2]


@inline
def _tally_row(tallies: F64, tables: F64, start: int, stride: int, weight: float, sign: float) -> None:
    for label in range(len(tallies) // 3):
        tally = tallied(_tally_at(tallies, 3 * label), weighted(weight, tables[start + stride * label]), sign)
        tallies[3 * label], tallies[3 * label + 1], tallies[3 * label + 2] = tally


@inline
def _tell_hubs(terms: Terms, state: Commitments, site: int, sign: float) -> None:
    """Adds `sign` times the committed site's cliques to the hubs in them."""
    unary, graph, pairwise, factors = terms
    for slot in range(slots(graph, site)):
        hub, edge, weight, first = link(graph, site, slot)
        if hub >= 0 and state.hub_starts[hub] >= 0:
            start, own, others = edge_layout(unary, pairwise, site, hub, edge, first)
            tallies = span(state.hub_tallies, state.hub_starts[hub], 3 * label_range(unary, hub)[1])
            _tally_row(tallies, pairwise.tables, start + own * state.labeling[site], others, weight, sign)
    for factor in factors_of(factors, site):
        for position in range(factors.starts[factor], factors.starts[factor + 1]):
            hub = factors.sites[position]
            if hub != site and state.hub_starts[hub] >= 0:
                start, stride = factor_row(factors, factor, hub, state.labeling)
                if start >= 0:
                    tallies = span(state.hub_tallies, state.hub_starts[hub], 3 * label_range(unary, hub)[1])
                    _tally_row(tallies, factors.tables, start, stride, 1.0, sign)


@inline
def commit(terms: Terms, state: Commitments, site: int) -> None:
    """Moves the site to its best label. Its neighbours' stabilities are left to the caller."""
    totals = state.totals
    totals[3] -= state.labeling[site] == UNCOMMITTED
    # The hubs lose the old label before the move and gain the new one after it. The loop keeps that code single.
    for sign in (-1.0, 1.0):
        if len(state.hub_starts) and state.labeling[site] != UNCOMMITTED:
            _tell_hubs(terms, state, site, sign)
        if sign < 0:
            totals[0], totals[1], totals[2] = relabel(
                terms, state.labeling, site, state.best[site], _tally_at(totals, 0)
            )


@inline
def committed_energy(state: Commitments) -> float:
    return tally_value(_tally_at(state.totals, 0))


@inline
def refresh(terms: Terms, state: Commitments, site: int, scratch: F64) -> None:
    """Recomputes the site's stability and best label."""
    is_hub = len(state.hub_starts) > 0 and state.hub_starts[site] >= 0
    if is_hub:
        costs = unary_row(terms.unary, site, scratch)
        for label in range(len(costs)):
            cliques = _tally_at(state.hub_tallies, state.hub_starts[site] + 3 * label)
            costs[label] = tally_value(tallied(cliques, costs[label], 1.0))
    else:
        costs = local_energy(terms, state.labeling, site, scratch)
    best, low, second = 0, costs[0], np.inf
    for label in range(1, len(costs)):
        best = label if costs[label] < low else best
        second = lower(second, higher(low, costs[label]))
        low = lower(low, costs[label])
    current = state.labeling[site]
    if current == UNCOMMITTED:
        other, held = low, second
    else:
        other = second if best == current else low
        held = costs[current]
        # Rounding can make a tie look like a gain, and such moves could go round for ever. A hub's sums are exact.
        if other < held and not is_hub and not improves(tally_move(terms, state.labeling, site, best, EMPTY_TALLY)):
            other = held
    state.stability[site] = other - held if other != held else 0.0
    state.best[site] = best


@kernel
def commit_sites(terms: Terms, state: Commitments, sites: I32) -> None:
    for site in sites:
        commit(terms, state, site)


@kernel
def refresh_sites(terms: Terms, state: Commitments, sites: I32, scratch: F64, start: int, stop: int) -> None:
    """Refreshes `sites[start:stop]`, or that range of indices if `sites` is empty."""
    for position in range(start, stop):
        refresh(terms, state, sites[position] if len(sites) else position, scratch)
