"""Which method answers the questions of `Run.include` on a factor graph.

The answer is exact or refused, unless the request says `approximate`. Then the exact method is tried if it is expected
to fit, and `solvers.strategies.estimating` takes over if it is not, or if it turns out not to.
"""

import dataclasses
import math
import time
from collections.abc import Generator
from contextlib import suppress

import numpy as np

from solvers.algorithms.approximate.timing import ending_early
from solvers.algorithms.forests import rooted
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.engine.stages import relay, stage
from solvers.errors import TooLarge, Unsupported
from solvers.methods.dp import Dp
from solvers.methods.elimination import Elimination, exact_cost
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range
from solvers.strategies.estimating import estimating, estimating_memory, may_estimate, reading_seconds
from solvers.strategies.runners_up import runners_up, runners_up_memory

# Shares of the time that is left. Planning is cut off after the first. Elimination is tried if it expects to need less
# than the second, and is cut off after the third. Higher ones give more exact answers, and poorer estimates where the
# attempt fails.
_PLANNING_SHARE, _EXPECTED_SHARE, _ATTEMPT_SHARE = 0.3, 0.6, 0.85
# A large model is seldom narrow, and its estimates need the time more.
_LARGE_SITES, _PLANNING_SHARE_IF_LARGE = 20_000, 0.15
# No elimination finishes whose tables have this many bits.
_HOPELESS_BITS = 40


def answering_memory(model: Model, run: Run) -> int:
    if _ranks_with_cycles(model, run):
        return runners_up_memory(model, run)
    return estimating_memory(model, run) if may_estimate(run) else _exact_method(model, run).memory(model, run)


def answering(model: Model, run: Run) -> Steps:
    if _ranks_with_cycles(model, run):
        yield from runners_up(model, run)
    elif may_estimate(run):
        is_answered, labeling = yield from _exact_attempt(model, run)
        if not is_answered:
            yield from stage("estimates", estimating(model, run, labeling), run)
    else:
        yield from relay(_exact_method(model, run), model, run)


def _ranks_with_cycles(model: Model, run: Run) -> bool:
    return run.include == {"best"} and not rooted(model)


def _exact_method(model: Model, run: Run) -> Solver:
    if rooted(model) and "maximize" not in run.include:
        return Dp()
    if not run.include <= Elimination.provides:
        detail = "Exact messages and reparameterizations need a graph without cycles. trws gives its own messages."
        if rooted(model):
            detail = "`maximize` cannot be asked together with messages or a reparameterization."
        raise Unsupported(detail, "/include")
    return Elimination()


def _exact_attempt(model: Model, run: Run) -> Generator[Progress, None, tuple[bool, Array | None]]:
    """Yields nothing but a whole exact answer. Returns whether it did, and any labeling that it found on the way."""
    method, labeling = _exact_method(model, run), None
    # The estimates that follow a failed attempt need this long at the very least.
    early = ending_early(run, min(reading_seconds(model, run), max(0.0, run.seconds_left) / 4))
    if isinstance(method, Elimination):
        if not _should_fit(model, early):
            return False, None
        early = ending_early(early, (1 - _ATTEMPT_SHARE) * early.seconds_left)
    with suppress(Stopped, TooLarge):
        for progress in relay(method, model, early):
            if progress.proved:
                yield progress
                return True, None
            labeling = progress.labeling
    return False, labeling


def _should_fit(model: Model, run: Run) -> bool:
    if _has_wide_patch(model):
        return False
    # The planner fits its effort and its slices to the deadline, so it is shown the real one and stopped another way.
    share = _PLANNING_SHARE if model.sites <= _LARGE_SITES else _PLANNING_SHARE_IF_LARGE
    cutoff = time.perf_counter() + share * run.seconds_left
    planning = dataclasses.replace(run, cancelled=lambda: time.perf_counter() > cutoff or run.cancelled())
    cost = exact_cost(model, planning)
    return cost.seconds <= _EXPECTED_SHARE * run.seconds_left and cost.memory <= run.memory.available


def _has_wide_patch(model: Model) -> bool:
    """Whether a grid has a square of free sites too wide to eliminate. The planner would take long to find that out."""
    if len(model.offsets) < 2 or len(model.terms.unary.starts) or model.labels < 2 or cost_range(model).forbids:
        return False
    weights = model.terms.graph.weights
    if np.count_nonzero(weights) < 0.5 * len(weights):
        return False
    is_free = np.ones(model.sites, bool)
    is_free[np.flatnonzero(model.costs == np.inf) // model.labels] = False
    # The two longest axes go last, and are cut into squares.
    planes = is_free.reshape(model.shape).transpose(np.argsort(model.shape))
    side = math.ceil(_HOPELESS_BITS / math.log2(model.labels))
    rows, columns = (size // side for size in planes.shape[-2:])
    squares = planes[..., : rows * side, : columns * side].reshape(*planes.shape[:-2], rows, side, columns, side)
    return bool(squares.all(axis=(-3, -1)).any())
