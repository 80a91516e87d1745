"""Which clusters and links to propagate on: a cluster for each clique as here, or wider ones from `mini_buckets`.

Both give every site a hub, a cluster of that site alone. For each site, the clusters and links that hold it form a
tree, so no evidence about a site is counted twice by a short cut (Mateescu, Kask, Gogate and Dechter 2010).
"""

from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.kernels.approximate.clusters import Sends
from solvers.kernels.approximate.draws import DrawPlan
from solvers.model.build.cliques import Cliques
from solvers.model.model import NO_I32, starts_of
from solvers.runtime.jit import F64, I32, I64


class JoinGraph(NamedTuple):
    """Scopes are numbered as the tables of a `ClusterGraph` are: hubs, the other clusters, and links."""

    starts: I64  # (scopes + 1,) into `sites`
    sites: I32
    clusters: int  # with the hubs
    sends: Sends
    homes: I32  # by clique: the cluster that takes its table
    splits: int  # if 0, it has no cycle, and one iteration is exact
    plan: DrawPlan | None = None  # of mini-buckets

    def sizes(self, counts: I64) -> F64:
        """The number of entries of each scope's table."""
        return np.multiply.reduceat(counts.astype(np.float64).take(self.sites), self.starts[:-1])

    def weights(self, caution: float) -> F64:
        """Each table's weight. A bucket's m groups, and their links, get 1 / m^`caution`.

        At 0 the beliefs are usually closest, but too sure, and they may swing or settle on one mode of many. At 1 they
        have one place to settle, are too unsure, and give an upper bound on ln Z. Only mini-buckets can have caution.
        """
        weights = np.ones(len(self.starts) - 1)
        if self.plan is not None:
            hubs, plan = len(self.plan.sites), self.plan
            buckets = self.sites.take(self.starts[hubs + 1 : self.clusters + 1] - 1)
            weights[hubs : self.clusters] = (plan.stops - plan.firsts).take(buckets) ** -float(caution)
            for links in (plan.hub_links, plan.uplinks):
                weights[links[links >= 0]] = weights[: self.clusters][links >= 0]
        return weights


def clique_graph(cliques: Cliques, sites: int, run: Run) -> JoinGraph:
    """Each clique is a cluster, linked to the hubs of its sites. On this graph, propagation is plain loopy BP."""
    run.reserve(160 * len(cliques.sites) + 40 * sites, "the messages")
    run.check()
    orders, every_site = cliques.orders, np.arange(sites, dtype=np.int32)
    homes = np.arange(sites, sites + len(orders), dtype=np.int32)
    # A clique comes right after the first of its sites, so that one pass carries news from end to end.
    firsts = np.minimum.reduceat(cliques.sites, cliques.starts[:-1]) if len(orders) else NO_I32
    ranks = np.argsort(np.argsort(np.concatenate([every_site, firsts]), kind="stable"))
    run.check()
    # Every link sends both ways. First come the messages to later clusters, and then the others in reverse.
    owners, links = np.repeat(homes, orders), len(ranks) + np.arange(len(cliques.sites), dtype=np.int32)
    senders, receivers = np.concatenate([owners, cliques.sites]), np.concatenate([cliques.sites, owners])
    turns = np.where(ranks[senders] < ranks[receivers], ranks[senders], 2 * len(ranks) - ranks[senders])
    order = np.argsort(turns, kind="stable")
    run.check()
    sends = Sends(senders[order], np.tile(links, 2)[order], receivers[order], (receivers[order] < sites).view(np.uint8))
    lengths = np.concatenate([np.ones(sites, np.int64), orders, np.ones(len(links), np.int64)])
    scopes = np.concatenate([every_site, cliques.sites, cliques.sites])
    return JoinGraph(starts_of(lengths), scopes, len(ranks), sends, homes, len(links))
