"""Finding the labels in a mask or a colour annotation, even if a brush, resizing or JPEG has blended them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from solvers.model.model import Array
from solvers.runtime.jit import I32

UNKNOWN = -1
# Up to this many distinct values are all labels. Blending makes more.
_FEW_VALUES = 16
# A value is thin if less than this share of its pixels have only itself around them.
_SOLID_SHARE = 0.25
# In a blended mask, a label covers at least this share of the pixels. Less would take JPEG's blocks for labels.
_LEAST_SHARE = 1e-4
# 8-bit values this close in every channel are one label's. JPEG errs by less, and people pick colours further apart.
_SAME_COLOUR = 24


class Mask(NamedTuple):
    labeling: I32  # with UNKNOWN
    colours: Array  # labels × channels: each label's pixel


def distinct(pixels: Array) -> Mask:
    """Each distinct pixel as a label, for an array with a last axis of channels. Several channels must have 8 bits."""
    channels = pixels.shape[-1]
    codes = pixels[..., 0]
    if channels > 1:
        codes = np.pad(pixels, [(0, 0)] * (pixels.ndim - 1) + [(0, 4 - channels)])
        codes = np.ascontiguousarray(codes).view(">u4")[..., 0].astype(np.uint32)
    found = np.unique(codes)
    colours = found[:, None] if channels == 1 else found.astype(">u4").view(np.uint8).reshape(-1, 4)[:, :channels]
    return Mask(np.searchsorted(found, codes).astype(np.int32), colours)


def without(mask: Mask, dropped: Array) -> Mask:
    """The labels that `dropped` flags become UNKNOWN."""
    numbers = np.where(dropped, UNKNOWN, np.cumsum(~dropped) - 1)
    return Mask(np.append(numbers, UNKNOWN).astype(np.int32)[mask.labeling], mask.colours[~dropped])


def is_blended(mask: Mask) -> bool:
    """Whether the values of an 8-bit mask are mostly steps on the way from one label to another.

    A mask with many true labels has solid regions, or tiny ones that stand out from all around them.
    """
    if len(mask.colours) <= _FEW_VALUES:
        return False
    brightness = mask.colours.mean(axis=1, dtype=np.float32)[mask.labeling]
    jumps = np.concatenate([np.abs(np.diff(brightness, axis=axis)).ravel() for axis in range(brightness.ndim)])
    if np.count_nonzero(jumps > 2) < np.count_nonzero(jumps) / 4 and np.ptp(brightness) > 128:
        return True
    thin = _thin_labels(mask)
    darkest, brightest = ndimage.minimum_filter(brightness, 3), ndimage.maximum_filter(brightness, 3)
    between = (darkest < brightness) & (brightness < brightest)
    return bool(thin.mean() > 0.5 and between[thin[mask.labeling]].mean() > 0.5)


def _thin_labels(mask: Mask) -> Array:
    labeling, labels = mask.labeling, len(mask.colours)
    solid = ndimage.minimum_filter(labeling, 3) == ndimage.maximum_filter(labeling, 3)
    return np.bincount(labeling[solid], minlength=labels) < _SOLID_SHARE * np.bincount(labeling.ravel())


def unblended(mask: Mask) -> Mask:
    """Keeps the values that fill solid regions. Those close to one of them join it, and the rest become UNKNOWN."""
    counts, colours = np.bincount(mask.labeling.ravel()), mask.colours.astype(np.int16)
    candidates = np.flatnonzero(~_thin_labels(mask) & (counts >= _LEAST_SHARE * mask.labeling.size))
    numbers, kept = np.full(len(colours), UNKNOWN, np.int32), list[int]()
    for candidate in candidates[np.argsort(-counts[candidates], kind="stable")]:
        if numbers[candidate] == UNKNOWN:
            close = np.abs(colours - colours[candidate]).max(axis=1) <= _SAME_COLOUR
            numbers[close & (numbers == UNKNOWN)] = len(kept)
            kept.append(candidate)
    return Mask(numbers[mask.labeling], mask.colours[kept])
