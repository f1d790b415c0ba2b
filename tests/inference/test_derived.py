"""Figures that R's tables do not cover, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from published import load, simulated
from scipy import linalg, optimize, sparse, stats
from scipy.special import softmax

from cylogit import logit

X, y, y3 = simulated()
CHI2 = 3.841458820694124


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def probabilities(X, coef):
    margins = with_ones(X) @ coef.reshape(-1, X.shape[1] + 1).T
    return softmax(np.column_stack([np.zeros(len(X)), margins]), axis=1)


def row_informations(X, coef):
    pairs = zip(probabilities(X, coef)[:, 1:], with_ones(X), strict=True)
    return np.array([np.kron(np.diag(p) - np.outer(p, p), np.outer(z, z)) for p, z in pairs])


def objective(X, y, coef, firth):
    loss = -np.log(probabilities(X, coef)[np.arange(len(y)), y]).sum()
    return loss - np.linalg.slogdet(row_informations(X, coef).sum(axis=0))[1] / 2 if firth else loss


def least_with(X, y, result, fixed, values):
    free = np.setdiff1d(np.arange(result.coef.size), fixed)
    coef = result.coef.flatten()
    coef[fixed] = values

    def restricted(scaled):
        coef[free] = result.coef.ravel()[free] + scaled * result.se.ravel()[free]
        return objective(X, y, coef, result.firth)

    return optimize.minimize(restricted, np.zeros(len(free))).fun


def gradient(function, coef):
    steps = 1e-5 * np.eye(coef.size)
    return np.stack([(function(coef.ravel() + h) - function(coef.ravel() - h)) / 2e-5 for h in steps], axis=-1)


def matrix_power(A, power):
    return np.linalg.inv(linalg.sqrtm(A)).real if power == -0.5 else np.linalg.matrix_power(A, power)


@pytest.mark.parametrize(("cov_type", "power"), [("HC0", 0), ("HC2", -0.5), ("HC3", -1), ("cluster", 0)])
def test_multinomial_sandwich(cov_type, power):
    rows, target, weight, groups = X[:60], y3[:60], 1 + np.arange(60) % 3, np.arange(60) % 10
    result = logit(rows, target, sample_weight=weight, cov_type=cov_type, groups=groups if "l" in cov_type else None)
    informations = row_informations(rows, result.coef) * weight[:, None, None]
    bread = np.linalg.inv(informations.sum(axis=0))
    residuals = (np.eye(3)[target] - probabilities(rows, result.coef))[:, 1:] * weight[:, None]
    scores = np.array(
        [
            matrix_power(np.eye(8) - information @ bread, power) @ np.kron(residual, z)
            for information, residual, z in zip(informations, residuals, with_ones(rows), strict=True)
        ]
    )
    if cov_type == "cluster":
        scores = np.eye(10)[groups].T @ scores * np.sqrt(10 / 9)
    assert_allclose(result.cov, bread @ scores.T @ scores @ bread, rtol=1e-7)


def test_multinomial_firth_is_the_penalised_maximum():
    rows, target = X[:30], X[:30].argmax(axis=1)
    result = logit(rows, target, firth=True)
    assert_allclose(gradient(lambda coef: objective(rows, target, coef, True), result.coef), 0, atol=1e-7)
    assert result.loglik_penalized == pytest.approx(-objective(rows, target, result.coef, True))


def test_firth_adds_a_half_to_each_cell_of_a_table():
    result = logit([[0], [1]], [0, 7], trials=[10, 9], firth=True)
    assert_allclose(result.coef, [np.log(0.5 / 10.5), np.log(7.5 / 2.5 * 10.5 / 0.5)], rtol=1e-9)


def test_firth_profile_intervals_and_tests():
    case = load("firth_endometrial")
    result = logit(case.X, case.y, firth=True)
    ends = result.conf_int(method="profile")
    for end in ends[1]:
        assert 2 * (least_with(case.X, case.y, result, [1], end) + result.loglik_penalized) == pytest.approx(CHI2)
    for smaller, fixed in ((logit(case.X[:, 1:], case.y, firth=True), [1]), (None, [1, 2, 3])):
        statistic = 2 * (least_with(case.X, case.y, result, fixed, 0) + result.loglik_penalized)
        assert_allclose(result.lr_test(smaller)[:2], [statistic, len(fixed)], rtol=1e-6)


def test_multinomial_profile_intervals():
    result = logit(X[:80], y3[:80])
    ends = result.conf_int(method="profile")
    assert ends.shape == (2, 4, 2)
    for index in (0, 6):
        for end in ends.reshape(8, 2)[index]:
            assert 2 * (least_with(X[:80], y3[:80], result, [index], end) + result.loglik) == pytest.approx(CHI2)


@pytest.mark.parametrize("target", [y, y3])
def test_likelihood_ratio(target):
    full, smaller = logit(X, target), logit(X[:, :1] + X[:, 1:2], target)
    df = 2 * target.max()
    statistic = smaller.deviance - full.deviance
    assert_allclose(full.lr_test(smaller), [statistic, df, stats.chi2.sf(statistic, df)])
    assert full.lr_test().statistic == pytest.approx(full.null_deviance - full.deviance)
    assert full.pseudo_r2 == pytest.approx(1 - full.loglik / full.null_loglik)


def test_likelihood_ratio_refuses_what_it_cannot_compare():
    full = logit(X, y)
    assert full.lr_test(logit(X[:, 1:], y, offset=X[:, 0])).df == 1
    for smaller, message in [
        (full, "fewer coefficients"),
        (logit(X[:, :1] ** 2, y), "not nested"),
        (logit(X[:, :1], y, offset=X[:, 0] ** 2), "not nested"),
        (logit(X[1:, :1], y[1:]), "same rows"),
        (logit(X[:, :1], y, firth=True), "firth"),
    ]:
        with pytest.raises(ValueError, match=message):
            full.lr_test(smaller)
    with pytest.warns(UserWarning, match="ignores cov_type='HC0'"):
        logit(X, y, cov_type="HC0").lr_test()


def check_effect(result, table, term, effect):
    """`effect` maps coefficients to the mean change in each class's probability."""
    rows = np.array(table.term) == term
    slopes = gradient(effect, result.coef)[-rows.sum() :]
    assert_allclose(table.effect[rows], effect(result.coef)[-rows.sum() :], rtol=1e-6)
    assert_allclose(table.se[rows], np.sqrt(np.diag(slopes @ result.cov @ slopes.T)), rtol=1e-5)


