"""Full-batch gradient descent."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from cylogit._input import Training, parameters
from cylogit._kernels import exact
from cylogit._matrix import Floats, compressed, make_loss
from cylogit._progress import progress_bar
from cylogit._solvers import NonFiniteError, Penalty, Settings, Solution, solve
from cylogit._solvers.descent import Objective, Point, automatic_steps, constant_steps, descend
from cylogit._solvers.separation import warn_if_separated
from cylogit.estimators.iterative import TOO_SMALL, IterativeClassifier, advance


class GDClassifier(IterativeClassifier):
    """Logistic regression by gradient descent on all the rows at once, with the loss after each step.

    It minimises the weighted mean log loss plus ``alpha * (l1_ratio * |w| + (1 - l1_ratio) / 2 * w^2)``. Several
    classes are one softmax. `LogisticRegression` reaches the same optimum sooner.

    Parameters
    ----------
    alpha : float
        The strength of the penalty: ``1 / (C * sum of the weights)``.
    l1_ratio : float
        The lasso's share of the penalty.
    learning_rate : {"auto", "constant"}
        "auto" scales the step for each column, finds its size and adds momentum, so it needs no scaling and no tuning.
        "constant" is the textbook method, with a step of `eta0`.
    eta0 : float
    max_iter : int
        The most steps.
    tol : float or None
        Stop once ten steps have changed the objective by less than this share of it.
    fit_intercept : bool
    class_weight : dict or "balanced", optional
    warm_start : bool
        Whether `fit` starts from the present coefficients.
    n_jobs : int, optional
        Threads; all the cores by default. The result does not depend on it.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    loss_history_ : ndarray of shape (n_iter_,)
        The weighted mean log loss after each step, without the penalty.
    n_iter_ : int
    """

    _diverged_above = 100

    def __init__(
        self,
        alpha: float = 1e-4,
        *,
        l1_ratio: float = 0.0,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        max_iter: int = 10_000,
        tol: float | None = 1e-7,
        fit_intercept: bool = True,
        class_weight: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.alpha, self.l1_ratio, self.learning_rate, self.eta0 = alpha, l1_ratio, learning_rate, eta0
        self.max_iter, self.tol, self.fit_intercept, self.class_weight = max_iter, tol, fit_intercept, class_weight
        self.warm_start, self.n_jobs, self.verbose = warm_start, n_jobs, verbose

    def fit(self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None) -> Self:
        """Take up to `max_iter` steps, and return the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_features)
        y : array of shape (n_rows,)
        coef_init, intercept_init : arrays shaped like `coef_` and `intercept_`, optional
            Where to start; zero by default.
        sample_weight : array of shape (n_rows,), optional

        Raises
        ------
        ValueError
            For bad input, or if the steps diverge. An earlier fit stays whole.
        """
        alpha, l1_ratio = (
            parameters.number("alpha", self.alpha, 0),
            parameters.number("l1_ratio", self.l1_ratio, 0, 1, "[]"),
        )
        automatic = parameters.choice("learning_rate", self.learning_rate, ("auto", "constant")) == "auto"
        eta = parameters.number("eta0", self.eta0, 0, ends="()")
        fit_intercept, limits = parameters.flag("fit_intercept", self.fit_intercept), self._limits()
        training = self._read(X, y, sample_weight)
        start = self._start(training, coef_init, intercept_init)
        with progress_bar(self.verbose, type(self).__name__, limits[0], "step") as bar, np.errstate(all="ignore"):
            loss = compressed(make_loss(training.problem, fit_intercept, self._count_threads(), center=automatic))
            objective = Objective(loss, alpha * l1_ratio, alpha * (1 - l1_ratio))
            point = objective.at(_parameters(loss, start))
            steps = automatic_steps(objective, point) if automatic else constant_steps(objective, point, eta)
            try:
                theta, losses, converged = descend(objective, steps, *limits, partial(advance, bar))
                if automatic and converged and (beyond := self._past_plateau(training, objective, theta)):
                    theta, losses[-1] = beyond.theta, beyond.loss
            except NonFiniteError:
                raise self._why_not_finite(training) from None
            except FloatingPointError:
                raise ValueError(TOO_SMALL) from None
        if losses[-1] > point.loss:
            self._check_divergence(losses[-1], len(training.classes))
        coef, intercept = loss.coefficients(theta)
        self._set_fitted(coef, intercept, *training[1:], loss_history_=np.array(losses), n_iter_=len(losses))
        solution = Solution(coef, intercept, losses[-1] * objective.total_weight, suspect=True)
        if not (automatic and alpha == 0 and self._warn_if_separated(training, solution)):
            self._warn_of_trouble(converged, overshot=losses[-1] > point.loss)
        return self

    def _past_plateau(self, training: Training, objective: Objective, theta: Floats) -> Point | None:
        """Far outliers and nearly equal columns halt gradient steps early. The exact fit's optimum, if it is so."""
        loss, alpha = objective.loss, objective.l1 + objective.l2
        penalty = Penalty(1 / (alpha * objective.total_weight), objective.l1 / alpha) if alpha else Penalty(math.inf)
        settings = Settings(self.fit_intercept, n_threads=self._count_threads())
        fit = solve(training.problem, penalty, settings, Solution(*loss.coefficients(theta)))
        beyond = objective.at(_parameters(loss, (fit.coef, fit.intercept)))
        reached = objective.value(objective.at(theta))
        return beyond if objective.value(beyond) < (1 - 10 * (self.tol or 0)) * reached else None

    def _warn_if_separated(self, training: Training, solution: Solution) -> bool:
        settings = Settings(self.fit_intercept, n_threads=self._count_threads())
        return warn_if_separated(training.problem, Penalty(math.inf), settings, solution, training.schema.names)


def _parameters(loss: exact.RowLoss, start: tuple[Floats, Floats] | None) -> Floats:
    """The inverse of `loss.coefficients`."""
    theta = np.zeros((loss.width, loss.n_outputs))
    if start is not None:
        coef, intercept = start
        theta[: len(loss.center)] = coef.T
        theta[len(loss.center) :] = intercept + coef @ loss.center
    return theta
