import warnings
from copy import copy
from functools import partial, update_wrapper

import numpy as np
import pandas as pd
import pytest
import sklearn
from closeness import assert_strictly_close
from numpy.testing import assert_allclose, assert_array_equal
from optimality import make_data
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold

import cylogit
from cylogit import ConvergenceWarning, LogisticRegression, LogisticRegressionCV
from cylogit._matrix import Problem
from cylogit.estimators.folds import make_folds
from cylogit.estimators.metrics import METRICS, Metric
from cylogit.estimators.scoring import read_scoring

no_warning = pytest.mark.filterwarnings("error")
any_edge = pytest.mark.filterwarnings("ignore:The best C")
sklearn_1_9 = pytest.mark.skipif(
    not sklearn.__version__.startswith("1.9."),
    reason="scikit-learn 1.10 refuses l1_ratios=None, and counts class weights in held-out scores",
)

X, y = make_data(p=12)
weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
Cs = [1e-3, 10, 0.1]
MADE = [
    metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label=1, zero_division=0),
    metrics.make_scorer(metrics.recall_score, average="macro"),
    metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba"),
    metrics.make_scorer(metrics.log_loss, response_method="predict_proba", greater_is_better=False),
]


def unrecognised(scorer):
    """A scorer, or its name, as one that cross-validation has to call."""
    scorer = copy(metrics.get_scorer(scorer))
    scorer._score_func = update_wrapper(partial(scorer._score_func), scorer._score_func)
    return scorer


def fit_sklearn(X, y, sample_weight=None, **options):
    defaults = {"l1_ratios": [0], "scoring": "neg_log_loss", "solver": "newton-cholesky", "tol": 1e-12}
    with warnings.catch_warnings(action="ignore"):
        model = linear_model.LogisticRegressionCV(**defaults | {"use_legacy_attributes": False} | options)
        return model.fit(X, y, sample_weight)


@any_edge
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": None},
        {"scoring": "neg_brier_score"},
        pytest.param({"scoring": "neg_brier_score", "class_weight": "balanced"}, marks=sklearn_1_9),
        {"scoring": "matthews_corrcoef", "fit_intercept": False},
        {"cv": ShuffleSplit(3, test_size=0.3, train_size=0.5, random_state=0), "refit": False},
    ],
)
def test_matches_sklearn(n_classes, options):
    X, y = make_data(n_classes, p=12)
    y = np.array([1, 0, 2] if "scoring" in options else ["pear", "fig", "lime"])[y]
    theirs = fit_sklearn(X, y, weight, Cs=Cs, **options)
    for form in (X, sparse.csr_array(X)):
        ours = LogisticRegressionCV(Cs=Cs, tol=1e-12, **options).fit(form, y, weight)
        for name in ("scores_", "C_", "l1_ratio_", "Cs_", "coefs_paths_", "coef_", "intercept_"):
            assert_strictly_close(getattr(ours, name), getattr(theirs, name), atol=1e-5)
        assert ours.n_iter_.shape == theirs.n_iter_.shape
        assert_allclose(ours.score(form, y, weight), theirs.score(X, y, sample_weight=weight), atol=1e-6)


