"""Taking a model apart into its members: the independent models of a stack, or its sequences."""

import dataclasses
import math
from functools import partial

import numpy as np

from solvers.kernels.local.continuous import Observations
from solvers.kernels.model.members import tally_members
from solvers.kernels.terms import COST_TYPES, TABLE, Factors, Pairwise, Terms, UnaryCosts
from solvers.model.build.cliques import NO_FACTORS, Cliques, indexed
from solvers.model.build.graphs import Topology, from_ends
from solvers.model.continuous import ContinuousModel
from solvers.model.model import NO_I64, TALLY_SITES, Array, Members, Model, fact, listed_ends, spans, starts_of
from solvers.model.scale import HUGE, energy_of, has_huge_costs, sums_by_member, term_costs
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.parallel import in_chunks


def members_of(model: Model) -> Members:
    """A plain model is its own only member."""
    return model.members or Members(np.array([0, model.sites], np.int64), stacked=False)


def member(model: Model, index: int) -> Model:
    """One member as a plain model. Its large arrays are views."""
    if model.members is None:
        return model
    plain = member_range(model, index, index + 1)
    plain.members = None
    plain.global_terms = tuple(term.of_member(model, index) for term in model.global_terms)
    if model.members.stacked:
        plain.shape = model.shape[1:]
        plain.offsets = tuple(offset[1:] for offset in model.offsets)
    return plain


def largest_member(model: Model) -> Model:
    """What a solver that takes one member at a time needs its memory for."""
    return model if model.members is None else member(model, int(np.diff(model.members.starts).argmax()))


def member_range(model: Model, first: int, last: int) -> Model:
    """The members from `first` to below `last` as one model, without any global terms."""
    members = members_of(model)
    start, stop = int(members.starts[first]), int(members.starts[last])
    if model.offsets:
        topology, pairwise = _grid_part(model, start, stop), model.terms.pairwise
    else:
        topology, pairwise = _edge_list_part(model, start, stop)
    unary = _unary_part(model.terms.unary, start, stop)
    pinned = _pinned_within(model, start, stop)
    part = dataclasses.replace(
        model,
        terms=Terms(unary, topology.graph, pairwise, _factors_part(model.terms.factors, unary, start, stop)),
        shape=(last - first, *model.shape[1:]) if members.stacked else (stop - start,),
        edge_count=topology.edge_count,
        pinned=model.pinned[pinned] - np.int32(start),
        pinned_labels=model.pinned_labels[pinned],
        mask=None if model.mask is None else model.mask[start:stop],
        global_terms=(),
        members=Members(members.starts[first : last + 1] - start, members.stacked),
    )
    if isinstance(part, ContinuousModel):
        observed, precision, free = part.data
        part.data = Observations(observed[start:stop], precision[start:stop], free[start:stop])
    return part


def member_energies(model: Model, labeling: Array) -> F64:
    """(members,): each one's energy under a flat, complete labeling."""
    members = members_of(model)
    starts = members.starts
    if model.global_terms or isinstance(model, ContinuousModel):
        pieces = np.split(labeling, starts[1:-1])
        return np.array([energy_of(member(model, index), piece) for index, piece in enumerate(pieces)])
    if has_huge_costs(model):
        return sums_by_member(model, term_costs(model, model.terms, labeling))
    energies = np.empty(members.count)
    tally = partial(tally_members, model.terms, np.ascontiguousarray(labeling, np.int32), starts, energies)
    in_chunks(tally, members.count, 1 + TALLY_SITES * members.count // model.sites)
    return energies


def total_energy(model: Model, labeling: Array, energies: F64) -> float:
    """The sum of the members' `energies`. Where huge ones cancel, their rounding would be all that is left of it."""
    if np.isfinite(energies).all() and energies.min() < -HUGE and energies.max() > HUGE and not model.global_terms:
        return energy_of(model, labeling)
    return math.fsum(energies.tolist())


def _unary_part(unary: UnaryCosts, start: int, stop: int) -> UnaryCosts:
    if len(unary.starts):
        begin, end = unary.starts[start], unary.starts[stop]
        starts = unary.starts[start : stop + 1] - begin
    else:
        begin, end, starts = start * unary.labels, stop * unary.labels, NO_I64
    width = COST_TYPES[unary.cost_type].itemsize
    return unary._replace(data=unary.data[begin * width : end * width], starts=starts)


def _grid_part(model: Model, start: int, stop: int) -> Topology:
    """A grid or chain with members has no tables per edge: those make it an edge list."""
    graph = model.terms.graph
    links, weights, per_site = graph.links[start:stop], graph.weights, graph.weights_per_site
    if per_site:
        weights = weights[start * per_site : stop * per_site]
    # Each edge sets one bit at each of its two sites.
    edge_count = int(np.bitwise_count(links).sum()) // 2
    return Topology(graph._replace(sites=stop - start, links=links, weights=weights), edge_count, model.offsets)


def _edge_list_part(model: Model, start: int, stop: int) -> tuple[Topology, Pairwise]:
    graph, pairwise = model.terms.graph, model.terms.pairwise
    halves = graph.halves[graph.starts[start] : graph.starts[stop]]
    edges = np.sort(halves[halves & 1 == 0] >> 1)
    ends = listed_ends(model)[edges]
    topology = from_ends(stop - start, ends - np.int32(start), graph.weights[edges])
    if not len(pairwise.table_starts):
        return topology, pairwise
    # Only the part's own tables go with it, because solvers read and size up `tables` as a whole.
    origins = pairwise.table_starts[edges]
    own = origins >= 0
    sizes = _label_counts(model.terms.unary, ends[own]).prod(axis=1)
    shared = pairwise.tables[: len(model.shared_costs) * (2 if pairwise.kind == TABLE else 1)]
    table_starts = np.full(len(edges), -1, np.int64)
    table_starts[own] = len(shared) + starts_of(sizes)[:-1]
    tables = np.concatenate([shared, pairwise.tables[spans(origins[own], sizes)]])
    return topology, pairwise._replace(tables=tables, table_starts=table_starts)


def _label_counts(unary: UnaryCosts, sites: Array) -> I64:
    if len(unary.starts):
        return np.asarray(unary.starts[sites + 1] - unary.starts[sites])
    return np.full(sites.shape, unary.labels, np.int64)


def _factors_part(factors: Factors, unary_part: UnaryCosts, start: int, stop: int) -> Factors:
    if not len(factors.starts):
        return NO_FACTORS
    chosen = np.unique(factors.members[factors.member_starts[start] : factors.member_starts[stop]])
    orders = factors.starts[chosen + 1] - factors.starts[chosen]
    sizes = factors.table_starts[chosen + 1] - factors.table_starts[chosen]
    sites = factors.sites[spans(factors.starts[chosen], orders)] - np.int32(start)
    tables = factors.tables[spans(factors.table_starts[chosen], sizes)]
    cliques = Cliques(starts_of(orders), sites, starts_of(sizes), tables)
    return indexed(cliques, _label_counts(unary_part, np.arange(stop - start)))


@fact
def _pinned_in_order(model: Model) -> tuple[I32, I64]:
    """The pinned sites sorted, and where each stands in `Model.pinned`."""
    places = np.argsort(model.pinned, kind="stable")
    return model.pinned[places], places


def _pinned_within(model: Model, start: int, stop: int) -> I64:
    """The places in `Model.pinned` of the sites in this range."""
    if not len(model.pinned):
        return NO_I64
    sites, places = _pinned_in_order(model)
    begin, end = np.searchsorted(sites, np.array([start, stop], sites.dtype))
    return np.sort(places[begin:end])
