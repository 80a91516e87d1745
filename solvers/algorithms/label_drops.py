"""Doing without a label that costs more than it saves.

An expansion can empty a label only if one other label takes all of its sites. Here they may go to several.
"""

import itertools
import math
from functools import partial

import numpy as np

from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.kernels.cuts.moves import find_next_best
from solvers.model.label_costs import LabelCosts
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64, I32
from solvers.runtime.work import chunk_size

# Dropping a label also shortens borders, so it is worth a try if its sites lose up to this many times its cost.
_HOPE = 1.25
# Bytes per site of the arrays that rank the labels and hold a trial.
_SITE_BYTES = 64


def drop_labels(model: Model, run: Run, labeling: I32) -> Steps:
    """An iteration tries one label, the most promising first. `labeling` is allowed, and the model pairwise."""
    term, needed = model.global_term(LabelCosts), cut_memory(model) + _SITE_BYTES * model.sites
    assert term is not None
    if needed > run.memory.available:
        raise Stopped("memory")
    run.reserve(needed, "dropping labels")
    inside = np.ones(model.sites, bool) if model.mask is None else model.mask
    best, untried, counts = Incumbent(model, run, labeling), term.costs > 0, model.label_counts
    for iteration in itertools.count(1):
        in_use = term.in_use(model, best.labeling)
        next_best, losses = _next_best(model, run, best.labeling, in_use)
        promise = _HOPE * term.costs[in_use] - np.bincount(best.labeling[inside], losses[inside], model.labels)[in_use]
        promise[~untried[in_use]] = 0
        if not promise.max(initial=0) > 0:
            return
        label = np.flatnonzero(in_use)[promise.argmax()]
        untried[label] = in_use[label] = False
        freed = (best.labeling == label) & inside
        trial = Incumbent(model, run, np.where(freed, next_best, best.labeling))
        for other in np.flatnonzero(in_use).astype(np.int32):
            run.check()
            trial.take_best_mix(np.where(freed & (other < counts), other, trial.labeling))
        if math.fsum([trial.energy, -best.energy, -term.costs[label]]) < 0:
            best = trial
        yield Progress(iteration, best.energy + term.energy(model, best.labeling), best.labeling)


def _next_best(model: Model, run: Run, labeling: I32, in_use: Array) -> tuple[I32, F64]:
    """See `find_next_best`."""
    next_best, losses = np.empty_like(labeling), np.empty(model.sites)
    find = partial(find_next_best, model.terms, labeling, in_use.view(np.uint8), next_best, losses)
    run.in_parallel(find, model.sites, chunk_size(3 * model.labels))
    return next_best, losses
