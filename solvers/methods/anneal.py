"""Simulated annealing (Kirkpatrick et al. 1983; Geman and Geman 1984).

An iteration is one sweep in which sites also take labels that raise the energy, less and less as the temperature falls.
The temperatures come from the model's own costs, and the random numbers from the seed. It returns the best labeling
seen at the end of any sweep, and guarantees nothing more. A sweep costs at most what one of ICM does.
"""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.walk import Walk
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver, option
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Model
from solvers.runtime.work import SECOND

# Sweeps by default: as many as fit a fixed amount of work, within these limits. More lower the energy a little.
_WORK = 4 * SECOND
_FEWEST_SWEEPS, _MOST_SWEEPS = 30, 1000
# With the clock as the schedule, this share of the time is left for the final descent.
_CLOCK_MARGIN = 0.05


@dataclass(frozen=True)
class Anneal(Solver):
    name = "anneal"
    summary = "Simulated annealing. `stop.iterations` or `stop.seconds` sets the length of its schedule."
    guarantee = "The best labeling seen. The same seed gives the same run, unless `stop.seconds` paces it."
    takes = FACTOR_GRAPHS
    takes_initial = True

    seed: int = option(0, "Of the random numbers.", ge=0, le=2**53)

    def memory(self, model: Model, run: Run) -> int:
        tables = len(model.terms.pairwise.tables) + len(model.terms.factors.tables)
        return 8 * (model.entries + tables) + 16 * model.sites + (24 * model.edge_count if model.labels == 2 else 0)

    def steps(self, model: Model, run: Run) -> Steps:
        start = Incumbent(model, run)
        yield start.progress(0, 0)
        walk = Walk(model, run, start.labeling.copy(), self.seed)
        labeling, lowest, iteration = start.labeling, (start.energy, walk.energy), 0
        for iteration, cooled in enumerate(_schedule(model, run), 1):
            temperature = walk.temperature(cooled)
            details = {"changed": walk.sweep(temperature), "temperature": temperature}
            energy = walk.energy if walk.model is model else model.energy(walk.labeling)
            if improved := (energy, walk.energy) < lowest:
                labeling, lowest = walk.labeling.copy(), (energy, walk.energy)
            yield Progress(iteration, energy, labeling if improved else None, details=details)
        # The schedule ends at temperature 0, which is ICM.
        best = Incumbent(model, run, labeling.copy())
        for progress in itertools.islice(best.descend(best.sweep), 1, None):
            progress.iteration += iteration
            progress.details = {**(progress.details or {}), "temperature": 0.0}
            yield progress


def _schedule(model: Model, run: Run) -> Iterator[float]:
    """For each sweep, how far the cooling has come, from 0 to 1."""
    sweeps = run.stop.iterations
    if sweeps is None and run.stop.seconds is None:
        work = (2 * model.edge_count + len(model.terms.factors.mates) + model.sites) * (model.labels + 24)
        sweeps = min(_MOST_SWEEPS, max(_FEWEST_SWEEPS, int(_WORK / work)))
    elif sweeps is not None:
        # The final descent needs a few of the iterations.
        sweeps -= min(5, sweeps // 4)
    started, allowed = time.perf_counter(), (1 - _CLOCK_MARGIN) * run.seconds_left
    for sweep in itertools.count():
        if sweeps == 0:
            return
        cooled = 0.0 if sweeps is None else sweep / sweeps
        if run.stop.seconds is not None:
            cooled = max(cooled, (time.perf_counter() - started) / allowed if allowed > 0 else 1.0)
        if cooled >= 1:
            return
        yield cooled
