"""The linear scores of checked data."""

from cylogit._kernels import serve
from cylogit._matrix.forms import Floats, Matrix


def scores(X: Matrix, coef: Floats, intercept: Floats, n_threads: int, offset: Floats | None = None) -> Floats:
    """X @ coef.T + intercept + offset, of shape (n, n_outputs). A row with NaN or infinity gets such scores."""
    return serve.predict(X, coef, intercept, offset, serve.SCORES, 0.5, lambda: n_threads)[0]
