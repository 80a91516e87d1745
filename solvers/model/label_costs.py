"""Label costs: each is paid once if any site takes its label (Delong, Osokin, Isack and Boykov 2012)."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.model.kinds import GlobalTerm, Kind
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64

LABEL_COSTS = Kind("label costs")


@dataclass(frozen=True, eq=False)
class LabelCosts(GlobalTerm):
    kind = LABEL_COSTS

    costs: F64  # (labels,): not negative, and infinite for a label that no site may take

    def energy(self, model: Model, labeling: Array) -> float:
        return math.fsum(self.costs[self.in_use(model, labeling)])

    def in_use(self, model: Model, labeling: Array) -> Array:
        return self.counts(model, labeling) > 0

    def counts(self, model: Model, labeling: Array) -> Array:
        """(labels,): how many sites take each label. Those outside the mask take none."""
        taken = labeling if model.mask is None else labeling[model.mask]
        return np.bincount(taken, minlength=len(self.costs))
