"""Alpha-expansion (Boykov, Veksler and Zabih 2001).

An iteration offers one label to every site, and a minimum cut decides which sites take it. For a metric potential each
move is the best of its kind, and the end is within a known factor of the optimum. For other costs the cut minimises an
upper bound (Rother et al. 2005). Either way the energy never rises.
"""

import itertools
from dataclasses import dataclass

from solvers.algorithms.expansions import Expansions, expansions_memory, kept_flows_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import Model


@dataclass(frozen=True)
class Expansion(Solver):
    name = "expansion"
    summary = "Alpha-expansion: lets one label at a time spread by a minimum cut."
    guarantee = "The energy never rises. With attracting Potts edges, its excess ends within twice the optimum's."
    takes = PAIRWISE_MODELS
    takes_initial = True

    def memory(self, model: Model, run: Run) -> int:
        return expansions_memory(model, keeps_flows=False) + 5 * model.sites

    def steps(self, model: Model, run: Run) -> Steps:
        best, keeps_flows = Incumbent(model, run), kept_flows_memory(model) <= run.memory.available
        yield best.progress(0, 0)
        run.reserve(keeps_flows * kept_flows_memory(model), "the flows of expansion")
        moves = Expansions(best, keeps_flows)
        for iteration, label in enumerate(itertools.cycle(range(model.labels)), 1):
            changed, settled = moves.expand(label), moves.settled
            yield best.progress(iteration, changed, final=settled)
            if settled:
                return
