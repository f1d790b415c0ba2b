"""Thousands of small two-class fits in one call."""

from collections import Counter
from dataclasses import dataclass
from math import inf, isinf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._config import thread_count
from cylogit._input import non_finite_error
from cylogit._input.batch import Batch, read_batch
from cylogit._input.parameters import flag, number
from cylogit._input.schema import unnamed
from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats, Problem
from cylogit._matrix.rowwise import take_rows
from cylogit._solvers import Penalty, Settings, solve
from cylogit.inference.estimate import MOST_COEFFICIENTS, estimate

Verdict = exact.Verdict
# In the order of the verdicts.
_STATUSES = np.array(["ok", "one class", "separated", "singular", "not converged", "not finite", "no rows"])
_TOL = 1e-17  # as far as rounding allows
_MOST_STEPS = 200
# Larger problems are solved one at a time, each on all the cores.
_MOST_VALUES, _MOST_FEATURES = 2**19, 250
_MOST_DENSIFIED = 2**25  # values of a sparse X


@dataclass(frozen=True, repr=False, eq=False)
class ManyFits:
    """The results of `fit_many`, one row for each fit. What a fit cannot estimate is NaN.

    Attributes
    ----------
    coef, se : ndarray of shape (n_fits, n_features)
        The coefficients, for ``classes[1]``, and their standard errors, which are NaN under a penalty.
    intercept, intercept_se : ndarray of shape (n_fits,)
    status : ndarray of str, of shape (n_fits,)
        "ok", "one class", "separated", "singular", "not converged", "not finite" or "no rows".
    groups : ndarray of shape (n_fits,), or None
        Each fit's group label, in sorted order.
    classes : ndarray
        The labels in y, sorted.
    names : list of str
        The name of each column of `coef`.
    """

    coef: Floats
    se: Floats
    intercept: Floats
    intercept_se: Floats
    status: NDArray[np.str_]
    groups: NDArray[Any] | None
    classes: NDArray[Any]
    names: list[str]

    @property
    def ok(self) -> NDArray[np.bool_]:
        """Which fits have the status "ok"."""
        return self.status == "ok"

    def __len__(self) -> int:
        return len(self.status)

    def __repr__(self) -> str:
        counts = "".join(f", {count} {status}" for status, count in Counter(self.status.tolist()).most_common())
        return f"<ManyFits: {len(self)} fits of {len(self.names)} features{counts}>"


def fit_many(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    C: float = inf,
    fit_intercept: bool = True,
    n_jobs: int | None = None,
) -> ManyFits:
    """Fit many two-class models at once: separate problems, many outcomes, a bootstrap, or one model for each group.

    One bad fit never stops the others, and gives no warning: read its `status`.

    Parameters
    ----------
    X : array of shape (n_fits, n_rows, n_features), or array, sparse matrix or data frame of shape (n_rows, n_features)
    y : array of shape (n_fits, n_rows) or (n_rows,)
        The same two labels, of any type, in all the fits.
    groups : array of shape (n_rows,), optional
        Fit one model to the rows of each label. X, y and `sample_weight` are then the shared forms.
    sample_weight : array of shape (n_fits, n_rows) or (n_rows,), optional
        A weight of k is k copies of the row. A row of weight 0 is left out, whatever it holds.
    C : float
        The inverse strength of a ridge penalty. There is none by default.
    fit_intercept : bool
    n_jobs : int, optional
        The number of threads, which changes no bit. All the cores by default.

    Returns
    -------
    ManyFits
    """
    C, fit_intercept = number("C", C, 0, inf, "(]"), flag("fit_intercept", fit_intercept)
    settings = Settings(fit_intercept, _TOL, n_threads=thread_count(n_jobs))
    batch = read_batch(X, y, groups, sample_weight, drop_first=fit_intercept and isinf(C))
    n_features = batch.X.shape[-1]
    if isinf(C) and n_features > MOST_COEFFICIENTS:
        raise ValueError(f"Standard errors of {n_features:,} features need too large a matrix. Pass a finite C.")
    theta, errors = np.full((2, batch.n_fits, n_features + 1), np.nan)  # the intercepts last
    verdicts = np.full(batch.n_fits, Verdict.UNDECIDED, np.int8)
    order: Any = None
    starts: Any = None
    if batch.group_of_row is not None:
        order, starts = exact.rows_by_group(batch.group_of_row, batch.n_fits)
    if batch.n_fits:
        _fit_small(batch, order, starts, C, settings, theta, errors, verdicts)
    for b in np.flatnonzero(verdicts == Verdict.UNDECIDED).tolist():
        rows = slice(None) if order is None else order[starts[b] : starts[b + 1]]
        verdicts[b] = _fit_alone(_problem(batch, b, rows), C, settings, theta[b], errors[b])
    if isinf(C):
        theta[np.isnan(errors) & (verdicts == Verdict.SINGULAR)[:, None]] = np.nan
    if not fit_intercept:
        theta[:, -1] = 0
    all_spoilt = len(batch.X.shape) == 2 and batch.n_fits and (verdicts == Verdict.WILD_DATA).all()
    if all_spoilt and batch.groups is None and (error := non_finite_error(batch.X, batch.schema)):
        raise error
    coef, se, intercept, intercept_se = (np.array(part[:, j]) for j in (slice(-1), -1) for part in (theta, errors))
    status = _STATUSES[verdicts]
    return ManyFits(coef, se, intercept, intercept_se, status, batch.groups, batch.classes, batch.schema.names)


