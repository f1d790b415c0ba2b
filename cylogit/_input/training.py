"""Everything that a fit is given, as one Problem."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input.features import check_weightless_rows, learn_features, read_features
from cylogit._input.labels import check_class_count, read_classes, read_labels
from cylogit._input.schema import Schema, some_of
from cylogit._input.vectors import class_factors, read_counts, read_offset, read_weights
from cylogit._kernels import scan
from cylogit._matrix.forms import Floats, Problem


class Training(NamedTuple):
    """A checked problem, and what a model needs to speak of it in the user's terms."""

    problem: Problem
    classes: NDArray[Any]
    schema: Schema


def read_training(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    classes: Any = None,
    schema: Schema | None = None,
    drop_first: bool = False,
    owner_name: str = "estimator",
    n_jobs: int | None = None,
) -> Training:
    """Check the arguments of a fit. The problem may share their memory, and must not be written.

    A batch of a stream gives `classes`, and after the first also `schema`; it may lack some classes. Otherwise every
    class returned has positive weight: the rows of one that has none are kept with weight 0, as class 0.
    """
    if schema is None:
        X, schema = learn_features(X, drop_first, n_jobs)
    else:
        X = read_features(X, schema, owner_name, n_jobs)
    n_rows = X.shape[0]
    if not n_rows or not X.shape[1]:
        check_not_empty(X.shape)
    weight = None if sample_weight is None else read_weights(sample_weight, n_rows)
    is_batch = classes is not None
    if trials is not None:
        y, classes = read_outcomes(y, trials, n_rows), np.arange(2)
    else:
        y, classes = read_labels(y, n_rows, read_classes(classes) if is_batch else None)
        if not is_batch and len(classes) != 2:
            require_two(classes, "y has")
            check_class_count(len(classes), n_rows)
    factors = None
    if class_weight is not None:
        factors = class_factors(class_weight, classes, None if is_batch else class_totals(y, weight, len(classes)))
    y, weight = weigh_rows(y, weight, factors)
    if trials is not None:
        require_two(np.flatnonzero([weight_product(1 - y, weight).any(), y.any()]), "the weighted counts have")
    if weight is not None and scan.least_sign(weight) == 0:
        check_weightless_rows(X, weight, schema)
        if not is_batch and trials is None:
            y, classes, offset = _drop_weightless_classes(y, classes, offset, weight)
    if offset is not None:
        offset = read_offset(offset, n_rows, len(classes))
    return Training(Problem(X, y, len(classes), weight, offset), classes, schema)


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Refuse an X with no rows or no columns."""
    if not all(shape):
        what = "feature" if shape[0] else "sample"
        raise ValueError(f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def require_two(classes: NDArray[Any], subject: str) -> None:
    """Refuse fewer than two classes."""
    if len(classes) == 0:
        raise ValueError("Every row has a weight of zero, so no class is left to fit.")
    if len(classes) == 1:
        raise ValueError(f"A fit needs at least 2 classes, but {subject} only one class: {some_of(classes.tolist())}.")


def weight_product(first: Floats, second: Floats | None) -> Floats:
    """The product of two weights, of which None is 1."""
    if second is None:
        return first
    with np.errstate(over="ignore"):
        product = first * second
    if np.isnan(scan.least_sign(product)):
        raise ValueError("The weights are too large: sample_weight times class_weight and trials overflows.")
    return product


def read_outcomes(y: Any, trials: Any, n_rows: int, classes: Any = None) -> Floats:
    """Each row's class index; or with trials, a line of the rows' failures and one of their successes."""
    return read_labels(y, n_rows, classes)[0] if trials is None else np.array(read_counts(y, trials, n_rows)[::-1])


def class_totals(outcomes: Floats, weight: Floats | None, n_classes: int) -> Floats:
    """The sample weight of each class."""
    if outcomes.ndim == 2:
        return weight_product(outcomes, weight).sum(axis=1)
    return np.bincount(outcomes.astype(np.intp), weight, n_classes).astype(float)


def weigh_rows(outcomes: Floats, weight: Floats | None, factors: Floats | None) -> tuple[Floats, Floats | None]:
    """y and its weight as a Problem holds them, from the sample weights and those of the classes."""
    if outcomes.ndim == 1:
        return outcomes, weight if factors is None else weight_product(factors.take(outcomes.astype(np.intp)), weight)
    counts = weight_product(weight_product(outcomes, weight), None if factors is None else factors[:, None])
    return shares_of_counts(counts[1], counts[0])


def shares_of_counts(successes: Floats, failures: Floats) -> tuple[Floats, Floats]:
    """Each row's share of events, and its weight, as if every trial were a row."""
    weight = successes + failures
    return np.divide(successes, weight, np.zeros(len(weight)), where=weight > 0), weight


def _drop_weightless_classes(
    y: Floats, classes: NDArray[Any], offset: Any, weight: Floats
) -> tuple[Floats, NDArray[Any], Any]:
    kept = np.bincount(y.astype(np.intp), weight) > 0
    if kept.all():
        return y, classes, offset
    require_two(classes[kept], "after sample_weight and class_weight there is")
    y, offset = without_classes(y, offset, kept)
    return y, classes[kept], offset


def without_classes(y: Floats, offset: Any, kept: NDArray[np.bool_]) -> tuple[Floats, Any]:
    """Renumber the kept classes. The others' rows become class 0."""
    if np.shape(offset) == (len(y), len(kept)):
        offset = np.asanyarray(offset)[:, kept]
    return np.where(kept, kept.cumsum() - 1.0, 0.0).take(y.astype(np.intp)), offset
