"""Join graphs whose clusters are the mini-buckets of an elimination of bounded width (Dechter and Rish 2003).

A site's *bucket* is the tables that hold it when its turn comes. Exact elimination would join them all and sum the site
out. Where that is too large, the bucket is *split*: its tables are joined in groups of bounded size, each group's sum
goes on alone, and the groups hear of each other only through the site's hub. Every split closes a cycle and so adds to
the error. The order is chosen as it goes, which takes fewer splits than an order made for exact elimination.
"""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.algorithms.approximate.join_graph import JoinGraph
from solvers.engine.run import Run
from solvers.kernels.approximate.clusters import Sends
from solvers.kernels.approximate.draws import DrawPlan
from solvers.model.build.cliques import Cliques
from solvers.model.model import starts_of
from solvers.runtime.jit import I64

# A table may join one of this many of its bucket's latest groups. More would pack a bucket with hundreds of tables
# a little better, in quadratic time.
_OPEN_GROUPS = 8
# A site in more tables than this counts as too wide, without a look at them. Looking would take quadratic time.
_CROWDED = 48

Scope = frozenset[int]


class _MiniBucket(NamedTuple):
    """A group of tables. They are numbered: the model's cliques, and then each group's sum."""

    scope: Scope
    tables: list[int]


class _Remainder:
    """The tables that are left, by the sites that they hold."""

    def __init__(self, cliques: Cliques, counts: I64, most_bits: float) -> None:
        self._bits: list[float] = np.log2(counts).tolist()
        self._most_bits, self._tables = most_bits, len(cliques.orders)
        self._buckets: list[dict[int, Scope]] = [{} for _ in counts]
        self._sites, self._starts = cliques.sites.tolist(), cliques.starts.tolist()
        self._near: list[Scope] = [frozenset()] * len(counts)  # by site: all its bucket's sites, unless it is crowded
        self._reach = [0.0] * len(counts)  # by site: the bits of its whole bucket

    def _bits_of(self, scope: Scope) -> float:
        return sum(map(self._bits.__getitem__, scope))

    def _survey(self, site: int) -> None:
        bucket = self._buckets[site]
        if len(bucket) > _CROWDED:
            self._near[site], self._reach[site] = frozenset({site}), self._most_bits + len(bucket)
        else:
            self._near[site] = frozenset().union(*bucket.values())
            self._reach[site] = self._bits_of(self._near[site])

    def _score(self, site: int) -> float:
        """First come the sites that fit, by the pairs of sites that they would newly join, and then the narrowest."""
        if self._reach[site] > self._most_bits:
            return 1e9 + self._reach[site]
        near = self._near[site]
        return sum(len(near - self._near[other]) for other in near)

    def buckets(self, run: Run) -> dict[int, list[_MiniBucket]]:
        """Each site's groups, in the order of elimination."""
        for clique, (start, stop) in enumerate(itertools.pairwise(self._starts)):
            run.check()
            self._enter(clique, frozenset(self._sites[start:stop]))
        sites = range(len(self._buckets))
        for site in sites:
            self._survey(site)
        scores = [self._score(site) for site in sites]
        queue = sorted(zip(scores, sites, strict=True))
        done: dict[int, list[_MiniBucket]] = {}
        while queue:
            score, site = queue[0]
            if site in done or score != scores[site]:
                heapq.heappop(queue)
                continue
            run.check()
            if self._reach[site] > self._most_bits:
                # No site fits. Of those in the way of the narrowest, split one that has a wide reach in few tables.
                site = max(self._near[site], key=lambda one: self._reach[one] / math.sqrt(len(self._buckets[one])))
            done[site] = self._eliminate(site)
            changed = frozenset().union(*(group.scope for group in done[site])) - {site}
            for other in changed:
                self._survey(other)
            for other in changed:
                scores[other] = self._score(other)
                heapq.heappush(queue, (scores[other], other))
        return done

    def _enter(self, table: int, scope: Scope) -> None:
        for site in scope:
            self._buckets[site][table] = scope

    def _eliminate(self, site: int) -> list[_MiniBucket]:
        bucket = self._buckets[site].copy()
        for table, scope in bucket.items():
            for other in scope:
                del self._buckets[other][table]
        fits = bucket and self._reach[site] <= self._most_bits
        groups = [_MiniBucket(self._near[site], list(bucket))] if fits else self._grouped(bucket)
        for group in groups:
            self._enter(self._tables, group.scope - {site})
            self._tables += 1
        return groups

    def _grouped(self, bucket: dict[int, Scope]) -> list[_MiniBucket]:
        """Largest first, each table joins the group that it enlarges least, or starts one if it fits in none."""
        groups: list[_MiniBucket] = []
        for table in sorted(bucket, key=lambda table: -self._bits_of(bucket[table])):
            chosen, least = None, math.inf
            for index in range(max(0, len(groups) - _OPEN_GROUPS), len(groups)):
                growth = self._bits_of(bucket[table] - groups[index].scope)
                if growth < least and (growth == 0 or self._bits_of(groups[index].scope) + growth <= self._most_bits):
                    chosen, least = index, growth
            if chosen is None:
                groups.append(_MiniBucket(bucket[table], [table]))
            else:
                groups[chosen].tables.append(table)
                groups[chosen] = groups[chosen]._replace(scope=groups[chosen].scope | bucket[table])
        return groups


