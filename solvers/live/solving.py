"""Solves a model again after each change, from whatever the last solve left."""

import dataclasses
from typing import NamedTuple

import numpy as np

from solvers.engine.driver import Solution
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.errors import unlimited
from solvers.live.editable import Changes, EditableModel
from solvers.model.dense.term import DenseTerm
from solvers.model.model import Array, Model
from solvers.runtime.jit import I32
from solvers.strategies.advice import check_fit
from solvers.strategies.members import solve_members


class Update(NamedTuple):
    """The solution's labeling may be changed in place by the next solve."""

    solution: Solution
    changed: I32 | None  # in order: the sites whose label differs from the last labeling's; None without a labeling
    resized: bool  # the memory that the live solver holds may have changed


class LiveSolver:
    """One model and one solver. It takes one call at a time."""

    def __init__(self, editable: EditableModel, solver: Solver) -> None:
        self.editable, self.solver = editable, solver
        self._last: Array | None = None  # the last labeling that was returned

    def solve(self, changes: Changes, run: Run) -> Update:
        """Applies the changes for good, however the run ends. If it raises, they are undone."""
        undo = self.editable.apply(changes, run.reserve)
        try:
            solution = self._from_last_labeling(run)
        except BaseException:
            self.editable.apply(undo, unlimited)
            raise
        return Update(solution, self._note_labeling(solution.labeling), resized=True)

    def _from_last_labeling(self, run: Run) -> Solution:
        model = self.editable.snapshot()
        if dense := model.global_term(DenseTerm):
            # It would still reserve for the call that sent the model.
            dense.reserve = run.reserve
        check_fit(model, self.solver, run)
        if self._last is not None and self.solver.takes_initial:
            run = dataclasses.replace(run, initial=self._allowed_start(model, self._last))
        return solve_members(model, self.solver, run)

    def _allowed_start(self, model: Model, last: Array) -> Array:
        """The last labeling, but for the sites that had no label or whose label is now forbidden."""
        start = last.copy()
        if not self.editable.is_continuous:
            held = self.editable.costs[model.label_starts[:-1] + np.maximum(last, 0)]
            if (lost := (last < 0) | (held == np.inf)).any():
                start[lost] = model.first_guess()[lost]
        start[model.pinned] = model.pinned_labels
        return start

    def _note_labeling(self, labeling: Array | None) -> I32 | None:
        if labeling is None:
            return None
        differs = np.ones(len(labeling), bool) if self._last is None else labeling != self._last
        if (mask := self.editable.model.mask) is not None:
            differs &= mask
        self._last = labeling.copy()
        return np.flatnonzero(differs).astype(np.int32)
