"""What `scoring` means: one of our metrics, or any scorer, shown the held-out rows with their offset."""

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input import Schema
from cylogit._input.labels import unknown_labels_error
from cylogit._input.parameters import number
from cylogit._input.schema import unnamed
from cylogit._input.truth import Truth
from cylogit._kernels import serve
from cylogit._matrix import Csr, Floats, Problem
from cylogit._matrix.rowwise import class_shares, row_weights
from cylogit._solvers import Settings
from cylogit._warnings import warn
from cylogit.estimators.folds import Rows
from cylogit.estimators.logistic import LogisticRegression
from cylogit.estimators.metrics import (
    AVERAGES,
    METRICS,
    OVERLAPS,
    PROBABILITY_FLOOR,
    Metric,
    overlap_metric,
    take_block,
    with_absent_classes,
)
from cylogit.estimators.protocol import routing_is_on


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
    """One of our metrics, or else a callable ``scorer(model, X, y)``.

    As in scikit-learn's own class, a metric is told which class is the event, and of those that a fold may lack.
    """
    scoring = "accuracy" if scoring is None else scoring
    if isinstance(scoring, str):
        metric, kind = METRICS.get(scoring), scoring.removesuffix("_macro")
        if name_all_classes and kind != scoring and kind in OVERLAPS:
            return overlap_metric(*OVERLAPS[kind], "all classes")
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
    if _name_in_sklearn(scoring):
        raise ValueError(f"scoring is the metric {scoring.__name__}. Pass sklearn.metrics.make_scorer of it.")
    if not hasattr(scoring, "_score_func"):
        return scoring
    metric = _same_metric(scoring, classes, name_all_classes)
    if metric and (len(classes) == 2 or not metric.two_classes_only):
        return metric
    told = {"pos_label": classes[1]} if len(classes) == 2 else {}
    told |= {"labels": classes} if name_all_classes else {}
    arguments, scoring = inspect.signature(scoring._score_func).parameters, copy.copy(scoring)
    scoring._kwargs = {name: value for name, value in told.items() if name in arguments} | scoring._kwargs
    return scoring


def _name_in_sklearn(function: Any) -> str:
    """The name of one of scikit-learn's metric functions; empty for anything else."""
    name = getattr(function, "__name__", "")
    return name if getattr(sys.modules.get("sklearn.metrics"), name, None) is function else ""


def _same_metric(scorer: Any, classes: NDArray[Any], name_all_classes: bool) -> Metric | None:
    """Our metric that gives what a scorer from `make_scorer` does, if it has no option that ours lacks."""
    if type(scorer).__module__ != "sklearn.metrics._scorer" or routing_is_on():  # routing may give it other weights
        return None
    name, options = _name_in_sklearn(scorer._score_func).removesuffix("_score"), dict(scorer._kwargs)
    method = scorer._response_method if isinstance(scorer._response_method, str) else scorer._response_method[0]
    if options.pop("pos_label", None) not in (None, classes[-1]):
        return None
    match name, method, scorer._sign:
        case "accuracy" | "balanced_accuracy" | "matthews_corrcoef", "predict", 1:
            metric = METRICS[name]
        case "log_loss" | "brier_score_loss", "predict_proba", -1:
            metric = METRICS["neg_" + name.replace("score_loss", "score")]
        case "roc_auc", "predict_proba", 1 if options == {"multi_class": "ovr"}:
            return METRICS["roc_auc_ovr"]
        case "roc_auc" | "average_precision", "decision_function" | "predict_proba", 1:
            metric = METRICS[name]._replace(predictions=serve.PROBABILITIES) if "proba" in method else METRICS[name]
        case "precision" | "recall" | "f1" | "fbeta" | "jaccard", "predict", 1:
            average, beta = options.pop("average", "binary"), options.pop("beta", None) if name == "fbeta" else 1
            if average not in AVERAGES.values() or options.pop("zero_division", 0) != 0 or beta is None:
                return None
            of_false = 1 / (1 + number("beta", beta, 0, np.inf, "[]") ** 2)
            average = "all classes" if average == "macro" and name_all_classes else average
            metric = overlap_metric(*OVERLAPS.get(name, (1 - of_false, of_false)), average)
        case _:
            return None
    return None if options else metric


def score_outcomes(metric: Metric, scores: Floats, truth: Truth, classes: NDArray[Any]) -> float:
    """A metric of one model's scores, which stand in for X under coefficients that change nothing."""
    scores = scores.reshape(len(scores), -1)
    n_classes, coef, intercept = len(classes) + len(truth.unseen), np.eye(scores.shape[1]), np.zeros(scores.shape[1])
    if truth.unseen:
        error = unknown_labels_error(truth.unseen, classes.tolist())
        if metric.two_classes_only:
            raise error
        warn(UserWarning(f"{error} The others are scored at a probability of {PROBABILITY_FLOOR:.1e}."))
        coef, intercept = with_absent_classes(np.arange(n_classes) < len(classes), coef, intercept)
    rows = np.arange(len(scores)) if truth.weight is None else np.flatnonzero(truth.weight)
    return metric(Problem(scores, truth.y, n_classes, truth.weight), rows, coef[None], intercept[None], Settings())[0]


class HeldOut(NamedTuple):
    """How the fits of a fold are scored."""

    scorer: Metric | Callable[..., float]
    truth: Problem  # with the weights that count in a score
    classes: NDArray[Any]
    metadata: dict[str, Any]  # the keyword arguments of a scorer that is not a Metric
    counts: bool  # whether each row stands for several trials

    def call_scorer(self, rows: Rows, Cs: Floats, l1_ratio: float, fits: Floats) -> list[float]:
        """Score the fit at each C, given as its coefficients with the intercept last; NaN if there are no rows."""
        if not len(rows):
            return [np.nan] * len(Cs)
        scorer: Any = self.scorer
        X, y, offset, metadata = self._arguments(rows)
        schema, scores = unnamed(X.shape[1]), []
        for C, fit in zip(Cs, fits, strict=True):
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
