"""The product of two tables of a contraction tree, in any ring of `solvers.kernels.exact.node_tables`.

It goes tile by tile (see `solvers.kernels.exact.tiles`). A tile's operands are packed side by side and multiplied as
matrices with the sums held in registers (Goto and van de Geijn 2008). A BLAS library could not do this for minima, and
would need both tables transposed first, which takes longer than most of these products do.
"""

import math
from typing import Any

import numpy as np

from solvers.kernels.convolve import NEGLIGIBLE, soft_min
from solvers.kernels.exact.node_tables import FLOOR, LOGS, MASSES, MINIMA, TOP_BITS, NodeTables
from solvers.kernels.exact.rotations import Rows, Tree
from solvers.kernels.exact.tiles import (
    BATCH,
    COLUMNS,
    LEFT,
    OUT,
    RIGHT,
    ROWS,
    SIDE,
    SUMMED,
    Tiling,
    lay_out,
    locate,
    offsets_of,
)
from solvers.runtime.doubles import DOUBLES, accumulated, load, repeated, store
from solvers.runtime.jit import F64, I64, U64, inline, kernel
from solvers.runtime.lanes import higher, lower, span

# The rows and columns whose sums stay in registers.
_REGISTER_ROWS, _REGISTER_COLUMNS = 2 * DOUBLES, 4
# Room for one operand of a tile, padded to whole registers.
PACKED_ENTRIES = SIDE * (SIDE + 4 * DOUBLES)
# With fewer terms for each batch entry, packing costs more than it saves.
_LEAST_PACKED_TERMS = 48
# The scale must itself be a float64.
_MOST_SCALE_BITS = 1000


@inline
def _floored(mass: float, scale: float) -> float:
    return float(higher(mass * scale, FLOOR if mass > 0 else 0.0))


@inline
def _pack(source: F64, along: U64, across: U64, packed: F64, stride: int) -> None:
    """packed[j * stride + i] = source[along[i] + across[j]], read in the order that follows memory."""
    if len(across) >= DOUBLES and (len(along) < DOUBLES or across[1] < along[1]):
        for i in range(len(along)):
            origin = along[i]
            for j in range(len(across)):
                packed[np.uint64(j * stride + i)] = source[origin + across[j]]
    else:
        for j in range(len(across)):
            origin, row = across[j], span(packed, j * stride, len(along))
            for i in range(len(along)):
                row[i] = source[origin + along[i]]


@inline
def _multiply_packed(
    as_costs: bool, left: F64, right: F64, out: F64, rows: int, columns: int, summed: int, stride: int, width: int
) -> None:
    """out[c * stride + r] from left[s * stride + r] and right[s * width + c]. What padding yields is never read."""
    for row in range(0, rows, _REGISTER_ROWS):
        for column in range(0, columns, _REGISTER_COLUMNS):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = repeated(np.inf if as_costs else 0.0)
            for term in range(summed):
                a, b = load(left, term * stride + row), load(left, term * stride + row + DOUBLES)
                factors = span(right, term * width + column, _REGISTER_COLUMNS)
                f0, f1, f2, f3 = repeated(factors[0]), repeated(factors[1]), repeated(factors[2]), repeated(factors[3])
                a0, b0 = accumulated(as_costs, a0, a, f0), accumulated(as_costs, b0, b, f0)
                a1, b1 = accumulated(as_costs, a1, a, f1), accumulated(as_costs, b1, b, f1)
                a2, b2 = accumulated(as_costs, a2, a, f2), accumulated(as_costs, b2, b, f2)
                a3, b3 = accumulated(as_costs, a3, a, f3), accumulated(as_costs, b3, b, f3)
            place = column * stride + row
            for upper, under in ((a0, b0), (a1, b1), (a2, b2), (a3, b3)):
                store(out, place, upper)
                store(out, place + DOUBLES, under)
                place += stride


