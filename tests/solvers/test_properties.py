"""What holds for every exact fit, whatever its shape, layout, weights and penalty."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from solver_cases import PENALTIES, Case, make_case

from cylogit import LogisticRegression, logistic_path

quick = settings(max_examples=50, derandomize=True, database=None, deadline=None)
TIGHT = 1e-14


@st.composite
def cases(draw, unique=False):
    """With `unique`, some ridge makes the optimum a single point."""
    n_classes, rng = draw(st.integers(2, 5)), np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.integers(n_classes, 120)), draw(st.integers(1, 12) | st.integers(13, 300))
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < draw(st.sampled_from([1, 0.3, 0.05])))
    X *= 10 ** rng.uniform(0, draw(st.sampled_from([0.5, 2])), p)
    y = (np.sign(X[:, np.arange(n_classes) % p]) + rng.gumbel(size=(n, n_classes))).argmax(axis=1)
    y[:n_classes] = range(n_classes)
    X = X.astype(draw(st.sampled_from([np.float64, np.float32, np.int16])), order=draw(st.sampled_from("CF")))
    penalty = draw(st.sampled_from(["ridge", "net", "box"] + ["lasso"] * (not unique)))
    options = PENALTIES[penalty] | {"C": 10 ** draw(st.floats(-3, 2)), "fit_intercept": draw(st.booleans())}
    if draw(st.booleans()):
        options["penalty_factor"] = rng.uniform(0.2, 5, p)
    case = Case(X[:, ::-1] if draw(st.booleans()) else X, y, draw(st.booleans()), rng, options)
    if draw(st.booleans()):
        case.by_row["sample_weight"] = rng.lognormal(size=n)
    if draw(st.booleans()):
        case.by_row["offset"] = rng.normal(size=n if n_classes == 2 else (n, n_classes))
    return case


def with_rows(case, rows):
    by_row = {name: values[rows] for name, values in case.by_row.items()}
    return replace(case, X=case.X[rows], y=case.y[rows], by_row=by_row)


def assert_same_model(case, other):
    """At the default tolerance in the objective, and at a tight one in every coefficient."""
    value, (ours, theirs) = case.objective().value, (one.fit() for one in (case, other))
    assert value(ours.coef_, ours.intercept_) == pytest.approx(value(theirs.coef_, theirs.intercept_), rel=1e-6)
    ours, theirs = (one.fit(tol=TIGHT) for one in (case, other))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


@quick
@given(cases())
def test_the_fit_is_optimal(case):
    case.check()


@quick
@given(cases(unique=True))
def test_dense_equals_sparse(case):
    assert_same_model(case, replace(case, is_sparse=not case.is_sparse))


@quick
@given(cases(unique=True))
def test_a_weight_equals_repeated_rows(case):
    counts = case.rng.integers(np.arange(len(case.y)) <= case.y.max(), 4)  # every class keeps a row
    repeated = with_rows(case, np.arange(len(case.y)).repeat(counts))
    case.by_row["sample_weight"] = case.by_row.get("sample_weight", 1) * counts
    assert_same_model(repeated, case)


@quick
@given(cases(unique=True))
def test_the_order_of_rows_changes_nothing(case):
    assert_same_model(case, with_rows(case, case.rng.permutation(len(case.y))))


@quick
@given(st.integers(6, 15), st.integers(2, 4), st.integers(0, 2**32), st.booleans(), st.floats(0, 30), st.floats(0, 7))
def test_units_and_origins_change_no_prediction_without_a_penalty(p, n_classes, seed, is_sparse, decades, distance):
    case = make_case((600, p, 1), "none", n_classes, seed)
    shifts, scales = case.rng.normal(size=p) * 10**distance, 10 ** case.rng.uniform(-decades, decades, p)
    changed = replace(case, X=(case.X + shifts) * scales, is_sparse=is_sparse)
    assert_allclose(changed.fit().predict_proba(changed.X), case.fit().predict_proba(case.X), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "penalty", "n_classes"),
    [
        ((60_000, 9, 1), "ridge", 2),
        ((6000, 60, 1), "lasso", 2),
        ((6000, 30, 1), "ridge", 5),
        ((6000, 150, 0.04), "box", 2),
        ((900, 800, 1), "ridge", 3),
        ((200, 3000, 1), "ridge", 2),
        ((1500, 800, 1), "lasso", 2),
        ((1000, 600, 1), "net", 3),
        ((1500, 3000, 0.02), "ridge", 2),
        ((3000, 2000, 0.05), "net", 2),
    ],
    ids=str,
)
def test_threads_change_no_bit(shape, penalty, n_classes):
    """Each shape is large enough for its algorithm to split the work."""
    case = make_case(shape, penalty, n_classes, C=0.05)
    X, l1_ratio = case.matrix, case.options.get("l1_ratio", 0)

    def answers(n_jobs):
        model = LogisticRegression(**case.options, n_jobs=n_jobs).fit(X, case.y)
        path = logistic_path(X, case.y, [0.01, 0.015, 0.02], l1_ratio, n_jobs=n_jobs)
        return model.coef_, model.intercept_, model.predict_proba(X), path.coefs, path.losses

    for alone, shared in zip(answers(1), answers(3), strict=True):
        assert_array_equal(alone, shared)
