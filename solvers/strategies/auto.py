"""Chooses and combines methods from the model's structure: see `solvers.strategies.portfolio`.

It is exact where the structure allows. Elsewhere it has a good labeling early, reports a bound, and stops when more
work is not worth the wait, unless a gap or an energy is asked for.
"""

from dataclasses import dataclass

from solvers.engine.progress import Steps
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.engine.stages import relay
from solvers.errors import Unsupported
from solvers.methods import METHODS
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Model
from solvers.strategies.answering import answering, answering_memory
from solvers.strategies.estimating import ESTIMABLE, may_estimate
from solvers.strategies.estimating_fees import estimating_fees, estimating_fees_memory
from solvers.strategies.label_subsets import has_only_label_costs, label_subsets, label_subsets_memory
from solvers.strategies.portfolio import portfolio, portfolio_memory


@dataclass(frozen=True)
class Auto(Solver):
    name = "auto"
    summary = "Chooses and combines the other solvers from the model's structure."
    guarantee = "The optimum where the structure allows, and otherwise the best labeling and bound it can find."
    takes = frozenset(kind for method in METHODS for kind in method.takes)
    provides = frozenset(answer for method in METHODS for answer in method.provides)
    takes_initial = True
    reserves_by_stage = True

    def gets_costs_as_sent(self, model: Model) -> bool:
        able = _able_methods(model) if model.global_terms else []
        return bool(able) and all(method.takes_huge_costs for method in able)

    def memory(self, model: Model, run: Run) -> int:
        if has_only_label_costs(model) and may_estimate(run):
            return estimating_fees_memory(model, run)
        if has_only_label_costs(model) and not run.include:
            return label_subsets_memory(model, run, self)
        if not model.kinds <= FACTOR_GRAPHS:
            return _specialist(model, run).memory(model, run)
        return answering_memory(model, run) if run.include else portfolio_memory(model, run)

    def steps(self, model: Model, run: Run) -> Steps:
        if has_only_label_costs(model) and may_estimate(run):
            return estimating_fees(model, run, self)
        if has_only_label_costs(model) and not run.include:
            return label_subsets(model, run, self, insists=run.stop.has_target)
        if not model.kinds <= FACTOR_GRAPHS:
            return relay(_specialist(model, run), model, run)
        return answering(model, run) if run.include else portfolio(model, run, insists=run.stop.has_target)


def _able_methods(model: Model) -> list[Solver]:
    return [method() for method in METHODS if not method().objection(model)]


def _specialist(model: Model, run: Run) -> Solver:
    """For a model that is more than a factor graph: the first method that takes its kinds and gives what is asked."""
    able = _able_methods(model)
    for method in able:
        if run.include <= method.provides:
            return method
    kinds = " and ".join(kind.description for kind in sorted(model.kinds))
    if not able:
        raise Unsupported(f"No solver takes a model with {kinds} together.", "/model")
    detail = f"No solver gives {', '.join(sorted(run.include))} for a model with {kinds}."
    if has_only_label_costs(model) and run.include <= ESTIMABLE:
        detail += " For an estimate, set `approximate` to true."
    raise Unsupported(detail, "/include")
