"""What every fitted model does, on models whose coefficients are set rather than fitted."""

import pickle
import sqlite3
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest
from closeness import assert_strictly_close
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.exceptions import NotFittedError

from cylogit._input import Schema
from cylogit.estimators.base import LinearClassifier

X = np.random.default_rng(0).normal(size=(60, 3))
NAMED = Schema(3, ("a", "b", "c"))


def model_of(n_classes=2, schema=None, **options):
    rng, model, n_outputs = np.random.default_rng(1), LinearClassifier(), 1 if n_classes == 2 else n_classes
    schema = schema or Schema(3)
    coef, intercept = rng.normal(size=(n_outputs, schema.n_encoded)), rng.normal(size=n_outputs)
    model._set_fitted(coef, intercept, np.array(list("pqrs"[:n_classes])), schema, **options)
    return model


def one(probabilities):
    """What predict_one returns for this row of predict_proba."""
    return probabilities[1] if len(probabilities) == 2 else probabilities


@pytest.fixture(params=[2, 4])
def model(request):
    return model_of(request.param)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("method", ["decision_function", "predict_proba", "predict_log_proba"])
def test_predictions_are_scikit_learns(model, form, method):
    theirs = model.to_sklearn()
    assert_strictly_close(getattr(model, method)(form(X)), getattr(theirs, method)(X), rtol=1e-11)
    assert_array_equal(model.predict(form(X)), theirs.predict(X), strict=True)


def test_no_rows_give_no_predictions(model):
    assert model.predict_proba(X[:0]).shape == (0, len(model.classes_))
    assert model.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="no rows"):
        model.score(X[:0], [])


def test_log_probabilities_at_extreme_scores():
    model = model_of(schema=Schema(1))
    model.coef_[:], model.intercept_[:] = 1, 0
    expected = [[-44, -np.exp(-44)], [0, -1100]]
    assert_allclose(model.predict_log_proba([[44], [-1100]]), expected, rtol=1e-14)
    assert model.log_loss([[-1100]], ["q"]) == 1100
    model.coef_, model.intercept_, model.classes_ = [[1], [0], [-25]], 0, [0, 1, 2]
    assert_allclose(model.predict_log_proba([[44]]), [[-np.exp(-44), -44, -1144]], rtol=1e-14)


def test_threshold_includes_ties():
    model = model_of()
    p = model.predict_proba(X)[:, 1]
    for threshold in (0, 1, 0.5, *p[:20]):
        assert_array_equal(model.predict(X, threshold) == "q", p >= threshold)
    model.intercept_[:] = 0
    assert model.predict([[0, 0, 0]]) == ["q"]


@pytest.mark.parametrize(("n_classes", "threshold"), [(2, 1.5), (2, np.nan), (2, "high"), (2, None), (3, 0.3)])
def test_bad_thresholds(n_classes, threshold):
    with pytest.raises(ValueError, match="threshold"):
        model_of(n_classes).predict(X, threshold)


@pytest.mark.parametrize("weight", [None, np.arange(60.0)])
def test_score_and_log_loss(model, weight):
    y = np.resize(model.classes_, 60)
    expected = metrics.log_loss(y, model.predict_proba(X), sample_weight=weight)
    assert model.log_loss(X, y, weight) == pytest.approx(expected, rel=1e-12)
    assert model.log_loss(X[:1], y[:1]) == -model.predict_log_proba(X[:1])[0, 0]
    y[:9] = "z"
    assert model.score(X, y, weight) == pytest.approx(metrics.accuracy_score(y, model.predict(X), sample_weight=weight))
    with pytest.raises(ValueError, match="'z'"):
        model.log_loss(X, y)
    with pytest.raises(ValueError, match="classes are 'p'"):
        model.score(X, np.arange(60) % 2)


@pytest.mark.parametrize("method", ["score", "log_loss"])
def test_scores_of_counts_are_those_of_repeated_rows(method):
    score = getattr(model_of(), method)
    expected = score(X[[0, 0, 0, 1, 1]], list("qqppp"), [1, 1, 1, 3, 3])
    assert score(X[:2], [2, 0], [1, 3], trials=[3, 2]) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, lambda X: np.ma.masked_invalid(X)])
@pytest.mark.parametrize("method", ["decision_function", "predict_proba", "predict_log_proba", "predict"])
def test_nan_is_named(model, form, method):
    wild = X.copy()
    wild[41, 2] = wild[50, 0] = np.nan
    with pytest.raises(ValueError, match=r"NaN.* row 41, column 2"):
        getattr(model, method)(form(wild))


