"""Expansion moves on an incumbent: each offers one label to every site, and a minimum cut decides which take it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from solvers.algorithms.cuts import NO_KEPT_FLOW, Cut, KeptFlow, cut_memory, edge_numbers, shared_chunk
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.replacing import take_if_lower
from solvers.engine.run import Run
from solvers.kernels.cuts.move_network import rebase_tilts
from solvers.kernels.cuts.moves import flag_hopeful, measure_pulls, offer_label
from solvers.kernels.terms import LINEAR, POTTS
from solvers.model.model import Model, fact
from solvers.model.scale import ordinary_cost
from solvers.model.traits import is_potts
from solvers.runtime.jit import F32, I32
from solvers.runtime.parallel import in_chunks
from solvers.runtime.work import chunk_size

CutMaker = Callable[[Model, Run, I32, I32, KeptFlow], Cut]

# Flow is kept in edges of up to this many ordinary costs. In wider ones its rounding could hide such a cost.
_WIDEST_KEPT = 2.0**14
# The work of offering a site a label, and of changing its label, for each of its cliques.
_OFFER_WORK, _CHANGE_WORK = 2, 12
# From this share of the sites on, counting the whole energy afresh is quicker than following the changes.
_MANY_CHANGES = 0.05


def kept_flows_memory(model: Model) -> int:
    return 4 * model.labels * edge_numbers(model)


def expansions_memory(model: Model, keeps_flows: bool = True) -> int:
    """Beside the incumbent's own."""
    return cut_memory(model) + 8 * model.sites + keeps_flows * kept_flows_memory(model)


@fact
def is_metric(model: Model) -> bool:
    """Whether the potential is known to be a metric. Then every expansion is submodular, so its cut is exact."""
    pairwise = model.terms.pairwise
    if pairwise.kind not in (POTTS, LINEAR) or len(pairwise.table_starts):
        return False
    return bool(min(pairwise.weight, model.terms.graph.weights.min(initial=0)) >= 0)


def _swing(model: Model) -> float:
    """The most by which two costs of an edge of weight 1 can differ."""
    if not model.edge_count:
        return 0.0
    if len(model.terms.pairwise.table_starts) or model.shared_costs.max() == np.inf:
        return np.inf
    return float(np.ptp(model.shared_costs))


def _pulls(model: Model, run: Run) -> F32:
    """See `measure_pulls`."""
    pulls = np.empty(model.sites, np.float32)
    chunk = shared_chunk(model.sites, 2 + 4 * model.edge_count // model.sites)
    run.in_parallel(partial(measure_pulls, model.terms.graph, _swing(model), pulls), model.sites, chunk)
    return pulls


class Expansions:
    """Keeps each label's flow, so that offering it again costs little where little has changed.

    The incumbent may be changed by other moves in between.

    Attributes:
        work: Done so far: see `solvers.runtime.work`.
    """

    def __init__(self, best: Incumbent, keeps_flows: bool = True) -> None:
        self.best, self.work, self._keeps_flows = best, 0, keeps_flows
        self._pulls = _pulls(best.model, best.run)
        # Each label's flow, as (labels, edge numbers). Where sites hold a label, no flow is the right one for it.
        self._tilts = np.zeros((best.model.labels, keeps_flows * edge_numbers(best.model)), np.float32)
        self._has_flow = 2 * np.bincount(best.labeling, minlength=best.model.labels) > best.model.sites
        # The labels that are known not to improve the labeling as it was last seen.
        self._seen, self._spent = best.labeling.copy(), set[int]()

    @property
    def settled(self) -> bool:
        """Whether no expansion improves the labeling."""
        self._notice_changes()
        return len(self._spent) == self.best.model.labels

    @property
    def energy(self) -> float:
        return self.best.energy

    def cycle(self) -> int:
        """Offers each label once, and returns how many times a site changed."""
        return sum(self.expand(label) for label in range(self.best.model.labels))

    def expand(self, label: int) -> int:
        """Returns how many sites changed."""
        self._notice_changes()
        if label in self._spent:
            return 0
        model, changed = self.best.model, self._move(label)
        self.work += (_OFFER_WORK * model.sites + _CHANGE_WORK * changed) * (1 + 2 * model.edge_count // model.sites)
        if changed:
            self._rebase_flows()
        self._notice_changes()
        if not changed or (is_metric(model) and self.best.energy < np.inf):
            self._spent.add(label)
        return changed

    def _notice_changes(self) -> None:
        if not np.array_equal(self._seen, self.best.labeling):
            self._seen[:] = self.best.labeling
            self._spent.clear()

    def _rebase_flows(self) -> None:
        """Makes the flows fit the labeling that a move has left. Only Potts edges have one room for all labels."""
        model, labeling = self.best.model, self.best.labeling
        if not self._keeps_flows or not is_potts(model) or not is_metric(model):
            return
        moved = np.flatnonzero(labeling != self._seen).astype(np.int32)
        offered = np.flatnonzero(self._has_flow).astype(np.int32)
        task = partial(rebase_tilts, model.terms, self._seen, labeling, moved, offered, self._tilts.reshape(-1))
        in_chunks(task, len(moved), chunk_size((4 + len(offered)) * (1 + 2 * model.edge_count // model.sites)))

    def _move(self, label: int) -> int:
        mix = self._best_mix(label, self._proposal(label))
        if mix is None:
            return 0
        changed = int(np.count_nonzero(mix != self.best.labeling))
        # Every patch of an exact cut gains, so they need not be weighed one by one.
        if changed > _MANY_CHANGES * len(mix) and is_metric(self.best.model) and take_if_lower(self.best, mix):
            return changed
        return self.best.take_patches(mix)

    def _best_mix(self, label: int, proposal: I32, kind: CutMaker = Cut) -> I32 | None:
        model, run = self.best.model, self.best.run
        kept = KeptFlow(self._tilts[label], _WIDEST_KEPT * ordinary_cost(model)) if self._keeps_flows else NO_KEPT_FLOW
        cut = kind(model, run, self.best.labeling, proposal, kept)
        mix = cut.solve(run)
        if self._keeps_flows and mix is not None:
            cut.save(run, kept)
            self._has_flow[label] = True
        self.work += cut.network.work
        return mix

    def _proposal(self, label: int, is_final: bool = True) -> I32:
        """The label, at each site that could gain by it if its neighbours did what suits it best.

        Unless it `is_final`, the caller may add sites, so none is left out because a neighbour was.
        """
        model, run, labeling = self.best.model, self.best.run, self.best.labeling
        proposal = np.empty_like(labeling)
        offer = partial(offer_label, model.terms.unary, labeling, label, self._pulls, proposal)
        run.in_parallel(offer, model.sites, shared_chunk(model.sites, _OFFER_WORK))
        if is_final and not is_potts(model):
            # A site's pull is then only a rough bound on what its edges give back.
            hopeful = np.empty(model.sites, np.uint8)
            chunk = shared_chunk(model.sites, 16 + 8 * model.edge_count // model.sites)
            run.in_parallel(partial(flag_hopeful, model.terms, labeling, proposal, hopeful), model.sites, chunk)
            np.copyto(proposal, labeling, where=hopeful == 0)
        return proposal
