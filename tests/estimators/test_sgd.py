"""SGDClassifier.fit: the textbook method, scikit-learn's meanings, and the automatic step."""

import _thread
import threading
import time
import warnings

import numpy as np
import pytest
from descent_data import WORKED_X, WORKED_Y, make_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from cylogit import ConvergenceWarning, SGDClassifier

X, y = make_rows(400, 5)


def test_worked_example():
    model = SGDClassifier(learning_rate="constant", eta0=1e-4, alpha=0, tol=None, shuffle=False, max_iter=50)
    model.fit(WORKED_X, WORKED_Y)
    assert_allclose(model.intercept_, [-0.01698759259206115], rtol=1e-12)
    assert_allclose(model.coef_, [[0.039716498324028814]], rtol=1e-12)
    assert model.log_loss(WORKED_X, WORKED_Y) == pytest.approx(0.5981760876831107, rel=1e-12)
    assert (model.n_iter_, model.t_, len(model.loss_history_)) == (50, 1001, 50)


@pytest.mark.parametrize("learning_rate", ["constant", "optimal", "invscaling", "adaptive"])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": None},
        {"penalty": "l1"},
        {"average": True},
        {"average": 150, "fit_intercept": False},
        {"class_weight": "balanced", "power_t": 0.3},
    ],
    ids=str,
)
def test_schedules_take_scikit_learns_steps(learning_rate, options):
    settings = {"learning_rate": learning_rate, "alpha": 0.05, "max_iter": 3, "tol": None, "shuffle": False, **options}
    weight = None if "class_weight" in options else np.linspace(0, 2, len(y))
    start = {} if "average" in options else {"coef_init": np.zeros(5), "intercept_init": 0.5}
    ours = SGDClassifier(**settings).fit(X, y, sample_weight=weight, **start)
    theirs = linear_model.SGDClassifier("log_loss", **settings).fit(X, y, sample_weight=weight, **start)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert ours.t_ == theirs.t_


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("learning_rate", ["auto", "optimal"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_long_fits_approach_the_optimum(n_classes, learning_rate, l1_ratio):
    X, y = make_rows(400, 8, n_classes)
    model = SGDClassifier(penalty="elasticnet", alpha=0.04, l1_ratio=l1_ratio, learning_rate=learning_rate)
    model.set_params(max_iter=300, tol=None, random_state=0).fit(X, y)
    exact = linear_model.LogisticRegression(C=1 / (0.04 * 400), l1_ratio=l1_ratio, solver="saga", tol=1e-7).fit(X, y)
    assert_allclose(model.coef_, exact.coef_, atol=0.03)
    assert np.count_nonzero(model.coef_) <= np.count_nonzero(exact.coef_) + 2


def raw_columns(kind, X):
    if kind == "timestamp":
        return np.column_stack([1.7e9 + 3600 * X[:, 0], X[:, 1:]])
    if kind == "constant":
        return np.column_stack([np.full(len(X), 0.1), X])
    return {"scales": X * np.geomspace(1e-4, 1e6, X.shape[1]), "skewed": np.exp(2 * X), "rare": X}[kind]


@pytest.mark.parametrize("batch_size", [1, 32])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["timestamp", "scales", "skewed", "constant", "rare"])
def test_five_epochs_on_raw_columns_come_within_2_percent_of_the_exact_fit(kind, form, batch_size):
    X, y = make_rows(20_000, 6, intercept=-7 if kind == "rare" else -0.5)
    X = raw_columns(kind, X)
    standard = StandardScaler().fit_transform(X)
    exact = linear_model.LogisticRegression(C=1e6, solver="newton-cholesky").fit(standard, y)
    model = SGDClassifier(alpha=0, max_iter=5, tol=None, batch_size=batch_size, random_state=0).fit(form(X), y)
    assert model.log_loss(X, y) < 1.02 * log_loss(y, exact.predict_proba(standard))


def test_the_automatic_step_ignores_units_and_origins():
    plain = SGDClassifier(alpha=0, random_state=0).fit(X, y)
    moved = X * [1e-60, 1e-4, 1, 1e6, 1e100] + [0, 0, 1e4, -1e9, 0]
    model = SGDClassifier(alpha=0, random_state=0).fit(moved, y)
    assert_allclose(model.predict_proba(moved), plain.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize(("scale", "message"), [(1e-200, "too small"), (1e200, "so large")])
def test_values_beyond_squaring_are_an_error(scale, message):
    with pytest.raises(ValueError, match=message):
        SGDClassifier(alpha=0).fit(X * scale, y)


def test_a_row_without_weight_teaches_nothing():
    settings = {"alpha": 0, "shuffle": False, "max_iter": 3, "tol": None, "learning_rate": "constant"}
    padded = np.vstack([np.full(5, 1e300), X]), np.append(1, y)
    for learning_rate, tolerance in (("constant", 1e-12), ("auto", 1e-3)):
        model = SGDClassifier(**settings).set_params(learning_rate=learning_rate)
        expected = model.fit(X, y).coef_
        assert_allclose(model.fit(*padded, sample_weight=np.arange(401) > 0).coef_, expected, atol=tolerance)


def test_a_seed_gives_the_same_bits():
    def fitted(random_state):
        return SGDClassifier(random_state=random_state, early_stopping=True).fit(X, y).coef_

    for source in (int, np.random.RandomState, np.random.default_rng):
        assert_array_equal(fitted(source(3)), fitted(source(3)))
        assert not np.array_equal(fitted(source(3)), fitted(source(4)))


def test_tol_stops_after_n_iter_no_change_stalls():
    assert SGDClassifier(tol=10, n_iter_no_change=3).fit(X, y).n_iter_ == 4
    # Six divisions by 5 bring the step from 0.01 below 1e-6.
    assert SGDClassifier(tol=10, n_iter_no_change=3, learning_rate="adaptive").fit(X, y).n_iter_ == 1 + 3 * 7
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        SGDClassifier(max_iter=2).fit(X, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_early_stopping_holds_rows_out(form):
    X, y = form(np.eye(200)), np.arange(200) % 4 == 0
    model = SGDClassifier(early_stopping=True, validation_fraction=0.2, fit_intercept=False).fit(X, y)
    unseen = model.coef_[0] == 0
    assert (unseen[y].sum(), unseen[~y].sum()) == (10, 30)
    assert model.n_iter_ == len(model.validation_scores_) == 6
    assert model.t_ == 1 + 6 * 160


@pytest.mark.parametrize("learning_rate", ["auto", "constant"])
def test_a_warm_start_keeps_what_was_learnt(learning_rate):
    model = SGDClassifier(learning_rate=learning_rate, eta0=1e-3, random_state=0, tol=None, max_iter=100).fit(X, y)
    settled = model.loss_history_[-1]
    model.set_params(warm_start=True, max_iter=1).fit(X, y)
    assert model.loss_history_[0] < 1.15 * settled
    assert model.fit(X[:, :3], y).coef_.shape == (1, 3)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"learning_rate": "constant", "eta0": 1e308, "alpha": 0}, X, "diverged.*overflowed"),
        ({"learning_rate": "constant", "eta0": 1e5, "alpha": 0}, X, "diverged.*mean log loss"),
        ({}, np.where(np.arange(2000).reshape(400, 5) == 1997, np.nan, X), "row 399, column"),
        ({"early_stopping": True, "validation_fraction": 0.9}, np.where(X[3, 1] == X, np.inf, X), "row 3, column"),
        ({"loss": "hinge"}, X, "log_loss"),
        ({"penalty": "l3"}, X, "penalty"),
        ({"penalty": "elasticnet", "l1_ratio": None}, X, "l1_ratio"),
        ({"learning_rate": "optimal", "alpha": 0}, X, "alpha must be > 0"),
        ({"learning_rate": "constant", "eta0": 0}, X, "eta0"),
        ({"batch_size": 0}, X, "batch_size"),
        ({"average": -1}, X, "average"),
        ({"random_state": -1}, X, "random_state"),
    ],
)
def test_a_failed_fit_says_why_and_leaves_the_model_whole(options, data, message):
    model = SGDClassifier(random_state=0).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(data, y)
    assert_array_equal(model.predict_proba(X), before)


