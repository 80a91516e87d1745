"""Bucket elimination (Dechter 1999).

Sites are minimised or summed out one at a time, in the best order that a few greedy searches find. Exact on any model.
Time and memory are exponential in the order's width, the most neighbours that a site has when its turn comes, so both
are worked out before any table is made.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from solvers.algorithms.exact import buckets
from solvers.algorithms.exact.factor_graph import Restriction, factor_graph, factor_graph_memory, restricted
from solvers.engine.extras import probabilities, row_minima
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import TooLarge
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import NO_F64, Model
from solvers.runtime.jit import F64

# No table may have more entries than two to this power.
_MOST_BITS = 36
_CURE = "For a labeling use auto or exact, and for approximate marginals bp."


class _Prepared(NamedTuple):
    core: Restriction
    plan: buckets.EliminationPlan | None


def _too_wide(width: str, entries: str) -> TooLarge:
    detail = f"The model is too wide for elimination: its width is {width}, and its tables would take {entries} bytes."
    return TooLarge(f"{detail} {_CURE}", "/solver")


def sweep_bits(model: Model) -> float | None:
    """On a whole grid, log2 of the smallest table that any order can end up with."""
    if len(model.offsets) < 2 or len(model.pinned) or len(model.terms.unary.starts):
        return None
    return math.prod(sorted(model.shape)[:-1]) * math.log2(model.labels)


def _prepare(model: Model, run: Run) -> _Prepared:
    if _prepare not in model.facts:
        bits = sweep_bits(model)
        if bits and bits > _MOST_BITS and model.terms.graph.weights.any() and np.isfinite(model.costs).all():
            raise _too_wide(
                f"about {bits / math.log2(model.labels):.0f}", f"more than 1e{(bits + 3) * math.log10(2):.0f}"
            )
        with run.memory.scope():
            run.reserve(factor_graph_memory(model), "elimination")
            core = restricted(model, np.isfinite(factor_graph(model).costs), run)
            run.check()
            plan = buckets.plan_model(core.model, _MOST_BITS, run) if core.model else None
        model.facts[_prepare] = _Prepared(core, plan)
    prepared: _Prepared = model.facts[_prepare]
    return prepared


@dataclass(frozen=True)
class Elimination(Solver):
    name = "elimination"
    summary = "Bucket elimination, for any model of small width."
    guarantee = "The optimum, and exact min-marginals, marginals and ln Z."
    takes = FACTOR_GRAPHS
    provides = frozenset({"min_marginals", "marginals", "log_partition"})

    def memory(self, model: Model, run: Run) -> int:
        plan = _prepare(model, run).plan
        if plan and not plan.complete:
            raise _too_wide(
                f"more than {plan.width} in the best order found", f"more than {8 * 2.0**_MOST_BITS / model.labels:.0e}"
            )
        return 64 * model.entries + factor_graph_memory(model)

    def is_quick(self, model: Model, run: Run) -> bool:
        plan = _prepare(model, run).plan
        return plan is None or (plan.complete and plan.work <= buckets.QUICK_WORK)

    def steps(self, model: Model, run: Run) -> Steps:
        core, plan = _prepare(model, run)
        if plan:
            size = plan.memory * (1 + bool(run.include - {"log_partition"}))
            try:
                run.reserve(size, "its tables")
            except TooLarge as refusal:
                raise TooLarge(
                    f"Elimination has width {plan.width} here. {refusal.detail} {_CURE}", "/solver"
                ) from None
        labeling, _, lowest = _pass(core, plan, run, soft=False, marginals="min_marginals" in run.include)
        energy = model.energy(labeling)
        extras: dict[str, Any] = {}
        if "min_marginals" in run.include:
            whole = _expanded(model, core, lowest) if energy < math.inf else np.zeros(model.entries)
            extras["min_marginals"] = whole - row_minima(whole, model.label_starts) + energy
        if energy == math.inf:
            extras["log_partition"] = -math.inf
        elif run.include - {"min_marginals"}:
            try:
                _, total, summed = _pass(core, plan, run, soft=True, marginals="marginals" in run.include)
            except Stopped:
                yield Progress(1, energy, labeling, extras=extras.copy)
                raise
            extras["log_partition"] = -(total + core.constant)
            if "marginals" in run.include:
                extras["marginals"] = probabilities(_expanded(model, core, summed), model.label_starts)
        yield Progress(1, energy, labeling, proved=True, extras=extras.copy)


def _pass(
    core: Restriction, plan: buckets.EliminationPlan | None, run: Run, soft: bool, marginals: bool
) -> tuple[np.ndarray, float, F64]:
    if core.model is None or plan is None:
        return core.expand(None), 0.0, NO_F64
    graph = factor_graph(core.model)
    # Without the sites' minima, a constant at one site costs no precision at the others.
    minima = np.nan_to_num(row_minima(graph.costs, graph.label_starts))
    graph = graph._replace(costs=graph.costs - minima)
    solved = buckets.BucketPass(graph, plan, np.zeros(core.model.sites, np.int32), run, soft)
    total = solved.total() + math.fsum(minima[graph.label_starts[:-1]])
    return core.expand(solved.labeling()), total, solved.marginals() if marginals and total < math.inf else NO_F64


def _expanded(model: Model, core: Restriction, values: F64) -> F64:
    """Values for the labels that were kept, as values for all: 0 at a settled site, infinite for a forbidden label."""
    counts = np.diff(core.kept_starts)
    entries = np.repeat(model.label_starts[:-1], counts) + core.kept
    whole = np.full(model.entries, np.inf)
    whole[entries] = 0
    whole[entries[np.repeat(counts > 1, counts)]] = values
    return whole
