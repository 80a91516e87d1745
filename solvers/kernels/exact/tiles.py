"""Cutting a product of two tables into tiles that fit in cache.

The product is out[b, r, c] = Σ_s left[b, r, s] · right[b, s, c]. Each of the four indices runs over the joint labelings
of a group of sites: those in all three tables, in `left` and `out`, in `right` and `out`, and those summed out. The
groups lie mixed in memory, and no table is ever transposed. In place of that, each group is cut into blocks that all
have the same offsets from their first entry. A tile is one block of each group.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from solvers.kernels.exact.rotations import Tree
from solvers.runtime.jit import I64, U64, inline
from solvers.runtime.lanes import span

Axes = Annotated[NDArray[np.int64], types.int64[:, :, ::1]]

BATCH, ROWS, COLUMNS, SUMMED = range(4)
LEFT, RIGHT, OUT = range(3)
# An axis is its stride in each of the three tables, then this.
_COUNT = 3
_MOST_AXES = 72
# The longest block; the side of a tile of a large product; and about how many entries a tile moves. Larger tiles copy
# less for each multiplication, until they outgrow the second-level cache.
LONGEST_BLOCK, SIDE, TILE_ENTRIES = 1024, 128, 8192
# The entries in a cache line.
_LINE = 8


class Tiling(NamedTuple):
    """A block holds a group's first few axes whole, and a range of the labels of the next, its split axis."""

    axes: Axes  # group × axis × 4, fastest first. Each group ends in an axis with one label
    lengths: I64  # by group: how many axes it has before that one
    sizes: I64  # by group: its joint labelings
    splits: I64  # by group: its split axis
    ranges: I64  # by group: how many labels of the split axis a block has
    units: I64  # by group: the joint labelings of the axes before the split one
    blocks: I64  # by group: how many there are
    offsets: U64  # group × table × LONGEST_BLOCK, flat


def empty_tiling() -> Tiling:
    by_group = np.empty((6, 4), np.int64)
    axes, offsets = np.empty((4, _MOST_AXES, 4), np.int64), np.empty(12 * LONGEST_BLOCK, np.uint64)
    return Tiling(axes, by_group[0], by_group[1], by_group[2], by_group[3], by_group[4], by_group[5], offsets)


@inline
def offsets_of(tiling: Tiling, group: int, table: int, length: int) -> U64:
    offsets: U64 = span(tiling.offsets, (3 * group + table) * LONGEST_BLOCK, length)
    return offsets


@inline
def _set_axis(tiling: Tiling, group: int, count: int, in_left: int, in_right: int, in_out: int) -> None:
    axis = tiling.lengths[group]
    tiling.axes[group, axis, LEFT], tiling.axes[group, axis, RIGHT] = in_left, in_right
    tiling.axes[group, axis, OUT], tiling.axes[group, axis, _COUNT] = in_out, count


@inline
def _group_axes(tree: Tree, left: int, right: int, out: int, tiling: Tiling) -> None:
    """Walks the sorted scopes together. Each site is in two or three, and in a table the lowest varies fastest."""
    for group in range(4):
        tiling.lengths[group], tiling.sizes[group] = 0, 1
    i = j = k = 0
    left_stride = right_stride = out_stride = 1
    while True:
        site = min(tree.scopes[left, i], tree.scopes[right, j])
        if site == len(tree.counts) - 1:
            break
        in_left, in_right = tree.scopes[left, i] == site, tree.scopes[right, j] == site
        in_out, count = tree.scopes[out, k] == site, int(tree.counts[site])
        group = SUMMED if not in_out else COLUMNS if not in_left else BATCH if in_right else ROWS
        _set_axis(tiling, group, count, left_stride * in_left, right_stride * in_right, out_stride * in_out)
        tiling.lengths[group] += count > 1
        tiling.sizes[group] *= count
        left_stride *= count if in_left else 1
        right_stride *= count if in_right else 1
        out_stride *= count if in_out else 1
        i, j, k = i + in_left, j + in_right, k + in_out
    for group in range(4):
        _set_axis(tiling, group, 1, 0, 0, 0)


@inline
def _cut(tiling: Tiling, group: int, longest: int) -> None:
    """Chooses blocks of at most `longest` entries, and lists their offsets."""
    for table in range(3):
        offsets_of(tiling, group, table, 1)[0] = 0
    unit = 1
    for axis in range(tiling.lengths[group] + 1):
        count = taken = tiling.axes[group, axis, _COUNT]
        if unit * count > longest:
            pieces = -(-count // (longest // unit))
            taken = -(-count // pieces)
        for table in range(3):
            offsets = offsets_of(tiling, group, table, unit * taken)
            for entry in range(unit, unit * taken):
                offsets[entry] = offsets[np.uint64(entry - unit)] + np.uint64(tiling.axes[group, axis, table])
        tiling.splits[group], tiling.ranges[group], tiling.units[group] = axis, taken, unit
        if taken < count:
            tiling.blocks[group] = pieces * (tiling.sizes[group] // (unit * count))
            return
        unit *= count
    tiling.blocks[group] = 1


@inline
def lay_out(tree: Tree, left: int, right: int, out: int, tiling: Tiling) -> None:
    """Tiles the product of two nodes' tables, of which `left` is the larger."""
    _group_axes(tree, left, right, out, tiling)
    # Where batch sites share cache lines, a tile spans them, so that each line is fetched once.
    shortest = min(tiling.axes[BATCH, 0, LEFT], tiling.axes[BATCH, 0, OUT])
    least_batch = _LINE if 0 < shortest < _LINE else 1
    side = SIDE if least_batch == 1 else SIDE // 2
    columns, summed = min(tiling.sizes[COLUMNS], side), min(tiling.sizes[SUMMED], side)
    rows = min(tiling.sizes[ROWS], LONGEST_BLOCK, max(side, TILE_ENTRIES // (least_batch * (columns + summed))))
    batch = min(LONGEST_BLOCK, max(least_batch, TILE_ENTRIES // (rows * (columns + summed))))
    for group, longest in enumerate((batch, rows, columns, summed)):
        _cut(tiling, group, longest)


@inline
def locate(tiling: Tiling, group: int, block: int) -> tuple[int, int, int, int]:
    """A block's length, and where it starts in `left`, `right` and `out`."""
    split, taken = tiling.splits[group], tiling.ranges[group]
    length, left, right, out = tiling.units[group] * taken, 0, 0, 0
    for axis in range(split, tiling.lengths[group]):
        count = tiling.axes[group, axis, _COUNT]
        step = taken if axis == split else 1
        block, piece = divmod(block, -(-count // step))
        if axis == split:
            length = tiling.units[group] * min(taken, count - piece * taken)
        left += piece * step * tiling.axes[group, axis, LEFT]
        right += piece * step * tiling.axes[group, axis, RIGHT]
        out += piece * step * tiling.axes[group, axis, OUT]
    return length, left, right, out
