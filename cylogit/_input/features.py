"""X in any form, as a Matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import READ_IN_PLACE, check_two_dimensional, read_numbers, row_blocks
from cylogit._input.frames import is_frame, learn_frame, read_frame, read_rows
from cylogit._input.schema import Schema, unnamed
from cylogit._input.sparse import is_sparse, read_sparse
from cylogit._kernels import scan
from cylogit._matrix.forms import Csr, Floats, Matrix
from cylogit._matrix.sharded import Each, Sharded, compute_all, map_blocks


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
    if type(X) is list and (rows := scan.stack_lists(X)) is not None:
        return rows
    if is_sparse(X):
        return read_sparse(X, n_jobs)
    array = read_numbers(X, "X")
    check_two_dimensional(array.shape)
    return array


def non_finite_error(X: Matrix | Sharded, schema: Schema, first_row: int = 0) -> ValueError | None:
    """The error that names the first NaN or infinity in X, if there is one."""
    if isinstance(X, Sharded):
        (errors,) = compute_all(map_blocks(non_finite_error, X, schema, Each(X.starts)))
        return next(filter(None, errors), None)
    if not isinstance(X, Csr):
        place = _first_non_finite(X)
        return None if place is None else _error_at(first_row + place[0], place[1], X[place], schema)
    if X.all_ones or (place := _first_non_finite(X.data[:, None])) is None:
        return None
    row = int(np.searchsorted(X.indptr, place[0], side="right")) - 1
    columns, values = X.indices[place[0] : X.indptr[row + 1]], X.data[place[0] : X.indptr[row + 1]]
    first = np.lexsort((columns, np.isfinite(values)))[0]  # the row need not be sorted
    return _error_at(first_row + row, int(columns[first]), values[first], schema)


def check_weightless_rows(X: Matrix, weight: Floats, schema: Schema, first_row: int = 0) -> None:
    """Solvers never read rows of weight 0, so NaN and infinity are looked for here."""
    if (isinstance(X, Csr) or _first_non_finite(X, np.flatnonzero(weight == 0))) and (
        error := non_finite_error(X, schema, first_row)
    ):
        raise error


def _first_non_finite(X: NDArray[Any], rows: NDArray[np.intp] | None = None) -> tuple[int, int] | None:
    """Its row and column in X, or in X[rows]."""
    if X.dtype.kind == "f":
        for block in row_blocks(len(X if rows is None else rows), X.shape[1]):
            finite = np.isfinite(X[block if rows is None else rows[block]])
            if not finite.all():
                row, column = divmod(int(finite.argmin()), X.shape[1])
                return block.start + row, column
    return None


def _error_at(row: int, column: int, value: float, schema: Schema) -> ValueError:
    if schema.levels:
        column = int(np.searchsorted(schema.starts, column, side="right")) - 1
    what = "a missing value (NaN or null)" if value != value else f"an infinite value ({value})"
    return ValueError(f"X has {what} at row {row}, column {schema.label(column)}.")
