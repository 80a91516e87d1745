"""The optimum of any model, proved, however long it takes.

It runs what `auto` runs, but never gives up: structure first, then bounds and reductions, and branch and bound by
toulbar2 on what is left. The time may be exponential. A run that is stopped reports its best labeling and bound.
"""

from dataclasses import dataclass

from solvers.algorithms.proofs import toulbar2
from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Requirement, Solver
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.label_costs import LABEL_COSTS
from solvers.model.model import Model
from solvers.strategies.label_subsets import has_only_label_costs, label_subsets, label_subsets_memory
from solvers.strategies.portfolio import portfolio, portfolio_memory

TOULBAR2 = Requirement(
    "pytoulbar2, which is built for Linux and for macOS 15 and later",
    lambda model: None if toulbar2.AVAILABLE else "this solver is unavailable here, as pytoulbar2 is not installed",
)


@dataclass(frozen=True)
class Exact(Solver):
    name = "exact"
    summary = "Reduces the model and proves the rest by branch and bound (toulbar2)."
    guarantee = "The optimum with a proof, or a proof that there is none, given enough time."
    takes = FACTOR_GRAPHS | {LABEL_COSTS}
    requires = (TOULBAR2,)
    takes_initial = True
    reserves_by_stage = True

    def memory(self, model: Model, run: Run) -> int:
        if has_only_label_costs(model):
            return label_subsets_memory(model, run, self)
        return portfolio_memory(model, run)

    def steps(self, model: Model, run: Run) -> Steps:
        if has_only_label_costs(model):
            return label_subsets(model, run, self, insists=True)
        return portfolio(model, run, insists=True)
