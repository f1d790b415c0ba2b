"""A fit on Dask input gives the model of the same rows in memory."""

from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, make_data
from scipy import sparse
from sharding import assert_same_optimum, counted_rounds, cut, hide_lengths, nothing_computed
from solver_cases import make_case

import cylogit
from cylogit import LogisticRegression, SGDClassifier
from cylogit._solvers import crowded, limited_memory, sharded_working_set

pytestmark = pytest.mark.usefixtures("one_thread")

X, y = make_data()
y3 = make_data(3)[1]
WEIGHT = np.random.default_rng(1).integers(0, 4, 400).astype(float)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=np.array(["no", "yes"])[y], weight=WEIGHT)


def assert_same_fit(lazy_X, lazy_y, X, y, lazy_extras=None, extras=None, **options):
    found = LogisticRegression(tol=1e-13, **options).fit(lazy_X, lazy_y, **(lazy_extras or extras or {}))
    expected = LogisticRegression(tol=1e-13, **options).fit(X, y, **(extras or {}))
    assert found.classes_.tolist() == expected.classes_.tolist()
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6, atol=1e-6)
    assert_allclose(found.intercept_, expected.intercept_, rtol=1e-6, atol=1e-6)
    return found


@pytest.mark.parametrize("labels", [y, y3], ids=["binary", "softmax"])
@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"C": 0.05, "l1_ratio": 1},
        {"C": 0.05, "l1_ratio": 0.5, "fit_intercept": False},
        {"bounds": (0, 0.5), "penalty_factor": [1, 2, 3]},
        {"class_weight": "balanced"},
    ],
    ids=str,
)
def test_every_penalty(labels, form, options):
    assert_same_fit(cut(X, form=form), cut(labels), X, labels, **options)


@pytest.mark.parametrize(
    ("lazy_X", "lazy_y"),
    [
        (cut(X), y),
        (cut(X), y.tolist()),
        (cut(X), cut(y, (7, 0, 393))),
        (cut(X, (0, 400, 0)), cut(y)),
        (hide_lengths(cut(X)), hide_lengths(cut(y, (200, 200)))),
        (da.from_array(X, chunks=(3, 2)), cut(y)),
        (da.from_array(X, chunks=(150, 2)).map_blocks(sparse.csr_matrix), cut(y)),
        (cut(X, form=sparse.coo_array), cut(y)),
        (cut(X.astype(">f8")), cut(y.astype(float))),
        (cut(np.asfortranarray(X)), dd.from_pandas(pd.Series(y), npartitions=3)),
        (cut(X).map_blocks(lambda block: sparse.csr_array(block) if len(block) > 95 else block), cut(y)),
    ],
    ids=["array y", "list y", "cut apart", "one block", "unknown", "grid", "csr grid", "coo", "types", "series", "mix"],
)
def test_every_layout(lazy_X, lazy_y):
    assert_same_fit(lazy_X, lazy_y, X, y)


def test_blocks_with_one_class():
    order = y3.argsort()
    labels = np.array(["c", "bb", "aaa"])[y3[order]]
    assert_same_fit(cut(X[order]), cut(labels), X[order], labels)


def test_frames_from_parquet(tmp_path):
    dd.from_pandas(FRAME.astype({"b": "Float64"}), npartitions=4).to_parquet(tmp_path)
    frame, rows = dd.read_parquet(tmp_path), FRAME[FRAME.a > -1]
    frame = frame[frame.a > -1]
    weights = {"sample_weight": frame.weight}, {"sample_weight": rows.weight}
    model = assert_same_fit(frame[["a", "b", "c"]], frame.label, rows[["a", "b", "c"]], rows.label, *weights)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]


def test_labels_stay_with_their_rows_through_a_shuffle():
    with dask.config.set(scheduler="threads"):
        frame = dd.from_pandas(FRAME, npartitions=8).shuffle("weight")
        assert_same_fit(frame[["a", "b", "c"]], frame.label, X, FRAME.label)


