"""Propagation on a cluster graph, as tables of costs that are made to agree (Jensen, Lauritzen and Olesen 1990).

A *cluster* is a set of sites with a table over their labels. A *link* joins two clusters, and has a table over some
sites that they share. Each table has a weight, and at all times, for every labeling,

    energy = Σ clusters' weighted tables - Σ links' weighted tables.

To send over a link is to sum (or minimise) the sender's table down to the link's sites, and to add the difference from
the link's table to the link. The receiver gets that difference times the link's weight over its own, which keeps the
equation. Once nothing changes, every table is the belief about its sites. An entry that is infinite in a link is so in
both its clusters, and stands for itself.

With all weights 1 this is belief propagation. Smaller ones give the weighted mini-buckets of Liu and Ihler (2011).
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.exponentials import WEIGHTLESS, cost_of, mass_of
from solvers.kernels.terms import add, copy, fill, lowest
from solvers.runtime.jit import F64, I32, I64, U8, inline, kernel
from solvers.runtime.lanes import higher, if_less, lower, span

# A table is walked in blocks of about this many entries. Longer ones vectorise better, but take longer to index.
BLOCK = 128
# Stands in for an infinite cost that is about to be subtracted from another, so that the difference stays infinite.
FAR = 1e300
# A change in an entry is forgiven this share of the entry, as unlikely labels need not settle to the same precision.
_FORGIVEN = 1e-3


class Tables(NamedTuple):
    """Scopes and their tables, end to end. In a table, the last site of the scope varies fastest."""

    starts: I64  # (tables + 1,) into `sites`
    sites: I32
    table_starts: I64  # (tables + 1,) into `values`
    values: F64


class ClusterGraph(NamedTuple):
    """The tables are those of the clusters, and then those of the links. Cluster i is site i alone: its *hub*."""

    counts: I64  # by site: its number of labels
    tables: Tables
    weights: F64  # by table
    ceiling: float  # no finite entry of a link goes higher. Round a cycle of zeros they would grow without end.


class Sends(NamedTuple):
    """The messages of one iteration, in order. All arrays are by message."""

    senders: I32
    links: I32
    receivers: I32
    damped: U8


class ClusterScratch(NamedTuple):
    """Entry `block * b + i` of a cluster's table falls on entry `outer[b] + inner[i]` of a smaller one."""

    strides: I64  # by site, and 0 between uses
    inner: I64  # these two are as long as the longest block
    gathered: F64
    outer: I64  # this and the rest are as long as the largest table
    masses: F64
    fresh: F64
    minima: F64


@inline
def scope_of(tables: Tables, table: int) -> I32:
    scope: I32 = span(tables.sites, tables.starts[table], tables.starts[table + 1] - tables.starts[table])
    return scope


@inline
def values_of(tables: Tables, table: int) -> F64:
    start = tables.table_starts[table]
    values: F64 = span(tables.values, start, tables.table_starts[table + 1] - start)
    return values


@inline
def _extend(offsets: I64, size: int, count: int, stride: int) -> int:
    """Adds a slower axis of `count` labels to the first `size` offsets, and returns their new number."""
    for index in range(size, size * count):
        offsets[np.uint64(index)] = offsets[np.uint64(index - size)] + stride
    return size * count


@inline
def _align(counts: I64, whole: I32, part: I32, scratch: ClusterScratch) -> tuple[int, int]:
    """Fills `inner` and `outer` for a scope and a part of it. Returns the length of a block and their number."""
    stride = 1
    for place in range(len(part) - 1, -1, -1):
        scratch.strides[part[place]] = stride
        stride *= counts[part[place]]
    block = blocks = 1
    scratch.inner[0] = scratch.outer[0] = 0
    for place in range(len(whole) - 1, -1, -1):
        site = whole[place]
        if blocks == 1 and (block == 1 or block * counts[site] <= BLOCK):
            block = _extend(scratch.inner, block, counts[site], scratch.strides[site])
        else:
            blocks = _extend(scratch.outer, blocks, counts[site], scratch.strides[site])
        scratch.strides[site] = 0
    return block, blocks


@inline
def _spread(part: F64, times: float, whole: F64, block: int, blocks: int, scratch: ClusterScratch) -> None:
    """Adds a multiple of a table to an aligned larger one."""
    gathered, inner, outer = span(scratch.gathered, 0, block), scratch.inner, scratch.outer
    for number in range(blocks):
        if number == 0 or outer[number] != outer[number - 1]:
            base = outer[number]
            for index in range(block):
                gathered[index] = times * part[np.uint64(base + inner[index])]
        add(gathered, span(whole, block * number, block))


