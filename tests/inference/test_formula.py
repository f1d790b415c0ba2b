import pickle
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from published import load

from cylogit import logit
from cylogit.inference import formula

BIRTHS = load("birthwt")
COLUMNS = dict(zip(BIRTHS.columns.tolist(), BIRTHS.X.T, strict=True))
COLUMNS["race"] = 1 + COLUMNS.pop("factor(race)2").astype(int) + 2 * COLUMNS.pop("factor(race)3").astype(int)
COLUMNS |= {"low": BIRTHS.y, "site": np.array(["c", "a", "b"])[COLUMNS["race"] - 1].tolist()}
FRAME = pd.DataFrame(COLUMNS)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table, dict, lambda _: FRAME.convert_dtypes()])
def test_every_kind_of_frame_gives_the_answer_of_r(form):
    data = form(COLUMNS)
    result = logit("low ~ age + lwt + C(race) + smoke + ptl + ht + ui + ftv", data=data)
    assert_allclose([result.coef, result.se], [BIRTHS.expected["coef"], BIRTHS.expected["se"]], rtol=1e-8)
    assert result.names[:4].tolist() == ["Intercept", "age", "lwt", "C(race)[T.2]"]
    assert_allclose(logit("low ~ site", data).predict(data), FRAME.groupby("site").low.transform("mean"))


@pytest.mark.parametrize(("term", "offset"), [(" + offset(-0.015 * lwt)", None), ("", "shift")])
def test_an_offset_from_the_frame_is_used_in_prediction(term, offset):
    frame = FRAME.assign(shift=-0.015 * FRAME.lwt)
    result = logit("low ~ age + smoke + ht + ui" + term, data=frame, offset=offset)
    assert_allclose(result.coef, load("birthwt_offset").expected["coef"], rtol=1e-8)
    assert_allclose(result.predict(frame[5:9]), result.predict()[5:9])
    with pytest.raises(ValueError, match="no column"):
        result.predict(frame.drop(columns=["lwt", "shift"]))


def test_counts_and_groups_by_name():
    counts = FRAME.groupby(["race", "smoke"]).low.agg(["sum", "size"]).reset_index()
    grouped = logit("sum ~ smoke", data=counts, trials="size", cov_type="cluster", groups="race")
    assert_allclose(grouped.cov, logit("low ~ smoke", data=FRAME, cov_type="cluster", groups="site").cov)


def test_outcomes_as_text_or_as_an_expression():
    frame = FRAME.assign(**{"birth weight": np.where(FRAME.low, "under", "fine")})
    plain = logit("low ~ age", data=frame)
    for outcome in ("`birth weight`", "I(low > 0)"):
        assert_allclose(logit(f"{outcome} ~ age", data=frame).coef, plain.coef)
    assert "The event is birth weight = 'under'" in str(logit("`birth weight` ~ age", data=frame))


def test_intercept_alone_and_none():
    empty, full = logit("low ~ 1", data=FRAME), logit("low ~ .", data=FRAME[["low", "age", "site"]])
    assert_allclose([empty.coef, empty.se], [[np.log(59 / 130)], [np.sqrt(1 / 59 + 1 / 130)]])
    assert (empty.names.tolist(), empty.aliased, empty.cov.shape, len(empty.summary())) == (
        ["Intercept"],
        [],
        (1, 1),
        1,
    )
    assert_allclose(full.lr_test(empty), full.lr_test())
    assert_allclose(empty.predict(FRAME[:2]), [59 / 189] * 2)
    assert len(empty.marginal_effects()) == 0
    assert logit("low ~ site - 1", data=FRAME).names.tolist() == ["site[a]", "site[b]", "site[c]"]


def test_transforms_keep_their_training_state_and_the_callers_names():
    cut, frame = 25, FRAME.copy()
    result = logit("low ~ center(lwt) + I(age > cut) + bs(age, df=3) + site", data=frame)
    expected, effects = result.predict(), np.asarray(result.marginal_effects())
    cut += 10
    frame.loc[:, "lwt"] = 0.0
    restored = pickle.loads(pickle.dumps(result))
    assert_allclose(restored.predict(FRAME[:3]), expected[:3])
    assert_allclose(restored.marginal_effects(), effects)


def test_small_integers_do_not_wrap_round():
    text = "low ~ lwt + I(lwt ** 2)"
    assert_allclose(logit(text, data=FRAME.astype({"lwt": "uint8"})).coef, logit(text, data=FRAME).coef)


def test_large_integers_do_not_wrap_round():
    frame = FRAME.assign(cents=FRAME.lwt.astype("int64") * 10**8, other=FRAME.age.astype("int64") * 10**9)
    for terms in ("I(cents ** 2)", "cents:other"):
        result, floats = (logit(f"low ~ {terms}", data=data) for data in (frame, frame.astype({"cents": float})))
        assert_allclose(result.coef, floats.coef)
        assert_allclose(floats.predict(frame), floats.predict())
    assert_allclose(logit("low ~ I(race & 1)", data=frame).coef, logit("low ~ I(race != 2)", data=frame).coef)


