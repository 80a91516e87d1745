"""Turns what was found on a stand-in without huge costs into answers about the model itself."""

import itertools
import math
from typing import Any

import numpy as np

from solvers.engine.extras import Ranking
from solvers.engine.loop import Solution
from solvers.model.capping import CappedModel
from solvers.model.model import Array, Model
from solvers.model.scale import sums_by_member, term_costs


def lowered_sum(bound: float, offset: float) -> float:
    """`bound + offset`, less what rounding may have added to the offset and to the sum."""
    if not offset or not math.isfinite(bound):
        return bound
    return bound + offset - 2.0**-51 * (abs(bound) + abs(offset))


def restored_extras(solution: Solution, capped: CappedModel, earlier: Solution | None) -> dict[str, Any]:
    """`earlier` is the round before, which still had the labels that have since been dropped as far too costly.

    Those labels add nothing to a probability, but they do have min-marginals, and a long enough ranking reaches them.
    """
    model, extras, offsets = capped.original, dict(solution.extras), capped.member_offsets()
    before = earlier.extras if earlier else {}
    if "log_partition" in extras:
        extras["log_partition"] -= capped.offset
    if "log_partitions" in extras:
        extras["log_partitions"] = extras["log_partitions"] - offsets
    if "min_marginals" in extras:
        lowest = extras["min_marginals"] + np.repeat(offsets, np.diff(model.label_starts[_member_starts(model)]))
        extras["min_marginals"] = np.where(lowest == np.inf, before.get("min_marginals", np.inf), lowest)
    if "best" in extras and (earlier or capped.shifts):
        extras["best"] = _reranked(model, extras["best"], before.get("best"))
    return extras


def _member_starts(model: Model) -> Array:
    return np.array([0, model.sites]) if model.members is None else model.members.starts


def _reranked(model: Model, ranking: Ranking, earlier: Ranking | None) -> Ranking:
    """Each member's best labelings among those of both rankings, with the model's own energies."""
    candidates = ranking.labelings if earlier is None else np.concatenate([ranking.labelings, earlier.labelings])
    costs = [term_costs(model, model.terms, np.maximum(labeling, 0)) for labeling in candidates]
    candidate_energies = np.array([sums_by_member(model, of_terms) for of_terms in costs])
    count, starts = len(ranking.labelings), _member_starts(model).tolist()
    labelings, energies = np.full_like(ranking.labelings, -1), np.full((count, len(starts) - 1), np.inf)
    for member, (start, stop) in enumerate(itertools.pairwise(starts)):
        own, own_energies = candidates[:, start:stop], candidate_energies[:, member]
        distinct = np.sort(np.unique(own, axis=0, return_index=True)[1])
        distinct = distinct[own[distinct, 0] >= 0]
        # Energies that are too huge to differ keep the order that the stand-in gave them.
        chosen = distinct[np.argsort(own_energies[distinct], kind="stable")][:count]
        labelings[: len(chosen), start:stop], energies[: len(chosen), member] = own[chosen], own_energies[chosen]
    return Ranking(labelings, energies.reshape(ranking.energies.shape))
