"""Moving costs, weights, messages and labels between a model's layout and that of message passing.

There, `width` sites (a node) lie side by side: entry (node, label, lane). A cell is `node * width + lane`.
"""

from typing import NamedTuple

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, tallied, tally_value
from solvers.kernels.model.graph import counts_to_starts
from solvers.kernels.passing.trws import SweepPlan
from solvers.kernels.terms import Graph, UnaryCosts, add, fill, link, lowest, slots, unary_row
from solvers.runtime.jit import F32, F64, I32, I64, U8, Floats, kernel
from solvers.runtime.lanes import LANES, lower, span, viewed


class Links(NamedTuple):
    """The edges between nodes."""

    ends: I32  # flat
    numbers: I64  # what the potential calls each edge
    turns: I32  # how many lanes further on the second end's sites lie
    message_starts: I64  # -1 to lay the messages out in the order of their use


@kernel
def link_nodes(plan: SweepPlan, links: Links, ranks: I32, positions: I32) -> None:
    """Fills the plan's slots, which start at 0, and `positions`: each slot's place in `links.ends`."""
    ends, used = links.ends, 0
    for rank in range(len(plan.order)):
        ranks[plan.order[rank]] = rank
    for position in range(len(ends)):
        plan.slots[2 * ends[position] + (ranks[ends[position]] < ranks[ends[position ^ 1]]) + 1] += 1
    counts_to_starts(plan.slots)
    for position in range(len(ends)):
        key = 2 * ends[position] + (ranks[ends[position]] < ranks[ends[position ^ 1]]) + 1
        positions[plan.slots[key]] = position
        plan.slots[key] += 1
    for node in plan.order:
        for slot in range(plan.slots[2 * node], plan.slots[2 * node + 2]):
            edge, second, other = positions[slot] >> 1, positions[slot] & 1, ends[positions[slot] ^ 1]
            if links.message_starts[edge] < 0:
                links.message_starts[edge] = used
                used += max(plan.rows[node + 1] - plan.rows[node], plan.rows[other + 1] - plan.rows[other])
            plan.others[slot], plan.message_starts[slot] = other, links.message_starts[edge]
            plan.halves[slot], plan.turns[slot] = 2 * links.numbers[edge] + second, links.turns[edge] * (1 - 2 * second)


@kernel
def load_costs(
    unary: UnaryCosts,
    sites: I32,
    rows: I64,
    scale: float,
    most: float,
    costs: Floats,
    scratch: F64,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Fills a range of nodes with `min(scale · (cost - the site's lowest), most)`. `sites` is by cell, -1 where empty.

    Returns the sum of those lowest costs, and of their magnitudes.
    """
    width = len(sites) // (len(rows) - 1)
    floor: Tally = EMPTY_TALLY
    magnitude = 0.0
    for node in range(start, stop):
        block = span(costs, width * rows[node], width * (rows[node + 1] - rows[node]))
        fill(block, 0.0)
        for lane in range(width):
            site = sites[width * node + lane]
            if site < 0:
                continue
            row = unary_row(unary, site, scratch)
            low = lowest(row)
            floor, magnitude = tallied(floor, low, 1.0), magnitude + abs(low)
            if low < np.inf:
                for label in range(len(row)):
                    row[label] = lower((row[label] - low) * scale, most)
                for label in range(len(row)):
                    block[np.uint64(width * label + lane)] = row[label]
    return tally_value(floor), magnitude


@kernel
def invert(cells: I32, sites: I32, start: int, stop: int) -> None:
    for site in range(start, stop):
        sites[np.uint32(cells[site])] = site


@kernel
def load_weights(
    graph: Graph, sites: I32, scale: float, least: float, most: float, weights: F32, used: U8, start: int, stop: int
) -> None:
    """Fills a range of `weights` (node, direction, lane), which start at 0, with a grid's scaled weights.

    Those smaller than `least` are left out, and those above `most` are lowered to it. `used` (node, direction)
    is set where a lane has an edge.
    """
    directions = len(graph.steps)
    for cell in range(start * LANES, stop * LANES):
        site, first = sites[cell], (cell // LANES) * directions
        for direction in range(directions if site >= 0 else 0):
            weight = scale * graph.weights[np.uint64(site * graph.weights_per_site + direction)]
            if (graph.links[np.uint32(site)] >> (2 * direction)) & 1 and abs(weight) >= least:
                weights[np.uint64((first + direction) * LANES + cell % LANES)] = min(weight, most)
                used[np.uint64(first + direction)] = 1


@kernel
def sum_weights(graph: Graph) -> tuple[float, float]:
    """The sum of the edges' weights, and of the magnitudes of the negative ones."""
    every: Tally = EMPTY_TALLY
    negative = 0.0
    for site in range(graph.sites):
        for slot in range(slots(graph, site)):
            other, _, weight, first = link(graph, site, slot)
            if other >= 0 and first:
                every, negative = tallied(every, weight, 1.0), negative - min(weight, 0.0)
    return tally_value(every), negative


@kernel
def sum_rows(unary: UnaryCosts, targets: I32, sums: F64, scratch: F64, start: int, stop: int) -> None:
    """Adds each site's row to the row of `sums` that `targets` names, unless that is -1."""
    for site in range(start, stop):
        if targets[site] >= 0:
            row = unary_row(unary, site, scratch)
            add(row, span(sums, targets[site] * unary.labels, len(row)))


class Generation(NamedTuple):
    """What `inherit` needs of a grid."""

    messages: F32  # (node, direction, label, lane)
    weights: F32  # (node, direction, lane)
    labels: int
    directions: int
    narrow: bool


@kernel
def inherit(coarse: Generation, fine: Generation, parents: I32, sites: I32, start: int, stop: int) -> None:
    """Gives each cell in a range of nodes the messages of its site's parent cell, in proportion to their weights."""
    labels, directions = fine.labels, fine.directions
    coarse_shorts, fine_shorts = viewed(coarse.messages, np.uint16), viewed(fine.messages, np.uint16)
    for cell in range(start * LANES, stop * LANES):
        parent = parents[sites[cell]] if sites[cell] >= 0 else -1
        if parent < 0:
            continue
        own, theirs = (cell // LANES) * directions * LANES, (parent // LANES) * directions * LANES
        target, source = np.uint64(own * labels + cell % LANES), np.uint64(theirs * labels + parent % LANES)
        if fine.narrow:
            for step in range(0, directions * labels * LANES, LANES):
                fine_shorts[target + np.uint64(step)] = coarse_shorts[source + np.uint64(step)]
            continue
        for first in range(0, directions * LANES, LANES):
            weight = fine.weights[own + first + cell % LANES]
            parent_weight = coarse.weights[theirs + first + parent % LANES]
            ratio = weight / parent_weight if parent_weight > 0 else np.float32(0)
            for step in range(first * labels, (first + LANES) * labels, LANES):
                fine.messages[target + np.uint64(step)] = coarse.messages[source + np.uint64(step)] * ratio


@kernel
def gather_rows(values: Floats, starts: I64, stride: int, scale: float, out: F64, out_starts: I64, counts: I64) -> None:
    for row in range(len(starts)):
        for label in range(counts[row]):
            out[out_starts[row] + label] = values[starts[row] + stride * label] * scale


@kernel
def read_labeling(labels: Floats, cells: I32, labeling: I32, start: int, stop: int) -> None:
    for site in range(start, stop):
        labeling[site] = labels[np.uint32(cells[site])]
