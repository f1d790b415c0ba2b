"""X in any form, as a Matrix."""

from typing import Any

import numpy as np

from cylogit._input.arrays import READ_IN_PLACE, check_two_dimensional, read_numbers
from cylogit._input.frames import is_frame, learn_frame, read_frame, read_rows
from cylogit._input.schema import Schema, unnamed
from cylogit._input.sparse import is_sparse, read_sparse
from cylogit._matrix.forms import Csr, Floats, Matrix

BLOCK_ENTRIES = 1 << 18  # of X, searched for NaN at a time


def learn_features(X: Any, drop_first: bool = False, n_jobs: int | None = None) -> tuple[Matrix, Schema]:
    """Read X for a fit, and describe its columns. It is not scanned for NaN."""
    if type(X) is not np.ndarray and is_frame(X):
        return learn_frame(X, drop_first)
    matrix = _read_matrix(X, n_jobs)
    return matrix, unnamed(matrix.shape[1])


def read_features(X: Any, schema: Schema, owner_name: str, n_jobs: int | None = None) -> Matrix:
    """Read X, which must have the columns of `schema`. It is not scanned for NaN, and may have no rows."""
    if type(X) is not np.ndarray and is_frame(X):
        return read_frame(X, schema, owner_name)
    if schema.levels:
        return read_rows(X, schema, owner_name)
    matrix = _read_matrix(X, n_jobs)
    if matrix.shape[1] != schema.n_features_in:
        schema.check_width(matrix.shape[1], owner_name)
    return matrix


def _read_matrix(X: Any, n_jobs: int | None) -> Matrix:
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in READ_IN_PLACE and X.flags.aligned:
        return X
    if is_sparse(X):
        return read_sparse(X, n_jobs)
    array = read_numbers(X, "X")
    check_two_dimensional(array.shape)
    return array


def non_finite_error(X: Matrix, schema: Schema) -> ValueError | None:
    """The error that names the first NaN or infinity in X, if there is one."""
    if isinstance(X, Csr):
        wild = ~np.isfinite(X.data)
        if not wild.any():
            return None
        row = int(np.searchsorted(X.indptr, wild.argmax(), side="right")) - 1
        entries = X.indptr[row] + np.flatnonzero(wild[X.indptr[row] : X.indptr[row + 1]])
        entry = entries[X.indices[entries].argmin()]
        return _error_at(row, int(X.indices[entry]), X.data[entry], schema)
    step = max(1, BLOCK_ENTRIES // max(1, X.shape[1]))
    for start in range(0, len(X) if X.dtype.kind == "f" else 0, step):
        finite = np.isfinite(X[start : start + step])
        if not finite.all():
            row, column = divmod(int(finite.argmin()), X.shape[1])
            return _error_at(start + row, column, X[start + row, column], schema)
    return None


def check_weightless_rows(X: Matrix, weight: Floats, schema: Schema) -> None:
    """Solvers never read rows of weight 0, so NaN and infinity are looked for here."""
    if isinstance(X, Csr):
        finite = X.all_ones or bool(np.isfinite(X.data).all())
    elif X.dtype.kind == "f":
        rows, step = np.flatnonzero(weight == 0), max(1, BLOCK_ENTRIES // X.shape[1])
        finite = all(np.isfinite(X[rows[start : start + step]]).all() for start in range(0, len(rows), step))
    else:
        return
    if not finite and (error := non_finite_error(X, schema)):
        raise error


def _error_at(row: int, column: int, value: float, schema: Schema) -> ValueError:
    if schema.levels:
        column = int(np.searchsorted(schema.starts, column, side="right")) - 1
    what = "a missing value (NaN or null)" if value != value else f"an infinite value ({value})"
    return ValueError(f"X has {what} at row {row}, column {schema.label(column)}.")
