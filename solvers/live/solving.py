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
    resized: bool  # the memory that the live solver holds may have changed


class LiveSolver:
    """One model and one solver. It takes one call at a time, whose account has the memory that it holds reserved."""

    def __init__(self, editable: EditableModel, solver: Solver) -> None:
        self.editable, self.solver = editable, solver
        self._state: KeptState | None = None
        self._last: Array | None = None  # the last labeling that was returned
        self._last_is_the_states = False

    def solve(self, changes: Changes, run: Run) -> Update:
        """Applies the changes for good, however the run ends. If it raises, they are undone."""
        costs = self.editable.costs
        undo = self.editable.apply(changes, run.reserve)
        try:
            self._pass_on(changes, run)
            solution, state = self._answer(run)
        except Refusal:
            self.editable.apply(undo, unlimited)
            self._pass_on(undo, run)
            raise
        except BaseException:
            self.editable.apply(undo, unlimited)
            self._state = None
            raise
        resized = state is None or state.resized or costs is not self.editable.costs
        if state:
            state.resized = False
        return Update(solution, self._note_labeling(solution.labeling, state), resized)

    def _answer(self, run: Run) -> tuple[Solution, KeptState | None]:
        """The solution, and the state if that has found it by itself."""
        state = self._state_for(run)
        if state and (solution := state.solve(run)):
            return solution, state
        solver, start = (state and state.resuming()) or (self.solver, None)
        solution = self._from_labeling(solver, self._last if start is None else start, run)
        if self._state:
            self._state.adopt(solution, run)
        return solution, None

    def _pass_on(self, changes: Changes, run: Run) -> None:
        if self._state and not self._state.absorb(changes):
            held, self._state = bytes_held(self), None
            run.memory.release_to(max(0, run.memory.reserved - held + bytes_held(self)))

    def _state_for(self, run: Run) -> KeptState | None:
        """The kept state if it can answer this run. Where there is none, one is made if time and memory allow."""
        if self._state is None:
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
