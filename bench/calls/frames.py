"""Fits and predictions on pandas and Polars frames. glum takes part if it is installed."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import cylogit
from bench.timing import Comparison, best_time

ACCURACY = 1e-6
TOLERANCES = [10.0**-k for k in range(2, 11)]
SHAPES = [  # rows, numeric columns, and the levels of each categorical column
    (500, 10, []),
    (300_000, 30, []),
    (500, 4, [2, 3, 5]),
    (100_000, 12, [2, 3, 4]),
    (50_000, 6, [2, 5, 6, 7, 7, 14, 16, 40]),
    (50_000, 4, [10, 100, 10_000]),
]

Maker = Callable[[float], Any]  # an unfitted peer, given its tolerance


def make_frame(n_rows: int, n_numeric: int, level_counts: list[int]) -> tuple[pd.DataFrame, np.ndarray]:
    """Normal columns, categories whose k-th level has a share in proportion to 1 / k, and labels of 0 and 1."""
    rng = np.random.default_rng(0)
    numeric = rng.normal(size=(n_numeric, n_rows))
    columns = {f"x{j}": values.copy() for j, values in enumerate(numeric)}
    margin = rng.normal(size=n_numeric) @ numeric / np.sqrt(n_numeric)
    for j, count in enumerate(level_counts):
        shares = 1 / np.arange(1, count + 1)
        codes = rng.choice(count, n_rows, p=shares / shares.sum())
        columns[f"c{j}"] = pd.Categorical(np.array([f"level {k}" for k in range(count)])[codes])
        margin += rng.normal(0, 0.5, count)[codes]
    frame = pd.DataFrame(columns, copy=False)  # a block for each column, as read_csv gives
    return frame, (rng.random(n_rows) < expit(margin)).astype(int)


def scikit_learn(solver: str, categorical: list[str], tol: float) -> Any:
    model = LogisticRegression(solver=solver, tol=tol, max_iter=10_000)
    if not categorical:
        return model
    return make_pipeline(make_column_transformer((OneHotEncoder(), categorical), remainder="passthrough"), model)


def glum(solver: str, n_rows: int, tol: float) -> Any:
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", alpha=1 / n_rows, l1_ratio=0, solver=solver, gradient_tol=tol)


def objective(model: Any, frame: Any, y: np.ndarray) -> float:
    coef = (model[-1] if isinstance(model, Pipeline) else model).coef_
    probability = model.predict_proba(frame)[:, 1] if hasattr(model, "predict_proba") else model.predict(frame)
    return log_loss(y, probability, normalize=False) + 0.5 * np.square(coef).sum()


def best_fit_time(make: Maker, frame: Any, y: np.ndarray, least: float) -> float:
    """A peer's time at the loosest tolerance that reaches the accuracy, on one thread or on all."""
    for tol in TOLERANCES:
        model = make(tol)
        with threadpool_limits(1):
            if objective(model.fit(frame, y), frame, y) > least * (1 + ACCURACY):
                continue
            on_one = best_time(partial(model.fit, frame, y), at_least=1)
        return min(on_one, best_time(partial(model.fit, frame, y), at_least=1))
    return np.inf


def compare_on(n_rows: int, n_numeric: int, level_counts: list[int]) -> Iterator[Comparison]:
    frame, y = make_frame(n_rows, n_numeric, level_counts)
    categorical = list(frame.columns[n_numeric:])
    least = objective(cylogit.LogisticRegression(tol=1e-12).fit(frame, y), frame, y)
    is_narrow = sum(level_counts) < 1000  # Newton's method needs a dense Hessian
    solvers = ("lbfgs", "newton-cholesky") if is_narrow else ("lbfgs", "newton-cg")
    glum_times = {}
    if categorical and find_spec("glum"):  # always on pandas categoricals, its best case
        for solver in ("lbfgs", "irls-ls") if is_narrow else ("lbfgs",):
            glum_times[f"glum {solver}"] = best_fit_time(partial(glum, solver, n_rows), frame, y, least)
    shape = f"{n_rows:,} x {frame.shape[1]}" + f", {sum(level_counts):,} levels" * bool(categorical)
    forms = {"pandas": frame, "Polars": pl.from_pandas(frame)}
    if categorical:
        forms["pandas strings"] = frame.astype(dict.fromkeys(categorical, str))
    for form, X in forms.items():
        model = cylogit.LogisticRegression().fit(X, y)
        assert objective(model, X, y) <= least * (1 + ACCURACY)
        ours = best_time(partial(model.fit, X, y))
        scikit_times = {
            f"scikit-learn {solver}": best_fit_time(partial(scikit_learn, solver, categorical), X, y, least)
            for solver in solvers
        }
        for times in filter(None, (glum_times, scikit_times)):
            yield Comparison(f"fit, {form}, {shape}", *min(times.items(), key=lambda item: item[1]), ours)
        peer = scikit_learn("lbfgs", categorical, 1e-2).fit(X, y)
        for rows, title in [(X, shape), (X[:1], f"1 x {frame.shape[1]}")][: 1 + (n_rows < 1000)]:
            seconds = [best_time(partial(fitted.predict_proba, rows)) for fitted in (peer, model)]
            yield Comparison(f"predict_proba, {form}, {title}", "scikit-learn", *seconds)


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    """All the frames are synthetic."""
    for shape in SHAPES:
        yield from compare_on(*shape)
