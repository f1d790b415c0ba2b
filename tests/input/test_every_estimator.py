"""The same data in any form gives the same model, and bad input the same error, through every public fit."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit

import cylogit

rng = np.random.default_rng(0)
X = rng.integers(0, 4, size=(200, 3)).astype(float)
Y = (rng.random(200) < expit(X @ [1, -0.5, 0.25] - 1)).astype(int)
Y3 = (X + 2 * rng.gumbel(size=(200, 3))).argmax(1)
CITY = rng.choice(["Lima", "Oslo", "Rome"], 200)
X.flags.writeable = Y.flags.writeable = False

ESTIMATORS = {
    "exact": cylogit.LogisticRegression,
    "lasso": lambda **options: cylogit.LogisticRegression(l1_ratio=1, **options),
    "cv": lambda **options: cylogit.LogisticRegressionCV(Cs=[0.5], cv=3, **options),
    "gd": lambda **options: cylogit.GDClassifier(alpha=1e-2, **options),
    "sgd": lambda **options: cylogit.SGDClassifier(max_iter=3, tol=None, random_state=0, **options),
}
FITS = [*ESTIMATORS, "path", "logit"]


def coefficients(fit, X, y, **arguments):
    if fit == "path":
        return cylogit.logistic_path(X, y, Cs=[0.1, 1], **arguments).coefs
    if fit == "logit":
        return cylogit.logit(X, y, **arguments).coef
    return ESTIMATORS[fit]().fit(X, y, **arguments).coef_


@cache
def expected(fit):
    return coefficients(fit, X, Y)


def assert_same(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def untidy_csr(pieces):
    """X with each entry cut into pieces, the columns of each row in reverse, mixed index types and read-only arrays."""
    matrix = sparse.csr_array(X.shape)
    matrix.data = np.tile(X[:, ::-1] / pieces, pieces).ravel()
    matrix.indices = np.tile(np.int64([2, 1, 0]), pieces * len(X))
    matrix.indptr = np.arange(len(X) + 1, dtype=np.int32) * 3 * pieces
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


FORMS = {
    "fortran": np.asfortranarray(X),
    "strided": X[::-1].repeat(2, axis=1)[::-1, ::2],
    "float32": X.astype(np.float32),
    "int8": X.astype(np.int8),
    "big-endian": X.astype(">f8"),
    "masked": np.ma.array(X, mask=False),
    "list": X.tolist(),
    "pandas": pd.DataFrame(X, columns=list("abc")).astype({"a": "Int64"}),
    "polars": pl.DataFrame(X),
    "arrow": pa.table(dict(zip("abc", X.T, strict=True))),
    "csc": sparse.csc_matrix(X),
    "unsorted": untidy_csr(1),
    "duplicates": untidy_csr(2),
}


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_X_gives_the_same_model(fit, form):
    assert_same(coefficients(fit, FORMS[form], Y), expected(fit))


@pytest.mark.parametrize("fit", FITS)
def test_booleans_are_zeros_and_ones(fit):
    assert_same(coefficients(fit, X > 1, Y), coefficients(fit, (X > 1) * 1.0, Y))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [1, 2], [-1, 1]])
def test_every_kind_of_label_gives_the_same_model(fit, classes):
    assert_same(coefficients(fit, X, pd.Series(np.array(classes)[Y])), expected(fit))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_categories_are_fitted_as_indicators(fit, library):
    indicators = np.unique(CITY)[fit == "logit" :] == CITY[:, None]
    by_hand = coefficients(fit, np.c_[X[:, 0], indicators], Y)
    assert_same(coefficients(fit, library({"x": X[:, 0], "city": CITY}), Y), by_hand)


@pytest.mark.parametrize("fit", ["exact", "lasso", "gd", "path", "logit"])
def test_rows_and_classes_of_weight_zero_are_as_if_absent(fit):
    kept = Y3 != 1
    wild = np.where(kept[:, None], X, 1e8)
    assert_same(coefficients(fit, wild, Y3, sample_weight=kept), coefficients(fit, X[kept], Y3[kept]))


def with_entry(value):
    changed = X.copy()
    changed[150, 1] = changed[170, 0] = value
    return changed


def out_of_range():
    matrix = sparse.csr_array(X)
    matrix.indices[-1] = 10**8
    return matrix


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": with_entry(np.nan)}, "NaN.* at row 150, column 1"),
        ({"X": with_entry(-np.inf)}, "inf.* at row 150, column 1"),
        ({"X": sparse.csr_array(with_entry(np.nan))}, "NaN.* at row 150, column 1"),
        ({"X": np.ma.masked_equal(with_entry(9), 9)}, "missing value .* at row 150, column 1"),
        ({"X": pl.DataFrame(with_entry(np.nan), list("abc")).fill_nan(None)}, "at row 150, column 'b'"),
        ({"X": with_entry(np.nan), "sample_weight": np.arange(200) < 150}, "at row 150, column 1"),
        ({"X": out_of_range()}, "out of range"),
        ({"X": pd.DataFrame({"day": pd.date_range("2020", periods=200)})}, "Column 'day'"),
        ({"y": Y[1:]}, "inconsistent numbers of samples"),
        ({"y": Y * 0}, "one class"),
        ({"y": Y / 3}, "continuous"),
        ({"y": np.arange(200)}, "looks like an ID"),
        ({"sample_weight": Y - 0.5}, "must not be negative"),
        ({"sample_weight": np.where(Y, 1, np.nan)}, "NaN"),
        ({"sample_weight": Y}, "only one class: 1"),
    ],
)
def test_bad_input_is_refused(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        coefficients(fit, **({"X": X, "y": Y} | arguments))


@pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)
def test_a_misspelt_class_weight_is_refused_but_a_spare_key_is_not(make):
    y = np.array(["no", "yes"])[Y]
    with pytest.raises(ValueError, match="'Yes'"):
        make(class_weight={"no": 1, "Yes": 3}).fit(X, y)
    spare = make(class_weight={"no": 1, "yes": 3, "maybe": 2}).fit(X, y)
    assert_same(spare.coef_, make().fit(X, y, sample_weight=1 + 2 * Y).coef_)


@pytest.mark.parametrize("fit", [*ESTIMATORS, "logit"])
def test_prediction_checks_columns_and_levels(fit):
    frame = pd.DataFrame({"x": X[:, 0], "city": CITY})
    model = cylogit.logit(frame, Y) if fit == "logit" else ESTIMATORS[fit]().fit(frame, Y)
    np.testing.assert_array_equal(model.predict(pl.from_pandas(frame)[:1]), model.predict(frame[:1]))
    for changed, message in [
        (frame[["city", "x"]], "city stands where x stood"),
        (frame.rename(columns={"x": "z"}), "unseen at fit time:\n- z"),
        (frame.assign(city="Bern"), "Column 'city' has the level 'Bern'"),
        (frame.assign(x=np.nan), "row 0, column 'x'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(changed)


@pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)
def test_levels_survive_saving(make, tmp_path):
    frame = pd.DataFrame({"x": X[:, 0], "shop": pd.Categorical(np.arange(200) % 20)})
    model = make().fit(frame, Y)
    model.save(tmp_path / "model")
    loaded = cylogit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert loaded.predict_one({"shop": 7, "x": X[7, 0]}) == pytest.approx(model.predict_proba(frame)[7, 1])
