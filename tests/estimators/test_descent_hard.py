"""Gradient descent on data that halts plain steps: outliers, uneven weights and nearly equal columns."""

import warnings

import numpy as np
import pytest
from descent_data import make_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cylogit import GDClassifier, LogisticRegression, SeparationWarning, SGDClassifier
from cylogit._solvers import handover

KINDS = ["rows", "first rows", "cells", "sentinel", "start and end", "heavy rows", "uneven weights", "rare class"]


def hard(kind, n_rows=600, n_classes=2):
    """X, y and the weights."""
    X, y = make_rows(n_rows, 8, n_classes)
    rng, weight = np.random.default_rng(1), np.ones(n_rows)
    few = rng.choice(n_rows, 8, replace=False)
    if kind in ("rows", "first rows"):
        few = few if kind == "rows" else np.arange(8)
        X[few] *= 1e6 if kind == "rows" else 1e9
        y[few[:2]] = (y[few[:2]] + 1) % n_classes
    elif kind == "cells":
        X[few, np.arange(8)] = 999_999_999
    elif kind == "sentinel":
        X[few, 1] = -999_999
    elif kind == "start and end":
        X[:, 3] = np.round(1.7e9 + 1e7 * X[:, 3])
        X[:, 0] = X[:, 3] + np.round(3000 + 600 * X[:, 0])
    elif kind == "heavy rows":
        weight[few[:4]] = 1e6
    elif kind == "uneven weights":
        weight = np.exp(4 * rng.normal(size=n_rows))
    elif kind == "rare class":
        y[np.flatnonzero(y == n_classes - 1)[3:]] = 0
    return X, y, weight


def excess(model, X, y, weight, l1_ratio=0.0):
    """The objective's share above its least value."""
    strength = model.alpha * (len(y) if isinstance(model, SGDClassifier) else weight.sum())

    def objective(fit):
        penalty = l1_ratio * np.abs(fit.coef_).sum() + (1 - l1_ratio) / 2 * (fit.coef_**2).sum()
        return -weight @ fit.predict_log_proba(X)[np.arange(len(y)), y] + strength * penalty

    exact = LogisticRegression(C=1 / strength, l1_ratio=l1_ratio).fit(X, y, weight)
    return objective(model) / objective(exact) - 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("form", "n_classes", "l1_ratio"), [(np.asarray, 2, 0), (sparse.csr_array, 3, 0), (sparse.csr_array, 2, 0.5)]
)
def test_default_fits_end_near_the_optimum(kind, form, n_classes, l1_ratio):
    X, y, weight = hard(kind, n_classes=n_classes)
    stochastic = SGDClassifier(penalty="elasticnet", l1_ratio=l1_ratio, random_state=0)
    for model, allowed in ((stochastic, 0.01), (GDClassifier(l1_ratio=l1_ratio), 2e-6)):
        assert excess(model.fit(form(X), y, sample_weight=weight), X, y, weight, l1_ratio) < allowed


def test_a_stream_goes_on_from_the_exact_solvers_result():
    X, y, _ = hard("start and end")
    model = SGDClassifier(random_state=0).fit(X, y)
    before = model.predict_proba(X)
    assert_allclose(model.partial_fit(X[:1], y[:1]).predict_proba(X), before, atol=1e-3)


def test_a_result_near_the_optimum_is_the_descents_own(monkeypatch):
    X, y = make_rows(5000, 5)
    model = SGDClassifier(random_state=0).fit(X, y)
    assert_array_equal(model.coef_, SGDClassifier(max_iter=model.n_iter_, tol=None, random_state=0).fit(X, y).coef_)
    monkeypatch.delattr(handover, "solve")  # under a strong ridge, the duality gap is proof enough
    for l1_ratio in (0, 0.3):
        model.set_params(alpha=0.05, penalty="elasticnet", l1_ratio=l1_ratio).fit(X, y)
        assert excess(model, X, y, np.ones(5000), l1_ratio) < 0.01


def test_a_slow_descent_is_handed_over():
    X, y, _ = hard("none")
    assert SGDClassifier(tol=0, n_iter_no_change=2, random_state=0).fit(X, y).n_iter_ <= 10
    X[:, 3:6] = X[:, :3] + 1e-3 * X[:, 3:6]
    model = GDClassifier(alpha=1e-10, tol=1e-13).fit(X, y)
    assert model.n_iter_ == 1000
    assert excess(model, X, y, np.ones(600)) < 1e-9


def test_sgd_warns_of_separation_without_a_penalty():
    X, _ = make_rows(200, 3)
    with pytest.warns(SeparationWarning):
        SGDClassifier(penalty=None).fit(X, X[:, 0] > 0)
    with warnings.catch_warnings(action="error"):
        SGDClassifier().fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("kind", ["first rows", "heavy rows"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_epochs_alone_reach_the_optimum_beside_outlying_rows(kind, form):
    X, y, weight = hard(kind, 5000)
    model = SGDClassifier(max_iter=40, tol=None, random_state=0).fit(form(X), y, sample_weight=weight)
    assert excess(model, X, y, weight) < 0.05


@pytest.mark.parametrize("outlier", ["row", "cell", "weight"])
@pytest.mark.parametrize("position", [0, 1, 300])
@pytest.mark.parametrize(("form", "n_classes"), [(np.asarray, 2), (sparse.csr_array, 2), (sparse.csr_array, 3)])
def test_a_stream_gets_over_an_outlier(outlier, position, form, n_classes):
    clean, y = make_rows(20_000, 6, n_classes)
    exact = LogisticRegression().fit(clean, y)
    X, labels, weight = clean.copy(), y.copy(), np.ones(len(y))
    if outlier == "weight":
        weight[position] = 1e6
    else:
        X[position, slice(None) if outlier == "row" else 0] *= 1e9
    labels[position] = exact.predict_proba(X[[position]]).argmin()
    model = SGDClassifier(shuffle=False)
    for rows in np.split(np.arange(len(y)), 4):
        model.partial_fit(form(X[rows]), labels[rows], range(n_classes), weight[rows])
    assert model.log_loss(clean, y) < 1.01 * exact.log_loss(clean, y)


def test_a_stream_does_not_forget_a_sentinel_that_recurs():
    X, y = make_rows(20_000, 6)
    X[500::1000, 1] = -999_999
    model = SGDClassifier(shuffle=False).partial_fit(X, y, [0, 1])
    assert excess(model, X, y, np.ones(len(y))) < 0.01


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("position", [0, 1])
def test_a_timestamp_is_centred_though_an_early_row_lacks_it(form, position):
    X, y = make_rows(20_000, 6)
    X[:, 0] = 1.7e9 + 3600 * X[:, 0]
    exact, damaged = LogisticRegression().fit(X, y), X.copy()
    damaged[position, 0] = 0
    model = SGDClassifier(shuffle=False).partial_fit(form(damaged), y, [0, 1])
    assert model.log_loss(X, y) < 1.01 * exact.log_loss(X, y)


def test_the_check_sees_an_intercept_that_is_far_off():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3))
    labels = rows[:, 0] + rng.logistic(size=300) > 0
    model = SGDClassifier(alpha=1, random_state=0).fit(rows, labels, intercept_init=[-1000])
    assert model.log_loss(rows, labels) < 1.02 * LogisticRegression(C=1 / 300).fit(rows, labels).log_loss(rows, labels)
