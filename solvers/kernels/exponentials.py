"""exp and ln in float64, to about nine digits, as plain arithmetic that LLVM vectorises. The library's do not."""

import math

import numpy as np

from solvers.runtime.jit import inline
from solvers.runtime.lanes import if_less, lower

# From this cost on, `mass_of` is 0. It is just inside the range of normal numbers.
WEIGHTLESS = 700.0
_LN_2 = math.log(2)
# Adding this rounds a small number to a whole one, which then stands in the lowest bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inline
def mass_of(cost: float) -> float:
    """exp(-cost), for a cost that is not negative. It is 2^-n · exp(x), with a whole n and a small x."""
    halvings = lower(cost, WEIGHTLESS) * (1 / _LN_2)
    rounded = halvings + _ROUNDER
    x = ((rounded - _ROUNDER) - halvings) * _LN_2
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))
    whole = np.float64(rounded).view(np.int64) - _ROUNDER_BITS
    power = np.int64((1023 - whole) << 52).view(np.float64)
    return float(if_less(cost, WEIGHTLESS, series * power, 0.0))


@inline
def cost_of(mass: float) -> float:
    """-ln(mass), for 0 or a positive normal number. That is 2^n · m, with a whole n and m between √½ and √2."""
    bits = np.float64(mass).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    x = (mantissa - 1) / (mantissa + 1)
    square = x * x
    series = x * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9)))))
    return float(if_less(0.0, mass, -series - np.int32(exponent) * _LN_2, np.inf))