def test_a_fit_that_is_worse_than_guessing_warns():
    with pytest.warns(ConvergenceWarning, match="worse than guessing"):
        SGDClassifier(learning_rate="constant", eta0=20, alpha=0, random_state=0).fit(X, y)


def test_ctrl_c_stops_one_long_pass_and_leaves_the_model_whole():
    row = np.random.default_rng(0).normal(size=20_000)
    model = SGDClassifier().partial_fit(row[None], [1], classes=[0, 1])
    twin = SGDClassifier().partial_fit(row[None], [1], classes=[0, 1])
    timer = threading.Timer(0.05, _thread.interrupt_main)
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.partial_fit(np.broadcast_to(row, (2_000_000, 20_000)), np.arange(2_000_000) % 2)
    assert time.perf_counter() - start < 5
    assert_array_equal(model.partial_fit(-row[None], [0]).coef_, twin.partial_fit(-row[None], [0]).coef_)


def test_verbose_shows_the_loss(capsys):
    SGDClassifier(verbose=1, max_iter=3, tol=None).fit(X, y)
    assert "loss=" in capsys.readouterr().err


def test_scikit_learns_checks():
    reason = "stochastic steps depend on the order of the rows"
    excused = {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        check_estimator(SGDClassifier(), expected_failed_checks=excused, on_skip=None)
