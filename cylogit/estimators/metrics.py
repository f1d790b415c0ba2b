"""The usual scores of held-out rows, as scikit-learn defines them, at a small part of its cost for a call."""

from collections.abc import Callable
from functools import partial
from math import log
from typing import Any, NamedTuple

import numpy as np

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
    order = scores.ravel().argsort()[::-1]
    ranked = scores.take(order)
    return np.add.reduceat(shares.take(order, axis=0), np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])).T


def _mean(total: float, true: Floats) -> float:
    return total / true.sum()


def _area_under_roc(by_score: Floats, true: Floats) -> float:
    others, events = by_score
    return (others / true[0] * (events.cumsum() - events / 2)).sum() / true[1] if true.all() else np.nan


def _average_precision(by_score: Floats, true: Floats) -> float:
    others, events = by_score
    return (events * _ratio(events.cumsum(), (others + events).cumsum())).sum() / true[1] if true[1] else 0.0


def _balanced_accuracy(confusion: Floats, true: Floats) -> float:
    return _ratio(confusion[0], true)[true > 0].mean()


def _f_measure(recall_share: float, average: str, confusion: Floats, true: Floats) -> float:
    """The harmonic mean of recall and precision, with those shares; 0 where it is undefined."""
    right, predicted = confusion
    if average == "_micro":
        return right.sum() / true.sum()
    each = _ratio(right, recall_share * true + (1 - recall_share) * predicted)
    return np.average(each, weights=true if average == "_weighted" else true + predicted > 0) if average else each[1]


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, np.zeros(len(part)), where=whole > 0)


class Metric(NamedTuple):
    """A score, as `finish(the sum of tally(predictions, shares) over blocks of rows, the weight of each class)`."""

    predictions: int
    tally: Callable[[Any, Floats], Any]
    finish: Callable[[Any, Floats], float] = _mean
    two_classes_only: bool = False

    def __call__(
        self, truth: Problem, rows: Rows, coefs: Floats, intercepts: Floats, settings: Settings
    ) -> list[float]:
        """The score of each of several models on some rows; NaN if there are none."""
        if not len(rows):
            return [np.nan] * len(coefs)
        tallies: list[Any] = [0.0] * len(coefs)
        true, ranks = np.zeros(truth.n_classes), self.tally is _by_score  # ranks do not add up over blocks
        step = len(rows) if ranks else _block_rows(truth)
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
                if start + step >= len(rows):
                    tallies[i] = float(self.finish(tallies[i], true))
        return tallies


def _block_rows(problem: Problem) -> int:
    """Few enough rows to stay in cache, and enough to be worth reading the coefficients for."""
    X = problem.X
    entries = (len(X.data) // X.shape[0] if isinstance(X, Csr) else X.shape[1]) + problem.n_classes
    return max(BLOCK_ENTRIES, 16 * X.shape[1]) // entries + 1


def take_block(problem: Problem, rows: Rows) -> Problem:
    """A copy of some rows."""
    X, y, weight, offset = (take_rows(part, rows) for part in (problem.X, problem.y, problem.weight, problem.offset))
    return Problem(X, y, problem.n_classes, weight, offset)


METRICS = {
    "neg_log_loss": Metric(serve.LOG_PROBABILITIES, _log_likelihood),
    "neg_brier_score": Metric(serve.PROBABILITIES, _negative_squared_error),
    "roc_auc": Metric(serve.SCORES, _by_score, _area_under_roc, two_classes_only=True),
    "average_precision": Metric(serve.SCORES, _by_score, _average_precision, two_classes_only=True),
    "accuracy": Metric(serve.CLASS_INDICES, _confusion, partial(_f_measure, 1.0, "_micro")),
    "balanced_accuracy": Metric(serve.CLASS_INDICES, _confusion, _balanced_accuracy),
} | {
    name + average: Metric(serve.CLASS_INDICES, _confusion, partial(_f_measure, share, average), not average)
    for name, share in {"precision": 0.0, "f1": 0.5, "recall": 1.0}.items()
    for average in ("", "_macro", "_micro", "_weighted")
}
