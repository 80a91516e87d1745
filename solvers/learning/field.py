"""A pairwise model in the plain form that fitting works on, in which many examples can be laid end to end."""

from typing import NamedTuple

import numpy as np

from solvers.algorithms.forests import rooted
from solvers.errors import Unsupported
from solvers.kernels.learning.trees import Branches
from solvers.kernels.terms import TABLE
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import Array, Model, places_in_rows

# A cost this far above its term's least is a way of writing "never", such as 1e30, and is read as infinite. Its
# probability is 0 either way, and a sum that held it would keep too few digits of the rest to be minimised.
HUGE_COST = 1e12


class Field(NamedTuple):
    """Only the sites inside the mask are in it, and only the edges whose weight is not 0."""

    costs: Array  # sites × labels
    ends: Array  # edges × 2
    weights: Array
    branches: Branches | None  # if it is a forest


def check_pairwise(model: Model, pointer: str) -> None:
    """Refuses a model with more than unary costs and one potential for all edges."""
    foreign = [kind.description for kind in sorted(model.kinds - PAIRWISE_MODELS)]
    if len(model.terms.pairwise.table_starts):
        foreign.append("edges with tables of their own")
    if foreign:
        detail = f"A likelihood cannot be fitted to a model with {' and '.join(foreign)}."
        raise Unsupported(f'{detail} With `examples`, the objective "accuracy" takes any model.', pointer)


def shared_table(model: Model) -> Array:
    """The potential as labels × labels."""
    labels = np.arange(model.labels)
    if model.terms.pairwise.kind == TABLE:
        return model.shared_costs.reshape(model.labels, model.labels)
    return np.asarray(model.shared_costs[model.labels - 1 + labels[:, None] - labels])


def with_huge_as_infinite(table: Array) -> Array:
    return np.where(table >= table.min() + HUGE_COST, np.inf, table)


def site_costs(model: Model) -> Array:
    """Sites × labels in float64, each row less its least. The labels that a site lacks cost infinity."""
    costs = np.full((model.sites, model.labels), np.inf)
    if len(model.terms.unary.starts):
        counts = model.label_counts
        costs[np.repeat(np.arange(model.sites), counts), places_in_rows(counts)] = model.costs
    else:
        costs[:] = model.costs.reshape(costs.shape)
    if costs.any():
        least = costs.min(axis=1, keepdims=True)
        costs -= np.where(least < np.inf, least, 0)
        costs[costs >= HUGE_COST] = np.inf
    return costs


def inside(model: Model, per_site: Array) -> Array:
    """The rows of the sites inside the mask."""
    return per_site if model.mask is None else per_site[model.mask]


def field_of(model: Model) -> Field:
    ends, _, weights = model.edge_list()
    if not weights.all():
        ends, weights = ends[weights != 0], weights[weights != 0]
    costs, rooting = inside(model, site_costs(model)), rooted(model)
    # A site's number among those inside the mask. The last entry lets a root's parent, -1, stay what it is.
    numbers = np.append(np.arange(model.sites) if model.mask is None else np.cumsum(model.mask) - 1, -1)
    numbers = numbers.astype(np.int32)
    ends = numbers[ends]
    if rooting is None:
        return Field(costs, ends, weights, None)
    order, parent_branches = rooting.forest.sites, rooting.forest.parents[rooting.forest.places]
    parents = numbers[inside(model, np.where(parent_branches < 0, -1, order[parent_branches]))]
    order = numbers[order if model.mask is None else order[model.mask[order]]]
    downward = parents[ends[:, 1]] == ends[:, 0]
    down = np.bincount(ends[downward, 1], weights[downward], len(costs)).astype(np.float64)
    up = np.bincount(ends[~downward, 0], weights[~downward], len(costs)).astype(np.float64)
    return Field(costs, ends, weights, Branches(order, parents, down, up))


def end_to_end(fields: list[Field]) -> Field:
    """One field of all their sites, in turn. They have the same labels, and all or none of them are forests."""
    if len(fields) == 1:
        return fields[0]
    firsts = np.cumsum([0] + [len(field.costs) for field in fields[:-1]]).tolist()
    ends, forests = [], []
    for field, first in zip(fields, firsts, strict=True):
        ends.append(field.ends + first)
        if field.branches is not None:
            order, parents, down, up = field.branches
            forests.append((order + first, np.where(parents < 0, parents, parents + first), down, up))
    return Field(
        np.concatenate([field.costs for field in fields]),
        np.concatenate(ends),
        np.concatenate([field.weights for field in fields]),
        Branches(*map(np.concatenate, zip(*forests, strict=True))) if forests else None,
    )


def typical_weight(weights: Array) -> float:
    """The size of an edge's weight, unmoved by the huge ones that tie sites together. 1 if there is none."""
    sizes = np.abs(weights[:: 1 + len(weights) // 10_000])
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return 1.0
    return float(np.minimum(sizes, 100 * np.quantile(sizes, 0.75)).mean())
