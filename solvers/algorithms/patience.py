"""When more work is not worth the wait.

The rule reads only differences of energies, as shares of the energy's excess over the sum of every term's minimum, and
counts work instead of time. So it gives the same answer when costs are shifted or scaled, and on any machine.
"""

import math

from solvers.model.model import Model
from solvers.model.traits import cost_range

# After this much work, about half a second's, doubling the run must gain this share of the excess. The share asked for
# grows with the work, so small models run until they are solved and large ones stop early.
_WORK = 5e8
_WORTHWHILE_GAIN = 5e-4
# The gap has stalled when doubling the run narrows it by less than this share.
_STALLED_GAIN = 0.02
_CLOSING_GAIN = 0.2
_LEAST_ITERATIONS = 12


class Patience:
    """Follows the gap of a method whose iterations all cost `work`, in label entries passed along an edge."""

    def __init__(self, model: Model, work: float) -> None:
        self._floor, self._work = cost_range(model).floor, work
        self._energies: list[float] = []
        self._bounds: list[float] = []

    def note(self, energy: float, bound: float) -> None:
        self._energies.append(energy)
        self._bounds.append(max(bound, self._bounds[-1]) if self._bounds else bound)

    @property
    def gap(self) -> float:
        return self._energies[-1] - self._bounds[-1]

    def _recent_gain(self) -> float:
        """How much the second half of the run has narrowed the gap."""
        if len(self._energies) < _LEAST_ITERATIONS:
            return math.inf
        middle = len(self._energies) // 2
        found = self._energies[middle] - self._energies[-1] if self._energies[-1] < math.inf else 0.0
        return found + self._bounds[-1] - self._bounds[middle]

    @property
    def stalled(self) -> bool:
        return self._recent_gain() <= _STALLED_GAIN * self.gap < math.inf or (
            len(self._energies) > 200 and self.gap == math.inf
        )

    @property
    def closing(self) -> bool:
        """Whether a few more doublings at this pace would close the gap."""
        middle = len(self._bounds) // 2
        return self._bounds[-1] - self._bounds[middle] >= _CLOSING_GAIN * self.gap

    @property
    def exhausted(self) -> bool:
        share = _WORTHWHILE_GAIN * len(self._energies) * self._work / _WORK
        return self.gap < math.inf and self._recent_gain() <= share * (self._energies[-1] - self._floor)
