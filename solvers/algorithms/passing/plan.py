"""The order in which nodes are swept, cut into parts that threads can sweep at once."""

from typing import NamedTuple

import numpy as np

from solvers.kernels.passing.layout import Links, link_nodes
from solvers.kernels.passing.trws import SweepPlan
from solvers.model.traits import grouped
from solvers.runtime.jit import I32, I64

# More parts can use more cores, but each border between them holds up messages for an iteration.
_MOST_PARTS = 8
# A part is at least this much work, to be worth a thread, and this many times as long as the reach of an edge, so that
# few nodes are separators.
_LEAST_PART_WORK = 250_000
_LEAST_PART_LENGTH = 32


class Schedule(NamedTuple):
    """No edge joins two parts. The last group is the nodes that separate them, which come after all parts.

    The parts depend on the model alone, so the result does not depend on the number of threads.
    """

    order: I32
    groups: I64  # where each part starts in `order`, then where the separators start and end


def schedule(nodes: int, ends: I32, work: float) -> Schedule:
    """Cuts nodes, numbered so that neighbours lie close, into equal runs. An edge's later end separates them."""
    early, late = np.minimum(ends[::2], ends[1::2]), np.maximum(ends[::2], ends[1::2])
    reach = 2 * float((late - early).mean()) if len(ends) else 1.0
    most = min(_MOST_PARTS, work / _LEAST_PART_WORK, max(2.0, nodes / (_LEAST_PART_LENGTH * reach)))
    parts = 1 << max(0, int(most).bit_length() - 1)
    groups = (np.arange(nodes, dtype=np.int64) * parts // nodes).astype(np.int32)
    groups[late[groups[early] != groups[late]]] = parts
    starts, order = grouped(groups, parts + 1)
    return Schedule(order, starts)


def plan_for(order: I32, rows: I64, links: Links, labels: int, ceiling: float) -> SweepPlan:
    count = links.ends.size
    plan = SweepPlan(
        order,
        rows,
        slots=np.zeros(2 * len(order) + 1, np.int64),
        others=np.empty(count, np.int32),
        halves=np.empty(count, np.int64),
        turns=np.empty(count, np.int32),
        message_starts=np.empty(count, np.int64),
        labels=labels,
        ceiling=ceiling,
    )
    link_nodes(plan, links, np.empty_like(order), np.empty(count, np.int32))
    return plan
