"""Sequential tree-reweighted message passing (Kolmogorov 2006).

An iteration is a forward and a backward pass of messages, which raise a lower bound that never falls. A pass can also
read off a labeling, and a minimum cut takes from it whatever improves the best one so far. An iteration costs
O(edges · labels) for named potentials and O(edges · labels²) for tables. Grids run 16 sites to a vector, and other
graphs 16 labels, in float32. They move to float64 only when rounding is all that is left of the gap.
"""

from dataclasses import dataclass

from solvers.algorithms.passing.layouts import LayOut, laid_out
from solvers.algorithms.passing.reweighting import Reweighting, reweighting_memory
from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import Model

__all__ = ["Reweighting", "Trws", "messages_memory"]


def messages_memory(model: Model) -> int:
    """For `Reweighting.messages`: two for each edge in float64, and the indices that gather them."""
    return (16 * model.labels + 120) * model.edge_count


@dataclass(frozen=True)
class Trws(Solver):
    name = "trws"
    summary = "Sequential tree-reweighted message passing."
    guarantee = "A lower bound that never falls. On most pictures the labeling comes within a fraction of a percent."
    takes = PAIRWISE_MODELS
    provides = frozenset({"messages"})
    reserves_by_stage = True

    def memory(self, model: Model, run: Run) -> int:
        return reweighting_memory(model) + self._answers_memory(model, run)

    def steps(self, model: Model, run: Run, lay_out: LayOut = laid_out) -> Steps:
        run.reserve(self._answers_memory(model, run), "the messages")
        insists = run.stop.has_target or run.stop.iterations is not None
        passing = Reweighting(model, run, lay_out)
        return passing.steps(lambda patience: not insists and (patience.stalled or patience.exhausted))

    def _answers_memory(self, model: Model, run: Run) -> int:
        # Writing them out takes twice as much again.
        return 3 * messages_memory(model) if run.include else 0
