"""Data on which logistic regression tools are known to go wrong, through every fit.

Forms of input, labels and bad values are in input/test_every_estimator.py.
"""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optimality import make_data
from reference.objective import Objective
from scipy import sparse
from scipy.special import expit, log_expit

import cylogit
from cylogit import GDClassifier, LogisticRegression, LogisticRegressionCV, SeparationWarning, SGDClassifier

X, y = make_data()
X.flags.writeable = y.flags.writeable = False
COEF, INTERCEPT = np.array([0.76185, -0.23570, 0.16935]), -0.94209

EXACT = ["exact", "cv", "path", "gd", "logit", "many"]
EVERY = [*EXACT, "sgd"]
ESTIMATORS = {
    "exact": lambda **options: LogisticRegression(C=np.inf, **options),
    "cv": lambda **options: LogisticRegressionCV([np.inf], cv=3, **options),
    "gd": lambda **options: GDClassifier(alpha=0, **options),
    "sgd": lambda **options: SGDClassifier(alpha=0, random_state=0, **options),
}


def unpenalised(fit, X, y, fit_intercept=True, **by_row):
    """(coef, intercept) by the named route."""
    if fit == "path":
        path = cylogit.logistic_path(X, y, [0.01, np.inf], fit_intercept=fit_intercept, **by_row)
        return path.coefs[-1, 0], path.intercepts[-1, 0]
    if fit == "logit":
        coef = np.nan_to_num(cylogit.logit(X, y, fit_intercept=fit_intercept, **by_row).coef)
        return (coef[1:], coef[0]) if fit_intercept else (coef, 0)
    if fit == "many":
        fits = cylogit.fit_many(X, y[None], fit_intercept=fit_intercept, **by_row)
        return np.nan_to_num(fits.coef[0]), fits.intercept[0]
    model = ESTIMATORS[fit](fit_intercept=fit_intercept).fit(X, y, **by_row)
    return model.coef_[0], model.intercept_[0]


@cache
def plain_scores(fit):
    """SGD does not end at the optimum, but the changes below must not move its end either."""
    coef, intercept = unpenalised(fit, X, y) if fit == "sgd" else (COEF, INTERCEPT)
    return X @ coef + intercept


def assert_plain_fit(fit, changed, atol=1e-4, **arguments):
    coef, intercept = unpenalised(fit, changed, y, **arguments)
    assert_allclose(changed @ coef + intercept, plain_scores(fit), atol=10 * atol if fit in ("gd", "sgd") else atol)
    return coef


def assert_near_optimum(fit, coef, intercept):
    value = Objective(X, y, C=np.inf).value
    assert value(coef[None], intercept) == pytest.approx(
        value(COEF[None], INTERCEPT), rel=0.01 if fit == "sgd" else 1e-6
    )


@pytest.mark.parametrize("fit", EVERY)
@pytest.mark.parametrize("scales", [[1e-4, 1, 1e6], 1e100])
def test_scales(fit, scales):
    assert_plain_fit(fit, X * scales)


@pytest.mark.parametrize("fit", EVERY)
@pytest.mark.parametrize("scale", [1e-200, 1e-100, 1e200])
def test_extreme_scales_give_the_answer_or_an_error(fit, scale):
    if fit == "many" and cylogit.fit_many(X * scale, y[None]).status[0] != "ok":
        return
    try:
        assert_plain_fit(fit, X * scale)
    except ValueError as error:
        assert "scale" in str(error).lower()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_default_grid_reaches_one_telling_column_in_small_units(l1_ratio):
    rng = np.random.default_rng(2)
    columns = rng.normal(size=(1000, 30))
    labels = rng.logistic(size=1000) < 2 * columns[:, 0]
    columns[:, 0] *= 1e-5
    model = LogisticRegressionCV(l1_ratios=[l1_ratio]).fit(columns, labels)
    assert model.coef_[0, 0] * 1e-5 == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("fit", EVERY)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_timestamp(fit, form):
    assert_plain_fit(fit, form(X * [3600, 1, 1] + [1.7e9, 0, 0]))


@pytest.mark.parametrize("fit", EVERY)
def test_float32_far_from_zero(fit):
    single = (X + np.array([5000, 0, 0])).astype(np.float32)
    coef = assert_plain_fit(fit, single, atol=1e-3)
    assert_allclose(coef, unpenalised(fit, single.astype(float), y)[0], rtol=1e-6)


@pytest.mark.parametrize("fit", EVERY)
def test_fourteen_events_in_20_000_rows(fit):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(20_000, 3))
    y = np.zeros(20_000, int)
    y[np.argsort(X[:, 0] + rng.gumbel(size=20_000))[-14:]] = 1
    objective, (coef, intercept) = Objective(X, y, C=np.inf), unpenalised(fit, X, y)
    best, its_intercept = unpenalised("exact", X, y)
    excess = objective.value(coef[None], intercept) / objective.lower_bound(best[None], its_intercept) - 1
    assert excess < (0.01 if fit == "sgd" else 1e-6)


@pytest.mark.parametrize("fit", ["exact", "cv", "path", "gd", "sgd", "logit"])
def test_separation_is_named(fit):
    with pytest.warns(SeparationWarning, match="'x0'.*(?i:firth)"):
        unpenalised(fit, X, X[:, 0] > 0)
    indicator = np.isin(np.arange(400), np.flatnonzero(y == 0)[:8])
    with pytest.warns(SeparationWarning, match="'x3'"):
        coef, _ = unpenalised(fit, np.c_[X, indicator], y)
    without = unpenalised("exact", X[~indicator], y[~indicator])[0]
    assert_allclose(coef[:3], without, atol=0.1 if fit == "sgd" else 1e-3)


