"""Mends a labeling and its lower bound in windows around a change, each wider than the last.

The bound covers the whole model throughout, so the gap tells when the change has been mended: it is then about what it
was before.
"""

import math

import numpy as np

from solvers.algorithms.passing.rows import highest_degree
from solvers.algorithms.passing.sweeper import Sweeper
from solvers.algorithms.passing.units import edge_range
from solvers.engine.run import Run, Stopped
from solvers.engine.trace import Row
from solvers.kernels.live.window import Window
from solvers.live.dual import LocalDual
from solvers.live.editable import EditableModel
from solvers.live.kept import target_met, trace_row
from solvers.live.tracking import TrackedLabeling
from solvers.live.windows import Vicinity, expand_labels, window_incumbent, window_memory
from solvers.model.model import Array, Model
from solvers.model.scale import HUGE, ordinary_cost
from solvers.model.traits import typical_cost
from solvers.runtime.jit import I32
from solvers.strategies.turns import smooths

# How far the windows reach. Each costs several times all those before it, so little is spent on one that is too small.
_DISTANCES = (4, 12, 36, 108)
# The largest window, as a share of the sites. The solver's own passes are about ten times as quick for each site.
LARGEST_WINDOW = 1 / 6
# Iterations in each window, and the visits that they may all take together, as a share of the sites. Windows that are
# too large for that still improve the labeling, by cuts.
_ITERATIONS, _MOST_VISITS = 4, 0.5
# A change is mended once it has added to the gap no more than this share of a typical cost for each site across it.
# Less would widen windows for gains that nobody sees.
_MENDED = 0.1
# Without a target, all changes together may leave the gap this many times what the solver itself left, plus this many
# typical costs for each site. Less would call the solver more often.
_GAP_GROWTH, _GAP_ALLOWANCE = 1.5, 2e-4
# What covers the rounding in the energy, as a share of its size.
_ENERGY_MARGIN = 2.0**-40
# Edges with costs outside this range do not suit loans in float32.
_SMALLEST_EDGE, _LARGEST_EDGE = 1e-20, 1e20


def suits_windows(model: Model) -> bool:
    if len(model.terms.unary.starts) or len(model.terms.pairwise.table_starts) or edge_range(model).forbids:
        return False
    largest = edge_range(model).strongest * float(np.abs(model.shared_costs).max())
    return _SMALLEST_EDGE < largest < min(_LARGEST_EDGE, HUGE * ordinary_cost(model))


