"""The product of a sparse and a dense matrix."""

from solvers.runtime.jit import F64, I32, Floats, kernel
from solvers.runtime.lanes import span


@kernel
def add_products(rows: I32, columns: I32, values: F64, dense: Floats, width: int, out: F64) -> None:
    """For each entry, adds its value times row `column` of `dense` to row `row` of `out`. Both have `width` columns."""
    for entry in range(len(values)):
        source, target = span(dense, columns[entry] * width, width), span(out, rows[entry] * width, width)
        value = values[entry]
        for index in range(width):
            target[index] += value * source[index]
