"""A pandas, Polars or Arrow column as numbers or as its distinct values, without making an object for each row."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import scan

INTEGER_TYPES = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
PLAIN_TYPES = {"bool", "boolean", "float", "double", "float32", "float64", *INTEGER_TYPES}  # as the libraries name them


class Numbered(NamedTuple):
    """A column as the values that occur in it, missing ones included, and each row's index among them."""

    numbers: NDArray[np.int32]
    values: list[Any]  # in order of first appearance
    ranks: NDArray[Any] | None = None  # sorts the values into a categorical's own order


def number_objects(values: NDArray[Any]) -> Numbered:
    """Number a NumPy vector's items as Python objects. Raises TypeError if one is not hashable."""
    return Numbered(*scan.number_objects(np.ascontiguousarray(values, object)))


def number_series(series: Any) -> Numbered | None:
    """Number a column of strings or categories; None for any other, which NumPy can take as it is."""
    if (pandas := sys.modules.get("pandas")) and isinstance(
        series, (pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)
    ):
        return _number_pandas(series, pandas)
    if (polars := sys.modules.get("polars")) and isinstance(series, polars.Series):
        return _number_polars(series, polars)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(series, (arrow.Array, arrow.ChunkedArray)):
        return _number_arrow(series, arrow)
    return None


def plain_numbers(series: Any) -> NDArray[Any] | None:
    """A column of one of NumPy's own numeric types as an array, with NaN for nulls; None for any other."""
    dtype = series.dtype if hasattr(type(series), "dtype") else series.type
    is_plain = dtype.kind in "biuf" if isinstance(dtype, np.dtype) else str(dtype).lower() in PLAIN_TYPES
    values = series.to_numpy() if is_plain else None
    return values if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" else None


def _number_codes(codes: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    numbered = scan.number_items(np.ascontiguousarray(codes), len(codes))
    assert numbered is not None
    return numbered


def _from_codes(codes: NDArray[Any], levels: list[Any]) -> Numbered:
    """A code is an index into `levels`, or -1 for a missing value."""
    numbers, firsts = _number_codes(codes)
    used, levels = codes[firsts], [*levels, None]
    return Numbered(numbers, [levels[code] for code in used.tolist()], used)


def _number_pandas(series: Any, pandas: Any) -> Numbered | None:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return None
    values = getattr(series, "array", series)
    if isinstance(dtype, pandas.CategoricalDtype):
        return _from_codes(values.codes, dtype.categories.tolist())
    if getattr(dtype, "storage", None) == "pyarrow":
        return _number_arrow(values.__arrow_array__(), sys.modules["pyarrow"])
    return None


def _number_polars(series: Any, polars: Any) -> Numbered | None:
    dtype = type(series.dtype)
    if dtype not in (polars.Categorical, polars.Enum):
        return _number_texts(series) if dtype is polars.String else None
    codes = series.to_physical().to_numpy()  # floats, if any is null
    numbers, firsts = _number_codes(codes)
    return Numbered(numbers, series[firsts].to_list(), codes[firsts] if dtype is polars.Enum else None)


def _number_arrow(series: Any, arrow: Any) -> Numbered | None:
    chunks = series if isinstance(series, arrow.ChunkedArray) else arrow.chunked_array([series])
    if not arrow.types.is_dictionary(chunks.type):
        return _number_texts(chunks)
    if not len(chunks):
        return Numbered(np.empty(0, np.int32), [])
    whole = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    indices = whole.indices.cast(arrow.int64()).fill_null(-1) if whole.null_count else whole.indices
    return _from_codes(indices.to_numpy(), whole.dictionary.to_pylist())


def _number_texts(series: Any) -> Numbered | None:
    numbered = scan.number_texts(series) if hasattr(series, "__arrow_c_stream__") else None
    return None if numbered is None else Numbered(*numbered)
