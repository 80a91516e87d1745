"""Describes a model, and the solvers that could take one."""

import time

from app.operations.call import Call
from app.operations.solve import DEFAULT_SECONDS
from app.schemas.request import OPTION_SCHEMAS
from app.schemas.result import Catalogue, Inspection, SolverEntry, SolverFit
from solvers.algorithms.forests import rooted
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import TooLarge, Unsupported
from solvers.model.continuous import ContinuousModel
from solvers.model.members import largest_member
from solvers.model.model import Model
from solvers.model.traits import cost_range
from solvers.strategies.registry import SOLVERS


def inspect_model(model: Model, call: Call) -> Inspection:
    memory = call.memory.reserved
    run = Run(deadline=time.perf_counter() + DEFAULT_SECONDS, cancelled=call.cancelled, memory=call.memory)
    discrete = not isinstance(model, ContinuousModel)
    return Inspection(
        sites=model.sites,
        shape=list(model.shape),
        labels=model.labels if discrete else "continuous",
        edges=model.edge_count,
        factors=model.factor_count,
        pinned=len(model.pinned),
        graph="edges" if not model.offsets else "chain" if len(model.offsets) == 1 else "grid",
        forest=not model.global_terms and rooted(model) is not None,
        integer_costs=discrete and not model.global_terms and cost_range(model).whole,
        forbids_combinations=cost_range(model).forbids,
        memory=memory,
        solvers=[_fit(solver(), model, run) for solver in SOLVERS.values()],
    )


def _fit(solver: Solver, model: Model, run: Run) -> SolverFit:
    reason, memory = solver.objection(model), None
    try:
        memory = None if reason else solver.memory(largest_member(model), run)
    except (TooLarge, Unsupported) as refusal:
        reason = refusal.detail
    except Stopped:
        reason = "there was no time to work out what it needs"
    return SolverFit(name=solver.name, applies=reason is None, reason=reason, memory=memory)


def catalogue() -> Catalogue:
    return Catalogue(solvers=[_entry(solver) for solver in SOLVERS.values()])


def _entry(solver: type[Solver]) -> SolverEntry:
    options = OPTION_SCHEMAS[solver.name].model_json_schema()["properties"]
    del options["name"]
    return SolverEntry.model_validate(
        {
            "name": solver.name,
            "summary": solver.summary,
            "guarantee": solver.guarantee,
            "takes": [kind.description for kind in sorted(solver.takes)],
            "requires": [requirement.description for requirement in solver.requires],
            "options": options,
            "provides": sorted(solver.provides),
            "takes_initial": solver.takes_initial,
        }
    )
