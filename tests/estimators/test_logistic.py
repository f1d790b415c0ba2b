import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, make_data
from scipy import sparse
from sklearn import linear_model

from cylogit import ConvergenceWarning, LogisticRegression, SeparationWarning
from cylogit._options import iterations, read_settings

X, y = make_data()
X3, y3 = make_data(3)


def same_fit(first, second, atol=1e-6):
    assert_allclose(first.coef_, second.coef_, atol=atol)
    assert_allclose(first.intercept_, second.intercept_, atol=atol)


@pytest.mark.parametrize(
    ("C", "expected"), [(np.inf, [0.76185, -0.23570, 0.16935, -0.94209]), (1, [0.74782, -0.23072, 0.16693, -0.94012])]
)
def test_known_fit(C, expected):
    model = LogisticRegression(C=C).fit(X, y)
    assert_allclose([*model.coef_[0], *model.intercept_], expected, atol=1e-5)
    assert model.converged_ is True
    assert model.n_iter_.shape == (1,)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
def test_matches_sklearn(n_classes, class_weight):
    X, y = make_data(n_classes, p=5)
    weight = np.random.default_rng(0).random(len(y))
    options = {"C": 0.3, "class_weight": class_weight, "solver": "newton-cholesky", "tol": 1e-12}
    theirs = linear_model.LogisticRegression(**options).fit(X, y, weight)
    same_fit(LogisticRegression(**options).fit(X, y, weight), theirs)


@pytest.mark.parametrize("seed", range(120))
def test_random_options_reach_the_optimum(seed):
    rng = np.random.default_rng(seed)
    n_classes, (n, p) = rng.choice([2, 2, 3, 5]), rng.choice([(300, 4), (200, 30), (60, 150)])
    X, y = make_data(n_classes, n, p, seed)
    X *= rng.random(X.shape) < rng.choice([0.3, 1])

    def perhaps(value, otherwise):
        return value if rng.random() < 0.5 else otherwise

    factor = perhaps(np.r_[0, rng.uniform(0.2, 3, p - 1)], 1.0)
    bounds = perhaps((rng.choice([-np.inf, -0.1, 0, 0.05], p), rng.choice([0.05, 0.3, np.inf], p)), None)
    weight = perhaps(rng.integers(0, 4, n), np.ones(n))
    offset = perhaps(rng.normal(size=n if n_classes == 2 else (n, n_classes)), None)
    trials = perhaps(rng.integers(1, 6, n), None) if n_classes == 2 else None
    counts = y if trials is None else rng.binomial(trials, 0.2 + 0.6 * y)
    shared = {"C": 10 ** rng.uniform(-2, 1), "l1_ratio": rng.choice([0, 0.4, 1]), "bounds": bounds}
    shared["fit_intercept"] = perhaps(True, False)
    model = LogisticRegression(penalty_factor=factor, tol=1e-14, **shared)
    model.fit(perhaps(X, sparse.csr_array(X)), counts, weight, offset=offset, trials=trials)
    if trials is not None:
        y, weight = counts / trials, weight * trials
    offset = 0.0 if offset is None else offset
    assert_optimal(X, y, model.coef_, model.intercept_, weight=weight, offset=offset, factor=factor, **shared)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l2"}, {}),
        ({"penalty": "l1", "solver": "liblinear", "intercept_scaling": 10}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3, "solver": "saga", "random_state": 0}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty": "none", "l1_ratio": None}, {"C": np.inf}),
        ({"tol": 1e-1, "max_iter": 100, "dual": True, "multi_class": "ovr", "n_jobs": -1, "l1_ratio": None}, {}),
    ],
)
def test_older_parameters(old, new):
    same_fit(LogisticRegression(C=0.05, **old).fit(X, y), LogisticRegression(**{"C": 0.05} | new).fit(X, y), atol=0)


def test_penalty_is_the_first_parameter_and_overrules_l1_ratio():
    with pytest.warns(UserWarning, match="overrules l1_ratio"):
        model = LogisticRegression("l1", C=0.05, l1_ratio=0.5).fit(X, y)
    same_fit(model, LogisticRegression(C=0.05, l1_ratio=1).fit(X, y), atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must"),
        ({"C": np.nan}, "C must"),
        ({"l1_ratio": 1.5}, "l1_ratio must"),
        ({"penalty": "lasso"}, "penalty must"),
        ({"penalty": 0.1}, "Did you mean C=0.1"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "must be specified"),
        ({"tol": -1}, "tol must"),
        ({"max_iter": -1}, "max_iter must"),
        ({"solver": "adam"}, "solver must"),
        ({"fit_intercept": "no"}, "fit_intercept must"),
        ({"multi_class": "ovr"}, "OneVsRestClassifier"),
        ({"penalty_factor": [1, 2]}, "one for each of the 3 features"),
        ({"penalty_factor": [1, -1, 1]}, "negative.*x1"),
        ({"penalty_factor": {"age": 0}}, "names no feature with 'age'"),
        ({"bounds": 0}, "a pair"),
        ({"bounds": ([0, 0, 2], 1)}, "lower must be at most upper.*x2"),
        ({"bounds": (np.nan, 1)}, "neither NaN"),
        ({"bounds": (np.inf, None)}, "must hold a finite number"),
        ({"alpha": -1}, "alpha must"),
        ({"alpha": 2, "C": 3}, "only one of them"),
        ({"bounds": (1, 2), "penalty_factor": np.inf}, "must hold 0"),
    ],
)
def test_bad_parameters_leave_the_earlier_fit(options, message):
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X3, y3)
    same_fit(model, LogisticRegression().fit(X, y), atol=0)
    assert model.classes_.tolist() == [0, 1]


