"""The exponential and the logarithm on lanes, to a few parts in a million."""

import math
from typing import Any

from solvers.runtime.jit import inline
from solvers.runtime.lanes import exponent_of, lower, two_to

_LN_2 = math.log(2)


@inline
def decay(nats: Any) -> Any:
    """exp(-nats) for lanes that are not negative. It never falls below 2⁻¹²⁶, even for infinity."""
    power = lower(nats * (1 / _LN_2), 126.0)
    whole = (power + 12582912.0) - 12582912.0  # Adding 1.5 · 2²³ rounds to a whole number.
    x = (whole - power) * _LN_2
    return (1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))) * two_to(0.0 - whole)


@inline
def logarithm(value: Any) -> Any:
    """For lanes that are positive normal numbers."""
    exponent = exponent_of(value * math.sqrt(2))
    mantissa = value * two_to(0.0 - exponent)
    x = (mantissa - 1.0) / (mantissa + 1.0)
    square = x * x
    return exponent * _LN_2 + x * (2.0 + square * (2 / 3 + square * (2 / 5)))
