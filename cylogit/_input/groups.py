"""Group labels of any type, as sorted groups and each row's index among them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import is_missing, masked_entries
from cylogit._input.schema import some_of
from cylogit._kernels import scan


def read_groups(groups: Any, n_rows: int) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Each row's group index, and the distinct labels in order. Only those are sorted, never the rows."""
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must have one label for each of the {n_rows} rows; got shape {labels.shape}.")
    labels = np.ascontiguousarray(labels.ravel(), object if labels.dtype.kind in "OT" else None)
    if labels.dtype == object:
        numbers, found = scan.number_objects(labels)
        distinct = np.fromiter(found, object, len(found))
        missing = np.fromiter(map(is_missing, found), bool, len(found))
    else:
        numbers, firsts = scan.number_items(labels, n_rows) or (np.arange(n_rows), np.arange(n_rows))
        distinct = labels[firsts]
        missing = distinct != distinct
    mask = masked_entries(groups)
    if mask is not None or missing.any():
        raise ValueError(f"groups has a missing value at row {(missing[numbers] if mask is None else mask).argmax()}.")
    try:
        distinct, ranks = np.unique(distinct, return_inverse=True)
    except TypeError:
        raise ValueError(f"groups must be labels of one type; got {some_of(distinct)}.") from None
    return ranks.take(numbers), distinct
