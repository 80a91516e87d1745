"""Sparse matrices, and the products that take a sparse or a dense one alike."""

from typing import NamedTuple

import numpy as np

from solvers.errors import Invalid, Reserve
from solvers.kernels.model.sparse import add_products
from solvers.model.build.costs import indices
from solvers.model.model import Array, shape_text
from solvers.runtime.jit import F64, I32

# Dense features are widened to float64 this many entries at a time: enough for a quick product, and still in cache.
_BLOCK_ENTRIES = 1 << 17


class SparseMatrix(NamedTuple):
    """Entries in any order. Those that repeat a place add up."""

    rows: I32
    columns: I32
    values: F64
    shape: tuple[int, int]


Matrix = Array | SparseMatrix


def sparse_matrix(
    rows: Array, columns: Array, values: Array, shape: tuple[int, int], reserve: Reserve, pointer: str
) -> SparseMatrix:
    """Checks the places. Which values are allowed depends on the matrix's use."""
    if rows.ndim != 1 or not rows.shape == columns.shape == values.shape:
        sizes = ", ".join(shape_text(array.shape) for array in (rows, columns, values))
        raise Invalid(f"`rows`, `columns` and `values` must be lists of one length, but are {sizes}.", pointer)
    reserve(16 * len(values), "the sparse matrix")
    return SparseMatrix(
        _places(rows, shape[0], "row", f"{pointer}/rows"),
        _places(columns, shape[1], "column", f"{pointer}/columns"),
        np.ascontiguousarray(values, np.float64),
        shape,
    )


def _places(values: Array, limit: int, noun: str, pointer: str) -> I32:
    if values.dtype.kind in "iu" and len(values) and values.min() >= 0 and values.max() < limit:
        return np.ascontiguousarray(values, np.int32)
    return indices(values, limit, noun, pointer)


def times(features: Matrix, coefficients: Array) -> F64:
    """features (sites × F) times coefficients (F × labels), in float64."""
    if isinstance(features, SparseMatrix):
        return _product(features.rows, features.columns, features.values, coefficients, features.shape[0])
    product = np.empty((len(features), coefficients.shape[1]))
    wide, rows = coefficients.astype(np.float64, copy=False), 1 + _BLOCK_ENTRIES // max(1, features.shape[1])
    for start in range(0, len(features), rows):
        block = features[start : start + rows].astype(np.float64, copy=False)
        np.matmul(block, wide, out=product[start : start + rows])
    return product


def transposed_times(features: Matrix, per_site: Array) -> F64:
    """The transpose of features (sites × F) times `per_site` (sites × labels), in float64."""
    if isinstance(features, SparseMatrix):
        return _product(features.columns, features.rows, features.values, per_site, features.shape[1])
    return np.asarray(np.matmul(features.T, per_site, dtype=np.float64))


def _product(rows: I32, columns: I32, values: F64, dense: Array, height: int) -> F64:
    dense = np.ascontiguousarray(dense, np.float32 if dense.dtype == np.float32 else np.float64)
    product = np.zeros((height, dense.shape[1]))
    add_products(rows, columns, values, dense.reshape(-1), dense.shape[1], product.reshape(-1))
    return product
