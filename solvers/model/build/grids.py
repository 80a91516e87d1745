"""A grid as a request describes it: its neighbourhood, and the weights of its edges."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve, WrongShape
from solvers.model.build.costs import finite
from solvers.model.build.graphs import Offset, Topology, ends_of, plain_grid
from solvers.model.build.grid_weights import contrast_weights
from solvers.model.model import Array, shape_text
from solvers.runtime.jit import F64

_SMALLEST_NORMAL = float(np.finfo(np.float64).smallest_normal)


class ImageContrast(NamedTuple):
    image: Array
    sigma: float


def grid(
    shape: tuple[int, ...],
    reserve: Reserve,
    connectivity: int | None = None,
    weights: list[Array] | None = None,
    mask: Array | None = None,
    spacing: list[float] | None = None,
    contrast: ImageContrast | None = None,
    stacked: bool = False,
) -> Topology:
    """If `stacked`, the first axis of `shape` and of every array lists separate grids."""
    check_axes(shape, stacked, spacing)
    axes = len(shape) - stacked
    offsets = _forward_offsets(axes, connectivity)
    if weights is not None and (len(offsets) != axes or len(weights) != axes):
        detail = f"Give one array for each of the {axes} axes, with {2 * axes} neighbours. Otherwise use an edge list."
        raise Invalid(detail, "/model/graph/weights")
    lengths = np.linalg.norm(np.multiply(offsets, spacing or 1.0), axis=1)
    if stacked:
        offsets = tuple((0, *offset) for offset in offsets)
    if weights is None and contrast is None:
        return plain_grid(shape, offsets, mask, 1 / lengths)

    # Given weights are checked in float64, one axis at a time.
    reserve((8 * len(offsets) + (12 if weights else 0)) * math.prod(shape), "the edge weights")
    if contrast:
        image = _checked_image(contrast.image, shape, mask, stacked, reserve)
        strengths = contrast_weights(image, offsets, lengths, contrast.sigma)
    else:
        strengths = np.zeros((*shape, len(offsets)))
    for direction, given in enumerate(weights or ()):
        first, second = ends_of(offsets[direction])
        target = strengths[..., direction][first]
        present = None if mask is None else mask[first] & mask[second]
        factor = _axis_weights(given, target.shape, present, f"/model/graph/weights/{direction}")
        if contrast:
            target *= factor
        else:
            np.divide(factor, lengths[direction], out=target)
        # An edge of weight 0 is absent even where its table forbids, so only a given 0 may become one.
        lost = (target == 0) & (factor != 0)
        target[lost] = np.copysign(_SMALLEST_NORMAL, factor[lost])
    return plain_grid(shape, offsets, mask, strengths)


def check_axes(shape: tuple[int, ...], stacked: bool, spacing: list[float] | None) -> None:
    axes = len(shape) - stacked
    if axes not in (2, 3):
        raise _wrong_axes(shape, stacked)
    if spacing is not None and len(spacing) != axes:
        raise Invalid(f"Give one spacing for each of the {axes} axes.", "/model/graph/spacing")


def _wrong_axes(shape: tuple[int, ...], stacked: bool) -> Invalid:
    detail = f"A grid has 2 or 3 axes, taken from unary, but the sites are shaped {shape_text(shape)}"
    detail += ", of which the first axis is the stack." if stacked else "."
    if len(shape) - stacked < 2:
        detail += " If the table has one value per site, such as a sigmoid's, set `binary: true` in `unary`."
    elif not stacked:
        detail += " If the first axis lists separate volumes, set `stacked: true`."
    return Invalid(detail, "/model/graph")


def _forward_offsets(axes: int, connectivity: int | None) -> tuple[Offset, ...]:
    """One of each pair of opposite directions: the axes in order, then the diagonals."""
    faces, everything = 2 * axes, 3**axes - 1
    if connectivity not in (None, faces, everything):
        detail = f"A grid with {axes} axes has {faces} or {everything} neighbours, not {connectivity}."
        raise Invalid(detail, "/model/graph/connectivity")
    straight = [tuple(int(axis == along) for axis in range(axes)) for along in range(axes)]
    forward = [offset for offset in itertools.product((-1, 0, 1), repeat=axes) if offset > (0,) * axes]
    diagonal = [offset for offset in forward if offset not in straight]
    return tuple(straight + diagonal if connectivity == everything else straight)


def _axis_weights(given: Array, shape: tuple[int, ...], present: Array | None, pointer: str) -> F64:
    """The weights of edges that are not `present` are not read."""
    if given.shape != shape and (given.size or math.prod(shape)):
        raise Invalid(f"These weights must be {shape_text(shape)}, not {shape_text(given.shape)}.", pointer)
    given = given.reshape(shape)
    return finite(given if present is None else np.where(present, given, 0), pointer)


def _checked_image(image: Array, shape: tuple[int, ...], mask: Array | None, stacked: bool, reserve: Reserve) -> Array:
    """With its channels last, as bytes or float64. What the mask leaves out is not read."""
    pointer, before_grid = "/model/graph/contrast/image", int(stacked)
    if image.shape == shape:
        image = image[..., None]
    elif image.shape[:-1] != shape:
        if image.shape[:before_grid] + image.shape[before_grid + 1 :] != shape:
            detail = f"The image is {shape_text(image.shape)}, but the grid is {shape_text(shape)}, plus any channels."
            raise WrongShape(detail, pointer)
        image = np.moveaxis(image, before_grid, -1)
    if image.dtype == np.uint8:
        reserve(0 if image.flags.c_contiguous else image.size, "the image")
        return image
    reserve(8 * image.size, "the image")
    image = image.astype(np.float64, order="C", copy=mask is not None)
    if mask is not None:
        image[~mask] = 0
    return finite(image, pointer)
