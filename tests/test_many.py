import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import cylogit
from cylogit import _kernels, fit_many, many


def draw(n_fits, n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_fits, n, p))
    return X, (X @ np.linspace(1, -0.5, p) - 0.3 + rng.logistic(size=(n_fits, n)) > 0).astype(int)


def newton(X, y, weight=1.0, C=np.inf, intercept=True):
    """The estimates and their standard errors, the intercept last."""
    A = np.column_stack([X, np.ones(len(X))]) if intercept else X
    ridge, theta = np.diag(np.arange(A.shape[1]) < X.shape[1]) / C, np.zeros(A.shape[1])
    for _ in range(25):
        p = special.expit(A @ theta)
        hessian = A.T * (weight * p * (1 - p)) @ A + ridge
        theta -= np.linalg.solve(hessian, A.T @ (weight * (p - y)) + ridge @ theta)
    return theta, np.sqrt(np.linalg.inv(hessian).diagonal())


def results(fits, b):
    return np.append(fits.coef[b], fits.intercept[b]), np.append(fits.se[b], fits.intercept_se[b])


def assert_same(first, second, rtol=0):
    assert_array_equal(first.status, second.status)
    for name in ("coef", "se", "intercept", "intercept_se"):
        assert_allclose(getattr(first, name), getattr(second, name), rtol=rtol)


@pytest.fixture(params=[*_kernels.AVAILABLE_BUILDS, "one at a time"])
def route(request, monkeypatch):
    """The batch kernel in each build, and the path of large problems."""
    if request.param == "one at a time":
        monkeypatch.setattr(many, "_MOST_FEATURES", 0)
    else:
        monkeypatch.setattr(many, "exact", _kernels.load("exact", request.param))


@pytest.mark.parametrize("p", [1, 5, 8, 19, 60])
@pytest.mark.parametrize("intercept", [True, False])
def test_estimates_and_errors(route, p, intercept):
    X, y = draw(3, 101 + 20 * p, p)
    weight = np.random.default_rng(1).poisson(1.5, y.shape)
    fits = fit_many(X + 0.25, y, sample_weight=weight, fit_intercept=intercept)
    assert fits.ok.all() and fits.coef.shape == fits.se.shape == (3, p)
    for b in range(3):
        expected = newton(X[b] + 0.25, y[b], weight[b], intercept=intercept)
        assert_allclose(np.array(results(fits, b))[:, : p + intercept], expected, rtol=1e-7, atol=1e-8)
    assert intercept or not fits.intercept.any()


@pytest.mark.parametrize("shape", [(50, 3), (6, 20)])
def test_a_penalty_agrees_with_the_estimator_and_has_no_errors(route, shape):
    X, y = draw(4, *shape)
    y[0], y[1, :2], X[1, :, 0] = X[0, :, 0] > np.median(X[0, :, 0]), [0, 1], 7
    fits = fit_many(X, y, C=0.5)
    assert fits.ok.all() and np.isnan(fits.se).all() and np.isnan(fits.intercept_se).all()
    for b in range(4):
        assert_allclose(results(fits, b)[0], newton(X[b], y[b], C=0.5)[0], atol=1e-7)
        assert_allclose(fits.coef[b], cylogit.LogisticRegression(C=0.5).fit(X[b], y[b]).coef_[0], atol=1e-6)


def test_shared_forms_equal_stacked_ones(route):
    X, y = draw(3, 80, 2)
    weight, stacked = np.random.default_rng(1).poisson(1, y.shape), np.stack([X[0]] * 3)
    assert_same(fit_many(X[0], y), fit_many(stacked, y))
    assert_same(fit_many(X, y[0]), fit_many(X, y[[0, 0, 0]]))
    assert_same(fit_many(X, y, sample_weight=weight[0]), fit_many(X, y, sample_weight=weight[[0, 0, 0]]))
    bootstrap = fit_many(X[0], y[0], sample_weight=weight)
    assert_allclose(results(bootstrap, 2), newton(X[0].repeat(weight[2], 0), y[0].repeat(weight[2])), rtol=1e-7)


@pytest.mark.parametrize("labels", [[30, 10, 20], ["c", "a", "b"], [2.5, -0.0, 1.5]])
@pytest.mark.parametrize("form", [np.array, list, pd.Series])
def test_one_model_a_group(route, labels, form):
    (X,), (y,) = draw(1, 600, 2)
    rng = np.random.default_rng(2)
    groups, weight = rng.choice(labels, 600, p=[0.1, 0.3, 0.6]), rng.poisson(2, 600)
    fits = fit_many(X, y, groups=form(groups.tolist()), sample_weight=weight)
    assert fits.groups.tolist() == sorted(labels)
    for b, label in enumerate(fits.groups):
        rows = groups == label
        assert_allclose(results(fits, b), newton(X[rows], y[rows], weight[rows]), rtol=1e-7)


