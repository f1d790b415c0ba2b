"""pandas, Polars and Arrow frames, column by column, with their categories encoded."""

import sys
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from numbers import Number
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import FLOAT64, READ_IN_PLACE, check_two_dimensional, is_missing, read_numbers, refuse_dask
from cylogit._input.schema import Level, Schema, as_level, column_labels, some_of
from cylogit._input.series import Numbered, number_objects, number_series, plain_numbers
from cylogit._input.sparse import is_sparse, read_sparse
from cylogit._kernels import scan
from cylogit._matrix.forms import Csr, Matrix

Column: TypeAlias = NDArray[Any] | Numbered

ZEROS = ("0", "0.0", "False")
DENSE_GROWTH = 1.5  # encoded columns for each of the frame's, beyond which CSR is both smaller and faster


def is_frame(X: Any) -> bool:
    """Whether X is a data frame, told without importing any library."""
    return hasattr(type(X), "columns")


def learn_frame(X: Any, drop_first: bool, gaps: list[NDArray[np.bool_]] | None = None) -> tuple[Matrix, Schema]:
    """Read a frame for a fit, and note its columns and their levels.

    With `gaps`, a missing category is no error: it is read as the first level, and a mask of its rows joins the list.
    """
    labels, content = _open(X)
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"The columns of X must have distinct names, but these are repeated: {some_of(repeated)}.")
    if isinstance(content, (np.ndarray, Csr)):
        return content, Schema(len(labels), labels)
    columns = [_read_column(native, repr(labels[j]), False) for j, native in enumerate(content)]
    levels = {j: _levels(column) for j, column in enumerate(columns) if isinstance(column, Numbered)}
    schema = Schema(len(labels), labels, levels, drop_first and bool(levels))
    for j, column in enumerate(columns):
        if gaps is not None and isinstance(column, Numbered) and levels[j] and any(map(is_missing, column.values)):
            gaps.append(_missing_rows(column))
            columns[j] = column._replace(values=[levels[j][0] if is_missing(v) else v for v in column.values])
    return _encode(columns, schema, len(X)), schema


def read_frame(X: Any, schema: Schema, owner_name: str) -> Matrix:
    """Read a frame that must have the columns, and no other levels than those, of `schema`."""
    labels, content = _open(X, allow_whole=not schema.levels)
    schema.check_columns(labels)
    schema.check_width(len(labels), owner_name)
    if isinstance(content, (np.ndarray, Csr)):
        return content
    columns = [_read_column(native, repr(labels[j]), j in schema.levels) for j, native in enumerate(content)]
    return _encode(columns, schema, len(X))


def read_rows(X: Any, schema: Schema, owner_name: str) -> Matrix:
    """Read an array or nested list whose columns are those of a frame with categories."""
    if is_sparse(X):
        raise ValueError(f"{owner_name} was fitted on a frame with categories, so X must be such a frame, not sparse.")
    refuse_dask(X)
    rows: NDArray[Any] = np.ma.array(X, dtype=object).filled(np.nan)
    check_two_dimensional(rows.shape)
    schema.check_width(rows.shape[1], owner_name)
    columns = [_read_objects(column, schema.label(j), j in schema.levels) for j, column in enumerate(rows.T)]
    return _encode(columns, schema, len(rows))


def _open(X: Any, allow_whole: bool = True) -> tuple[tuple[str | int, ...], Matrix | list[Any]]:
    """The column labels, and the content: as a Matrix if the library can hand it over whole, or else its own columns.

    narwhals takes longer to wrap a small frame than a fit takes, so the usual libraries are asked directly.
    """
    pandas, polars, arrow = sys.modules.get("pandas"), sys.modules.get("polars"), sys.modules.get("pyarrow")
    if pandas and isinstance(X, pandas.DataFrame):
        labels = column_labels(X)
        types = set(X.dtypes.tolist()) if allow_whole else set()
        if types and types <= READ_IN_PLACE:
            return labels, read_numbers(X.to_numpy(np.result_type(*types)), "X")
        if types and all(isinstance(t, pandas.SparseDtype) and str(t.fill_value) in ZEROS for t in types):
            return labels, read_sparse(X.sparse.to_coo())
        return labels, [column for _, column in X.items()]
    if polars and isinstance(X, polars.DataFrame):
        types = set(map(type, X.dtypes)) if allow_whole else set()
        if types and types <= {polars.Float64, polars.Float32, polars.Int64, polars.Int32, polars.Int8, polars.UInt8}:
            return tuple(X.columns), read_numbers(X.to_numpy(), "X")
        return tuple(X.columns), X.get_columns()
    if arrow and isinstance(X, (arrow.Table, arrow.RecordBatch)):
        return tuple(X.column_names), arrow.table(X).columns if isinstance(X, arrow.RecordBatch) else X.columns
    refuse_dask(X)
    frame = _narwhals().from_native(X, pass_through=True)
    if not isinstance(frame, _narwhals().DataFrame):
        raise TypeError(f"X must be a data frame in memory, not a {type(X).__name__}. If it is lazy, collect it.")
    return tuple(frame.columns), [column.to_native() for column in frame.iter_columns()]


