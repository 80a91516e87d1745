"""How much neighbouring pixels differ.

An image is flat, with its channels last. Results are by edge number: site * directions + direction. Each site is
compared with the one a step on in that flat order, so the caller must clear the edges that leave the grid.
"""

import numpy as np

from solvers.runtime.jit import F64, I64, U8, inline, kernel
from solvers.runtime.lanes import higher


@inline
def _product(image: U8, channels: int, factors: F64, site: int, other: int) -> float:
    product = 1.0
    for channel in range(channels):
        own, others = image[np.uint64(site * channels + channel)], image[np.uint64(other * channels + channel)]
        product *= factors[np.uint64(abs(np.int64(own) - np.int64(others)))]
    return product


@kernel
def byte_contrasts(
    image: U8, channels: int, steps: I64, factors: F64, scales: F64, least: float, weights: F64, start: int, stop: int
) -> None:
    """Each direction's scale times the product over the channels of `factors[difference]`, but at least `least`."""
    last = len(image) // channels - 1
    for direction in range(len(steps)):
        step, scale = steps[direction], scales[direction]
        for site in range(start, stop):
            other = max(0, min(site + step, last))
            # A constant number of channels unrolls.
            if channels == 3:
                product = _product(image, 3, factors, site, other)
            else:
                product = _product(image, channels, factors, site, other)
            weights[np.uint64(site * len(steps) + direction)] = higher(scale * product, least)


@kernel
def squared_differences(image: F64, channels: int, steps: I64, squares: F64, start: int, stop: int) -> None:
    last = len(image) // channels - 1
    for site in range(start, stop):
        for direction in range(len(steps)):
            other, total = max(0, min(site + steps[direction], last)), 0.0
            for channel in range(channels):
                difference = image[np.uint64(site * channels + channel)] - image[np.uint64(other * channels + channel)]
                total += difference * difference
            squares[np.uint64(site * len(steps) + direction)] = total
