"""When a lower bound proves a labeling optimal, or a model infeasible."""

import math

from solvers.model.model import Model
from solvers.model.traits import cost_range

# A gap of at most this share of the energy's excess over the sum of every term's minimum counts as closed.
OPTIMALITY_TOLERANCE = 1e-7
_ROUNDING = 2.0**-47


def sharpened(model: Model, bound: float) -> float:
    """The best bound that follows from this one: whole if all costs are, infinite if no allowed labeling reaches it."""
    # The range of costs covers only the cliques.
    if not math.isfinite(bound) or model.global_terms:
        return bound
    costs = cost_range(model)
    if costs.floor == math.inf or bound > costs.ceiling + 1e-9 * (abs(costs.ceiling) + costs.magnitude):
        return math.inf
    bound = max(bound, costs.floor - 2.0**-51 * costs.magnitude)
    return float(math.ceil(bound)) if costs.whole else bound


def closing_gap(model: Model, energy: float) -> float:
    """The largest gap below `energy` that counts as closed."""
    costs = cost_range(model)
    # Whole numbers add up exactly in float64, so there is no rounding to forgive.
    rounding = 0.0 if costs.whole and costs.magnitude < 2.0**46 else _ROUNDING * (abs(energy) + costs.magnitude)
    return max(rounding, OPTIMALITY_TOLERANCE * (energy - costs.floor))


def is_closed(model: Model, energy: float, bound: float | None) -> bool:
    if bound is None:
        return False
    return bound >= energy or (energy < math.inf and energy - bound <= closing_gap(model, energy))
