"""A model whose unary costs, evidence and pairwise weight can be changed in place, and changed back."""

import dataclasses
from typing import NamedTuple

import numpy as np

from solvers.errors import Reserve
from solvers.kernels.terms import COST_TYPES, Pairwise, UnaryCosts
from solvers.model.build.costs import float_type
from solvers.model.continuous import ContinuousModel
from solvers.model.model import NO_I32, Array, Model, spans
from solvers.runtime.jit import I32

_FLOAT64 = COST_TYPES[0]


class Pins(NamedTuple):
    """New evidence. Of a site that is listed twice, the last entry counts."""

    sites: I32
    labels: Array  # -1 frees a site; with continuous labels, NaN does


class NewRows(NamedTuple):
    """New unary costs. Of a site that is listed twice, the last row counts."""

    sites: I32 | None  # None for all of them, in order
    costs: Array  # the rows end to end


class Changes(NamedTuple):
    """Checked changes. They name no site that the mask leaves out."""

    pins: Pins | None = None
    rows: NewRows | None = None
    pairwise: Pairwise | None = None  # the model's own with another weight

    @property
    def sites(self) -> I32 | None:
        """Those whose costs may change, or `None` for all. One may be listed more than once."""
        pinned = NO_I32 if self.pins is None else self.pins.sites
        if self.rows is None:
            return pinned
        return None if self.rows.sites is None else np.concatenate([pinned, self.rows.sites])


class EditableModel:
    """Evidence is folded into a model's costs, so the costs from before it are kept beside them.

    Attributes:
        model: As it stands. Its arrays change under it, and its `pinned` and `facts` are not kept up to date, so a
            solver is given a `snapshot` instead.
        costs: The model's unary costs, flat, in float32 or float64.
        evidence: (sites,): each one's label or value, as in `Pins`. Sites outside the mask are pinned.
    """

    def __init__(self, model: Model, hidden: Array | None, reserve: Reserve) -> None:
        """`hidden` is shaped like the flat unary costs, and holds those of the pinned sites before their evidence."""
        self.is_continuous = isinstance(model, ContinuousModel)
        stored = model.terms.unary.data.view(COST_TYPES[model.terms.unary.cost_type])
        # Two labels take little room, and would otherwise be widened in the middle of a quick change.
        dtype = _FLOAT64 if model.labels <= 2 and not model.global_terms else float_type(stored)
        reserve(2 * dtype.itemsize * model.entries + 8 * model.sites, "the live model's costs")
        self.model = model
        self._store(model.costs.astype(dtype))
        self._before_evidence = self.costs.copy()
        if hidden is not None:
            self._write(self._before_evidence, model.pinned, self._read(hidden, model.pinned))
        self.evidence = np.full(model.sites, np.nan) if self.is_continuous else np.full(model.sites, -1, np.int32)
        self.evidence[model.pinned] = model.pinned_labels

    def snapshot(self) -> Model:
        """The model for a solver. It holds until the next change."""
        is_pinned = ~np.isnan(self.evidence) if self.is_continuous else self.evidence >= 0
        pinned = np.flatnonzero(is_pinned).astype(np.int32)
        model = dataclasses.replace(self.model, pinned=pinned, pinned_labels=self.evidence[pinned])
        if isinstance(model, ContinuousModel):
            model.data = model.data._replace(free=(~is_pinned).view(np.uint8))
        return model

    def apply(self, changes: Changes, reserve: Reserve) -> Changes:
        """Returns the changes that undo these. If it raises, nothing has changed."""
        pins, rows, pairwise = changes
        undo = Changes()
        if rows is not None:
            reserve(3 * _FLOAT64.itemsize * len(rows.costs), "the changed costs")
            self._make_room_for(rows.costs, reserve)
            undo = undo._replace(rows=NewRows(rows.sites, self._replace_rows(rows)))
        if pins is not None:
            undo = undo._replace(pins=Pins(pins.sites, self.evidence[pins.sites]))
            self.evidence[pins.sites] = pins.labels
        if pairwise is not None:
            undo = undo._replace(pairwise=self.model.terms.pairwise)
            self.model = dataclasses.replace(self.model, terms=self.model.terms._replace(pairwise=pairwise))
        if not self.is_continuous:
            self._fold_evidence(changes.sites)
        return undo

    def _store(self, costs: Array) -> None:
        self.costs, terms = costs, self.model.terms
        unary = UnaryCosts(costs.view(np.uint8), COST_TYPES.index(costs.dtype), terms.unary.starts, self.labels, False)
        self.model = dataclasses.replace(self.model, terms=terms._replace(unary=unary))

    @property
    def labels(self) -> int:
        return self.model.labels

    def _make_room_for(self, costs: Array, reserve: Reserve) -> None:
        """Goes over to float64 if float32 would round one of these costs."""
        if self.costs.dtype == _FLOAT64:
            return
        with np.errstate(over="ignore"):
            if np.array_equal(costs.astype(np.float32), costs):
                return
        reserve(2 * _FLOAT64.itemsize * len(self.costs), "the live model's costs in float64")
        wide, self._before_evidence = self.costs.astype(_FLOAT64), self._before_evidence.astype(_FLOAT64)
        self._store(wide)

    def _replace_rows(self, rows: NewRows) -> Array:
        """Returns the rows that were there."""
        if rows.sites is None:
            old, self._before_evidence = self._before_evidence, rows.costs.astype(self.costs.dtype)
        else:
            old = self._read(self._before_evidence, rows.sites)
            self._write(self._before_evidence, rows.sites, rows.costs)
        return old

    def _fold_evidence(self, sites: I32 | None) -> None:
        """Works out `costs` at these sites."""
        if sites is None:
            np.copyto(self.costs, self._before_evidence)
            pinned = np.flatnonzero(self.evidence >= 0).astype(np.int32)
        else:
            self._write(self.costs, sites, self._read(self._before_evidence, sites))
            pinned = sites[self.evidence[sites] >= 0]
        held = self.row_starts(pinned) + self.evidence[pinned]
        self._write(self.costs, pinned, np.inf)
        self.costs[held] = self._before_evidence[held]

    def row_starts(self, sites: Array) -> Array:
        starts = self.model.terms.unary.starts
        return starts[sites] if len(starts) else sites.astype(np.int64) * self.labels

    def _entries(self, sites: Array) -> Array:
        """Where sites differ in their number of labels: the places of these sites' costs."""
        starts = self.model.terms.unary.starts
        return spans(starts[sites], starts[sites + 1] - starts[sites])

    def _read(self, costs: Array, sites: Array) -> Array:
        """These sites' rows, end to end."""
        if len(self.model.terms.unary.starts):
            return costs.take(self._entries(sites))
        return costs.reshape(-1, self.labels).take(sites, axis=0).reshape(-1)

    def _write(self, costs: Array, sites: Array, rows: Array | float) -> None:
        if len(self.model.terms.unary.starts):
            costs[self._entries(sites)] = rows
        else:
            costs.reshape(-1, self.labels)[sites] = rows if isinstance(rows, float) else rows.reshape(-1, self.labels)
