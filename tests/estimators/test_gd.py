"""GDClassifier: the textbook steps, and the optimum that the automatic ones reach."""

import warnings

import numpy as np
import pytest
from descent_data import WORKED_X, WORKED_Y, make_rows
from numpy.testing import assert_allclose, assert_array_equal
from reference.stochastic import losses_and_residuals, soft
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

import cylogit
from cylogit import ConvergenceWarning, GDClassifier, LogisticRegression, SeparationWarning, SGDClassifier

X, y = make_rows(400, 3)
either_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def test_worked_example():
    model = GDClassifier(learning_rate="constant", eta0=0.01, alpha=0, tol=None, max_iter=1000).fit(WORKED_X, WORKED_Y)
    assert_allclose(model.intercept_, [-1.423838666307918], rtol=1e-12)
    assert_allclose(model.coef_, [[0.08670274162083988]], rtol=1e-12)
    assert_allclose(model.loss_history_[[0, 999]], [0.6216522135585579, 0.3927469183999765], rtol=1e-12)
    assert model.predict([[15], [25], [8], [36], [48]]).tolist() == [0, 1, 0, 1, 1]


@either_form
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_constant_steps_are_the_textbooks(form, n_classes, l1_ratio):
    X, y = make_rows(101, 7, n_classes)
    weight, n_outputs = np.arange(101) % 3, 1 if n_classes == 2 else n_classes
    start = np.full((n_outputs, 7), 0.1), np.full(n_outputs, -0.2)
    (coef, intercept), history = start, []
    for _ in range(20):
        residuals = losses_and_residuals(X @ coef.T + intercept, y)[1] * weight[:, None] / weight.sum()
        coef = soft(coef - 0.5 * (residuals.T @ X + 0.1 * (1 - l1_ratio) * coef), 0.5 * 0.1 * l1_ratio)
        intercept = intercept - 0.5 * residuals.sum(axis=0)
        history.append(np.average(losses_and_residuals(X @ coef.T + intercept, y)[0], weights=weight))
    model = GDClassifier(0.1, l1_ratio=l1_ratio, learning_rate="constant", eta0=0.5, max_iter=20, tol=None)
    model.fit(form(X), y, *start, sample_weight=weight)
    assert_allclose(model.coef_, coef, atol=1e-12)
    assert_allclose(model.intercept_, intercept, atol=1e-12)
    assert_allclose(model.loss_history_, history, rtol=1e-12)


@either_form
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_automatic_steps_reach_the_exact_fit(form, n_classes, l1_ratio, fit_intercept):
    X, y = make_rows(300, 8, n_classes)
    X, weight = (X + 1) * np.geomspace(100, 0.1, 8), np.arange(300) % 4
    shared = {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "class_weight": {0: 1, 1: 2, 2: 1}}
    model = GDClassifier(0.02, **shared).fit(form(X), y, sample_weight=weight)
    exact = LogisticRegression(C=1 / (0.02 * weight @ (1 + (y == 1))), **shared).fit(X, y, weight)
    assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=1e-3)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)


@either_form
@pytest.mark.parametrize(
    "raw",
    [
        X * [1e-4, 1, 1e6],
        X * 1e100,
        X * [3600, 1, 1] + [1.7e9, 0, 0],
        np.column_stack([X, np.full(400, 0.1), np.zeros(400)]),
        np.column_stack([X, X[:, 0] + X[:, 1]]),
    ],
    ids=["scales", "huge", "timestamp", "constant", "aliased"],
)
def test_raw_columns_need_no_scaling(form, raw):
    model = GDClassifier(alpha=0).fit(form(raw), y)
    assert_allclose(model.predict_proba(raw), LogisticRegression(C=np.inf).fit(X, y).predict_proba(X), atol=1e-5)
    assert (np.diff(model.loss_history_) <= 0).all()


