"""Whole calls of the exact fit, from the constructor on, through each form of input."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn import linear_model

import cylogit
from bench.calls._sklearn import fastest
from bench.race.datasets import correlated
from bench.timing import Comparison, best_time

RIDGE = [{"solver": name} for name in ("newton-cholesky", "lbfgs", "newton-cg")]
LASSO = [{"solver": "liblinear", "intercept_scaling": 100}, {"solver": "saga"}]


def _compare(task: str, X: Any, y: Any, weight: Any = None, **options: Any) -> Comparison:
    def fit(kind: type, **settings: Any) -> Any:
        return kind(**options, **settings).fit(X, y, weight)

    def objective(model: Any) -> float:
        judge.coef_, judge.intercept_, ratio = model.coef_, model.intercept_, model.l1_ratio
        penalty = ratio * np.abs(model.coef_).sum() + (1 - ratio) / 2 * np.square(model.coef_).sum()
        return model.C * judge.log_loss(X, y, weight) * (len(y) if weight is None else weight.sum()) + penalty

    def is_right(model: Any) -> bool:
        return objective(model) <= least * (1 + 1e-6)

    ours = partial(fit, cylogit.LogisticRegression)
    judge = ours(tol=1e-12)
    least = objective(judge)
    if not is_right(ours()):
        raise AssertionError(f"{task}: the default fit is not at the optimum")
    theirs = partial(fit, linear_model.LogisticRegression, max_iter=1000)
    return Comparison(task, *fastest(theirs, is_right, LASSO if judge.l1_ratio else RIDGE), best_time(ours))


def _compare_path(task: str, X: Any, y: Any, l1_ratio: float) -> Comparison:
    """scikit-learn has no public path, so its users loop with warm starts."""
    ours = partial(cylogit.logistic_path, X, y, 20, l1_ratio)
    path = ours(tol=1e-12)
    Cs = path.Cs[1:]  # its lasso solvers stop short where every coefficient is zero

    def objectives(coefs: Any, intercepts: Any) -> Any:
        margins = (X @ coefs[:, 0].T + intercepts[:, 0]) * (2 * y - 1)[:, None]
        penalties = l1_ratio * np.abs(coefs) + (1 - l1_ratio) / 2 * np.square(coefs)
        return Cs * np.logaddexp(0, -margins).sum(axis=0) + penalties.sum(axis=(1, 2))

    def theirs(**settings: Any) -> Any:
        model = linear_model.LogisticRegression(l1_ratio=l1_ratio, warm_start=True, max_iter=1000, **settings)
        fits = [(model.set_params(C=C).fit(X, y).coef_.copy(), model.intercept_.copy()) for C in Cs]
        return map(np.array, zip(*fits, strict=True))

    least = objectives(path.coefs[1:], path.intercepts[1:]) * (1 + 1e-6)
    peer = fastest(theirs, lambda fits: (objectives(*fits) <= least).all(), LASSO if l1_ratio else RIDGE)
    return Comparison(task, *peer, best_time(ours))


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    for n, p in ((500, 10), (100_000, 30)):
        X, y = correlated(n, p)
        size, names = f"{n:,} x {p}", [f"x{j}" for j in range(p)]
        yield _compare(size, X, y)
        yield _compare(f"{size}, string labels", X, np.array(["no", "yes"])[y])
        yield _compare(f"{size}, weights", X, y, np.random.default_rng(0).random(n))
        yield _compare(f"{size}, pandas", pd.DataFrame(X, columns=names), pd.Series(y))
        yield _compare(f"{size}, Polars", pl.DataFrame(X, schema=names), pl.Series(y))
        yield _compare(f"{size}, CSR", sparse.csr_array(X * (X > 1)), y)
        yield _compare(f"{size}, CSC", sparse.csc_array(X * (X > 1)), y)
        yield _compare(f"{size}, lists", X.tolist(), y.tolist())
        yield _compare(f"{size}, lasso", X, y, l1_ratio=1, C=50 / n)
        yield _compare(f"{size}, 3 classes", *correlated(n, p, classes=3))
    for n, p in ((500, 10), (10_000, 30)):
        yield _compare_path(f"ridge path, {n:,} x {p}", *correlated(n, p), l1_ratio=0)
        yield _compare_path(f"lasso path, {n:,} x {p}", *correlated(n, p), l1_ratio=1)
