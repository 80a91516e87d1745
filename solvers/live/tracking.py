"""A labeling whose energy, and list of sites that moved, follow a change at the cost of what it touched."""

import math

import numpy as np

from solvers.kernels.live.blocks import BLOCK_SITES, count_blocks, flag_blocks
from solvers.live.editable import EditableModel
from solvers.model.model import NO_I32, TALLY_SITES
from solvers.model.scale import exact_energy
from solvers.runtime.jit import I32
from solvers.runtime.parallel import in_chunks

# Where the costs that are paid add up to this many times the energy in size, huge ones cancel, and the slow exact sum
# is used. More would leave the energy fewer than 12 digits.
_MOST_CANCELLING = 2.0**10


class TrackedLabeling:
    """The energy is kept by block of sites, and a block is always counted afresh, so no rounding builds up."""

    def __init__(self, editable: EditableModel, labels: I32, ordinary: float) -> None:
        """For a pairwise model. `ordinary` is its `ordinary_cost`. Whoever changes `labels` then calls `note_moved`."""
        self.labels, self._editable, self._ordinary = labels, editable, ordinary
        blocks = -(-len(labels) // BLOCK_SITES)
        self._energies, self._magnitudes, self._stale = np.empty(blocks), np.empty(blocks), np.ones(blocks, bool)
        self._moved: list[I32] | None = None

    def note_costs(self, sites: I32 | None) -> None:
        """The costs of these sites have changed, or with `None`, any."""
        self._stale[slice(None) if sites is None else sites // BLOCK_SITES] = True

    def note_moved(self, sites: I32 | None) -> None:
        """These sites may have new labels, or with `None`, any."""
        if sites is None:
            self._stale[:], self._moved = True, None
            return
        flag_blocks(self._editable.model.terms.graph, sites, self._stale.view(np.uint8))
        if self._moved is not None:
            self._moved.append(sites)

    def take_moved(self) -> I32 | None:
        """The sites that may have moved since the last call, in order, or `None` for any."""
        moved, self._moved = self._moved, []
        return None if moved is None else distinct(np.concatenate([NO_I32, *moved]))

    def energy(self) -> float:
        terms, stale = self._editable.model.terms, np.flatnonzero(self._stale)

        def count(start: int, stop: int) -> None:
            count_blocks(terms, self.labels, stale[start:stop], self._energies, self._magnitudes)

        in_chunks(count, len(stale), 2 * TALLY_SITES // BLOCK_SITES)
        self._stale[:] = False
        energy = float(self._energies.sum())
        usual = max(abs(energy), len(self.labels) * self._ordinary)
        if energy < math.inf and self._magnitudes.sum() > _MOST_CANCELLING * usual:
            return exact_energy(self._editable.snapshot(), self.labels)
        return energy


def distinct(sites: I32) -> I32:
    """In order. For a few thousand sites, `numpy.unique` takes several times as long."""
    ordered = np.sort(sites)
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered.compress(is_new)
