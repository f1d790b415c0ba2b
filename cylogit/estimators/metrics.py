"""The usual scores of held-out rows, as scikit-learn defines them, at a small part of its cost for a call."""

from collections.abc import Callable
from functools import partial
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import serve
from cylogit._matrix import Csr, Floats, Problem
from cylogit._matrix.rowwise import class_shares, row_weights, take_rows
from cylogit._solvers import NonFiniteError, Settings
from cylogit.estimators.folds import Rows

PROBABILITY_FLOOR = float(np.finfo(float).eps)  # where scikit-learn's log loss clips too
BLOCK_ENTRIES = 1 << 17

# In the tallies, `shares` is the weight of each class in each row.


def _log_likelihood(log_p: Floats, shares: Floats) -> float:
    return float(np.einsum("ik,ik", np.maximum(log_p, log(PROBABILITY_FLOOR)), shares))


def _negative_squared_error(p: Floats, shares: Floats) -> float:
    total = np.einsum("ik,ik,ij->", p, p, shares) - 2 * np.einsum("ik,ik", p, shares) + shares.sum()
    return -float(total) / (2 if p.shape[1] == 2 else 1)


def _confusion(predicted: Rows, shares: Floats) -> Floats:
    """Each class's weight that is predicted rightly, and that is predicted at all."""
    right, n_classes = shares[np.arange(len(shares)), predicted], shares.shape[1]
    return np.array([np.bincount(predicted, weight, n_classes) for weight in (right, np.einsum("ik->i", shares))])


def _by_score(scores: Floats, shares: Floats) -> Floats:
    """The weight of each of two classes at each distinct score, from the highest down."""
    order = scores.argsort()[::-1]
    ranked = scores.take(order)
    return np.add.reduceat(shares.take(order, axis=0), np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])).T


def _area_under_roc(scores: Floats, shares: Floats) -> float:
    others, events = _by_score(scores[:, -1], shares)
    if not (others.any() and events.any()):
        return np.nan
    return (others / others.sum() * (events.cumsum() - events / 2)).sum() / events.sum()


def _area_against_the_rest(is_weighted: bool, p: Floats, shares: Floats) -> float:
    if p.shape[1] == 2:
        return _area_under_roc(p, shares)
    weight, true = np.einsum("ik->i", shares), np.einsum("ik->k", shares)
    counted = np.flatnonzero(true) if is_weighted else np.arange(len(true))
    areas = [_area_under_roc(p[:, k, None], np.column_stack([weight - shares[:, k], shares[:, k]])) for k in counted]
    return np.average(areas, weights=true[counted] if is_weighted else None)


def _average_precision(scores: Floats, shares: Floats) -> float:
    others, events = _by_score(scores[:, -1], shares)
    return (events * _ratio(events.cumsum(), (others + events).cumsum())).sum() / events.sum() if events.any() else 0.0


def _mean(total: float, true: Floats) -> float:
    return total / true.sum()


def _accuracy(confusion: Floats, true: Floats) -> float:
    return confusion[0].sum() / true.sum()


def _balanced_accuracy(confusion: Floats, true: Floats) -> float:
    return _ratio(confusion[0], true)[true > 0].mean()


def _matthews_correlation(confusion: Floats, true: Floats) -> float:
    p, t = confusion[1] / confusion[1].sum(), true / true.sum()
    variances = (p * (1 - p)).sum() * (t * (1 - t)).sum()
    return (_accuracy(confusion, true) - (p * t).sum()) / np.sqrt(variances) if variances else 0.0


def _overlap(of_missed: float, of_false: float, average: str, confusion: Floats, true: Floats) -> float:
    """right / (right + of_missed * missed + of_false * false alarms), and 0 where that is undefined."""
    right, predicted = confusion
    whole = of_missed * true + of_false * predicted + (1 - of_missed - of_false) * right
    if average == "micro":
        return right.sum() / whole.sum()
    each = _ratio(right, whole)
    if average == "binary":
        return each[1]
    return np.average(each, weights={"weighted": true, "macro": true + predicted > 0, "all classes": None}[average])


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, np.zeros(len(part)), where=whole > 0)


