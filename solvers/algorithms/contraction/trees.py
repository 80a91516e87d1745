"""Contraction trees as Python sees them: made from an elimination order, annealed, and sliced.

Node i is site i's unary table. The cliques follow, then the blank leaves, then the steps. A blank leaf is a table of
zeros that gives a site without cliques something to be combined with. See `solvers.kernels.exact.rotations` for the
terms.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from solvers.algorithms.contraction.buckets import EliminationPlan
from solvers.engine.run import Run
from solvers.kernels.exact.factor_graph import FactorGraph
from solvers.kernels.exact.rotations import (
    ALLOWANCE_BITS,
    ENTRY_WORK,
    FIXED,
    STEP_WORK,
    Tree,
    list_steps,
    measure,
    rotate,
)
from solvers.model.model import NO_I32, Array, places_in_rows
from solvers.runtime.jit import F64, I32, U8
from solvers.runtime.work import CHUNK

# The groups of steps. Those of the second sum out sites ahead of a maximization, and must stay below all others.
ORDINARY, SUMMED_FIRST = FIXED + 1, FIXED + 2
# By group, the work of one term: in a matrix product, and in a sum of exponentials.
TERM_WORK = np.array([0.0, 0.05, 3.0])
# The work of offering a step one rotation.
ROTATION_WORK = 60.0
# Annealing may widen a scope by this many sites on its way. More costs memory, and is hardly ever of use.
_SPARE_WIDTH = 6
# The fewest temperatures in one annealing. Fewer would quench the tree rather than cool it.
_TEMPERATURES = 16
# How deep a pile of absorbed leaves is set aside before annealing. Deeper ones are too rare to be worth the rounds.
_ABSORBING_ROUNDS = 6
_EXPONENTIAL = -np.log((np.arange(1 << ALLOWANCE_BITS) + 0.5) / (1 << ALLOWANCE_BITS))


class TreeSchedule(NamedTuple):
    """A tree that is ready to run. Its scopes are sorted, and its sliced sites count as having one label."""

    tree: Tree
    steps: I32  # children before parents
    roots: I32
    groups: U8  # by node
    sliced: I32  # the sites that take each of their labels in turn, for one pass each
    slices: float  # how many passes that makes

    @property
    def step_work(self) -> F64:
        """(steps,)"""
        tree, steps = self.tree, self.steps
        entries = tree.sizes[steps] + tree.sizes[tree.children[steps]].sum(axis=1)
        return np.asarray(STEP_WORK + ENTRY_WORK * entries + TERM_WORK[self.groups[steps]] * tree.terms[steps])

    @property
    def work(self) -> float:
        """Of one pass from the leaves to the roots, over all slices."""
        return self.slices * float(self.step_work.sum())

    @property
    def width(self) -> int:
        """The most sites that a table is over, with the sliced ones."""
        return int((self.tree.scopes < len(self.tree.counts) - 1).sum(axis=1).max())

    def entries(self, both_ways: bool) -> float:
        """The entries of all tables that a pass holds. The way back needs a second copy of each smaller child."""
        sizes = self.tree.sizes
        return float(sizes.sum() + both_ways * sizes[self.tree.children[self.steps]].min(axis=1).sum())


def schedule_of(graph: FactorGraph, plan: EliminationPlan, run: Run, summed_first: int = 0) -> TreeSchedule:
    """Bucket elimination as a tree: a site's unary table takes in its bucket's inputs one by one, smallest first.

    The first `summed_first` sites of the order make the group `SUMMED_FIRST`. A million sites take seconds, so the
    clock is read between the stages.
    """
    sites, orders = len(plan.order), np.diff(graph.starts)
    ranks = np.empty(sites + 1, np.int32)
    ranks[plan.order], ranks[sites] = np.arange(sites), sites
    alone = np.flatnonzero(np.diff(graph.member_starts) == 0)
    leaves, widths = sites + len(orders) + len(alone), np.diff(plan.starts)
    senders = np.flatnonzero(widths)
    count = np.count_nonzero(orders) + len(alone) + len(senders)

    counts = np.append(np.diff(graph.label_starts), 1).astype(np.float64)
    scopes = np.full((leaves + count, int(widths.max()) + 2 + _SPARE_WIDTH), sites, np.int32)
    scopes[:sites, 0], scopes[leaves - len(alone) : leaves, 0] = np.arange(sites), alone
    scopes[sites + np.repeat(np.arange(len(orders)), orders), places_in_rows(orders)] = graph.sites
    run.check()
    others = scopes[sites:leaves, : orders.max(initial=1)]
    sizes = np.concatenate([counts[:-1], counts[others].prod(axis=1), np.empty(count)])

    # A bucket's inputs are leaves, and the messages of earlier buckets. A clique without sites is a root by itself.
    leaf_buckets = ranks[others].min(axis=1)
    used = np.flatnonzero(leaf_buckets < sites)
    receivers = np.minimum.reduceat(ranks[plan.separators], plan.starts[senders])
    buckets = np.concatenate([leaf_buckets[used], receivers])
    run.check()
    by_bucket = np.lexsort((np.concatenate([sizes[sites + used], plan.sizes[senders]]), buckets))
    buckets, steps = buckets[by_bucket], np.arange(leaves, leaves + count, dtype=np.int32)
    bucket_starts = np.searchsorted(buckets, np.arange(sites + 1))
    last_steps = steps[bucket_starts[1:] - 1]

    run.check()
    children = np.full((len(scopes), 2), -1, np.int32)
    children[steps, 0] = steps - 1
    children[steps[bucket_starts[:-1]], 0] = plan.order
    children[steps, 1] = np.concatenate([sites + used, last_steps[senders]])[by_bucket]
    taken_out = np.full(count, sites, np.int32)
    taken_out[last_steps - leaves] = plan.order
    tree = Tree(counts, children, scopes, sizes, np.zeros(len(scopes)))
    run.check()
    measure(tree, steps, taken_out, np.zeros(sites + 1, np.int64))
    run.check()
    groups = np.full(len(scopes), FIXED, np.uint8)
    groups[steps] = np.where(buckets < summed_first, SUMMED_FIRST, ORDINARY)
    roots = np.concatenate([last_steps[widths == 0], sites + np.flatnonzero(orders == 0)]).astype(np.int32)
    return _tidied(TreeSchedule(tree, steps, roots, groups, NO_I32, 1.0))


def _tidied(schedule: TreeSchedule) -> TreeSchedule:
    """Sorts the scopes in place, drops what follows their filler, and lists the steps anew."""
    scopes, filler = schedule.tree.scopes, len(schedule.tree.counts) - 1
    scopes[np.logical_or.accumulate(scopes == filler, axis=1)] = filler
    scopes.sort(axis=1)
    waiting, steps = np.empty(len(scopes), np.int32), np.empty_like(schedule.steps)
    waiting[: len(schedule.roots)] = schedule.roots
    list_steps(schedule.tree.children, waiting, len(schedule.roots), steps)
    return schedule._replace(steps=steps)


def least_effort(schedule: TreeSchedule) -> float:
    """What the shortest annealing costs: each step is offered one rotation at each temperature."""
    return _TEMPERATURES * ROTATION_WORK * len(schedule.steps)


def annealed(
    schedule: TreeSchedule, effort: float, hottest: float, coldest: float, seed: int, run: Run
) -> TreeSchedule:
    """A copy after about `effort` of annealing. At temperature T, work grows r-fold with probability r^(-1/T)."""
    tree, groups = copy.deepcopy(schedule.tree), schedule.groups.copy()
    # A step that only absorbs one leaf into another is always right, and would only get in the way of other moves.
    steps, children = schedule.steps, tree.children[schedule.steps]
    absorbs = tree.terms[steps] <= tree.sizes[children].max(axis=1)
    for _ in range(_ABSORBING_ROUNDS):
        groups[steps[absorbs & (groups[children] == FIXED).all(axis=1)]] = FIXED
    movable = steps[groups[steps] != FIXED]
    if not len(movable):
        return schedule

    rng, scope = np.random.default_rng(seed), np.empty(2 * tree.scopes.shape[1], np.int32)
    stages = max(_TEMPERATURES, math.ceil(effort / max(CHUNK, ROTATION_WORK * len(movable))))
    visits = np.tile(movable, math.ceil(effort / (stages * ROTATION_WORK * len(movable))))
    for temperature in np.geomspace(hottest, coldest, stages):
        run.check()
        marks, allowances = np.zeros(len(tree.counts), np.int64), np.exp(temperature * _EXPONENTIAL)
        rotate(tree, visits, groups, TERM_WORK, allowances, STEP_WORK, int(rng.integers(2**63)), marks, scope)
    return _tidied(schedule._replace(tree=tree))


def sliced_once(schedule: TreeSchedule, among: Array) -> TreeSchedule | None:
    """Slices the site, of those in the mask `among`, that saves the most memory for the passes that it adds."""
    tree = schedule.tree
    open_sites = np.flatnonzero((tree.counts[:-1] > 1) & among)
    if not len(open_sites):
        return None
    held = np.bincount(tree.scopes.reshape(-1), np.repeat(tree.sizes, tree.scopes.shape[1]))[open_sites]
    counts = tree.counts[open_sites]
    share_left = 1 - held / tree.sizes.sum() * (1 - 1 / counts)
    site = open_sites[np.argmin(np.log(share_left) / np.log(counts))]

    fewer = tree.counts.copy()
    fewer[site] = 1
    smaller = tree._replace(counts=fewer, sizes=fewer[tree.scopes].prod(axis=1), terms=np.zeros_like(tree.terms))
    measure(smaller, schedule.steps, NO_I32, np.zeros(len(fewer), np.int64))
    sliced = np.append(schedule.sliced, np.int32(site))
    return schedule._replace(tree=smaller, sliced=sliced, slices=schedule.slices * tree.counts[site])
