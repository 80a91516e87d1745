"""A minimum cut whose flow is kept, and mended where costs change (after Kohli and Torr 2005).

A site enters the network only by its *lean*: its cost of label 1 less its cost of label 0. A lean that outweighs all of
a site's edges decides its label whatever its size, so leans are clipped to a limit just above that. Evidence and a cost
of 1e30 are then the same ordinary number.

Every lean and capacity is rounded once, to a whole multiple of a *quantum* so small that the largest sum at a node
takes all 53 bits of float64. From then on all arithmetic is exact. So after any number of changes the flow is a maximum
flow of the very network that would be built anew, and no rounding builds up.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from solvers.algorithms.cuts import Cut, cut_memory
from solvers.algorithms.passing.rows import highest_degree
from solvers.engine.driver import Solution
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.kernels.cuts.maxflow import CUT_OFF
from solvers.kernels.live.reflow import CLOSED, ON_SIDE_0, Reflow, reflow_phase
from solvers.kernels.terms import UnaryCosts
from solvers.live.editable import Changes, EditableModel
from solvers.live.kept import KeptState, repaired, trace_row
from solvers.live.tracking import TrackedLabeling, distinct
from solvers.methods.graph_cut import GraphCut
from solvers.model.members import member_energies
from solvers.model.model import NO_I32, NO_I64, Array, Model
from solvers.model.scale import ordinary_cost
from solvers.runtime.jit import F64, I32
from solvers.runtime.parallel import in_chunks
from solvers.strategies.joining import Piece, joined

# The quantum is at most this share of an ordinary cost, and of this much. With coarser ones the proof would be weaker
# than that of a cold solve, which then takes over.
_COARSEST_SHARE, _LARGEST_ORDINARY = 2.0**-30, 2.0**10
# When more than this share of the sites have changed, or a repair has visited this many times the sites, the search
# over the whole network is quicker: it uses every core, and merges small flows.
_MOST_CHANGED, _MOST_VISITS = 1 / 16, 2
# Below this many visits a repair is quick whatever the model's size.
_FEW_VISITS = 4096
# Each new weight rounds the capacities once more. After this many the network is built anew, which takes a cold solve.
_MOST_SCALINGS = 16
# For each site: its lean, label and flags, the repair's lists, and the costs that the network is first built from.
_BYTES_PER_SITE = 64
# Numbers that are rounded at a time, to stay in cache for both steps.
_BLOCK = 65_536


class Quantum(NamedTuple):
    limit: float  # of a lean
    size: float

    def round(self, values: F64) -> None:
        """In place. Adding a number whose last bit is the quantum does it."""
        large = 1.5 * 2.0**52 * self.size

        def round_block(start: int, stop: int) -> None:
            values[start:stop] += large
            values[start:stop] -= large

        in_chunks(round_block, len(values), _BLOCK)

    def resolves(self, model: Model) -> bool:
        return self.size <= _COARSEST_SHARE * min(ordinary_cost(model), _LARGEST_ORDINARY)


def _quantum(model: Model) -> Quantum | None:
    """`None` if edges forbid or have huge costs."""
    terms = model.terms
    weight = max(terms.graph.weights.max(initial=0), -terms.graph.weights.min(initial=0))
    entry = float(np.abs(terms.pairwise.tables).max())
    if entry == math.inf:
        return None
    # An edge's costs differ by at most twice its largest entry. A node's excess is its lean, what its edges add to
    # that, and what flows in, which is under four limits in all.
    limit = 2.5 * highest_degree(model) * float(weight) * entry or 1.0
    quantum = Quantum(limit, 2.0 ** (math.ceil(math.log2(limit)) - 49))
    return quantum if quantum.size > 0 and quantum.resolves(model) else None


def keep_cut(editable: EditableModel, model: Model, solver: Solver, run: Run) -> "KeptCut | None":
    """`model` is a snapshot that `GraphCut` takes. `None` if a kept cut cannot solve it."""
    if model.labels != 2 or len(model.terms.unary.starts) or not model.edge_count:
        return None
    if (quantum := _quantum(model)) is None:
        return None
    run.reserve(cut_memory(model) + _BYTES_PER_SITE * model.sites, "the kept flow")
    return KeptCut(editable, model, solver, quantum, run)


class KeptCut(KeptState):
    def __init__(self, editable: EditableModel, model: Model, solver: Solver, quantum: Quantum, run: Run) -> None:
        self._editable, self._solver, self._quantum, sites = editable, solver, quantum, model.sites
        self._leans, self._allows_nothing = self._read_leans(None)
        self._impossible = int(np.count_nonzero(self._allows_nothing))
        costs = np.zeros(2 * sites)
        costs[1::2] = self._leans
        leaning = dataclasses.replace(
            model, terms=model.terms._replace(unary=UnaryCosts(costs.view(np.uint8), 0, NO_I64, 2, False))
        )
        labels = np.zeros(sites, np.int32)
        self._network = Cut(leaning, run, labels, np.ones(sites, np.int32)).network
        residual, excess, heights = self._network.flow
        quantum.round(residual)
        quantum.round(excess)
        # The heights mean nothing between two searches of the whole network, so the repair's marks take their place.
        queue, path = np.empty(sites, np.uint32), np.empty(sites, np.uint32)
        # Filled now, or each stroke in a new place would wait for the system to hand out its pages.
        slots = np.full(len(excess), 0, np.uint32)
        self._reflow = Reflow(residual, excess, heights, slots, queue, np.empty(sites), path)
        self._nodes = slice(self._network.margin, self._network.margin + sites)
        self._labeling = TrackedLabeling(editable, labels, ordinary_cost(model))
        self._unsettled: I32 | None = None  # the sites that may be on the wrong side, or None for any
        self._changed_since_check = 0
        self._weight, self._scalings_left = model.terms.pairwise.weight, _MOST_SCALINGS

    def _read_leans(self, sites: I32 | None) -> tuple[F64, Array]:
        """The sites' leans, and whether they allow neither label."""
        rows = self._editable.costs.reshape(-1, 2)
        rows = rows if sites is None else rows.take(sites, axis=0)
        with np.errstate(invalid="ignore"):
            leans = rows[:, 1] - rows[:, 0]
        allows_nothing = np.isnan(leans)
        leans[allows_nothing] = 0
        np.minimum(leans, self._quantum.limit, out=leans)
        np.maximum(leans, -self._quantum.limit, out=leans)
        self._quantum.round(leans)
        return leans, allows_nothing

    def absorb(self, changes: Changes) -> bool:
        if changes.pairwise is not None and not self._scale_flow(changes.pairwise.weight):
            return False
        listed = changes.sites if changes.pairwise is None else None
        sites = None if listed is None else distinct(listed)
        if not self._still_resolves(len(self._leans) if sites is None else len(sites)):
            return False
        chosen = slice(None) if sites is None else sites
        leans, allows_nothing = self._read_leans(sites)
        self._reflow.excess[self._nodes][chosen] += leans - self._leans[chosen]
        self._impossible += int(np.count_nonzero(allows_nothing)) - int(np.count_nonzero(self._allows_nothing[chosen]))
        self._leans[chosen], self._allows_nothing[chosen] = leans, allows_nothing
        self._labeling.note_costs(sites)
        if sites is None or self._unsettled is None:
            self._unsettled = None
        else:
            self._unsettled = distinct(np.concatenate([self._unsettled, sites])) if len(self._unsettled) else sites
        return True

    def _scale_flow(self, weight: float) -> bool:
        """Scales capacities and flow to the new weight, and leaves the network without leans. False if it cannot."""
        model = self._editable.snapshot()
        if min(weight, self._weight) <= 0 or len(model.terms.pairwise.table_starts) or not self._scalings_left:
            return False
        if (quantum := _quantum(model)) is None:
            return False
        self._reflow.excess[self._nodes] -= self._leans
        self._leans[:] = 0
        for values in (self._reflow.residual, self._reflow.excess):
            values *= weight / self._weight
            quantum.round(values)
        self._quantum, self._weight, self._scalings_left = quantum, weight, self._scalings_left - 1
        return True

    def _still_resolves(self, changed: int) -> bool:
        """What is ordinary is a median, so it is looked at again only when enough has changed to move it."""
        self._changed_since_check += changed
        if self._changed_since_check <= _MOST_CHANGED * len(self._leans):
            return True
        self._changed_since_check = 0
        return self._quantum.resolves(self._editable.snapshot())

    def solve(self, run: Run) -> Solution | None:
        has_members = self._editable.model.members is not None
        if self._impossible and has_members:
            return None
        if self._impossible:
            rows = [trace_row(run, 1, math.inf, math.inf)]
            return repaired(self._solver, GraphCut.name, run, ("infeasible", "converged"), None, rows)
        try:
            if not self._mend(run):
                self._search_whole(run)
        except Stopped:
            return None
        self._unsettled = NO_I32
        labels, energy = self._labeling.labels, self._labeling.energy()
        rows = [trace_row(run, 1, energy, energy)]
        solution = repaired(self._solver, GraphCut.name, run, ("optimal", "converged"), labels, rows)
        if members := self._editable.model.members:
            model = self._editable.snapshot()
            piece = Piece(0, members.count, solution, member_energies(model, labels), ["optimal"] * members.count)
            return joined(model, [piece], run)
        return solution

    def _mend(self, run: Run) -> bool:
        """False if it has left the rest to a search of the whole network. It may be stopped and called again."""
        sites, margin, queue = self._unsettled, self._network.margin, self._reflow.queue
        if sites is None or len(sites) > _FEW_VISITS + _MOST_CHANGED * len(self._leans):
            return False
        visits_left = _FEW_VISITS + _MOST_VISITS * len(self._leans)
        for side in (0, 1):
            count, finished = len(sites), False
            queue[:count] = sites + margin
            while not finished:
                run.check()
                if visits_left < 0:
                    return False
                count, visits, finished = reflow_phase(self._network.arcs, self._reflow, side, count)
                visits_left -= visits
            if visits:
                moved = queue[:visits].view(np.int32) - np.int32(margin)
                self._labeling.labels[moved] = 1 - side
                self._labeling.note_moved(moved)
        return True

    def _search_whole(self, run: Run) -> None:
        self._unsettled = None
        self._network.maximise(run)
        marks, labels = self._reflow.marks, self._labeling.labels
        np.less(marks[self._nodes], CUT_OFF, out=labels)
        marks[:] = CLOSED
        marks[self._nodes] = ON_SIDE_0 - labels
        self._labeling.note_moved(None)

    def take_moved(self) -> I32 | None:
        return self._labeling.take_moved()
