import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils import compute_class_weight

from cylogit._input import read_training

X = np.zeros((6, 1))
Y = np.array(["a", "b", "c", "a", "a", "c"])
WEIGHT = np.array([1.0, 2, 3, 0, 5, 6])
WEIGHT.flags.writeable = False
CODES = np.array([0, 1, 2, 0, 0, 2])


def problem(y=Y, **arguments):
    return read_training(X, y, **arguments).problem


@pytest.mark.parametrize(
    "form",
    [WEIGHT, WEIGHT.astype(">i2"), list(WEIGHT), WEIGHT[:, None], pd.Series(WEIGHT, dtype="Int8"), pl.Series(WEIGHT)],
)
def test_weights_in_any_form(form):
    weight = problem(sample_weight=form).weight
    assert weight.dtype == np.float64 and weight.flags.c_contiguous
    assert weight.tolist() == WEIGHT.tolist()


def test_one_number_stands_for_every_row():
    assert problem(sample_weight=2).weight.tolist() == [2] * 6


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 2}, {"a": 2, "b": 3, "c": 4, "spare": 5}, {}])
def test_class_weights_are_scikit_learns(class_weight):
    factors = compute_class_weight(class_weight, classes=np.unique(Y), y=Y, sample_weight=WEIGHT)
    np.testing.assert_allclose(problem(sample_weight=WEIGHT, class_weight=class_weight).weight, factors[CODES] * WEIGHT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, 1, -2, 1, 1, 1]}, "sample_weight must not be negative, but it is -2.0 at row 2"),
        ({"sample_weight": [1, 1, 1, np.nan, 1, 1]}, "sample_weight must be finite, but it is NaN at row 3"),
        ({"sample_weight": np.ma.masked_equal(WEIGHT, 2)}, "NaN at row 1"),
        ({"sample_weight": np.inf}, "must be finite"),
        ({"sample_weight": np.zeros(6)}, "sample_weight is zero on every row"),
        ({"sample_weight": np.ones(5)}, r"must have shape \(6,\)"),
        ({"sample_weight": Y == "c"}, "after sample_weight and class_weight there is only one class: 'c'"),
        ({"class_weight": {"a": 0, "b": 0}}, "only one class: 'c'"),
        ({"class_weight": dict.fromkeys("abc", 0)}, "weight of zero"),
        ({"class_weight": {"a": 1, "b": 1, "C": 2}}, r"\['c'\], are not in class_weight.*\['C'\] match no class"),
        ({"class_weight": {"a": -1}}, r"class_weight\['a'\] must be a number"),
        ({"class_weight": "balance"}, "class_weight must be None, 'balanced' or a dict"),
        ({"class_weight": "balanced", "classes": list("abc")}, "not supported for partial_fit"),
        ({"class_weight": {"a": 1e200}, "sample_weight": 1e200}, "too large"),
        ({"offset": np.zeros(6)}, r"With 3 classes, offset must have shape \(6, 3\)"),
        ({"y": Y == "a", "offset": [0, 0, 0, 0, np.inf, 0]}, "offset must be finite, but it is inf at row 4"),
        ({"y": CODES, "trials": 1}, "must not exceed trials, but it is 2.0 at row 2"),
        ({"y": CODES / 2, "trials": 2}, "y counts the successes, so must be a whole number"),
        ({"y": CODES, "trials": 2.5}, "trials must be a whole number"),
        ({"y": CODES, "trials": CODES}, "only one class: 1"),
    ],
)
def test_bad_row_numbers_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        problem(**arguments)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 2, "b": 3}])
def test_a_class_without_weight_is_as_if_absent(class_weight):
    kept, offset = Y != "b", np.arange(18.0).reshape(6, 3) ** 2
    class_weight = class_weight | {"c": 1} if isinstance(class_weight, dict) else class_weight
    weighted = read_training(X, Y, sample_weight=WEIGHT * kept, class_weight=class_weight, offset=offset)
    absent = read_training(
        X[kept], Y[kept], sample_weight=WEIGHT[kept], class_weight=class_weight, offset=offset[kept][:, [0, 2]]
    )
    assert weighted.classes.tolist() == ["a", "c"]
    assert weighted.problem.n_classes == 2
    assert weighted.problem.weight[~kept] == 0
    for part in ("y", "weight", "offset"):
        np.testing.assert_array_equal(getattr(weighted.problem, part)[kept], getattr(absent.problem, part))
    np.testing.assert_array_equal(weighted.problem.offset, offset[:, 2] - offset[:, 0])


def test_a_batch_keeps_classes_without_weight():
    assert problem(sample_weight=Y == "c", classes=list("abc")).y.tolist() == CODES.tolist()


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3}])
def test_trials_weigh_as_one_row_for_each(class_weight):
    trials = np.array([0, 1, 4, 2, 3, 2])
    counted = problem(CODES, trials=trials, sample_weight=WEIGHT, class_weight=class_weight)
    row = np.arange(6).repeat(trials)
    y = np.concatenate([np.arange(total) < successes for successes, total in zip(CODES, trials, strict=True)])
    expanded = read_training(X[row], y, sample_weight=WEIGHT[row], class_weight=class_weight).problem
    np.testing.assert_allclose(counted.weight, np.bincount(row, expanded.weight))
    np.testing.assert_allclose(counted.weight * counted.y, np.bincount(row, expanded.weight * y))
