"""A model whose labels are real numbers."""

from dataclasses import dataclass, field
from typing import ClassVar

from solvers.kernels.energy import tally_value
from solvers.kernels.local.continuous import Observations, tally_values
from solvers.model.kinds import CONTINUOUS, Kind
from solvers.model.model import Array, Model, summed
from solvers.runtime.parallel import in_chunks


@dataclass(slots=True)
class ContinuousModel(Model):
    """Of `terms`, only the graph and the potential's kind, weight and cap have a meaning."""

    label_kind: ClassVar[Kind] = CONTINUOUS

    data: Observations = field(kw_only=True)

    def energy(self, labeling: Array) -> float:
        graph, pairwise = self.terms.graph, self.terms.pairwise
        parts = in_chunks(
            lambda start, stop: tally_values(graph, pairwise, self.data, labeling, start, stop), self.sites, 32768
        )
        return tally_value(summed(parts))

    def first_guess(self) -> Array:
        """The observed data."""
        values = self.data.observed.copy()
        values[self.pinned] = self.pinned_labels
        return values
