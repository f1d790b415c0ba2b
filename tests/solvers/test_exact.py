"""Each exact algorithm runs where it should, and reaches the optimum there."""

import numpy as np
import pytest
from sklearn import linear_model
from solver_cases import make_case

from cylogit import ConvergenceWarning, logistic_path
from cylogit._kernels import exact
from cylogit._matrix import Csr, Problem
from cylogit._solvers import (
    Penalty,
    Settings,
    dual,
    full_hessian,
    limited_memory,
    null_C,
    row_span,
    solve,
    solve_path,
    working_set,
)


@pytest.fixture
def ran(monkeypatch):
    """The algorithms that were started, in order, and the loss that each was given."""
    calls = {}

    def spy_on(module):
        def spy(*arguments, original=module.solve, **options):
            calls.setdefault(module, next(given for given in arguments if isinstance(given, exact.Loss)))
            return original(*arguments, **options)

        monkeypatch.setattr(module, "solve", spy)

    for module in (dual, full_hessian, limited_memory, row_span, working_set):
        spy_on(module)
    return calls


def name_of(value):
    return getattr(value, "__name__", str(value)).rpartition(".")[2]


UNEVEN = {"penalty_factor": np.linspace(0.5, 2, 2500)}
CHOICES = [
    *[(full_hessian, shape, "ridge", {}) for shape in ("small", "tall", "long", "long sparse")],
    *[(full_hessian, shape, penalty, {}) for shape in ("small", "tall") for penalty in ("lasso", "box", "none")],
    *[(working_set, shape, penalty, {}) for shape in ("wide", "text") for penalty in ("lasso", "net", "box")],
    (working_set, "square", "lasso", {"C": 0.05}),
    (limited_memory, "square", "ridge", {"C": 0.01}),
    (row_span, "wide", "ridge", {}),
    (row_span, "wide", "ridge", {"penalty_factor": np.linspace(0.5, 2, 700)}),
    (limited_memory, "wide", "ridge", {"penalty_factor": np.arange(700) > 0}),
    (limited_memory, (810, 1700, 1), "ridge", {"C": 0.002}),
    (dual, "text", "ridge", {}),
    (limited_memory, "text", "ridge", UNEVEN),
    (limited_memory, (1500, 1200, 0.01), "ridge", {}),
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("algorithm", "shape", "penalty", "options"), CHOICES, ids=lambda value: name_of(value)[:15])
def test_the_choice_and_its_optimum(ran, algorithm, shape, penalty, options, n_classes):
    case = make_case(shape, penalty, n_classes, **options)
    model = case.fit()
    assert next(iter(ran)) is algorithm
    case.assert_optimal(model.coef_, model.intercept_)


ONE_OF_EACH = [
    ("tall", "ridge"),
    ("long", "lasso"),
    ("square", "ridge"),
    ("wide", "ridge"),
    ("wide", "net"),
    ("text", "ridge"),
    ("text", "lasso"),
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("shape", "penalty"), ONE_OF_EACH)
def test_weights_offsets_and_no_intercept(shape, penalty, n_classes):
    case = make_case(shape, penalty, n_classes, C=0.1, fit_intercept=n_classes == 2)
    n = len(case.y)
    weight, offset = case.rng.lognormal(size=n), case.rng.normal(size=n if n_classes == 2 else (n, n_classes))
    weight[::4] = 0
    case.by_row = {"sample_weight": weight, "offset": offset}
    model = case.fit()
    case.X, case.y = case.X[weight > 0], case.y[weight > 0]
    case.by_row = {name: values[weight > 0] for name, values in case.by_row.items()}
    case.assert_optimal(model.coef_, model.intercept_)


@pytest.mark.parametrize(
    ("shape", "penalty", "n_classes", "solver"),
    [
        ("tall", "none", 2, "newton-cholesky"),
        ("tall", "ridge", 4, "newton-cholesky"),
        ("square", "ridge", 2, "newton-cg"),
        ("wide", "ridge", 3, "newton-cg"),
        ("text", "ridge", 2, "newton-cg"),
        ("text", "ridge", 3, "newton-cg"),
        ("small", "net", 3, "saga"),
        ("wide", "lasso", 2, "liblinear"),
        ("text", "lasso", 2, "liblinear"),
    ],
)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")
def test_against_scikit_learn(shape, penalty, n_classes, solver):
    case = make_case(shape, penalty, n_classes, fit_intercept=solver != "liblinear")  # which would penalise it
    theirs = linear_model.LogisticRegression(**case.options, solver=solver, tol=1e-9, max_iter=5000, random_state=0)
    theirs.fit(case.matrix, case.y)
    ours = case.fit(tol=1e-14)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    np.testing.assert_array_equal(ours.coef_ == 0, np.abs(theirs.coef_) < 1e-300)
    np.testing.assert_allclose(ours.predict_proba(case.X), theirs.predict_proba(case.X), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "C", "first", "then"),
    [("text", 1e-4, dual, limited_memory), ("square", 1e4, limited_memory, full_hessian)],
    ids=name_of,
)
def test_an_algorithm_hands_over_where_it_is_slow(ran, shape, C, first, then):
    case = make_case(shape, C=C)
    case.X[:, 6:] *= np.geomspace(1, 1 if case.is_sparse else 1e-3, case.X.shape[1] - 6)
    case.X[:, 300:600] += case.X[:, :300] * (not case.is_sparse)
    model = case.fit()
    assert list(ran) == [first, then]
    case.assert_optimal(model.coef_, model.intercept_)