@any_edge
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratios", [pytest.param(None, marks=sklearn_1_9), [0, 0]])
def test_legacy_attributes(n_classes, l1_ratios):
    data, options = make_data(n_classes), {"Cs": Cs, "l1_ratios": l1_ratios, "use_legacy_attributes": True}
    ours, theirs = LogisticRegressionCV(**options).fit(*data), fit_sklearn(*data, **options)
    assert_array_equal(ours.C_, theirs.C_, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for label in theirs.scores_:
        assert_strictly_close(ours.scores_[label], theirs.scores_[label], atol=1e-5)
        assert_strictly_close(ours.coefs_paths_[label], theirs.coefs_paths_[label], atol=1e-5)


@pytest.mark.filterwarnings("ignore:The least populated")
@pytest.mark.parametrize("seed", range(20))
def test_folds_are_sklearn_s(seed):
    rng = np.random.default_rng(seed)
    n, n_folds, n_classes = rng.integers(60, 90), rng.integers(2, 8), rng.integers(2, 7)
    y = rng.permutation(np.r_[np.arange(n_classes), rng.choice(n_classes, n, p=rng.dirichlet(np.ones(n_classes)))])
    problem = Problem(y[:, None], y.astype(float), n_classes)
    for splitter, groups in ((StratifiedKFold, None), (GroupKFold, rng.integers(0, 25, len(y)).astype(str))):
        expected = [test.tolist() for _, test in splitter(n_folds).split(y, y, groups)]
        assert [fold.test.tolist() for fold in make_folds(n_folds, problem, groups)] == expected


@any_edge
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("name", [*METRICS, *MADE], ids=str)
@pytest.mark.parametrize("trials", [None, 3])
def test_own_metrics_match_sklearn_s_scorers(name, trials, monkeypatch):
    monkeypatch.setattr("cylogit.estimators.metrics.BLOCK_ENTRIES", 100)
    coarse, counts = X[:, :2].round(), y if trials is None else y + np.arange(len(y)) % 3
    own, theirs = (
        LogisticRegressionCV(Cs, scoring=scoring).fit(coarse, counts, weight, offset=X[:, 2].round(), trials=trials)
        for scoring in (name, unrecognised(name))
    )
    assert_allclose(own.scores_, theirs.scores_, atol=1e-12)
    assert_allclose(own.score(coarse, y, weight, offset=1), theirs.score(coarse, y, weight, offset=1), atol=1e-12)
    counted = [model.score(coarse, counts, weight, offset=1, trials=trials) for model in (own, theirs)]
    assert_allclose(*counted, atol=1e-12)
    with pytest.raises(ValueError, match="offset"):
        theirs.score(coarse, y)


def test_only_scorers_that_equal_our_metrics_are_replaced():
    def is_replaced(scorer):
        return isinstance(read_scoring(scorer, np.arange(2), True), Metric)

    names = [name for name in METRICS if name != "roc_auc_ovr_weighted"]
    assert all(map(is_replaced, [*MADE, *map(metrics.get_scorer, names)]))
    others = [
        metrics.make_scorer(metrics.f1_score, pos_label=0),
        metrics.make_scorer(metrics.f1_score, zero_division=1),
        metrics.make_scorer(metrics.f1_score, greater_is_better=False),
        metrics.make_scorer(metrics.balanced_accuracy_score, adjusted=True),
        metrics.make_scorer(metrics.roc_auc_score),
        metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba", max_fpr=0.1),
        unrecognised("f1"),
    ]
    assert not any(map(is_replaced, others))


@any_edge
@pytest.mark.filterwarnings("ignore:.*(lack a class|ill-defined|not in classes)")
@pytest.mark.parametrize("name", ["f1_macro", "recall_weighted", "matthews_corrcoef"])
def test_own_metrics_on_a_rare_class_and_an_unseen_one(name):
    X, y = make_data(3)
    own, theirs = (LogisticRegressionCV(Cs, scoring=s).fit(X, np.r_[3, y[1:]]) for s in (name, unrecognised(name)))
    assert_allclose(own.scores_, theirs.scores_, atol=1e-12)
    assert_allclose(own.score(X, np.r_[-1, y[1:]]), theirs.score(X, np.r_[-1, y[1:]]), atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_unseen_class_is_scored_at_the_floor(n_classes):
    X, y = make_data(n_classes)
    model = LogisticRegressionCV([1]).fit(X, y)
    with pytest.warns(UserWarning, match="not in classes: 7.*2.2e-16"):
        score = model.score(X, np.r_[7, y[1:]])
    assert_allclose(400 * score, 399 * model.score(X[1:], y[1:]) + np.log(np.finfo(float).eps))


@any_edge
def test_a_scorer_gets_no_weights_unless_fit_did():
    X, y = make_data(3)
    options = {"Cs": Cs, "class_weight": {2: 0}}
    model = LogisticRegressionCV(scoring=lambda model, X, y: model.score(X, y), **options).fit(X, y)
    assert_array_equal(model.scores_, LogisticRegressionCV(Cs, scoring="accuracy").fit(X[y < 2], y[y < 2]).scores_)


@any_edge
def test_alphas_are_the_inverses_of_Cs():
    alphas = [1e3, 49.0, 0.0]  # 1 / (1 / 49) is not 49
    ours, expected = (
        LogisticRegressionCV(alphas=alphas).fit(X, y),
        LogisticRegressionCV([1e-3, 1 / 49, np.inf]).fit(X, y),
    )
    assert_array_equal(ours.scores_, expected.scores_)
    assert ours.alphas_.tolist() == alphas and ours.alpha_ in alphas and ours.C_ == expected.C_
    assert_allclose(expected.alphas_, alphas)
    assert_array_equal(LogisticRegressionCV(alphas=3).fit(X, y).Cs_, LogisticRegressionCV(3).fit(X, y).Cs_)
    averaged = LogisticRegressionCV(alphas=[30, 3], refit=False).fit(X, y)
    assert_allclose(averaged.alpha_, np.take([30, 3], averaged.scores_[:, 0].argmax(axis=1)).mean())


@any_edge
@pytest.mark.parametrize("name", [name for name, metric in METRICS.items() if not metric.two_classes_only])
def test_own_metrics_on_more_classes(name):
    data, options = make_data(4), {"Cs": [1e-4, 1], "cv": 2, "scoring": name}
    assert_allclose(LogisticRegressionCV(**options).fit(*data).scores_, fit_sklearn(*data, **options).scores_, 1e-6)


@any_edge
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_are_those_of_separate_fits(n_classes):
    X, y = make_data(n_classes, p=12)
    rng = np.random.default_rng(0)
    offset = rng.normal(size=len(y) if n_classes == 2 else (len(y), 3))
    folds = [(rng.integers(0, 300, 300), np.arange(300, 400)), (np.arange(400) >= 100, np.arange(400) < 100)]
    shared = {"penalty_factor": np.arange(12), "bounds": (-0.1, 0.5), "class_weight": {1: 2}, "tol": 1e-12}
    model = LogisticRegressionCV(Cs, l1_ratios=[1, 0.2], cv=folds, **shared).fit(X, y, weight, offset=offset)
    for f, ratio, i in np.ndindex(2, 2, 3):
        train, test = folds[f]
        alone = LogisticRegression(C=Cs[i], l1_ratio=[1, 0.2][ratio], **shared)
        alone.fit(X[train], y[train], weight[train], offset=offset[train])
        expected = -alone.log_loss(X[test], y[test], weight[test], offset=offset[test])
        assert_allclose(model.scores_[f, ratio, i], expected, atol=1e-5)
    best = LogisticRegression(C=model.C_, l1_ratio=model.l1_ratio_, **shared).fit(X, y, weight, offset=offset)
    assert_allclose(model.coef_, best.coef_, atol=1e-5)


@no_warning
def test_groups_with_a_count_or_a_splitter():
    groups = np.arange(len(y)) % 17
    by_count, by_splitter = (LogisticRegressionCV(cv=cv).fit(X, y, groups=groups) for cv in (4, GroupKFold(4)))
    assert_array_equal(by_count.scores_, by_splitter.scores_)


@no_warning
def test_a_row_of_weight_zero_changes_nothing():
    padded = LogisticRegressionCV().fit(np.vstack([np.full(12, 1e8), X]), np.r_[0, y], np.r_[0, weight])
    plain = LogisticRegressionCV().fit(X, y, weight)
    assert_allclose(padded.Cs_, plain.Cs_)
    assert_allclose(padded.scores_, plain.scores_, atol=1e-6)


@any_edge
@pytest.mark.filterwarnings("ignore::cylogit.SeparationWarning")
@pytest.mark.parametrize("options", [{"Cs": [np.inf]}, {"Cs": [1], "penalty_factor": 0}, {"Cs": [1e6]}])
def test_held_out_rows_do_not_leak_through_the_start(options):
    noise = np.random.default_rng(0).normal(size=(60, 200))
    model = LogisticRegressionCV(scoring="accuracy", refit=False, **options).fit(noise, np.arange(60) % 2)
    assert model.scores_.mean() < 0.7


@no_warning
def test_rare_events_do_not_get_the_null_model():
    X, _ = make_data(n=3000)
    rare = np.random.default_rng(1).logistic(size=3000) < X[:, 0] - 4.5
    assert LogisticRegressionCV().fit(X, rare).coef_[0, 0] > 0.6


@pytest.mark.parametrize("refit", [True, False])
@no_warning
def test_one_standard_error_rule(refit):
    model = LogisticRegressionCV(30, l1_ratios=[1], rule="1se", refit=refit).fit(X, y)
    scores = model.scores_[:, 0]
    best = scores.mean(axis=0).argmax()
    chosen = (scores.mean(axis=0) >= scores[:, best].mean() - scores[:, best].std(ddof=1) / 5**0.5).argmax()
    assert model.Cs_[chosen] == model.C_ < model.Cs_[best]
    alone = LogisticRegression(C=model.C_, l1_ratio=1).fit(X, y).coef_
    assert_allclose(model.coef_, alone if refit else model.coefs_paths_[:, 0, chosen, :, :-1].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(("grid", "message"), [([1e-6, 1e-5, 1e-4], "upper edge"), ([1e4, 1e3, 1e2], "lower edge")])
def test_best_C_at_the_edge_is_said(grid, message):
    with pytest.warns(UserWarning, match=message):
        assert LogisticRegressionCV(grid).fit(X, y).at_edge_


@no_warning
def test_the_default_grid_grows_until_its_edge_is_level():
    model = LogisticRegressionCV().fit(X[:, :1], X[:, 0] > 0)
    assert len(model.Cs_) > 16
    given = LogisticRegressionCV(model.Cs_).fit(X[:, :1], X[:, 0] > 0)
    assert_allclose(model.scores_, given.scores_, atol=1e-5)
    assert model.C_ == given.C_
    assert not LogisticRegressionCV().fit(X, y).at_edge_


@any_edge
@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("scoring", ["neg_log_loss", unrecognised("neg_log_loss")])
def test_class_missing_from_a_fold(n_classes, scoring):
    X, y = make_data(n_classes - 1) if n_classes > 2 else (make_data()[0], np.zeros(400, int))
    y = np.array(["a", "c", "d"], "U4")[y]
    y[0] = "bird"
    with pytest.warns(UserWarning, match="1 of 5 folds lack a class: 'bird'.*2.2e-16"):
        model = LogisticRegressionCV([0.5], scoring=scoring).fit(X, y)
    problem = Problem(X, np.unique(y, return_inverse=True)[1].astype(float), n_classes)
    f, test = next((f, fold.test) for f, fold in enumerate(make_folds(5, problem, None)) if 0 in fold.test)
    others = 0
    if n_classes > 2:
        alone = LogisticRegression(C=0.5).fit(np.delete(X, test, axis=0), np.delete(y, test))
        others = alone.log_loss(X[test[1:]], y[test[1:]]) * (len(test) - 1)
    assert_allclose(model.scores_[f], (np.log(np.finfo(float).eps) - others) / len(test), atol=1e-5)
    assert_allclose(model.predict_proba(X), LogisticRegression(C=0.5).fit(X, y).predict_proba(X), atol=1e-5)


@any_edge
def test_folds_without_a_score_are_left_out():
    folds = [(np.arange(200), np.arange(200, 400)), (np.arange(200, 400), np.flatnonzero(y[:200]))]
    with pytest.warns(UserWarning, match=r"folds \[1\] have no score"):
        model = LogisticRegressionCV(Cs, cv=folds, scoring="roc_auc").fit(X, y)
    assert Cs[model.scores_[0].argmax()] == model.C_


@any_edge
def test_callable_scorer_on_a_frame_with_categories():
    frame = pd.DataFrame({"dose": X[:, 0], "town": np.array(list("abc"))[np.arange(len(y)) % 3]})
    model = LogisticRegressionCV(Cs, scoring=lambda model, X, y: model.score(X, y)).fit(frame, y)
    assert_array_equal(model.scores_, LogisticRegressionCV(Cs, scoring="accuracy").fit(frame, y).scores_)
    assert model.score(frame, y) == np.mean(model.predict(frame) == y)


@any_edge
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_threads_change_no_bit(form):
    X, y = make_data(n=5000, p=40)
    one, three = (LogisticRegressionCV(4, l1_ratios=[0, 1], n_jobs=n).fit(form(X), y) for n in (1, 3))
    for name in ("scores_", "coefs_paths_", "coef_"):
        assert_array_equal(getattr(one, name), getattr(three, name))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"cv": 1}, {}, "cv must"),
        ({"cv": "five"}, {}, "cv must"),
        ({"cv": 401}, {}, "more folds than there are rows"),
        ({"cv": iter([])}, {}, "no folds"),
        ({"cv": [([0, 400], [1])]}, {}, "row numbers below 400"),
        ({"cv": [([], [1])]}, {}, "no training rows"),
        ({}, {"groups": [1, 2]}, "groups"),
        ({}, {"groups": y}, "more folds than there are groups"),
        ({}, {"groups": np.where(y, np.nan, 1)}, "missing"),
        ({"l1_ratios": []}, {}, "l1_ratios must"),
        ({"l1_ratios": [2]}, {}, "l1_ratios must"),
        ({"alphas": [1, 2]}, {}, "only one of them"),
        ({"scoring": metrics.f1_score}, {}, "make_scorer"),
        ({"rule": "min"}, {}, "rule must"),
        ({"scoring": "luck"}, {}, "not a valid scoring"),
        ({"scoring": lambda *_: np.nan}, {}, "No value of C has a score"),
    ],
)
def test_bad_arguments(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegressionCV(2, **options).fit(X, y, **arguments)


@pytest.mark.parametrize("row", [0, 399])
def test_missing_value_is_named(row):
    holed = np.tile(X, 42)
    holed[row, 2] = np.nan
    with pytest.raises(ValueError, match=f"row {row}, column 2"):
        LogisticRegressionCV(Cs, n_jobs=2).fit(holed, y)


@any_edge
def test_one_warning_for_all_unfinished_fits():
    with pytest.warns(ConvergenceWarning, match="of 16 fits") as caught:
        assert not LogisticRegressionCV(Cs, max_iter=1).fit(X, y).converged_
    assert [warning.category.__name__ for warning in caught].count("ConvergenceWarning") == 1


@pytest.mark.parametrize("legacy", [False, True])
def test_saved_model_plots(legacy, tmp_path):
    from matplotlib.figure import Figure

    model = LogisticRegressionCV(l1_ratios=(0, 1), use_legacy_attributes=legacy).fit(X, y)
    model.save(tmp_path / "model")
    loaded, ax = cylogit.load(tmp_path / "model"), Figure().subplots()
    assert loaded.score(X, y) == model.score(X, y)
    assert loaded.plot(ax) is ax
    assert any(np.array_equal(line.get_xdata(), model.Cs_) for line in ax.lines)
