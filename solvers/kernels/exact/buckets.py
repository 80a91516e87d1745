"""Min-sum bucket elimination (Dechter 1999) over some of a model's sites with the rest held.

Bucket b belongs to the b-th site of the order. It sums its inputs (the cliques whose first site that is, and the
messages of earlier buckets), and sends on a message: a table over its separator, the other sites that they hold.
The sum is never stored. It is made one block of the separator's last sites at a time, small enough to stay in cache.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.exact.factor_graph import FactorGraph, labels_of
from solvers.kernels.terms import best_label, copy, fill
from solvers.runtime.jit import F64, I32, I64, inline, kernel
from solvers.runtime.lanes import lower, span

# The entries of a block. Its sums and offsets just fit in the first-level cache.
BLOCK = 2048
# What a block costs to set up, counted in entries.
_BLOCK_WORK = 64


class Buckets(NamedTuple):
    """An input is a clique's number, or -1 - b for the message of bucket b."""

    order: I32
    ranks: I32  # by site: its bucket, or -1 if it is held
    starts: I64  # (buckets + 1,) into `separators`
    separators: I32
    message_starts: I64  # (buckets + 1,)
    first_inputs: I64  # by bucket: a linked list, into the next two
    inputs: I64
    next_inputs: I64


@kernel
def fill_buckets(graph: FactorGraph, buckets: Buckets) -> None:
    """Sorts each separator, latest site first, and lists each bucket's inputs."""
    fill(buckets.first_inputs, -1)
    ranks, count = buckets.ranks, 0
    for bucket in range(len(buckets.order)):
        site = buckets.order[bucket]
        for member in range(graph.member_starts[site], graph.member_starts[site + 1]):
            clique, is_first = graph.members[member], True
            for position in range(graph.starts[clique], graph.starts[clique + 1]):
                is_first &= not 0 <= ranks[graph.sites[position]] < bucket
            if is_first:
                buckets.inputs[count], buckets.next_inputs[count] = clique, buckets.first_inputs[bucket]
                buckets.first_inputs[bucket], count = count, count + 1
        scope = span(buckets.separators, buckets.starts[bucket], buckets.starts[bucket + 1] - buckets.starts[bucket])
        for index in range(1, len(scope)):
            while index and ranks[scope[index - 1]] < ranks[scope[index]]:
                scope[index - 1], scope[index] = scope[index], scope[index - 1]
                index -= 1
        if len(scope):
            parent = ranks[scope[-1]]
            buckets.inputs[count], buckets.next_inputs[count] = -1 - bucket, buckets.first_inputs[parent]
            buckets.first_inputs[parent], count = count, count + 1


@inline
def _locate(graph: FactorGraph, buckets: Buckets, source: int, labeling: I32, strides: I64) -> int:
    """Where an input is at `labeling`. Notes its stride for each of its sites in `strides`."""
    if source >= 0:
        index = graph.origins[source]
        for position in range(graph.starts[source], graph.starts[source + 1]):
            site = graph.sites[position]
            strides[site], index = graph.strides[position], index + graph.strides[position] * labeling[site]
        return int(index)
    index, stride = buckets.message_starts[-1 - source], 1
    for position in range(buckets.starts[-source] - 1, buckets.starts[-1 - source] - 1, -1):
        site = buckets.separators[position]
        strides[site], index, stride = stride, index + stride * labeling[site], stride * labels_of(graph, site)
    return int(index)


@inline
def _block_offsets(graph: FactorGraph, inner: I32, strides: I64, offsets: I64) -> None:
    """Where each entry of a block lies in an input. Resets `strides` for the block's sites."""
    offsets[0], size = 0, 1
    for index in range(len(inner) - 1, -1, -1):
        stride, strides[inner[index]] = strides[inner[index]], 0
        for label in range(1, labels_of(graph, inner[index])):
            made = span(offsets, label * size, size)
            for entry in range(size):
                made[entry] = offsets[entry] + label * stride
        size *= labels_of(graph, inner[index])


class Work(NamedTuple):
    labeling: I32  # held sites have their labels; the others' are overwritten
    strides: I64  # by site
    offsets: I64  # BLOCK
    sums: F64  # BLOCK and a site's labels
    messages: F64
    cursor: I64  # the number of buckets done, and of blocks done in the next


