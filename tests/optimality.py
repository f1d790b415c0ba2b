"""Small problems, and the optimality conditions of the objective in plain NumPy."""

import numpy as np
from scipy.special import expit, softmax


def make_data(n_classes=2, n=400, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    if n_classes == 2:
        return X, (rng.random(n) < expit(X[:, :3] @ [1, -0.5, 0.25] - 1)).astype(int)
    return X, (X[:, np.arange(n_classes) % p] + rng.gumbel(size=(n, n_classes))).argmax(1)


def assert_optimal(
    X, y, coef, intercept, C=1.0, l1_ratio=0.0, weight=1.0, offset=0.0, factor=1.0, bounds=None, fit_intercept=True
):
    """No coefficient can move, within its bounds, in a direction that lowers the objective."""
    if len(coef) == 1:
        residual = (expit(X @ coef[0] + intercept + offset) - y)[:, None]
    else:
        residual = softmax(X @ coef.T + intercept + offset, axis=1) - np.eye(len(coef))[y]
    residual = residual * np.reshape(weight, (-1, 1))
    slack = 1e-6 * np.abs(residual).sum()
    smooth = (X.T @ residual).T + factor * (1 - l1_ratio) * coef / C
    kink = factor * l1_ratio / C
    lower, upper = bounds or (-np.inf, np.inf)
    assert ((lower <= coef) & (coef <= upper)).all()
    assert (np.where(coef >= 0, smooth + kink, smooth - kink)[coef < upper] > -slack).all()
    assert (np.where(coef <= 0, kink - smooth, -kink - smooth)[coef > lower] > -slack).all()
    assert np.abs(residual.sum(axis=0)).max() < slack if fit_intercept else not intercept.any()
