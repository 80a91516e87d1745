"""Minimising a smooth function by limited-memory BFGS (Nocedal 1980).

SciPy's L-BFGS-B is not used because, with a tagger's 300,000 parameters, its own arithmetic takes twice as
long as the function that it minimises. Here the history is kept in float32, which only makes a direction a little less
good. Points and values stay in float64.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from solvers.kernels.learning.vectors import add_and_dot
from solvers.model.model import Array
from solvers.runtime.lanes import LANES

# From a point to the value and the gradient there. The value may be infinite.
Differentiable = Callable[[Array], tuple[float, Array]]

# Steps remembered. More save iterations, and each costs two passes over the parameters in every iteration.
_MEMORY = 6
BYTES_PER_PARAMETER = 8 * _MEMORY + 80
# It has converged when `_PATIENCE` iterations gain less than `_TOLERANCE` of the value, and of all that was gained.
# What is then left to gain is of the same order, and far below what changes a prediction.
_PATIENCE, _TOLERANCE = 5, 1e-5
# Or when they gain less than this for each parameter. In nats, that moves each by a thousandth of its standard error.
_GAIN_PER_PARAMETER = 1e-6
# A step that promises less is lost in rounding.
_NEGLIGIBLE_GAIN = 1e-8
# A step must gain this share of what the slope promises, and flatten the slope to that share: the Wolfe conditions.
_SUFFICIENT_GAIN, _FLATTENING = 1e-4, 0.9
_MOST_TRIALS = 25


class Point(NamedTuple):
    position: Array
    value: float
    gradient: Array


class _Step(NamedTuple):
    """In the units of `scales`."""

    move: Array
    turn: Array  # the change of the gradient
    curvature: float  # move · turn


def descend(function: Differentiable, point: Point, scales: Array) -> Iterator[Point]:
    """Yields ever lower points until it has converged.

    `scales` says how far each coordinate is expected to move, as one over the root of its second derivative. A
    coordinate whose scale is 0 stays where it is.
    """
    history: deque[_Step] = deque(maxlen=_MEMORY)
    values, slopes = [point.value], _in_lanes(point.gradient, scales)
    moving = np.count_nonzero(scales)
    while True:
        direction = _direction(slopes, history)
        slope = _dot(direction, slopes)
        if not -math.inf < slope < -_NEGLIGIBLE_GAIN / 100:
            return
        # Without a history nothing is known of the length, and a value cannot fall by more than itself.
        length = 1.0 if history else min(1.0, abs(point.value) / -slope)
        length, reached = _search_line(function, point, direction[: len(scales)] * scales, slope, length)
        if reached is None:
            return
        yield (point := reached)

        before, slopes = slopes, _in_lanes(point.gradient, scales)
        move, turn = np.multiply(direction, length, out=direction), np.subtract(slopes, before, out=before)
        if (curvature := _dot(move, turn)) > 0:
            history.append(_Step(move, turn, curvature))
        values.append(point.value)
        enough = _TOLERANCE * min(abs(point.value), values[0] - point.value) + _GAIN_PER_PARAMETER * moving
        if len(values) > _PATIENCE and values[-1 - _PATIENCE] - point.value < enough:
            return


def _in_lanes(gradient: Array, scales: Array) -> Array:
    padded = np.zeros(-(-len(scales) // LANES) * LANES, np.float32)
    np.multiply(gradient, scales, out=padded[: len(scales)], casting="same_kind")
    return padded


def _dot(first: Array, second: Array) -> float:
    return add_and_dot(first, 0.0, first, second)


def _direction(slopes: Array, history: deque[_Step]) -> Array:
    """The two-loop recursion. Each pass makes one update, and takes the product that the next one needs."""
    direction = -slopes
    if not history:
        return direction
    shares, factor, source = [], 0.0, direction
    for step in reversed(history):
        shares.append(add_and_dot(direction, factor, source, step.move) / step.curvature)
        factor, source = -shares[-1], step.turn
    add_and_dot(direction, factor, source, source)
    direction *= history[-1].curvature / _dot(history[-1].turn, history[-1].turn)
    factor = 0.0
    for step, share in zip(history, reversed(shares), strict=True):
        product = add_and_dot(direction, factor, source, step.turn)
        factor, source = share - product / step.curvature, step.move
    add_and_dot(direction, factor, source, source)
    return direction


def _search_line(
    function: Differentiable, point: Point, direction: Array, slope: float, length: float
) -> tuple[float, Point | None]:
    """A length that meets both Wolfe conditions, or failing that the first, and the point there."""
    too_short, too_long, reached = 0.0, math.inf, None
    for _ in range(_MOST_TRIALS):
        position = direction * length
        position += point.position
        trial = Point(position, *function(position))
        if not trial.value < point.value + _SUFFICIENT_GAIN * length * slope:
            if reached is not None or -slope * length < _NEGLIGIBLE_GAIN:
                break
            too_long = length
            # The lowest point of the parabola through what is known, kept between a hundredth and a half.
            bend = trial.value - point.value - slope * length
            length *= min(0.5, max(0.01, -slope * length / (2 * bend))) if bend < math.inf else 0.1
            continue
        too_short, reached = length, trial
        # NumPy's `dot` would start BLAS's threads, whose sums depend on their number.
        if too_long < math.inf or np.einsum("i,i", trial.gradient, direction) >= _FLATTENING * slope:
            break
        length *= 4
    return too_short, reached
