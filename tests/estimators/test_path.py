import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, make_data
from scipy import sparse

from cylogit import ConvergenceWarning, LogisticRegression, SeparationWarning, logistic_path

X, y = make_data(p=8)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_point_is_optimal(n_classes, l1_ratio, form):
    X, y = make_data(n_classes, p=8)
    rng = np.random.default_rng(0)
    weight, factor = rng.integers(0, 3, len(y)), np.arange(8) / 4
    offset = rng.normal(size=len(y) if n_classes == 2 else (len(y), 3))
    shared = {"l1_ratio": l1_ratio, "offset": offset, "bounds": (-0.2, np.inf)}
    path = logistic_path(form(X), y, 12, sample_weight=weight, penalty_factor=factor, tol=1e-14, **shared)
    assert path.coefs.shape == (12, 1 if n_classes == 2 else 3, 8)
    assert path.converged.all()
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        assert_optimal(X, y, coef, intercept, C, weight=weight, factor=factor, **shared)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_grid_starts_where_the_first_feature_enters(n_classes, l1_ratio, fit_intercept):
    path = logistic_path(*make_data(n_classes, p=8), l1_ratio=l1_ratio, fit_intercept=fit_intercept)
    assert len(path.Cs) == 100
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    assert (np.diff(path.losses) < 1e-9).all()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("scales", [1, 1e-5, 1e5, np.geomspace(1e-4, 1e6, 8)])
def test_grid_spans_the_null_model_to_the_unpenalised_one(l1_ratio, scales):
    path = logistic_path(X * scales, y, 20, l1_ratio)
    free = LogisticRegression(C=np.inf).fit(X, y)
    assert np.abs(path.coefs[0] * scales).max() < 0.02
    assert_allclose(path.coefs[-1] * scales, free.coef_, atol=0.01)
    assert_allclose(path.losses[-1], free.log_loss(X, y), rtol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_grid_is_the_same_for_the_same_problem(l1_ratio):
    weight = np.arange(len(y)) % 3
    expected = logistic_path(X.repeat(weight, axis=0), y.repeat(weight), 5, l1_ratio).Cs
    wild = np.where(weight[:, None], X, 1e8)
    for same in (wild, sparse.csr_array(wild), X + 1e6, np.column_stack([X, np.full(len(y), 0.1)])):
        assert_allclose(logistic_path(same, y, 5, l1_ratio, sample_weight=weight).Cs, expected, rtol=1e-6)


def test_given_values_keep_their_order():
    Cs = np.array([1, np.inf, 0.01, 1, 0.1])
    path = logistic_path(X, y, Cs)
    assert_array_equal(path.Cs, Cs)
    for C, coef in zip(Cs, path.coefs, strict=True):
        assert_allclose(coef, LogisticRegression(C=C, l1_ratio=1).fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize("options", [{"penalty_factor": 0}, {"bounds": (0, 0)}])
def test_grid_when_C_changes_nothing(options):
    path = logistic_path(X, y, 3, **options)
    assert np.isfinite(path.Cs).all()
    assert_allclose(path.coefs[0], path.coefs[-1], atol=1e-6)


@pytest.mark.parametrize("bounds", [({0: 0.1}, None), (None, {1: -0.1}), ({0: 1}, {0: 1}), (0.05, None)], ids=str)
def test_a_grid_starts_where_coefficients_leave_bounds_that_exclude_zero(bounds):
    path = logistic_path(X, y, 4, bounds=bounds)
    held = LogisticRegression(C=path.Cs[0] / 10, l1_ratio=1, bounds=bounds).fit(X, y).coef_
    freed = LogisticRegression(C=path.Cs[0] * 1.05, l1_ratio=1, bounds=bounds).fit(X, y).coef_
    assert_allclose(path.coefs[0], held, atol=1e-6)
    assert abs(freed - held).max() > 1e-3


@pytest.mark.parametrize("Cs", [0, [], [1, -1], [np.nan], [[1]], 0.5])
def test_bad_Cs(Cs):
    with pytest.raises(ValueError, match="Cs must"):
        logistic_path(X, y, Cs)


@pytest.mark.parametrize("Cs", [5, [1]])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_missing_value_is_named(Cs, l1_ratio):
    holed = X.copy()
    holed[7, 2] = np.inf
    with pytest.raises(ValueError, match="row 7, column 2"):
        logistic_path(holed, y, Cs, l1_ratio)


def test_one_warning_for_the_whole_path():
    with pytest.warns(ConvergenceWarning, match="of 2 fits") as caught:
        assert not logistic_path(X, y, [0.1, 10], max_iter=1).converged.all()
    assert len(caught) == 1
    with pytest.warns(SeparationWarning, match="x0"):
        logistic_path(X, X[:, 0] > 0, 4, penalty_factor={0: 0})


def test_plot():
    from matplotlib.figure import Figure

    path, ax = logistic_path(X, y, 10), Figure().subplots()
    assert path.plot(ax) is ax
    assert any(np.array_equal(line.get_ydata(), path.coefs[:, 0, 0]) for line in ax.lines)
