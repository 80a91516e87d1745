"""Forward-backward on chains whose edges all have weight 1, with scaled float32 probabilities and labels in lanes.

A *transfer* is exp(-table), with the table's least entry taken off first. Every row of probabilities is padded with
zeros to whole vectors. The caller sees to it that no table entry is more than `WIDEST_TABLE` above the least. Then
each label keeps a share of the mass that flows along the chain, and nothing that underflows could have mattered.
"""

import math
from typing import Any, NamedTuple

from solvers.kernels.elementary import decay
from solvers.kernels.terms import copy, fill, lowest
from solvers.runtime.jit import F32, F64, U8, inline, kernel
from solvers.runtime.lanes import LANES, as_lanes, higher, if_less, like, span, total

WIDEST_TABLE = 20.0
# A label that costs this much more than its site's best is dropped. Its two edges can make up for 2 · WIDEST_TABLE of
# that, which leaves it a probability of e⁻²⁰ at most. A higher limit would let products fall below float32's range.
_NEGLIGIBLE_COST = 60.0
# Sums in float32 are moved to float64 after this many edges, before their rounding errors add up.
_EDGES_PER_SUM = 256


class ChainPass(NamedTuple):
    """`width` is the number of labels, rounded up to whole vectors."""

    labels: int
    transfer: F32  # labels × width, a row for each label of the earlier site
    transposed: F32
    filtered: F32  # sites × width: each site's probabilities given it and the sites before it
    predicted: F32  # sites × width: the same without the site's own costs, and not normalised
    recent_pairs: F32  # labels × width, zero between calls
    pairs: F64  # labels × labels: times `transfer`, this is the expected count of each pair of labels


@inline
def _combine(shares: F32, rows: Any, vectors: int, part: int) -> Any:
    """One vector of Σ shares[label] · rows[label]."""
    result = rows[part] * shares[0]
    for label in range(1, len(shares)):
        result += rows[label * vectors + part] * shares[label]
    return result


@inline
def _load(costs: F64, work: ChainPass, sites: int, width: int) -> float:
    """Puts each site's costs above their least into `filtered`. Returns the sum of those least costs."""
    floor = 0.0
    fill(as_lanes(work.filtered), like(as_lanes(work.transfer)[0], math.inf))
    for site in range(sites):
        row, out = span(costs, site * work.labels, work.labels), span(work.filtered, site * width, work.labels)
        least = lowest(row)
        floor += least
        for label in range(work.labels):
            out[label] = row[label] - least
    return floor


@inline
def _forward(joined: U8, work: ChainPass, width: int) -> float:
    """Returns the logarithm of the product of the scaling factors."""
    filtered, predicted, transfer = as_lanes(work.filtered), as_lanes(work.predicted), as_lanes(work.transfer)
    vectors, log_scale, scale = width // LANES, 0.0, 1.0
    for site in range(len(joined)):
        mass = like(transfer[0], 0.0)
        for part in range(vectors):
            at = site * vectors + part
            own = if_less(filtered[at], _NEGLIGIBLE_COST, decay(filtered[at]), 0.0)
            if joined[site]:
                predicted[at] = _combine(span(work.filtered, (site - 1) * width, work.labels), transfer, vectors, part)
                own *= predicted[at]
            filtered[at] = own
            mass += own
        factor = total(mass)
        for at in range(site * vectors, (site + 1) * vectors):
            filtered[at] *= 1 / factor
        scale *= factor
        if not 1e-200 < scale < 1e200:
            log_scale, scale = log_scale + math.log(scale), 1.0
    return log_scale + math.log(scale)


@inline
def _bank_pairs(work: ChainPass, width: int) -> None:
    for first in range(work.labels):
        for second in range(work.labels):
            work.pairs[first * work.labels + second] += work.recent_pairs[first * width + second]
    fill(work.recent_pairs, 0.0)


@inline
def _backward(joined: U8, work: ChainPass, width: int) -> None:
    """Turns `filtered` into marginals: P(a, b) = filtered(a) · transfer(a, b) · P(b) / predicted(b)."""
    filtered, predicted, recent = as_lanes(work.filtered), as_lanes(work.predicted), as_lanes(work.recent_pairs)
    vectors, edges = width // LANES, 0
    for site in range(len(joined) - 1, 0, -1):
        if not joined[site]:
            continue
        earlier = span(work.filtered, (site - 1) * width, work.labels)
        for part in range(vectors):
            at = site * vectors + part
            ratio = filtered[at] / higher(predicted[at], 1e-30)  # The padding would be 0 / 0.
            predicted[at] = ratio
            for label in range(work.labels):
                recent[label * vectors + part] += ratio * earlier[label]
        ratios = span(work.predicted, site * width, work.labels)
        for part in range(vectors):
            filtered[(site - 1) * vectors + part] *= _combine(ratios, as_lanes(work.transposed), vectors, part)
        edges += 1
        if edges % _EDGES_PER_SUM == 0:
            _bank_pairs(work, width)
    _bank_pairs(work, width)


@kernel
def sum_chains(costs: F64, joined: U8, work: ChainPass) -> float:
    """Replaces `costs` (sites × labels) by the marginals, adds to `work.pairs`, and returns ln Z under the transfer.

    `joined[site]` says whether an edge leads to it from the site before.
    """
    sites, width = len(joined), len(work.transfer) // work.labels
    floor = _load(costs, work, sites, width)
    if floor == math.inf:
        return -math.inf
    log_scale = _forward(joined, work, width)
    _backward(joined, work, width)
    for site in range(sites):
        copy(span(work.filtered, site * width, work.labels), span(costs, site * work.labels, work.labels))
    return log_scale - floor
