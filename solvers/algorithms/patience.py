"""When more work is not worth the wait.

The rules read only differences of energies, as shares of the excess: the energy less the sum of every term's minimum.
They count work instead of time. So they give the same answer when costs are shifted or scaled, and on any machine.
"""

import math

from solvers.model.model import Model
from solvers.model.traits import cost_range
from solvers.runtime.work import MILLISECOND, SECOND

# The share of the excess that a second of work must gain. Small models thus run until they are solved, and large ones
# stop early. Less gives large models tighter bounds, and longer waits for labelings that hardly change.
WORTHWHILE_PACE = 1e-3 / SECOND
# A bound is a useful certificate once the gap is about this share of the excess. Raising one that is ten times as far
# off is worth a tenth as much.
_USEFUL_GAP = 2e-3
# The gap has stalled when doubling the run narrows it by less than the first share, and is closing above the second.
_STALLED_GAIN, _CLOSING_GAIN = 0.02, 0.2
# Labelings improve by leaps, so fewer iterations say little about the next. No leap is expected where the gap is
# within this share of the excess, or where another method has been at the labeling.
_LEAST_ITERATIONS, _LEAST_WITHOUT_LEAPS, _ROOM_TO_LEAP = 12, 4, 0.01
# A labeling is final once going on is expected to gain less than this share of the excess.
NEGLIGIBLE_GAIN = 2e-4
# A gap of this share of the excess needs no more work. The bound alone is worth this many doublings to make it useful.
_GOOD_GAP, _DOUBLINGS_FOR_BOUND = 1e-3, 1.5
# A wait that nobody notices, so it is spent on the chance of a proof.
FREE_WORK = 20 * MILLISECOND
# Without any allowed labeling there is no gap to follow, so the search for one ends after this many iterations.
_MOST_IN_VAIN = 200


class Patience:
    """Follows the energy and the bound of a method, and expects of the next doubling of its run what the last gave."""

    def __init__(self, model: Model, work: float = 0.0) -> None:
        """`work` has been spent already."""
        self.work, self._floor = work, cost_range(model).floor
        self._energies: list[float] = []
        self._bounds: list[float] = []
        self._overtaken = False

    def note(self, energy: float, bound: float, work: float = 0.0) -> None:
        """Records an iteration."""
        self._energies.append(energy)
        self._bounds.append(max(bound, self._bounds[-1]) if self._bounds else bound)
        self.work += work

    def overtaken(self, energy: float) -> None:
        """Another method has reached this energy, so this one's gains above it promise nothing."""
        self._energies = [min(earlier, energy) for earlier in self._energies]
        self._overtaken = True

    @property
    def iterations(self) -> int:
        return len(self._energies)

    @property
    def gap(self) -> float:
        # Rounding can put a bound that has met the energy a little above it.
        return max(self._energies[-1] - self._bounds[-1], 0.0)

    @property
    def excess(self) -> float:
        return self._energies[-1] - self._floor

    @property
    def _middle(self) -> int:
        return max(0, self.iterations // 2 - 1)

    @property
    def found(self) -> float:
        """How much the second half of the run has lowered the energy."""
        return self._energies[self._middle] - self._energies[-1] if self._energies[-1] < math.inf else 0.0

    @property
    def raised(self) -> float:
        """How much it has raised the bound."""
        return self._bounds[-1] - self._bounds[self._middle]

    @property
    def decay(self) -> float:
        """The share of the gap that it has left."""
        before = self.gap + self.found + self.raised
        return self.gap / before if 0 < before < math.inf else 1.0

    @property
    def stalled(self) -> bool:
        if self.gap == math.inf:
            return self.iterations > _MOST_IN_VAIN
        return self.iterations >= _LEAST_ITERATIONS and self.found + self.raised <= _STALLED_GAIN * self.gap

    @property
    def closing(self) -> bool:
        """Whether a few more doublings at this pace would close the gap."""
        return self.raised >= _CLOSING_GAIN * self.gap

    @property
    def good(self) -> bool:
        """Whether the gap leaves little to find."""
        return self.gap <= _GOOD_GAP * self.excess < math.inf

    @property
    def _has_seen_enough(self) -> bool:
        may_leap = self.gap > _ROOM_TO_LEAP * self.excess and not self._overtaken
        least = _LEAST_ITERATIONS if may_leap else _LEAST_WITHOUT_LEAPS
        return self.gap < math.inf and self.iterations >= least and self.work >= FREE_WORK

    @property
    def exhausted(self) -> bool:
        """Whether doubling the run is unlikely to be worth its work."""
        if not self._has_seen_enough:
            return False
        usefulness = min(1.0, _USEFUL_GAP * self.excess / self.gap) if self.gap > 0 else 1.0
        return (self.found + usefulness * self.raised) * self.decay <= WORTHWHILE_PACE * self.work * self.excess

    @property
    def settled(self) -> bool:
        """Whether the labeling is final and the bound is good, or not soon going to be, however cheap work is."""
        gap, excess = self.gap, self.excess
        if self.good and self.work >= FREE_WORK:
            return True
        if not self._has_seen_enough or self.found * self.decay > NEGLIGIBLE_GAIN * excess:
            return False
        return bool(gap * self.decay**_DOUBLINGS_FOR_BOUND > _USEFUL_GAP * excess)
