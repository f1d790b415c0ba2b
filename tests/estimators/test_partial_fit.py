"""SGDClassifier on a stream: batches, edits, failures, and going on from a file."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from descent_data import make_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cylogit
from cylogit import SGDClassifier

SETTINGS = [
    {},
    {"penalty": "elasticnet", "alpha": 0.01},
    {"learning_rate": "optimal", "alpha": 0.01, "average": 30},
    {"learning_rate": "constant", "eta0": 0.5, "penalty": "elasticnet", "alpha": 0.5},
]
every_setting = pytest.mark.parametrize("settings", SETTINGS, ids=str)
two_or_three_classes = pytest.mark.parametrize("n_classes", [2, 3])


def stream(n_classes=2, width=40):
    """Three full columns, one far from zero, and many sparse ones."""
    X, y = make_rows(200, 3, n_classes)
    others = sparse.random(200, width - 3, density=4 / width, random_state=np.random.default_rng(0))
    return sparse.csr_array(sparse.hstack([X + np.array([2, 0, 0]), others])), y


def assert_same_model(model, other, tolerance=0.0):
    assert_allclose(model.coef_, other.coef_, rtol=tolerance, atol=tolerance)
    assert_allclose(model.intercept_, other.intercept_, rtol=tolerance, atol=tolerance)
    assert model.t_ == other.t_


@every_setting
@two_or_three_classes
def test_any_batches_of_the_same_rows_give_the_same_model(settings, n_classes):
    X, y = stream(n_classes)
    whole = SGDClassifier(**settings, shuffle=False, max_iter=1, tol=None).fit(X, y)
    for size in (1, 50):
        model = SGDClassifier(**settings, shuffle=False)
        for start in range(0, 200, size):
            rows = X[start : start + size]
            model.partial_fit(rows.toarray() if start % 3 else rows, y[start : start + size], range(n_classes))
            if start % 7 == 0:
                model.predict(X)
        assert_same_model(model, whole, 1e-9)


def test_partial_fit_goes_on_with_a_fits_epochs():
    X, y = stream()
    model = SGDClassifier(max_iter=2, tol=None, random_state=0).fit(X, y).partial_fit(X, y)
    assert_same_model(model, SGDClassifier(max_iter=3, tol=None, random_state=0).fit(X, y))


@every_setting
@two_or_three_classes
@pytest.mark.parametrize("first", [20, 100])
def test_a_saved_model_goes_on_exactly(settings, n_classes, first, tmp_path):
    X, y = stream(n_classes)
    model = SGDClassifier(**settings).partial_fit(X[:first], y[:first], range(n_classes))
    model.save(tmp_path / "model")
    others = [cylogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.copy(model)]
    model.partial_fit(X[first:], y[first:])
    for other in others:
        assert_same_model(other.partial_fit(X[first:], y[first:]), model)


@pytest.mark.parametrize(
    "damage",
    [
        lambda learner: learner["centers"].update(columns=np.array([0, 1, 40])),
        lambda learner: learner["coef"].update(clock=np.zeros(2)),
        lambda learner: learner["coef"]["fields"].pop(),
        lambda learner: learner["coef"].update(fields=[field[:9] for field in learner["coef"]["fields"]]),
    ],
)
def test_a_damaged_state_is_refused(damage):
    state = SGDClassifier().fit(*stream()).__getstate__()
    damage(state["_learner"])
    with pytest.raises(ValueError):
        SGDClassifier().__setstate__(state)


@pytest.mark.parametrize("settings", SETTINGS[:3], ids=str)
@pytest.mark.parametrize("edit", ["in place", "assigned", "intercept", "then pickled"])
def test_learning_goes_on_from_an_edit(settings, edit):
    X, y = stream()
    model, twin = (SGDClassifier(**settings, random_state=0).partial_fit(X, y, [0, 1]) for _ in range(2))
    coef, intercept = twin.coef_, twin.intercept_
    if edit == "intercept":
        model.intercept_ = intercept = np.array([3.0])
    else:
        coef[0, [0, 7]] = 4
        if edit == "assigned":
            model.coef_ = coef.tolist()
        else:
            model.coef_[0, [0, 7]] = 4
    if edit == "then pickled":
        model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.decision_function(X), X @ coef[0] + intercept, atol=0.1)
    model.partial_fit(X[:1], y[:1], sample_weight=[1e-3])
    assert_allclose(model.coef_, coef, atol=0.1)
    assert_allclose(model.intercept_, intercept, atol=0.1)


def test_a_stream_can_start_from_assigned_coefficients_of_unseen_features():
    X, y = stream()
    model = SGDClassifier()
    model.coef_, model.intercept_ = np.full((1, 40), 2.0), np.zeros(1)
    model.partial_fit(X[:1], y[:1], [0, 1])
    unseen = np.setdiff1d(np.arange(40), X[:1].indices)
    row = sparse.csr_array((np.ones(5), unseen[:5], [0, 5]), shape=(1, 40))
    model.set_params(alpha=0).partial_fit(row, [1])
    assert (model.coef_[0, unseen] > 0.9).all()


def test_changing_the_schedule_keeps_the_model():
    X, y = stream()
    model = SGDClassifier().fit(X, y)
    coef, seen = model.coef_.copy(), model.t_
    model.set_params(learning_rate="constant", eta0=1e-9).partial_fit(X, y)
    assert_allclose(model.coef_, coef, atol=1e-6)
    assert model.t_ == seen + 200


@every_setting
@two_or_three_classes
@pytest.mark.parametrize("first", [3, 100])
@pytest.mark.parametrize("width", [40, 3000])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_bad_batch_is_named_and_changes_nothing(settings, n_classes, first, width, form):
    X, y = stream(n_classes, width)
    model, twin = (SGDClassifier(**settings, random_state=0, shuffle=False) for _ in range(2))
    for each in (model, twin):
        each.partial_fit(X[:first], y[:first], range(n_classes))
    bad = X[100:].toarray()
    bad[90, 20] = np.nan
    with pytest.raises(ValueError, match="row 90, column"):
        model.partial_fit(form(bad), y[100:])
    assert_same_model(model.partial_fit(X, y), twin.partial_fit(X, y))


def test_an_overflow_in_the_last_update_is_an_error():
    model = SGDClassifier(learning_rate="constant", eta0=1e300, alpha=0)
    with pytest.raises(ValueError, match="diverged"):
        model.partial_fit([[1e100]], [1], [0, 1])
    assert not hasattr(model, "coef_")


@two_or_three_classes
def test_predicting_and_learning_a_sparse_row_cost_nothing_of_the_width(n_classes):
    X, y = stream(n_classes, width=2**17)
    model = SGDClassifier().partial_fit(X[:100], y[:100], range(n_classes))
    model.predict(X[:1])
    row = X[101:102]
    tracemalloc.start()
    model.partial_fit(X[100:101], y[100:101])
    found = model.predict_proba(row), model.predict_one(dict(zip(row.indices, row.data, strict=True)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**16
    expected = copy.copy(model).predict_proba(row)
    assert_array_equal(found[0], expected)
    assert_allclose(found[1], expected[0] if n_classes > 2 else expected[0, 1])


def test_threads_may_share_a_stream():
    X, y = stream()
    model = SGDClassifier().partial_fit(X, y, [0, 1])
    with ThreadPoolExecutor(3) as pool:
        losses = list(pool.map(lambda _: model.partial_fit(X, y).log_loss(X, y), range(100)))
    assert model.t_ == 1 + 101 * 200
    assert max(losses) < 0.5


def test_classes_and_columns_are_held_to_the_first_call():
    frame = pd.DataFrame({"age": [20.0, 30, 40], "city": ["a", "b", "a"]})
    model = SGDClassifier()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(frame, ["no"] * 3)
    model.partial_fit(frame, ["no"] * 3, classes=["yes", "no"])
    assert model.classes_.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match="maybe"):
        model.partial_fit(frame, ["maybe"] * 3)
    with pytest.raises(ValueError, match="the model's classes"):
        model.partial_fit(frame, ["no"] * 3, classes=["no", "maybe"])
    with pytest.raises(ValueError, match="age"):
        model.partial_fit(frame.rename(columns={"age": "years"}), ["no"] * 3)
    with pytest.raises(ValueError, match="early_stopping"):
        model.set_params(early_stopping=True).partial_fit(frame, ["no"] * 3)
    with pytest.raises(ValueError, match="balanced"):
        model.set_params(early_stopping=False, class_weight="balanced").partial_fit(frame, ["no"] * 3)
    assert model.t_ == 4
