"""How a model's sites are arranged: which of them count, and which belong to separate members."""

import math
from typing import NamedTuple

import numpy as np

from app.schemas.model import Chain, Grid, ModelSpec
from app.translation.reader import Reader
from solvers.errors import Invalid, WrongShape
from solvers.model.build.costs import BadEntry, finite, indices
from solvers.model.build.unary import MOST_SITES
from solvers.model.model import Array, Members, shape_text, starts_of
from solvers.runtime.jit import I32

_MASK, _LENGTHS = "/model/graph/mask", "/model/graph/lengths"


class Layout(NamedTuple):
    """What is known before `unary` gives the shape of the sites."""

    stacked: bool = False
    lengths: I32 | None = None
    mask: Array | None = None

    def inside(self, shape: tuple[int, ...]) -> Array | None:
        """Checks the sites' shape against the layout. Marks the sites that count, unless all do."""
        if self.stacked and len(shape) < 2:
            detail = (
                f"A stack has an axis of members and then a member's, but the sites are shaped {shape_text(shape)}."
            )
            raise Invalid(detail, "/model/stacked")
        if self.mask is not None and self.mask.shape != shape:
            raise WrongShape(f"The mask is {shape_text(self.mask.shape)}, but the grid is {shape_text(shape)}.", _MASK)
        if self.lengths is None:
            return self.mask
        if self.stacked:
            return _before_padding(self.lengths, shape)
        _check_unpadded(self.lengths, shape)
        return None

    def members(self, shape: tuple[int, ...]) -> Members | None:
        if self.stacked:
            return Members(np.arange(shape[0] + 1, dtype=np.int64) * math.prod(shape[1:]), stacked=True)
        return None if self.lengths is None else Members(starts_of(self.lengths), stacked=False)


_PLAIN = Layout()


def read_layout(spec: ModelSpec, reader: Reader) -> Layout:
    graph, stacked = spec.graph, bool(spec.stacked)
    if isinstance(graph, Grid) and graph.mask is not None:
        return Layout(stacked, mask=reader.once("mask", (graph,), None, lambda: _mask(graph, reader)))
    if isinstance(graph, Chain) and graph.lengths is not None:
        return Layout(stacked, lengths=_lengths(graph, reader))
    return Layout(stacked=True) if stacked else _PLAIN


def _mask(grid: Grid, reader: Reader) -> Array:
    mask = reader.per_site(grid.mask, _MASK)
    reader.reserve(2 * mask.size, "the mask")
    if mask.dtype.kind == "f" and not np.isfinite(mask).all():
        finite(mask, _MASK)
    return np.asarray(np.not_equal(mask, 0, order="C"))


def _lengths(chain: Chain, reader: Reader) -> I32:
    lengths = reader.array(chain.lengths, _LENGTHS)
    if lengths.ndim != 1 or not len(lengths) or lengths.dtype.kind == "b":
        raise Invalid(f"Give one length per sequence, not {shape_text(lengths.shape)}.", _LENGTHS)
    try:
        return indices(lengths, MOST_SITES + 1, "site", _LENGTHS)
    except BadEntry as bad:
        detail = f"Sequence {bad.index} has the length {lengths[bad.index]}, which is no number of sites."
        raise Invalid(detail, _LENGTHS) from None


def _before_padding(lengths: I32, shape: tuple[int, ...]) -> Array | None:
    if len(shape) != 2 or shape[0] != len(lengths):
        detail = f"With {len(lengths)} lengths, the stack must be {len(lengths)} × steps, but is {shape_text(shape)}."
        raise Invalid(detail, _LENGTHS)
    if lengths.max() > shape[1]:
        detail = f"Sequence {lengths.argmax()} has the length {lengths.max()}, but the stack has only {shape[1]} steps."
        raise Invalid(detail, _LENGTHS)
    return None if lengths.min() == shape[1] else np.asarray(np.arange(shape[1]) < lengths[:, None])


def _check_unpadded(lengths: I32, shape: tuple[int, ...]) -> None:
    total = int(lengths.sum(dtype=np.int64))
    if shape != (total,):
        hint = " For padded sequences, set `stacked: true`." if len(shape) > 1 else ""
        raise Invalid(f"The lengths add up to {total}, but the sites are shaped {shape_text(shape)}.{hint}", _LENGTHS)
    if not lengths.all():
        raise Invalid(f"Sequence {lengths.argmin()} is empty. Leave it out.", _LENGTHS)
