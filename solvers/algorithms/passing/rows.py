"""The layout for edge lists and sparse masks, with each site's labels in the lanes.

See `solvers.kernels.passing.trws_rows`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.algorithms.gathering import close_order
from solvers.algorithms.passing.plan import schedule
from solvers.algorithms.passing.sweeper import Sweeper, aligned
from solvers.algorithms.passing.units import HIGHEST_COST, fits_shorts, scaling
from solvers.engine.run import Run
from solvers.kernels.passing.trws_rows import (
    ROWS_SCRATCH,
    RowLinks,
    RowState,
    earliest_neighbours,
    link_rows,
    polish_rows,
    sweep_rows,
)
from solvers.kernels.terms import POTTS, TABLE, Pairwise
from solvers.model.model import NO_I64, Array, Model, fact
from solvers.runtime.jit import F32, I32, I64
from solvers.runtime.lanes import LANES

# A smaller model is quick enough in float64, which proves more of them optimal.
_FEWEST_EDGES = 5000
# Any potential but Potts is read as a table here. With more labels, float64's linear-time messages are quicker.
_MOST_POTTS_LABELS, _MOST_TABLE_LABELS = 256, 64
# The slack grows with the highest degree. Above this it would hide a gap of 0.01%.
_HIGHEST_DEGREE = 256


@fact
def highest_degree(model: Model) -> int:
    return 2 * len(model.offsets) or int(np.diff(model.terms.graph.starts).max())


def suits_rows(model: Model) -> bool:
    most_labels = _MOST_POTTS_LABELS if model.terms.pairwise.kind == POTTS else _MOST_TABLE_LABELS
    if model.edge_count < _FEWEST_EDGES or model.labels > most_labels:
        return False
    return fits_shorts(model) and highest_degree(model) <= _HIGHEST_DEGREE


def row_memory(model: Model) -> int:
    nodes = model.sites if model.mask is None else int(np.count_nonzero(model.mask))
    return (2 * model.labels + 16) * model.edge_count + (4 * model.labels + 24) * nodes + 4 * model.sites


@dataclass(kw_only=True)
class RowNetwork(Sweeper):
    """Sites outside the mask have no node. They share one spare cell, whose label is 0."""

    links: RowLinks
    state: RowState
    weight_scale: float

    def arrays(self) -> tuple[Array, Array, Array]:
        return self.state.costs, self.state.messages, self.state.labeling

    def order(self) -> I32:
        return np.arange(len(self.sites), dtype=np.int32)

    def cost_starts(self) -> I64:
        return np.arange(0, (len(self.sites) + 1) * self.model.labels, self.model.labels, dtype=np.int64)

    def message_starts(self) -> I64:
        # They are seldom wanted, so linking the nodes again is better than keeping them.
        numbers = self.model.edge_list().numbers
        edges = np.zeros(int(numbers.max()) + 1, np.int64)
        link_rows(self.model.terms.graph, self.sites, self.cells, self.weight_scale, self.links, edges)
        return edges[numbers] * self.model.labels

    def send(self, forward: bool, decode: bool, kept: Array, start: int, stop: int) -> tuple[float, float]:
        scratch = aligned(ROWS_SCRATCH * len(self.state.ramp), np.float32)
        return sweep_rows(self.links, self.state, forward, decode, kept, scratch, start, stop)

    def polish_range(self, start: int, stop: int) -> None:
        polish_rows(self.links, self.state, aligned(len(self.state.ramp), np.float32), start, stop)


def _padded_tables(pairwise: Pairwise, labels: int, padded: int) -> F32:
    tables = aligned(2 * labels * padded, np.float32)
    if pairwise.kind == TABLE:
        both = pairwise.tables.reshape(2, labels, labels)
    else:
        both = pairwise.tables[labels - 1 + np.subtract.outer(range(labels), range(labels))]
    tables.reshape(2, labels, padded)[..., :labels] = both
    return tables


def _ordered(model: Model, run: Run, work: float) -> tuple[I32, I32, I64]:
    """The sites in the order of a pass, each site's place in it, and the `Schedule.groups`."""
    graph = model.terms.graph
    if model.offsets:
        sites = (np.arange(model.sites) if model.mask is None else np.flatnonzero(model.mask)).astype(np.int32)
        cells = np.full(model.sites, len(sites), np.int32)
        cells[sites] = np.arange(len(sites), dtype=np.int32)
    else:
        sites, cells = close_order(model)
    run.check()
    pairs = np.empty(2 * len(sites), np.int32)
    run.in_parallel(partial(earliest_neighbours, graph, sites, cells, pairs), len(sites), model.chunk)
    timing = schedule(len(sites), pairs, work)
    sites = sites.take(timing.order)
    cells[sites] = np.arange(len(sites), dtype=np.int32)
    return sites, cells, timing.groups


def row_network(model: Model, run: Run) -> RowNetwork:
    """Reserves `row_memory`."""
    run.reserve(row_memory(model), "the messages")
    labels, edges, scaled = model.labels, model.edge_count, scaling(model, narrow=True)
    pieces, is_potts = -(-labels // LANES), model.terms.pairwise.kind == POTTS
    work = edges * (8 + pieces * (4 if is_potts else 4 + labels / 2))
    sites, cells, groups = _ordered(model, run, work)
    nodes = len(sites)
    links = RowLinks(
        later_starts=np.empty(nodes + 1, np.int32),
        later_nodes=np.empty(edges + 1, np.int32),
        earlier_starts=np.empty(nodes + 1, np.int32),
        earlier_edges=np.empty(edges, np.int32),
        earlier_nodes=np.empty(edges, np.int32),
        weights=np.empty(edges + 1, np.float32),
    )
    link_rows(model.terms.graph, sites, cells, scaled.weights, links, NO_I64)
    run.check()
    ramp = aligned(pieces * LANES, np.float32)
    ramp[:] = range(len(ramp))
    state = RowState(
        labels,
        is_potts,
        ramp,
        _padded_tables(scaled.pairwise, labels, len(ramp)),
        costs=aligned((nodes + 1) * labels + LANES, np.float32),
        messages=aligned(2 * (edges * labels + LANES), np.uint8),
        labeling=np.zeros(nodes + 1, np.float32),
    )
    network = RowNetwork(
        model=model,
        groups=groups,
        sites=sites,
        cells=cells,
        work=work + 15 * nodes,
        rounding=(2 * highest_degree(model) + 16) * 2.0**-24,
        narrow=True,
        scale=scaled.costs,
        floor=scaled.floor,
        floor_error=scaled.floor_error,
        links=links,
        state=state,
        weight_scale=scaled.weights,
    )
    network.load_costs(run, HIGHEST_COST)
    return network
