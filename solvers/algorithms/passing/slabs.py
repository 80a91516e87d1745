"""TRW-S on a grid whose messages do not fit in memory, one slab at a time.

A slab is a range of slices along the first axis. The slice on either side of it is held at its present labels, so
whatever lowers the slab's energy lowers the model's by as much. This gives no bound.
"""

import dataclasses
import math

import numpy as np

from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.passing.reweighting import Reweighting, reweighting_memory
from solvers.algorithms.patience import Patience
from solvers.algorithms.replacing import tally_difference
from solvers.engine.progress import Steps
from solvers.engine.run import Stop
from solvers.kernels.terms import COST_TYPES, UnaryCosts
from solvers.model.build.costs import float_type
from solvers.model.build.graphs import plain_grid
from solvers.model.model import NO_I64, Model
from solvers.runtime.jit import I32

# Larger slabs have fewer borders, but the run shows progress less often and takes more fresh memory.
_MOST_SLAB_SITES = 4_000_000
# A thinner slab is mostly border, and does little better than ICM.
_FEWEST_SLICES = 4
# A slab's layout has more padding than the whole grid's, and its sample of costs may call for wider messages.
_LAYOUT_MARGIN = 2


def _slice_memory(model: Model) -> int:
    copies = model.sites * (8 * model.labels + 12)
    return (copies + _LAYOUT_MARGIN * reweighting_memory(model)) // model.shape[0] + 1


def slab_thickness(model: Model, available: int) -> int:
    """How many slices a slab has in this much memory, or 0 if the model cannot be solved in slabs."""
    if len(model.offsets) < 2 or len(model.terms.unary.starts) or len(model.terms.pairwise.table_starts):
        return 0
    wanted = max(4 * _FEWEST_SLICES, _MOST_SLAB_SITES * model.shape[0] // model.sites)
    thickness = min(wanted, available // _slice_memory(model) - 2)
    return thickness if thickness >= _FEWEST_SLICES else 0


def slab_memory(model: Model, thickness: int) -> int:
    return (thickness + 2) * _slice_memory(model)


def in_slabs(best: Incumbent, thickness: int) -> Steps:
    """Two rounds, of which the second has its borders in the middle of the first one's slabs."""
    starts = [start for first in (0, -(thickness // 2)) for start in range(first, best.model.shape[0], thickness)]
    yield best.progress(0, 0)
    for row, start in enumerate(starts, 1):
        yield best.progress(row, _improve(best, start, start + thickness))


def _enough(patience: Patience) -> bool:
    return patience.stalled or patience.exhausted or patience.settled


def _improve(best: Incumbent, start: int, stop: int) -> int:
    model, run = best.model, best.run
    slices, area = model.shape[0], math.prod(model.shape[1:])
    sites = slice(max(0, start - 1) * area, min(slices, stop + 1) * area)
    labeling = best.labeling[sites]
    with run.memory.scope():
        run.reserve(len(labeling) * (8 * model.labels + 12), "a slab")
        slab = _slab(model, sites, labeling, holds_first=start > 0, holds_last=stop < slices)
        # A slab that a mask leaves nearly empty may call for another layout than was planned.
        if not slab.edge_count or reweighting_memory(slab) > run.memory.available:
            return 0
        passing = Reweighting(slab, dataclasses.replace(run, stop=Stop(), initial=labeling))
        before = passing.best.tally
        for _ in passing.steps(_enough):
            run.check()
    changed = int(np.count_nonzero(labeling != passing.best.labeling))
    labeling[:] = passing.best.labeling
    return best.record(changed, tally_difference(passing.best.tally, before))


def _slab(model: Model, sites: slice, labeling: I32, holds_first: bool, holds_last: bool) -> Model:
    """The model of these sites alone, whose first and last slices may be allowed only their labels in `labeling`."""
    unary, graph, area = model.terms.unary, model.terms.graph, math.prod(model.shape[1:])
    shape = (len(labeling) // area, *model.shape[1:])
    stored = unary.data.view(COST_TYPES[unary.cost_type]).reshape(model.sites, -1)[sites]
    costs = np.multiply(stored, -1 if unary.negated else 1, dtype=float_type(stored))
    for held, border in ((holds_first, slice(area)), (holds_last, slice(-area, None))):
        if held:
            costs[border][labeling[border, None] != np.arange(model.labels)] = np.inf
    weights = graph.weights.reshape(model.sites, -1)[sites] if graph.weights_per_site else graph.weights
    mask = None if model.mask is None else model.mask[sites]
    topology = plain_grid(shape, model.offsets, None if mask is None else mask.reshape(shape), weights)
    own = UnaryCosts(costs.reshape(-1).view(np.uint8), COST_TYPES.index(costs.dtype), NO_I64, model.labels, False)
    terms = model.terms._replace(unary=own, graph=topology.graph)
    return Model(terms, shape, topology.edge_count, model.offsets, mask=mask)
