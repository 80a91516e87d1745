"""The photo, and the dense kernels that suit it."""

import argparse
import math
from typing import Any, NamedTuple

import numpy as np

from app.cli.exits import Failure
from app.cli.refine.files import MOST_CHANNELS, Raster
from solvers.model.model import Array, shape_text

# The defaults gave the best overlap on photographs whose true masks were warped, grown, shrunk or made blocky, and
# they lie in a broad optimum. A larger weight or reach mends larger errors, but
# also overrules what was right.
_APPEARANCE_WEIGHT, _SMOOTHNESS_WEIGHT = 8.0, 4.0
# Shares of the photo's size. In a small photo the reach is at least a number of sites, as errors are a few sites wide.
_APPEARANCE_REACH, _SMOOTHNESS_REACH = 0.06, 0.006
_LEAST_REACH = 12
# A share of the range of the values along the rough borders, so that it suits any bit depth and any scanner.
_LIKENESS = 0.04
# A site lies along a border if the label changes within this many steps of it.
_BORDER_STEPS = 3


class Photo(NamedTuple):
    raster: Raster
    image: Array  # the sites' axes, then one of channels
    spacing: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[:-1]


def photo_of(raster: Raster) -> Photo:
    image = _with_channels_last(raster)
    if image.ndim not in (3, 4):
        raise Failure(f"{raster.path} is {shape_text(raster.values.shape)}, which is no picture or volume.")
    if raster.is_picture and image.shape[-1] in (2, 4):
        image = image[..., :-1]  # alpha
    if (image == image[..., :1]).all():
        image = image[..., :1]  # grey that was saved as colour
    if image.dtype.kind == "f" and not (known := np.isfinite(image)).all():
        # Scanners' tools mark what lies outside the body so.
        image = np.where(known, image, image[known].min() if known.any() else 0)
    axes = image.ndim - 1
    zooms = raster.nifti.header.get_zooms()[:axes] if raster.nifti is not None else (1,) * axes
    return Photo(raster, image, tuple(float(zoom) if 0 < zoom < math.inf else 1.0 for zoom in zooms))


def _with_channels_last(raster: Raster) -> Array:
    values = raster.values
    if raster.palette is not None:
        return np.asarray(raster.palette.take(values, axis=0, mode="clip"))
    if raster.is_picture or raster.nifti is not None:
        has_channels = raster.has_channels or (raster.nifti is not None and values.ndim > 3)
        return values if has_channels else values[..., None]
    while values.ndim > 2 and len(values) == 1:
        values = values[0]  # a batch of one, or a single channel
    if values.ndim > 2 and values.shape[-1] > MOST_CHANNELS >= len(values):
        return np.moveaxis(values, 0, -1)
    return values if values.ndim > 3 or (values.ndim == 3 and values.shape[-1] <= MOST_CHANNELS) else values[..., None]


def kernels_for(photo: Photo, labeling: Array, options: argparse.Namespace) -> list[dict[str, Any]]:
    """The model's `dense`, with the photo as the part `photo`. `labeling` is the rough one."""
    extents = [size * length for size, length in zip(photo.shape, photo.spacing, strict=True) if size > 1] or [1.0]
    size = math.prod(extents) ** (1 / len(extents))
    appearance = {
        "weight": options.strength * _APPEARANCE_WEIGHT,
        "sigma_space": options.sigma_space or max(size * _APPEARANCE_REACH, _LEAST_REACH * min(photo.spacing)),
        "image": {"part": "photo"},
        "sigma_image": options.sigma_image or [_LIKENESS * spread for spread in _spreads(photo, labeling)],
    }
    return [appearance, {"weight": options.strength * _SMOOTHNESS_WEIGHT, "sigma_space": size * _SMOOTHNESS_REACH}]


def _spreads(photo: Photo, labeling: Array) -> list[float]:
    """Each channel's range along the labeling's borders. A colour picture's channels share one."""
    near = np.zeros(labeling.shape, bool)
    for axis in range(labeling.ndim):
        labels, flags = np.moveaxis(labeling, axis, 0), np.moveaxis(near, axis, 0)
        differs = labels[_BORDER_STEPS:] != labels[:-_BORDER_STEPS]
        flags[_BORDER_STEPS:] |= differs
        flags[:-_BORDER_STEPS] |= differs
    channels = photo.image.shape[-1]
    values = (photo.image[near] if near.any() else photo.image.reshape(-1, channels)).astype(np.float64)
    is_colour = photo.raster.nifti is None and channels == 3
    low, high = np.percentile(values, [1, 99], axis=None if is_colour else 0)
    whole = photo.image.reshape(-1, channels)
    spreads = np.broadcast_to(high - low, channels).tolist()
    # Where the photo is flat along the borders, its whole range stands in, and any sigma will do if that is 0 too.
    return [spread or float(own.max()) - float(own.min()) or 1.0 for spread, own in zip(spreads, whole.T, strict=True)]