def test_other_causes_of_wild_scores_are_named(model):
    model.coef_[:] = 10
    with pytest.raises(ValueError, match="overflow"):
        model.predict_proba([[1e308, 1e308, 0]])
    model.intercept_[0] = np.nan
    with pytest.raises(ValueError, match="intercept_ holds NaN"):
        model.predict_one(X[0])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_offset_is_demanded_and_used(n_classes):
    model, y = model_of(n_classes, uses_offset=True), ["p"] * 60
    for call in (model.decision_function, model.predict_proba, model.predict_log_proba, model.predict):
        with pytest.raises(ValueError, match="offset="):
            call(X)
    for call, arguments in ((model.score, (X, y)), (model.log_loss, (X, y)), (model.predict_one, (X[0],))):
        with pytest.raises(ValueError, match="offset="):
            call(*arguments)
    offset = X[:, 0] if n_classes == 2 else X
    assert_allclose(model.decision_function(X, offset=offset), model.decision_function(X, offset=0) + offset)
    p = model.predict_proba(X, offset=offset)
    assert_allclose(model.predict_one(X[0], offset=offset[0]), one(p[0]))
    assert model.log_loss(X, y, offset=offset) == pytest.approx(-np.log(p[:, 0]).mean())
    assert model.score(X, y, offset=offset) == np.mean(p.argmax(1) == 0)
    with pytest.raises(ValueError, match="offset must be finite"):
        model.predict_one(X[0], offset=np.nan)


def test_one_row_in_every_form(model):
    x = np.array([2.0, 0.0, 1.0])
    rows = [x, x.astype(int), x.astype(object), [2, False, np.float32(1)], (2, 0, 1), x[None], pd.Series(x)]
    rows += [{0: 2, np.int64(2): 1.0}, Counter([0, 2, 0]), sparse.csr_array(x[None]), sparse.coo_array(x)]
    for row in rows:
        found = model.predict_one(row)
        assert type(found) is (float if len(model.classes_) == 2 else np.ndarray)
        assert_allclose(found, one(model.predict_proba([x])[0]), rtol=1e-14)
    assert_allclose(model.predict_one({}), one(model.predict_proba([[0, 0, 0]])[0]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, 2], "has 2 features"),
        (np.ones(4), "has 4 features"),
        (np.ones((2, 3)), "one row"),
        ([[1, 2, 3]] * 3, "one row"),
        ("123", "one row"),
        (1.0, "one row"),
        ([1, None, 3], "missing value.* column 1"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), "missing value.* column 1"),
        ({2: np.inf}, "infinite.* column 2"),
        ([1, "two", 3], "Expected a number"),
        ([1, 10**400, 3], "Expected a number"),
        ({3: 1.0}, "positions from 0 to 2"),
        ({-1: 1.0}, "positions from 0 to 2"),
        ({10**30: 1.0}, "positions from 0 to 2"),
        ({"a": 1.0}, "without column names"),
    ],
)
def test_bad_rows(model, row, message):
    with pytest.raises(ValueError, match=message):
        model.predict_one(row)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_row_by_name(n_classes):
    model, row = model_of(n_classes, NAMED), {"c": 3, "a": 1.5, "b": -2}
    for form in (row, pd.Series(row), namedtuple("Row", row)(**row), [1.5, -2, 3]):
        assert_allclose(model.predict_one(form), model_of(n_classes).predict_one([1.5, -2, 3]))
    for wrong, message in (({"a": 1, "b": 2}, "- c"), (row | {"d": 0}, "- d"), (row | {"b": None}, "column 'b'")):
        with pytest.raises(ValueError, match=message):
            model.predict_one(wrong)


def test_any_row_with_named_fields_goes_by_name():
    model, row = model_of(2, Schema(3, ("a", "b", "c"))), {"c": 3, "a": 1.5, "b": -2}
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        fetched, wrong = (database.execute(f"select 3 as c, 1.5 as a, -2 as {name}").fetchone() for name in "bd")
    records = pd.DataFrame([row]).to_records(index=False)
    for form in (fetched, records[0], np.asarray(records)[0], make_dataclass("Row", row)(**row)):
        assert model.predict_one(form) == model.predict_one(row)
    assert_allclose(model_of(2).predict_one(fetched), model_of(2).predict_one([3, 1.5, -2]))
    with pytest.raises(ValueError, match="- d"):
        model.predict_one(wrong)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_row_with_categories(n_classes):
    model = model_of(n_classes, Schema(3, ("age", "city", "rooms"), {1: ("Bern", "Oslo"), 2: (1, 2, 3)}))
    assert model.coef_names_ == ["age", "city[Bern]", "city[Oslo]", "rooms[1]", "rooms[2]", "rooms[3]"]
    expected = model_of(n_classes, Schema(6)).predict_one([0.5, 0, 1, 0, 0, 1])
    row = {"age": 0.5, "city": "Oslo", "rooms": 3}
    for form in (row, pd.Series(row), [0.5, "Oslo", 3], np.array([0.5, "Oslo", 3], object)):
        assert_allclose(model.predict_one(form), expected)
    with pytest.raises(ValueError, match="'city' has the level 'Rome'"):
        model.predict_one(row | {"city": "Rome"})
    with pytest.raises(ValueError, match="'city' holds values of an unhashable"):
        model.predict_one(row | {"city": {}})
    with pytest.raises(ValueError, match="has 6 features"):
        model.predict_one(np.ones(6))
    with pytest.raises(ValueError, match="'city', 'rooms'"):
        model.to_sklearn()


