"""The tables of edges for code outside the kernels, so that only `table_layout` knows how they are stored."""

from solvers.kernels.terms import Pairwise, UnaryCosts, edge_layout, label_range, weighted
from solvers.runtime.jit import F64, I32, I64, kernel


@kernel
def list_layouts(unary: UnaryCosts, pairwise: Pairwise, ends: I32, numbers: I64, origins: I64, strides: I64) -> None:
    """Notes where each edge's table starts in `pairwise.tables`, and the stride of each of its two sites' labels.

    `ends` and `strides` have two entries per edge.
    """
    for edge in range(len(numbers)):
        layout = edge_layout(unary, pairwise, ends[2 * edge], ends[2 * edge + 1], numbers[edge], True)
        origins[edge], strides[2 * edge], strides[2 * edge + 1] = layout


@kernel
def write_tables(unary: UnaryCosts, pairwise: Pairwise, ends: I32, numbers: I64, weights: F64, out: F64) -> None:
    """Writes each edge's weighted table to `out`, one after another. Rows belong to the edge's first site."""
    place = 0
    for edge in range(len(numbers)):
        first, second = ends[2 * edge], ends[2 * edge + 1]
        origin, row_stride, column_stride = edge_layout(unary, pairwise, first, second, numbers[edge], True)
        for row in range(label_range(unary, first)[1]):
            for column in range(label_range(unary, second)[1]):
                cost = pairwise.tables[origin + row * row_stride + column * column_stride]
                out[place] = weighted(weights[edge], cost)
                place += 1
