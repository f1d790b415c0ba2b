"""Predictions, scores and inference on Dask input."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from optimality import make_data
from scipy import sparse
from sharding import cut, hide_lengths, nothing_computed

import cylogit
from cylogit import LogisticRegression

pytestmark = pytest.mark.usefixtures("one_thread")

X, y = make_data()
y3 = make_data(3)[1]
WEIGHT = np.random.default_rng(1).integers(0, 4, 400) * (np.arange(400) >= 91)
GROUPS = np.array(list("abcdefghijk"))[np.arange(400) % 11]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
FORMS = {
    "dense": cut(X),
    "csr": cut(X, form=sparse.csr_array),
    "unknown": hide_lengths(cut(X)),
    "grid": da.from_array(X, chunks=(150, 2)),
    "frame": dd.from_pandas(FRAME, npartitions=3),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("labels", [np.array(["no", "yes"])[y], y3], ids=["binary", "softmax"])
def test_predictions_are_lazy(form, labels):
    model = LogisticRegression().fit(FRAME, labels)
    for method in (model.decision_function, model.predict_proba, model.predict_log_proba, model.predict):
        with nothing_computed():
            lazy = method(FORMS[form])
        expected = method(X)
        assert (type(lazy), lazy.dtype, lazy.shape[1:]) == (da.Array, expected.dtype, expected.shape[1:])
        (assert_allclose if expected.dtype == float else assert_array_equal)(lazy.compute(), expected)


def test_a_lazy_prediction_keeps_the_model_that_made_it():
    model = LogisticRegression().fit(X, y)
    lazy, expected = model.predict(cut(X), 0.3), model.predict(X, 0.3)
    model.coef_[:] = 0
    assert_array_equal(lazy[85:95].compute(), expected[85:95])


@pytest.mark.parametrize("form", ["dense", "unknown", "frame"])
def test_offsets(form):
    model, offset = LogisticRegression().fit(X, y, offset=X[:, 0] ** 2), X[:, 0] ** 2
    for given in (offset, cut(offset, (200, 200))):
        assert_allclose(model.predict_proba(FORMS[form], offset=given), model.predict_proba(X, offset=offset))
    with nothing_computed(), pytest.raises(ValueError, match="needs offset="):
        model.predict(FORMS[form])


def test_wrong_columns_are_refused_at_once():
    model = LogisticRegression().fit(FRAME, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(FORMS["frame"][["b", "a", "c"]])
    with pytest.raises(ValueError, match="X has 2 features, but LogisticRegression is expecting 3"):
        model.predict(cut(X)[:, :2])


def test_a_model_with_categories_predicts_on_a_dask_frame():
    frame = FRAME.assign(group=GROUPS)
    model = LogisticRegression().fit(frame, y)
    assert_allclose(model.predict_proba(dd.from_pandas(frame, npartitions=50)), model.predict_proba(frame))


@pytest.mark.parametrize("form", FORMS)
def test_scores(form):
    model, lazy = LogisticRegression().fit(X, y), FORMS[form]
    assert model.score(lazy, y) == pytest.approx(model.score(X, y))
    assert model.score(lazy, cut(y), cut(WEIGHT)) == pytest.approx(model.score(X, y, WEIGHT))
    assert model.log_loss(lazy, cut(y), WEIGHT, trials=cut(y3 + 1)) == pytest.approx(
        model.log_loss(X, y, WEIGHT, trials=y3 + 1)
    )


@pytest.mark.parametrize(
    ("labels", "rows", "options"),
    [
        (y, {}, {}),
        (y3, {"sample_weight": WEIGHT}, {"cov_type": "HC3"}),
        (y, {"groups": GROUPS}, {"cov_type": "cluster"}),
        (y, {"offset": X[:, 0] ** 2}, {"firth": True}),
        (y + (y3 > 0), {"trials": y3 + 2, "sample_weight": WEIGHT}, {"fit_intercept": False}),
    ],
    ids=["plain", "HC3", "cluster", "firth", "trials"],
)
@pytest.mark.parametrize("form", ["dense", "csr"])
def test_logit(form, labels, rows, options):
    expected = cylogit.logit(X, labels, **rows, **options)
    result = cylogit.logit(FORMS[form], cut(labels), **{k: cut(v, (150, 250)) for k, v in rows.items()}, **options)
    for name in ("coef", "se", "loglik", "null_deviance", "aic", "nobs"):
        assert_allclose(getattr(result, name), getattr(expected, name), rtol=1e-7)
    assert str(result) == str(expected)
    with nothing_computed():
        lazy = result.predict(), result.predict(FORMS[form], offset=rows.get("offset"))
    for predictions in lazy:
        assert_allclose(predictions.compute(), expected.predict(), rtol=1e-7)


def test_later_questions_to_logit():
    result, expected = cylogit.logit(cut(X), cut(y)), cylogit.logit(X, y)
    assert_allclose(result.conf_int(method="profile"), expected.conf_int(method="profile"), rtol=1e-6)
    assert str(result.marginal_effects()) == str(expected.marginal_effects())
    assert_allclose(
        result.lr_test(cylogit.logit(cut(X)[:, :1], y, offset=X[:, 1])),
        expected.lr_test(cylogit.logit(X[:, :1], y, offset=X[:, 1])),
    )
    with pytest.raises(ValueError, match="same rows, outcomes"):
        result.lr_test(cylogit.logit(cut(X)[:, :1], y[::-1]))
    with pytest.raises(ValueError, match="same blocks"):
        result.lr_test(cylogit.logit(X[:, :1], y))
    with pytest.raises(TypeError, match="needs new rows"):
        result.predict_interval()


def test_logit_with_groups_in_memory():
    options = {"cov_type": "cluster", "groups": GROUPS}
    assert_allclose(cylogit.logit(cut(X), y, **options).se, cylogit.logit(X, y, **options).se, rtol=1e-7)


def test_logit_names_aliased_and_separating_columns():
    delicate = np.column_stack([X, X[:, 0] + X[:, 1], (y == 0) & (np.arange(400) % 40 == 0)])
    with pytest.warns(cylogit.SeparationWarning, match="x4"):
        result, expected = cylogit.logit(cut(delicate), cut(y)), cylogit.logit(delicate, y)
    assert (result.aliased, result.separated) == (["x3"], ["x4"])
    assert_allclose(result.se, expected.se, rtol=1e-6)


def test_later_edits_to_vectors_in_memory_change_nothing():
    rows = {"y": y * 1.0, "sample_weight": WEIGHT + 1.0, "offset": X[:, 0] ** 2, "trials": y3 + 1.0}
    result, expected = cylogit.logit(cut(X), **rows), cylogit.logit(X, **rows)
    lazy = result.predict(cut(X), offset=rows["offset"])
    for values in rows.values():
        values[:300] = 1
    assert_allclose([result.pseudo_r2, *result.lr_test()], [expected.pseudo_r2, *expected.lr_test()], rtol=1e-6)
    assert_allclose(result.conf_int(method="profile"), expected.conf_int(method="profile"), rtol=1e-6)
    assert_allclose(result.marginal_effects().effect, expected.marginal_effects().effect, rtol=1e-6)
    assert_allclose(lazy.compute(), expected.predict(), rtol=1e-6)


@pytest.mark.parametrize("rows", [{}, {"offset": X[:, 0] ** 2, "trials": y3 + 1}], ids=["plain", "offset and trials"])
def test_a_result_outlives_its_cluster(rows):
    expected = cylogit.logit(X, y, **rows)
    local = {"protocol": "tcp://", "host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with dask.config.set(scheduler=None):
        with Client(processes=False, n_workers=1, threads_per_worker=1, **local):
            result = cylogit.logit(cut(X), cut(y), **rows)
            stored = pickle.dumps(result)
            assert_allclose(result.predict().compute(), expected.predict(), rtol=1e-7)
        for late in (result, pickle.loads(stored)):
            assert str(late) == str(expected)
            assert_allclose(late.predict(X, offset=rows.get("offset")), expected.predict(), rtol=1e-7)
            for call in (late.predict, late.marginal_effects):
                with pytest.raises(RuntimeError, match="needs the training rows"):
                    call()


def test_a_missing_label_in_a_list_of_strings_is_refused():
    labels = np.array(["no", "yes"])[y].tolist()
    model = LogisticRegression().fit(cut(X), labels)
    assert model.score(cut(X), labels) == pytest.approx(model.score(X, labels))
    labels[3] = np.nan
    with pytest.raises(ValueError, match="label at row 3 is missing"):
        model.score(cut(X), labels)


def test_the_refusal_of_partial_fit_points_to_fit():
    with pytest.raises(TypeError, match=r"SGDClassifier\.fit "):
        cylogit.SGDClassifier().partial_fit(cut(X), y, [0, 1])
