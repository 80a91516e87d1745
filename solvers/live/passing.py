"""A pairwise model that no cut solves, whose messages and labeling are kept.

A small change is mended where it is: see `solvers.live.mending`. A large one, or one that cannot be mended there, goes
to the solver itself, which then starts from the last labeling and from the messages that it last had.
"""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from solvers.algorithms.passing.grid import grid_network, suits_lanes
from solvers.algorithms.passing.layouts import LayOut, laid_out, layout_memory
from solvers.algorithms.passing.sweeper import Sweeper
from solvers.algorithms.passing.units import fits_shorts
from solvers.engine.driver import Solution
from solvers.engine.progress import Steps
from solvers.engine.run import Run, Stop, Stopped
from solvers.engine.solver import Solver
from solvers.errors import Refusal
from solvers.live.dual import dual_memory
from solvers.live.editable import Changes, EditableModel
from solvers.live.kept import KeptState, repaired, target_met, trace_row
from solvers.live.mending import LARGEST_WINDOW, Mender, suits_windows
from solvers.live.tracking import distinct
from solvers.methods.trws import Trws
from solvers.model.kinds import PAIRWISE_MODELS
from solvers.model.model import NO_I32, Array, Model
from solvers.runtime.jit import I32
from solvers.strategies.auto import Auto
from solvers.strategies.portfolio import portfolio

# A smaller model is solved whole in milliseconds, and often with a proof, which windows cannot give.
FEWEST_SITES = 5000


class _StoredMessages(NamedTuple):
    layout: tuple[type[Sweeper], bool, int]  # its class, whether it is narrow, and the size of its messages
    values: Array


def _layout(network: Sweeper) -> tuple[type[Sweeper], bool, int]:
    return type(network), network.narrow, len(network.arrays()[1])


@dataclass(frozen=True)
class _ResumingAuto(Auto):
    lay_out: LayOut = laid_out

    def steps(self, model: Model, run: Run) -> Steps:
        return portfolio(model, run, run.stop.has_target, self.lay_out)


@dataclass(frozen=True)
class _ResumingTrws(Trws):
    takes_initial = True

    lay_out: LayOut = laid_out

    def steps(self, model: Model, run: Run, lay_out: LayOut | None = None) -> Steps:
        return super().steps(model, run, lay_out or self.lay_out)


def suits_messages(model: Model) -> bool:
    return model.kinds == PAIRWISE_MODELS and model.members is None and model.sites >= FEWEST_SITES


class KeptMessages(KeptState):
    def __init__(self, editable: EditableModel, solver: Solver) -> None:
        self._editable, self._solver = editable, solver
        self._messages: _StoredMessages | None = None
        self._network: Sweeper | None = None  # while the solver itself is at work
        self._mender: Mender | None = None
        self._standing: Solution | None = None  # the last solution, until the model changes
        self._changed: I32 | None = NO_I32  # the sites whose change has not been mended, or None for too many

    def absorb(self, changes: Changes) -> bool:
        sites = changes.sites
        if changes.pairwise is not None and self._editable.labels <= 2:
            return False  # A cut may now solve it.
        if sites is None or changes.pairwise is not None or self._changed is None:
            self._changed = None
        elif len(sites):
            self._changed = distinct(np.concatenate([self._changed, sites]))
        if self._changed is None or len(self._changed) > LARGEST_WINDOW / 2 * self._editable.model.sites:
            self._changed = self._mender = self._standing = None
        elif sites is not None and len(sites):
            self._standing = None
            if self._mender:
                self._mender.note_costs(sites)
        return True

    def solve(self, run: Run) -> Solution | None:
        if self._standing is not None:
            return _if_enough(self._standing, run)
        if self._mender is None or self._changed is None or not len(self._changed):
            return None
        if (mended := self._mender.mend(self._changed, run, expands=isinstance(self._solver, Auto))) is None:
            return None
        stopped, rows = mended
        solution = repaired(self._solver, Trws.name, run, ("feasible", stopped), self._mender.labeling.labels, rows)
        if stopped in ("converged", "gap", "energy"):
            self._changed, self._standing = NO_I32, solution
        return solution

    def resuming(self) -> tuple[Solver, Array | None]:
        start = self._mender.labeling.labels if self._mender else None
        self._mender = self._standing = None
        return (_ResumingAuto if isinstance(self._solver, Auto) else _ResumingTrws)(self._lay_out), start

    def _lay_out(self, model: Model, run: Run) -> Sweeper:
        """Messages are stored in units of the strongest edge, so under a new weight they scale with it."""
        earlier = self._messages
        if earlier and suits_lanes(model) and (fits_shorts(model) or not earlier.layout[1]):
            network: Sweeper = grid_network(model, run, narrow=earlier.layout[1])
        else:
            network = laid_out(model, run)
        messages = network.arrays()[1]
        if earlier and earlier.layout == _layout(network):
            messages[:] = earlier.values
        self._network, self._messages = network, _StoredMessages(_layout(network), messages)
        return network

    def adopt(self, solution: Solution, run: Run) -> None:
        labeling, energy = solution.labeling, solution.energy
        if run.include:
            if self._mender and labeling is not None and energy is not None:
                self._mender.take_if_better(labeling, energy)
                self._standing = None
            return
        network, self._network = self._network, None
        # One large change is usually followed by another, as in a video, and then windows would never be used.
        may_mend, self._changed, self._standing = self._changed is not None, NO_I32, solution
        if (
            network is not None
            and labeling is not None
            and may_mend
            and suits_windows(model := self._editable.snapshot())
        ):
            with suppress(Refusal, Stopped):
                run.check()
                run.reserve(layout_memory(model) + dual_memory(model), "the kept messages")
                self._mender = Mender(self._editable, model, network, labeling, run)

    def take_moved(self) -> I32 | None:
        return self._mender.labeling.take_moved() if self._mender else None


def _if_enough(standing: Solution, run: Run) -> Solution | None:
    """The last solution again, unless the run asks for more than it has."""
    if standing.energy is None or standing.lower_bound is None:
        return None
    if standing.status == "optimal" or (standing.stopped == "converged" and run.stop == Stop(run.stop.seconds)):
        stopped: str | None = "converged"
    else:
        stopped = target_met(run.stop, standing.energy, standing.energy - standing.lower_bound)
    if stopped is None:
        return None
    row = trace_row(run, 0, standing.energy, standing.lower_bound)
    return dataclasses.replace(standing, stopped=stopped, iterations=0, seconds=row["seconds"], trace=[row])
