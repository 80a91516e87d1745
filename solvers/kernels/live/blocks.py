"""Sums over blocks of consecutive sites, of which only those that a change has touched are worked out again."""

import numpy as np

from solvers.kernels.energy import tally_energy, tally_value
from solvers.kernels.terms import Graph, Terms, link, slots, unary_cost
from solvers.runtime.jit import F64, I32, I64, U8, kernel

# Larger blocks are fewer to add up after each change, but make it recount more sites that it has not touched.
BLOCK_SITES = 32


@kernel
def flag_blocks(graph: Graph, sites: I32, stale: U8) -> None:
    """Flags the blocks that count a term of one of these sites. An edge is counted with its first site."""
    for site in sites:
        stale[np.uint64(site) // np.uint64(BLOCK_SITES)] = 1
        for slot in range(slots(graph, site)):
            other, _, _, first = link(graph, site, slot)
            if other >= 0 and not first:
                stale[np.uint64(other) // np.uint64(BLOCK_SITES)] = 1


@kernel
def count_blocks(terms: Terms, labeling: I32, blocks: I64, energies: F64, magnitudes: F64) -> None:
    """Gives each of these blocks its energy, and the sum of the sizes of the unary costs in that."""
    for block in blocks:
        start, stop = block * BLOCK_SITES, min((block + 1) * BLOCK_SITES, len(labeling))
        magnitude = 0.0
        for site in range(start, stop):
            magnitude += abs(unary_cost(terms.unary, site, labeling[site]))
        energies[block], magnitudes[block] = tally_value(tally_energy(terms, labeling, start, stop)), magnitude
