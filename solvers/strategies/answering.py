"""Which method answers the questions of `Run.include` on a factor graph."""

from solvers.algorithms.forests import rooted
from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.engine.stages import relay
from solvers.errors import Unsupported
from solvers.methods.dp import Dp
from solvers.methods.elimination import Elimination
from solvers.model.model import Model


def answering_memory(model: Model, run: Run) -> int:
    return _exact_method(model, run).memory(model, run)


def answering(model: Model, run: Run) -> Steps:
    return relay(_exact_method(model, run), model, run)


def _exact_method(model: Model, run: Run) -> Solver:
    if rooted(model):
        return Dp()
    if not run.include <= Elimination.provides:
        detail = "Exact messages and reparameterizations need a graph without cycles. trws gives its own messages."
        raise Unsupported(detail, "/include")
    return Elimination()
