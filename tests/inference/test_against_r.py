import numpy as np
import pytest
from numpy.testing import assert_allclose
from published import load
from scipy import sparse
from scipy.special import expit

from cylogit import logit
from cylogit._matrix import rowwise

GLMS = ["birthwt", "birthwt_offset", "infert", "mtcars", "menarche"]


@pytest.fixture(autouse=True, params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(rowwise, "_BLOCK_ENTRIES", 1)


def fit(case, form=np.asarray, **options):
    if hasattr(case, "weights"):
        return logit(form(case.X), np.rint(case.y * case.weights), trials=case.weights, **options)
    return logit(form(case.X), case.y, offset=getattr(case, "offset", None), **options)


def check(result, expected, names, rtol=1e-8):
    for name in names.split():
        assert_allclose(getattr(result, name), expected[name], rtol=rtol, err_msg=name)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", GLMS)
def test_glm(name, form):
    case = load(name)
    result = fit(case, form)
    check(result, case.expected, "coef se z cov loglik deviance null_deviance df_resid nobs aic bic")
    check(result, case.expected, "p", rtol=1e-6)
    assert_allclose(result.conf_int(), case.expected["ci_wald"], rtol=1e-7)
    assert_allclose(result.conf_int(method="profile"), case.expected["ci_profile"], rtol=1e-7)
    assert_allclose(result.odds_ratios().odds_ratio, np.exp(case.expected["coef"]), rtol=1e-7)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC3"])
@pytest.mark.parametrize("name", GLMS)
def test_sandwich(name, cov_type):
    case = load(name)
    assert_allclose(fit(case, cov_type=cov_type).se, case.expected[f"se_{cov_type.lower()}"], rtol=1e-8)


@pytest.mark.parametrize("label", [int, str, float])
def test_clusters(label):
    case = load("infert")
    result = fit(case, cov_type="cluster", groups=[label(group) for group in case.groups])
    assert_allclose(result.se, case.expected["se_cluster_g"], rtol=1e-8)
    assert result.n_clusters == 83


@pytest.mark.parametrize("cov_type", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_weights_counts_and_an_offset_together(cov_type):
    case = load("sandwich")
    options = {"sample_weight": case.weights, "trials": case.trials, "offset": case.offset, "cov_type": cov_type}
    result = logit(case.X, case.y, groups=case.groups if cov_type == "cluster" else None, **options)
    check(result, case.expected, "coef loglik aic bic deviance null_deviance")
    assert_allclose(result.cov, case.expected["cov"][cov_type], rtol=1e-8)


def test_prediction_intervals():
    case = load("sandwich")
    result = logit(case.X, case.y, sample_weight=case.weights, trials=case.trials, offset=case.offset)
    link, error = np.array(case.expected["link"]), np.array(case.expected["link_se"])
    table = result.predict_interval(case.X, offset=case.offset, level=0.9)
    assert_allclose(result.predict(), expit(link), rtol=1e-8)
    assert_allclose(table.se, expit(link) * expit(-link) * error, rtol=1e-8)
    assert_allclose([table.low, table.high], expit(link + np.outer([-1, 1], 1.6448536269514722 * error)), rtol=1e-8)


def test_firth():
    case = load("firth_endometrial")
    result = fit(case, firth=True)
    check(result, case.expected, "coef se z p cov loglik loglik_penalized", rtol=1e-7)
    assert_allclose(result.conf_int(), case.expected["ci_wald"], rtol=1e-7)


def test_multinomial():
    case = load("multinom_housing")
    result = logit(case.X, case.y, sample_weight=case.weights)
    check(result, case.expected, "coef se loglik deviance aic", rtol=1e-6)
    assert_allclose(result.cov, case.expected["cov"], rtol=1e-6, atol=1e-9)
