"""From the file ROUGH to unary costs of the photo's size, and back from labels to the file's own values."""

import argparse
import colorsys
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from app.cli.exits import Failure
from app.cli.refine.files import Raster
from app.cli.refine.masks import UNKNOWN, Mask, distinct, is_blended, unblended, without
from app.cli.refine.photos import Photo
from solvers.errors import Reserve
from solvers.model.model import Array, shape_text

# A probability that was rounded to 0 would forbid its label for good.
_LEAST_PROBABILITY = 1e-5
# Resizing and float16 let a probability stray this far outside 0 to 1.
_ROUNDING = 1e-3
# The least share of a blended picture's pixels that must have a label's colour, and of a grey one's for it to have
# more labels than foreground and background.
_LABELLED_SHARE, _GREY_LABELLED_SHARE = 0.7, 0.95
# Two proportions are the same within this share, beside the rounding of the smaller array's sides.
_PROPORTION_TOLERANCE = 0.02


class Rough(NamedTuple):
    key: str  # of `unary`: "labeling", "probs" or "logits"
    array: Array  # shaped like the sites; probs and logits have a last axis of labels
    colours: Array  # labels × channels: what the output holds for each label
    palette: Array | None = None  # of the output, if it is a picture
    reading: str = ""  # how the file was understood, to tell the user

    @property
    def labeling(self) -> Array:
        return self.array if self.key == "labeling" else self.array.argmax(axis=-1)

    def model(self, confidence: float) -> dict[str, Any]:
        """The keys of the model that it gives, with its array as the part `rough`."""
        more = {"confidence": confidence} if self.key == "labeling" else {}
        return {"labels": len(self.colours), "unary": {self.key: {"part": "rough"}, **more}}


def rough_of(raster: Raster, photo: Photo, options: argparse.Namespace, reserve: Reserve) -> Rough:
    if raster.nifti is not None and photo.raster.nifti is not None:
        _check_alignment(raster, photo)
    values = _with_channels_last(raster, photo, options)
    channels, is_whole = values.shape[-1], values.dtype.kind != "f" or bool((values == np.rint(values)).all())
    is_whole = is_whole and bool(np.isfinite(values).all())
    has_colours = raster.has_channels or (channels in (3, 4) and values.dtype == np.uint8 and values.max() > 1)
    if options.kind in ("probs", "logits") or not (is_whole and (channels == 1 or has_colours)):
        if options.kind == "labels":
            raise Failure(f"{raster.path} holds no labels: those are whole numbers, one for each site, or colours.")
        rough = _from_scores(raster, values, options)
    else:
        rough = _from_mask(raster, values, options)
    # Scores are copied a few times on their way into the request.
    labels = 1 if rough.key == "labeling" else len(rough.colours)
    reserve(16 * labels * math.prod(photo.shape), f"{raster.path.name} at the photo's size")
    return _resized(rough, photo.shape)


def _check_alignment(raster: Raster, photo: Photo) -> None:
    same_grid = np.allclose(raster.nifti.affine, photo.raster.nifti.affine, rtol=1e-3, atol=0.01 * min(photo.spacing))
    # A file that was saved without an affine says nothing of where it lies.
    is_placed = not np.array_equal(raster.nifti.affine, np.eye(4)) and (
        raster.nifti.header["sform_code"] or raster.nifti.header["qform_code"]
    )
    if is_placed and not same_grid:
        raise Failure(
            f"{raster.path} and {photo.raster.path} differ in orientation, spacing or origin. "
            "Resample one onto the other's grid first."
        )