@inline
def _reduce(whole: F64, part: F64, block: int, blocks: int, scratch: ClusterScratch, summing: bool) -> None:
    """Sums or minimises a table down to an aligned smaller one. Blocks that fall on the same entries go together."""
    gathered, inner, outer = span(scratch.gathered, 0, block), scratch.inner, scratch.outer
    fill(part, 0.0 if summing else np.inf)
    for number in range(blocks):
        values, base = span(whole, block * number, block), outer[number]
        continues = number > 0 and base == outer[number - 1]
        if continues:
            for index in range(block):
                held, value = gathered[index], values[index]
                gathered[index] = held + value if summing else lower(held, value)
            values = gathered
        if number + 1 == blocks or base != outer[number + 1]:
            for index in range(block):
                entry = np.uint64(base + inner[index])
                part[entry] = part[entry] + values[index] if summing else lower(part[entry], values[index])
        elif not continues:
            copy(values, gathered)


@inline
def _weigh(costs: F64, low: float, masses: F64) -> bool:
    """Fills `masses` with exp(low - cost). Returns whether any of them underflowed."""
    lost = 0
    for index in range(len(costs)):
        cost = costs[index] - low
        masses[index] = mass_of(cost)
        lost += (cost >= WEIGHTLESS) & (cost < np.inf)
    return lost > 0


@kernel
def add_terms(graph: ClusterGraph, terms: Tables, homes: I32, scratch: ClusterScratch, start: int, stop: int) -> None:
    """Adds each of a range of terms to the table of its home, a cluster that has all its sites."""
    for term in range(start, stop):
        block, blocks = _align(graph.counts, scope_of(graph.tables, homes[term]), scope_of(terms, term), scratch)
        times = 1 / graph.weights[homes[term]]
        _spread(values_of(terms, term), times, values_of(graph.tables, homes[term]), block, blocks, scratch)


@kernel
def send_messages(
    graph: ClusterGraph, sends: Sends, scratch: ClusterScratch, soft: bool, damping: float, start: int, stop: int
) -> float:
    """Sends a range of the messages. `soft` sums probabilities, and otherwise it takes minima.

    Returns the largest change that a damped message would have made without its damping, in nats.
    """
    tables, change, low, underflowed = graph.tables, 0.0, 0.0, False
    for send in range(start, stop):
        sender, link, receiver = sends.senders[send], sends.links[send], sends.receivers[send]
        costs, held, theirs = values_of(tables, sender), values_of(tables, link), values_of(tables, receiver)
        fresh, minima = span(scratch.fresh, 0, len(held)), span(scratch.minima, 0, len(held))
        if sender < len(graph.counts):
            # A hub's links are over its own site, so it has nothing to sum.
            copy(costs, fresh)
        else:
            if soft and (send == start or sender != sends.senders[send - 1]):
                low = lower(lowest(costs), FAR)
                underflowed = _weigh(costs, low, scratch.masses)
            block, blocks = _align(graph.counts, scope_of(tables, sender), scope_of(tables, link), scratch)
            if underflowed or not soft:
                _reduce(costs, minima if soft else fresh, block, blocks, scratch, False)
            if soft:
                _reduce(scratch.masses, fresh, block, blocks, scratch, True)
                for index in range(len(fresh)):
                    fresh[index] = cost_of(fresh[index])
            if underflowed:
                # Out of range, the largest term of a sum stands for all of it.
                for index in range(len(fresh)):
                    fresh[index] = lower(fresh[index], minima[index] - low)

        least, share = lower(lowest(fresh), FAR), 1 - damping if sends.damped[send] else 1.0
        for index in range(len(fresh)):
            wanted = if_less(fresh[index], np.inf, lower(fresh[index] - least, graph.ceiling), np.inf)
            fresh[index] = share * (wanted - lower(held[index], FAR))
        for index in range(len(fresh) if sends.damped[send] else 0):
            if held[index] < np.inf:
                change = higher(change, abs(fresh[index]) / share - _FORGIVEN * held[index])
        add(fresh, held)
        times = graph.weights[link] / graph.weights[receiver]
        if receiver < len(graph.counts):
            for index in range(len(fresh)):
                theirs[index] += times * fresh[index]
        else:
            block, blocks = _align(graph.counts, scope_of(tables, receiver), scope_of(tables, link), scratch)
            _spread(fresh, times, theirs, block, blocks, scratch)
    return change


@kernel
def soft_minima(tables: Tables, masses: F64, out: F64, start: int, stop: int) -> None:
    """-ln Σ exp(-entry) of each table in a range."""
    for table in range(start, stop):
        costs = values_of(tables, table)
        low, mass = lower(lowest(costs), FAR), 0.0
        _weigh(costs, low, masses)
        for index in range(len(costs)):
            mass += masses[index]
        out[table] = low + cost_of(mass)