@pytest.mark.parametrize(("density", "is_compressed"), [(0.05, True), (0.6, False)])
def test_dense_rows_that_are_mostly_one_value_are_compressed(ran, density, is_compressed):
    case = make_case((5000, 100, density))
    case.X, case.is_sparse = case.X + 3, False
    case.check()
    assert isinstance(ran[full_hessian].X, Csr) == is_compressed


@pytest.mark.parametrize(("shape", "is_thinned"), [("small", False), ((60_000, 9, 1), True)])
def test_many_rows_start_from_a_few(monkeypatch, shape, is_thinned):
    starts, original = [], full_hessian._start_on_fewer_rows
    monkeypatch.setattr(
        full_hessian, "_start_on_fewer_rows", lambda *given: starts.append(original(*given)) or starts[-1]
    )
    make_case(shape).check()
    assert any(start is not None for start in starts) == is_thinned


@pytest.mark.parametrize(("shape", "penalty"), ONE_OF_EACH)
def test_a_path_in_any_order(shape, penalty):
    case = make_case(shape, penalty)
    X, l1_ratio = case.matrix, case.options.get("l1_ratio", 0.0)
    X = Csr(X.data, X.indices, X.indptr, X.shape) if case.is_sparse else X
    Cs = [0.3, 0.2, 0.13, 1e-6, 0.02, 0.02, 0.03, 0.045, 0.07, 0.1, 1, 0.01]
    fits = list(solve_path(Problem(X, case.y * 1.0), Penalty(1.0, l1_ratio), Cs, Settings()))
    ascending = logistic_path(case.matrix, case.y, Cs, l1_ratio, tol=1e-14)
    for C, fit, coef, intercept in zip(Cs, fits, ascending.coefs, ascending.intercepts, strict=True):
        objective = case.objective(C=C)
        assert fit.failure is None
        assert objective.value(fit.coef, fit.intercept) == pytest.approx(objective.value(coef, intercept), rel=1e-6)
        assert fit.loss == pytest.approx(case.objective(C=np.inf).value(fit.coef, fit.intercept), rel=1e-5)
    case.assert_optimal(fits[-2].coef, fits[-2].intercept, C=1)


@pytest.mark.parametrize(("shape", "penalty"), ONE_OF_EACH)
@pytest.mark.parametrize("size", [0.1, 1e200])
def test_a_bad_start_changes_nothing(shape, penalty, size):
    case = make_case(shape, penalty, C=0.1)
    model = case.fit(warm_start=True)
    optimum = case.objective().value(model.coef_, model.intercept_)
    model.coef_ = size * case.rng.normal(size=model.coef_.shape)
    model.fit(case.matrix, case.y)
    assert case.objective().value(model.coef_, model.intercept_) == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize(("shape", "penalty"), ONE_OF_EACH)
def test_a_fit_cut_short_says_so(shape, penalty):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not make_case(shape, penalty).fit(max_iter=1).converged_


@pytest.mark.parametrize(("shape", "penalty"), ONE_OF_EACH)
@pytest.mark.parametrize("wild", [np.nan, np.inf])
def test_a_wild_value_is_named_by_every_algorithm(shape, penalty, wild):
    case = make_case(shape, penalty)
    case.X[77, -1] = wild
    with pytest.raises(ValueError, match=f"row 77, column {case.X.shape[1] - 1}"):
        case.fit()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("shape", ["small", "wide"])
@pytest.mark.parametrize("has_free_column", [False, True])
def test_null_C_is_where_the_first_coefficient_enters(shape, n_classes, has_free_column):
    case = make_case(shape, n_classes=n_classes)
    factor = np.r_[0.0, np.linspace(1, 2, case.X.shape[1] - 1)] if has_free_column else None
    problem, penalty = Problem(case.X, case.y * 1.0, n_classes), Penalty(1.0, 1.0, factor)
    C = null_C(problem, penalty, Settings())
    below, above = (solve(problem, penalty._replace(C=C * ratio), Settings(tol=1e-14)) for ratio in (0.999, 1.001))
    assert not below.coef[:, has_free_column:].any()
    assert above.coef[:, has_free_column:].any()


def test_sparse_columns_of_every_scale_end_on_a_working_set(ran):
    case = make_case((1500, 6000, 0.005))
    case.X *= 10 ** case.rng.uniform(-4, 6, 6000)
    case.by_row["sample_weight"] = case.rng.lognormal(0, 4, 1500)
    model, tight = case.fit(), case.fit(tol=1e-12)
    assert list(ran)[-2:] == [limited_memory, working_set]
    value = case.objective().value
    assert value(model.coef_, model.intercept_) == pytest.approx(value(tight.coef_, tight.intercept_), rel=1e-6)
