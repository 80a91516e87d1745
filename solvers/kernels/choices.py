"""Picking one of several choices: by rank, for the k best labelings, or at random, for samples.

After a pass from the leaves to the roots, a labeling is made by a series of decisions from the roots down. The regret
of a choice is how much more it costs than the best one at its decision, and a labeling's energy is the optimum plus
all its regrets. A detour is one choice other than the best. Every labeling but the optimum is another one, its parent,
with one more detour after the parent's last and only best choices from there on (Lawler 1972).
"""

from typing import NamedTuple

import numpy as np

from solvers.runtime.jit import F64, I64, inline


class Detours(NamedTuple):
    """One for each member of a model. A labeling's detours are ranked by regret, then decision, then choice."""

    regrets: F64
    decisions: I64
    choices: I64


@inline
def note_detours(costs: F64, best: int, decision: int, taken: Detours, following: Detours, member: int) -> None:
    """Keeps in `following` the first detour that ranks after `taken`. Decisions must come in rising order."""
    low, least, most = costs[best], taken.regrets[member], following.regrets[member]
    for choice in range(len(costs) if low < np.inf else 0):
        regret = costs[choice] - low
        if regret >= most or regret < least or choice == best:
            continue
        if regret > least or (decision, choice) > (taken.decisions[member], taken.choices[member]):
            most = following.regrets[member] = regret
            following.decisions[member], following.choices[member] = decision, choice


@inline
def _mixed(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def drawn(cumulative: F64, seed: int, sample: int, decision: int) -> int:
    """A choice in proportion to its mass. The random number depends on the three others alone, not on any order."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    stream = _mixed(_mixed(np.uint64(seed) + golden) + golden * np.uint64(sample + 1))
    bits = _mixed(stream + golden * np.uint64(decision + 1)) >> np.uint64(11)
    # It lies above 0, so a choice without mass is never the first to reach it.
    target = (np.int64(bits) + 1) * 2.0**-53 * cumulative[len(cumulative) - 1]
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if cumulative[middle] < target else (low, middle)
    return low


@inline
def accumulate(values: F64, are_costs: bool) -> None:
    """Turns masses, or costs, into running sums of masses."""
    low, total = np.inf, 0.0
    for index in range(len(values) if are_costs else 0):
        low = min(low, values[index])
    for index in range(len(values)):
        if not are_costs:
            total += values[index]
        elif values[index] < np.inf:
            total += np.exp(low - values[index])
        values[index] = total
