"""Every estimator comes back whole from a file or a pickle."""

import datetime
import enum
import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold

import cylogit

ESTIMATORS = ["LogisticRegression", "LogisticRegressionCV", "GDClassifier", "SGDClassifier"]
rng = np.random.default_rng(0)
X = rng.normal(size=(150, 3))
Y3 = (X + rng.gumbel(size=X.shape)).argmax(1)
Y = (Y3 == 0).astype(int)
FRAME = pd.DataFrame({"size": X[:, 0], "città": rng.choice(["Bern", "Łódź"], 150), "big": X[:, 1] > 0})
FRAME["band"] = pd.cut(X[:, 2], 3)


def through_file(model):
    model.save(file := io.BytesIO())
    return cylogit.load(file)


def make(name, **parameters):
    model = getattr(cylogit, name)(**parameters)
    return model.set_params(random_state=0) if name == "SGDClassifier" else model


@pytest.fixture(params=[through_file, lambda model: pickle.loads(pickle.dumps(model))], ids=["file", "pickle"])
def restore(request):
    return request.param


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("data", "y"), [(X, Y), (sparse.csr_array(X), Y3), (FRAME, np.array(["a", "b", "c"])[Y3])])
def test_state_predictions_and_refits_are_exact(restore, name, data, y):
    model = make(name).fit(data, y)
    loaded = restore(model)
    assert type(loaded) is type(model) and repr(loaded) == repr(model)
    assert_equal(loaded.__getstate__(), model.__getstate__())
    assert_array_equal(loaded.predict_proba(data), model.predict_proba(data))
    assert_array_equal(loaded.predict(data), model.predict(data), strict=True)
    with warnings.catch_warnings(action="error"):
        assert_array_equal(clone(loaded).fit(data, y).coef_, model.coef_)


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-1.0, 1.0],
        np.array([3, 200], np.uint8),
        [b"no", b"yes"],
        np.array(["no", "sí"], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        *([np.array(["no", "yes"], "T")] if hasattr(np.dtypes, "StringDType") else []),
    ],
)
def test_labels_keep_their_type(labels):
    model = make("LogisticRegression").fit(X, np.asarray(labels)[Y])
    assert_array_equal(through_file(model).predict(X), model.predict(X), strict=True)


def test_array_parameters_and_the_offset_survive():
    parameters = {"C": np.inf, "class_weight": {0: 2}, "penalty_factor": np.ones(3), "bounds": (0, [1, np.inf, 2])}
    loaded = through_file(make("LogisticRegression", **parameters).fit(X, Y, offset=X[:, 2]))
    assert_equal({name: getattr(loaded, name) for name in parameters}, parameters)
    with pytest.raises(ValueError, match="offset="):
        loaded.predict(X)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"penalty": "elasticnet", "alpha": 0.01, "average": True}, {"learning_rate": "optimal", "batch_size": 4}],
)
@pytest.mark.parametrize("y", [Y, Y3])
def test_sgd_goes_on_exactly_where_it_stopped(restore, parameters, y):
    rows = sparse.csr_array(X * (abs(X) > 0.7))
    steady, resumed = (make("SGDClassifier", **parameters) for _ in range(2))
    for start in range(0, 150, 30):
        batch = rows[start : start + 30], y[start : start + 30], np.unique(y)
        steady.partial_fit(*batch)
        resumed = restore(resumed.partial_fit(*batch))
    assert_array_equal(resumed.coef_, steady.coef_)
    assert_array_equal(resumed.intercept_, steady.intercept_)


def test_a_wide_sgd_model_makes_a_small_file():
    rows = sparse.csr_array((np.ones(150), np.arange(150) * 1000, np.arange(151)), (150, 2**18))
    make("SGDClassifier").partial_fit(rows, Y, [0, 1]).save(file := io.BytesIO())
    assert file.tell() < 20_000


def test_a_series_of_factors_or_bounds_still_goes_by_name():
    frame, y = pd.DataFrame(np.eye(4)[:, :2], columns=["a", "b"]), [0, 1, 0, 1]
    options = {"penalty_factor": pd.Series({"b": 1, "a": 50}), "bounds": (None, pd.Series({"b": 0.1, "a": 9}))}
    for data in (frame, frame.to_numpy()):
        (model := cylogit.LogisticRegression(**options).fit(data, y)).save(file := io.BytesIO())
        np.testing.assert_array_equal(cylogit.load(file).fit(data, y).coef_, model.coef_)


def test_timestamps_as_labels_come_back_as_datetimes():
    labels = pd.Series(pd.to_datetime(["2020-01-01", "2020-02-01"], utc=True))
    cylogit.LogisticRegression().fit([[0], [1]], labels).save(file := io.BytesIO())
    assert cylogit.load(file).predict([[0], [1]]).tolist() == labels.tolist()


def test_parameters_that_are_code_do_not_lose_the_model():
    def scorer(model, X, y):
        return -model.log_loss(X, y)

    model = make("LogisticRegressionCV", Cs=[0.01, 1, 100], cv=KFold(3), scoring=scorer).fit(X, Y)
    with pytest.warns(UserWarning, match="saved without (cv and scoring|scoring and cv)"):
        loaded = through_file(model)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="not saved: scorer"):
        loaded.score(X, Y)
    with pytest.raises(ValueError, match="not saved: KFold"):
        loaded.set_params(scoring=scorer).fit(X, Y)
    assert_array_equal(loaded.set_params(cv=KFold(3)).fit(X, Y).coef_, model.coef_)


def test_routing_requests_do_not_stop_a_save():
    with sklearn.config_context(enable_metadata_routing=True):
        model = make("LogisticRegression").set_fit_request(sample_weight=True).fit(X, Y)
    assert_array_equal(through_file(model).coef_, model.coef_)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_made_by_hand(name):
    model = make(name)
    model.coef_, model.intercept_, model.classes_ = [[1, -1, 0]], 0.0, ["no", "yes"]
    assert through_file(model).predict_one([2, 2, 5]) == 0.5


def test_what_only_pickle_can_hold_is_refused_before_any_write(tmp_path):
    class Mine(cylogit.LogisticRegression):
        pass

    odd_labels = make("LogisticRegression").fit(X, Y)
    odd_labels.classes_ = np.array(list(enum.Enum("Answer", "NO YES")))
    for model in (Mine().fit(X, Y), odd_labels):
        with pytest.raises(TypeError, match="Pickle"):
            model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