def test_a_large_group_among_small_ones(monkeypatch):
    (X,), (y,) = draw(1, 600, 2)
    groups = np.minimum(np.arange(600) // 50, 3)
    expected = fit_many(X, y, groups=groups)
    monkeypatch.setattr(many, "_MOST_VALUES", 200)
    assert_same(fit_many(X, y, groups=groups), expected, rtol=1e-7)


def test_every_form_of_data_gives_the_same_fits(route):
    X, y = draw(3, 70, 9)
    X = np.round(3 * X)
    expected = fit_many(X, y)
    for form in (np.asfortranarray(X), X.astype("i1"), X.astype(">f4"), X.tolist(), X[::-1].copy()[::-1]):
        assert_same(fit_many(form, y), expected, rtol=1e-7)
    for form in (y == 1, 2.0 * y - 1, np.where(y, "yes", "no"), np.where(y, "yes", "no").tolist(), pd.DataFrame(y)):
        assert_same(fit_many(X, form), expected)
    for form in (sparse.csc_array(X[0]), pd.DataFrame(X[0])):
        assert_same(fit_many(form, y), fit_many(X[0], y), rtol=1e-7)


def test_categories_get_a_reference_level():
    (X,), (y,) = draw(1, 300, 1)
    frame = pd.DataFrame({"age": X[:, 0], "city": ["Bern", "Oslo", "Rome"] * 100})
    fits = fit_many(frame, y, groups=np.arange(300) // 150)
    assert fits.names == ["age", "city[Oslo]", "city[Rome]"]
    assert_allclose(results(fits, 0), newton(np.column_stack([X, np.tile(np.eye(3)[:, 1:], (100, 1))])[:150], y[:150]))


def test_each_trouble_is_named_and_spoils_no_other_fit(route):
    X, y = draw(12, 90, 3)
    clean, weight = fit_many(X, y), np.ones(y.shape)
    y = y.astype(float)
    y[1] = 1
    y[2] = X[2, :, 0] + X[2, :, 1] > 0
    X[3, :, 2], y[3, :8] = np.arange(90) < 8, 0
    X[4, :, 2], y[4, :8] = X[4, :, 1] + (np.arange(90) < 8), 0
    X[5, :, 1] = 7
    X[6, :, 2] = X[6, :, 0] + X[6, :, 1]
    X[7, 5, 1], X[8, 89, 2], y[9, 3], weight[10] = np.nan, np.inf, np.nan, 0
    fits = fit_many(X, y, sample_weight=weight)
    statuses = ["ok", "one class", *["separated"] * 3, *["singular"] * 2, *["not finite"] * 3, "no rows", "ok"]
    assert fits.status.tolist() == statuses
    assert repr(fits).startswith("<ManyFits: 12 fits of 3 features, 3 separated")
    assert_allclose(fits.coef[fits.ok], clean.coef[fits.ok], rtol=1e-7)
    for b in (1, 2, 3, 4, 7, 8, 9, 10):
        assert np.isnan(results(fits, b)).all()
    for b, aliased in ((5, 1), (6, 2)):
        expected = np.insert(newton(np.delete(X[b], aliased, 1), y[b]), aliased, np.nan, 1)
        assert_allclose(results(fits, b), expected, rtol=1e-7)


def test_weightless_rows_may_hold_anything(route):
    X, y = draw(2, 90, 3)
    expected, y = fit_many(X[:, :70], y[:, :70]), np.ma.array(y)
    X[:, 70:80], X[:, 80:], y[:, 70:] = np.nan, 1e8, np.ma.masked
    assert_same(fit_many(X, y, sample_weight=np.arange(90) < 70), expected, rtol=1e-7)
    assert fit_many(X[:, 80:], y[:, 80:]).status.tolist() == ["not finite"] * 2


def is_separated(X, y, intercept):
    """Whether some direction moves rows towards their own class, and none away: an exact linear program."""
    A = (np.column_stack([X, np.ones(len(X))]) if intercept else X) * (2 * y - 1)[:, None]
    bounds = optimize.Bounds(-np.inf, np.inf)
    return optimize.milp(-A.sum(0), constraints=optimize.LinearConstraint(A, 0, 1), bounds=bounds).fun < -0.5


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rounded", [False, True])
def test_separation_is_neither_missed_nor_invented(intercept, rounded):
    X, y = draw(120, 11, 3)
    X, y[:, :2] = np.round(X) if rounded else X, [0, 1]
    expected = [is_separated(*problem, intercept) for problem in zip(X, y, strict=True)]
    fits = fit_many(X, y, fit_intercept=intercept)
    assert 10 < sum(expected) < 110
    assert_array_equal(fits.status == "separated", expected)
    assert set(fits.status) <= {"ok", "separated", "singular"}


def test_one_overlapping_pair_is_not_separation(route):
    x = np.array([np.r_[np.linspace(-5, -1, 20), gap, -gap, np.linspace(1, 5, 20)] for gap in (1e-2, 1e-6, 0, -1e-6)])
    assert fit_many(x[..., None], np.arange(42) > 20).status.tolist() == ["ok", "ok", "separated", "separated"]


def test_raw_scales_outliers_and_near_collinearity(route):
    (X,), (y,) = draw(1, 400, 3)
    (theta, errors), scale = newton(X, y), np.array([3600, 1e-4, 1e6])
    near, outlier = X.copy(), X.copy()
    near[:, 2], outlier[0] = X[:, 1] + 1e-6 * X[:, 2], [1e9 * (2 * y[0] - 1), 0, 0]
    fits = fit_many([X * scale + [1.7e9, 0, 0], X * 1e100, X * 1e-100, near, outlier], y)
    assert fits.ok.all()
    for b, factor in enumerate((scale, 1e100, 1e-100)):
        assert_allclose([fits.coef[b] * factor, fits.se[b] * factor], [theta[:3], errors[:3]], rtol=1e-7)
    assert_allclose([fits.coef[3, 2], fits.se[3, 2]], [1e6 * theta[2], 1e6 * errors[2]], rtol=1e-6)
    assert_allclose(results(fits, 4), newton(X[1:], y[1:]), rtol=1e-6)


def test_sizes_beyond_a_floats_range_never_pass_for_a_fit(route):
    X, y = draw(3, 90, 2)
    fits = fit_many(X * np.reshape([1e-200, 1e200, 1], (3, 1, 1)), y)
    assert fits.status.tolist() == ["not converged", "not converged", "ok"]


def test_neither_threads_nor_neighbours_change_a_bit():
    X, y = draw(600, 40, 4)
    X[::7, 3, 1] = np.nan
    fits = fit_many(X, y, n_jobs=1)
    assert_same(fit_many(X, y, n_jobs=3), fits)
    assert_array_equal(fit_many(X[::-1], y[::-1]).coef[::-1], fits.coef)


def test_no_fits():
    assert fit_many(np.zeros((0, 5, 2)), np.zeros((0, 5))).coef.shape == (0, 2)


X, Y = draw(3, 20, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[0], "y": Y[0]}, "fit_many takes X of shape"),
        ({"groups": np.arange(20)}, "fit_many takes X of shape"),
        ({"X": X[0], "y": Y.T}, "Transpose"),
        ({"y": Y[:2]}, "3 in X, 2 in y"),
        ({"y": None}, "y must have shape"),
        ({"y": np.arange(20) % 3}, "two classes, but y has 3"),
        ({"y": Y + 0.5}, "continuous"),
        ({"X": X[..., :0]}, "at least one row and one feature"),
        ({"X": X[None]}, "shape"),
        ({"sample_weight": np.arange(60).reshape(3, 20) % 23 - 1.0 * (np.arange(3) == 1)[:, None]}, r"\[1\].*row 3"),
        ({"sample_weight": np.full(20, np.nan)}, "sample_weight must be finite"),
        ({"X": X[0], "y": Y[0], "groups": [1, 2]}, "one label for each"),
        ({"X": X[0], "y": Y[0], "groups": ["a"] * 19 + [None]}, "missing value at row 19"),
        ({"X": X[0], "y": Y[0], "groups": ["a", 1] * 10}, "one type"),
        ({"X": np.where(np.arange(20)[:, None] == 4, np.nan, X[0])}, "row 4, column 0"),
        ({"C": 0}, "C must be"),
        ({"fit_intercept": "no"}, "fit_intercept"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_many(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_kernel_finds_aliased_columns_as_logit_does(intercept, monkeypatch):
    X, y = draw(20, 150, 7)
    X[..., 1:4] = np.eye(3)[np.arange(150) % 3]
    X[..., 5], X[::2, :, 6] = X[..., 1] - 2 * X[..., 0], 0
    with monkeypatch.context() as patch:
        patch.delattr(many, "_fit_alone")
        fits = fit_many(X, y, fit_intercept=intercept)
    assert np.isnan(fits.coef[0]).nonzero()[0].tolist() == [3] * intercept + [5, 6]
    monkeypatch.setattr(many, "_MOST_FEATURES", 0)
    assert_same(fits, fit_many(X, y, fit_intercept=intercept), rtol=1e-7)


@pytest.mark.parametrize("dtype", [object, "category", "string"])
@pytest.mark.parametrize("levels", ["a", "ab", "abcdef"])
def test_a_missing_category_spoils_only_the_fits_that_use_its_row(levels, dtype):
    (X,), (y,) = draw(1, 400, 1)
    whole = pd.DataFrame({"x": X[:, 0], "g": np.resize(list(levels), 400)}).astype({"g": dtype})
    kept, groups = np.arange(400) != 3, np.arange(400) // 200
    frame = whole.assign(g=whole.g.where(kept))
    expected = fit_many(whole[kept], y[kept], groups=groups[kept])
    assert_allclose(fit_many(frame, y, groups=groups, sample_weight=kept).coef, expected.coef)
    fits = fit_many(frame, y, groups=groups)
    assert fits.status.tolist() == ["not finite", "ok"]
    assert_allclose(fits.coef[1], expected.coef[1])
    assert fit_many(frame, y, sample_weight=[kept, ~kept]).status.tolist() == ["ok", "not finite"]
    with pytest.raises(ValueError, match=r"missing value .* row 3, column 'g'"):
        fit_many(frame, [y, y])