@pytest.mark.parametrize(
    ("terms", "small_terms"),
    [
        ("I(big ** 3) + I((big > 1.2e9) & (age > 25))", "I(lwt ** 3) + I((lwt > 120) & (age > 25))"),
        ("I((big ** 3 > 2e27) | (age > 30))", "I((lwt ** 3 > 2e6) | (age > 30))"),
        ("I(big ** 3 * (1 + (big // 10000000 & 1)))", "I(lwt ** 3 * (1 + lwt % 2))"),
        ("I(`a größe` ** 3) + C(`a größe` // 1500000000)", "I(lwt ** 3) + I(lwt >= 150)"),
        ("I(big ** 3) + I(Q('big') // 10000000 & 1)", "I(lwt ** 3) + I(lwt % 2)"),
        ("I(big ** 3) + I(table[big // 1500000000])", "I(lwt ** 3) + I(lwt >= 150)"),
        ("scale(big ** 3) * C(big // 1500000000)", "scale(lwt ** 3) * C(lwt // 150)"),
        ("I((big ** 3).astype(float))", "I(lwt ** 3)"),
    ],
)
def test_integers_do_not_wrap_round_beside_levels_bits_and_indices(terms, small_terms):
    table = np.array([2.0, 5.0])  # noqa: F841
    frame = FRAME.assign(**dict.fromkeys(["big", "a größe"], FRAME.lwt.astype("int64") * 10**7))
    result, expected = logit(f"low ~ {terms}", data=frame), logit(f"low ~ {small_terms}", data=frame)
    assert_allclose(result.predict(), expected.predict(), rtol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(frame[5:9]), expected.predict()[5:9], rtol=1e-7)


def test_a_column_that_is_both_levels_and_a_number_keeps_its_names_and_effects():
    result = logit("I(race & 1) ~ C(ht) + ht:age", data=FRAME.astype({"ht": int}))
    assert result.names.tolist() == ["Intercept", "C(ht)[T.1]", "ht:age"]
    effects, expected = result.marginal_effects(), logit("I(race & 1) ~ C(ht) + ht:age", data=FRAME).marginal_effects()
    assert effects.term == ["ht[1 vs 0]", "age"]
    assert_allclose(effects.effect, expected.effect)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_decimals_are_numbers(form):
    data = form({"low": BIRTHS.y, "age": [Decimal(int(age)) for age in FRAME.age]})
    assert_allclose(logit("low ~ age", data=data).coef, logit("low ~ age", data=FRAME).coef)


def test_only_the_columns_named_are_read():
    frame = FRAME.assign(**{"a": [[]] * 189, "lwt.kg": FRAME.lwt * 0.45})
    result = logit("low ~ age + lwt.kg", data=frame)
    assert result.marginal_effects().term == ["age", "lwt.kg"]
    assert_allclose(result.predict(frame[["age", "lwt.kg"]]), result.predict())


def test_a_formula_that_uses_a_module_can_be_pickled():
    result = logit("low ~ np.log(lwt)", data=FRAME)
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(FRAME), result.predict())


def test_a_term_that_depends_on_other_rows_is_not_recomputed_on_new_ones():
    result = logit("low ~ I(age - age.mean())", data=FRAME)
    assert_allclose(result.predict(FRAME), logit("low ~ center(age)", data=FRAME).predict())
    for call in (lambda: result.predict(FRAME[:5]), result.marginal_effects):
        with pytest.raises(ValueError, match="depends on the other rows"):
            call()


@pytest.mark.parametrize(
    "term",
    [
        "I(ftv - ftv.min())",
        "I(lwt - min(lwt))",
        "I(ht / ht.max() * age)",
        "age.cumsum()",
        "age.cummax()",
        "I(age - age.iloc[0])",
        "I(age / age.size)",
        "lwt.clip(upper=lwt.quantile(0.99))",
        "I(lwt.shift(1) > 200)",
        "C(pd.qcut(lwt, 3))",
        "offset(ftv - ftv.min())",
        "center(ftv)",
    ],
)
def test_every_kind_of_dependence_on_other_rows_is_refused(term):
    def center(values):
        return values - values.min()

    result = logit(f"low ~ {term}", data=FRAME, firth=True)
    with pytest.raises(ValueError, match="depends on the other rows"):
        result.predict(FRAME[FRAME.ftv > 0])