def test_rare_events_reach_the_optimum():
    X, y = make_rows(20_000, 3, intercept=-9)
    assert_allclose(GDClassifier(alpha=0).fit(X, y).coef_, LogisticRegression(C=np.inf).fit(X, y).coef_, rtol=1e-3)


def test_separation_is_named():
    with pytest.warns(SeparationWarning, match="x0"):
        GDClassifier(alpha=0).fit(X, X[:, 0] > 0)


def test_without_tol_it_takes_every_step():
    model = GDClassifier(tol=None, max_iter=300).fit(X, y)
    assert model.n_iter_ == len(model.loss_history_) == 300
    assert model.loss_history_[-1] == pytest.approx(model.log_loss(X, y), rel=1e-12)


def test_a_warm_start_goes_on():
    model = GDClassifier(learning_rate="constant", max_iter=5, tol=None, warm_start=True).fit(X, y).fit(X, y)
    assert_allclose(model.coef_, GDClassifier(learning_rate="constant", max_iter=10, tol=None).fit(X, y).coef_)
    model = GDClassifier(warm_start=True).fit(X + 50, y)
    assert model.loss_history_[-1] == pytest.approx(model.fit(X + 50, y).loss_history_[0], rel=1e-6)


def test_a_wild_start_is_no_obstacle():
    model = GDClassifier().fit(X, y, coef_init=[-1e3, 1e3, 0], intercept_init=500)
    assert_allclose(model.coef_, GDClassifier().fit(X, y).coef_, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"learning_rate": "constant", "eta0": 1e5}, X, "diverged.*overflowed"),
        ({"learning_rate": "constant", "eta0": 1e4, "alpha": 0, "max_iter": 50}, X, "diverged.*mean log loss"),
        ({}, np.where(X[7, 2] == X, np.nan, X), "row 7, column"),
        ({"learning_rate": "constant"}, np.where(X[7, 2] == X, np.inf, X), "row 7, column"),
        ({"alpha": 0}, X * 1e-200, "too small"),
        ({}, X * 1e200, "so large"),
        ({"learning_rate": "optimal"}, X, "learning_rate"),
        ({"l1_ratio": 2}, X, "l1_ratio"),
        ({"max_iter": 0}, X, "max_iter"),
    ],
)
def test_a_failed_fit_says_why_and_leaves_the_model_whole(options, data, message):
    model = GDClassifier().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(data, y)
    assert_array_equal(model.predict_proba(X), before)


def test_trouble_short_of_divergence_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        GDClassifier(max_iter=3).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="worse than guessing"):
        GDClassifier(0, learning_rate="constant", eta0=0.3, tol=None, max_iter=10).fit(WORKED_X, WORKED_Y)


@pytest.mark.parametrize("estimator", [GDClassifier, SGDClassifier])
def test_the_history_is_saved_and_plotted(estimator, tmp_path):
    from matplotlib.figure import Figure

    with pytest.raises(ValueError, match="not fitted"):
        estimator().plot()
    with pytest.raises(ValueError, match=r"coef_init.*\(1, 3\)"):
        estimator().fit(X, y, coef_init=[1, 2])
    model = estimator().fit(X, y)
    model.save(tmp_path / "model")
    ax = cylogit.load(tmp_path / "model").plot(Figure().subplots())
    assert_array_equal(ax.lines[0].get_ydata(), model.loss_history_)


def test_scikit_learns_checks():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        check_estimator(GDClassifier(), on_skip=None)


@pytest.mark.parametrize("size", [1e6, 1e9])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_far_outliers_do_not_pass_for_convergence(size, l1_ratio):
    rows = X * np.where(np.arange(len(X)) < 2, size, 1)[:, None]
    exact = LogisticRegression(C=1e4 / len(X), l1_ratio=l1_ratio).fit(rows, y)
    model = GDClassifier(l1_ratio=l1_ratio).fit(rows, y)
    assert model.log_loss(rows, y) == pytest.approx(exact.log_loss(rows, y), rel=1e-5)
    assert model.loss_history_[-1] == pytest.approx(model.log_loss(rows, y))
