"""One row in any form, as a matrix: for what the compiled `predict_one` declines, errors included."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral
from typing import Any

import numpy as np

from cylogit._input import Schema, read_features
from cylogit._input.arrays import read_numbers
from cylogit._input.sparse import is_sparse
from cylogit._matrix.forms import Csr, Matrix


def by_name(row: Any) -> dict[Any, Any] | None:
    """A row with named fields as a dict; None for a mapping, which needs no change, and for any other row."""
    if hasattr(row, "_asdict"):
        return row._asdict()
    if isinstance(row, Mapping) or len(getattr(row, "shape", ())) > 1:
        return None
    for method in ("to_dict", "asDict"):  # of pandas and Spark
        if hasattr(row, method):
            return getattr(row, method)()
    if hasattr(row, "keys"):  # the rows of database drivers, which iterate over their values
        return {key: row[key] for key in list(row.keys())}
    if isinstance(row, np.void | np.ndarray) and row.dtype.names and row.size == 1:
        return dict(zip(row.dtype.names, row.item(), strict=True))
    return {field.name: getattr(row, field.name) for field in fields(row)} if is_dataclass(row) else None


def read_row(row: Any, schema: Schema, owner_name: str) -> Matrix:
    """A matrix of one row. Labels that come with the values are checked against those in training."""
    if is_sparse(row) and row.ndim == 1:
        row = row.reshape(1, -1)
    shape = getattr(row, "shape", None)
    if shape is not None and len(shape) == 2 and shape[0] == 1:
        return read_features(row, schema, owner_name)
    if isinstance(row, str | bytes | set) or not hasattr(row, "__len__") or (shape is not None and len(shape) != 1):
        found = type(row).__name__ if shape is None else f"shape {shape}"
        raise ValueError(f"predict_one takes one row: a 1-D array, a list or a dict; got {found}.")
    if schema.columns is not None:
        row = by_name(row) or row
    values = list(row.values() if isinstance(row, Mapping) else row)
    if any(isinstance(value, list | np.ndarray) and np.ndim(value) for value in values):
        raise ValueError("predict_one takes one row, with one value for each column.")
    if not isinstance(row, Mapping):
        return read_features(row[None] if isinstance(row, np.ndarray) else [values], schema, owner_name)
    if schema.columns is not None:
        if row.keys() != set(schema.columns):
            schema.check_columns(list(row))
        return read_features([[row[label] for label in schema.columns]], schema, owner_name)
    places = np.array(_positions(row, schema.n_features_in), np.int64)
    data = read_numbers(values, "the dict's values").astype(float)
    return Csr(data, places, np.array([0, len(places)]), (1, schema.n_encoded))


def _positions(row: Mapping[Any, Any], width: int) -> list[int]:
    for key in row:
        if not (isinstance(key, Integral) and 0 <= int(key) < width):
            raise ValueError(
                f"The model was fitted without column names, so the keys of a row are positions from 0 to {width - 1}; "
                f"got {key!r}."
            )
    return list(row)
