"""The numbers that go with each row: weights, offsets and binomial counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import FLOAT64, read_numbers
from cylogit._input.parameters import number
from cylogit._input.schema import some_of
from cylogit._kernels import scan
from cylogit._matrix.forms import Floats


def _refuse_first(name: str, values: Floats, wrong: NDArray[np.bool_], rule: str) -> None:
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        value = "NaN" if np.isnan(values[place]) else values[place]
        raise ValueError(f"{name} {rule}, but it is {value} at row {place[0]}.")


def read_vector(values: Any, name: str, shape: tuple[int, ...], signed: bool = False) -> Floats:
    """Contiguous finite floats of that shape; a single number stands for all. They may be the caller's own memory."""
    array = read_numbers(values, name)
    if array.shape != shape:
        if array.ndim == 0:
            array = np.full(shape, array)
        elif array.shape == (*shape, 1):
            array = array[..., 0]
        else:
            raise ValueError(f"{name} must have shape {shape}, to match the {shape[0]} rows of X; got {array.shape}.")
    array = np.ascontiguousarray(array, FLOAT64)
    if not scan.least_sign(array) >= (-1 if signed else 0):
        _refuse_first(name, array, ~np.isfinite(array), "must be finite")
        _refuse_first(name, array, array < 0, "must not be negative")
    return array


def read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """Sample weights: finite, not negative, and not all zero. None stays None."""
    if sample_weight is None:
        return None
    weight = read_vector(sample_weight, "sample_weight", (n_rows,))
    if n_rows and not weight[0] and not weight.any():
        raise ValueError("sample_weight is zero on every row: at least one weight must be positive.")
    return weight


def read_offset(offset: Any, n_rows: int, n_classes: int = 2) -> Floats | None:
    """Finite offsets: (n_rows,) for two classes, (n_rows, n_classes) for more. None stays None."""
    if offset is None:
        return None
    offset = read_numbers(offset, "offset")
    if n_classes > 2:
        return read_vector(offset, f"With {n_classes} classes, offset", (n_rows, n_classes), signed=True)
    if offset.shape == (n_rows, 2):  # one score for each class: only their difference counts
        offset = np.diff(read_vector(offset, "offset", (n_rows, 2), signed=True))
    return read_vector(offset, "offset", (n_rows,), signed=True)


def read_counts(y: Any, trials: Any, n_rows: int) -> tuple[Floats, Floats]:
    """The successes and the failures of each row."""
    successes, trials = read_vector(y, "y", (n_rows,)), read_vector(trials, "trials", (n_rows,))
    _refuse_first("trials", trials, trials != np.rint(trials), "must be a whole number")
    _refuse_first("y", successes, successes != np.rint(successes), "counts the successes, so must be a whole number")
    _refuse_first("y", successes, successes > trials, "counts the successes, so must not exceed trials")
    return successes, trials - successes


def class_factors(class_weight: Any, classes: NDArray[Any], totals: Floats | None) -> Floats:
    """The weight of each class. `totals` are their sums of sample weights, or None when the rows come in batches."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        if totals is None:
            raise ValueError(
                "class_weight='balanced' is not supported for partial_fit, which never sees all of y. "
                "Pass a dict from each class to its weight."
            )
        mean = totals.sum() / max(1, np.count_nonzero(totals))
        return np.divide(mean, totals, np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by class; got {class_weight!r}.")
    labels = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
    without = [label for label in labels if label not in class_weight]
    if without and len(labels) - len(without) < len(class_weight):
        raise ValueError(
            f"The classes, [{some_of(without)}], are not in class_weight, "
            f"and its keys [{some_of(key for key in class_weight if key not in labels)}] match no class."
        )
    return np.array([number(f"class_weight[{label!r}]", class_weight.get(label, 1), 0) for label in labels])