def _with_channels_last(raster: Raster, photo: Photo, options: argparse.Namespace) -> Array:
    """The values with the photo's axes, perhaps at another size, and then one axis of channels or labels."""
    values, axes = raster.values, len(photo.shape)
    if raster.is_picture and options.label_axis is None and (raster.has_channels or values.ndim == axes):
        layouts = [values if raster.has_channels else values[..., None]]
    elif options.label_axis is not None:
        if not -values.ndim <= options.label_axis < values.ndim:
            raise Failure(f"--label-axis is {options.label_axis}, but {raster.path} has {values.ndim} axes.")
        layouts = [_without_batch(np.moveaxis(values, options.label_axis, -1), axes + 1)]
    else:
        values = _without_batch(values, axes + 1)
        layouts = [values[..., None]] if values.ndim <= axes else [values, np.moveaxis(values, 0, -1)]
    layouts = [layout for layout in layouts if layout.ndim == axes + 1]

    fitting = [layout for layout in layouts if layout.shape[:-1] == photo.shape]
    fitting = fitting or [layout for layout in layouts if _in_proportion(layout.shape[:-1], photo.shape)]
    if not fitting and options.stretch and layouts:
        fitting = [min(layouts, key=lambda layout: layout.shape[-1])]
    if len(fitting) == 1:
        return fitting[0]
    sizes = f"{raster.path} is {shape_text(raster.values.shape)} and {photo.raster.path} is {shape_text(photo.shape)}"
    if fitting:
        raise Failure(f"{sizes}, so the labels could be on the first axis or the last. Give --label-axis.")
    if any(layout.shape[:-1] == photo.shape[::-1] for layout in layouts):
        raise Failure(f"{sizes}: one of them is turned. A photo is read upright, as its EXIF orientation says.")
    raise Failure(f"{sizes}." + (" If it was squeezed from the whole photo, give --stretch." if layouts else ""))


def _without_batch(values: Array, most_axes: int) -> Array:
    while values.ndim > most_axes and len(values) == 1:
        values = values[0]
    return values