def mini_buckets(cliques: Cliques, counts: I64, most_bits: float, run: Run) -> JoinGraph:
    """No cluster has more than 2^`most_bits` entries, unless a clique does."""
    buckets = _Remainder(cliques, counts, most_bits).buckets(run)
    sites, clique_count = len(counts), len(cliques.orders)
    ranks = {site: rank for rank, site in enumerate(buckets)}
    scopes: list[list[int]] = [[site] for site in range(sites)]
    children: list[list[int]] = [[] for _ in range(sites)]  # by cluster: those whose sums it takes
    homes, members = np.empty(clique_count, np.int32), {}
    for site, groups in buckets.items():
        run.check()
        members[site] = range(len(scopes), len(scopes) + len(groups))
        for group in groups:
            homes[[table for table in group.tables if table < clique_count]] = len(scopes)
            children.append([sites + table - clique_count for table in group.tables if table >= clique_count])
            # The site that is eliminated first comes last.
            scopes.append(sorted(group.scope, key=ranks.__getitem__, reverse=True))

    clusters = len(scopes)
    hub_links, uplinks = [-1] * clusters, [-1] * clusters
    for cluster in range(sites, clusters):
        hub_links[cluster] = len(scopes)
        scopes.append(scopes[cluster][-1:])
        if len(scopes[cluster]) > 1:
            uplinks[cluster] = len(scopes)
            scopes.append(scopes[cluster][:-1])
    run.check()
    firsts, stops = [members[site].start for site in range(sites)], [members[site].stop for site in range(sites)]
    plan = (list(reversed(buckets)), firsts, stops, hub_links, uplinks)
    return JoinGraph(
        starts_of(np.array(list(map(len, scopes)))),
        np.fromiter(itertools.chain.from_iterable(scopes), np.int32),
        clusters,
        _sends(members, children, hub_links, uplinks),
        homes,
        sum(len(groups) - 1 for groups in buckets.values() if groups),
        DrawPlan(*(np.array(column, np.int32) for column in plan)),
    )


def _sends(members: dict[int, range], children: list[list[int]], hub_links: list[int], uplinks: list[int]) -> Sends:
    """Forward, a bucket's groups first agree about its site, and then send their sums on. Backward, they reply."""
    parents = {child: cluster for cluster, own in enumerate(children) for child in own}
    sends: list[tuple[int, int, int, bool]] = []
    for hub, groups in members.items():
        if len(groups) > 1:
            sends += [(group, hub_links[group], hub, True) for group in groups]
        for group in groups:
            sends.append((hub, hub_links[group], group, False))
            if group in parents:
                sends.append((group, uplinks[group], parents[group], False))
    for hub, groups in reversed(members.items()):
        for group in groups:
            sends += [(group, uplinks[child], child, False) for child in children[group]]
            sends.append((group, hub_links[group], hub, len(groups) > 1))
    senders, links, receivers, damped = np.array(sends, np.int32).reshape(-1, 4).T.copy()
    return Sends(senders, links, receivers, damped.astype(np.uint8))