@pytest.mark.parametrize("fit", EVERY)
def test_a_column_that_is_the_sum_of_two(fit):
    coef, intercept = unpenalised(fit, np.c_[X, X[:, 0] + X[:, 1]], y)
    assert_near_optimum(fit, coef[:3] + coef[3] * np.array([1, 1, 0]), intercept)
    assert np.abs(coef).max() < 2
    if fit in EXACT:
        assert_plain_fit(fit, np.c_[X, X[:, 0] + X[:, 1]])


@pytest.mark.parametrize("fit", EVERY)
def test_a_constant_column_is_zero_beside_an_intercept(fit):
    assert assert_plain_fit(fit, np.c_[X, np.full(400, 7.3)], atol=0.01 if fit == "sgd" else 1e-4)[3] == 0


@pytest.mark.parametrize("fit", EVERY)
def test_a_constant_column_acts_as_the_missing_intercept(fit):
    coef, _ = unpenalised(fit, np.c_[X, np.full(400, 7.3)], y, fit_intercept=False)
    assert_near_optimum(fit, coef[:3], 7.3 * coef[3])


@pytest.mark.parametrize("fit", EVERY)
def test_heavy_weights(fit):
    weight = np.where(np.arange(400) < 4, 1000, 1)
    coef, intercept = unpenalised(fit, X, y, sample_weight=weight)
    repeated, objective = unpenalised("exact", X.repeat(weight, 0), y.repeat(weight)), Objective(X, y, weight, C=np.inf)
    excess = objective.value(coef[None], intercept) / objective.value(repeated[0][None], repeated[1]) - 1
    assert abs(excess) < (0.01 if fit == "sgd" else 1e-6)


@pytest.mark.parametrize("shape", [(400, 3), (60, 300), (600, 300)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_only_C_times_the_weights_counts(shape, l1_ratio, scale):
    X, y = make_data(2, *shape)
    Cs = np.array([0.03, 0.1, 1])
    plain, scaled = (cylogit.logistic_path(X, y, Cs / weight, l1_ratio, sample_weight=weight) for weight in (1, scale))
    assert_allclose(scaled.coefs, plain.coefs, atol=1e-6)
    assert_allclose(scaled.losses, plain.losses, atol=1e-8)


@pytest.mark.parametrize("fit", EVERY)
def test_a_wild_row_of_weight_zero(fit):
    coef, intercept = unpenalised(fit, np.r_[[[1e8, 0, 0]], X], np.r_[0, y], sample_weight=np.arange(401) > 0)
    assert_near_optimum(fit, coef, intercept)


@pytest.mark.parametrize("fit", ["exact", "gd", "sgd"])
@pytest.mark.parametrize("data", [make_data(3), make_data(p=5), (X, np.where(y, "a", "b"))], ids=["3", "wide", "text"])
def test_a_warm_start_after_the_classes_or_columns_change(fit, data):
    warm = ESTIMATORS[fit](warm_start=True).fit(X, y).fit(*data)
    assert_allclose(warm.coef_, ESTIMATORS[fit]().fit(*data).coef_, atol=1e-5)


@pytest.mark.parametrize("options", [{"C": np.inf}, {"penalty_factor": [1, 1, 0]}])
def test_a_warm_start_forgets_a_column_that_became_constant(options):
    model = LogisticRegression(warm_start=True, **options).fit(X, y)
    assert model.fit(X * [1, 1, 0], y).coef_[0, 2] == 0


@pytest.mark.parametrize("fit", ESTIMATORS)
def test_scores_pass_over_a_class_of_weight_zero(fit):
    labels, weight = np.r_[7, y[1:]], np.arange(400) > 0
    model = ESTIMATORS[fit]().fit(X, labels, sample_weight=weight)
    for score in (model.score, model.log_loss):
        assert score(X, labels, weight) == pytest.approx(score(X[1:], y[1:]))


@pytest.mark.parametrize("fit", ESTIMATORS)
def test_log_probabilities_at_extreme_scores(fit):
    model = ESTIMATORS[fit]().fit(X, y)
    scores = np.array([44.0, -1100.0])
    rows = np.outer((scores - model.intercept_) / model.coef_[0, 0], [1, 0, 0])
    assert_allclose(model.predict_log_proba(rows), np.c_[log_expit(-scores), log_expit(scores)], rtol=1e-10)


def test_a_separated_fit_among_many_is_named():
    assert cylogit.fit_many(X, np.array([y, X[:, 0] > 0])).status.tolist() == ["ok", "separated"]


def test_sgd_learns_the_same_from_dense_and_sparse_rows():
    rows = X * (np.abs(X) > 0.7)
    dense, csr = (SGDClassifier(random_state=0).fit(form(rows), y) for form in (np.array, sparse.csr_array))
    assert_allclose(csr.predict_proba(rows), dense.predict_proba(rows), rtol=1e-9)


@pytest.mark.parametrize("fit", ["exact", "cv", "logit"])
def test_a_model_with_an_offset_never_assumes_zero(fit):
    model = (cylogit.logit if fit == "logit" else ESTIMATORS[fit]().fit)(X, y, offset=X[:, 0])
    predict = model.predict if fit == "logit" else lambda X, **offset: model.predict_proba(X, **offset)[:, 1]
    assert_allclose(predict(X, offset=X[:, 0]), expit(X @ COEF + INTERCEPT), atol=1e-4)
    with pytest.raises(ValueError, match="offset"):
        predict(X)
