"""Local HCF (Chou, Cooper, Swain, Brown and Wixson 1993).

Every site that is less stable than all its neighbours moves at once, so an iteration runs in parallel. It ends in a
local minimum. An iteration's cost follows the number of sites that changed.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.algorithms.commitments import refresh, report, start_uncommitted
from solvers.engine.progress import Log, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver, option
from solvers.kernels.local.local_hcf import (
    ANY_UNSTABLE,
    CANDIDATES,
    LOG_COLUMNS,
    STALE,
    Agenda,
    iterate,
    mark_movers,
    move,
    relist,
)
from solvers.kernels.local.stability import Commitments
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Model

# Iterations in one call of the kernel. More would save little, and take more memory for trace rows that are thinned.
_LOG_ROWS = 4096


@dataclass(frozen=True)
class LocalHcf(Solver):
    name = "local_hcf"
    summary = "Parallel HCF: every site that is surer than its neighbours commits at once."
    guarantee = "A local minimum that depends on no starting labeling."
    takes = FACTOR_GRAPHS
    takes_huge_costs = True

    confidence: float | None = option(
        None,
        "Lets only sites within this ratio of the highest confidence move. 0.8 gives about the energy of `hcf`.",
        ge=0,
        le=1,
    )

    def memory(self, model: Model, run: Run) -> int:
        return 44 * model.sites

    def steps(self, model: Model, run: Run) -> Steps:
        state, sites = start_uncommitted(model, run), model.sites
        agenda = Agenda(
            candidates=np.empty(sites, np.int32),
            stale=np.arange(sites, dtype=np.int32),
            waiting=np.empty(sites, np.int32),
            tied=np.empty(sites, np.int32),
            sizes=np.array([0, sites, 0, 0], np.int64),
            flags=np.zeros(sites, np.uint8),
            threshold=np.array([-np.inf if self.confidence else ANY_UNSTABLE]),
            confidence=float(self.confidence or 0),
        )
        relist(model.terms.graph, model.terms.factors, state, agenda)
        iteration, log = 0, None
        while True:
            final = not agenda.sizes[CANDIDATES]
            yield report(model, state, iteration, log, final)
            if final:
                return
            rows = np.empty((run.iterations_left(min(_LOG_ROWS, 2 * sites)), len(LOG_COLUMNS)))
            count = iterate(model.terms, state, agenda, model.scratch(), rows.reshape(-1), model.chunk)
            if not count:
                changed = _iterate_in_parallel(model, run, state, agenda)
                now = report(model, state, iteration, None, False)
                count, rows[0] = 1, (now.energy, state.totals[3], changed)
            iteration, log = iteration + count, Log(LOG_COLUMNS, rows[:count])


def _iterate_in_parallel(model: Model, run: Run, state: Commitments, agenda: Agenda) -> int:
    graph, factors = model.terms.graph, model.terms.factors
    run.in_parallel(partial(mark_movers, graph, factors, state, agenda), int(agenda.sizes[CANDIDATES]), 2 * model.chunk)
    changed = move(model.terms, state, agenda)
    refresh(model, run, state, agenda.stale, int(agenda.sizes[STALE]))
    relist(graph, factors, state, agenda)
    return changed