@inline
def _deposit(
    ring: int, results: F64, step: int, out: F64, offsets: U64, adjust: float, is_first: bool, peak: float
) -> float:
    """Shifts or scales every `step`-th result by `adjust`, and puts it into `out` or joins it with what is there.

    Returns the new peak.
    """
    if ring == MASSES:
        for index in range(len(offsets)):
            mass = _floored(results[np.uint64(index * step)], adjust)
            if not is_first:
                mass += out[offsets[index]]
            out[offsets[index]], peak = mass, higher(peak, mass)
        return peak
    for index in range(len(offsets)):
        cost = results[np.uint64(index * step)] - adjust
        if not is_first:
            cost = lower(cost, out[offsets[index]]) if ring == MINIMA else soft_min(cost, out[offsets[index]])
        out[offsets[index]], peak = cost, lower(peak, cost)
    return peak


@inline
def _dot(ring: int, left: F64, in_left: U64, right: F64, in_right: U64) -> float:
    if ring == MASSES:
        mass = 0.0
        for term in range(len(in_left)):
            mass += left[in_left[term]] * right[in_right[term]]
        return mass
    low = np.inf
    for term in range(len(in_left)):
        low = lower(low, left[in_left[term]] + right[in_right[term]])
    if ring == MINIMA or len(in_left) == 1 or low == np.inf:
        return low
    mass = 0.0
    for term in range(len(in_left)):
        excess = left[in_left[term]] + right[in_right[term]] - low
        if excess < NEGLIGIBLE:
            mass += math.exp(-excess) if excess > 0 else 1.0
    return low - math.log(mass) if mass > 1 else low


@inline
def _from(values: F64, start: Any) -> F64:
    rest: F64 = span(values, np.int64(start), len(values) - np.int64(start))
    return rest


