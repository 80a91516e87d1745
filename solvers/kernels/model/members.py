"""Passes over the members of a stack, too many and too small for a call from Python each."""

from solvers.kernels.energy import tally_energy, tally_value
from solvers.kernels.terms import Terms
from solvers.runtime.jit import F64, I32, I64, kernel


@kernel
def tally_members(terms: Terms, labeling: I32, starts: I64, energies: F64, first: int, last: int) -> None:
    """Fills in the energies of the members from `first` to below `last`."""
    for member in range(first, last):
        energies[member] = tally_value(tally_energy(terms, labeling, starts[member], starts[member + 1]))