def _fit_small(batch: Batch, order: Any, starts: Any, C: float, settings: Settings, *results: Any) -> None:
    """Fit the small problems across the cores."""
    X, (n_rows, n_features) = batch.X, batch.X.shape[-2:]
    sizes = np.array([n_rows]) if order is None else np.diff(starts)
    capacity = sizes.max(where=sizes <= _MOST_VALUES // n_features, initial=0)
    if not capacity or n_features > _MOST_FEATURES or (isinstance(X, Csr) and n_rows * n_features > _MOST_DENSIFIED):
        return
    if isinstance(X, Csr):
        dense = np.zeros(X.shape, X.data.dtype)
        dense[np.repeat(np.arange(n_rows), np.diff(X.indptr)), X.indices] = X.data
        X = dense
    options = 1 / C, settings.fit_intercept, settings.tol, _MOST_STEPS, settings.n_threads
    exact.fit_batch(X, batch.y, batch.weight, order, starts, capacity, *options, *results)


def _problem(batch: Batch, b: int, rows: Any) -> Problem:
    """One fit's rows of positive weight."""
    X = batch.X[b] if isinstance(batch.X, np.ndarray) and batch.X.ndim == 3 else batch.X
    weight = None if batch.weight is None else batch.weight[b % len(batch.weight)]
    if weight is not None and not weight[rows].all():
        rows = np.flatnonzero(weight) if isinstance(rows, slice) else rows[weight[rows] > 0]
    return Problem(take_rows(X, rows), batch.y[b % len(batch.y), rows], 2, take_rows(weight, rows))


def _fit_alone(problem: Problem, C: float, settings: Settings, theta: Floats, errors: Floats) -> int:
    """Fit a large or delicate problem as `logit` or `LogisticRegression` would. Returns a verdict."""
    if not len(problem.y):
        return Verdict.NO_ROWS
    if np.isnan(problem.y).any() or non_finite_error(problem.X, unnamed(problem.X.shape[1])):
        return Verdict.WILD_DATA
    if problem.y.min() == problem.y.max():
        return Verdict.ONE_CLASS
    try:
        if not isinf(C):
            solution = solve(problem, Penalty(C), settings)
            theta[:] = np.append(solution.coef, solution.intercept)
            return Verdict.FITTED if solution.failure is None else Verdict.UNFINISHED
        fit = estimate(problem, settings, firth=False)
    except (ArithmeticError, ValueError):  # sizes that overflow, or a matrix that will not factorise
        return Verdict.UNFINISHED
    if fit.separation is not None:
        return Verdict.SEPARATED
    places = np.arange(fit.point.theta.size) - fit.point.intercept  # there the intercept comes first
    theta[places] = fit.point.uncentred(fit.point.theta.ravel())
    if not fit.converged:
        return Verdict.UNFINISHED
    errors[places[fit.active]] = np.linalg.norm(fit.point.uncentred(fit.root), axis=1)[fit.active]
    return Verdict.FITTED if fit.aliased is None else Verdict.SINGULAR
