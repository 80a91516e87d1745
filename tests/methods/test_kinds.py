"""A new kind of term is refused by every solver that does not name it, and estimates leave no trace."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest

from solvers.engine import driver
from solvers.errors import Unsupported
from solvers.model.kinds import GlobalTerm, Kind
from solvers.strategies.advice import check_fit
from solvers.strategies.registry import SOLVERS
from tests.support.oracle import random_model, solve, task_for
from tests.support.servers import eventually
from tests.support.workloads import grid


class Quota(GlobalTerm):
    kind = Kind("a quota")


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_unknown_kind_is_refused(solver):
    task = task_for(random_model(0, 4, forest=True, most_labels=2).request(), solver)
    model = dataclasses.replace(task.named.model, global_terms=(Quota(),))
    with pytest.raises(Unsupported, match=r"it has a quota\. No solver"):
        check_fit(model, task.solver, task.run)


def test_advice_names_only_solvers_that_would_answer():
    model = grid(60, 60, 8)
    with pytest.raises(Unsupported, match="cycle") as refusal:
        solve(model, "dp")
    advised = refusal.value.detail.rpartition(": ")[2].rstrip(".").split(", ")
    assert "trws" in advised
    assert "elimination" not in advised
    assert all(solve(model, name, stop={"iterations": 1})["labeling"] for name in advised)


MODELS = {
    "grid": lambda: grid(5, 4, 2),
    "factors": lambda: random_model(3, 30, order=3, forbidden=0.02).request(),
    "tree": lambda: random_model(1, 9, forest=True).request(),
    "huge costs": lambda: grid(5, 4, 3) | {"pairwise": {"type": "table", "costs": np.where(np.eye(3), 1e30, 0)}},
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solver_gives_back_its_memory_and_leaves_no_cycle_on_the_model(solver):
    for make in MODELS.values():
        task = task_for(make(), solver, stop={"iterations": 20})
        model, held = task.named.model, task.run.memory.reserved
        if task.solver.objection(model):
            continue
        assert task.solver.memory(model, task.run) >= 0
        assert task.run.memory.reserved == held
        costs = weakref.ref(model.terms.unary.data)
        gc.disable()
        try:
            driver.solve(model, task.solver, task.run)
            assert task.run.memory.reserved == held
            del task, model
            # A thread of the pool may hold its last task for a moment.
            eventually(lambda costs=costs: costs() is None, 2)
        finally:
            gc.enable()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_site_that_allows_no_label_is_named(solver):
    model = {
        "sites": ["left", "middle", "right"],
        "unary": {"costs": [[0, 1], [2, "inf"], [1, 0]]},
        "graph": {"type": "chain"},
        "pairwise": {"type": "potts"},
        "evidence": {"middle": 1},
    }
    result = solve(model, solver)
    assert result["status"] == "infeasible"
    assert "'middle'" in result["reason"]
    assert "evidence" in result["reason"]
