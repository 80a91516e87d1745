"""A matrix as it is sent: an array, or the rows, columns and values of a sparse one."""

from typing import Any

from app.translation.arrays import read_array
from solvers.errors import Invalid, Reserve, TooLarge, unlimited
from solvers.model.build.sparse import Matrix, SparseMatrix, sparse_matrix
from solvers.model.build.unary import MOST_SITES
from solvers.runtime.jit import U8

_ARRAYS = ("rows", "columns", "values")
_KEYS = {*_ARRAYS, "shape"}


def read_matrix(value: Any, parts: dict[str, U8], pointer: str, reserve: Reserve | None = None) -> Matrix:
    """`reserve` is as for `read_array`."""
    if isinstance(value, SparseMatrix):
        return value
    if not isinstance(value, dict) or _KEYS.isdisjoint(value):
        return read_array(value, parts, pointer, reserve)
    if value.keys() != _KEYS:
        raise Invalid("A sparse matrix has exactly the keys `rows`, `columns`, `values` and `shape`.", pointer)
    shape = value["shape"]
    if not isinstance(shape, list) or len(shape) != 2 or not all(map(_is_count, shape)):
        raise Invalid("It must be a list of two counts: of rows and of columns.", f"{pointer}/shape")
    if max(shape) > MOST_SITES:
        raise TooLarge(f"A matrix has at most {MOST_SITES:,} rows, and as many columns.", f"{pointer}/shape")
    rows, columns, values = (read_array(value[key], parts, f"{pointer}/{key}", reserve) for key in _ARRAYS)
    return sparse_matrix(rows, columns, values, (int(shape[0]), int(shape[1])), reserve or unlimited, pointer)


def _is_count(value: Any) -> bool:
    """Some languages write every number with a point."""
    return type(value) in (int, float) and value >= 0 and value % 1 == 0