@pytest.mark.parametrize(
    ("labels", "extras", "options"),
    [
        (y, {"sample_weight": WEIGHT}, {"class_weight": "balanced"}),
        (y, {"sample_weight": WEIGHT * (np.arange(400) >= 91), "offset": X[:, 0] ** 2}, {}),
        (y3, {"offset": X**2}, {"class_weight": {0: 2, 1: 0, 2: 1}}),
        (y3, {"sample_weight": WEIGHT * (y3 > 0)}, {}),
        (y * 2 + (y3 > 0), {"trials": np.full(400, 3), "sample_weight": WEIGHT}, {"class_weight": "balanced"}),
    ],
    ids=["balanced", "weightless blocks", "dropped class", "weightless class", "trials"],
)
def test_weights_offsets_and_trials(labels, extras, options):
    lazy = {name: cut(values, (150, 250)) for name, values in extras.items()}
    assert_same_fit(cut(X), cut(labels), X, labels, lazy, extras, **options)
    assert_same_fit(cut(X), cut(labels), X, labels, None, extras, **options)


def test_one_number_for_all_rows():
    assert_same_fit(cut(X), cut(y), X, y, extras={"sample_weight": 2, "trials": 3, "offset": 0.5})


@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
def test_raw_columns(form):
    raw = X * [3600, 1e-4, 1e6] + [1.7e9, 0, 0]
    model = LogisticRegression(C=np.inf).fit(cut(raw, form=form), cut(y))
    assert_allclose(model.coef_[0] * [3600, 1e-4, 1e6], [0.76185, -0.23570, 0.16935], atol=1e-5)


def test_a_sparse_timestamp_that_one_small_block_lacks():
    raw = X * [10, 1, 1] + [1.7e9, 0, 0]
    raw[0, 0], target = 0, np.append(0, y[1:])
    model = LogisticRegression().fit(cut(raw, (1, 399), sparse.csr_array), target)
    optimum = LogisticRegression().fit(raw[1:], y[1:])
    objectives = [400 * fit.log_loss(raw, target) + (fit.coef_**2).sum() / 2 for fit in (model, optimum)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-9)


@pytest.mark.parametrize("far", [1e4, 1e9])
def test_far_outliers(far):
    wild = X.copy()
    wild[::97] *= far
    assert_same_optimum(LogisticRegression().fit(cut(wild), cut(y)), LogisticRegression().fit(wild, y), wild, y)


