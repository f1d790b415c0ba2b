"""The compiled search gives the answers of the slower, sturdier one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from published import simulated

from cylogit import _kernels, logit
from cylogit.inference import estimate, profile
from cylogit.inference.likelihood import Likelihood

X, y, y3 = simulated()
WEIGHTS = np.arange(400) % 3


@pytest.mark.parametrize("n_columns", [1, 9, 30, 127])
def test_the_firth_kernel(build, n_columns):
    exact, rng = _kernels.load("exact", build), np.random.default_rng(0)
    table, theta = rng.normal(size=(401, n_columns)), rng.normal(size=n_columns + 1) / n_columns
    shares, weight, offset = rng.random((3, 401))
    Z = np.column_stack([table, np.ones(401)])
    p = 1 / (1 + np.exp(-Z @ theta - offset))
    Q = np.linalg.qr(Z * np.sqrt(weight * p * (1 - p))[:, None])[0]
    slope = Z.T @ (weight * (p - shares) - (Q * Q).sum(axis=1) * (0.5 - p))
    # Along one axis, the minimum is where the slope vanishes. Any axis orthogonal to this slope has it at the origin.
    axis = rng.normal(size=len(theta))
    axis -= slope * (axis @ slope) / (slope @ slope)
    plain = exact.RowLoss(table, shares, 1, weight, offset, None, True, False, 2)
    assert abs(exact.LevelSearch(exact.FirthLoss(plain), theta, axis[None] / 30).descend()[0]) < 1e-9


@pytest.mark.parametrize(
    ("table", "target", "options"),
    [
        (X, y, {}),
        (X, y3, {"sample_weight": WEIGHTS}),
        (X, y, {"firth": True, "sample_weight": WEIGHTS, "offset": X[:, 0] ** 2}),
        (np.asfortranarray(X, np.float32), y, {"firth": True, "fit_intercept": False, "trials": 3}),
        (X[:40], X[:40, 0] > 0, {"firth": True}),
    ],
)
def test_ordinary_data_needs_no_other_search(monkeypatch, table, target, options):
    with monkeypatch.context() as patch:
        patch.setattr(Likelihood, "quick_search", lambda *arguments: None)
        slow = logit(table, target, **options)
        ends, test = slow.conf_int(method="profile"), slow.lr_test()
    monkeypatch.delattr(profile, "Refitter")
    monkeypatch.delattr(estimate, "_careful_estimate")
    quick = logit(table, target, **options)
    assert_allclose([quick.coef, quick.se], [slow.coef, slow.se], rtol=1e-7)
    assert quick.loglik_penalized == pytest.approx(slow.loglik_penalized)
    assert_allclose(quick.conf_int(method="profile"), ends, atol=1e-6)
    assert_allclose(quick.lr_test(), test)


def test_threads_change_no_bit():
    one, two = (logit(np.tile(X, (20, 1)), np.tile(y, 20), firth=True, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_array_equal(one.conf_int(method="profile"), two.conf_int(method="profile"))
