"""Data for the tests of the gradient-descent classifiers."""

import numpy as np

WORKED_X = np.array([2, 3, 10, 19, 23, 10, 18, 22, 7, 5, 24, 29, 30, 34, 35, 28, 33, 40, 42, 45.0])[:, None]
WORKED_Y = np.repeat([0, 1], 10)


def make_rows(n_rows, n_features, n_classes=2, intercept=-0.5):
    """Normal columns, of which the first three decide the class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    if n_classes == 2:
        return X, (X[:, :3] @ [1.5, -1, 0.5] + intercept + rng.logistic(size=n_rows) > 0).astype(int)
    return X, (X[:, :3] @ rng.normal(size=(3, n_classes)) + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
