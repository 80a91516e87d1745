"""ICM whose move is exact dynamic programming on a whole chain or tree (Kelm et al. 2006; Chen and Koltun 2014).

The sites are split into trees in several ways: on a grid, into the lines along each axis. Each tree in turn takes its
best labels given all other sites. The energy never rises, and the run ends when no tree can improve it. An iteration
costs what `dp` would on all the trees, and trees that do not touch are solved in parallel.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.algorithms.forests import empty_forest
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.kernels.energy import Tally
from solvers.kernels.forests.forest import SCRATCH_ROWS, Forest, Passes
from solvers.kernels.forests.trees import improve_trees, split_into_trees
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import NO_F64, NO_I64, Array, Model, fact, summed
from solvers.runtime.jit import I64, U8
from solvers.runtime.parallel import in_parallel


class _Split(NamedTuple):
    forest: Forest
    rounds: list[I64]  # for each set of trees that do not touch, where they start and the last one ends


@fact
def _splits(model: Model) -> list[_Split]:
    # The clock is checked between trees, so none may take long.
    sites, largest = model.sites, max(4096, 4 * model.chunk)

    def split(way: int) -> _Split:
        forest = empty_forest(sites)
        roots, starts, rounds = (
            np.arange(sites, dtype=np.int32),
            np.empty(sites + 1, np.int64),
            np.empty(sites + 1, np.int64),
        )
        if way and not model.offsets:
            roots = roots[::-1].copy()
        direction = way if model.offsets else -1
        count = split_into_trees(
            model.terms, forest, direction, largest, roots, np.empty(sites, np.int32), starts, rounds
        )
        return _Split(
            forest, [starts[first : last + 1].copy() for first, last in itertools.pairwise(rounds[: count + 1])]
        )

    return in_parallel(split, len(model.shape) if model.offsets else 2)


@dataclass(frozen=True)
class TreeIcm(Solver):
    name = "tree_icm"
    summary = "ICM that gives a whole row, column or tree its best labels at once."
    guarantee = "A local minimum that no change of one of its trees, and so of no single site, improves."
    takes = FACTOR_GRAPHS
    takes_initial = True

    def memory(self, model: Model, run: Run) -> int:
        # Each way of splitting keeps a forest, and takes as much again while it is made.
        return 56 * max(2, len(model.shape)) * model.sites + (0 if len(model.offsets) > 1 else 8 * model.entries)

    def steps(self, model: Model, run: Run) -> Steps:
        best = Incumbent(model, run)
        return best.descend(lambda: best.record(*improve_once(model, run, best.labeling, best.stale)))


def improve_once(model: Model, run: Run, labeling: Array, stale: U8) -> tuple[int, Tally]:
    """Solves every tree with a stale site, in place. Returns how many sites changed, and the change in energy."""

    def improve(forest: Forest, starts: I64, bit: int, first: int, last: int) -> tuple[int, Tally]:
        trees = starts[first : last + 1]
        largest = int(np.diff(trees).max())
        beliefs = np.empty(min(model.entries, model.labels * largest))
        passes = Passes(beliefs, np.zeros(largest), NO_I64, NO_F64, NO_F64, NO_F64, NO_F64, NO_F64)
        rows, proposal, scratch = (
            np.empty(largest + 1, np.int64),
            np.empty(largest, np.int32),
            model.scratch(SCRATCH_ROWS),
        )
        return improve_trees(model.terms, forest, passes, trees, labeling, rows, proposal, stale, bit, scratch)

    outcomes = []
    for way, split in enumerate(_splits(model)):
        for starts in split.rounds:
            run.check()
            count = len(starts) - 1
            size = 1 + count * model.chunk // int(2 * (starts[-1] - starts[0]))
            outcomes += run.in_parallel(partial(improve, split.forest, starts, 1 << way), count, size)
    return sum(changed for changed, _ in outcomes), summed(change for _, change in outcomes)