@inline
def _multiply_tile(
    ring: int,
    tiling: Tiling,
    lengths: tuple[int, int, int, int],
    left: F64,
    right: F64,
    out: F64,
    adjust: float,
    is_first: bool,
    peak: float,
    packed: F64,
) -> float:
    """The three tables start at the tile's first entry. Returns the new peak."""
    batch, rows, columns, summed = lengths
    batch_in_left, batch_in_right = offsets_of(tiling, BATCH, LEFT, batch), offsets_of(tiling, BATCH, RIGHT, batch)
    batch_in_out, rows_in_left = offsets_of(tiling, BATCH, OUT, batch), offsets_of(tiling, ROWS, LEFT, rows)
    rows_in_out, columns_in_out = offsets_of(tiling, ROWS, OUT, rows), offsets_of(tiling, COLUMNS, OUT, columns)
    summed_in_left, summed_in_right = (
        offsets_of(tiling, SUMMED, LEFT, summed),
        offsets_of(tiling, SUMMED, RIGHT, summed),
    )
    columns_in_right = offsets_of(tiling, COLUMNS, RIGHT, columns)
    results = span(packed, 2 * PACKED_ENTRIES, PACKED_ENTRIES)
    if ring == LOGS or rows * columns < 4 or rows * columns * summed < _LEAST_PACKED_TERMS:
        for column in range(columns):
            for row in range(rows):
                for index in range(batch):
                    first = _from(left, rows_in_left[row] + batch_in_left[index])
                    second = _from(right, columns_in_right[column] + batch_in_right[index])
                    results[index] = _dot(ring, first, summed_in_left, second, summed_in_right)
                target = _from(out, rows_in_out[row] + columns_in_out[column])
                peak = _deposit(ring, results, 1, target, batch_in_out, adjust, is_first, peak)
        return peak

    # An odd number of cache lines from row to row keeps a column from crowding into one set of the cache.
    stride = -(-rows // _REGISTER_ROWS) * _REGISTER_ROWS + DOUBLES
    width = -(-columns // _REGISTER_COLUMNS) * _REGISTER_COLUMNS
    packed_left, packed_right = span(packed, 0, PACKED_ENTRIES), span(packed, PACKED_ENTRIES, PACKED_ENTRIES)
    by_rows = columns >= DOUBLES and (rows < DOUBLES or columns_in_out[1] < rows_in_out[1])
    outer, inner = (rows_in_out, columns_in_out) if by_rows else (columns_in_out, rows_in_out)
    outer_step, inner_step = (1, stride) if by_rows else (stride, 1)
    for index in range(batch):
        _pack(_from(left, batch_in_left[index]), rows_in_left, summed_in_left, packed_left, stride)
        _pack(_from(right, batch_in_right[index]), columns_in_right, summed_in_right, packed_right, width)
        if ring == MINIMA:
            _multiply_packed(True, packed_left, packed_right, results, rows, columns, summed, stride, width)
        else:
            _multiply_packed(False, packed_left, packed_right, results, rows, columns, summed, stride, width)
        for line in range(len(outer)):
            target = _from(out, batch_in_out[index] + outer[line])
            peak = _deposit(ring, _from(results, line * outer_step), inner_step, target, inner, adjust, is_first, peak)
    return peak


@inline
def _adjustment(ring: int, tables: NodeTables, left: int, right: int, summed: int) -> tuple[float, float]:
    """What to take off a product's costs or to multiply its masses by, and what that adds to its level."""
    if ring != MASSES:
        shift = tables.peaks[left] + tables.peaks[right]
        return (shift, shift) if shift < np.inf else (0.0, 0.0)
    most = higher(tables.peaks[left], FLOOR) * higher(tables.peaks[right], FLOOR) * summed
    bits = min(TOP_BITS - math.frexp(most)[1], _MOST_SCALE_BITS)
    return math.ldexp(1.0, bits), float(bits)


@kernel
def multiply(
    tree: Tree,
    tables: NodeTables,
    products: Rows,
    rings: I64,
    part: int,
    parts: int,
    own: F64,
    tiling: Tiling,
    packed: F64,
) -> float:
    """Makes each of `products`, a row of table numbers: the larger operand, the other, and the result.

    To share one product, each caller takes a `part` of its tiles. Given a table of its `own` for the result, it takes
    a part of every sum instead. Returns the last peak, which those callers must then join.
    """
    nodes, peak = len(tree.sizes), 0.0
    for number in range(len(products)):
        left, right, out, ring = products[number, 0], products[number, 1], products[number, 2], rings[number]
        lay_out(tree, left % nodes, right % nodes, out % nodes, tiling)
        adjust, rise = _adjustment(ring, tables, left, right, tiling.sizes[SUMMED])
        tiles = tiling.blocks[BATCH] * tiling.blocks[ROWS] * tiling.blocks[COLUMNS]
        first_tile, last_tile, first_sum, last_sum = 0, tiles, 0, tiling.blocks[SUMMED]
        if len(own):
            target, first_sum, last_sum = own, last_sum * part // parts, last_sum * (part + 1) // parts
        else:
            target = _from(tables.values, tables.starts[out])
            first_tile, last_tile = tiles * part // parts, tiles * (part + 1) // parts
        peak = 0.0 if ring == MASSES else np.inf
        for tile in range(first_tile, last_tile):
            rest, column_block = divmod(tile, tiling.blocks[COLUMNS])
            batch_block, row_block = divmod(rest, tiling.blocks[ROWS])
            batch, batch_left, batch_right, batch_out = locate(tiling, BATCH, batch_block)
            rows, row_left, _, row_out = locate(tiling, ROWS, row_block)
            columns, _, column_right, column_out = locate(tiling, COLUMNS, column_block)
            for block in range(first_sum, last_sum):
                summed, sum_left, sum_right, _ = locate(tiling, SUMMED, block)
                peak = _multiply_tile(
                    ring,
                    tiling,
                    (batch, rows, columns, summed),
                    _from(tables.values, tables.starts[left] + batch_left + row_left + sum_left),
                    _from(tables.values, tables.starts[right] + batch_right + column_right + sum_right),
                    _from(target, batch_out + row_out + column_out),
                    adjust,
                    block == first_sum,
                    peak,
                    packed,
                )
        tables.peaks[out], tables.levels[out] = peak, tables.levels[left] + tables.levels[right] + rise
    return peak
