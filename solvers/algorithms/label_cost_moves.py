"""Expansion moves on a model with label costs (Delong, Osokin, Isack and Boykov 2012)."""

import math
from functools import partial

import numpy as np

from solvers.algorithms.cuts import SavingCut
from solvers.algorithms.expansions import Expansions
from solvers.algorithms.incumbent import Incumbent
from solvers.kernels.cuts.moves import add_removal_losses
from solvers.model.label_costs import LabelCosts
from solvers.model.model import Array
from solvers.runtime.jit import F64, I32
from solvers.runtime.work import chunk_size

# Stands for an infinite label cost in a cut and in a difference. It is above any finite energy.
_FORBIDDING = 1e290
_NO_MASK = np.empty(0, np.uint8)


class LabelCostExpansions(Expansions):
    """The incumbent's own energy leaves the label costs out, so only these moves may change it.

    A cut weighs what the labels that it empties save. What the offered label costs is the same for every mix but the
    empty one, so the best mix is found without it and then taken only if it pays.
    """

    def __init__(self, best: Incumbent, term: LabelCosts, keeps_flows: bool = True) -> None:
        super().__init__(best, keeps_flows)
        self._term, self._costs = term, np.minimum(term.costs, _FORBIDDING)
        self._in_use = term.in_use(best.model, best.labeling)

    @property
    def energy(self) -> float:
        return self.best.energy + math.fsum(self._term.costs[self._in_use])

    def _move(self, label: int) -> int:
        best, model = self.best, self.best.model
        if self._term.costs[label] == np.inf:
            return 0
        savings = self._savings(label)
        proposal = self._proposal(label, is_final=not savings.any())
        if savings.any():
            emptied = (savings > 0)[best.labeling]
            proposal[emptied if model.mask is None else emptied & model.mask] = label
            mix = self._best_mix(label, proposal, partial(SavingCut, savings=savings))
        else:
            mix = self._best_mix(label, proposal)
        if mix is None or np.array_equal(mix, best.labeling):
            return 0
        in_use = self._term.in_use(model, mix)
        if best.energy < np.inf and self._costs[in_use != self._in_use].any():
            return self._take_if_it_pays(mix, in_use)
        changed = best.take_patches(mix)
        self._in_use = self._term.in_use(model, best.labeling)
        return changed

    def _savings(self, label: int) -> F64:
        """(labels,): the cost of each other label in use, if it could outweigh moving all of its sites to `label`."""
        model, run, labeling = self.best.model, self.best.run, self.best.labeling
        savings = np.where(self._in_use & (np.arange(model.labels) != label), self._costs, 0.0)
        if not savings.any() or self.best.energy == np.inf:
            return np.zeros(model.labels)
        counted = _NO_MASK if model.mask is None else model.mask.view(np.uint8)

        def losses(start: int, stop: int) -> F64:
            part = np.zeros(model.labels)
            add_removal_losses(model.terms, labeling, label, counted, part, start, stop)
            return part

        chunk = max(model.labels, chunk_size(16 + 8 * model.edge_count // model.sites))
        # A loss that is not known is -inf. Where another site forbids the move, their sum is NaN, and not less.
        with np.errstate(invalid="ignore"):
            return np.where(sum(run.in_parallel(losses, model.sites, chunk)) < savings, savings, 0.0)

    def _take_if_it_pays(self, mix: I32, in_use: Array) -> int:
        """Takes all of the mix or none. The label costs that both labelings pay take no digits from the difference."""
        best = self.best
        rival = Incumbent(best.model, best.run, mix)
        if math.fsum([rival.energy, -best.energy, *self._costs[in_use], *-self._costs[self._in_use]]) >= 0:
            return 0
        changed = int(np.count_nonzero(mix != best.labeling))
        best.become(rival)
        self._in_use = in_use
        return changed
