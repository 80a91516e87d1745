"""The sizes of cost that the estimates work with, and the range that ln Z must lie in."""

import math

import numpy as np

from solvers.model.model import Model
from solvers.model.traits import cost_range, typical_cost

# In nats. No message goes higher, so that float64 keeps six decimals in any sum of them. Only conflicts between still
# larger costs are settled badly.
HIGHEST_MESSAGE = 1e10
# How many times a typical cost a site leans towards its starting label. More holds it against stronger cliques, but
# takes longer to forget where the label was wrong.
_LEANING = 8.0


def moderate_cost(model: Model) -> float:
    """A typical cost, kept to where probabilities feel it. If most cliques have a huge cost, that would be typical."""
    return float(np.clip(typical_cost(model), 1.0, 1e4))


def leaning(model: Model) -> float:
    """What every label but the starting one costs more, while the first messages are worked out."""
    return _LEANING * moderate_cost(model)


def within_reason(log_partition: float, model: Model, energy: float) -> float:
    """Brings an estimate of ln Z into the range that is certain, given the energy of some labeling.

    Z is at least that labeling's term, and at most the number of labelings times the largest conceivable term.
    Messages that have not settled can give an estimate far outside.
    """
    most = model.sites * math.log(model.entries / model.sites) - cost_range(model).floor
    return max(-energy, min(log_partition, most))
