"""What the terms of a formula mean, each against the same model with its columns made beforehand."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from cylogit import logit
from cylogit.inference import formula


def draw(n=400):
    rng = np.random.default_rng(0)
    age, x, smoker = rng.integers(18, 90, n), rng.normal(size=n), rng.random(n) < 0.4
    y = 1 * (rng.logistic(size=n) < 0.03 * age - 2 + x + smoker)
    return pd.DataFrame({"age": age, "x": x, "smoker": smoker, "g": rng.choice(list("abc"), n), "y": y})


D = draw()
YES, NO, OLD = D.smoker * 1.0, 1.0 - D.smoker, D.age > 65


def assert_fits(result, *columns, intercept=True):
    expected = logit(np.column_stack(columns).astype(float), D.y, fit_intercept=intercept)
    assert_allclose([result.coef, result.se], [expected.coef, expected.se], rtol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(D[5:7]), expected.predict()[5:7], rtol=1e-7)


@pytest.mark.parametrize(
    ("term", "left_out"),
    [
        ("pd.cut(age, [17, 40, 65])", OLD),
        ("C(pd.cut(age, [17, 40, 65]))", OLD),
        ("g.map({'a': 'A', 'b': 'B'})", D.g == "c"),
        ("g.map({'a': 1, 'b': 2})", D.g == "c"),
        ("C(g, levels=['a', 'b'])", D.g == "c"),
        ("C(x.where(age <= 65) // 9)", OLD),
    ],
)
def test_a_row_that_a_term_gives_no_level_is_an_error(term, left_out):
    result = logit(f"y ~ {term}", data=D[~left_out])
    for call, row in (
        (lambda: logit(f"y ~ {term}", data=D), left_out.argmax()),
        (lambda: result.predict(D), left_out.argmax()),
        (lambda: result.predict(D[left_out]), 0),
    ):
        with pytest.raises(ValueError, match=rf"missing value \(NaN or null\) at row {row}\b") as error:
            call()
        assert term in str(error.value)


@pytest.mark.parametrize("term", ["C(smoker)", "C(smoker, levels=[1, 0])", "smoker.astype(str)", "smoker:x"])
@pytest.mark.parametrize("trained", [bool, int, float])
def test_truths_and_numbers_are_the_same_levels(term, trained):
    result = logit(f"y ~ {term}", data=D.astype({"smoker": trained}))
    for given in (bool, int, float, "boolean", "category"):
        assert_allclose(result.predict(D.astype({"smoker": given})), result.predict())


def test_a_truth_given_as_a_number_can_be_negated():
    result = logit("y ~ I(~smoker)", data=D)
    assert_allclose(result.predict(D.astype({"smoker": int})), result.predict())


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("C(smoker)", {"smoker": [1, 2]}, "'smoker' has the level 2"),
        ("smoker:x", {"smoker": [1, 0.5], "x": [0, 0]}, "'smoker' has the level 0.5"),
        ("C(age // 30)", {"age": [20, 100]}, "has the level 3"),
        ("pd.cut(age, [0, 10, 50, 99])", {"age": [20, 5]}, r"has the level '\(0, 10\]'"),
        ("g.str.upper()", {"g": ["a", "z"]}, "has the level 'Z'"),
    ],
)
def test_a_value_that_is_no_level_is_an_error(term, new, message):
    with pytest.raises(ValueError, match=message + ".* at row 1, which was never seen"):
        logit(f"y ~ {term}", data=D).predict(pd.DataFrame(new, index=[7, 3]))


@pytest.mark.parametrize(
    ("terms", "names", "columns"),
    [
        ("smoker/x", ["smoker", "smoker[False]:x", "smoker[True]:x"], [YES, NO * D.x, YES * D.x]),
        ("smoker:x", ["smoker[False]:x", "smoker[True]:x"], [NO * D.x, YES * D.x]),
        ("smoker - 1", ["smoker[False]", "smoker[True]"], [NO, YES]),
        ("x:I(age > 65)", ["x:I(age > 65)[False]", "x:I(age > 65)[True]"], [~OLD * D.x, OLD * D.x]),
        ("smoker * x", ["smoker", "x", "smoker:x"], [YES, D.x, YES * D.x]),
        ("I(smoker * x) + I(~smoker)", ["I(smoker * x)", "I(~smoker)"], [YES * D.x, NO]),
    ],
)
@pytest.mark.parametrize("entries", [-1, 10**6], ids=["sparse", "dense"])
def test_a_truth_is_a_factor(terms, names, columns, entries, monkeypatch):
    result = logit(f"y ~ {terms}", data=D)
    assert [name for name in result.names if name != "Intercept"] == names
    assert_fits(result, *columns, intercept="- 1" not in terms)
    monkeypatch.setattr(formula, "_DENSE_ENTRIES", entries)
    frame = D.assign(ward=[f"w{i % 30}" for i in range(len(D))])
    wide, same = (logit(f"y ~ ward + {text}", data=frame) for text in (terms, terms.replace("smoker:", "C(smoker):")))
    assert_allclose(wide.predict(frame), same.predict())


def test_a_number_is_not_taken_for_a_truth_whose_name_ends_in_its_own():
    result = logit("y ~ age:old_age", data=D.assign(old_age=OLD))
    assert_allclose(result.predict(D.assign(old_age=OLD)), result.predict())


def test_a_truth_is_a_number_in_an_offset_and_has_one_effect():
    assert_allclose(logit("y ~ offset(smoker) + x - 1", data=D).coef, logit("y ~ x - 1", data=D, offset="smoker").coef)
    assert_allclose(logit("y ~ smoker - 1", data=D).marginal_effects(), logit("y ~ smoker", data=D).marginal_effects())


@pytest.mark.parametrize("form", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("g.map({'a': 1, 'b': 2, 'c': 5})", [D.g.map({"a": 1, "b": 2, "c": 5})]),
        ("g + g.apply(ord):x", [D.g == "b", D.g == "c", D.g.apply(ord) * D.x]),
        ("I(g > 'a')", [D.g > "a"]),
        ("g.replace({'c': 'b'})", [D.g > "a"]),
        ("np.where(g == 'a', 'first', 'later')", [D.g > "a"]),
        ("g + np.log(age)", [D.g == "b", D.g == "c", np.log(D.age)]),
        ("C(g)", [D.g == "b", D.g == "c"]),
    ],
)
def test_text_is_text_within_a_term(terms, columns, form):
    result = logit(f"y ~ {terms}", data=form(D))
    assert result.predict(D[:0]).shape == (0,)
    assert_fits(result, *columns)
    assert_allclose(result.predict(form(D)), result.predict())
    assert_allclose(result.predict(D.astype({"g": "category"})), result.predict())
    assert_allclose(result.marginal_effects(), logit(f"y ~ {terms}", data=D).marginal_effects())


def test_new_rows_take_the_order_of_the_trained_levels():
    frame = D.assign(g=pd.Categorical(D.g, ["c", "unused", "a", "b"], ordered=True))
    assert_fits(logit("y ~ I(g.cat.codes)", data=frame), frame.g.cat.codes)
    result = logit("y ~ I(g > 'unused')", data=frame)
    assert_fits(result, D.g != "c")
    with pytest.raises(ValueError, match="'g' has the level 'z'"):
        result.predict({"g": ["z"]})


def test_a_bin_with_no_rows_is_dropped():
    assert_fits(logit("y ~ pd.cut(age, [0, 10, 65, 99])", data=D), OLD)


def test_numbers_turned_into_text_have_the_effects_of_levels():
    frame = D.assign(band=D.age // 30)
    effects, expected = (
        logit(f"y ~ {term}", data=frame).marginal_effects() for term in ("band.astype(str)", "C(band)")
    )
    assert_allclose(effects, expected)


@pytest.mark.parametrize("term", ["I(x * z)", "z", "center(x * z)", "np.where(z > 4, x, 0)"])
@pytest.mark.parametrize("rows", [D.sample(frac=1, random_state=0), D[D.x > -1], pd.concat([D, D[:9]])])
def test_a_series_of_the_callers_is_matched_by_index(term, rows):
    expected = logit(f"y ~ x + {term}", data=rows.assign(z=np.log(rows.age)))
    for z in (np.log(rows.age), np.log(rows.age).sort_values())[: 1 + rows.index.is_unique]:  # noqa: B007
        result = logit(f"y ~ x + {term}", data=rows)
        assert_allclose(result.coef, expected.coef)
        assert_allclose(result.marginal_effects().effect[0], expected.marginal_effects().effect[0], rtol=1e-6)


def test_a_series_of_the_callers_may_have_more_rows_but_not_fewer_or_new_ones():
    z, rows = np.log(D.age), D[D.x > -1]
    result = logit("y ~ I(x * z)", data=rows)
    assert_allclose(result.coef, logit("y ~ I(x * np.log(age))", data=rows).coef)
    with pytest.raises(ValueError, match="other rows"):
        result.predict({"x": [0.5, 1.0]})
    z = z[1:]
    with pytest.raises(ValueError, match="other rows"):
        logit("y ~ z", data=D)


def test_values_with_no_labels_go_by_position():
    rows = D.sample(frac=1, random_state=0)
    boxed = rows.x.to_numpy(object)  # noqa: F841
    for term in ("boxed", "pd.Series(np.asarray(x))"):
        assert_allclose(logit(f"y ~ {term}", data=rows).coef, logit("y ~ x", data=D).coef)


def test_an_arrow_dictionary_keeps_its_order():
    table = pa.table(D.assign(g=pd.Categorical(D.g, ["c", "unused", "a", "b"])))
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype), {"g": table["g"], "y": D.y}):
        assert_fits(logit("y ~ g", data=data), D.g == "a", D.g == "b")


def test_columns_with_integer_labels_are_named_by_them():
    frame = pd.DataFrame(D[["x", "age"]].to_numpy())
    result, expected = logit("y ~ .", data=frame.assign(y=D.y)), logit(frame, D.y)
    assert result.names.tolist() == expected.names.tolist() == ["Intercept", "x0", "x1"]
    assert_allclose(result.predict(frame), expected.predict())
    with pytest.raises(ValueError, match="both have the name 'x0'"):
        logit("y ~ .", data=frame.assign(y=D.y, x0=1))


@pytest.mark.parametrize(
    "call", ["C(g)", "I(x ** 2)", "center(x)", "poly(x, 2)", "scale(x)", "log(age)", "offset(x)", "abs(x)", "Q('x')"]
)
def test_a_called_name_is_a_function(call, monkeypatch):
    name, expected = call.partition("(")[0], logit(f"y ~ age + {call}", data=D)
    frame = D.assign(**{name: D.age})
    in_frame = logit(f"y ~ {name} + {call}", data=frame)
    monkeypatch.setitem(globals(), name, 1.0)
    for result in (in_frame, logit(f"y ~ np.multiply(age, {name}) + {call}", data=D)):
        assert result.names[2:].tolist() == expected.names[2:].tolist()
        assert_allclose(pickle.loads(pickle.dumps(result)).predict(frame[:5]), expected.predict()[:5])


def test_a_column_named_like_a_function_may_be_its_argument_or_the_outcome():
    assert_allclose(logit("y ~ C(C)", data=D.assign(C=D.age // 30)).coef, logit("y ~ C(age // 30)", data=D).coef)
    assert_allclose(logit("C ~ .", data=D.rename(columns={"y": "C"})).coef, logit("y ~ .", data=D).coef)