def assert_as_in_memory(case, lazy_X):
    found = LogisticRegression(**case.options).fit(lazy_X, case.y, **case.by_row)
    values = [case.objective().value(model.coef_, model.intercept_) for model in (found, case.fit(tol=1e-9))]
    assert found.converged_
    assert values[0] == pytest.approx(values[1], rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("penalty", ["ridge", "net"])
@pytest.mark.parametrize(("shape", "n_classes"), [((2000, 8, 1), 2), ((600, 60, 1), 3)], ids=str)
def test_two_far_cells(shape, n_classes, penalty, seed):
    case = make_case(shape, penalty, n_classes, seed)
    case.X[case.rng.choice(len(case.y), 2), [0, 1]] = 1e12
    assert_as_in_memory(case, cut(case.X, 500))


@pytest.mark.parametrize(("shape", "penalty"), [((400, 60, 1), "ridge"), ((400, 1500, 0.01), "lasso")], ids=str)
def test_far_rows_among_weightless_ones_in_blocks_of_mixed_forms(shape, penalty):
    case = make_case(shape, penalty, 3)
    case.by_row = {"sample_weight": WEIGHT * (np.arange(400) != 90), "offset": case.rng.normal(size=(400, 3))}
    case.X[np.flatnonzero(case.by_row["sample_weight"])[[3, 100, 200, -1]]] *= 1e11
    assert_as_in_memory(
        case, cut(case.X).map_blocks(lambda block: sparse.csr_array(block) if len(block) > 95 else block)
    )


@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_code_shared_by_columns(n_classes, form):
    case = make_case((400, 8, 1), "net", n_classes)
    case.X[::7, :3] = 1e11
    assert_as_in_memory(case, cut(case.X, form=form))


@pytest.mark.parametrize("seed", range(8))
def test_a_code_on_most_rows_all_of_one_class(seed):
    case = make_case((3000, 20, 1), seed=seed)
    rows = case.rng.random(3000) < 0.7
    case.X[rows, :3], case.y[rows] = 999_999_999, 1
    assert_as_in_memory(case, cut(case.X, 1000))


def test_a_large_set_with_free_columns_gives_way_at_once(monkeypatch):
    case = make_case((600, 300, 0.05), "net", 4, C=1.0, l1_ratio=0.02, penalty_factor=np.arange(300) > 1)
    monkeypatch.setattr(sharded_working_set, "LARGEST_SHARDED_SET", 500)
    monkeypatch.setattr(limited_memory, "LARGEST_HESSIAN", 500)
    assert_as_in_memory(case, cut(case.X, 300))


@pytest.mark.parametrize("unit", [1e-200, 1e200, 1e306])
def test_extreme_weights(unit):
    found = LogisticRegression(C=1 / unit, tol=1e-13).fit(cut(X), cut(y), cut(WEIGHT * unit))
    assert_allclose(found.coef_, LogisticRegression().fit(X, y, WEIGHT).coef_, atol=1e-6)


def test_many_free_coefficients_are_not_taken_for_separation():
    levels = sparse.csr_array(sparse.eye(4100))[np.arange(16_400) % 4100]
    labels = np.arange(16_400) // 4100 > np.arange(16_400) % 2
    lazy = da.from_array(levels, chunks=(8200, 4100), asarray=False)
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(lazy, labels)
    assert_allclose(model.predict_proba(levels[:2])[:, 1], [0.75, 0.5], atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
@pytest.mark.parametrize("options", [{"C": 0.1}, {"C": 0.3, "l1_ratio": 1}], ids=str)
def test_wide(n_classes, form, options):
    wide, labels = make_data(n_classes, n=200, p=4200)
    wide *= abs(wide) > 1
    model = LogisticRegression(**options).fit(cut(wide, (120, 80), form), labels)
    assert_same_optimum(model, LogisticRegression(tol=1e-10, **options).fit(wide, labels), wide, labels)


@pytest.mark.parametrize("room", [15, -40])
def test_a_working_set_sheds_features_and_then_gives_way(monkeypatch, room):
    wide, labels = make_data(n=200, p=4200)
    exact = LogisticRegression(C=0.2, l1_ratio=1, tol=1e-10).fit(wide, labels)
    monkeypatch.setattr(sharded_working_set, "LARGEST_SHARDED_SET", np.count_nonzero(exact.coef_) + room)
    with mock.patch.object(crowded, "new_minimiser", wraps=crowded.new_minimiser) as descent:
        model = LogisticRegression(C=0.2, l1_ratio=1).fit(cut(wide, (120, 80)), labels)
    assert descent.called == (room < 0)
    assert_same_optimum(model, exact, wide, labels)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)


@pytest.mark.parametrize(("p", "l1_ratio"), [(3, 0.0), (3, 1.0), (4200, 1.0)])
def test_path(p, l1_ratio):
    data, labels = make_data(p=p)
    expected = cylogit.logistic_path(data, labels, 5, l1_ratio, sample_weight=WEIGHT, tol=1e-12)
    path = cylogit.logistic_path(cut(data, (150, 250)), cut(labels), 5, l1_ratio, sample_weight=cut(WEIGHT), tol=1e-12)
    assert_allclose(path.Cs, expected.Cs, rtol=1e-9)
    assert_allclose(path.losses, expected.losses, rtol=1e-5)
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        assert_optimal(data, labels, coef, intercept, C, l1_ratio, WEIGHT)


@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_sample_saves_rounds(form, is_sorted):
    tall, labels = make_data(n=40_000, p=5)
    order = labels.argsort() if is_sorted else slice(None)
    with counted_rounds() as rounds:
        model = LogisticRegression().fit(cut(tall[order], 2000, form), cut(labels[order], 2000))
    assert rounds.call_count <= 6
    assert_same_optimum(model, LogisticRegression(tol=1e-12).fit(tall, labels), tall, labels)


def test_the_scheduler_changes_no_bit():
    lazy = cut(X, 10), cut(y3, 10)
    expected = LogisticRegression().fit(*lazy).coef_
    with dask.config.set(scheduler="threads"):
        assert_array_equal(LogisticRegression().fit(*lazy).coef_, expected)


def test_separation_is_named():
    rare = np.column_stack([X, (y == 0) & (np.arange(400) % 40 == 0)])
    with pytest.warns(cylogit.SeparationWarning, match="x3"):
        LogisticRegression(C=np.inf).fit(cut(rare), cut(y))


def spoiled(values, place, value):
    values = values.astype(float)
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("lazy_X", "lazy_y", "weight", "message"),
    [
        (cut(spoiled(X, ([350, 123], [0, 2]), np.nan)), y, None, r"missing value .* at row 123, column 2\.$"),
        (cut(spoiled(X, (123, 2), np.inf), form=sparse.csr_array), y, None, r"infinite value .* at row 123, column 2"),
        (cut(spoiled(X, (123, 2), np.nan)), y, spoiled(WEIGHT, 123, 0), "missing value .* at row 123, column 2"),
        (da.ma.masked_greater(cut(X), X.max() - 1e-9), y, None, f"missing value .* at row {X.argmax() // 3},"),
        (cut(X), cut(spoiled(y, 95, np.nan)), None, "row 4 is missing. Rows are counted from the start of block 3"),
        (cut(X), cut(spoiled(y, 95, 0.5)), None, "continuous"),
        (cut(X), cut(0 * y), None, "only one class"),
        (cut(X), cut(np.arange(400)), None, "looks like an ID"),
        (cut(X), cut(y)[1:], None, "X has 400 rows, and y has 399"),
        (cut(X), None, None, "requires y"),
        (cut(X), y, cut(spoiled(WEIGHT, 95, -1)), "must not be negative"),
        (cut(X), y, cut(0 * WEIGHT), "zero on every row"),
        (cut(X), y, cut(y), "only one class"),
        (cut(X), y, WEIGHT[1:], "sample_weight has 399"),
        (cut(X)[:0], y[:0], None, "0 sample"),
        (cut(X)[:, 0], y, None, "Expected a 2D array"),
    ],
)
def test_bad_input(lazy_X, lazy_y, weight, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(lazy_X, lazy_y, weight)


@pytest.mark.parametrize("lazy", [cut(X), dd.from_pandas(FRAME[["a", "b", "c"]], npartitions=2)], ids=type)
@pytest.mark.parametrize(
    "call",
    [
        lambda lazy: cylogit.LogisticRegressionCV().fit(lazy, y),
        lambda lazy: cylogit.GDClassifier().fit(lazy, y),
        lambda lazy: SGDClassifier().partial_fit(lazy, y, [0, 1]),
        lambda lazy: cylogit.fit_many(lazy, y, groups=y3),
        lambda lazy: cylogit.logit("a ~ b", data=lazy),
        lambda lazy: cylogit.logit(X, y).predict_interval(lazy),
    ],
)
def test_other_calls_refuse_instead_of_collecting(lazy, call):
    with nothing_computed(), pytest.raises(TypeError, match="Dask"):
        call(lazy)


def test_categories_are_refused():
    with nothing_computed(), pytest.raises(TypeError, match=r"numeric columns, and these are not: 'label'"):
        LogisticRegression().fit(dd.from_pandas(FRAME, npartitions=2), y)