@pytest.mark.parametrize("entries", [0, 10**6], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    "term",
    [
        "lwt.clip(upper=150)",
        "np.tanh(scale(age))",
        "C(pd.cut(age, [0, 25, 99]))",
        "offset(np.log1p(ftv))",
        "cr(age, 3)",
    ],
)
def test_other_functions_predict_new_rows(term, entries, monkeypatch):
    monkeypatch.setattr(formula, "_DENSE_ENTRIES", entries)
    frame = FRAME.assign(ward=[f"w{i % 20}" for i in range(189)])
    result = logit(f"low ~ ward + {term}", data=frame, firth=True)
    assert_allclose(result.predict(frame[5:9]), result.predict()[5:9])


def test_names_before_a_method_are_found():
    knot = 130  # noqa: F841
    result = logit("low ~ lwt + I((lwt - knot).clip(0)) + I((age - 20).abs())", data=FRAME)
    expected = logit("low ~ lwt + np.maximum(lwt - knot, 0) + np.abs(age - 20)", data=FRAME)
    assert_allclose(result.predict(FRAME[5:9]), expected.predict()[5:9])
    assert_allclose(result.marginal_effects().effect, expected.marginal_effects().effect)


def test_an_array_of_the_callers_leaves_marginal_effects_possible():
    extra = FRAME.lwt.to_numpy()  # noqa: F841
    effects = logit("low ~ np.log1p(age) + np.log1p(extra)", data=FRAME).marginal_effects()
    assert_allclose(
        effects.effect, logit("low ~ np.log1p(age) + np.log1p(lwt)", data=FRAME).marginal_effects().effect[0]
    )


def test_marginal_effects_do_not_depend_on_how_the_terms_are_written():
    frame = FRAME.assign(time=1.7e12 + 864e5 * FRAME.age, wild=FRAME.lwt.mask(FRAME.index == 0, 1e9))
    plain = logit("low ~ age + I(age ** 2) + wild + site", data=frame).marginal_effects()
    other = logit("low ~ time + I(time ** 2) + I(2 * wild) + C(site.astype(str))", data=frame).marginal_effects()
    assert other.term[1:] == plain.term[1:]
    assert_allclose([other.effect, other.se], np.array([plain.effect, plain.se]) / [864e5, 1, 1, 1], rtol=1e-3)


def test_a_level_with_no_rows_is_dropped_and_the_order_kept():
    order = ["none", "c", "b", "a"]
    for data in (
        FRAME.assign(site=pd.Categorical(FRAME.site, order)),
        pl.DataFrame(COLUMNS).cast({"site": pl.Enum(order)}),
    ):
        assert logit("low ~ site", data=data).names.tolist() == ["Intercept", "site[T.b]", "site[T.a]"]


def test_many_levels_stay_sparse(monkeypatch):
    frame = FRAME.assign(ward=[f"w{i % 40}" for i in range(189)])
    full = logit("low ~ age + ward + offset(lwt / 99)", data=frame, firth=True)
    monkeypatch.setattr(formula, "_DENSE_ENTRIES", 0)
    stored = logit("low ~ age + ward + offset(lwt / 99)", data=frame, firth=True)
    assert not isinstance(stored._rows.problem.X, np.ndarray)
    assert_allclose(stored.predict(frame), full.predict())


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (FRAME.assign(site="z"), "'site' has the level 'z'"),
        (FRAME.assign(race=7), "'race' has the level 7"),
        (FRAME.assign(age="old"), "'age' held numbers"),
        (FRAME.assign(age=np.nan), "row 0, column 'age'"),
    ],
)
def test_bad_new_rows(new, message):
    with pytest.raises(ValueError, match=message):
        logit("low ~ age + site + C(race)", data=FRAME).predict(new)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("low ~ gap", "row 3, column 'gap'"),
        ("low ~ center(gap)", "row 3, column 'gap'"),
        ("low ~ word", "row 3, column 'word'"),
        ("low ~ count", "row 3, column 'count'"),
        ("low ~ truth", "row 3, column 'truth'"),
        ("low ~ when", "'when' holds dates"),
        ("low ~ I(age * np.inf)", "infinite value .* row 0"),
        ("low ~ agee", "agee"),
        ("low ~ age +", "Cannot apply the formula"),
        ("age + lwt", "outcome ~ terms"),
        ("low + ht ~ age", "trials="),
    ],
)
def test_bad_formulas(text, message):
    third = FRAME.index == 3
    frame = FRAME.assign(gap=FRAME.age.mask(third), word=FRAME.site.mask(third), when=pd.Timestamp("2020-01-01"))
    frame = frame.assign(count=frame.gap.astype("Int64"), truth=(FRAME.age > 20).astype("boolean").mask(third))
    with pytest.raises(ValueError, match=message):
        logit(text, data=frame)


def test_missing_formulaic_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic", None)
    with pytest.raises(ImportError, match="formula extra: pip install formulaic"):
        logit("low ~ age", data=FRAME)
