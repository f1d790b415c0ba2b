"""Prediction, scoring, saving and loading, beside scikit-learn with the same coefficients."""

import pickle
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import cylogit
from bench.timing import Comparison, best_time

N_FEATURES = 20
N_HASHED = 2**20


def _compare(task: str, theirs: Any, ours: Any, peer: str = "scikit-learn") -> Comparison:
    return Comparison(task, peer, best_time(theirs, 0.1, 2), best_time(ours, 0.1))


def _fitted(X: Any, labels: Any) -> tuple[Any, Any]:
    """Our model, fitted on the first rows, and scikit-learn's with its coefficients."""
    ours = cylogit.LogisticRegression().fit(X[:2000], np.resize(labels, 2000))
    return ours, ours.to_sklearn()


def _same_call(task: str, models: tuple[Any, Any], method: str, *arguments: Any) -> Comparison:
    ours, theirs = (partial(getattr(model, method), *arguments) for model in models)
    np.testing.assert_array_equal(np.shape(ours()), np.shape(theirs()))
    return _compare(f"{method}, {task}", theirs, ours)


def _one_row(task: str, models: tuple[Any, Any], row: Any, as_table: Any) -> Comparison:
    ours, theirs = models
    return _compare(f"predict_one, {task}", partial(theirs.predict_proba, as_table), partial(ours.predict_one, row))


def _arrays(X: Any) -> Iterator[Comparison]:
    two, ten, words = _fitted(X, [0, 1]), _fitted(X, range(10)), _fitted(X, ["no", "yes"])
    yield _one_row("array", two, X[0], X[:1])
    yield _one_row("list", two, X[0].tolist(), X[:1])
    yield _one_row("array, 10 classes", ten, X[0], X[:1])
    for rows in (1, 1000, len(X)):
        yield _same_call(f"{rows:,} x {N_FEATURES}", two, "predict_proba", X[:rows])
    yield _same_call("Fortran order", two, "predict_proba", np.asfortranarray(X))
    yield _same_call("float32", two, "predict_proba", X.astype(np.float32))
    yield _same_call("10 classes", ten, "predict_proba", X)
    yield _same_call("10 classes, Fortran order", ten, "predict_proba", np.asfortranarray(X))
    yield _same_call("lists, 10,000 rows", two, "predict_proba", X[:10_000].tolist())
    for form in ("csr", "csc", "coo"):
        thinned = sparse.csr_array(X[:200_000] * (X[:200_000] > 1)).asformat(form)
        yield _same_call(f"{form.upper()}, 200,000 x {N_FEATURES}", two, "predict_proba", thinned)
    yield _same_call(f"{len(X):,} string labels", words, "predict", X)
    for method in ("decision_function", "predict_log_proba", "predict"):
        yield _same_call(f"{len(X):,} rows", two, method, X)
    X = X[:100_000]
    y = words[0].predict(X)
    yield _same_call("100,000 string labels", words, "score", X, y)
    yield _compare(
        "log_loss, 100,000 string labels",
        lambda: log_loss(y, words[1].predict_proba(X)),
        partial(words[0].log_loss, X, y),
    )
    yield from _files(f"{N_FEATURES} features", two)
    ours, theirs = (partial(lambda model: pickle.loads(pickle.dumps(model)), model) for model in two)
    yield _compare(f"pickle and unpickle, {N_FEATURES} features", theirs, ours)


def _wide(rng: np.random.Generator) -> Iterator[Comparison]:
    X = rng.normal(size=(5000, 1000))
    ten = _fitted(X, range(10))
    yield _same_call("5,000 x 1,000, 10 classes", ten, "predict_proba", X)
    yield _same_call("5,000 x 1,000, 10 classes, Fortran order", ten, "predict_proba", np.asfortranarray(X))


def _frames(X: Any) -> Iterator[Comparison]:
    frame = pd.DataFrame(X).add_prefix("x")
    models = _fitted(frame, [0, 1])
    yield _one_row("dict by name", models, frame.iloc[0].to_dict(), frame[:1])
    for rows in (1, len(frame)):
        yield _same_call(f"pandas, {rows:,} x {N_FEATURES}", models, "predict_proba", frame[:rows])
    frame, y = frame[:2000].assign(city=np.resize(["Bern", "Oslo", "Rome"], 2000)), np.resize([0, 1], 2000)
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    models = cylogit.LogisticRegression().fit(frame, y), make_pipeline(encoder, LogisticRegression()).fit(frame, y)
    yield _one_row("dict with a category", models, frame.iloc[0].to_dict(), frame[:1])


def _hashed(rng: np.random.Generator) -> Iterator[Comparison]:
    n_rows, band = 200_000, N_HASHED // N_FEATURES
    columns = rng.integers(band, size=(n_rows, N_FEATURES)) + band * np.arange(N_FEATURES)
    arrays = rng.random(columns.size), columns.ravel(), np.arange(n_rows + 1) * N_FEATURES
    X = sparse.csr_matrix(arrays, (n_rows, N_HASHED))
    models = _fitted(X, [0, 1])
    yield _one_row(
        "dict of 20 in 2^20", models, dict(zip(X[0].indices.tolist(), X[0].data.tolist(), strict=True)), X[0]
    )
    for rows in (1, n_rows):
        yield _same_call(f"CSR, {rows:,} x 2^20", models, "predict_proba", X[:rows])
    yield from _files("2^20 features, 4% nonzero", models)
    models[0].coef_ = models[1].coef_ = rng.normal(size=(1, N_HASHED))
    yield from _files("2^20 features, all nonzero", models)


def _files(task: str, models: tuple[Any, Any]) -> Iterator[Comparison]:
    """To replace a file, `save` waits for the disk, and joblib does not. Nor does joblib keep a checksum."""
    saves = partial(joblib.dump, models[1]), models[0].save

    def afresh(save: Any, path: Path) -> None:
        save(path)
        path.unlink()

    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "theirs"), Path(folder, "ours")
        yield _compare(f"save, {task}", *map(partial, (afresh, afresh), saves, paths), peer="joblib")
        yield _compare(f"save over a file, {task}", *map(partial, saves, paths), peer="joblib")
        yield _compare(f"load, {task}", *map(partial, (joblib.load, cylogit.load), paths), peer="joblib")


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    """The time of a prediction does not depend on the values, so the data is synthetic."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, N_FEATURES))
    yield from _arrays(X)
    yield from _wide(rng)
    yield from _frames(X)
    yield from _hashed(rng)
