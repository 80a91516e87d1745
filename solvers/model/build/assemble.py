"""Puts the checked parts of a model together."""

from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve, unlimited
from solvers.kernels.local.continuous import Observations
from solvers.kernels.terms import COST_TYPES, POTTS, TABLE, Pairwise, Terms, UnaryCosts
from solvers.model.build.cliques import NO_FACTORS, Cliques, indexed
from solvers.model.build.costs import float_type
from solvers.model.build.graphs import Topology, from_ends, no_edges
from solvers.model.build.potentials import named
from solvers.model.build.unary import SiteCosts
from solvers.model.continuous import ContinuousModel
from solvers.model.model import NO_I32, Array, Members, Model, list_edges, spans
from solvers.runtime.jit import I32


class Evidence(NamedTuple):
    sites: I32
    labels: Array


NO_EVIDENCE = Evidence(NO_I32, NO_I32)
# The site and its label, and the indices and the cost that pinning it passes through.
_BYTES_PER_PINNED_SITE = 32


def assemble(
    sites: SiteCosts,
    topology: Topology | None = None,
    pairwise: Pairwise | None = None,
    cliques: Cliques | None = None,
    evidence: Evidence = NO_EVIDENCE,
    mask: Array | None = None,
    reserve: Reserve = unlimited,
    members: Members | None = None,
) -> Model:
    """Factors of up to two sites become unary costs and edges, and pinned sites have their other labels forbidden."""
    if topology is None or pairwise is None:
        topology, pairwise = no_edges(sites.size), named(POTTS, 0.0, None, sites.labels)
    elif pairwise.kind == TABLE or len(pairwise.table_starts):
        _check_negative_weights(topology, pairwise)
    mask, factors = None if mask is None else mask.reshape(-1), NO_FACTORS
    if cliques is not None:
        orders = cliques.orders
        reserve(24 * len(cliques.tables) + 32 * len(cliques.sites) + 4 * int(orders @ orders), "the factors")
        if mask is not None and not mask[cliques.sites].all():
            site = cliques.sites[mask[cliques.sites].argmin()]
            raise Invalid(f"A factor holds site {site}, which the mask leaves out.", "/model/factors")
        sites = _with_small_factors(sites, cliques, mask, reserve)
        if (orders == 2).any():
            topology, pairwise = _with_pairs(topology, pairwise, cliques.where(orders == 2), reserve)
        factors = indexed(cliques.where(orders > 2), sites.counts)
    if mask is not None or len(evidence.sites):
        outside = 0 if mask is None else len(mask) - int(np.count_nonzero(mask))
        reserve(_BYTES_PER_PINNED_SITE * (outside + len(evidence.sites)), "the pinned sites")
        evidence = _with_masked_sites(evidence, mask)
        sites = _with_evidence(sites, evidence, reserve)
    terms = Terms(_unary(sites), topology.graph, pairwise, factors)
    return Model(terms, sites.shape, topology.edge_count, topology.offsets, *evidence, mask, members=members)


def assemble_continuous(
    sites: SiteCosts,
    data: Observations,
    topology: Topology | None,
    pairwise: Pairwise | None,
    evidence: Evidence,
    mask: Array | None,
    members: Members | None = None,
) -> ContinuousModel:
    model = assemble(sites, topology, pairwise)
    if model.terms.pairwise.weight < 0 or model.terms.graph.weights.min(initial=0) < 0:
        detail = "With continuous labels no weight may be negative: the energy might have no minimum."
        raise Invalid(detail, "/model/pairwise")
    mask = None if mask is None else mask.reshape(-1)
    pinned, values = _with_masked_sites(evidence, mask)
    values = np.concatenate([values[: len(evidence.sites)], data.observed[pinned[len(evidence.sites) :]]])
    data.free[pinned] = 0
    return ContinuousModel(
        model.terms,
        model.shape,
        model.edge_count,
        model.offsets,
        pinned,
        values,
        mask,
        members=members,
        data=data,
    )


