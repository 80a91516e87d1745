"""The state of mean-field inference, and one iteration on it."""

import math
from functools import partial

import numpy as np

from solvers.engine.run import Run
from solvers.engine.work import chunk_size
from solvers.kernels.dense.mean_field import UpdateSums, add_mixed, expected_costs, release_conflicts, update_beliefs
from solvers.kernels.energy import commit_rest, tally_value
from solvers.kernels.terms import COST_TYPES, POTTS, TABLE, Terms, UnaryCosts
from solvers.model.dense.filters import aligned_zeros, plane_length, zero_planes
from solvers.model.dense.term import DenseKernel, DenseTerm
from solvers.model.model import NO_I64, Model
from solvers.model.scale import HUGE, ordinary_cost
from solvers.runtime.jit import F32, F64, I32, I64
from solvers.runtime.lanes import LANES
from solvers.runtime.octets import OCTET
from solvers.runtime.parallel import in_chunks

# Costs are read in float32. While no site's lowest cost is larger in size than this, that errs by under 1e-4 nats.
_LARGEST_OFFSET = 1000.0
# Taken as it stands, a forbidden pair would rule a label out wherever a neighbour has the least doubt. So it counts
# as this many nats above the dearest allowed pair. More keeps to the rule more often, but makes Q swing.
_FORBIDDING_NATS = 10.0
# Each round of repair lets a forbidden pair move one site on. More rounds would seldom find what these do not.
_REPAIR_ROUNDS = 8
# Entries of Q in a task of the update. Fewer would not pay for waking a thread.
_TASK_ENTRIES = 150_000
_NO_BELIEFS = np.empty(0, np.float32)


def mean_field_memory(model: Model) -> int:
    """The bytes of a `MeanFieldState`, and of the filters as far as that is known before they are built."""
    term = model.global_term(DenseTerm) or DenseTerm(())
    planes, size = 2 * model.labels, 20 * model.sites + 24 * len(model.terms.pairwise.tables)
    if term.active and model.labels < 2 * OCTET:
        planes += 2 * min(OCTET, model.labels)  # The energy needs more planes than the field has.
    if not term.is_potts:
        planes += model.labels
        size += 24 * model.labels**2
    return size + 4 * planes * plane_length(model.sites) + sum(kernel.memory for kernel in term.active)


class MeanFieldState:
    """Q for one model. It holds no run, so it may outlive one.

    An iteration is `send`, which may be interrupted, and then `update`, which is not. The *field* is what the dense
    kernels add to each label's cost at each site.

    Attributes:
        beliefs: Q, as one plane for each label: see `solvers.model.dense.filters`. To resume from an earlier Q, copy
            it into this array.
        change: The most that the last update changed a probability.
        feasible: False if some site has no allowed label.
    """

    def __init__(self, model: Model, run: Run) -> None:
        """Starts from Q ∝ exp(−unary costs)."""
        self.model, self._term = model, model.global_term(DenseTerm) or DenseTerm(())
        self.beliefs, self._field = zero_planes(model.labels, model.sites), zero_planes(model.labels, model.sites)
        self.feasible, self._field_is_zero = True, True
        self._costs, self._forbidding = model.terms.unary, _forbidding_entries(model)
        is_ragged = len(self._costs.starts) > 0
        if is_ragged or self.update() > _LARGEST_OFFSET:
            self._make_own_costs(run)
            shift = partial(self._write_costs, model.terms, _NO_BELIEFS)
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
        self._clear_field()
        self._field_is_zero = False
        for kernel in self._term.active:
            if self._term.is_potts:
                # Agreeing saves the weight. What all labels pay alike does not count.
                kernel.built(run).add(self.beliefs, -kernel.weight, self._field, run)
            else:
                self._send_through_table(kernel, run)
        if self.model.edge_count:
            self._send_along_edges(run)

    def _clear_field(self) -> None:
        if not self._field_is_zero:
            self._field.fill(0)
            self._field_is_zero = True

    def _send_through_table(self, kernel: DenseKernel, run: Run) -> None:
        labels, length = self.beliefs.shape
        filtered = zero_planes(labels, self.model.sites)
        kernel.built(run).add(self.beliefs, 1.0, filtered, run)
        table = (kernel.weight * kernel.columns(labels, np.arange(labels))).astype(np.float32).ravel()
        mix = partial(add_mixed, table, filtered.ravel(), length, self._field.ravel())
        run.in_parallel(mix, length // LANES, chunk_size(8 * labels + labels**2))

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
        model, labeling = self.model, np.empty(self.model.sites, np.int32)
        field, previous = self._field.ravel(), self.beliefs.ravel()

        def update_groups(start: int, stop: int) -> tuple[UpdateSums, F32]:
            scratch, extremes = aligned_zeros(2 * LANES * (model.labels + OCTET)), np.zeros(2 * LANES, np.float32)
            return update_beliefs(self._costs, field, previous, labeling, scratch, extremes, start, stop), extremes

        groups = -(-model.sites // LANES)
        results = in_chunks(update_groups, groups, 1 + _TASK_ENTRIES // (LANES * model.labels))
        sums, extremes = zip(*results, strict=True)
        self.beliefs, self._field, self._field_is_zero = self._field, self.beliefs, True
        self._most_probable, self._sums = labeling, UpdateSums(*map(sum, zip(*sums, strict=True)))
        self.change, offset = np.reshape(extremes, (-1, 2, LANES)).max(axis=(0, 2)).tolist()
        return float(offset)

    def labeling(self) -> I32:
        """Each site's most probable label, except that the ends of an edge that forbids those choose again in turn."""
        labeling = self._most_probable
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
        """As `Model.energy`. It takes about as long as `send`, whose work it discards."""
        energy = self.local_energy(labeling)
        if self._term.active:
            self._clear_field()
            self._field_is_zero = False
            energy += self._term.paced_energy(self.model.labels, labeling, run, self._field)
            self._field_is_zero = True
        return energy

    def rough_energy(self, labeling: I32) -> float:
        """An estimate that needs no filtering: in the dense term, each site's label meets the Q that was last sent."""
        own, whole = self._sums.field, self._sums.whole_field
        if not self._field_is_zero:
            own = float(self._field[labeling, np.arange(len(labeling))].sum())
            whole = float(self._field.sum())
        # The field of Potts kernels is minus what agreeing saves, so a label pays what the others would have saved.
        dense = own - whole if self._term.is_potts else own
        local = self._sums.costs if self._costs is self.model.terms.unary else self.local_energy(labeling)
        return local + dense / 2


def _forbidding_entries(model: Model) -> I64:
    """Where the edges' tables hold inf, or a cost so huge that it means the same."""
    pairwise = model.terms.pairwise
    if not model.edge_count or (pairwise.kind != TABLE and not len(pairwise.table_starts)):
        return NO_I64
    tables = pairwise.tables
    lowest = max(0.0, float(tables.min()))
    return np.flatnonzero((tables == np.inf) | (tables > lowest + HUGE * max(1.0, ordinary_cost(model))))
