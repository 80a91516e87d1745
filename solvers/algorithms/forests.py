"""Finding the forest in a model, and the passes over it."""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run
from solvers.kernels import forest as kernels
from solvers.kernels.forest import HAS_REPEATS, IS_FOREST, ROOT, SCRATCH_ROWS, Forest, Passes
from solvers.kernels.terms import LINEAR, POTTS
from solvers.model.build.merge import without_repeats
from solvers.model.model import CHUNK_WORK, NO_F64, NO_I64, Model, fact, starts_of
from solvers.runtime.direct import direct
from solvers.runtime.jit import I32, I64


class Rooted(NamedTuple):
    forest: Forest
    merged: Model | None = None  # the model that the forest belongs to, if repeated cliques had to be merged
    kept_edges: I64 = NO_I64  # then, which of the original edges each of its edges stands for


@fact
def rooted(model: Model) -> Rooted | None:
    """The model as a forest, or `None` if its factor graph has a cycle."""
    if model.offsets and model.edge_count >= model.sites:
        return None
    sites = model.sites
    forest = Forest(np.empty(sites, np.int32), np.empty(sites, np.int32), np.empty(sites, np.int32), NO_I64)
    verdict = direct(kernels.grow_forest)(model.terms, forest)
    if verdict == HAS_REPEATS:
        merged, kept = without_repeats(model)
        return Rooted(forest, merged, kept) if kernels.grow_forest(merged.terms, forest) == IS_FOREST else None
    return Rooted(forest) if verdict == IS_FOREST else None


def _branches_per_chunk(model: Model, soft: bool) -> int:
    labels, pairwise = model.labels, model.terms.pairwise
    quick = pairwise.kind in (POTTS, LINEAR) and pairwise.weight >= 0 and not len(pairwise.table_starts)
    work = (labels if quick and not soft else labels * labels / 8) + 8 * len(model.terms.factors.tables) / model.sites
    return 1 + int(4 * CHUNK_WORK / ((work + 32) * (64 if soft else 1)))


def pass_in(model: Model, forest: Forest, run: Run, soft: bool = False, and_out: bool = False) -> Passes:
    """Sends messages from the leaves to the roots and, if asked, back out. `soft` makes it sum-product."""
    terms, sites, entries = model.terms, model.sites, model.entries
    if and_out:
        starts = starts_of(np.where(forest.parents == ROOT, 0, model.label_counts[forest.parents]))
        run.reserve(16 * int(starts[-1]), "messages")
        inward, rest, outward, served = np.zeros(starts[-1]), np.empty(starts[-1]), np.zeros(entries), np.zeros(entries)
        passes = Passes(np.empty(entries), np.empty(sites), starts, inward, rest, np.zeros(sites), outward, served)
    else:
        passes = Passes(np.empty(entries), np.empty(sites), NO_I64, NO_F64, NO_F64, NO_F64, NO_F64, NO_F64)
    load, propagate = direct(kernels.load_beliefs), direct(kernels.propagate)
    run.in_parallel(partial(load, terms.unary, forest, passes), sites, 1 + CHUNK_WORK // model.labels)
    scratch, size = model.scratch(SCRATCH_ROWS), _branches_per_chunk(model, soft)
    for going_in in (True, False) if and_out else (True,):
        run.in_turn(partial(propagate, terms, forest, passes, going_in, soft, scratch), sites, size)
    return passes


def backtrack(model: Model, forest: Forest, passes: Passes) -> I32:
    labeling = np.empty(model.sites, np.int32)
    direct(kernels.backtrack)(model.terms, forest, passes.beliefs, labeling, model.scratch(), 0, model.sites)
    return labeling
