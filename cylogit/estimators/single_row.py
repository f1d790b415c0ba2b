"""One row in any form, as a matrix: for what the compiled `predict_one` declines, errors included."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from cylogit._input import Schema, read_features
from cylogit._input.arrays import read_numbers
from cylogit._input.sparse import is_sparse
from cylogit._matrix.forms import Csr, Matrix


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
    if schema.columns is not None and hasattr(row, "_asdict"):  # a named tuple
        row = row._asdict()
    elif schema.columns is not None and hasattr(row, "to_dict"):  # a pandas Series
        row = row.to_dict()
    if schema.columns is None and isinstance(row, Mapping):
        places, values = _positions(row, schema.n_features_in), list(row.values())
    elif schema.has_categories or isinstance(row, Mapping):
        places, values = schema.encode_row(row, owner_name)
    else:
        return read_features(_numbers(row).reshape(1, -1), schema, owner_name)
    data = np.ascontiguousarray(_numbers(values), np.float64)
    return Csr(data, np.array(places, np.int64), np.array([0, len(places)]), (1, schema.n_encoded))


def _numbers(values: Any) -> Any:
    numbers = read_numbers(values, "the row")
    if numbers.ndim != 1:
        raise ValueError(f"predict_one takes one row of numbers; got shape {numbers.shape}.")
    return numbers


def _positions(row: Mapping[Any, Any], width: int) -> list[int]:
    for key in row:
        if not (isinstance(key, Integral) and 0 <= int(key) < width):
            raise ValueError(
                f"The model was fitted without column names, so the keys of a row are positions from 0 to {width - 1}; "
                f"got {key!r}."
            )
    return list(row)
