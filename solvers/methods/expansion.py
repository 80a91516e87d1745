"""Alpha-expansion (Boykov, Veksler and Zabih 2001).

An iteration offers one label to every site, and a minimum cut decides which sites take it. For a metric potential each
move is the best of its kind, and the end is within a known factor of the optimum. For other costs the cut minimises an
upper bound (Rother et al. 2005). Either way the energy never rises.
"""

import itertools
from dataclasses import dataclass

from solvers.algorithms.cuts import SavingCut, cut_memory
from solvers.algorithms.expansions import Expansions, expansions_memory, kept_flows_memory
from solvers.algorithms.gathering import on_gathered_copy
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.label_cost_moves import LabelCostExpansions
from solvers.algorithms.replacing import frugal_start
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.label_costs import LABEL_COSTS, LabelCosts
from solvers.model.model import Model


@dataclass(frozen=True)
class Expansion(Solver):
    name = "expansion"
    summary = "Alpha-expansion: lets one label at a time spread by a minimum cut."
    guarantee = (
        "The energy never rises. With attracting Potts edges and no label costs, its excess ends within twice the "
        "optimum's."
    )
    takes = PAIRWISE_MODELS | {LABEL_COSTS}
    takes_initial = True

    def memory(self, model: Model, run: Run) -> int:
        incumbent = 5 * model.sites
        hubs = SavingCut.memory(model) - cut_memory(model) if LABEL_COSTS in model.kinds else 0
        return incumbent + expansions_memory(model, keeps_flows=False) + max(0, hubs)

    def steps(self, model: Model, run: Run) -> Steps:
        return on_gathered_copy(model, run, lambda each: self._moves(each, run), needed=kept_flows_memory(model))

    def _moves(self, model: Model, run: Run) -> Steps:
        term = model.global_term(LabelCosts)
        best = frugal_start(model, run) if term else Incumbent(model, run)
        keeps_flows = kept_flows_memory(model) <= run.memory.available
        run.reserve(keeps_flows * kept_flows_memory(model), "the flows of expansion")
        moves = LabelCostExpansions(best, term, keeps_flows) if term else Expansions(best, keeps_flows)
        yield Progress(0, moves.energy, best.labeling, details={"changed": 0})
        for iteration, label in enumerate(itertools.cycle(range(model.labels)), 1):
            changed, settled = moves.expand(label), moves.settled
            yield Progress(iteration, moves.energy, best.labeling, details={"changed": changed}, final=settled)
            if settled:
                return
