import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from published import simulated
from scipy import sparse

from cylogit import SeparationWarning, logit
from cylogit.inference import rows

X, y, y3 = simulated()
FLAG = np.isin(np.arange(400), np.flatnonzero(y == 0)[:8])


def test_known_values():
    result = logit(X, y)
    assert_allclose(result.coef, [-0.94209, 0.76185, -0.23570, 0.16935], atol=1e-5)
    assert result.names.tolist() == ["Intercept", "x0", "x1", "x2"]
    assert (result.aliased, result.separated, result.converged) == ([], [], True)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [1, 2], [-1, 1]])
def test_the_event_is_the_second_class_and_the_table_says_so(labels):
    result = logit(X, np.array(labels)[y])
    assert_allclose(result.coef, logit(X, y).coef)
    assert f"The event is y = {labels[1]!r}" in str(result)


@pytest.mark.parametrize("firth", [False, True])
def test_scale_and_shift_change_nothing_else(firth):
    plain, scales = logit(X, y, firth=firth), np.array([3600, 1e-9, 1e12])
    result = logit(X * scales + [1.7e9, 0, 0], y, firth=firth)
    assert_allclose(result.z[1:], plain.z[1:], rtol=1e-7)
    assert_allclose(result.conf_int(method="profile")[1:] * scales[:, None], plain.conf_int(method="profile")[1:], 1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_variance_beyond_floats_is_an_error(scale):
    with pytest.raises(ValueError, match=r"(?i)rescale|too large|overflow"):
        logit(X * scale, y)


def test_raw_polynomials_keep_their_accuracy():
    years = np.rint(2005 + 6 * X[:, :1])
    raw, centred = logit(years ** [1, 2, 3, 4], y), logit((years - 2005) ** [1, 2, 3, 4], y)
    assert raw.aliased == []
    assert_allclose([raw.coef[4], raw.se[4], raw.loglik], [centred.coef[4], centred.se[4], centred.loglik], rtol=1e-6)


@pytest.mark.parametrize("target", [y, y3])
def test_weights_are_repeated_rows_and_zero_weights_absent_ones(target):
    counts = np.random.default_rng(1).integers(0, 4, 400)
    wild = np.where(counts[:, None] == 0, 1e8, X)
    weighted, repeated = logit(wild, target, sample_weight=counts), logit(X.repeat(counts, 0), target.repeat(counts))
    for name in ("coef", "se", "loglik", "null_deviance", "aic", "pseudo_r2"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-9)
    assert_allclose(weighted.marginal_effects(), repeated.marginal_effects(), rtol=1e-7)
    kept = counts > 0
    robust = logit(X[kept], target[kept], sample_weight=1e6 * counts[kept], cov_type="HC1")
    assert_allclose(logit(wild, target, sample_weight=counts, cov_type="HC1").se, robust.se, rtol=1e-8)
    assert weighted.nobs == kept.sum()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize("options", [{}, {"firth": True}, {"cov_type": "HC1"}])
@pytest.mark.parametrize("target", [y, y3])
def test_aliased_columns_are_named_and_nan(target, options, form):
    wide = np.column_stack([X[:, :2], X[:, 0] + X[:, 1], X[:, 2], np.full(400, 0.1), np.zeros(400)])
    result, plain = logit(form(wide), target, **options), logit(X, target, **options)
    assert result.aliased == ["x2", "x4", "x5"]
    assert "'x2', 'x4', 'x5'" in str(result)
    assert np.isnan([result.coef[..., [3, 5, 6]], result.p[..., [3, 5, 6]]]).all()
    assert_allclose(result.coef[..., [0, 1, 2, 4]], plain.coef, atol=1e-6)
    assert_allclose(result.se[..., [0, 1, 2, 4]], plain.se, rtol=1e-6)
    assert_allclose([result.aic, result.loglik_penalized], [plain.aic, plain.loglik_penalized], rtol=1e-7)
    assert_allclose(result.predict(form(wide)), plain.predict(X), atol=1e-6)


@pytest.mark.parametrize("spread", [1e2, 3e3, 1e4, 1e5, 1e7])
def test_a_duration_is_aliased_with_its_start_and_end(spread):
    start, duration = np.rint(1.7e9 + 100 * spread * X[:, 0]), np.rint(100 * X[:, 1])
    result = logit(np.column_stack([start, start + duration, duration, X[:, 2]]), y)
    plain = logit(np.column_stack([start, duration, X[:, 2]]), y)
    assert result.aliased == ["x2"]
    assert_allclose(result.z[[2, 4]], plain.z[2:], rtol=1e-6)


def test_what_aliasing_leaves_open_has_no_interval():
    wide = np.column_stack([X, X[:, 0] + X[:, 1]])
    result, plain = logit(wide, y), logit(X, y)
    table = result.predict_interval(np.array([wide[0], [1, 1, 1, 0]]))
    assert_allclose(table.low, [plain.predict_interval(X[:1]).low[0], np.nan])
    assert_allclose(result.marginal_effects().effect, [np.nan, np.nan, plain.marginal_effects().effect[2], np.nan])
    assert_allclose(result.conf_int(method="profile"), [*plain.conf_int(method="profile"), [np.nan] * 2])


def test_a_constant_column_acts_as_the_intercept():
    result, plain = logit(np.column_stack([np.full(400, 2), X]), y, fit_intercept=False), logit(X, y)
    assert_allclose([result.coef, result.se], np.array([plain.coef, plain.se]) / [2, 1, 1, 1])
    assert result.null_deviance == pytest.approx(800 * np.log(2))


def test_without_an_intercept_no_level_is_forced_to_zero():
    frame = pd.DataFrame({"a": np.array(["p", "q", "r"])[y3], "b": np.where(X[:, 1] > 0, "u", "v")})
    result, usual = logit(frame, y, fit_intercept=False), logit(frame, y)
    assert (result.names[0], result.aliased) == ("a[p]", ["b[v]"])
    assert_allclose(result.predict(frame), usual.predict())
    assert_allclose(result.marginal_effects(), usual.marginal_effects(), rtol=1e-6)


@pytest.mark.parametrize("weight", [1 / 400, 1e6])
def test_profile_intervals_under_weights_far_from_one(weight):
    result = logit(X, y, sample_weight=weight)
    for end in result.conf_int(method="profile")[1]:
        held = logit(X[:, 1:], y, sample_weight=weight, offset=end * X[:, 0])
        assert held.deviance - result.deviance == pytest.approx(3.841458820694124, rel=1e-5)


@pytest.mark.parametrize("sentinel", [1e6, 999_999_999])
def test_a_far_outlier_walls_a_profile_interval_in(sentinel):
    wild = X.copy()
    wild[y.argmax(), 2] = sentinel
    result = logit(wild, y)
    for end in result.conf_int(method="profile")[3]:
        held = logit(wild[:, :2], y, offset=end * wild[:, 2])
        assert held.deviance - result.deviance == pytest.approx(3.841458820694124, rel=1e-5)


def test_hc3_with_a_leverage_near_one():
    wild = X.copy()
    wild[y.argmin(), 0] = 1e8
    result = logit(wild, y, cov_type="HC3")
    Z, p = np.column_stack([np.ones(400), wild]), result.predict()
    Q, R = np.linalg.qr(Z * np.sqrt(p * (1 - p))[:, None])
    scores = np.linalg.solve(R, Q.T) * (y - p) / np.sqrt(p * (1 - p)) / (1 - (Q * Q).sum(axis=1))
    assert_allclose(result.se, np.linalg.norm(scores, axis=1), rtol=1e-4)


def test_prediction_errors_keep_their_digits_near_a_probability_of_one():
    row = [[60.0, 0, 0]]
    assert_allclose(logit(X, y).predict_interval(row).se, logit(X, 1 - y).predict_interval(row).se)


def test_complete_separation():
    with pytest.warns(SeparationWarning, match=r"Complete separation: column 'x0' .*firth=True.*penalty"):
        result = logit(X, X[:, 0] > 0)
    assert_array_equal(result.coef, [np.nan, np.inf, np.nan, np.nan])
    assert np.isnan(result.p).all()
    assert result.separated == ["x0"]
    assert_allclose(result.predict(), X[:, 0] > 0, atol=1e-6)
    assert np.isnan(result.marginal_effects().effect).all()
    assert np.isnan(result.predict_interval().low).all()
    assert "Complete separation" in str(result)
    assert np.isfinite(logit(X, X[:, 0] > 0, firth=True).conf_int(method="profile")).all()


@pytest.mark.parametrize("cov_type", ["classical", "HC3"])
def test_quasi_complete_separation_leaves_the_other_columns_usable(cov_type):
    with pytest.warns(SeparationWarning, match="Quasi-complete separation: column 'x3' "):
        result = logit(np.column_stack([X, FLAG]), y, cov_type=cov_type)
    rest = logit(X[~FLAG], y[~FLAG], cov_type=cov_type)
    assert_allclose(result.coef, [*rest.coef, -np.inf], rtol=1e-8)
    assert_allclose(result.p, [*rest.p, np.nan], rtol=1e-7)
    assert_allclose(result.marginal_effects().effect, [*rest.marginal_effects().effect * 0.98, np.nan], rtol=1e-7)


def test_profile_interval_of_a_separating_column_has_one_finite_end():
    with pytest.warns(SeparationWarning):
        result = logit(np.column_stack([X, FLAG]), y)
    ends = result.conf_int(method="profile")
    assert_allclose(ends[:4], logit(X[~FLAG], y[~FLAG]).conf_int(method="profile"), rtol=1e-7)
    assert ends[4, 0] == -np.inf
    assert logit(X, y, offset=ends[4, 1] * FLAG).deviance - result.deviance == pytest.approx(3.841458820694124)


def test_profile_intervals_under_complete_separation():
    target = X[:60, 0] > 0
    with pytest.warns(SeparationWarning):
        ends = logit(X[:60], target).conf_int(method="profile")
    assert ends[1, 1] == np.inf
    assert logit(X[:60, 1:], target, offset=ends[1, 0] * X[:60, 0]).deviance == pytest.approx(3.841458820694124)


def test_a_separated_reference_level_takes_the_intercept_and_its_siblings():
    frame = pd.DataFrame({"x": X[:, 0], "site": np.where(FLAG, "a", np.where(X[:, 1] > 0, "b", "c"))})
    with pytest.warns(SeparationWarning, match=r"site\[b\].*Nor is there one for 'Intercept'"):
        result = logit(frame, y)
    rest = logit(frame[~FLAG], y[~FLAG])
    assert_allclose(result.coef, [-np.inf, rest.coef[1], np.inf, np.inf])
    assert_allclose(result.predict_interval(frame[~FLAG]), rest.predict_interval(), rtol=1e-6)


def test_multinomial_separation_spares_the_other_classes():
    flag = (y3 != 2) & (np.arange(400) < 30)
    with pytest.warns(SeparationWarning, match="'x3'"):
        result = logit(np.column_stack([X, flag]), y3)
    limit = logit(np.column_stack([X, flag])[:, :3], y3, offset=np.outer(flag, [0, result.coef[0, 4], -60]))
    assert result.coef[1, 4] == -np.inf
    assert np.isfinite(result.se).sum() == 9
    assert_allclose(result.coef[:, :4], limit.coef, rtol=1e-7)


def test_prediction_needs_the_offset():
    result = logit(X[:, 1:], y, offset=0.76 * X[:, 0])
    with pytest.raises(ValueError, match="offset"):
        result.predict(X[:, 1:])
    assert_allclose(result.predict(X[:, 1:], offset=0.76 * X[:, 0]), result.predict())
    assert result.predict(X[:0, 1:], offset=0).shape == (0,)


def test_null_model_under_a_huge_offset():
    offset = 3 * X[:, 0] + 500
    assert logit(X, y, offset=offset).null_deviance == pytest.approx(logit(X, y, offset=offset - 500).null_deviance)


def test_frames_name_their_levels_and_check_new_rows():
    kind = pd.Categorical(np.where(X[:, 1] > 0, "b", "c"), ["c", "empty", "b"])
    frame = pd.DataFrame({"age": X[:, 0], "kind": kind})
    result = logit(frame, y)
    assert result.names.tolist() == ["Intercept", "age", "kind[b]"]
    with pytest.raises(ValueError, match="kind"):
        result.predict(frame[["kind", "age"]])
    with pytest.raises(ValueError, match=r"'kind'.*'new'"):
        result.predict(frame.assign(kind="new"))
    with pytest.raises(ValueError, match="row 2, column 'age'"):
        logit(frame.assign(age=frame.age.mask(frame.index == 2)), y)
    with pytest.raises(ValueError, match="row 0, column 'age'"):
        result.predict(frame.assign(age=np.inf))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "hc9"}, "cov_type must be one of"),
        ({"cov_type": "cluster"}, "go together"),
        ({"groups": y}, "go together"),
        ({"cov_type": "cluster", "groups": np.ones(400)}, "at least 2 clusters"),
        ({"cov_type": "cluster", "groups": y[1:]}, "each of the 400 rows"),
        ({"cov_type": "cluster", "groups": ["a", None] * 200}, "missing value at row 1"),
        ({"cov_type": "cluster", "groups": np.where(y, np.nan, 1)}, "missing value"),
        ({"sample_weight": 1e-300}, "weights add up to .* Rescale"),
        ({"firth": "yes"}, "firth must be"),
        ({"data": {}}, "goes with a formula"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        logit(X, y, **options)


def test_leverage_of_one_is_refused():
    with pytest.raises(ValueError, match="leverage 1"):
        logit([[0], [0], [1]], [2, 3, 4], trials=9, cov_type="HC3")


def answers(result):
    return np.concatenate([result.conf_int(method="profile").ravel(), result.predict(), [result.null_deviance]])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_later_edits_of_the_callers_arrays_change_nothing(form):
    own, vectors = form(X), {"sample_weight": 1 + FLAG * 1.0, "offset": X[:, 0] / 2, "trials": np.full(400, 2.0)}
    expected, result = logit(own, y, **vectors), logit(own, y, **vectors)
    before = answers(expected), expected.loglik
    for values in (own if form is np.array else own.data, *vectors.values(), result.coef):
        values += 1
    assert_array_equal(answers(result), before[0])
    assert result.loglik == before[1]


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_a_large_array_is_not_copied_but_an_edit_is_noticed(monkeypatch, value):
    monkeypatch.setattr(rows, "_COPIED_BYTES", 0)
    own = X.copy()
    result = logit(own, y)
    assert_allclose(answers(result), answers(logit(X, y)))
    own[7, 2] = value
    with pytest.raises(RuntimeError, match="edited since the fit"):
        result.marginal_effects()
    assert str(result) == str(logit(X, y))


def test_pickle():
    result = logit(X, y)
    assert_array_equal(answers(pickle.loads(pickle.dumps(result))), answers(result))
