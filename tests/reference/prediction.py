"""The prediction kernels in plain NumPy."""

import numpy as np


def scores(X, coef, intercept, offset=0):
    return np.asarray(X, float) @ coef.T + intercept + offset


def log_probabilities(z):
    """From scores of shape (n, 1) or (n, n_classes), as -log(1 + sum of the other classes' odds against each)."""
    z = np.column_stack([np.zeros(len(z)), z]) if z.shape[1] == 1 else z
    return -np.logaddexp.reduce(z[:, None, :] - z[:, :, None], axis=2)
