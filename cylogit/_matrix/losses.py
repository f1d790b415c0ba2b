"""The loss of a problem, as the sums over rows that solvers ask for."""

from collections.abc import Callable

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix.forms import Problem


def make_loss(
    problem: Problem,
    fit_intercept: bool,
    n_threads: int,
    heartbeat: Callable[[], object] | None = None,
    center: bool = True,
) -> exact.RowLoss:
    """The loss as a function of theta, of shape (p + fit_intercept, n_outputs), which acts on [X - loss.center, 1].

    Rows of weight zero are left out unread.
    """
    X, y, n_classes, weight, offset = problem
    chosen = None
    if weight is not None and not weight.all():
        chosen = np.flatnonzero(weight)
        y, weight, offset = y[chosen], weight[chosen], None if offset is None else offset[chosen]
    n_outputs = 1 if n_classes == 2 else n_classes
    return exact.RowLoss(X, y, n_outputs, weight, offset, chosen, fit_intercept, center, n_threads, heartbeat)
