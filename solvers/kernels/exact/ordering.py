"""Greedy elimination orders. Sites are numbered by their place in a region, and all others count as fixed."""

from typing import NamedTuple

import numpy as np

from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.tournament import Tournament, lowest_key, set_key, winner
from solvers.runtime.jit import F64, I32, I64, U8, inline, kernel
from solvers.runtime.lanes import span

WAITING, ELIMINATED, HELD = range(3)
# A sketch's counters: the links in use, and the sites eliminated.
_LINKS, ORDERED = range(2)
FINISHED, UNFINISHED, TOO_WIDE = range(3)
_OVER_LIMIT = 1e12


class Sketch(NamedTuple):
    """The graph as elimination changes it. Links to sites that are gone are skipped, not removed."""

    region: I32
    places: I32  # by site of the model: its place in the region, or -1
    states: U8
    bits: F64  # log2 of the number of labels
    reach: F64  # the sum of the waiting neighbours' bits
    biases: F64  # added to a site's score: below 1 they only break ties
    first_links: I32
    next_links: I32
    link_ends: I32
    pairs: I64  # a hash set of the linked pairs, 0 where empty; its length is a power of two
    queue: Tournament
    counters: I64
    order: I32
    scope_starts: I64  # by position in `order`, and one more
    scopes: I32  # each site's neighbours when it was eliminated
    near: I32  # scratch


@inline
def _pair_slot(sketch: Sketch, a: int, b: int) -> tuple[int, int]:
    """Where the pair is in the set or would go, and its key."""
    key, mask = (np.int64(max(a, b)) << 32) | min(a, b), len(sketch.pairs) - 1
    slot = ((key * 0x5851F42D4C957F2D) >> 34) & mask
    while sketch.pairs[slot] != 0 and sketch.pairs[slot] != key:
        slot = (slot + 1) & mask
    return int(slot), int(key)


@inline
def _link_all(sketch: Sketch, sites: I32) -> None:
    for index in range(len(sites)):
        for earlier in range(index):
            slot, key = _pair_slot(sketch, sites[index], sites[earlier])
            if sketch.pairs[slot] == 0:
                sketch.pairs[slot] = key
                for site, other in ((sites[index], sites[earlier]), (sites[earlier], sites[index])):
                    link = sketch.counters[_LINKS]
                    sketch.counters[_LINKS] += 1
                    sketch.link_ends[link], sketch.next_links[link] = other, sketch.first_links[site]
                    sketch.first_links[site] = link
                    sketch.reach[site] += sketch.bits[other]


@inline
def _has_room(sketch: Sketch, count: int) -> bool:
    return bool(sketch.counters[_LINKS] + count * count <= len(sketch.link_ends))


@inline
def _neighbours(sketch: Sketch, site: int, out: I32) -> int:
    """Lists the waiting neighbours, and drops the links to the others on the way."""
    count, link, before = 0, sketch.first_links[site], -1
    while link >= 0:
        following = sketch.next_links[link]
        if sketch.states[sketch.link_ends[link]] == WAITING:
            out[count], before = sketch.link_ends[link], link
            count += 1
        elif before < 0:
            sketch.first_links[site] = following
        else:
            sketch.next_links[before] = following
        link = following
    return count


@inline
def _score(sketch: Sketch, site: int, limit: float, by_fill: bool) -> None:
    """The links that eliminating the site would add, or else the size of its table."""
    size = sketch.reach[site] + sketch.bits[site]
    score = _OVER_LIMIT + size if size > limit + 1e-6 else 0.0 if by_fill else size
    if by_fill and score == 0:
        for index in range(_neighbours(sketch, site, sketch.near)):
            for earlier in range(index):
                a, b = sketch.near[index], sketch.near[earlier]
                score += (sketch.pairs[_pair_slot(sketch, a, b)[0]] == 0) * (sketch.bits[a] + sketch.bits[b]) / 2
    set_key(sketch.queue, site, score + sketch.biases[site])


@kernel
def link_sites(graph: FactorGraph, sketch: Sketch, start: int, stop: int) -> bool:
    """Enters the cliques whose first site lies in a range of the region. Returns whether their links fit."""
    for site in span(sketch.region, start, stop - start):
        for member in range(graph.member_starts[site], graph.member_starts[site + 1]):
            clique, count = graph.members[member], 0
            for position in range(graph.starts[clique], graph.starts[clique + 1]):
                sketch.near[count] = sketch.places[graph.sites[position]]
                count += sketch.near[count] >= 0
            if sketch.near[0] == sketch.places[site]:
                if not _has_room(sketch, count):
                    return False
                _link_all(sketch, span(sketch.near, 0, count))
    return True


@kernel
def score_sites(sketch: Sketch, limit: float, by_fill: bool, start: int, stop: int) -> None:
    for place in range(start, stop):
        _score(sketch, place, limit, by_fill)


@kernel
def order_sites(sketch: Sketch, limit: float, by_fill: bool, appeal: F64, budget: int) -> int:
    """Eliminates the site of lowest score for about `budget` steps, while its table has at most `limit` bits.

    When none has: with `appeal` empty, the region is TOO_WIDE. Otherwise one site near the best candidate is held at
    its label, the one whose `appeal` times its reach is highest, and elimination goes on.
    """
    while lowest_key(sketch.queue) < np.inf:
        if budget < 0:
            return UNFINISHED
        site, position = winner(sketch.queue), sketch.counters[ORDERED]
        start = sketch.scope_starts[position]
        scope = span(sketch.scopes, start, len(sketch.scopes) - start)
        count = _neighbours(sketch, site, scope)
        if count and (lowest_key(sketch.queue) >= _OVER_LIMIT or not _has_room(sketch, count)):
            if len(appeal) == 0:
                return TOO_WIDE
            for other in span(scope, 0, count):
                if appeal[other] * sketch.reach[other] > appeal[site] * sketch.reach[site]:
                    site = other
            sketch.states[site], count = HELD, _neighbours(sketch, site, scope)
        else:
            sketch.states[site], sketch.order[position], sketch.scope_starts[position + 1] = (
                ELIMINATED,
                site,
                start + count,
            )
            sketch.counters[ORDERED] += 1
            _link_all(sketch, span(scope, 0, count))
        set_key(sketch.queue, site, np.inf)
        for other in span(scope, 0, count):
            sketch.reach[other] -= sketch.bits[site]
            _score(sketch, other, limit, by_fill)
        budget -= 16 + count * min(count, 64) * min(count, 32)
    return FINISHED
