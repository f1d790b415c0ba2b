import warnings

import numpy as np
import pytest
from published import simulated
from scipy import optimize, sparse

from cylogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path, logit
from cylogit._input import read_training
from cylogit._solvers import Penalty, Settings, programs, separation, solve

X, y, y3 = simulated()
FLAG = np.isin(np.arange(400), np.flatnonzero(y == 0)[:8])
NO_PENALTY = Penalty(C=np.inf)


def verdict(X, y, penalty=NO_PENALTY, fit_intercept=True, suspect=False, **options):
    """The warning of an exact fit, or an empty string."""
    problem, _, schema = read_training(X, y, **options)
    settings = Settings(fit_intercept)
    solution = solve(problem, penalty, settings)
    solution = solution._replace(suspect=solution.suspect or suspect)
    with warnings.catch_warnings(record=True, action="always", category=SeparationWarning) as caught:
        separation.warn_if_separated(problem, penalty, settings, solution, schema.names)
    return "".join(str(warning.message) for warning in caught)


def plain_test(X, y, lower, upper, fit_intercept):
    """The textbook program, over every row: "Complete", "Quasi" or nothing."""
    classes = np.eye(y.max() + 1)[:, 1:] if y.max() == 1 else np.eye(y.max() + 1)
    Z = np.column_stack([X, np.full(len(X), fit_intercept)])
    A = [np.kron(classes[k] - other, z) for z, k in zip(Z, y, strict=True) for other in np.delete(classes, k, 0)]
    limits = [(0 if a > -np.inf else None, 0 if b < np.inf else None) for a, b in zip(lower, upper, strict=True)]
    bounds = [*limits, (None, None)] * classes.shape[1] + [(0, 1)] * len(A)
    cost = np.repeat([0, -1], [len(A[0]), len(A)])
    gained = round(
        -optimize.linprog(cost, np.hstack([-np.array(A), np.eye(len(A))]), np.zeros(len(A)), bounds=bounds).fun
    )
    return "Complete" if gained == len(A) else "Quasi" if gained else ""


def compare_on_random_table(seed):
    rng = np.random.default_rng(seed)
    n_classes, width, fit_intercept = rng.choice([2, 2, 3, 4]), rng.integers(1, 6), bool(seed % 4)
    n_rows = rng.integers(n_classes + 1, 8 * width + 6)
    table = rng.integers(-2, 3, (n_rows, width)) * (rng.random((n_rows, width)) < rng.uniform(0.1, 1, width))
    target = (table @ rng.normal(size=(width, n_classes)) + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    target[:n_classes] = np.arange(n_classes)
    lower, upper = (np.where(rng.random(width) < 0.3 * (seed % 3 == 0), 0, side * np.inf) for side in (-1, 1))
    penalty = Penalty(np.inf, lower=lower, upper=upper) if seed % 3 == 0 else NO_PENALTY
    expected = plain_test(table, target, lower, upper, fit_intercept)
    # Neither scaling nor shifting a column changes the answer.
    raw = (table + fit_intercept * rng.choice([0, 0, 2e6], width)) * 2.0 ** rng.integers(-20, 20, width)
    found = verdict(sparse.csr_array(raw) if seed % 5 == 0 else raw, target, penalty, fit_intercept, not expected)
    assert found[:5] == expected[:5], seed
    return expected


def test_small_tables_agree_with_the_textbook_program():
    assert {compare_on_random_table(seed) for seed in range(120)} == {"", "Quasi", "Complete"}


def test_complete_separation_blames_the_fewest_columns():
    assert "Complete separation: column 'x1' predicts" in verdict(X, X[:, 1] > 0.3)
    assert "columns 'x2', 'x0' predict" in verdict(X, X[:, 0] + 2 * X[:, 2] > 0)


def test_complete_separation_needs_no_linear_program(monkeypatch):
    monkeypatch.delattr(optimize, "linprog")
    wide = np.random.default_rng(0).normal(size=(3000, 9))
    with pytest.warns(SeparationWarning, match="Complete separation"):
        result = logit(wide, wide[:, :5] @ [5, -4, 3, -2, 1] > 0)
    assert result.separated == ["x0", "x1", "x2", "x3", "x4"]
    assert result.coef[1:6].tolist() == [np.inf, -np.inf, np.inf, -np.inf, np.inf]


@pytest.mark.parametrize("margin", [1, 1e-4, 1e-8, 0, -1e-4])
def test_a_direction_that_gains_on_every_row_is_found_however_narrowly(margin):
    A = np.array([[1, -1 + margin], [-1, 1 + margin], [1, 1]])
    point = programs.gain_on_all(A)
    assert (A @ point > 0).all() if margin > 0 else point is None


def test_a_separating_indicator_needs_no_linear_program(monkeypatch):
    monkeypatch.delattr(optimize, "linprog")
    assert "Quasi-complete separation: column 'x3' predicts" in verdict(np.column_stack([X, FLAG]), y)
    assert not verdict(X, y, suspect=True)


def test_the_level_is_named_among_a_full_set_of_indicators():
    level = np.where(FLAG, 2, X[:, 1] > 0)
    assert "column 'x2' predicts" in verdict(np.column_stack([np.eye(3)[level], X]), y)


def test_only_unpenalised_columns_count():
    table = np.column_stack([X, FLAG])
    assert "'x3'" in verdict(table, y, Penalty(1.0, factor=np.array([1.0, 1, 1, 0])))
    assert not verdict(table, y, Penalty(1.0, factor=np.array([0.0, 0, 0, 1e-9])), suspect=True)
    assert not verdict(table, y, Penalty(1e12), suspect=True)


@pytest.mark.parametrize(
    ("options", "target", "name"),
    [({"C": np.inf}, X[:, 0] > 0, "x0"), ({"C": np.inf}, y, "x3"), ({"penalty_factor": [1, 1, 1, 0]}, y, "x3")],
)
def test_the_estimator_warns(options, target, name):
    with pytest.warns(SeparationWarning, match=f"column '{name}' .*finite C.*firth"):
        LogisticRegression(**options).fit(np.column_stack([X, FLAG]), target)


def test_bounds_stop_separation_on_their_side_only():
    table, limit = np.column_stack([X, FLAG]), np.full(4, 50.0)
    assert not verdict(table, y, Penalty(np.inf, lower=-limit), suspect=True)
    assert "'x3'" in verdict(table, y, Penalty(np.inf, upper=limit))


def test_weights_and_counts():
    table, spoilt = np.column_stack([X, FLAG]), y | (np.arange(400) == FLAG.argmax())
    assert "'x3'" in verdict(table, spoilt, sample_weight=1.0 * (spoilt == y))
    assert not verdict(table, spoilt, suspect=True, sample_weight=np.where(spoilt == y, 1, 1e-12))
    assert not verdict(table, spoilt, suspect=True, trials=2)


@pytest.mark.parametrize("size", [1e3, 1e6, 1e9])
def test_outliers_raise_no_alarm(size):
    assert not verdict(X * np.where(np.arange(400) < 5, size, 1)[:, None], y, suspect=True)


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
def test_a_sliver_of_overlap_is_told_from_a_sliver_of_a_gap(gap):
    column = np.array([-3, -2, -1, 0, gap, 1, 2, 3.0])[:, None]
    assert not verdict(column, [0, 0, 0, 1, 0, 1, 1, 1], suspect=True)
    assert "separation" in verdict(column, [0, 0, 0, 0, 1, 1, 1, 1])


def test_one_separated_row_among_many():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.normal(size=(100_000, 2)), np.arange(100_000) == 77_777])
    assert "column 'x2' predicts" in verdict(table, table[:, 0] + rng.logistic(size=100_000) > 0)


