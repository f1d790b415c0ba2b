"""Anything array-like, as a NumPy array of numbers."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix.mapped import is_mapped, on_disk

BLOCK_ENTRIES = 1 << 18
FLOAT64 = np.dtype(np.float64)
READ_IN_PLACE = frozenset(np.dtype(code) for code in "df?bhilqBHILQ")


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN, NaT or pandas' NA."""
    differs = value is None or value != value
    return differs is not False and differs is not np.False_  # NA != NA is NA


def is_dask(values: Any) -> bool:
    """Whether this is a Dask collection, or a wrapper of one, told without importing Dask."""
    kind = type(values)
    return hasattr(kind, "__dask_graph__") and (kind.__module__.startswith("dask") or bool(values.__dask_graph__()))


def refuse_dask(X: Any) -> None:
    """X may be larger than memory, so it is never collected unasked."""
    if is_dask(X):
        raise TypeError(
            "This call does not take a Dask X. LogisticRegression, logistic_path, SGDClassifier.fit and logit(X, y) "
            "do. If X fits in memory, pass X.compute()."
        )


def masked_entries(values: Any) -> NDArray[np.bool_] | None:
    """The mask of a masked array, or of a list of them, if it hides anything."""
    masked = sys.modules.get("numpy.ma")
    if masked and type(values) in (list, tuple) and masked.MaskedArray in map(type, values):
        values = masked.array(values)
    return masked.getmaskarray(values) if masked and masked.is_masked(values) else None


def read_numbers(values: Any, name: str) -> NDArray[Any]:
    """An aligned array of a type that the kernels read, copied only if it must be. Missing values become NaN."""
    if name == "X" and type(values) is not np.ndarray:
        refuse_dask(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array is not values and (mask := masked_entries(values)) is not None:
        array = np.where(mask, np.nan, array)
    if array.dtype in READ_IN_PLACE and array.flags.aligned:
        return array
    kind = array.dtype.kind
    if kind in "iuf":
        native = array.dtype.newbyteorder("=")
        dtype = native if native in READ_IN_PLACE else np.dtype(np.float32) if array.itemsize == 2 else FLOAT64
        if array.ndim == 2 and array.size > BLOCK_ENTRIES and is_mapped(array):
            blocks = (array[rows].astype(dtype, order="C") for rows in row_blocks(*array.shape))
            return on_disk(blocks, dtype, array.shape)
        return array.astype(dtype)
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if kind not in "OUST":
        raise ValueError(f"{name} must hold numbers, but its type is {array.dtype}.")
    try:
        return array.astype(FLOAT64)
    except (TypeError, ValueError, OverflowError):
        return _convert_one_by_one(array, name)


def row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Runs of rows that are small enough to copy."""
    step = max(1, BLOCK_ENTRIES // max(1, n_columns))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _convert_one_by_one(array: NDArray[Any], name: str) -> NDArray[np.float64]:
    """Get past missing values that NumPy cannot convert, or say where the culprit is."""
    numbers = np.empty(array.shape)
    for place, value in np.ndenumerate(array.astype(object)):
        try:
            numbers[place] = np.nan if np.ndim(value) == 0 and is_missing(value) else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            where = "".join(f", {axis} {index}" for axis, index in zip(("row", "column"), place, strict=False))
            hint = " To have categories encoded, pass a data frame." if name == "X" and isinstance(value, str) else ""
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Expected a number in {name}{where}: {error}.{hint}") from None
    return numbers


def check_two_dimensional(shape: tuple[int, ...]) -> None:
    """Refuse an X that is not a table."""
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array for X, got shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
