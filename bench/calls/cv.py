"""Cross-validation on the same grid and folds, to the same scores."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.metrics import cohen_kappa_score, fbeta_score, make_scorer
from sklearn.model_selection import GridSearchCV

import cylogit
from bench.calls._sklearn import fastest
from bench.race.datasets import clicks, correlated, odd_against_even, read, standardised, tfidf
from bench.timing import Comparison, best_time

SAME_SCORES = 1e-3  # the largest relative gap in any fold's score at any C
RIDGE = [{"solver": name} for name in ("newton-cholesky", "lbfgs", "newton-cg")]
WIDE = [{"solver": "newton-cg"}, {"solver": "lbfgs"}]
IN_TWO_JOBS = [entrant | {"n_jobs": 2} for entrant in RIDGE]
WIDE_IN_TWO_JOBS = [entrant | {"n_jobs": 2} for entrant in WIDE]
GRID = np.geomspace(1e-4, 1e2, 10)
SPARSE_GRID = np.geomspace(5e-3, 10, 10)  # saga stops short wherever every coefficient is zero
LASSO = [{"solver": "saga", "n_jobs": 2}, {"solver": "liblinear", "intercept_scaling": 100, "n_jobs": 2}]


def _agree(scores: Any, exact: Any) -> bool:
    return np.allclose(scores, exact, rtol=SAME_SCORES, atol=0)


def _compare(task: str, X: Any, y: Any, entrants: list[dict], **options: Any) -> Comparison:
    options = {"Cs": GRID, "l1_ratios": [0], "scoring": "neg_log_loss", "use_legacy_attributes": False} | options

    def scores(kind: type, **settings: Any) -> Any:
        return kind(**options, **settings).fit(X, y).scores_

    ours = partial(scores, cylogit.LogisticRegressionCV)
    exact = ours(tol=1e-10)
    if not _agree(ours(), exact):
        raise AssertionError(f"{task}: the default fit's scores are not those of a tight one")
    theirs = partial(scores, linear_model.LogisticRegressionCV, max_iter=10_000)
    return Comparison(task, *fastest(theirs, partial(_agree, exact=exact), entrants), best_time(ours, at_least=2))


def _compare_search(task: str, X: Any, y: Any, n_jobs: int) -> Comparison:
    def scores(kind: type, **settings: Any) -> Any:
        search = GridSearchCV(kind(**settings), {"C": GRID[::2]}, scoring="neg_log_loss", n_jobs=n_jobs)
        return search.fit(X, y).cv_results_["mean_test_score"]

    ours, theirs = partial(scores, cylogit.LogisticRegression), partial(scores, linear_model.LogisticRegression)
    return Comparison(task, *fastest(theirs, partial(_agree, exact=ours()), RIDGE), best_time(ours, at_least=2))


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    small, tall = correlated(500, 10), correlated(100_000, 50)
    yield _compare("500 x 10", *small, RIDGE)
    yield _compare("500 x 10, ROC area", *small, RIDGE, scoring="roc_auc")
    yield _compare("500 x 10, F1", *small, RIDGE, scoring="f1")
    yield _compare("500 x 10, Matthews correlation", *small, RIDGE, scoring="matthews_corrcoef")
    yield _compare("500 x 10, make_scorer of F2", *small, RIDGE, scoring=make_scorer(fbeta_score, beta=2))
    yield _compare("500 x 10, a scorer that is not built in", *small, RIDGE, scoring=make_scorer(cohen_kappa_score))
    yield _compare("500 x 10, elastic net", *small, [{"solver": "saga"}], l1_ratios=[0.5, 1], Cs=SPARSE_GRID * 10)
    yield _compare("5,000 x 50", *correlated(5000, 50), RIDGE + IN_TWO_JOBS)
    yield _compare("5,000 x 50, lasso", *correlated(5000, 50), LASSO, l1_ratios=[1], Cs=SPARSE_GRID)
    yield _compare("5,000 x 20, 5 classes", *correlated(5000, 20, classes=5), RIDGE + IN_TWO_JOBS)
    yield _compare("200 x 2,000", *correlated(200, 2000), WIDE_IN_TWO_JOBS)
    yield _compare("100,000 x 50", *tall, IN_TWO_JOBS)
    yield _compare("clicks, 30,000 x 16,384", *clicks(30_000, 20, 2**14), WIDE_IN_TWO_JOBS, Cs=GRID / 100)
    yield _compare_search("GridSearchCV, 500 x 10", *small, n_jobs=1)
    yield _compare_search("GridSearchCV, 100,000 x 50, two jobs", *tall, n_jobs=2)
    if data_folder is not None:
        yield _compare("adult, standardised", *standardised(*read(data_folder / "adult.npz")), IN_TWO_JOBS[:1])
        yield _compare("credit, standardised", *standardised(*read(data_folder / "credit_default.npz")), IN_TWO_JOBS)
        yield _compare("a9a", *read(data_folder / "a9a.npz"), IN_TWO_JOBS)
        news = odd_against_even(*tfidf(*read(data_folder / "news20.npz")))
        yield _compare("news, tf-idf", *news, WIDE_IN_TWO_JOBS)
