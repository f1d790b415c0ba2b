"""The outcomes that a fitted model is scored against."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input.labels import read_labels
from cylogit._input.schema import some_of
from cylogit._input.training import shares_of_counts, weight_product
from cylogit._input.vectors import read_counts, read_weights
from cylogit._matrix.forms import Floats


class Truth(NamedTuple):
    """y and its weights as a Problem holds them. Labels that the model never saw are numbered on after its classes."""

    y: Floats
    weight: Floats | None
    unseen: list[Any]  # in rows of positive weight


def read_truth(y: Any, n_rows: int, classes: NDArray[Any], sample_weight: Any, trials: Any) -> Truth:
    """Check the arguments of a score."""
    weight = read_weights(sample_weight, n_rows)
    unseen: list[Any] = []
    if trials is None:
        y, found = read_labels(y, n_rows)
        labels, known = found.tolist(), classes.tolist()
        if labels != known[: len(labels)]:
            y, unseen = _renumber(y.astype(np.intp), labels, known, weight)
    elif len(classes) == 2:
        y, trials = shares_of_counts(*read_counts(y, trials, n_rows))
        weight = weight_product(trials, weight)
    else:
        raise ValueError(f"trials applies to two classes, but this model has {len(classes)}.")
    if not n_rows or (trials is not None and weight is not None and not weight.any()):
        raise ValueError("There are no rows to score.")
    return Truth(y, weight, unseen)


def _renumber(
    codes: NDArray[np.intp], labels: list[Any], known: list[Any], weight: Floats | None
) -> tuple[Floats, list[Any]]:
    if isinstance(labels[0], str) != isinstance(known[0], str):
        raise ValueError(f"y has labels such as {some_of(labels, 3)}, but the classes are {some_of(known)}.")
    index = {label: k for k, label in enumerate(known)}
    for label, total in zip(labels, np.bincount(codes, weight), strict=True):
        if total:
            index.setdefault(label, len(index))
    return np.array([index.get(label, 0) for label in labels], float).take(codes), list(index)[len(known) :]