def test_missing_value_is_named():
    holed = X.copy()
    holed[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        LogisticRegression().fit(holed, y)


def test_infinite_factor_leaves_a_feature_out():
    model = LogisticRegression(penalty_factor=[1, np.inf, 1]).fit(X, y)
    assert_allclose(model.coef_, np.insert(LogisticRegression().fit(X[:, ::2], y).coef_, 1, 0, axis=1), atol=1e-6)


def test_factors_and_bounds_follow_a_frame_s_columns():
    frame = pd.DataFrame({"age": X[:, 0], "town": np.array(list("abc"))[y3], "dose": X[:, 1]})
    listed = LogisticRegression(C=0.1, penalty_factor=[0, 2, 2, 2, 1], bounds=([-9, -9, -9, -9, 0], None)).fit(frame, y)
    assert listed.coef_[0, -1] == 0
    for factor in ([0, 2, 1], {"age": 0, "town": 2}, pd.Series({"town": 2, "dose": 1, "age": 0})):
        same_fit(LogisticRegression(C=0.1, penalty_factor=factor, bounds=({"dose": 0}, None)).fit(frame, y), listed)
    assert LogisticRegression(penalty_factor={"town[b]": np.inf}).fit(frame, y).coef_[0, 2] == 0


def test_trials_equal_one_row_a_trial():
    trials = np.arange(len(y)) % 4
    successes = np.minimum(trials, 2 * y)
    rows = np.r_[np.arange(len(y)).repeat(successes), np.arange(len(y)).repeat(trials - successes)]
    model = LogisticRegression(class_weight="balanced")
    expected = LogisticRegression(class_weight="balanced").fit(X[rows], np.arange(len(rows)) < successes.sum())
    same_fit(model.fit(X, successes, trials=trials), expected)


def test_a_model_with_an_offset_asks_for_one():
    model = LogisticRegression().fit(X, y, offset=X[:, 0])
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)
    assert len(model.fit(X, y).predict(X)) == len(y)


@pytest.mark.parametrize("data", [(X, y), (X3, y3), (X[:, :2], y), (X, 1 - y), (X * 1e6, y), (X, y + 5)])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"fit_intercept": False}, {"bounds": (0, 0.1)}])
def test_warm_start_reaches_the_cold_optimum(data, options):
    model = LogisticRegression(warm_start=True).fit(X, y)
    earlier, kept = model.coef_, model.coef_.copy()
    same_fit(model.set_params(**options).fit(*data), LogisticRegression(**options).fit(*data), atol=1e-5)
    assert_array_equal(earlier, kept)


def test_warm_start_goes_on_from_a_stopped_fit():
    model = LogisticRegression(warm_start=True, max_iter=1)
    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        first = model.fit(X, y).log_loss(X, y)
        assert not model.converged_
        assert model.n_iter_ == [1]
        assert model.fit(X, y).log_loss(X, y) < first
    assert caught[0].filename == __file__


@pytest.mark.parametrize("max_iter", [0, 1, 20, 21, 100, 5000])
def test_n_iter_is_in_the_unit_of_max_iter(max_iter):
    steps = read_settings(True, 1e-4, max_iter, 1).max_iter
    assert (iterations(steps), iterations(steps + 1)) == (max_iter, max_iter + 1)
    assert max_iter < 100 or steps >= 10_000


@pytest.mark.parametrize("options", [{"C": np.inf}, {"penalty_factor": [0, 1, 1]}])
def test_separation_is_named(options):
    with pytest.warns(SeparationWarning, match="x0"):
        LogisticRegression(**options).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(("alpha", "C"), [(4, 0.25), (0, np.inf)])
def test_alpha_is_the_inverse_of_C(alpha, C):
    ours, expected = (LogisticRegression(l1_ratio=0.5, **given).fit(X, y) for given in ({"alpha": alpha}, {"C": C}))
    assert_allclose(ours.coef_, expected.coef_, rtol=0)


def test_none_leaves_one_feature_s_bound_open():
    ours, expected = (LogisticRegression(bounds=([1, low, low], None)).fit(X, y) for low in (None, -np.inf))
    assert_allclose(ours.coef_, expected.coef_, rtol=0)
