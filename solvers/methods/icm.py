"""Iterated conditional modes (Besag 1986), with the coding schedule of Besag (1974).

Each site in turn takes its best label given its neighbours. The energy never rises, and the run ends in a labeling that
no change of one site improves. Only sites whose neighbour has moved are visited again, so late iterations are cheap.
"""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from solvers.algorithms.incumbent import Incumbent, visit_all
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver, option
from solvers.kernels.local.continuous import SCRATCH_PER_NEIGHBOUR, sweep_values
from solvers.model.continuous import ContinuousModel
from solvers.model.kinds import CONTINUOUS, FACTOR_GRAPHS
from solvers.model.model import Array, Model
from solvers.model.traits import coding_sets
from solvers.runtime.jit import I32


@dataclass(frozen=True)
class Icm(Solver):
    name = "icm"
    summary = "Iterated conditional modes: moves one site at a time to its best label."
    guarantee = "A local minimum: no change of a single site lowers the energy."
    takes = FACTOR_GRAPHS | {CONTINUOUS}
    takes_huge_costs = True
    takes_initial = True

    schedule: Literal["serial", "coding"] = option(
        "serial", "`serial` visits sites in index order. `coding` updates sets of non-neighbours in parallel."
    )
    tolerance: float | None = option(
        None, "Continuous labels: stop once no value changes by this much. Default: 1e-6 of the data's range.", ge=0
    )

    def memory(self, model: Model, run: Run) -> int:
        return 20 * model.sites

    def steps(self, model: Model, run: Run) -> Steps:
        if isinstance(model, ContinuousModel):
            return self._on_values(model, run, model.first_guess() if run.initial is None else run.initial.copy())
        best, sets = Incumbent(model, run), self._sets(model)
        return best.descend(lambda: best.sweep(sets))

    def _on_values(self, model: ContinuousModel, run: Run, values: Array) -> Steps:
        yield Progress(0, model.energy(values), values, details={"changed": 0})
        graph, sets = model.terms.graph, self._sets(model)
        tolerance = 1e-6 * float(np.ptp(model.first_guess())) if self.tolerance is None else self.tolerance
        neighbours = 2 * len(graph.steps) or int(np.diff(graph.starts).max())

        def visit(order: I32, start: int, stop: int) -> tuple[int, float]:
            scratch = np.empty(SCRATCH_PER_NEIGHBOUR * neighbours + 16)
            return sweep_values(graph, model.terms.pairwise, model.data, values, order, scratch, start, stop)

        for iteration in itertools.count(1):
            counts, largest = zip(*visit_all(model, run, sets, visit), strict=True)
            final = max(largest) < tolerance or not sum(counts)
            yield Progress(iteration, model.energy(values), values, details={"changed": sum(counts)}, final=final)
            if final:
                return

    def _sets(self, model: Model) -> list[I32] | None:
        return coding_sets(model) if self.schedule == "coding" else None
