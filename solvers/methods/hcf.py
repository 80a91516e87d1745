"""Highest confidence first (Chou and Brown 1990).

Sites start without a label, and the one whose evidence is clearest always moves next. It needs no starting labeling and
ends in a local minimum, after little more than one move per site, each at O(degree · (degree · labels + log sites)).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.algorithms.commitments import report, start_uncommitted
from solvers.engine.progress import Log, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.kernels.local.hcf import LOG_COLUMNS, commit_in_turn, enqueue
from solvers.kernels.tournament import lowest_key, tournament
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Model


@dataclass(frozen=True)
class Hcf(Solver):
    name = "hcf"
    summary = "Highest confidence first: always commits the site whose evidence is clearest."
    guarantee = "A local minimum that depends on no starting labeling."
    takes = FACTOR_GRAPHS
    takes_huge_costs = True

    def memory(self, model: Model, run: Run) -> int:
        return 80 * model.sites

    def steps(self, model: Model, run: Run) -> Steps:
        state = start_uncommitted(model, run)
        queue = tournament(model.sites)
        run.in_turn(partial(enqueue, state, queue), model.sites, 1 << 20)
        iteration, log, scratch = 0, None, model.scratch()
        while True:
            final = lowest_key(queue) == np.inf
            yield report(model, state, iteration, log, final)
            if final:
                return
            rows = np.empty((run.iterations_left(min(model.chunk, 2 * model.sites)), len(LOG_COLUMNS)))
            count = commit_in_turn(model.terms, state, queue, scratch, rows.reshape(-1))
            iteration, log = iteration + count, Log(LOG_COLUMNS, rows[:count])
