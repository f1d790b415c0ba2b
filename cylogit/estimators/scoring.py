"""What `scoring` means: one of our metrics, or any scorer, shown the held-out rows with their offset."""

import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input import Schema
from cylogit._input.schema import unnamed
from cylogit._matrix import Csr, Floats, Problem
from cylogit._matrix.rowwise import class_shares, row_weights
from cylogit.estimators.folds import Rows
from cylogit.estimators.logistic import LogisticRegression
from cylogit.estimators.metrics import METRICS, Metric, take_block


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
        metric = METRICS.get("accuracy" if scoring is None else scoring)
        if metric and (len(classes) == 2 or not metric.two_classes_only):
            return metric
        if metric and scoring != "average_precision":  # scikit-learn's takes more classes
            wider = "roc_auc_ovr" if scoring == "roc_auc" else f"{scoring}_macro"
            raise ValueError(f"scoring={scoring!r} is for two classes. For {len(classes)}, use {wider!r}.")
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
