"""Fits along a whole range of penalties."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._grid import make_grid, read_Cs
from cylogit._input import Schema, read_any_training
from cylogit._input.parameters import integer, number
from cylogit._matrix import Floats, total_weight
from cylogit._options import iterations, read_penalty, read_settings
from cylogit._progress import progress_bar, ticking
from cylogit._reports import bad_values_error, warn_of_failures
from cylogit._solvers import NonFiniteError, solve_path
from cylogit._solvers.separation import warn_if_separated


@dataclass(frozen=True, eq=False, repr=False)
class LogisticPath:
    """The fits that `logistic_path` made, one for each of its m values of C.

    Attributes
    ----------
    Cs : ndarray of shape (m,)
    coefs : ndarray of shape (m, 1, n_features), or (m, n_classes, n_features) for three or more classes
    intercepts : ndarray of shape (m, 1) or (m, n_classes)
    losses : ndarray of shape (m,)
        The weighted mean log loss on the training rows.
    n_iter : ndarray of shape (m,)
    converged : ndarray of shape (m,)
    classes : ndarray of shape (n_classes,)
    l1_ratio : float
    """

    Cs: Floats
    coefs: Floats
    intercepts: Floats
    losses: Floats
    n_iter: NDArray[np.int32]
    converged: NDArray[np.bool_]
    classes: NDArray[Any]
    l1_ratio: float
    _schema: Schema = field(repr=False)

    @property
    def names(self) -> list[str]:
        """The name of each feature, with categories encoded."""
        return self._schema.names

    @property
    def n_nonzero(self) -> NDArray[np.intp]:
        """How many features each fit uses."""
        return np.count_nonzero(self.coefs.any(axis=1), axis=1)

    def plot(self, ax: Any = None) -> Any:
        """Draw each coefficient against C, on `ax` or on new matplotlib axes, and return the axes."""
        from cylogit import plots

        return plots.coefficient_path(self.Cs, self.coefs, self.names, self.classes.tolist(), ax=ax)

    def __repr__(self) -> str:
        return (
            f"LogisticPath({len(self.Cs)} values of C from {self.Cs.min():.3g} to {self.Cs.max():.3g}, "
            f"l1_ratio={self.l1_ratio:g}, {self.coefs.shape[2]} features, {len(self.classes)} classes)"
        )


def logistic_path(
    X: Any,
    y: Any,
    Cs: Any = 100,
    l1_ratio: float = 1.0,
    fit_intercept: bool = True,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    class_weight: Any = None,
    penalty_factor: Any = None,
    bounds: Any = None,
    tol: float = 1e-6,
    max_iter: int = 100,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> LogisticPath:
    """Fit a logistic regression at each of many values of C, each from the one before.

    Parameters
    ----------
    X, y, sample_weight, offset, trials
        As for `LogisticRegression.fit`.
    Cs : int or array-like
        A count makes an ascending grid from the data; with a lasso term it starts where every penalised coefficient
        is zero. An array is used as given, and the results follow its order.
    l1_ratio : float
        1 for the lasso, 0 for ridge, and between them for the elastic net.
    fit_intercept, class_weight, penalty_factor, bounds, tol, max_iter, n_jobs, verbose
        As for `LogisticRegression`. Every point is as exact as a single fit.

    Returns
    -------
    LogisticPath
    """
    Cs, l1_ratio, verbose = read_Cs(Cs), number("l1_ratio", l1_ratio, 0, 1, "[]"), integer("verbose", verbose)
    settings = read_settings(fit_intercept, tol, max_iter, n_jobs)
    training = read_any_training(
        X, y, sample_weight=sample_weight, class_weight=class_weight, offset=offset, trials=trials, n_jobs=n_jobs
    )
    problem, classes, schema = training
    penalty = read_penalty(1.0, l1_ratio, penalty_factor, bounds, schema)
    try:
        if not isinstance(Cs, np.ndarray):
            Cs = make_grid(Cs, problem, penalty, [l1_ratio], settings)
        m, order = len(Cs), Cs.argsort(kind="stable")
        coefs, intercepts = np.empty((m, problem.n_outputs, schema.n_encoded)), np.empty((m, problem.n_outputs))
        losses, n_iter, failures = np.empty(m), np.empty(m, np.int32), np.empty(m, object)
        suspect = False
        with progress_bar(verbose, "logistic_path", m) as bar:
            fits = solve_path(problem, penalty, Cs[order], settings._replace(heartbeat=ticking(bar)))
            for i, fit in zip(order.tolist(), fits, strict=True):
                coefs[i], intercepts[i], losses[i] = fit.coef, fit.intercept, fit.loss
                n_iter[i], failures[i] = iterations(fit.n_iter), fit.failure
                suspect |= fit.suspect  # later fits start far along a separating direction, and may not notice it
                bar.update()
    except NonFiniteError:
        raise bad_values_error(training) from None
    if suspect:
        warn_if_separated(problem, penalty._replace(C=Cs.max()), settings, fit._replace(suspect=True), schema.names)
    warn_of_failures(failures.tolist())
    losses /= total_weight(problem)
    return LogisticPath(Cs, coefs, intercepts, losses, n_iter, ~failures.astype(bool), classes, l1_ratio, schema)
