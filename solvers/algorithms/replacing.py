"""Replacing an incumbent's labeling as a whole, and plain labelings to start from."""

import numpy as np

from solvers.algorithms.incumbent import Incumbent
from solvers.engine.run import Run
from solvers.kernels.energy import STALE, Tally, merged, tally_value
from solvers.kernels.passing.layout import sum_rows
from solvers.kernels.terms import COST_TYPES, TABLE
from solvers.model.model import Model
from solvers.runtime.jit import I32


def tally_difference(after: Tally, before: Tally) -> Tally:
    return merged(after, (-before[0], -before[1], -before[2]))


def take_if_lower(best: Incumbent, proposal: I32) -> bool:
    tally = best.model.tally(proposal)
    if lower := tally_value(tally) < best.energy:
        best.labeling[:], best.stale[:] = proposal, STALE
        best.record(0, tally_difference(tally, best.tally))
    return lower


def try_constant(best: Incumbent) -> None:
    """Takes the best labeling of one label everywhere, if it is better.

    It is often an allowed one where the potential forbids much.
    """
    model, sums, scratch = best.model, np.zeros(best.model.labels), best.model.scratch()
    inside = np.ones(model.sites, np.int32) if model.mask is None else model.mask.astype(np.int32)
    targets = inside - 1

    def add(start: int, stop: int) -> None:
        sum_rows(model.terms.unary, targets, sums, scratch, start, stop)

    best.run.in_turn(add, model.sites, 4 * model.chunk)
    if model.terms.pairwise.kind == TABLE:
        sums[np.isinf(model.shared_costs[:: model.labels + 1])] = np.inf
    shared_labels = int(model.label_counts.min()) if len(model.terms.unary.starts) else model.labels
    label = int(sums[:shared_labels].argmin())
    take_if_lower(best, inside * np.int32(label))


def frugal_start(model: Model, run: Run) -> Incumbent:
    """For expansion: the run's labeling, or else the first label wherever it is allowed.

    A move can bring in a label alone, but can drop one only if a single other label takes all of its sites. And under
    strong smoothing, a cut from noise would mostly just clear it away. So it is better to start with few labels than
    with each site's cheapest.
    """
    if run.initial is not None:
        return Incumbent(model, run)
    unary = model.terms.unary
    stored = unary.data.view(COST_TYPES[unary.cost_type])
    # Costs or logits, only a forbidden label's is infinite.
    allowed = np.isfinite(stored[unary.starts[:-1]] if len(unary.starts) else stored[:: model.labels])
    labeling = np.zeros(model.sites, np.int32) if allowed.all() else np.where(allowed, np.int32(0), model.first_guess())
    start = Incumbent(model, run, labeling)
    return start if start.energy < np.inf else Incumbent(model, run)
