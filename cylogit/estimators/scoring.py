"""Scores of held-out rows: the usual ones on the kernels, and any other through scikit-learn."""

import copy
import inspect
from collections.abc import Callable, Iterable
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input import Schema
from cylogit._input.schema import unnamed
from cylogit._kernels import serve
from cylogit._matrix import Csr, Floats, Problem
from cylogit._matrix.rowwise import class_shares, row_weights, take_rows
from cylogit._solvers import NonFiniteError
from cylogit.estimators.folds import Rows
from cylogit.estimators.logistic import LogisticRegression

PROBABILITY_FLOOR = float(np.finfo(float).eps)  # where scikit-learn's log loss clips too
BLOCK_ENTRIES = 1 << 17


def _floored_log_likelihood(log_p: Floats, shares: Floats, weight: Floats) -> float:
    return float(np.einsum("i,i", np.maximum(log_p, log(PROBABILITY_FLOOR)).ravel(), shares.ravel()))


def _hits(predicted: Rows, shares: Floats, weight: Floats) -> float:
    return float(shares[np.arange(len(shares)), predicted].sum())


def _negative_squared_error(p: Floats, shares: Floats, weight: Floats) -> float:
    total = np.einsum("ik,ik,i", p, p, weight) - 2 * np.einsum("ik,ik", p, shares) + weight.sum()
    return -float(total) / (2 if p.shape[1] == 2 else 1)


def _area_under_roc(scores: Floats, shares: Floats, weight: Floats) -> float:
    order = scores.ravel().argsort()
    ranked = scores.take(order)
    ties = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    others, events = (np.add.reduceat(side.take(order), ties) for side in shares.T)
    if not (others.any() and events.any()):
        return np.nan
    return float((events / events.sum() * (others.cumsum() - others / 2)).sum() / others.sum() * weight.sum())


