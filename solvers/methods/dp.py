"""Dynamic programming on chains, trees and forests, as reparameterization.

Messages from the leaves to the roots give the optimum and the k best labelings, and a pass back out gives every site's
min-marginals. The same passes with log-sum-exp give ln Z, samples and marginals. It is exact, in O(sites · labels²), or
O(sites · labels) for the named potentials. Separate trees, such as the members of a stack, are solved side by side.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.algorithms.forests import (
    Rooted,
    best_labelings,
    by_site,
    drawn_labelings,
    most_choices,
    pass_over,
    rooted,
    row_starts,
)
from solvers.algorithms.messages import check_soft_messages
from solvers.algorithms.ranking import empty_ranking, refusing_when_late, with_energies
from solvers.engine.extras import (
    EdgeMessages,
    check_reparameterization_size,
    labelings_memory,
    probabilities,
    reparameterized,
    row_minima,
)
from solvers.engine.progress import Progress, Steps
from solvers.engine.questions import EXTRAS
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Requirement, Solver
from solvers.kernels.forests.forest import ROOT, SCRATCH_ROWS, Forest, Passes
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.members import member_energies, members_of
from solvers.model.model import Array, Model, spans, starts_of
from solvers.runtime.jit import F64, I32
from solvers.runtime.parallel import THREADS

_FROM_BOTH_WAYS = frozenset({"min_marginals", "messages", "reparameterization"})
_FROM_SUM_PRODUCT = frozenset({"marginals", "log_partition", "samples"})
FOREST = Requirement("a graph without cycles", lambda model: None if rooted(model) else "its graph has a cycle")


@dataclass(frozen=True)
class Dp(Solver):
    name = "dp"
    summary = "Dynamic programming on chains, trees and forests."
    guarantee = "The optimum, and exact answers to every question that it takes."
    takes = FACTOR_GRAPHS
    requires = (FOREST,)
    provides = frozenset({*EXTRAS, "best", "samples"})

    def memory(self, model: Model, run: Run) -> int:
        # The forest with two labelings, the beliefs, and each thread's scratch.
        size = 56 * model.sites + 8 * model.entries + 8 * THREADS * SCRATCH_ROWS * most_choices(model)
        if not run.include:
            return size
        if run.include & _FROM_SUM_PRODUCT:
            check_soft_messages(model, run)
        # A pass back out keeps four more arrays like the beliefs, and its answers go through three more.
        copies = 7 * bool(run.include & {"marginals", *_FROM_BOTH_WAYS}) + 4 * len(
            run.include & {"messages", "marginals"}
        )
        ranking = 64 * run.questions.best * members_of(model).count
        return size + 64 * model.sites + 8 * copies * model.entries + labelings_memory(model, run.questions) + ranking

    def steps(self, model: Model, run: Run) -> Steps:
        tree = rooted(model)
        assert tree is not None
        if run.include:
            yield from _answers(model, tree, run)
            return
        _, labeling = pass_over(tree.merged or model, tree.forest, run, soft=False, and_out=False)
        yield Progress(1, model.energy(labeling), labeling, proved=True)


def _answers(model: Model, tree: Rooted, run: Run) -> Steps:
    if "reparameterization" in run.include:
        check_reparameterization_size(model)
    merged, both_ways = tree.merged or model, not run.include.isdisjoint(_FROM_BOTH_WAYS)
    extras: dict[str, Any] = {}
    with refusing_when_late(run):
        passes, labeling = pass_over(merged, tree.forest, run, soft=False, and_out=both_ways)
        energy = model.energy(labeling)
        if energy < math.inf and "best" in run.include:
            ranking = best_labelings(merged, tree.forest, passes.beliefs, run.questions.best, run)
            extras["best"] = with_energies(model, ranking, run)
    if energy == math.inf:
        yield Progress(1, energy, labeling, proved=True, extras=_infeasible_extras(model, run).copy)
        return
    if both_ways:
        extras |= _min_sum_extras(model, tree, passes, labeling, run.include)
    del passes
    if run.include & _FROM_SUM_PRODUCT:
        try:
            extras |= _sum_product_extras(merged, tree.forest, run)
        except Stopped:
            # The answers so far must survive a time limit that ends the sums.
            yield Progress(1, energy, labeling, extras=extras.copy)
            raise
    yield Progress(1, energy, labeling, proved=True, extras=extras.copy)


def _infeasible_extras(model: Model, run: Run) -> dict[str, Any]:
    extras: dict[str, Any] = {"log_partition": -math.inf}
    if "min_marginals" in run.include:
        extras["min_marginals"] = np.full(model.entries, math.inf)
    if "best" in run.include:
        extras["best"] = empty_ranking(model, run.questions.best)
    return extras


def _sum_product_extras(model: Model, forest: Forest, run: Run) -> dict[str, Any]:
    passes, _ = pass_over(model, forest, run, soft=True, and_out="marginals" in run.include)
    starts, roots = row_starts(model, forest), np.flatnonzero(forest.parents == ROOT)
    counts = starts[roots + 1] - starts[roots]
    masses = np.add.reduceat(np.exp(-passes.beliefs[spans(starts[roots], counts)]), starts_of(counts)[:-1])
    by_tree = np.log(masses) - passes.offsets[roots]
    extras: dict[str, Any] = {"log_partition": float(by_tree.sum())}
    if model.members:
        extras["log_partitions"] = np.add.reduceat(by_tree, roots.searchsorted(model.members.starts[:-1]))
    if "marginals" in run.include:
        whole = np.add(passes.beliefs, passes.outward, out=passes.outward)
        extras["marginals"] = by_site(model, forest, probabilities(whole, starts))
    if "samples" in run.include:
        questions = run.questions
        extras["samples"] = drawn_labelings(model, forest, passes.beliefs, questions.samples, questions.seed, run)
    return extras


def _min_sum_extras(
    model: Model, tree: Rooted, passes: Passes, labeling: I32, include: frozenset[str]
) -> dict[str, Any]:
    forest, starts = tree.forest, row_starts(model, tree.forest)
    whole = passes.beliefs + passes.outward
    minima = row_minima(whole, starts)
    extras: dict[str, Any] = {}
    if "min_marginals" in include:
        whole -= minima
        whole += member_energies(model, labeling).repeat(np.diff(starts[members_of(model).starts]))
        extras["min_marginals"] = by_site(model, forest, whole)
    if "messages" in include:
        # An outward message is unnormalised when, with all that the subtree adds, it comes to its tree's optimum.
        own_root = np.maximum.accumulate(np.where(forest.parents == ROOT, np.arange(model.sites), 0))
        outward_offsets = passes.offsets[own_root] - passes.offsets - minima[starts[:-1]]
        extras["messages"] = _edge_messages(model, tree, passes, passes.inward_offsets, outward_offsets)
    if "reparameterization" in include:
        merged, zeros = tree.merged or model, np.zeros(model.sites)
        messages = _edge_messages(merged, Rooted(forest), passes, zeros, zeros)
        extras["reparameterization"] = reparameterized(merged, messages, _factor_messages(merged, forest, passes))
    return extras


def _edge_messages(
    model: Model, tree: Rooted, passes: Passes, inward_offsets: F64, outward_offsets: F64
) -> EdgeMessages:
    """Of repeated edges, the first sends the message of them all and the others send zeros."""
    ends, starts = model.edge_list().ends, row_starts(model, tree.forest)
    silent = np.setdiff1d(np.arange(len(ends)), tree.kept_edges) if tree.merged else np.empty(0, np.int64)
    branches, both = tree.forest.places[ends], np.concatenate([passes.outward, passes.inward])

    def vectors(receiver: Array, sender: Array) -> F64:
        inward, sizes = tree.forest.parents[sender] == receiver, starts[receiver + 1] - starts[receiver]
        origins = np.where(inward, len(passes.outward) + passes.inward_starts[sender], starts[receiver])
        if len(tree.forest.rows):
            sent = both.take(spans(origins, sizes))
        else:
            sent = both.reshape(-1, model.labels).take(origins // model.labels, axis=0).reshape(-1)
        sent += np.where(inward, inward_offsets[sender], outward_offsets[receiver]).repeat(sizes)
        sent[spans(starts_of(sizes)[silent], sizes[silent])] = 0
        return sent

    return EdgeMessages(ends, vectors(*branches.T), vectors(*branches.T[::-1]))


def _factor_messages(model: Model, forest: Forest, passes: Passes) -> list[F64]:
    """What each factor sends to each of its sites, in the order of `model.terms.factors.sites`."""
    factors, starts, messages = model.terms.factors, row_starts(model, forest), []
    for factor in range(model.factor_count):
        branches = forest.places[factors.sites[factors.starts[factor] : factors.starts[factor + 1]]].tolist()
        parent, leader = sorted(branches)[:2]
        for branch in branches:
            if branch == parent:
                messages.append(passes.inward[passes.inward_starts[leader] : passes.inward_starts[leader + 1]])
            else:
                messages.append(passes.outward[starts[branch] : starts[branch + 1]])
    return messages
