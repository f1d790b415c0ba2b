"""The exact fit."""

from math import inf
from typing import Any, Self

import numpy as np

from cylogit._input import Training, read_any_training
from cylogit._input.parameters import flag, integer, number
from cylogit._options import iterations, leaves_some_free, read_penalty, read_settings
from cylogit._progress import progress_bar, ticking
from cylogit._reports import bad_values_error, warn_of_failures
from cylogit._solvers import NonFiniteError, Penalty, Solution, solve
from cylogit._solvers.separation import warn_if_separated
from cylogit.estimators.base import LinearClassifier
from cylogit.estimators.compatibility import UNSET, check_multi_class, check_unused, named_l1_ratios, read_C


class LogisticRegression(LinearClassifier):
    """Logistic regression, fitted to its optimum on raw data, with any penalty and any number of classes.

    It minimises ``C * sum_i s_i * logloss_i + sum_j v_j * (l1_ratio * |w_j| + (1 - l1_ratio) / 2 * w_j**2)``, where
    ``s`` is sample weight times class weight and ``v`` is `penalty_factor`. The intercept is not penalised. Three or
    more classes are one softmax.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet", None}, optional
        scikit-learn's older way to name the penalty. "l2" and "l1" overrule `l1_ratio`, and None overrules `C`.
    C : float
        The weight of the data against the penalty. ``np.inf`` means no penalty.
    alpha : float
        ``1 / C``, as scikit-learn states it from 1.10. Set one of the two. `SGDClassifier`'s is this over the rows.
    l1_ratio : float
        0 for ridge, 1 for the lasso, and between them for the elastic net.
    fit_intercept : bool
    class_weight : dict or "balanced", optional
        A weight for each class. "balanced" gives every class the same total weight.
    penalty_factor : float, array-like or dict, optional
        Each feature's multiplier of the penalty, never rescaled: 0 leaves a feature free, and ``np.inf`` leaves it
        out. A dict goes by column name, with 1 for the other columns.
    bounds : (lower, upper), optional
        Limits on the coefficients. Each is None, one number, one for each feature, or a dict by column name.
    tol : float
        The objective's relative excess over its minimum. Values above 1e-6 act as 1e-6.
    max_iter : int
        The limit on iterations. The first 20 are single steps of the solver, and each later one is up to 125 steps.
    warm_start : bool
        Whether to start from the last fit, if it has the same classes and number of features. Where a coefficient is
        not penalised, only a fit that had not converged is carried on.
    n_jobs : int, optional
        The number of threads; by default, the cores that this process may use. It does not change the result.
    verbose : int
        Whether to show a progress bar.
    solver, dual, intercept_scaling, random_state, multi_class
        Accepted from scikit-learn scripts, and without effect: the algorithm follows from the data.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for three or more classes
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. With two, the coefficients are those of ``classes_[1]``.
    n_iter_ : ndarray of shape (1,)
    converged_ : bool
        Whether the fit reached the optimum. If not, a `ConvergenceWarning` said why.

    Examples
    --------
    >>> model = LogisticRegression().fit([[1.0], [2.0], [3.0], [4.0]], ["no", "no", "yes", "yes"])
    >>> model.predict([[3.5]]).tolist()
    ['yes']
    """

    alpha = 1.0  # for a pickle without it

    def __init__(
        self,
        penalty: str | None = UNSET,
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        solver: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1,
        random_state: Any = None,
        multi_class: str = "auto",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.solver = solver
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.multi_class = multi_class

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None) -> Self:
        """Fit the model, and return it. If the fit fails or is interrupted, the earlier fit stays.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            A memory map is read in place, and a Dask array or DataFrame stays on its workers.
        y : array-like of shape (n_samples,)
            Labels of any type; with `trials`, the counts of successes.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k is the same as k copies of the row.
        offset : array-like of shape (n_samples,), or (n_samples, n_classes) for three or more classes, optional
            A known part of each row's score. The model then asks for an offset when it predicts.
        trials : int or array-like of shape (n_samples,), optional
            The number of trials behind each row.
        """
        C, l1_ratio = self._strength()
        settings = read_settings(self.fit_intercept, self.tol, self.max_iter, self.n_jobs)
        check_unused(self)
        training = read_any_training(
            X,
            y,
            sample_weight=sample_weight,
            class_weight=self.class_weight,
            offset=offset,
            trials=trials,
            n_jobs=self.n_jobs,
        )
        problem, classes, schema = training
        check_multi_class(self.multi_class, problem.n_classes)
        penalty = read_penalty(C, l1_ratio, self.penalty_factor, self.bounds, schema)
        start = self._earlier_fit(training, penalty) if flag("warm_start", self.warm_start) else None
        try:
            if integer("verbose", self.verbose):
                with progress_bar(True, type(self).__name__) as bar:
                    fit = solve(problem, penalty, settings._replace(heartbeat=ticking(bar)), start)
                    bar.set_postfix(iterations=iterations(fit.n_iter), converged=fit.failure is None)
            else:
                fit = solve(problem, penalty, settings, start)
        except NonFiniteError:
            raise bad_values_error(training) from None
        if start is not None and leaves_some_free(penalty):  # it may be too far along a separating direction to notice
            fit = fit._replace(suspect=True)
        is_separated = fit.suspect and warn_if_separated(problem, penalty, settings, fit, schema.names)
        if fit.failure is not None and not is_separated:  # there is then no optimum to reach
            warn_of_failures([fit.failure])
        self._set_fitted(
            fit.coef,
            fit.intercept,
            classes,
            schema,
            uses_offset=offset is not None,
            n_iter_=np.array([iterations(fit.n_iter)], np.int32),
            converged_=fit.failure is None,
        )
        return self

    def _strength(self) -> tuple[float, float]:
        """C and l1_ratio, as `penalty` leaves them."""
        C = read_C(self.C, self.alpha)
        ratios = None if self.l1_ratio is None else [number("l1_ratio", self.l1_ratio, 0, 1, "[]")]
        if self.penalty is not UNSET or ratios is None:
            ratios = named_l1_ratios(self.penalty, ratios)
        return (inf, 0.0) if ratios is None or inf == C else (C, ratios[0])

    def _earlier_fit(self, training: Training, penalty: Penalty) -> Solution | None:
        """The present coefficients, if they suit the new data."""
        if leaves_some_free(penalty) and getattr(self, "converged_", False):
            return None  # a column that is now constant or redundant would keep its old coefficient
        if not hasattr(self, "coef_") or not np.array_equal(getattr(self, "classes_", ()), training.classes):
            return None
        coef, intercept = self._coefficients()
        if coef.shape != (training.problem.n_outputs, training.schema.n_encoded):
            return None
        return Solution(coef.copy(), intercept * bool(self.fit_intercept))
