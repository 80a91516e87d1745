"""One ICM sweep, for both schedules."""

import numpy as np

from solvers.kernels.energy import EMPTY_TALLY, Tally, improves, local_energy, mark_stale, merged, tally_move
from solvers.kernels.terms import Terms, best_label
from solvers.runtime.jit import F64, I32, U8, kernel

SITE_BIT = 128


@kernel
def sweep(terms: Terms, labeling: I32, stale: U8, order: I32, scratch: F64, start: int, stop: int) -> tuple[int, Tally]:
    """Moves the stale sites of `order[start:stop]` (index order if `order` is empty) and marks their neighbours stale.

    Returns how many moved, and the change in energy.
    """
    changed = 0
    change: Tally = EMPTY_TALLY
    for position in range(start, stop):
        site = order[position] if len(order) else position
        if not stale[site] & SITE_BIT:
            continue
        costs = local_energy(terms, labeling, site, scratch)
        best = best_label(costs)
        if costs[best] < costs[labeling[site]]:
            # Rounding can make a tie look like a gain, and such moves could go round for ever.
            gain = tally_move(terms, labeling, site, best, EMPTY_TALLY)
            if improves(gain):
                labeling[site], changed, change = best, changed + 1, merged(change, gain)
                mark_stale(terms, stale, site)
        stale[site] &= ~np.uint8(SITE_BIT)
    return changed, change
