import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from optimality import make_data
from sklearn import exceptions, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, estimator_html_repr

import cylogit
from cylogit import GDClassifier, LogisticRegression, LogisticRegressionCV, SGDClassifier

X, y = make_data(p=6)
weight = np.random.default_rng(1).uniform(0.1, 3, len(y))

ESTIMATORS = [
    LogisticRegression(),
    LogisticRegression(l1_ratio=0.5),
    LogisticRegressionCV(),
    GDClassifier(),
    SGDClassifier(),
]
STOCHASTIC = {
    f"check_sample_weight_equivalence_on_{form}_data": "a weight scales one step, where a repeat takes another"
    for form in ("dense", "sparse")
}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.filterwarnings("ignore:.*(does not inherit from|The best C|lack a class|have no score|Skipping check)")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_estimator(estimator):
    name = type(estimator).__name__
    estimator_checks.check_estimator(estimator, expected_failed_checks=STOCHASTIC if name == "SGDClassifier" else None)
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {"C": [0.01, 1]}, scoring="roc_auc_ovr", cv=3),
        lambda model: CalibratedClassifierCV(model, cv=3),
        lambda model: RFE(model),
        OneVsRestClassifier,
    ],
)
def test_meta_estimators_agree_with_sklearn(wrap):
    X, y = make_data(3, p=6)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    expected = wrap(theirs).fit(X, y).predict_proba(X)
    assert_allclose(wrap(LogisticRegression()).fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_grid_search_in_two_processes():
    grid = {"logisticregression__C": [0.01, 1], "logisticregression__penalty": ["l1", "l2"]}
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    one, two = (GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.cv_results_["mean_test_score"], two.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(C=0.1, l1_ratio=1), LogisticRegression("l1", C=0.1), LogisticRegressionCV(l1_ratios=[1])],
)
def test_select_from_model_keeps_the_lasso_s_features(model):
    selector = SelectFromModel(model).fit(X, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)


def test_weights_and_offsets_are_routed(routing):
    model = LogisticRegression().set_fit_request(sample_weight="w", offset=True).set_predict_proba_request(offset=True)
    pipeline = pickle.loads(pickle.dumps(clone(make_pipeline(model)))).fit(X, y, w=weight, offset=X[:, 1])
    expected = LogisticRegression().fit(X, y, weight, offset=X[:, 1]).predict_proba(X, offset=X[:, 1])
    assert_array_equal(pipeline.predict_proba(X, offset=X[:, 1]), expected)
    with pytest.raises(exceptions.UnsetMetadataPassedError):
        make_pipeline(LogisticRegression()).fit(X, y, sample_weight=weight)
    with pytest.raises(TypeError, match="colour"):
        model.set_fit_request(colour=True)


@pytest.mark.filterwarnings("ignore:The best C")
def test_cv_routes_to_its_splitter_and_scorer(routing):
    scorer = get_scorer("neg_log_loss").set_score_request(sample_weight="scored")
    options = {"Cs": [0.01, 1], "cv": GroupKFold(3), "scoring": scorer, "l1_ratios": [0], "tol": 1e-12}
    params = {"fitted": weight, "scored": weight[::-1], "groups": np.arange(len(y)) % 11}
    ours, theirs = (
        cross_validate(
            kind(solver="newton-cholesky", use_legacy_attributes=False, **options).set_fit_request(
                sample_weight="fitted"
            ),
            X,
            y,
            cv=GroupKFold(2),
            params=params,
            return_estimator=True,
        )
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert_allclose(ours["estimator"][0].scores_, theirs["estimator"][0].scores_, atol=1e-6)
    assert_allclose(ours["test_score"], theirs["test_score"], atol=1e-6)


def test_metadata_needs_routing():
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        LogisticRegression().set_fit_request(sample_weight=True)
    with pytest.raises(TypeError, match="'sample_weights'"):
        LogisticRegressionCV().fit(X, y, sample_weights=weight)


def test_errors_and_warnings_are_sklearn_s_too_and_cross_processes():
    with pytest.raises(exceptions.NotFittedError) as raised:
        LogisticRegression().predict(X)
    assert type(pickle.loads(pickle.dumps(raised.value))) is raised.type
    with pytest.warns(exceptions.ConvergenceWarning) as caught:
        LogisticRegression(max_iter=1).fit(X, y)
    assert isinstance(pickle.loads(pickle.dumps(caught[0].message)), cylogit.ConvergenceWarning)


def test_set_params_is_all_or_nothing():
    model = LogisticRegression()
    with pytest.raises(ValueError, match="Invalid parameter 'gamma'"):
        model.set_params(C=2, gamma=1)
    assert model.C == 1


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize(
    ("kind", "options"),
    [(LogisticRegression, {}), (LogisticRegression, {"C": 0.1}), (LogisticRegressionCV, {"Cs": [0.1, 1]})],
)
def test_sklearn_s_own_parameters_are_taken_whole(kind, options):
    parameters = getattr(linear_model, kind.__name__)(**options).get_params()
    ours, plain = kind(**parameters).fit(X, y), kind(**options).fit(X, y)
    assert_array_equal(ours.coef_, plain.coef_)
    assert ours.score(X, y) == plain.score(X, y)


@pytest.mark.parametrize("name", ["alpha", "alphas"])
def test_a_pickle_without_a_newer_parameter_works(name):
    model = (LogisticRegression() if name == "alpha" else LogisticRegressionCV()).fit(X, y)
    delattr(model, name)
    assert_array_equal(clone(pickle.loads(pickle.dumps(model))).fit(X, y).coef_, model.coef_)


def test_display():
    assert repr(LogisticRegression()) == "LogisticRegression()"
    assert repr(LogisticRegression("l1", C=2)) == "LogisticRegression(C=2, penalty='l1')"
    assert len(repr(LogisticRegression(penalty_factor=np.ones(10**5), bounds=([0] * 10**5, None)))) < 200
    model = LogisticRegression().fit(X, np.array(["<script>", "b"])[y])
    assert "&lt;script&gt;" in model._repr_html_()
    assert "<script>" not in model._repr_html_()
    assert "LogisticRegression" in estimator_html_repr(make_pipeline(model))
