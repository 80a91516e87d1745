"""What a model is like. Solvers choose and refuse by these facts, each computed at most once per model."""

import math
from typing import NamedTuple

import numpy as np

from solvers.kernels.model.checks import sample_spreads, survey
from solvers.kernels.model.graph import colour_greedily, group_by
from solvers.kernels.model.tables import write_tables
from solvers.kernels.terms import POTTS
from solvers.model.model import Model, fact
from solvers.model.scale import ordinary_cost
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.parallel import in_chunks

# Terms whose ranges `typical_cost` looks at. More would cost time and hardly move a median.
_SAMPLE = 2048
# A range of more ordinary costs than this is a "never" or a "must", even once it has been capped.
_LARGEST_TYPICAL = 1000


class CostRange(NamedTuple):
    floor: float  # the sum of every term's minimum; infinite if some term allows nothing
    magnitude: float  # the sum of those minima's absolute values, which sets the scale of rounding errors
    negative: float  # the same, over just the edges and factors whose minimum is negative
    ceiling: float  # no allowed labeling has a higher energy
    whole: bool  # every cost is an integer
    forbids: bool  # some edge or factor forbids a combination


@fact
def cost_range(model: Model) -> CostRange:
    shared = model.shared_costs
    parts = in_chunks(
        lambda start, stop: survey(model.terms, shared, model.scratch(), start, stop), model.sites, model.chunk
    )
    floors, magnitudes, negatives, ceilings, wholes, forbids = zip(*parts, strict=True)
    return CostRange(math.fsum(floors), sum(magnitudes), sum(negatives), math.fsum(ceilings), all(wholes), any(forbids))


@fact
def typical_cost(model: Model) -> float:
    """How much one term's costs typically differ: unmoved by constants, and by a few huge costs that forbid.

    It is the median finite range of a sample of the cliques, or of the sites if no clique has one. It sets the scale
    of temperatures and of messages, whereas `ordinary_cost`, which is smaller, sets that of tolerances.
    """
    spreads = np.zeros((2, _SAMPLE))
    step = max(1, model.sites // (_SAMPLE // 4))
    sample_spreads(model.terms, model.shared_costs, step, spreads[0], spreads[1], model.scratch())
    for sample in spreads:
        if len(found := sample[(sample > 0) & (sample < _LARGEST_TYPICAL * ordinary_cost(model))]):
            return float(np.median(found))
    return ordinary_cost(model)


def is_potts(model: Model) -> bool:
    """Whether it has edges, and all of them have the Potts potential."""
    pairwise = model.terms.pairwise
    return model.edge_count > 0 and pairwise.kind == POTTS and not len(pairwise.table_starts)


@fact
def table_entries(model: Model) -> int:
    """How many entries all cliques would have as tables."""
    if not len(model.terms.unary.starts):
        return model.edge_count * model.labels**2 + len(model.terms.factors.tables)
    return int(model.label_counts[model.edge_list().ends].prod(axis=1).sum()) + len(model.terms.factors.tables)


def edge_tables(model: Model, edges: I64) -> F64:
    """The weighted table of each of these edges (positions in `model.edge_list()`), flat and one after another."""
    every = model.edge_list()
    ends, numbers, weights = every.ends[edges], every.numbers[edges], every.weights[edges]
    tables = np.empty(int(model.label_counts[ends].prod(axis=1).sum()))
    write_tables(model.terms.unary, model.terms.pairwise, ends.reshape(-1), numbers, weights, tables)
    return tables


def coding_sets(model: Model) -> list[I32]:
    """Sets of sites without neighbours inside: a greedy colouring, which on a 4-connected grid is the checkerboard."""
    colours, taken = np.empty(model.sites, np.int32), np.zeros(model.sites + 1, np.int32)
    colour_greedily(model.terms.graph, model.terms.factors, colours, taken, 0, model.sites)
    starts, order = grouped(colours, int(colours.max()) + 1)
    return np.split(order, starts[1:-1])


def grouped(keys: I32, groups: int) -> tuple[I64, I32]:
    """Compressed rows: where each key's positions start, and the positions sorted by key."""
    starts, order = np.empty(groups + 1, np.int64), np.empty(len(keys), np.int32)
    group_by(keys, starts, order)
    return starts, order