@pytest.mark.parametrize("target", [y, y3])
def test_very_wide_problems(monkeypatch, target):
    monkeypatch.setattr(separation, "_FEW_PARAMETERS", 0)
    monkeypatch.setattr(separation, "_MANY_PARAMETERS", 0)
    flag = (target == 0) & (np.arange(400) < 20)
    assert not verdict(sparse.csr_array(X), target, suspect=True)
    assert "column 'x3' predicts" in verdict(sparse.csr_array(np.column_stack([X, flag])), target)
    assert "column 'x3' predicts" in verdict(sparse.csr_array(np.column_stack([X, ~flag])), target)
    assert "Complete" in verdict(X, X[:, : target.max() + 1].argmax(axis=1))


def test_wide_data_that_is_separated_but_for_a_few_ties():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((400, 4500)) * (rng.random((400, 4500)) < 0.005))
    y = rng.integers(2, size=400)
    with pytest.warns(SeparationWarning):
        LogisticRegression(C=np.inf).fit(sparse.vstack([X, X[:20]]), np.r_[y, 1 - y[:20]])


def with_a_separating_column(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 3))
    y = X @ [2, -1, 0.5] + rng.logistic(size=300) > 0
    return np.column_stack([X, y & (rng.random(300) < 0.2)]), y


def resumed(X, y):
    model = LogisticRegression(C=np.inf, warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y).converged_ = False
    return model.fit(X, y)


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: logistic_path(X, y, 10, penalty_factor={3: 0}),
        lambda X, y: logistic_path(X, y, 10, 0.0, penalty_factor={3: 0}),
        lambda X, y: logistic_path(X, y, [1, 1e30, np.inf], 0.0),
        lambda X, y: LogisticRegressionCV(penalty_factor={3: 0}).fit(X, y),
        lambda X, y: LogisticRegressionCV(penalty=None).fit(X, y),
        lambda X, y: LogisticRegressionCV(penalty_factor={3: 0}, refit=False).fit(X, y),
        lambda X, y: LogisticRegressionCV(penalty=None, refit=False).fit(X, y),
        resumed,
    ],
)
def test_fits_that_start_from_other_fits_warn_once(fit):
    for seed in range(4):
        X, y = with_a_separating_column(seed)
        with pytest.warns(SeparationWarning, match="column 'x3' predicts") as caught:
            fit(X, y)
        assert [notice.category for notice in caught].count(SeparationWarning) == 1
        X[np.flatnonzero(~y)[::10], 3] = 1
        fit(X, y)


def test_separation_in_one_fold_counts_only_if_the_model_is_the_mean_of_the_folds():
    X, y = with_a_separating_column(0)
    X[y.argmin(), 3] = 1
    assert LogisticRegressionCV(penalty=None).fit(X, y).coef_ == pytest.approx(logit(X, y).coef[None, 1:])
    with pytest.warns(SeparationWarning, match="x3"):
        LogisticRegressionCV(penalty=None, refit=False).fit(X, y)


@pytest.mark.parametrize("C", [1e-4, 1e-3, 1e-2])
def test_a_free_column_among_many_penalised_ones(C):
    rng = np.random.default_rng(2)
    wide = rng.normal(size=(200, 400)) * (rng.random((200, 400)) < 0.1)
    labels = wide[:, :3] @ [2, -1, 0.5] + rng.logistic(size=200) > 0
    wide[:, -1] = labels & (rng.random(200) < 0.2)
    with pytest.warns(SeparationWarning, match="x399"):
        LogisticRegression(C=C, penalty_factor={399: 0}).fit(wide, labels)
