"""Which rows each fold of a cross-validation fits, and which it scores."""

import heapq
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input.groups import read_groups
from cylogit._input.parameters import integer
from cylogit._matrix import Floats, Problem

Rows = NDArray[np.intp]


class Fold(NamedTuple):
    """Row numbers, which may repeat."""

    train: Rows | None  # None for all but the test rows
    test: Rows

    def training_weight(self, problem: Problem) -> Floats:
        """The weights under which a fit of all rows is the fit of this fold."""
        if self.train is not None:
            times = np.bincount(self.train, minlength=len(problem.y)).astype(float)
            return times if problem.weight is None else times * problem.weight
        weight = np.ones(len(problem.y)) if problem.weight is None else problem.weight.copy()
        weight[self.test] = 0
        return weight


def is_splitter(cv: Any) -> bool:
    """Whether `cv` makes its folds from the data, as scikit-learn's splitters do."""
    return hasattr(cv, "split") and not isinstance(cv, str)


def strata(problem: Problem) -> Rows:
    """Each row's class. Rows of counts go by whether their share of events is above the mean."""
    return (problem.y > problem.y.mean() if problem.n_classes == 2 else problem.y).astype(np.intp)


def make_folds(cv: Any, problem: Problem, groups: Any) -> list[Fold]:
    """The folds of a count, or of an iterable of (train, test) pairs. No row of weight 0 is held out."""
    n_rows = len(problem.y)
    if cv is None or isinstance(cv, Integral):
        n_folds = 5 if cv is None else integer("cv", cv, 2)
        rows = np.arange(n_rows) if problem.weight is None else np.flatnonzero(problem.weight)
        if groups is None:
            number = _stratified(strata(problem)[rows], n_folds)
        else:
            number = _grouped(read_groups(groups, n_rows)[0][rows], n_folds)
        return [Fold(None, rows[number == fold]) for fold in range(n_folds)]
    if isinstance(cv, str) or not np.iterable(cv):
        raise ValueError(f"cv must be a number of folds, a splitter, or an iterable of (train, test); got {cv!r}.")
    folds = [Fold(_read_rows(train, n_rows), _read_rows(test, n_rows)) for train, test in cv]
    if not folds:
        raise ValueError("cv gave no folds. A generator is spent after one fit: pass a list, or the splitter itself.")
    weight = problem.weight
    return folds if weight is None else [Fold(train, test[weight[test] > 0]) for train, test in folds]


def _read_rows(rows: Any, n_rows: int) -> Rows:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < -n_rows or rows.max() >= n_rows)):
        raise ValueError(f"Each fold of cv must be a pair of masks, or of lists of row numbers below {n_rows}.")
    return rows.astype(np.intp) % n_rows


def _stratified(classes: Rows, n_folds: int) -> Rows:
    """Each row's fold, as in an unshuffled StratifiedKFold.

    Dealing out the rows like cards, class after class in the order of first appearance, sets how many rows of a class
    each fold gets. Each fold then takes that many consecutive ones.
    """
    if len(classes) < n_folds:
        raise ValueError(f"cv={n_folds} is more folds than there are rows of positive weight: {len(classes)}.")
    by_class = classes.astype(np.uint16).argsort(kind="stable")
    members = [rows for rows in np.split(by_class, np.bincount(classes).cumsum()) if len(rows)]
    number, dealt = np.empty(len(classes), np.intp), 0
    for rows in sorted(members, key=lambda rows: rows[0]):
        counts = (len(rows) + n_folds - 1 - (np.arange(n_folds) - dealt) % n_folds) // n_folds
        number[rows] = np.arange(n_folds).repeat(counts)
        dealt += len(rows)
    return number


def _grouped(groups: Rows, n_folds: int) -> Rows:
    """Each row's fold, as in GroupKFold: from the largest group down, each goes to the fold with the fewest rows."""
    sizes = np.bincount(groups)
    if (n_groups := np.count_nonzero(sizes)) < n_folds:
        raise ValueError(f"cv={n_folds} is more folds than there are groups: {n_groups}.")
    number, filled = np.empty(len(sizes), np.intp), [(0, fold) for fold in range(n_folds)]
    for group in sizes.argsort(kind="stable")[::-1].tolist():
        n_rows, fold = filled[0]
        number[group] = fold
        heapq.heapreplace(filled, (n_rows + int(sizes[group]), fold))
    return number[groups]
