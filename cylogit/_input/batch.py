"""The arguments of many fits at once, as one Batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import is_missing, masked_entries, read_numbers
from cylogit._input.features import learn_features
from cylogit._input.frames import is_frame, learn_frame
from cylogit._input.groups import read_groups
from cylogit._input.labels import read_labels
from cylogit._input.schema import Schema, some_of, unnamed
from cylogit._input.series import number_objects
from cylogit._input.vectors import read_vector
from cylogit._matrix.forms import Floats, Matrix

_FORMS = (
    "X of shape (n_fits, n_rows, n_features); or X of shape (n_rows, n_features) with y or sample_weight of shape "
    "(n_fits, n_rows), or with groups of shape (n_rows,)"
)


class Batch(NamedTuple):
    """Two-class problems. X and y may hold NaN."""

    n_fits: int
    X: Matrix  # (n_fits, n, p), or (n, p) if shared
    y: Floats  # 0 or 1; contiguous, (n_fits, n), or (1, n) if shared
    weight: Floats | None  # likewise
    group_of_row: NDArray[np.intp] | None
    groups: NDArray[Any] | None
    classes: NDArray[Any]
    schema: Schema


def read_batch(X: Any, y: Any, groups: Any, sample_weight: Any, drop_first: bool) -> Batch:
    """Check what is common to all the fits. What spoils only one is left for its status."""
    given, gaps = X, list[NDArray[np.bool_]]()
    if isinstance(X, list | tuple) or len(getattr(X, "shape", ())) > 2:
        X = read_numbers(X, "X")
    if isinstance(X, np.ndarray) and X.ndim == 3:
        schema, counts = unnamed(X.shape[2]), {"X": len(X)}
    else:
        (X, schema), counts = learn_frame(X, drop_first, gaps) if is_frame(X) else learn_features(X, drop_first), {}
    n_rows = X.shape[-2]
    if not n_rows or not X.shape[-1]:
        raise ValueError(f"X needs at least one row and one feature; got shape {X.shape}.")

    labels = np.asanyarray(y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and (labels == "nan").any():  # or NaN among strings
        labels = np.array(y, object)
    weight = None if sample_weight is None else read_numbers(sample_weight, "sample_weight")
    if weight is not None and weight.ndim == 0:
        weight = np.full(n_rows, weight)
    for name, values in (("y", labels), ("sample_weight", weight)):
        if values is not None and (values.ndim not in (1, 2) or values.shape[-1] != n_rows):
            hint = " Transpose it if each column is one fit." if values.ndim == 2 and len(values) == n_rows else ""
            raise ValueError(
                f"{name} must have shape ({n_rows},) or (n_fits, {n_rows}), to match X; got {values.shape}.{hint}"
            )
        if values is not None and values.ndim == 2:
            counts[name] = len(values)
    if bool(counts) == (groups is not None):
        raise ValueError(f"fit_many takes {_FORMS}.")
    if len(set(counts.values())) > 1:
        raise ValueError(f"The numbers of fits differ: {', '.join(f'{n} in {name}' for name, n in counts.items())}.")

    group_of_row, groups = (None, None) if groups is None else read_groups(groups, n_rows)
    n_fits = max(counts.values()) if groups is None else len(groups)
    codes, classes = _read_outcomes(labels.ravel())
    weight = None if weight is None else _read_weights(weight.reshape(-1, n_rows))
    codes = codes.reshape(-1, n_rows)
    if gaps:
        missing = np.any(gaps, axis=0)
        if groups is None and (weight is None or weight[:, missing].any(axis=1).all()):
            learn_frame(given, drop_first)  # it spoils every fit, so raise the error that names it
        codes = np.where(missing, np.nan, codes)  # in y, since a reference level has no column to hold NaN
    return Batch(n_fits, X, codes, weight, group_of_row, groups, classes, schema)


def _read_outcomes(labels: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """0 and 1 for the two classes of all the fits together, and NaN for a label that is missing or masked."""
    mask, labels = masked_entries(labels), np.asarray(labels)
    missing: Any = np.isnan(labels) if labels.dtype.kind == "f" else False
    if labels.dtype == object:
        numbers, values, _ = number_objects(labels)
        missing = np.fromiter(map(is_missing, values), bool)[numbers]
    missing = missing if mask is None else missing | mask
    if missing is False or not missing.any():
        codes, classes = read_labels(labels, len(labels))
    else:
        codes, present = np.full(len(labels), np.nan), labels[~missing]
        codes[~missing], classes = read_labels(present, len(present))
    if len(classes) > 2:
        raise ValueError(f"fit_many takes two classes, but y has {len(classes)}: {some_of(classes.tolist())}.")
    return codes, classes


def _read_weights(weight: NDArray[Any]) -> Floats:
    try:
        return read_vector(weight, "sample_weight", weight.shape)
    except ValueError:  # find the fit, so that the message can name it and the row
        for fit, row in enumerate(weight):
            read_vector(row, "sample_weight" if len(weight) == 1 else f"sample_weight[{fit}]", row.shape)
        raise