class Metric(NamedTuple):
    """A score as `total(predictions, weight of each class in each row, weight)` over the sum of the weights."""

    predictions: int
    total: Callable[[Any, Floats, Floats], float]
    adds_up: bool = True  # over blocks of rows

    def __call__(self, truth: Problem, rows: Rows, coefs: Floats, intercepts: Floats, n_threads: int) -> Floats:
        """The score of each of several models on some rows; NaN where there is none."""
        X = truth.X
        width = len(X.data) // X.shape[0] if isinstance(X, Csr) else X.shape[1]
        step = max(BLOCK_ENTRIES // (width + truth.n_classes), 256)
        if isinstance(X, Csr):  # a block must be worth reading the coefficients for
            step = max(step, 4 * X.shape[1] // (width + 1))
        step = step if self.adds_up else max(1, len(rows))
        totals, total_weight = np.zeros(len(coefs)), 0.0
        for start in range(0, len(rows), step):
            block = take_block(truth, rows[start : start + step])
            weight = row_weights(block)
            shares = class_shares(block) * weight[:, None]
            for i, (coef, intercept) in enumerate(zip(coefs, intercepts, strict=True)):
                predicted, finite = serve.predict(
                    block.X, coef, intercept, block.offset, self.predictions, 0.5, lambda: n_threads
                )
                if not finite:
                    raise NonFiniteError
                totals[i] += self.total(predicted, shares, weight)
            total_weight += weight.sum()
        return totals / total_weight if total_weight else np.full(len(coefs), np.nan)


METRICS = {
    "neg_log_loss": Metric(serve.LOG_PROBABILITIES, _floored_log_likelihood),
    "accuracy": Metric(serve.CLASS_INDICES, _hits),
    "neg_brier_score": Metric(serve.PROBABILITIES, _negative_squared_error),
    "roc_auc": Metric(serve.SCORES, _area_under_roc, adds_up=False),
}


def take_block(problem: Problem, rows: Rows) -> Problem:
    """A copy of some rows."""
    X, y, weight, offset = (take_rows(part, rows) for part in (problem.X, problem.y, problem.weight, problem.offset))
    return Problem(X, y, problem.n_classes, weight, offset)


class ScoredModel(LogisticRegression):
    """The model that a scorer is shown. Scorers never pass an offset, so it holds that of the rows to score."""

    _offset: Any = None

    def _predict(self, X: Any, offset: Any, *args: Any, **options: Any) -> NDArray[Any]:
        return super()._predict(X, self._offset if offset is None else offset, *args, **options)

    def show(
        self, coef: Floats, intercept: Floats, classes: NDArray[Any], schema: Schema, offset: Any
    ) -> "ScoredModel":
        """Take on a fit."""
        self._set_fitted(coef, intercept, classes, schema, _offset=offset)
        return self


def read_scoring(scoring: Any, classes: NDArray[Any], name_all_classes: bool) -> Metric | Callable[..., float]:
    """One of our metrics, or else a callable ``scorer(model, X, y)``."""
    if scoring is None or isinstance(scoring, str):
        if scoring == "roc_auc" and len(classes) > 2:
            raise ValueError(f"scoring='roc_auc' is for two classes. For {len(classes)}, use 'roc_auc_ovr'.")
        if metric := METRICS.get("accuracy" if scoring is None else scoring):
            return metric
        try:
            from sklearn.metrics import get_scorer
        except ImportError as error:
            raise ImportError(f"scoring={scoring!r} needs scikit-learn; {', '.join(METRICS)} do not.") from error
        scoring = get_scorer(scoring)
    if not callable(scoring):
        raise ValueError(f"scoring must be a scorer's name or a callable scorer(model, X, y); got {scoring!r}.")
    if not hasattr(scoring, "_score_func"):
        return scoring
    # As in scikit-learn's own class, a metric is told which class is the event, and of those that its rows may lack.
    told = {"pos_label": classes[1]} if len(classes) == 2 else {}
    told |= {"labels": classes} if name_all_classes else {}
    arguments, scoring = inspect.signature(scoring._score_func).parameters, copy.copy(scoring)
    scoring._kwargs = {name: value for name, value in told.items() if name in arguments} | scoring._kwargs
    return scoring


class HeldOut(NamedTuple):
    """How the fits of a fold are scored."""

    scorer: Metric | Callable[..., float]
    truth: Problem  # with the weights that count in a score
    classes: NDArray[Any]
    metadata: dict[str, Any]  # the keyword arguments of a scorer that is not a Metric
    counts: bool  # whether each row stands for several trials

    def call_scorer(self, rows: Rows, models: Iterable[tuple[float, float, Floats]]) -> list[float]:
        """Score each model, given as C, l1_ratio and its coefficients with the intercept last."""
        scorer: Any = self.scorer
        X, y, offset, metadata = self._arguments(rows)
        schema, scores = unnamed(X.shape[1]), []
        for C, l1_ratio, fit in models:
            model = ScoredModel(C=C, l1_ratio=l1_ratio)
            model.show(fit[:, :-1].copy(), fit[:, -1].copy(), self.classes, schema, offset)
            scores.append(float(scorer(model, X, y, **metadata)))
        return scores

    def _arguments(self, rows: Rows) -> tuple[Any, NDArray[Any], Floats | None, dict[str, Any]]:
        """X, y, the offset and the metadata of some rows. A row of counts becomes one row for each class."""
        shares = class_shares(self.truth._replace(y=self.truth.y[rows]))
        places, codes = np.nonzero(shares)
        rows, each_row = rows[places], self.truth.y.shape
        block = take_block(self.truth, rows)
        metadata = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == each_row else value
            for name, value in self.metadata.items()
        }
        if self.counts:
            metadata["sample_weight"] = row_weights(block) * shares[places, codes]
        X: Any = block.X
        if isinstance(X, Csr):
            from scipy.sparse import csr_matrix

            X = csr_matrix((X.data, X.indices, X.indptr), X.shape)
        return X, self.classes[codes], block.offset, metadata
