"""Which clusters and links to propagate on: one cluster for each clique, or the mini-buckets of an elimination order.

Both give every site a hub, a cluster of that site alone. For each site, the clusters and links that hold it form a
tree, so no evidence about a site is counted twice by a short cut (Mateescu, Kask, Gogate and Dechter 2010).
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.model.build.cliques import Cliques
from solvers.model.model import NO_I32, starts_of
from solvers.runtime.jit import F64, I32, I64

# A table may join one of this many of its bucket's latest groups. More would pack a bucket with hundreds of tables
# a little better, in quadratic time.
_OPEN_GROUPS = 8


class JoinGraph(NamedTuple):
    """Scopes are numbered as the tables of a `ClusterGraph` are: hubs, the other clusters, and links."""

    starts: I64  # (scopes + 1,) into `sites`
    sites: I32
    order: I32  # the clusters, as a forward pass visits them
    ends: I32  # links × 2: the clusters that each joins
    homes: I32  # by clique: the cluster that takes its table
    splits: int  # how many links would have to go to leave no cycle, at most
    draw_order: I32 = NO_I32  # of mini-buckets: the sites, last eliminated first
    uplinks: I32 = NO_I32  # of mini-buckets, by cluster: the scope of the link that its sum goes over, or -1

    def sizes(self, counts: I64) -> F64:
        """The number of entries of each scope's table."""
        return np.multiply.reduceat(counts.astype(np.float64).take(self.sites), self.starts[:-1])


def clique_graph(cliques: Cliques, sites: int) -> JoinGraph:
    """Each clique is a cluster, linked to the hubs of its sites. On this graph, propagation is plain loopy BP."""
    orders, every_site = cliques.orders, np.arange(sites, dtype=np.int32)
    homes = np.arange(sites, sites + len(orders), dtype=np.int32)
    # A clique comes right after the first of its sites, so that one pass carries news from end to end.
    firsts = np.minimum.reduceat(cliques.sites, cliques.starts[:-1]) if len(orders) else NO_I32
    order = np.argsort(np.concatenate([every_site, firsts]), kind="stable").astype(np.int32)
    lengths = np.concatenate([np.ones(sites, np.int64), orders, np.ones(len(cliques.sites), np.int64)])
    ends = np.stack([cliques.sites, np.repeat(homes, orders)], axis=1)
    scopes = np.concatenate([every_site, cliques.sites, cliques.sites])
    return JoinGraph(starts_of(lengths), scopes, order, ends, homes, len(ends))


class _Waiting(NamedTuple):
    """A table in a bucket: a clique of the model, or else the sum of an earlier cluster."""

    bits: float  # log2 of its number of entries
    ranks: frozenset[int]
    is_clique: bool
    number: int


class MiniBuckets:
    """Makes join graphs along one elimination order (Dechter and Rish 2003). A site's *rank* is its place in it.

    A site's bucket holds the tables whose first site in the order it is. Elimination would join them all and sum the
    site out. Here they are joined in groups of bounded size, each group's sum goes on to a later bucket alone, and the
    groups hear of each other only through the site's hub.
    """

    def __init__(self, cliques: Cliques, counts: I64, order: I32) -> None:
        self._order = order
        self._bits: list[float] = np.log2(counts.take(order)).tolist()
        ranks = np.argsort(order).take(cliques.sites).tolist()
        self._cliques = [
            self._waiting(frozenset(ranks[start:stop]), True, number)
            for number, (start, stop) in enumerate(itertools.pairwise(cliques.starts.tolist()))
        ]

    def _bits_of(self, ranks: frozenset[int]) -> float:
        return sum(map(self._bits.__getitem__, ranks))

    def _waiting(self, ranks: frozenset[int], is_clique: bool, number: int) -> _Waiting:
        return _Waiting(self._bits_of(ranks), ranks, is_clique, number)

    def join_graph(self, most_bits: float, run: Run) -> JoinGraph:
        """No cluster has more than 2^`most_bits` entries, unless a clique does."""
        sites = len(self._order)
        buckets: list[list[_Waiting]] = [[] for _ in range(sites)]
        for clique in self._cliques:
            buckets[min(clique.ranks)].append(clique)
        hubs = self._order.tolist()
        clusters = [frozenset({rank}) for rank in np.argsort(self._order).tolist()]
        links: list[frozenset[int]] = []
        ends: list[tuple[int, int]] = []
        visits, uplinks, homes, splits = [], {}, np.empty(len(self._cliques), np.int32), 0
        for rank, bucket in enumerate(buckets):
            run.check()
            groups, first = self._grouped(bucket, most_bits), len(clusters)
            for ranks, members in groups:
                cluster = len(clusters)
                clusters.append(ranks)
                for member in members:
                    if member.is_clique:
                        homes[member.number] = cluster
                    else:
                        uplinks[member.number] = len(links)
                        links.append(member.ranks)
                        ends.append((member.number, cluster))
                links.append(frozenset({rank}))
                ends.append((hubs[rank], cluster))
                if rest := ranks - {rank}:
                    buckets[min(rest)].append(self._waiting(rest, False, cluster))
            # With the hub in the middle, news crosses the bucket one way in a forward pass, and back in a backward one.
            middle = first + len(groups) // 2
            visits += [*range(first, middle), hubs[rank], *range(middle, len(clusters))]
            splits += max(0, len(groups) - 1)

        # In every scope, the site that is eliminated first comes last.
        scopes = [sorted(ranks, reverse=True) for ranks in (*clusters, *links)]
        uplink_scopes = np.full(len(clusters), -1, np.int32)
        uplink_scopes[list(uplinks)] = len(clusters) + np.array(list(uplinks.values()), np.int32)
        return JoinGraph(
            starts_of(np.array(list(map(len, scopes)))),
            self._order.take(np.fromiter(itertools.chain.from_iterable(scopes), np.int64)),
            np.array(visits, np.int32),
            np.array(ends, np.int32).reshape(-1, 2),
            homes,
            splits,
            self._order[::-1].copy(),
            uplink_scopes,
        )

    def _grouped(self, bucket: list[_Waiting], most_bits: float) -> list[tuple[frozenset[int], list[_Waiting]]]:
        """Largest first, each table joins the group that it enlarges least, or starts one if it fits in none."""
        everything = frozenset().union(*(table.ranks for table in bucket))
        if self._bits_of(everything) <= most_bits:
            return [(everything, bucket)] if bucket else []
        scopes: list[frozenset[int]] = []
        sizes: list[float] = []
        members: list[list[_Waiting]] = []
        for table in sorted(bucket, key=lambda table: -table.bits):
            chosen, least = len(scopes), math.inf
            for group in range(max(0, len(scopes) - _OPEN_GROUPS), len(scopes)):
                growth = self._bits_of(table.ranks - scopes[group])
                if growth < least and (growth == 0 or sizes[group] + growth <= most_bits):
                    chosen, least = group, growth
            if chosen == len(scopes):
                scopes.append(table.ranks)
                sizes.append(table.bits)
                members.append([table])
            else:
                scopes[chosen] |= table.ranks
                sizes[chosen] += least
                members[chosen].append(table)
        return list(zip(scopes, members, strict=True))
