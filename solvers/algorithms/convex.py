"""Models that are convex in the labels, solved exactly by jumps (Kolmogorov and Shioura 2009).

A jump offers every site its label plus a fixed step, which is one minimum cut. When neither +1 nor -1 helps, the
labeling is optimal. The work hardly depends on the number of labels, which makes this the way to restore grey levels.
"""

import itertools

import numpy as np

from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.kernels.convolve import reach
from solvers.kernels.local.continuous import Observations, stiffness_times
from solvers.kernels.model.checks import fit_parabolas
from solvers.kernels.terms import LINEAR, QUADRATIC
from solvers.model.model import Model, fact
from solvers.runtime.jit import I32
from solvers.runtime.parallel import in_chunks

# Steps of conjugate gradients. More would give a closer start across wide holes, which a few cuts reach sooner.
_MOST_GRADIENTS = 400
# In labels: the largest change at which the continuous solution is near enough. Finer is lost in the rounding.
_SETTLED = 0.05
# The first step is this share of the labels. Longer ones seldom help anywhere, and shorter ones need more cuts.
_FIRST_STEP = 1 / 8


@fact
def parabolas(model: Model) -> Observations | None:
    """A parabola like each site's costs, if they and the edges' are all convex."""
    unary, graph, pairwise, _ = model.terms
    if (
        model.factor_count
        or len(unary.starts)
        or len(pairwise.table_starts)
        or pairwise.kind not in (LINEAR, QUADRATIC)
    ):
        return None
    if reach(pairwise, model.labels) < model.labels - 1 or min(pairwise.weight, graph.weights.min(initial=0)) < 0:
        return None
    centres, curvatures = np.empty(model.sites), np.empty(model.sites)
    parts = in_chunks(
        lambda start, stop: fit_parabolas(unary, centres, curvatures, model.scratch(), start, stop),
        model.sites,
        4 * model.chunk,
    )
    if not all(parts):
        return None
    free = np.isfinite(curvatures)
    return Observations(centres, np.where(free, curvatures, 0), free.view(np.uint8))


def _relaxed(model: Model, run: Run, data: Observations) -> I32:
    """The rounded minimum of the parabolas under a quadratic potential, by conjugate gradients."""
    graph, strength = model.terms.graph, model.terms.pairwise.weight
    values, image = data.observed.copy(), np.empty(model.sites)
    holes = (data.precision <= 0) & (data.free > 0)
    if holes.any() and not holes.all():
        values[holes] = values[~holes].mean()
    stiffness_times(graph, strength, data, values, image)
    residual = data.precision * data.observed - image
    direction, size = residual.copy(), float(np.einsum("i,i", residual, residual))
    for _ in range(_MOST_GRADIENTS):
        run.check()
        curvature = stiffness_times(graph, strength, data, direction, image)
        if not 0 < curvature < np.inf:
            break
        step = direction * (size / curvature)
        values += step
        if max(step.max(), -step.min()) < _SETTLED:
            break
        residual -= image * (size / curvature)
        before, size = size, float(np.einsum("i,i", residual, residual))
        direction = residual + direction * (size / before)
    return np.clip(values.round(), 0, model.labels - 1).astype(np.int32)


def jumps(model: Model, run: Run) -> Steps:
    data = parabolas(model)
    assert data is not None
    run.reserve(cut_memory(model), "the cuts")
    best = Incumbent(model, run, data.observed.astype(np.int32) if run.initial is None else None)
    step = int(_FIRST_STEP * model.labels)
    yield best.progress(0, 0)
    if model.terms.pairwise.kind == QUADRATIC:
        relaxed = Incumbent(model, run, _relaxed(model, run, data))
        if relaxed.energy < best.energy:
            best, step = relaxed, 1
    if best.energy == np.inf:
        best = Incumbent(model, run, data.observed.astype(np.int32))
    yield best.progress(1, model.sites)
    step, direction, failures = max(1, step), 1, 0
    for iteration in itertools.count(2):
        proposal = best.labeling + direction * step
        np.copyto(proposal, best.labeling, where=(proposal < 0) | (proposal >= model.labels))
        changed = best.take_best_mix(proposal)
        direction = -direction
        failures = 0 if changed else failures + 1
        if failures == 2 and step == 1:
            yield Progress(iteration, model.energy(best.labeling), best.labeling, proved=True)
            return
        yield best.progress(iteration, changed)
        if failures == 2:
            step, failures = step // 2, 0
