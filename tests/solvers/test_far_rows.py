"""A few far rows cost the solvers that store no Hessian neither accuracy nor thousands of steps."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from solver_cases import make_case

from cylogit import logistic_path
from cylogit._matrix import Problem, make_loss
from cylogit._matrix.row_lengths import longest_rows
from cylogit._solvers import far_rows


def with_far_rows(case, kind):
    rows = case.rng.choice(len(case.y), 5, replace=False)
    if kind == "cells":
        case.X[rows, np.arange(5)] = 999_999_999
    else:
        case.X[rows] *= kind
    return case


@pytest.mark.parametrize("kind", [1e6, 1e9, "cells"])
@pytest.mark.parametrize(
    ("shape", "penalty", "n_classes"),
    [("text", "ridge", 3), ("text", "net", 2), ("text", "box", 3), ("wide", "lasso", 3), ("square", "net", 2)],
)
def test_far_rows_are_fitted_in_few_steps(shape, penalty, n_classes, kind):
    case = with_far_rows(make_case(shape, penalty, n_classes), kind)
    model, objective = case.fit(max_iter=30), case.objective()
    assert model.converged_
    size = np.abs(case.X).max(axis=1)
    tight = case.fit(tol=1e-14)
    value = objective.value(model.coef_, model.intercept_)
    assert value == pytest.approx(objective.value(tight.coef_, tight.intercept_), rel=1e-6)
    case.X, case.y = case.X[size < 1e3], case.y[size < 1e3]
    without = case.fit()
    assert case.objective().value(without.coef_, without.intercept_) < value * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_far_rows_act_as_constraints(seed):
    case = with_far_rows(make_case((60, 150, 0.2), "ridge", seed=seed, bounds=(-50, 50)), 1e9)
    is_far, signs = np.abs(case.X).max(axis=1) > 1e3, 2.0 * case.y - 1
    A = np.c_[case.X, np.ones(60)] * signs[:, None]
    ridge = np.r_[np.ones(150), 0]

    def limit(theta):
        margins = A[~is_far] @ theta
        value = np.logaddexp(0, -margins).sum() + ridge @ theta**2 / 2
        return value, ridge * theta - expit(-margins) @ A[~is_far]

    right_side = {"type": "ineq", "fun": lambda theta: A[is_far] @ theta / 1e9, "jac": lambda _: A[is_far] / 1e9}
    least = minimize(limit, np.zeros(151), jac=True, method="SLSQP", constraints=right_side, tol=1e-12).fun
    model = case.fit()
    assert case.objective().value(model.coef_, model.intercept_) == pytest.approx(least, rel=1e-6)


def test_far_cells_beside_uneven_weights_do_not_make_steps_creep():
    case = make_case((3000, 500, 1), "lasso")
    case.by_row["sample_weight"] = case.rng.lognormal(0, 3, 3000)
    case.X[case.rng.choice(3000, 5), range(5)] = 999_999_999
    assert case.fit(max_iter=21).converged_


def test_a_path_over_far_rows():
    case = with_far_rows(make_case("text", "lasso"), 1e9)
    path = logistic_path(case.matrix, case.y, [0.1, 0.3, 1.0])
    assert path.converged.all()
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        model, objective = case.fit(C=C), case.objective(C=C)
        assert objective.value(coef, intercept) == pytest.approx(objective.value(model.coef_, model.intercept_), 1e-6)


def test_large_columns_do_not_make_far_rows():
    case = make_case("long")
    case.X *= np.geomspace(1e-6, 1e9, 60)
    case.X[7, 3] *= 1e7
    case.X[11] *= 1e5
    rows, lengths = longest_rows(make_loss(Problem(case.X, case.y * 1.0), True, 1), np.zeros((61, 1)), 5)
    assert rows[lengths > far_rows.LEAST_LENGTH].tolist() == [7, 11]


@pytest.mark.parametrize("size", [1e9, 1e12])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_keeps_its_zeros(seed, n_classes, size):
    coef = with_far_rows(make_case("wide", "lasso", n_classes, seed), size).fit().coef_
    assert np.count_nonzero(coef) == np.count_nonzero(abs(coef) > 1e-8) < 100
