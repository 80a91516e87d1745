"""Solves a model again after each change, from whatever the last solve left."""

import dataclasses
from typing import NamedTuple

import numpy as np

from solvers.engine.driver import Solution
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import Refusal, unlimited
from solvers.live.beliefs import KeptBeliefs, suits_beliefs
from solvers.live.cut import keep_cut
from solvers.live.editable import Changes, EditableModel
from solvers.live.footprint import bytes_held
from solvers.live.kept import KeptState
from solvers.live.passing import KeptMessages, suits_messages
from solvers.methods.graph_cut import GraphCut
from solvers.methods.trws import Trws
from solvers.model.dense.term import DenseTerm
from solvers.model.model import Array, Model
from solvers.runtime.jit import I32
from solvers.strategies.advice import check_fit
from solvers.strategies.auto import Auto
from solvers.strategies.exact import Exact
from solvers.strategies.members import solve_members


class Update(NamedTuple):
    """The solution's labeling may be changed in place by the next solve."""

    solution: Solution
    changed: I32 | None  # in order: the sites whose label differs from the last labeling's; None without a labeling


class LiveSolver:
    """One model and one solver. It takes one call at a time.

    Attributes:
        size: The bytes that it holds between calls. A call's account must have them reserved from the start.
    """

    def __init__(self, editable: EditableModel, solver: Solver) -> None:
        self.editable, self.solver, self.size = editable, solver, 0
        self._state: KeptState | None = None
        self._last: Array | None = None  # the last labeling that was returned
        self._last_is_the_states = False

    def solve(self, changes: Changes, run: Run) -> Update:
        """Applies the changes for good, however the run ends. If it raises, they are undone."""
        costs, undo = self.editable.costs, self.editable.apply(changes, run.reserve)
        try:
            self._pass_on(changes)
            earlier = self._state
            solution, state = self._answer(run)
        except BaseException as error:
            # A refusal comes before any work on the state. After a fault, nothing is known of it.
            self._state = self._state if isinstance(error, Refusal) else None
            self.editable.apply(undo, unlimited)
            self._pass_on(undo)
            self.size = bytes_held(self)
            raise
        changed = self._note_labeling(solution.labeling, state)
        # Measuring would take a tenth of a quick repair, which keeps the arrays that it has.
        if state is None or state is not earlier or costs is not self.editable.costs:
            self.size = bytes_held(self)
        return Update(solution, changed)

    def _answer(self, run: Run) -> tuple[Solution, KeptState | None]:
        """The solution, and the state if that has found it by itself."""
        state = self._state_for(run)
        if state and (solution := state.solve(run)):
            return solution, state
        solver, start = (state and state.resuming()) or (self.solver, None)
        self._release_dropped(run)
        solution = self._from_labeling(solver, self._last if start is None else start, run)
        if self._state:
            self._state.adopt(solution, run)
        return solution, None

    def _pass_on(self, changes: Changes) -> None:
        if self._state and not self._state.absorb(changes):
            self._state = None

    def _release_dropped(self, run: Run) -> None:
        """Lets the run use the memory of what the state has let go of."""
        size = min(self.size, bytes_held(self))
        run.memory.release_to(run.memory.reserved - (self.size - size))
        self.size = size

    def _state_for(self, run: Run) -> KeptState | None:
        """The kept state if it can answer this run. Where there is none, one is made if time and memory allow."""
        if self._state is None:
            self._release_dropped(run)
            model, reserved = self.editable.snapshot(), run.memory.reserved
            check_fit(model, self.solver, run)
            self._last_is_the_states = False
            try:
                self._state = self._new_state(model, run)
            except (Refusal, Stopped):
                run.memory.release_to(reserved)
        return self._state if self._state and run.include <= self._state.provides else None

    def _new_state(self, model: Model, run: Run) -> KeptState | None:
        solver = self.solver
        if isinstance(solver, Auto | Exact | GraphCut) and not GraphCut().objection(model):
            return None if run.include else keep_cut(self.editable, model, solver, run)
        if isinstance(solver, Auto | Trws) and suits_messages(model):
            return KeptMessages(self.editable, solver)
        if suits_beliefs(model, solver):
            return KeptBeliefs(self.editable, solver)
        return None

    def _from_labeling(self, solver: Solver, start: Array | None, run: Run) -> Solution:
        model = self.editable.snapshot()
        if dense := model.global_term(DenseTerm):
            # It would still reserve for the call that sent the model.
            dense.reserve = run.reserve
        check_fit(model, self.solver, run)
        if start is not None and solver.takes_initial:
            run = dataclasses.replace(run, initial=self._allowed_start(model, start))
        return solve_members(model, solver, run)

    def _allowed_start(self, model: Model, last: Array) -> Array:
        """The last labeling, but for the sites that had no label or whose label is now forbidden."""
        start = last.copy()
        if not self.editable.is_continuous:
            held = self.editable.costs[model.label_starts[:-1] + np.maximum(last, 0)]
            if (lost := (last < 0) | (held == np.inf)).any():
                start[lost] = model.first_guess()[lost]
        start[model.pinned] = model.pinned_labels
        return start

    def _note_labeling(self, labeling: Array | None, state: KeptState | None) -> I32 | None:
        """Returns the sites that differ from the last labeling. `state` is the one that has found this one, if any."""
        if labeling is None:
            return None
        moved = state.take_moved() if state else None
        is_known, self._last_is_the_states = self._last_is_the_states, state is not None
        if moved is not None and is_known and self._last is not None:
            changed = moved[labeling[moved] != self._last[moved]]
            self._last[changed] = labeling[changed]
        else:
            differs = np.ones(len(labeling), bool) if self._last is None else labeling != self._last
            changed, self._last = np.flatnonzero(differs).astype(np.int32), labeling.copy()
        mask = self.editable.model.mask
        return np.asarray(changed if mask is None else changed[mask[changed]])
