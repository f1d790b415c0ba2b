"""`logit`: from the user's arguments to a result."""

import sys
from typing import Any

import numpy as np

from cylogit._config import thread_count
from cylogit._input import non_finite_error, parameters, read_any_training
from cylogit._input.arrays import is_dask
from cylogit._input.groups import read_groups
from cylogit._input.sharded import read_sharded_groups, sharded_trials
from cylogit._input.vectors import read_vector
from cylogit._matrix import Sharded
from cylogit._solvers import NonFiniteError, Settings
from cylogit._warnings import SeparationWarning, warn, warn_not_converged
from cylogit.inference.columns import column
from cylogit.inference.covariance import COV_TYPES, robust_root
from cylogit.inference.estimate import MOST_COEFFICIENTS, estimate
from cylogit.inference.formula import Formula
from cylogit.inference.result import LogitResult
from cylogit.inference.rows import Rows, add_offsets, detach


def logit(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    firth: bool = False,
    cov_type: str = "classical",
    groups: Any = None,
    fit_intercept: bool = True,
    n_jobs: int | None = None,
) -> LogitResult:
    """Fit a logistic regression with no penalty, for inference.

    Parameters
    ----------
    X : array, sparse matrix, data frame or str
        The columns, without one for the intercept; or a formula such as ``"low ~ age + C(race)"``. The first level of
        a categorical column is its reference, unless there is no intercept.
    y : array of shape (n,)
        Labels. Of two, the later in sorted order is the event; of more, the first is the reference. With `trials`,
        the number of successes.
    data : data frame or dict of columns
        What a formula refers to. `sample_weight`, `offset`, `trials` and `groups` may then be names of its columns.
    sample_weight : array of shape (n,), optional
        Classical errors read a weight as a count of identical rows, and the other kinds as a sampling weight.
    offset : array of shape (n,), or (n, n_classes) for more than two classes, optional
        Added to the log odds.
    trials : array of shape (n,), optional
        The number of trials behind each row.
    firth : bool
        Apply Firth's correction, which gives finite estimates under separation.
    cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster"}
    groups : array of shape (n,), optional
        Each row's cluster, for ``cov_type="cluster"``.
    fit_intercept : bool
        A formula says this itself, with ``- 1``.
    n_jobs : int, optional
        The number of threads; every core by default.

    Returns
    -------
    LogitResult

    Warns
    -----
    SeparationWarning
        If some coefficients have no finite estimate. The others stay valid.
    """
    firth, fit_intercept = parameters.flag("firth", firth), parameters.flag("fit_intercept", fit_intercept)
    if (parameters.choice("cov_type", cov_type, COV_TYPES) == "cluster") != (groups is not None):
        raise ValueError("cov_type='cluster' and groups= go together: pass both or neither.")
    formula, offset_column = None, offset if isinstance(offset, str) else None
    if isinstance(X, str):
        if (data is None) == (y is None):
            raise ValueError("A formula names the outcome itself, and needs a frame: logit(formula, data=frame).")
        if not fit_intercept:
            raise ValueError("To leave out the intercept of a formula, end it with '- 1'.")
        data, caller = y if data is None else data, sys._getframe(1)
        if is_dask(data):
            raise TypeError("A formula needs a frame in memory. With Dask, pass the columns themselves: logit(X, y).")
        formula = Formula(X, data, caller.f_globals | dict(caller.f_locals))
        X, y, fit_intercept = formula.X, formula.y, formula.intercept
        sample_weight, offset, trials, groups = (
            column(data, value) if isinstance(value, str) else value
            for value in (sample_weight, offset, trials, groups)
        )
    elif data is not None:
        raise ValueError("data= goes with a formula, as in logit('y ~ x', data=frame). Otherwise pass X and y.")
    elif y is None:
        raise ValueError("logit needs the outcomes: logit(X, y), or logit('y ~ x', data=frame).")

    problem, classes, schema = read_any_training(
        X, y, sample_weight=sample_weight, offset=offset, trials=trials, drop_first=fit_intercept, n_jobs=n_jobs
    )
    n_rows, n_columns = problem.X.shape
    if (size := (n_columns + fit_intercept) * (len(classes) - 1)) > MOST_COEFFICIENTS:
        raise ValueError(
            f"The model has {size:,} coefficients, and logit, which holds their whole covariance matrix, takes up to "
            f"{MOST_COEFFICIENTS:,}. Check for an ID among the columns, or use LogisticRegression."
        )
    if formula is not None:
        schema = formula.schema
        problem = problem._replace(offset=add_offsets(problem.offset, formula.offset, n_rows, len(classes)))
    if isinstance(problem.X, Sharded):
        groups = None if groups is None else read_sharded_groups(groups, problem.X)
        trials, n_jobs = None if trials is None else sharded_trials(problem), 1  # Dask runs the blocks side by side
    else:
        groups = None if groups is None else read_groups(groups, n_rows)
        trials = None if trials is None else np.array(read_vector(trials, "trials", (n_rows,)))
    settings = Settings(fit_intercept, tol=1e-14, n_threads=thread_count(n_jobs))
    try:
        fit = estimate(problem, settings, firth)
    except NonFiniteError as error:
        raise non_finite_error(problem.X, schema) or error from None
    root, n_clusters = (fit.root, None) if cov_type == "classical" else robust_root(problem, fit, cov_type, groups)

    problem, witness = detach(problem, settings, fit, owned=formula is not None)
    rows = Rows(problem, settings, classes.copy(), schema, trials, formula, offset_column, offset is not None, witness)
    result = LogitResult(rows, fit, root, cov_type, n_clusters)
    if fit.separation is not None:
        warn(SeparationWarning(result._separation_note()))
    if not fit.converged:
        warn_not_converged("logit did not reach the maximum of the likelihood, so its figures are not reliable.")
    return result
