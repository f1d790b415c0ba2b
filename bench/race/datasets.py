"""The race's data: generators, the reader of real sets, and their preparation."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

Data = tuple[Any, NDArray[np.int64]]  # X, y


def correlated(n: int, p: int, *, true_features: int | None = None, classes: int = 2) -> Data:
    """Draw unit-variance normal columns with half of their variance from five shared factors.

    Each true margin has a standard deviation of 2; with two classes the intercept is -0.5.
    """
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((5, p))
    loadings /= np.linalg.norm(loadings, axis=0)
    X = rng.standard_normal((n, p))
    X += rng.standard_normal((n, 5)) @ loadings
    X *= np.sqrt(0.5)
    coef = rng.standard_normal((p, 1 if classes == 2 else classes))
    coef[rng.permutation(p)[true_features or p :]] = 0
    margins = X @ coef
    margins *= 2 / margins.std(axis=0)
    if classes == 2:
        return X, (rng.random(n) < expit(margins[:, 0] - 0.5)).astype(np.int64)
    return X, (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)  # a draw from the softmax


def clicks(n: int, fields: int, p: int) -> Data:
    """Draw one Zipf(1.2) level for each field, one-hot; about one row in ten is positive."""
    rng = np.random.default_rng(0)
    width = p // fields
    columns = (rng.zipf(1.2, (n, fields)) - 1) % width + width * np.arange(fields)
    indptr = np.arange(n + 1) * fields
    X = sparse.csr_matrix((np.ones(n * fields), columns.ravel(), indptr), shape=(n, p))
    margins = X @ rng.standard_normal(p)
    margins = 1.5 * (margins - margins.mean()) / margins.std() - 2.9
    return X, (rng.random(n) < expit(margins)).astype(np.int64)


def read(file: Path) -> Data:
    """Read a real set as float64: `X` and `y`, or the parts of a CSR matrix and `y`."""
    with np.load(file) as stored:
        y = stored["y"].astype(np.int64)
        if "X" in stored:
            return np.ascontiguousarray(stored["X"], dtype=np.float64), y
        parts = stored["data"].astype(np.float64), stored["indices"], stored["indptr"]
        return sparse.csr_matrix(parts, shape=tuple(stored["shape"])).sorted_indices(), y


def standardised(X: Any, y: NDArray[np.int64]) -> Data:
    """Give each column a mean of 0 and, unless it is constant, a variance of 1."""
    scale = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(scale > 0, scale, 1), y


def tfidf(X: Any, y: NDArray[np.int64]) -> Data:
    """Turn word counts into rows of unit length, as scikit-learn's TfidfTransformer does."""
    X = X @ sparse.diags(np.log((1 + X.shape[0]) / (1 + X.getnnz(axis=0))) + 1)
    lengths = np.sqrt(np.asarray(X.multiply(X).sum(axis=1)).ravel())
    return (sparse.diags(1 / np.where(lengths > 0, lengths, 1)) @ X).tocsr().sorted_indices(), y


def odd_against_even(X: Any, y: NDArray[np.int64]) -> Data:
    """Merge many classes into two."""
    return X, y % 2


def pixels(X: Any, y: NDArray[np.int64]) -> Data:
    """Scale bytes to the range 0 to 1."""
    return X / 255, y


def every_tenth_row(X: Any, y: NDArray[np.int64]) -> Data:
    """Thin the rows."""
    return X[::10].copy(), y[::10].copy()


def sorted_by_class(X: Any, y: NDArray[np.int64]) -> Data:
    """Put all the rows of one class before those of the next."""
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def fortran(X: Any, y: NDArray[np.int64]) -> Data:
    """Store X column by column."""
    return np.asfortranarray(X), y


def dense(X: Any, y: NDArray[np.int64]) -> Data:
    """Store a sparse X as an array."""
    return X.toarray(), y