def change(high, low, width=1):
    return lambda coef: (probabilities(high, coef) - probabilities(low, coef)).mean(axis=0) / width


@pytest.mark.parametrize("target", [y, y3])
def test_marginal_effects_of_numbers_and_levels(target):
    level = np.digitize(X[:, 1], [-0.5, 0.5])
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(["a", "b", "c"])[level], "flag": 1 * (X[:, 2] > 0)})
    Z = np.column_stack([X[:, 0], level == 1, level == 2, frame.flag])
    result = logit(frame, target, cov_type="HC0")
    table, step = result.marginal_effects(), np.eye(4) * 1e-4
    check_effect(result, table, "x", change(Z + step[0], Z - step[0], 2e-4))
    check_effect(result, table, "flag", change(Z + step[3], Z - step[3], 2e-4))
    check_effect(result, table, "kind[c]", change(Z * [1, 0, 0, 1] + [0, 0, 1, 0], Z * [1, 0, 0, 1]))
    without = Z * [1, 1, 1, 0]
    check_effect(result, result.marginal_effects(discrete=True), "flag", change(without + np.eye(4)[3], without))


@pytest.mark.parametrize("target", [y, y3])
def test_marginal_effects_go_through_every_term_of_a_formula(target):
    frame = pd.DataFrame({"y": target, "x": np.exp(X[:, 0]), "g": 1 + (X[:, 1] > 0), "z": X[:, 2]})
    result = logit("y ~ np.log(x) + C(g) + I(z > 0) + x:I(g - 1)", data=frame)

    def columns(x, g):
        return np.column_stack(np.broadcast_arrays(np.log(x), g == 2, frame.z > 0, x * (g - 1)))

    table, x, g = result.marginal_effects(), frame.x, frame.g
    check_effect(result, table, "x", change(columns(x + 2e-5, g), columns(x - 2e-5, g), 4e-5))
    check_effect(result, table, "g[2 vs 1]", change(columns(x, 2), columns(x, 1)))
    assert np.isnan(table.effect[np.array(table.term) == "z"]).all()


def test_multinomial_prediction_intervals():
    result = logit(X, y3)
    table = result.predict_interval(X[:5])
    slopes = gradient(lambda coef: probabilities(X[:5], coef).ravel(), result.coef)
    assert_allclose(result.predict(X[:5]), probabilities(X[:5], result.coef))
    assert_allclose(table.se, np.sqrt(np.diag(slopes @ result.cov @ slopes.T)), rtol=1e-6)
    assert (table.row[:4], table["class"][:4]) == ([0, 0, 0, 1], [0, 1, 2, 0])


@pytest.mark.parametrize("target", [y, y3])
def test_mostly_empty_matrices_give_the_dense_answers(target):
    levels = np.column_stack([X[:, 0] + 1e5, np.eye(25)[np.arange(400) % 25]])
    options = {"firth": True, "cov_type": "HC3"}
    stored, full = logit(sparse.csr_array(levels), target, **options), logit(levels, target, **options)
    assert_allclose(stored.summary(), full.summary(), rtol=1e-6, atol=1e-8)
    assert_allclose(stored.marginal_effects(discrete=True), full.marginal_effects(discrete=True), rtol=1e-6, atol=1e-8)
    assert_allclose(stored.predict_interval(), full.predict_interval(), rtol=1e-6)