class Mender:
    """For one graph and one pairwise weight."""

    def __init__(self, editable: EditableModel, model: Model, network: Sweeper, labeling: Array, run: Run) -> None:
        """`model` is a snapshot, which the solver has just left with this network and this labeling."""
        self._editable, self._dual, self._around = editable, LocalDual(editable, network, run), Vicinity(model)
        self.labeling = TrackedLabeling(editable, labeling.astype(np.int32), ordinary_cost(model))
        self.labeling.energy()
        self._typical, self._smooths, edges = typical_cost(model), smooths(model), edge_range(model)
        # A label that costs this much more than another of its site is in no optimum, whatever the neighbours do.
        self._dominated = 2 * highest_degree(model) * edges.strongest * edges.spread + self._typical
        self._gap = self._settled_gap = self._dual.gap(self.labeling.labels)
        self._widest_gap = _GAP_GROWTH * self._gap + _GAP_ALLOWANCE * self._typical * model.sites

    def note_costs(self, sites: I32) -> None:
        self.labeling.note_costs(sites)
        self._dual.note_costs(sites)

    def take_if_better(self, labeling: Array, energy: float) -> None:
        if energy < self.labeling.energy():
            self._move(np.arange(len(labeling), dtype=np.int32), labeling)

    def mend(self, sites: I32, run: Run, expands: bool) -> tuple[str, list[Row]] | None:
        """Why it stopped, and a trace row for each window. `None` if the change takes more than windows.

        `sites` are distinct. `expands` allows expansion moves.
        """
        offered = self._drop_dominated_labels(sites)
        if offered is None:
            return None
        rows = [self._row(run, 0)]
        try:
            stopped = self._widen(sites, offered if expands and self._smooths else None, run, rows)
        except Stopped as interruption:
            return str(interruption), [*rows, self._row(run, len(rows))]
        if stopped is None:
            return None
        self._settled_gap = self._gap
        return stopped, rows

    def _widen(self, sites: I32, offered: I32 | None, run: Run, rows: list[Row]) -> str | None:
        model = self._editable.model
        mended_gap = self._settled_gap + _MENDED * self._typical * math.sqrt(len(sites))
        most, visits_left = int(LARGEST_WINDOW * model.sites), _MOST_VISITS * model.sites
        self._around.centre_on(sites)
        for distance in _DISTANCES:
            if run.stop.iterations is not None and len(rows) > run.stop.iterations:
                return "iterations"
            window, rim = self._around.reach(distance, most), self._around.rim
            iterations = min(_ITERATIONS, int(visits_left / (2 * len(window.sites))))
            visits_left -= 2 * iterations * len(window.sites)
            rim_before = self.labeling.labels[rim]
            with run.memory.holding(window_memory(model, len(window.sites)), "the changed part of the model"):
                self._improve(window, iterations, offered, mended_gap, run)
            rows.append(self._row(run, len(rows)))
            is_contained = np.array_equal(rim_before, self.labeling.labels[rim])
            is_last = distance == _DISTANCES[-1] or len(window.sites) >= most or not len(rim)
            if run.stop.has_target:
                reason = target_met(run.stop, rows[-1]["energy"], self._gap)
                if reason and (self._gap <= mended_gap or is_contained or is_last):
                    return reason
            elif self._gap <= self._widest_gap and (self._gap <= mended_gap or (is_last and is_contained)):
                return "converged"
            if is_last:
                break
        return None

    def _improve(self, window: Window, iterations: int, offered: I32 | None, mended_gap: float, run: Run) -> None:
        """Raises the bound in the window, and takes what the messages and then expansions find for its labels."""
        labels = self.labeling.labels
        best = window_incumbent(self._editable.model, window, labels, 2 * self._dominated, run)
        for iteration in range(1, iterations + 1):
            for forward in (False, True):
                if iteration < iterations:
                    self._dual.sweep(window, run, forward)
                else:
                    best.take_best_mix(self._dual.sweep(window, run, forward, labels))
        best.sweep()
        self._move(window.sites, best.labeling)
        if offered is not None and self._dual.gap(labels) > mended_gap:
            nearby = np.flatnonzero(np.bincount(best.labeling)).astype(np.int32)
            expand_labels(best, np.concatenate([offered, np.setdiff1d(nearby, offered)]))
            self._move(window.sites, best.labeling)

    def _drop_dominated_labels(self, sites: I32) -> I32 | None:
        """Gives sites with such a label their cheapest. Returns all their cheapest, or `None` if one allows nothing."""
        rows = self._editable.costs.reshape(-1, self._editable.labels)[sites].astype(np.float64)
        lows, cheapest, held = rows.min(axis=1), rows.argmin(axis=1), self.labeling.labels[sites]
        if lows.max() == np.inf:
            return None
        self._move(sites, np.where(rows[np.arange(len(sites)), held] - lows > self._dominated, cheapest, held))
        return np.flatnonzero(np.bincount(cheapest)).astype(np.int32)

    def _move(self, sites: I32, labels: Array) -> None:
        differs = self.labeling.labels[sites] != labels
        moved = sites[differs]
        self.labeling.labels[moved] = labels[differs]
        self.labeling.note_moved(moved)
        self._dual.note_moved(moved)

    def _row(self, run: Run, iteration: int) -> Row:
        energy, labels = self.labeling.energy(), self.labeling.labels
        self._gap = max(self._dual.gap(labels), 0.0) + _ENERGY_MARGIN * self._typical * len(labels)
        return trace_row(run, iteration, energy, energy - (self._gap + _ENERGY_MARGIN * abs(energy)))
