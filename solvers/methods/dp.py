"""Dynamic programming on chains, trees and forests, as reparameterization.

Messages from the leaves to the roots give the optimum; a pass back out gives every site's min-marginals. The same
passes with log-sum-exp give marginals and ln Z. Exact, in O(sites · labels²), or O(sites · labels) for the named
potentials.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.algorithms.forests import Rooted, backtrack, pass_in, rooted
from solvers.engine.extras import (
    EdgeMessages,
    check_reparameterization_size,
    probabilities,
    reparameterized,
    row_minima,
)
from solvers.engine.progress import Progress, Steps
from solvers.engine.questions import EXTRAS
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Requirement, Solver
from solvers.kernels.forest import ROOT, Forest, Passes
from solvers.kernels.layout import gather_rows
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Model, spans, starts_of
from solvers.runtime.jit import F64

_FROM_MIN_SUM = ("min_marginals", "messages", "reparameterization")
_FROM_SUM_PRODUCT = ("marginals", "log_partition")
FOREST = Requirement("a graph without cycles", lambda model: None if rooted(model) else "its graph has a cycle")


@dataclass(frozen=True)
class Dp(Solver):
    name = "dp"
    summary = "Dynamic programming on chains, trees and forests."
    guarantee = "The optimum, and exact min-marginals, marginals and ln Z."
    takes = FACTOR_GRAPHS
    requires = (FOREST,)
    provides = frozenset(EXTRAS)

    def memory(self, model: Model, run: Run) -> int:
        return (96 if run.include else 8) * model.entries + 24 * model.sites

    def steps(self, model: Model, run: Run) -> Steps:
        tree = rooted(model)
        assert tree is not None
        if "reparameterization" in run.include:
            check_reparameterization_size(model)
        merged, both_ways = tree.merged or model, not run.include.isdisjoint(_FROM_MIN_SUM)
        passes = pass_in(merged, tree.forest, run, and_out=both_ways)
        labeling = backtrack(merged, tree.forest, passes)
        energy = model.energy(labeling)
        extras: dict[str, Any] = {}
        if both_ways:
            extras |= _min_sum_extras(model, tree, passes, energy, run.include)
        if not run.include.isdisjoint(_FROM_SUM_PRODUCT):
            # The labeling must survive a time limit that ends the second pair of passes.
            try:
                extras |= _sum_product_extras(merged, tree.forest, run, energy)
            except Stopped:
                yield Progress(1, energy, labeling, extras=extras.copy)
                raise
        yield Progress(1, energy, labeling, proved=True, extras=extras.copy)


def _sum_product_extras(model: Model, forest: Forest, run: Run, optimum: float) -> dict[str, Any]:
    if optimum == math.inf:
        return {"log_partition": -math.inf}
    passes = pass_in(model, forest, run, soft=True, and_out="marginals" in run.include)
    starts, roots = model.label_starts, np.flatnonzero(forest.parents == ROOT)
    counts = np.diff(starts)[roots]
    masses = np.add.reduceat(np.exp(-passes.beliefs[spans(starts[roots], counts)]), starts_of(counts)[:-1])
    extras: dict[str, Any] = {"log_partition": float(np.sum(np.log(masses) - passes.offsets[roots]))}
    if "marginals" in run.include:
        extras["marginals"] = probabilities(passes.beliefs + passes.outward, starts)
    return extras


def _min_sum_extras(
    model: Model, tree: Rooted, passes: Passes, optimum: float, include: frozenset[str]
) -> dict[str, Any]:
    if optimum == math.inf:
        return {"min_marginals": np.full(model.entries, math.inf)}
    starts, whole = model.label_starts, passes.beliefs + passes.outward
    minima = row_minima(whole, starts)
    extras: dict[str, Any] = {"min_marginals": whole - minima + optimum}
    if "messages" in include:
        # An outward message is unnormalised when, with all that the subtree adds, it comes to its tree's optimum.
        order = tree.forest.sites
        latest_root = np.maximum.accumulate(np.where(tree.forest.parents[order] == ROOT, np.arange(len(order)), 0))
        tree_optimum = np.empty(model.sites)
        tree_optimum[order] = passes.offsets[order[latest_root]]
        outward_offsets = tree_optimum - passes.offsets - minima[starts[:-1]]
        extras["messages"] = _edge_messages(model, tree, passes, passes.inward_offsets, outward_offsets)
    if "reparameterization" in include:
        merged, zeros = tree.merged or model, np.zeros(model.sites)
        messages = _edge_messages(merged, Rooted(tree.forest), passes, zeros, zeros)
        extras["reparameterization"] = reparameterized(merged, messages, _factor_messages(merged, tree.forest, passes))
    return extras


def _edge_messages(
    model: Model, tree: Rooted, passes: Passes, inward_offsets: F64, outward_offsets: F64
) -> EdgeMessages:
    """Of repeated edges, the first sends the message of them all and the others send zeros."""
    ends, starts, counts = model.edge_list().ends, model.label_starts, model.label_counts
    speaks = np.isin(np.arange(len(ends)), tree.kept_edges) if tree.merged else np.ones(len(ends), bool)
    both, vectors = np.concatenate([passes.outward, passes.inward]), []
    for receiver, sender in (ends.T, ends.T[::-1]):
        inward, sizes = tree.forest.parents[sender] == receiver, counts[receiver]
        origins = np.where(inward, len(passes.outward) + passes.inward_starts[sender], starts[receiver])
        offsets = np.where(inward, inward_offsets[sender], outward_offsets[receiver])
        places, vector = starts_of(sizes), np.repeat(offsets, sizes)
        sent = np.empty(len(vector))
        gather_rows(both, origins, 1, 1.0, sent, places, sizes)
        vector += sent
        vector[spans(places[:-1][~speaks], sizes[~speaks])] = 0
        vectors.append(vector)
    return EdgeMessages(ends, *vectors)


def _factor_messages(model: Model, forest: Forest, passes: Passes) -> list[F64]:
    factors, starts, messages = model.terms.factors, model.label_starts, []
    for factor in range(model.factor_count):
        scope = factors.sites[factors.starts[factor] : factors.starts[factor + 1]].tolist()
        children = [site for site in scope if forest.parents[site] in scope]
        leader = passes.inward_starts[children[0] : children[0] + 2]
        for site in scope:
            is_child = site in children
            messages.append(
                passes.outward[starts[site] : starts[site + 1]] if is_child else passes.inward[slice(*leader)]
            )
    return messages
