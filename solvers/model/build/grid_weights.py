"""The weights of a grid's edges, from the contrast of an image."""

import math
from functools import partial

import numpy as np

from solvers.kernels.model.contrast import byte_contrasts, squared_differences
from solvers.model.model import Array
from solvers.runtime.jit import F64
from solvers.runtime.parallel import in_chunks

# An edge of weight 0 is absent even where its table forbids, so no weight underflows that far. This one also stays a
# normal number through a few more products: arithmetic on subnormal ones is many times slower.
LEAST_WEIGHT = 1e-280
# Edges in a chunk: few enough that NumPy's passes over it stay in cache, and enough to hide the cost of calling it.
_CHUNK_EDGES = 65536


def contrast_weights(image: Array, offsets: tuple[tuple[int, ...], ...], lengths: Array, sigma: float) -> F64:
    """exp(-|difference|² / 2 sigma²) / length for each edge, shaped like the grid with a last axis of directions.

    `image` is finite, and shaped like the grid with a last axis of channels. `offsets` are the forward directions and
    `lengths` their lengths. An edge that would leave the grid has weight 0.
    """
    *shape, channels = image.shape
    sites, directions = math.prod(shape), len(offsets)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    steps = np.array(offsets, np.int64) @ strides
    weights, inverse_lengths = np.empty(sites * directions), 1 / np.asarray(lengths, np.float64)
    if image.dtype == np.uint8:
        # The exponential of a sum over the channels is a product, and a channel has only 256 differences.
        factors = _falloff(np.square(np.arange(256.0)), sigma)
        pixels = np.ascontiguousarray(image).reshape(-1)
        fill = partial(byte_contrasts, pixels, channels, steps, factors, inverse_lengths, LEAST_WEIGHT, weights)
        in_chunks(fill, sites, 1 + _CHUNK_EDGES // directions)
    else:
        values = np.ascontiguousarray(image, np.float64).reshape(-1)

        def fill_floats(start: int, stop: int) -> None:
            squared_differences(values, channels, steps, weights, start, stop)
            chunk = _falloff(weights[start * directions : stop * directions], sigma)
            chunk *= np.tile(inverse_lengths, stop - start)
            np.maximum(chunk, LEAST_WEIGHT, out=chunk)

        in_chunks(fill_floats, sites, 1 + _CHUNK_EDGES // directions)
    weights = weights.reshape(*shape, directions)
    for direction, offset in enumerate(offsets):
        for axis in np.flatnonzero(offset):
            np.moveaxis(weights[..., direction], axis, 0)[-1 if offset[axis] > 0 else 0] = 0
    return weights


def _falloff(squares: F64, sigma: float) -> F64:
    """exp(-squares / 2 sigma²) in place, but no less than `LEAST_WEIGHT`."""
    with np.errstate(over="ignore"):
        squares *= max(-0.5 / sigma / sigma, -np.finfo(float).max)
    np.maximum(squares, math.log(LEAST_WEIGHT), out=squares)
    return np.exp(squares, out=squares)
