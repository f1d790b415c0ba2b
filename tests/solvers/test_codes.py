"""Huge codes for missing values, on many rows, give the optimum or a warning that names them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from solver_cases import make_case

import cylogit
from cylogit._solvers import shrinking


def least_value(A, y, ridge, bounds=None):
    def objective(theta):
        margins = A @ theta
        value = (np.logaddexp(0, margins) - y * margins).sum() + theta @ ridge @ theta / 2
        return value, (expit(margins) - y) @ A + ridge @ theta

    options = {"ftol": 1e-15, "gtol": 1e-9}
    return minimize(objective, np.zeros(A.shape[1]), jac=True, method="L-BFGS-B", bounds=bounds, options=options).fun


def reached(case):
    model = case.fit()
    assert model.converged_
    return case.objective().value(model.coef_, model.intercept_)


@pytest.mark.parametrize("code", [1e12, 2.0**63, 9.97e36])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(2000, 8, 1), "long sparse"], ids=str)
def test_a_code_in_one_class_bounds_its_coefficient(shape, seed, code):
    case = make_case(shape, seed=seed)
    is_coded = (case.rng.random((len(case.y), 4)) < 0.15) & (case.y[:, None] == [0, 1, 0, 1])
    kept, p = ~is_coded.any(axis=1), case.X.shape[1]
    bounds = [(None, 0), (0, None)] * 2 + [(None, None)] * (p - 3)
    least = least_value(np.c_[case.X, np.ones(len(kept))][kept], case.y[kept], np.diag([1.0] * p + [0]), bounds)
    case.X[:, :4][is_coded] = code
    assert reached(case) == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("code", [999_999_999, 1e10, -1e11])
@pytest.mark.parametrize("share", [0.005, 0.1, 0.6, 0.95])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_code_shared_by_columns_makes_their_coefficients_cancel(is_sparse, share, code):
    """In the limit, they add up to zero, and the coded rows get an intercept of their own."""
    case = make_case((2000, 8, 1), seed=1)
    rows, case.is_sparse = case.rng.random(2000) < share, is_sparse
    A = np.c_[(case.X[:, :2] - case.X[:, 2:3]) * ~rows[:, None], case.X[:, 3:], rows, np.ones(2000)]
    ridge = np.diag([1.0] * 7 + [0, 0])
    ridge[:2, :2] += 1
    case.X[rows, :3] = code
    before = case.X.copy()
    assert reached(case) == pytest.approx(least_value(A, case.y, ridge), rel=1e-6)
    assert_array_equal(case.X, before)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["income", "bare column", "second code"])
def test_a_shared_code_gives_the_fit_of_the_columns_differences(kind, n_classes):
    """With no penalty that is the same model, and nothing in it has to cancel."""
    case = make_case((600, 8, 1), "none", n_classes)
    draws = case.rng.random(600)
    if kind == "second code":
        case.X[draws > 0.9, :3] = 999_999
    else:
        case.X[:, 0] = 5e4 * np.exp(case.X[:, 0]) * (kind == "income")
    case.X[draws < 0.2, :3] = 9_999_999_999
    found = reached(case)
    case.X[:, :2] -= case.X[:, 2:3]
    assert found == pytest.approx(reached(case), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_logit_converges_beside_a_shared_code(seed):
    case = make_case((500, 6, 1), "none", 3, seed)
    case.X[case.rng.random(500) < 0.2, :3] = 9_999_999_999
    result = cylogit.logit(case.X, case.y)
    case.X[:, :2] -= case.X[:, 2:3]
    assert result.converged
    assert -result.loglik == pytest.approx(reached(case), rel=1e-6)


def test_too_many_coded_columns_to_shrink_give_a_warning(monkeypatch):
    monkeypatch.setattr(shrinking, "MOST_PARAMETERS", 2)
    case = make_case((2000, 8, 1))
    case.X[::4, :3] = 1e12
    with pytest.warns(cylogit.ConvergenceWarning, match="codes for missing values"):
        case.fit()


def coded_cells(case, pattern):
    n, last = len(case.y), case.y.max()
    cells = np.zeros(case.X.shape, bool)
    if pattern == "shared":
        cells[case.rng.random(n) < 0.1, :3] = True
    else:
        classes = case.y[:, None] == [0, 1, last]
        cells[:, :3] = (case.rng.random((n, 3)) < 0.2) & (classes if pattern == "one class" else ~classes)
    return cells


@pytest.mark.parametrize("pattern", ["shared", "one class", "all but one class"])
@pytest.mark.parametrize(
    ("shape", "penalty", "n_classes"),
    [((2000, 8, 1), "box", 4), ("long", "ridge", 3), ((1500, 300, 1), "net", 3), ((1500, 2000, 0.005), "lasso", 3)],
    ids=str,
)
def test_a_larger_code_leaves_the_minimum_where_it_was(shape, penalty, n_classes, pattern):
    case = make_case(shape, penalty, n_classes)
    cells = coded_cells(case, pattern)
    case.X[cells] = 3e6
    moderate = reached(case)
    case.X[cells] = 1e11
    assert reached(case) == pytest.approx(moderate, rel=5e-6)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_working_set_frees_a_pair_that_a_code_holds_near_zero(seed):
    case = make_case((3000, 3000, 0.005), "lasso", seed=seed)
    case.X[case.rng.random(3000) < 0.95, :3] = 999_999
    case.check()


@pytest.mark.parametrize("code", [1e18, 9.97e36])
def test_a_shared_code_beyond_float64_is_named(code):
    case = make_case((2000, 8, 1))
    rows = case.rng.random(2000) < 0.1
    without = cylogit.LogisticRegression().fit(np.delete(case.X, [2, 3, 4], axis=1), case.y)
    case.X[rows, 2:5] = code
    with pytest.warns(cylogit.ConvergenceWarning, match=r"positions \[2, 3, 4\].*codes for missing values"):
        model = case.fit()
    assert not model.converged_
    assert model.log_loss(case.X, case.y) <= without.log_loss(np.delete(case.X, [2, 3, 4], axis=1), case.y)


def test_a_code_shared_by_timestamps_is_named():
    case = make_case((600, 8, 1), "ridge", 3)
    case.X[:, 0] = 1.6e9 + 1e6 * case.X[:, 0]
    case.X[:, 1] = case.X[:, 0] + 3000 + 600 * case.X[:, 1]
    case.X[::30, :2] = 1e18
    with pytest.warns(cylogit.ConvergenceWarning, match=r"positions \[0, 1\]"):
        case.fit()


def test_codes_on_a_path_in_a_memory_map_and_as_integers(tmp_path):
    case = make_case((2000, 8, 1), "lasso")
    case.X = np.round(10 * case.X)
    case.X[case.rng.random(2000) < 0.1, :3] = 999_999_999_999
    np.save(tmp_path / "X.npy", case.X.astype(np.int64))
    path = cylogit.logistic_path(np.load(tmp_path / "X.npy", mmap_mode="r"), case.y, [0.001, 0.01, 1])
    case.X[case.X > 1e9] = 1e7
    assert path.converged.all()
    assert_allclose(path.coefs, [case.fit(C=C).coef_ for C in path.Cs], atol=1e-4)


def test_a_warm_start_and_a_batch_see_past_a_shared_code():
    case = make_case((400, 6, 1), seed=2)
    case.X[case.rng.random(400) < 0.1, :3] = 1e11
    cold = case.fit()
    warm = case.fit(C=0.01, warm_start=True).set_params(C=1.0).fit(case.X, case.y)
    assert abs(cold.coef_[0, :3]).max() > 0.1
    assert_allclose(warm.coef_, cold.coef_, atol=1e-3)
    case.X[case.X == 1e11] = 1e12
    assert_allclose(cylogit.fit_many(case.X, case.y[None], C=1).coef, cold.coef_, atol=1e-3)