def _in_proportion(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one factor scales `shape` to `other`, if each side of `shape` was rounded by less than 1."""
    smallest = max(theirs / (own + 1) for own, theirs in zip(shape, other, strict=True))
    largest = min(theirs / max(own - 1, 0.5) for own, theirs in zip(shape, other, strict=True))
    return smallest < largest * (1 + _PROPORTION_TOLERANCE)


def _from_mask(raster: Raster, pixels: Array, options: argparse.Namespace) -> Rough:
    channels = pixels.shape[-1]
    if channels > 1 and pixels.dtype != np.uint8:
        pixels = (pixels >> 8).astype(np.uint8)  # Only a 16-bit picture gets here, and Pillow writes none in colour.
    has_alpha = channels in (2, 4)
    if has_alpha:
        pixels = pixels * (pixels[..., -1:] > 0)  # Editors leave any colour under what is transparent.
    mask, reading = distinct(pixels), ""
    may_blend = raster.is_picture and raster.palette is None and pixels.dtype == np.uint8 and options.kind is None
    if may_blend and is_blended(mask):
        is_grey = not has_alpha and bool((mask.colours == mask.colours[:, :1]).all())
        mask = unblended(mask)
        labels, labelled = len(mask.colours), np.mean(mask.labeling != UNKNOWN)
        if is_grey and (labels < 3 or labelled < _GREY_LABELLED_SHARE):
            return _from_soft_mask(pixels[..., 0], channels, options.confidence, "grey levels")
        if has_alpha and (labels < 2 or np.mean(mask.labeling[pixels[..., -1] > 0] != UNKNOWN) < _LABELLED_SHARE):
            return _from_soft_mask(pixels[..., -1], 1, options.confidence, "opacity")
        if labels < 2 or labelled < _LABELLED_SHARE:
            raise Failure(f"{raster.path} has no few colours to take for labels. Did you swap PHOTO and ROUGH?")
        reading = " with blended edges"
    mask = without(mask, _marks_unknown(mask, raster, options.unknown))
    if not len(mask.colours):
        raise Failure(f"Every pixel of {raster.path} is unknown.")
    count = f"{len(mask.colours)} label" + "s" * (len(mask.colours) > 1)
    return Rough("labeling", mask.labeling, mask.colours, raster.palette, f"a mask of {count}{reading}")


def _marks_unknown(mask: Mask, raster: Raster, unknown: tuple[int, ...] | None) -> Array:
    """For each label. Unless another value is named, -1 does, as in the API."""
    colours, wanted = mask.colours, np.array(unknown or (UNKNOWN,))
    if len(wanted) == 1:
        shown = colours[:, :-1] if colours.shape[1] in (2, 4) else colours
        return np.asarray((shown == wanted).all(axis=1))
    if raster.palette is not None:
        colours = raster.palette.take(colours[:, 0], axis=0, mode="clip")
    has_alpha = colours.shape[1] in (2, 4)
    if len(wanted) == 4 and wanted[3] == 0:
        return np.asarray((colours[:, -1] == 0) & has_alpha)
    return np.asarray((colours[:, : colours.shape[1] - has_alpha] == wanted[:3]).all(axis=1))


def _from_soft_mask(levels: Array, channels: int, confidence: float, source: str) -> Rough:
    """Black and white are as certain as a hard mask's labels, so that soft edges alone change little."""
    foreground = (1 - confidence) + (2 * confidence - 1) * (levels / np.float32(255))
    colours = np.array([[0] * channels, [255] * channels], np.uint8)
    return Rough(
        "probs", np.stack([1 - foreground, foreground], axis=-1), colours, None, f"a soft mask in its {source}"
    )


def _from_scores(raster: Raster, scores: Array, options: argparse.Namespace) -> Rough:
    if options.unknown is not None:
        raise Failure(f"--unknown is for masks, but {raster.path} holds probabilities or logits.")
    if raster.has_channels and (scores == scores[..., :1]).all():
        scores = scores[..., :1]
    is_whole, scores = scores.dtype.kind != "f", scores.astype(np.float32)
    if np.isnan(scores).any():
        raise Failure(f"{raster.path} holds NaN, first at {np.argwhere(np.isnan(raster.values))[0].tolist()}.")
    low, high = float(scores.min()), float(scores.max())
    if is_whole and options.kind != "logits" and low >= 0 and high > 1:
        scores, high = scores / (255 if high <= 255 else max(high, 65535)), 1.0
    are_probs = low >= -_ROUNDING and high <= 1 + _ROUNDING
    if options.kind == "probs" and not are_probs:
        raise Failure(f"{raster.path} runs from {low:g} to {high:g}, so it holds no probabilities.")
    key = options.kind or ("probs" if are_probs else "logits")
    if scores.shape[-1] == 1:
        scores = np.concatenate([1 - scores if key == "probs" else np.zeros_like(scores), scores], axis=-1)

    labels = scores.shape[-1]
    colours, palette = np.arange(labels, dtype=np.min_scalar_type(labels - 1))[:, None], _palette(labels)
    if key == "logits":
        return Rough(key, scores.clip(-1e30, 1e30), colours, palette, f"logits of {labels} labels")
    if ((scores == 0) | (scores == 1)).all():
        labeling = np.where(scores.any(axis=-1), scores.argmax(axis=-1), UNKNOWN)
        return Rough("labeling", labeling.astype(np.int32), colours, palette, f"a one-hot mask of {labels} labels")
    return Rough(key, scores.clip(_LEAST_PROBABILITY, 1), colours, palette, f"probabilities of {labels} labels")


def _palette(labels: int) -> Array | None:
    """Black and white for two labels. More get hues that turn by the golden ratio, which keeps them apart."""
    if labels > 256:
        return None
    hues = (colorsys.hsv_to_rgb(0.618034 * turn % 1, 0.75, 1 - 0.2 * (turn % 3)) for turn in itertools.count())
    others = [(1.0, 1.0, 1.0)] if labels == 2 else itertools.islice(hues, labels - 1)
    return np.array([[round(255 * level) for level in (*colour, 1)] for colour in [(0, 0, 0), *others]], np.uint8)


def _resized(rough: Rough, shape: tuple[int, ...]) -> Rough:
    own = rough.array.shape[: len(shape)]
    if own == shape:
        return rough
    factors = np.divide(shape, own)

    def zoomed(plane: Array, order: int) -> Array:
        return np.asarray(ndimage.zoom(plane, factors, order=order, mode="nearest", grid_mode=True))

    if rough.key == "labeling":
        array = zoomed(rough.array, 0)
    else:
        array = np.stack([zoomed(plane, 1) for plane in np.moveaxis(rough.array, -1, 0)], axis=-1)
    return rough._replace(array=array, reading=f"{rough.reading}, resized from {shape_text(own)}")