def _narwhals() -> ModuleType:
    return import_module("narwhals.stable.v2")


def _read_column(native: Any, label: str, is_categorical: bool) -> Column:
    """`is_categorical` makes it a column of categories, whatever its type."""
    if not is_categorical and (values := plain_numbers(native)) is not None:
        return read_numbers(values, "X")
    if numbered := number_series(native):
        return numbered
    series = _narwhals().from_native(native, series_only=True)
    if is_categorical:
        return _read_objects(np.fromiter(series.to_list(), object), label, is_categorical)
    dtype = series.dtype
    if dtype.is_temporal() or dtype.is_nested():
        raise _unusable(label, f"values of type {dtype}")
    values = (series.cast(_narwhals().Float64) if dtype.is_numeric() else series).to_numpy()
    return read_numbers(values, "X") if values.dtype.kind in "biuf" else _read_objects(values, label, is_categorical)


def _read_objects(values: NDArray[Any], label: str, is_categorical: bool) -> Column:
    """Strings are categories and numbers are numbers; a mixture is more likely a mistake than either."""
    try:
        numbered = number_objects(values)
    except TypeError:
        raise _unusable(label, "values of an unhashable type, such as lists") from None
    if is_categorical:
        return numbered
    present = [value for value in numbered.values if not is_missing(value)]
    others = [value for value in present if not isinstance(value, str)]
    if present and not others:
        return numbered
    for value in others:
        if not isinstance(value, Number | np.bool_) or isinstance(value, complex | np.timedelta64):
            raise _unusable(label, f"values of type {type(value).__name__}")
    if len(others) < len(present):
        text = next(value for value in present if isinstance(value, str))
        raise _unusable(label, f"both numbers ({others[0]!r}) and strings ({text!r})")
    return np.array([np.nan if is_missing(value) else float(value) for value in numbered.values])[numbered.numbers]


def _unusable(label: str, content: str) -> ValueError:
    return ValueError(
        f"Column {label} holds {content}, which cannot be used. Turn it into numbers or categories, or drop it."
    )


def _levels(column: Numbered) -> tuple[Level, ...]:
    """The levels that have rows, in the column's own order or else sorted."""
    ordered = column.values if column.ranks is None else [column.values[k] for k in column.ranks.argsort()]
    levels = dict.fromkeys(as_level(value) for value in ordered if not is_missing(value))
    return tuple(sorted(levels) if column.ranks is None else levels)


def _places(columns: Sequence[Column], schema: Schema, j: int) -> NDArray[np.int32]:
    """The encoded column of each value of column j."""
    column = columns[j]
    assert isinstance(column, Numbered)
    places = [schema.place(j, value) for value in column.values]
    if None in places:
        number = places.index(None)
        row = int((column.numbers == number).argmax())
        if is_missing(column.values[number]):
            row, j = min((int(np.append(_missing_rows(other), True).argmax()), k) for k, other in enumerate(columns))
        raise schema.level_error(j, column.values[number], row)
    return np.array(places, np.int32)


def _missing_rows(column: Column) -> NDArray[np.bool_]:
    if isinstance(column, Numbered):
        return np.fromiter(map(is_missing, column.values), bool)[column.numbers]
    return np.isnan(column)


def _encode(columns: Sequence[Column], schema: Schema, n_rows: int) -> Matrix:
    vectors: list[NDArray[Any]] = []
    places: list[NDArray[np.int32] | None] = []
    for j, column in enumerate(columns):
        if not isinstance(column, Numbered):
            vectors.append(column)
            places.append(None)
        elif j in schema.levels:
            vectors.append(column.numbers)
            places.append(_places(columns, schema, j))
        else:
            raise ValueError(f"Column {schema.label(j)} held numbers in training, but now holds strings or categories.")
    if schema.n_encoded > DENSE_GROWTH * len(columns):
        vectors = [np.ascontiguousarray(v, FLOAT64) if p is None else v for v, p in zip(vectors, places, strict=True)]
        data, indices, indptr, all_ones = scan.encode_rows(vectors, places, schema.starts, n_rows)
        return Csr(data, indices, indptr, (n_rows, schema.n_encoded), all_ones)
    dtype = np.result_type(np.float32, *{v.dtype for v, p in zip(vectors, places, strict=True) if p is None})
    X = np.zeros((n_rows, schema.n_encoded), dtype, order="F")
    for vector, place, start in zip(vectors, places, schema.starts, strict=True):
        if place is None:
            X[:, start] = vector
        else:
            for number in np.flatnonzero(place >= 0).tolist():
                X[:, place[number]] += vector == number
    return X