class Metric(NamedTuple):
    """A score, as `finish(the sum of tally(predictions, shares) over blocks of rows, the weight of each class)`.

    Ranks do not add up over blocks. Their metrics have no `finish`: the tally of all the rows is the score.
    """

    predictions: int
    tally: Callable[[Any, Floats], Any]
    finish: Callable[[Any, Floats], float] | None = None
    two_classes_only: bool = False

    def __call__(
        self, truth: Problem, rows: Rows, coefs: Floats, intercepts: Floats, settings: Settings
    ) -> list[float]:
        """The score of each of several models on some rows; NaN if there are none."""
        if not len(rows):
            return [np.nan] * len(coefs)
        tallies: list[Any] = [0.0] * len(coefs)
        true, step = np.zeros(truth.n_classes), _block_rows(truth) if self.finish else len(rows)
        for start in range(0, len(rows), step):
            block = take_block(truth, rows[start : start + step])
            shares = class_shares(block) * row_weights(block)[:, None]
            true += np.einsum("ik->k", shares)
            for i, (coef, intercept) in enumerate(zip(coefs, intercepts, strict=True)):
                predicted, finite = serve.predict(
                    block.X, coef, intercept, block.offset, self.predictions, 0.5, lambda: settings.n_threads
                )
                if not finite:
                    raise NonFiniteError
                if settings.heartbeat is not None:
                    settings.heartbeat()
                tallies[i] += self.tally(predicted, shares)
        return [float(self.finish(tally, true) if self.finish else tally) for tally in tallies]


def _block_rows(problem: Problem) -> int:
    """Few enough rows to stay in cache, and enough to be worth reading the coefficients for."""
    X = problem.X
    entries = (len(X.data) // X.shape[0] if isinstance(X, Csr) else X.shape[1]) + problem.n_classes
    return max(BLOCK_ENTRIES, 16 * X.shape[1]) // entries + 1


def take_block(problem: Problem, rows: Rows) -> Problem:
    """A copy of some rows."""
    X, y, weight, offset = (take_rows(part, rows) for part in (problem.X, problem.y, problem.weight, problem.offset))
    return Problem(X, y, problem.n_classes, weight, offset)


def overlap_metric(of_missed: float, of_false: float, average: str) -> Metric:
    """Precision, recall, an F-measure or the Jaccard index, by what a miss and a false alarm count for."""
    return Metric(serve.CLASS_INDICES, _confusion, partial(_overlap, of_missed, of_false, average), average == "binary")


OVERLAPS = {"precision": (0.0, 1.0), "recall": (1.0, 0.0), "f1": (0.5, 0.5), "jaccard": (1.0, 1.0)}
AVERAGES = {"": "binary", "_macro": "macro", "_micro": "micro", "_weighted": "weighted"}
METRICS = {
    "neg_log_loss": Metric(serve.LOG_PROBABILITIES, _log_likelihood, _mean),
    "neg_brier_score": Metric(serve.PROBABILITIES, _negative_squared_error, _mean),
    "roc_auc": Metric(serve.SCORES, _area_under_roc, two_classes_only=True),
    "roc_auc_ovr": Metric(serve.PROBABILITIES, partial(_area_against_the_rest, False)),
    "roc_auc_ovr_weighted": Metric(serve.PROBABILITIES, partial(_area_against_the_rest, True)),
    "average_precision": Metric(serve.SCORES, _average_precision, two_classes_only=True),
    "accuracy": Metric(serve.CLASS_INDICES, _confusion, _accuracy),
    "balanced_accuracy": Metric(serve.CLASS_INDICES, _confusion, _balanced_accuracy),
    "matthews_corrcoef": Metric(serve.CLASS_INDICES, _confusion, _matthews_correlation),
} | {
    name + suffix: overlap_metric(*costs, average)
    for name, costs in OVERLAPS.items()
    for suffix, average in AVERAGES.items()
}


def with_absent_classes(present: NDArray[np.bool_], coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
    """A model of the classes present, as one of all. An absent one's score is their mean plus the log of the floor."""
    each = np.zeros((len(present), coef.shape[1] + 1))
    each[np.flatnonzero(present)[-len(coef) :]] = np.column_stack([coef, intercept])
    each[~present] = each[present].mean(axis=0)
    each[~present, -1] += log(PROBABILITY_FLOOR)
    each = each if len(present) > 2 else np.diff(each, axis=0)
    return each[:, :-1], each[:, -1]