@inline
def _sum_inputs(graph: FactorGraph, buckets: Buckets, work: Work, bucket: int, inner: I32, size: int) -> None:
    """Adds the inputs to `sums`, labels × size, where `size` counts the joint labelings of the `inner` sites."""
    site, offsets, link = buckets.order[bucket], span(work.offsets, 0, size), buckets.first_inputs[bucket]
    while link >= 0:
        source, link = buckets.inputs[link], buckets.next_inputs[link]
        origin = _locate(graph, buckets, source, work.labeling, work.strides)
        varies = False
        for other in inner:
            varies |= work.strides[other] != 0
        if varies:
            _block_offsets(graph, inner, work.strides, offsets)
        values, weight = (graph.tables, graph.weights[source]) if source >= 0 else (work.messages, 1.0)
        for label in range(labels_of(graph, site)):
            sums, start = span(work.sums, label * size, size), origin + label * work.strides[site]
            if varies:
                for entry in range(size):
                    sums[entry] += weight * values[np.uint64(start + offsets[entry])]
            else:
                cost = weight * values[start]
                for entry in range(size):
                    sums[entry] += cost


@inline
def _reduce_labels(sums: F64, labels: int, message: F64) -> None:
    copy(sums, message)
    for label in range(1, labels):
        row = span(sums, label * len(message), len(message))
        for entry in range(len(message)):
            message[entry] = lower(message[entry], row[entry])


@kernel
def pass_buckets(graph: FactorGraph, buckets: Buckets, work: Work, budget: int) -> bool:
    """Sends the messages for about `budget` entries. True when done."""
    while work.cursor[0] < len(buckets.order):
        bucket = work.cursor[0]
        site, first = buckets.order[bucket], buckets.starts[bucket]
        labels, outer, size = labels_of(graph, site), buckets.starts[bucket + 1] - first, 1
        while outer and labels * size * labels_of(graph, buckets.separators[first + outer - 1]) <= BLOCK:
            outer, size = outer - 1, size * labels_of(graph, buckets.separators[first + outer - 1])
        inner = span(buckets.separators, first + outer, buckets.starts[bucket + 1] - first - outer)
        for other in inner:
            work.labeling[other] = work.strides[other] = 0
        work.labeling[site] = 0
        while work.cursor[1] * size < buckets.message_starts[bucket + 1] - buckets.message_starts[bucket]:
            if budget < 0:
                return False
            rest, start = work.cursor[1], buckets.message_starts[bucket] + work.cursor[1] * size
            for position in range(first + outer - 1, first - 1, -1):
                count = labels_of(graph, buckets.separators[position])
                work.labeling[buckets.separators[position]], rest = rest % count, rest // count
            for label in range(labels):
                fill(span(work.sums, label * size, size), graph.costs[graph.label_starts[site] + label])
            _sum_inputs(graph, buckets, work, bucket, inner, size)
            _reduce_labels(work.sums, labels, span(work.messages, start, size))
            work.cursor[1] += 1
            budget -= labels * size + _BLOCK_WORK
        work.cursor[0], work.cursor[1] = work.cursor[0] + 1, 0
    return True


@kernel
def choose_labels(graph: FactorGraph, buckets: Buckets, work: Work) -> None:
    """Goes back through the buckets, and gives each site its best label given the later ones."""
    for bucket in range(len(buckets.order) - 1, -1, -1):
        site, link = buckets.order[bucket], buckets.first_inputs[bucket]
        costs, work.labeling[site] = span(work.sums, 0, labels_of(graph, site)), 0
        copy(span(graph.costs, graph.label_starts[site], len(costs)), costs)
        while link >= 0:
            source, link = buckets.inputs[link], buckets.next_inputs[link]
            origin = _locate(graph, buckets, source, work.labeling, work.strides)
            values, weight = (graph.tables, graph.weights[source]) if source >= 0 else (work.messages, 1.0)
            for label in range(len(costs)):
                costs[label] += weight * values[origin + label * work.strides[site]]
        work.labeling[site] = best_label(costs)
