"""SciPy's sparse matrices and arrays, as a checked Csr. Only their own methods are used, so SciPy is never imported."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._config import thread_count
from cylogit._input.arrays import check_two_dimensional, read_numbers
from cylogit._kernels import scan
from cylogit._matrix.forms import Csr, Floats

BROKEN_POINTERS, OUT_OF_RANGE, DUPLICATES, NOT_ALL_ONES = 1, 2, 4, 8  # what scan.check_compressed finds
INDEX_TYPES = frozenset({np.dtype(np.int32), np.dtype(np.int64)})
VALUE_TYPES = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
THREADED_ENTRIES = 1 << 18


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse types."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


def read_sparse(X: Any, n_jobs: int | None = None) -> Csr:
    """Check X, and share its arrays if it is CSR without duplicates."""
    shape = X.shape
    check_two_dimensional(shape)
    if shape[1] >= 1 << 31:
        raise ValueError(f"Sparse X must have fewer than 2^31 columns; got {shape[1]}.")
    if X.format != "csr":
        _check_structure(X, n_jobs)
        X = X.tocsr()
    data = X.data
    if data.dtype not in VALUE_TYPES or not data.flags.c_contiguous or not data.flags.aligned:
        data = read_numbers(data, "X")
        data = np.ascontiguousarray(data, data.dtype if data.dtype in VALUE_TYPES else np.float64)
    indices, indptr, findings = _check_compressed(X, shape, data, n_jobs)
    if findings & DUPLICATES:
        summed = type(X)((X.data if X.dtype == bool else data, indices, indptr), shape=shape, copy=True)
        summed.sum_duplicates()
        return read_sparse(summed, n_jobs)
    if len(data) != (count := indptr[-1]):
        data, indices = data[:count], indices[:count]
    return Csr(data, indices, indptr, shape, not findings & NOT_ALL_ONES)


def product_in_place(X: Any, coef: Floats, n_jobs: int | None) -> Floats | None:
    """X @ coef.T for CSC or COO floats, which costs far less than turning them into CSR. None for any other X."""
    if not is_sparse(X) or X.format not in ("csc", "coo") or X.dtype not in VALUE_TYPES:
        return None
    if X.shape[1:] != coef.shape[1:]:
        return None
    _check_structure(X, n_jobs)
    return np.ascontiguousarray(X @ coef.T).reshape(X.shape[0], len(coef))


def _broken(X: Any, reason: str) -> ValueError:
    return ValueError(f"The sparse {X.format.upper()} matrix X is broken: {reason}.")


def _index_vector(X: Any, indices: NDArray[Any]) -> NDArray[Any]:
    if indices.ndim == 1 and indices.dtype in INDEX_TYPES and (flags := indices.flags).c_contiguous and flags.aligned:
        return indices
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise _broken(X, "its indices must be vectors of integers")
    return indices.astype(np.int64)


def _check_compressed(
    X: Any, shape: tuple[int, int], data: NDArray[Any] | None, n_jobs: int | None
) -> tuple[NDArray[Any], NDArray[Any], int]:
    """Check CSR, CSC or BSR, whose pointers run along shape[0]. Returns its index arrays and the findings."""
    indices, indptr = _index_vector(X, X.indices), _index_vector(X, X.indptr)
    if len(indptr) != shape[0] + 1:
        raise _broken(X, f"indptr has {len(indptr)} entries instead of {shape[0] + 1}")
    if X.data.ndim != (3 if X.format == "bsr" else 1) or len(X.data) != len(indices):
        raise _broken(X, f"it has {len(indices)} indices, but data of shape {X.data.shape}")
    n_threads = thread_count(n_jobs) if len(indices) > THREADED_ENTRIES else 1
    findings = scan.check_compressed(data, indices, indptr, shape[1], n_threads)
    if findings & BROKEN_POINTERS:
        raise _broken(X, f"indptr must start at 0, never fall, and end within its {len(indices)} indices")
    if findings & OUT_OF_RANGE:
        _check_range(X, indices[: indptr[-1]], shape[1])
    return indices, indptr, findings


def _check_range(X: Any, indices: NDArray[Any], size: int) -> None:
    for extreme in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= extreme < size:
            raise _broken(X, f"its indices must lie in [0, {size}), but index {extreme} is out of range")


def _check_structure(X: Any, n_jobs: int | None) -> None:
    """SciPy's conversions and products trust the structure, and would read or write outside a broken one."""
    n_rows, n_columns = X.shape
    if X.format == "csc":
        _check_compressed(X, (n_columns, n_rows), None, n_jobs)
    elif X.format == "bsr":
        height, width = X.blocksize
        if not height or not width or n_rows % height or n_columns % width:
            raise _broken(X, f"blocks of {X.blocksize} do not tile its shape")
        _check_compressed(X, (n_rows // height, n_columns // width), None, n_jobs)
    elif X.format == "coo":
        if not X.row.shape == X.col.shape == X.data.shape:
            raise _broken(X, "its rows, columns and data differ in length")
        _check_range(X, _index_vector(X, X.row), n_rows)
        _check_range(X, _index_vector(X, X.col), n_columns)
    elif X.format == "dia":
        if X.data.ndim != 2 or not len(X.data) == len(X.offsets) == len(np.unique(_index_vector(X, X.offsets))):
            raise _broken(X, "it needs one distinct offset for each diagonal")
    elif X.format == "lil" and (len(X.rows) != n_rows or list(map(len, X.rows)) != list(map(len, X.data))):
        raise _broken(X, "its rows and data differ in length")
