"""The state of mean-field inference, and one iteration on it."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.engine.run import Run, Stopped
from solvers.kernels.dense.gaussian import Blurred
from solvers.kernels.dense.lattice import PatchWork
from solvers.kernels.dense.mean_field import (
    CHOSEN_COSTS,
    CHOSEN_FIELD,
    FORMER_FIELD,
    LARGEST_CHANGE,
    LARGEST_OFFSET,
    TALLIES,
    WHOLE_FIELD,
    SiteBeliefs,
    UpdateScratch,
    update_beliefs,
)
from solvers.kernels.dense.tables import add_mixed, expected_costs, release_conflicts
from solvers.kernels.energy import commit_rest, tally_value
from solvers.kernels.terms import COST_TYPES, POTTS, TABLE, Terms, UnaryCosts
from solvers.model.dense.blur import BlurFiltering
from solvers.model.dense.filters import (
    NO_F32,
    Block,
    Filtering,
    Unhurried,
    aligned_zeros,
    blocks,
    each_patch,
    empty_planes,
    plane_length,
    take_all,
    whole_lanes,
    zero_planes,
)
from solvers.model.dense.lattice import LatticeFiltering
from solvers.model.dense.term import DenseKernel, DenseTerm
from solvers.model.model import NO_I32, NO_I64, Model
from solvers.model.scale import HUGE, ordinary_cost
from solvers.runtime.direct import direct
from solvers.runtime.jit import F32, F64, I32, I64
from solvers.runtime.lanes import LANES
from solvers.runtime.octets import OCTET
from solvers.runtime.parallel import THREADS, in_chunks
from solvers.runtime.work import CHUNK, SECOND, chunk_size

# Costs are read in float32. While no site's lowest cost is larger in size than this, that errs by under 1e-4 nats.
_MODERATE_COST = 1000.0
# Taken as it stands, a forbidden pair would rule a label out wherever a neighbour has the least doubt. So it counts
# as this many nats above the dearest allowed pair. More keeps to the rule more often, but makes Q swing.
_FORBIDDING_NATS = 10.0
# Each round of repair lets a forbidden pair move one site on. More rounds would seldom find what these do not.
_REPAIR_ROUNDS = 8
# Entries in a tile of the update. More would leave the fastest cache, and fewer would make its loops short.
_TILE_ENTRIES = 4096
_NO_LATTICE = PatchWork(0, 0, NO_I32, NO_F32, NO_F32, NO_F32, NO_F32)
_NO_BLUR = Blurred(0, 0, NO_F32, NO_F32)


class _Sender(NamedTuple):
    """One dense kernel at work."""

    filtering: Filtering
    gain: float
    table: F32  # flat, or empty if the filtered Q is the field

    def add_field(self, block: Block) -> None:
        if not len(self.table):
            self.filtering.give(self.gain, block)
            return
        filtered = aligned_zeros(*block.planes.shape)
        self.filtering.give(self.gain, block._replace(planes=filtered))
        add_mixed(self.table, filtered.ravel(), block.planes.ravel(), filtered.shape[1], block.stop - block.start)


def mean_field_memory(model: Model) -> int:
    """The bytes of a `MeanFieldState`, and of the filters as far as that is known before they are built."""
    term = model.global_term(DenseTerm) or DenseTerm(())
    size = 4 * (model.labels + 5) * plane_length(model.sites) + 24 * len(model.terms.pairwise.tables)
    if not term.is_potts:
        size += (16 + 4 * len(term.active)) * model.labels**2
    return size + term.memory(model.sites, model.labels)


class MeanFieldState:
    """Q for one model. It holds no run, so it may outlive one.

    An iteration is `send`, which may be interrupted, and then `update`, which is not. The *field* is what the dense
    kernels add to each label's cost at each site.

    Attributes:
        beliefs: Q, as one plane for each label: see `solvers.model.dense.filters`. To resume from an earlier Q, copy
            it into this array before the first `send`.
        change: The most that the last update changed a site's highest probability.
        feasible: False if some site has no allowed label.
    """

    def __init__(self, model: Model, run: Run) -> None:
        """Starts from Q ∝ exp(−unary costs)."""
        self.model, self._term = model, model.global_term(DenseTerm) or DenseTerm(())
        self.beliefs, self.feasible = empty_planes(model.labels, model.sites), True
        self._most_probable = np.zeros(plane_length(model.sites), np.int32)
        self._certainty = zero_planes(1, model.sites)[0]
        self._costs, self._forbidding = model.terms.unary, _forbidding_entries(model)
        self._senders: list[_Sender] = []  # while they have taken Q as it stands
        self._spare: F32 | None = None
        is_ragged = len(self._costs.starts) > 0
        if is_ragged or self.update() > _MODERATE_COST:
            self._make_own_costs(run)
            shift = partial(self._write_costs, model.terms, NO_F32)
            self.feasible = all(in_chunks(shift, model.sites, model.chunk))
            self.update()
        self.change = math.inf

    def _make_own_costs(self, run: Run) -> None:
        """Room for float32 costs with a lowest of 0 at each site, to be read in place of the model's."""
        if self._costs is self.model.terms.unary:
            size = 4 * self.model.sites * self.model.labels
            run.reserve(size, "the costs of mean_field")
            cost_type = COST_TYPES.index(np.dtype(np.float32))
            self._costs = UnaryCosts(np.empty(size, np.uint8), cost_type, NO_I64, self.model.labels, False)

    def _write_costs(self, terms: Terms, beliefs: F32, start: int, stop: int) -> bool:
        return expected_costs(terms, beliefs, self._costs.data.view(np.float32), self.model.scratch(), start, stop)

    def send(self, run: Run) -> None:
        """Works out what each label of each site costs, given Q at all sites."""
        model, senders, self._senders = self.model, self._senders, []
        if not senders and self._term.active:
            senders = [self._sender(kernel, run) for kernel in self._term.active]
            take_all([sender.filtering for sender in senders], self.beliefs, model.sites, run)
        for sender in senders:
            sender.filtering.spread(self.beliefs, run)
        if model.edge_count:
            self._send_along_edges(run)
        # With large tables, the update is long enough to overrun the time.
        table_work = sum(len(sender.table) for sender in senders) * model.sites / LANES
        if table_work > max(CHUNK, THREADS * SECOND * run.seconds_left):
            raise Stopped("seconds")
        self._senders = senders

    def _sender(self, kernel: DenseKernel, run: Run) -> _Sender:
        labels = self.model.labels
        filtering = kernel.built(run).filtering(labels, run)
        if self._term.is_potts:
            # Agreeing saves the weight. What all labels pay alike does not count.
            return _Sender(filtering, -kernel.weight, NO_F32)
        return _Sender(filtering, kernel.weight, kernel.columns(labels, np.arange(labels)).astype(np.float32).ravel())

    def _send_along_edges(self, run: Run) -> None:
        model, terms = self.model, self.model.terms
        pairwise = terms.pairwise
        if len(self._forbidding):
            dearest = np.delete(pairwise.tables, self._forbidding).max(initial=0)
            terms = self._terms_with_forbidding(dearest + _FORBIDDING_NATS)
        self._make_own_costs(run)
        is_potts = pairwise.kind == POTTS and not len(pairwise.table_starts)
        work_per_label = 1 + 2 * model.edge_count / model.sites * (1 if is_potts else 4 + model.labels / 4)
        write = partial(self._write_costs, terms, self.beliefs.ravel())
        run.in_parallel(write, model.sites, chunk_size((model.labels + 8) * work_per_label))

    def _terms_with_forbidding(self, cost: float) -> Terms:
        terms, tables = self.model.terms, self.model.terms.pairwise.tables.copy()
        tables[self._forbidding] = cost
        return terms._replace(pairwise=terms.pairwise._replace(tables=tables))

    def update(self) -> float:
        """Sets Q from what was sent. Returns the largest size of a site's lowest cost."""
        self._most_probable = self._most_probable.copy()
        tallies = np.array(each_patch(self._update_patch, self.model.sites, Unhurried()))
        largest, self._sums = tallies.max(axis=(0, 2)).tolist(), tallies.sum(axis=(0, 2), dtype=np.float64).tolist()
        self.change = largest[LARGEST_CHANGE]
        return float(largest[LARGEST_OFFSET])

    def _update_patch(self, patch: int, start: int, stop: int) -> F32:
        """Returns the tallies of `update_beliefs`, as tallies × lanes."""
        labels = self.model.labels
        lattice, lattice_gain, blurred, blur_gain, others = _NO_LATTICE, 0.0, _NO_BLUR, 0.0, []
        for sender in self._senders:
            filtering, gain, table = sender
            if isinstance(filtering, LatticeFiltering) and not len(table) and not lattice_gain:
                lattice, lattice_gain = filtering.work(patch), gain
            elif isinstance(filtering, BlurFiltering) and not len(table) and not blur_gain:
                blurred, blur_gain = filtering.blurred, gain
            else:
                others.append(sender)
        tile = aligned_zeros(labels * whole_lanes(1 + _TILE_ENTRIES // labels))
        rows = aligned_zeros(2, LANES * (labels + OCTET))
        scratch = UpdateScratch(tile, rows[0], rows[1], aligned_zeros(TALLIES * LANES))
        beliefs = SiteBeliefs(self.beliefs.ravel(), self._most_probable, self._certainty)
        update = partial(direct(update_beliefs), self._costs, beliefs, lattice, lattice_gain, blurred, blur_gain)
        if others:
            for block in blocks(patch, start, stop, labels):
                for sender in others:
                    sender.add_field(block)
                update(block.planes.ravel(), scratch, block.start, block.stop)
            for sender in others:
                sender.filtering.take(Block(patch, start, stop, self.beliefs, start))
        else:
            update(NO_F32, scratch, start, stop)
        return scratch.tallies.reshape(TALLIES, LANES)

    def labeling(self) -> I32:
        """Each site's most probable label, except that the ends of an edge that forbids those choose again in turn."""
        labeling = self._most_probable[: self.model.sites]
        if len(self._forbidding):
            terms = self._terms_with_forbidding(math.inf)
            for _ in range(_REPAIR_ROUNDS):
                released = labeling.copy()
                release_conflicts(terms, labeling, released)
                if released.min() >= 0:
                    break
                commit_rest(self.model.terms, released, self.model.scratch())
                labeling = released
        return labeling

    def marginals(self) -> F64:
        """Q, flat and shaped like the unary costs."""
        model = self.model
        rows = self.beliefs[:, : model.sites].T.astype(np.float64, order="C")
        rows /= np.einsum("sl->s", rows)[:, None]
        if len(model.terms.unary.starts):
            return rows[np.arange(model.labels) < model.label_counts[:, None]]
        return rows.ravel()

    def local_energy(self, labeling: I32) -> float:
        """Of the unary costs and the edges."""
        return tally_value(self.model.tally(labeling))

    def energy(self, labeling: I32, run: Run) -> float:
        """As `Model.energy`. It takes about as long as an iteration."""
        energy = self.local_energy(labeling)
        if self._term.active:
            for kernel in self._term.active:
                kernel.built(run)  # A filter stays, so its memory is reserved outside the scope.
            with run.memory.scope():
                energy += self._term.paced_energy(self.model.labels, labeling, run, self._spare)
        return energy

    def rest(self, keep_beliefs: bool) -> None:
        """Frees what only an iteration needs. Unless Q is kept, `energy` overwrites it and no iteration may follow."""
        self._senders, self._spare = [], None if keep_beliefs else self.beliefs

    def rough_energy(self, labeling: I32) -> float:
        """An estimate that needs no filtering: in the dense term, the latest labels meet the Q before them."""
        is_summed = self._costs is self.model.terms.unary
        return (self._sums[CHOSEN_COSTS] if is_summed else self.local_energy(labeling)) + self._dense_part(CHOSEN_FIELD)

    def former_rough_energy(self, labeling: I32) -> float:
        """The same for the labeling before the last update."""
        return self.local_energy(labeling) + self._dense_part(FORMER_FIELD)

    def _dense_part(self, tally: int) -> float:
        # The field of Potts kernels is minus what agreeing saves, so a label pays what the others would have saved.
        field = self._sums[tally] - self._sums[WHOLE_FIELD] if self._term.is_potts else self._sums[tally]
        return float(field) / 2


def _forbidding_entries(model: Model) -> I64:
    """Where the edges' tables hold inf, or a cost so huge that it means the same."""
    pairwise = model.terms.pairwise
    if not model.edge_count or (pairwise.kind != TABLE and not len(pairwise.table_starts)):
        return NO_I64
    tables = pairwise.tables
    lowest = max(0.0, float(tables.min()))
    return np.flatnonzero((tables == np.inf) | (tables > lowest + HUGE * max(1.0, ordinary_cost(model))))