def _unary(sites: SiteCosts) -> UnaryCosts:
    return UnaryCosts(
        sites.costs.view(np.uint8), COST_TYPES.index(sites.costs.dtype), sites.starts, sites.labels, sites.negated
    )


def _check_negative_weights(topology: Topology, pairwise: Pairwise) -> None:
    weights = topology.graph.weights
    if topology.offsets and not topology.graph.weights_per_site:
        return  # the inverse lengths of its edges
    if weights.min(initial=0) >= 0:
        return
    forbids = np.isinf(pairwise.tables)
    if len(pairwise.table_starts):
        forbids = np.logical_or.reduceat(forbids, pairwise.table_starts) & (weights < 0)
    if forbids.any():
        detail = "A negative weight would turn a forbidden table entry into a cost of -inf."
        raise Invalid(detail, "/model/graph/weights")


def _row_starts(sites: SiteCosts, chosen: Array) -> Array:
    return sites.starts[chosen] if len(sites.starts) else chosen.astype(np.int64) * sites.labels


def _with_small_factors(sites: SiteCosts, cliques: Cliques, mask: Array | None, reserve: Reserve) -> SiteCosts:
    """Adds the one-site factors to their sites, and the factors without a site to the first site."""
    orders = cliques.orders
    if not (orders < 2).any():
        return sites
    sites = sites.writable(COST_TYPES[0], reserve)
    costs, singles = sites.costs, cliques.where(orders == 1)
    np.add.at(costs, spans(_row_starts(sites, singles.sites), np.diff(singles.table_starts)), singles.tables)
    if (orders == 0).any():
        if mask is not None and not mask.any():
            raise Invalid("A factor without sites needs a site inside the mask.", "/model/factors")
        first = np.array([0 if mask is None else mask.argmax()])
        costs[spans(_row_starts(sites, first), sites.counts[first])] += cliques.where(orders == 0).tables.sum()
    return sites


def _with_pairs(topology: Topology, pairwise: Pairwise, pairs: Cliques, reserve: Reserve) -> tuple[Topology, Pairwise]:
    """Appends two-site factors as edges with their own tables. A grid becomes an edge list for it."""
    reserve(96 * topology.edge_count, "the graph")
    ends, numbers, weights = list_edges(topology.graph)
    table_starts = pairwise.table_starts[numbers] if len(pairwise.table_starts) else np.full(len(ends), -1)
    pairwise = pairwise._replace(
        tables=np.concatenate([pairwise.tables, pairs.tables]),
        table_starts=np.concatenate([table_starts, len(pairwise.tables) + pairs.table_starts[:-1]]),
    )
    weights = np.concatenate([weights, np.ones(len(pairs.sites) // 2)])
    return from_ends(topology.graph.sites, np.concatenate([ends, pairs.sites.reshape(-1, 2)]), weights), pairwise


def _with_masked_sites(evidence: Evidence, mask: Array | None) -> Evidence:
    if mask is None:
        return evidence
    if not mask[evidence.sites].all():
        site = evidence.sites[mask[evidence.sites].argmin()]
        raise Invalid(f"Site {site} is pinned, but the mask leaves it out.", "/model/evidence")
    outside = np.flatnonzero(~mask).astype(np.int32)
    return Evidence(
        np.concatenate([evidence.sites, outside]), np.concatenate([evidence.labels, np.zeros_like(outside)])
    )


def _with_evidence(sites: SiteCosts, evidence: Evidence, reserve: Reserve) -> SiteCosts:
    sites = sites.writable(float_type(sites.costs), reserve)
    costs = sites.costs
    held = _row_starts(sites, evidence.sites) + evidence.labels
    kept = costs[held]
    if len(sites.starts):
        costs[spans(sites.starts[evidence.sites], sites.counts[evidence.sites])] = np.inf
    else:
        costs.reshape(-1, sites.labels)[evidence.sites] = np.inf
    costs[held] = kept
    return sites
