"""Full-batch gradient descent."""

from functools import partial
from typing import Any, Self

import numpy as np

from cylogit._input import parameters
from cylogit._matrix import compressed, make_loss
from cylogit._progress import progress_bar
from cylogit._solvers import NonFiniteError, Solution
from cylogit._solvers.descent import Objective, automatic_steps, constant_steps, descend
from cylogit._solvers.objective import parameters_of
from cylogit.estimators.iterative import TOO_SMALL, IterativeClassifier, advance

_PATIENCE = 1000  # automatic steps that have not met tol, after which the exact solver takes over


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
        Stop once ten steps have changed the objective by less than this share of it. With "auto", the exact solver then
        replaces a result that is over ten times that above the minimum; it also takes over after 1,000 steps.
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
        fit_intercept, (max_iter, tol) = parameters.flag("fit_intercept", self.fit_intercept), self._limits()
        training = self._read(X, y, sample_weight)
        start = self._start(training, coef_init, intercept_init)
        is_checked = automatic and tol is not None
        n_steps = min(max_iter, _PATIENCE) if is_checked else max_iter
        with progress_bar(self.verbose, type(self).__name__, n_steps, "step") as bar, np.errstate(all="ignore"):
            loss = compressed(make_loss(training.problem, fit_intercept, self._count_threads(), center=automatic))
            objective = Objective(loss, alpha * l1_ratio, alpha * (1 - l1_ratio))
            point = objective.at(parameters_of(loss, *start) if start else np.zeros((loss.width, loss.n_outputs)))
            steps = automatic_steps(objective, point) if automatic else constant_steps(objective, point, eta)
            try:
                theta, losses, converged = descend(objective, steps, n_steps, tol, partial(advance, bar))
                total, converged = objective.total_weight, converged or n_steps < max_iter
                fit = Solution(*loss.coefficients(theta), losses[-1] * total)
                if is_checked and converged:
                    fit = self._checked(training, objective.l1 * total, objective.l2 * total, fit)
                    losses[-1] = fit.loss / total
            except NonFiniteError:
                raise self._why_not_finite(training) from None
            except FloatingPointError:
                raise ValueError(TOO_SMALL) from None
        if overshot := losses[-1] > point.loss:
            self._check_divergence(losses[-1], len(training.classes))
        self._set_fitted(fit.coef, fit.intercept, *training[1:], loss_history_=np.array(losses), n_iter_=len(losses))
        if not (automatic and alpha == 0 and self._warn_if_separated(training, fit._replace(suspect=True))):
            self._warn_of_trouble(converged, overshot, fit.failure)
        return self
