"""When a lower bound proves a labeling optimal, or a model infeasible.

A labeling's excess is its energy less the sum of every term's minimum. Unlike the energy, it does not move when a
constant is added to a term.
"""

import math

from solvers.model.model import Model
from solvers.model.scale import ordinary_cost
from solvers.model.traits import cost_range

# A gap of at most this share of the excess counts as closed. Less would cost iterations that change no labeling.
OPTIMALITY_TOLERANCE = 1e-7
# However large the excess or the rounding, a closed gap is at most this share of an ordinary cost.
_LARGEST_GAP = 1e-3
# The relative error that is forgiven in a bound: 64 roundings of float64.
_ROUNDING = 2.0**-47
# Sums of whole numbers are exact up to 2^53. This leaves room for the sums of messages.
_EXACT_SUMS = 2.0**46


def sharpened(model: Model, bound: float) -> float:
    """The best bound that follows from this one: whole if all costs are, infinite if no allowed labeling reaches it."""
    # The range of costs covers only the cliques.
    if not math.isfinite(bound) or model.global_terms:
        return bound
    costs = cost_range(model)
    # The ceiling is a plain sum over all terms, so it gets a wide margin.
    if costs.floor == math.inf or bound > costs.ceiling + 1e-6 * (abs(costs.ceiling) + costs.magnitude):
        return math.inf
    bound = max(bound, costs.floor - 2.0**-51 * costs.magnitude)
    return float(math.ceil(bound)) if costs.whole else bound


def largest_gap(model: Model) -> float:
    """No proof hides a larger difference than this."""
    return _LARGEST_GAP * ordinary_cost(model)


def resolves(model: Model, stand_in: Model, size: float) -> bool:
    """Whether the stand-in's sums of this size keep the model's ordinary costs closely enough for a proof."""
    return _ROUNDING * size <= largest_gap(model) or (size < _EXACT_SUMS and cost_range(stand_in).whole)


def _tolerance(model: Model, energy: float) -> float:
    costs = cost_range(model)
    rounding = 0.0 if costs.whole and costs.magnitude < _EXACT_SUMS else _ROUNDING * (abs(energy) + costs.magnitude)
    return max(rounding, OPTIMALITY_TOLERANCE * (energy - costs.floor))


def closing_gap(model: Model, energy: float) -> float:
    """The largest gap below `energy` that counts as closed."""
    return min(_tolerance(model, energy), largest_gap(model))


def is_closed(model: Model, energy: float, bound: float | None) -> bool:
    if bound is None:
        return False
    if bound >= energy:
        return True
    # Finding the ordinary cost takes as long as a tiny solve, so it is the last thing asked.
    return energy < math.inf and energy - bound <= _tolerance(model, energy) and energy - bound <= largest_gap(model)