def test_edits_and_assignments_are_seen(model):
    model.predict_one(X[0])
    for edit in (
        lambda: model.coef_.__imul__(2),
        lambda: model.intercept_.fill(3),
        lambda: setattr(model, "coef_", model.coef_[:, ::-1]),
        lambda: setattr(model, "coef_", np.round(model.coef_).astype(int).tolist()),
        lambda: setattr(model, "intercept_", -1.0),
    ):
        edit()
        expected = X @ np.transpose(model.coef_) + model.intercept_
        assert_allclose(model.decision_function(X), expected.squeeze(), atol=1e-14)
        assert_allclose(model.predict_one(X[0]), one(model.predict_proba(X)[0]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("coef_", np.ones((4, 2))),
        ("coef_", np.ones((3, 3))),
        ("coef_", np.ones((4, 3, 1))),
        ("coef_", None),
        ("intercept_", np.ones(3)),
        ("classes_", np.arange(1)),
    ],
)
def test_assigning_a_wrong_shape_is_a_clear_error(name, value):
    model = model_of(4)
    setattr(model, name, value)
    for call, data in ((model.predict_proba, X), (model.predict_one, X[0]), (model.predict_one, {0: 1})):
        with pytest.raises(ValueError, match=name):
            call(data)


def test_a_model_made_or_pruned_by_hand():
    model = LinearClassifier()
    for call in (model.predict, model.predict_one, model.save):
        with pytest.raises(NotFittedError):
            call(X)
    model.coef_, model.intercept_, model.classes_ = np.array([1, 0, -1]), 0.5, ["no", "yes"]
    assert_array_equal(model.predict(X) == "yes", X[:, 0] - X[:, 2] > -0.5)
    model.coef_, model.feature_names_in_ = np.array([[1.0, -1.0]]), np.array(["a", "c"])
    assert model.predict_one({"c": 1, "a": 0.5}) == 0.5
    fitted = model_of()
    fitted.coef_, fitted.n_features_in_ = fitted.coef_[:, :2], 2
    assert_allclose(fitted.predict_proba(X[:, :2]), model_of().predict_proba(X * [1, 1, 0]))


def test_sparsify_densify_and_pickle(model):
    expected = model.predict_proba(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)
    assert_allclose(model.predict_one(X[0]), one(expected[0]))
    assert type(model.densify().coef_) is np.ndarray
    assert_array_equal(model.predict_proba(X), expected)


def test_a_refit_without_names_forgets_them():
    model = model_of(schema=NAMED)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    model._set_fitted(model.coef_, model.intercept_, model.classes_, Schema(3))
    assert not hasattr(model, "feature_names_in_")


def test_many_threads_predict_at_once(model):
    batches = [np.tile(X, (200, 1)) * scale for scale in range(16)]

    def work(batch):
        return model.predict_proba(batch), [model.predict_one(row) for row in batch[:200]]

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(work, batches)), list(map(work, batches)))


def test_export_is_a_copy_and_refuses_an_offset():
    model = model_of(schema=NAMED)
    theirs = model.to_sklearn()
    assert list(theirs.feature_names_in_) == ["a", "b", "c"]
    assert not np.shares_memory(theirs.coef_, model.coef_)
    with pytest.raises(ValueError, match="offset"):
        model_of(uses_offset=True).to_sklearn()


def test_onnx_export(model):
    onnxruntime, skl2onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("skl2onnx")
    rows = X.astype(np.float32)
    graph = skl2onnx.to_onnx(model.to_sklearn(), rows[:1], options={"zipmap": False})
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    labels, probabilities = session.run(None, {"X": rows})
    assert labels.tolist() == model.predict(rows).tolist()
    assert_allclose(probabilities, model.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize("form", [sparse.csc_array, sparse.csc_matrix, sparse.coo_array, sparse.coo_matrix])
@pytest.mark.parametrize("n_rows", [0, 1, 60])
def test_sparse_columns_and_coordinates_are_multiplied_in_place(model, form, n_rows):
    rows, n_classes = X[:n_rows].astype(np.float32), len(model.classes_)
    offset = np.ones((n_rows, n_classes)).cumsum(axis=1)
    for options in ({}, {"offset": offset}):
        assert_allclose(model.predict_proba(form(rows), **options), model.predict_proba(rows, **options), rtol=1e-12)


@pytest.mark.parametrize("form", [sparse.csc_array, sparse.coo_array])
def test_bad_sparse_columns_and_coordinates_are_named(model, form):
    with pytest.raises(ValueError, match="has 2 features"):
        model.predict(form(X[:, :2]))
    with pytest.raises(ValueError, match=r"NaN.* row 0, column 1"):
        model.predict(form([[1, np.nan, 0]]))
    broken = form(np.ones((2, 3)))
    (broken.indices if broken.format == "csc" else broken.row)[-1] = 10**8
    with pytest.raises(ValueError, match="out of range"):
        model.predict(broken)
