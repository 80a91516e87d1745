"""Finding the labels in a mask or a colour annotation, even if a brush, resizing or JPEG has blended them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from solvers.model.model import Array
from solvers.runtime.jit import I32

UNKNOWN = -1
# Up to this many distinct values are all labels. Blending makes more.
_FEW_VALUES = 4
# A value is thin if less than this share of its pixels have only itself around them.
_SOLID_SHARE = 0.25
# In a blended mask, a label's colour covers at least this share of the pixels. Less would take specks for labels.
_LEAST_SHARE = 2e-5
# 8-bit values this close in every channel are one label's. JPEG errs by less, and people pick colours further apart.
_SAME_COLOUR = 24
# At least this share of a painted label's pixels have exactly its colour. In a ramp or a photo, fewer do.
_PAINTED_SHARE = 0.06
# Each label takes a pass over all values. No one paints with more.
_MOST_BLENDED_LABELS = 64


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
    # Label numbers lie close together, and the colours that people paint with do not.
    if len(mask.colours) <= _FEW_VALUES or np.ptp(mask.colours, axis=0).max() <= 2 * _SAME_COLOUR:
        return False
    brightness = mask.colours.mean(axis=1, dtype=np.float32)[mask.labeling]
    jumps = np.concatenate([np.abs(np.diff(brightness, axis=axis)).ravel() for axis in range(brightness.ndim)])
    if np.count_nonzero(jumps > 2) < np.count_nonzero(jumps) / 4 and np.ptp(brightness) > 128:
        return True
    thin = _thin_labels(mask)
    if thin.mean() <= 0.5:
        return False
    # Two colours may be equally bright, so each channel is looked at.
    between = np.zeros(mask.labeling.shape, bool)
    for levels in np.unique(mask.colours, axis=1).T:
        channel = levels[mask.labeling]
        between |= (ndimage.minimum_filter(channel, 3) < channel) & (channel < ndimage.maximum_filter(channel, 3))
    return bool(between[thin[mask.labeling]].mean() > 0.5)


def _thin_labels(mask: Mask) -> Array:
    labeling, labels = mask.labeling, len(mask.colours)
    sizes = np.bincount(labeling.ravel(), minlength=labels)
    solid = ndimage.minimum_filter(labeling, 3) == ndimage.maximum_filter(labeling, 3)
    return np.bincount(labeling[solid], minlength=labels) < _SOLID_SHARE * sizes


def unblended(mask: Mask) -> Mask:
    """Gathers the values around the commonest ones, and keeps the groups that fill regions. The rest become UNKNOWN."""
    counts, colours = np.bincount(mask.labeling.ravel()), mask.colours.astype(np.int16)
    groups, centres = np.full(len(colours), UNKNOWN, np.int32), list[int]()
    for candidate in np.argsort(-counts, kind="stable"):
        if len(centres) == _MOST_BLENDED_LABELS or counts[candidate] < max(9, _LEAST_SHARE * mask.labeling.size):
            break
        if groups[candidate] == UNKNOWN:
            close = np.abs(colours - colours[candidate]).max(axis=1) <= _SAME_COLOUR
            groups[close & (groups == UNKNOWN)] = len(centres)
            centres.append(candidate)
    # For the tests below, the values in no group form a last one.
    grouped = Mask(np.where(groups == UNKNOWN, len(centres), groups)[mask.labeling], mask.colours[[*centres, 0]])
    sizes = np.bincount(grouped.labeling.ravel(), minlength=len(centres) + 1)
    is_painted = np.append(counts[centres] >= _PAINTED_SHARE * sizes[:-1], False)
    return without(grouped, _thin_labels(grouped) | ~is_painted)
