"""Labels of any type, as sorted classes and each row's index among them."""

import sys
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import FLOAT64, is_missing, masked_entries
from cylogit._input.schema import some_of
from cylogit._input.series import number_objects, number_series
from cylogit._input.sparse import is_sparse
from cylogit._kernels import scan
from cylogit._matrix.forms import Floats
from cylogit._warnings import warn

MAX_CLASSES = 65_536
FIRST_LOOK = 1024  # rows that show whether a quick way can work
ALWAYS_PLAUSIBLE_CLASSES = 100  # more than these need two rows each, on average


class DataConversionWarning(UserWarning):
    """Stands in for scikit-learn's warning of that name while scikit-learn is not loaded."""


def read_labels(y: Any, n_rows: int, classes: Any = None) -> tuple[Floats, NDArray[Any]]:
    """Each row's class index, in a new float64 array, and the sorted classes: those in y, or else the given ones.

    Given classes must already be sorted and distinct, and a label outside them is an error.
    """
    if type(y) is np.ndarray and y.ndim == 1:
        codes, found = _rank(y)
    elif type(y) in (list, tuple) and y and isinstance(y[0], str):  # quicker as objects than as an array of strings
        codes, found = _rank(np.fromiter(y, object, len(y)))
        found = found.astype(str) if type(y[0]) in (str, np.str_) else found
    elif numbered := number_series(y):
        codes, found = _sort_classes(numbered.numbers, np.fromiter(numbered.values, object))
    else:
        codes, found = _rank(_as_vector(y))
    if len(codes) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: X has {n_rows} rows, and y has {len(codes)}.")
    if classes is not None:
        return _among(classes, codes, found), classes
    return codes, found


def check_class_count(n_classes: int, n_rows: int) -> None:
    """Refuse a target that cannot be meant as classes."""
    if n_classes > ALWAYS_PLAUSIBLE_CLASSES and 2 * n_classes > n_rows:
        raise _too_many(str(n_classes), n_rows)


def read_classes(classes: Any) -> NDArray[Any]:
    """The classes that a user lists, sorted and distinct."""
    if type(classes) is np.ndarray and classes.ndim == 1 and classes.dtype.kind in "iubU":
        listed = classes.tolist()
        if len(listed) > 1 and listed == sorted(set(listed)):
            return classes.copy()
    listed = list(classes)
    classes = read_labels(classes if isinstance(classes, np.ndarray) else listed, len(listed))[1]
    if len(classes) < 2:
        raise ValueError(f"classes must list at least 2 classes; got {len(classes)} class.")
    return classes


def unknown_labels_error(unknown: list[Any], known: list[Any]) -> ValueError:
    """The error for labels that are none of the classes."""
    return ValueError(f"y has labels that are not in classes: {some_of(unknown)}. The classes are {some_of(known)}.")


def _too_many(count: str, n_rows: int) -> ValueError:
    return ValueError(
        f"y has {count} distinct values in {n_rows} rows, so it looks like an ID or a continuous value, not classes. "
        "Check that it is the right column, or group its values."
    )


def _as_vector(y: Any) -> NDArray[Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if is_sparse(y):
        raise ValueError("y should be a 1d array of labels, not a sparse matrix.")
    array = np.asarray(y)
    if array.dtype.kind in "US" and isinstance(y, list | tuple):  # NumPy would turn a NaN among strings into "nan"
        _rank(np.array(y, dtype=object).ravel())
    if array.ndim == 2 and array.shape[1] == 1:
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", DataConversionWarning)
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel(), or the column itself."
        warn(category(message))
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"y should be a 1d array with one label for each row; got shape {array.shape}.")
    if (mask := masked_entries(y)) is not None:
        raise _missing(mask.argmax())
    return array


def _missing(row: Any) -> ValueError:
    return ValueError(f"Input y contains NaN. The label at row {row} is missing.")


def _rank(y: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """What np.unique finds, without sorting the rows."""
    kind = y.dtype.kind
    if kind in "iubf" and (whole := scan.rank_integers(codes := y.astype(FLOAT64))) is not None:
        return codes, np.array(whole, y.dtype if y.dtype.isnative else y.dtype.newbyteorder())
    if kind == "T" and (numbered := scan.number_items(np.ascontiguousarray(y), FIRST_LOOK)):
        # Items with equal bytes are equal strings. Long strings all differ in their bytes, and go on as objects.
        codes, classes = _sort_classes(numbered[0], y[numbered[1]].astype(object))
        return codes, classes.astype(y.dtype)
    if kind in "OT":
        try:
            numbers, distinct, _ = number_objects(y)
        except TypeError as error:
            raise ValueError(f"Unknown label type: each label must be one number or string ({error}).") from None
        codes, classes = _sort_classes(numbers, np.fromiter(distinct, object))
        return codes, classes.astype(y.dtype) if kind == "T" else classes
    if kind in "cV":
        raise ValueError(f"Unknown label type: {y.dtype}." + " Complex data not supported." * (kind == "c"))
    if kind == "f":
        _check_whole(y[:FIRST_LOOK])
    numbered = scan.number_items(np.ascontiguousarray(y), MAX_CLASSES)
    if numbered is None:
        raise _too_many(f"over {MAX_CLASSES}", len(y))
    return _sort_classes(numbered[0], y[numbered[1]])


def _check_whole(labels: NDArray[Any], numbers: NDArray[Any] | None = None) -> None:
    """Refuse floats that are no whole numbers: the rows' labels, or distinct ones that `numbers` refer to."""
    wrong = (labels != np.rint(labels)) | np.isinf(labels)
    if not wrong.any():
        return
    row = (wrong if numbers is None else wrong[numbers]).argmax()
    label = labels[row if numbers is None else numbers[row]]
    if np.isnan(label):
        raise _missing(row)
    if np.isinf(label):
        raise ValueError(f"Input y contains infinity or a value too large for dtype('float64'). It is at row {row}.")
    raise ValueError(
        f"Unknown label type: continuous. y is {label} at row {row}, but a classifier needs classes. "
        "For shares of successes, pass their counts as y, with trials=."
    )


def _sort_classes(numbers: NDArray[Any], distinct: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    if len(distinct) > MAX_CLASSES:
        raise _too_many(str(len(distinct)), len(numbers))
    if distinct.dtype.kind in "OmM" and any(missing := list(map(is_missing, distinct))):
        raise _missing(np.array(missing)[numbers].argmax())
    if distinct.dtype.kind == "O" and all(isinstance(label, (Number, np.bool_)) for label in distinct):
        distinct = np.array(distinct.tolist())
    if distinct.dtype.kind == "f":
        _check_whole(distinct, numbers)
    try:
        classes = np.sort(distinct)
    except TypeError:
        raise ValueError(f"Unknown label type: y mixes types that have no order: {some_of(distinct)}.") from None
    if np.count_nonzero(classes[1:] == classes[:-1]):  # equal values with different bytes, such as 0.0 and -0.0
        classes = np.unique(classes)
    return classes.searchsorted(distinct).astype(FLOAT64).take(numbers), classes


def _among(classes: NDArray[Any], codes: Floats, found: NDArray[Any]) -> Floats:
    """Turn indices into `found` into indices into `classes`."""
    labels, known = found.tolist(), classes.tolist()
    if labels == known[: len(labels)]:
        return codes
    index = {label: float(k) for k, label in enumerate(known)}
    if unknown := [label for label in labels if label not in index]:
        raise unknown_labels_error(unknown, known)
    if len(labels) == 1:
        codes.fill(index[labels[0]])
        return codes
    return np.array([index[label] for label in labels]).take(codes.astype(np.intp))
