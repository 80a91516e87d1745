"""Mean-field inference that goes on from its last Q. A dense CRF's filters stay with the model itself.

Q settles in the nearest of many fixed points, so it would remember a stroke that has been taken back. A change that
replaces an earlier one therefore starts Q afresh, as does a change to the whole model. That gives the cold answer.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from solvers.algorithms.mean_field import MeanFieldState
from solvers.engine.driver import Solution
from solvers.engine.progress import Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.engine.stages import stage
from solvers.live.editable import Changes, EditableModel
from solvers.live.kept import KeptState
from solvers.methods.mean_field import DEFAULT_ITERATIONS, MeanField
from solvers.model.dense.term import DENSE
from solvers.model.model import NO_I32, Array, Model
from solvers.runtime.jit import I32
from solvers.strategies.auto import Auto

# By default, after a small change. More would follow it further, but also move labels that it has nothing to do with.
_RESUMED_ITERATIONS = 3
# A change to more than this share of the sites leaves little of Q worth keeping.
_MOST_CHANGED = 1 / 16


def suits_beliefs(model: Model, solver: Solver) -> bool:
    is_chosen = isinstance(solver, MeanField) or (isinstance(solver, Auto) and DENSE in model.kinds)
    return is_chosen and model.members is None and not MeanField().objection(model)


@dataclass(frozen=True)
class _ResumingMeanField(MeanField):
    resume: Callable[[Model, Run], Steps] = MeanField().steps

    def steps(self, model: Model, run: Run) -> Steps:
        return self.resume(model, run)


class KeptBeliefs(KeptState):
    provides = MeanField.provides

    def __init__(self, editable: EditableModel, solver: Solver) -> None:
        self._editable, self._solver = editable, solver
        self._method = solver if isinstance(solver, MeanField) else MeanField()
        self._state: MeanFieldState | None = None
        self._iterations = 0  # that Q has had since it was last started afresh
        self._changed: I32 = NO_I32  # since Q was last worked on
        self._evidence, self._has_new_row = editable.evidence.copy(), np.zeros(editable.model.sites, bool)

    def absorb(self, changes: Changes) -> bool:
        pins, rows, pairwise = changes
        sites = changes.sites
        takes_back = pairwise is not None
        if pins is not None:
            before, now = self._evidence[pins.sites], self._editable.evidence[pins.sites]
            takes_back |= bool(((before >= 0) & (before != now)).any())
            self._evidence[pins.sites] = now
        if rows is not None and rows.sites is not None:
            takes_back |= bool(self._has_new_row[rows.sites].any())
            self._has_new_row[rows.sites] = True
        if sites is None or takes_back or len(self._changed) + len(sites) > _MOST_CHANGED * len(self._evidence):
            self._state, self._changed = None, NO_I32
        else:
            self._changed = np.concatenate([self._changed, sites])
        return True

    def solve(self, run: Run) -> None:
        return None

    def resuming(self) -> tuple[Solver, Array | None]:
        return _ResumingMeanField(resume=self._named_steps), None

    def adopt(self, solution: Solution, run: Run) -> None:
        solution.solver = self._solver.name
        if self._state:
            self._state.rest(keep_beliefs=True)

    def _named_steps(self, model: Model, run: Run) -> Steps:
        steps = self._steps(model, run)
        return steps if self._solver is self._method else stage(MeanField.name, steps, run)

    def _steps(self, model: Model, run: Run) -> Steps:
        earlier, changed = self._state, self._changed
        if earlier is not None and earlier.feasible and not len(changed):
            state, wanted = earlier, max(0, DEFAULT_ITERATIONS - self._iterations)
        else:
            state = MeanFieldState(model, run)
            if earlier is None or not earlier.feasible:
                self._iterations = 0
            else:
                own = state.beliefs[:, changed]
                np.copyto(state.beliefs, earlier.beliefs)
                state.beliefs[:, changed] = own
            wanted = max(_RESUMED_ITERATIONS, DEFAULT_ITERATIONS - self._iterations)
            # Until its first update, its labels are those of the unary costs alone.
            self._state = None
        del earlier
        wanted = wanted if run.stop.iterations is None else run.stop.iterations
        before = self._iterations
        for progress in self._method.steps_from(
            state, dataclasses.replace(run, stop=run.stop._replace(iterations=wanted))
        ):
            if progress.iteration:
                self._state, self._changed, self._iterations = state, NO_I32, before + progress.iteration
            yield progress
            if not wanted:
                raise Stopped("iterations")
