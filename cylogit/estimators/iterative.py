"""What the two gradient-descent classifiers share."""

import math
from typing import Any

import numpy as np

from cylogit._input import Schema, Training, non_finite_error, parameters, read_training
from cylogit._input.arrays import read_numbers
from cylogit._matrix.forms import Floats
from cylogit._progress import Bar
from cylogit._reports import bad_values_error, warn_of_failures
from cylogit._solvers import Penalty, Settings, Solution
from cylogit._solvers.handover import near_optimum
from cylogit._solvers.separation import warn_if_separated
from cylogit._warnings import warn_not_converged
from cylogit.estimators.base import LinearClassifier
from cylogit.estimators.protocol import not_fitted_error

TOO_SMALL = "Some values in X are too small to learn from: their squares underflow. Rescale them."
_SLACK = 10  # times tol: the relative excess up to which an automatic descent keeps its own result


class IterativeClassifier(LinearClassifier):
    """Starting values, the loss history, the check of the result, and the errors of a step that is too large."""

    learning_rate: str
    eta0: float
    max_iter: int
    tol: float | None
    fit_intercept: bool
    warm_start: bool
    class_weight: Any
    loss_history_: Floats
    n_iter_: int
    _unit = "iteration"
    _diverged_above = 1000  # times the loss of guessing

    def plot(self, ax: Any = None) -> Any:
        """Draw `loss_history_`, and return the axes.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            New axes by default.
        """
        from cylogit import plots

        if not hasattr(self, "loss_history_"):
            raise not_fitted_error(self)
        return plots.loss_history(self.loss_history_, self._unit, ax)

    def _read(self, X: Any, y: Any, sample_weight: Any, classes: Any = None, schema: Schema | None = None) -> Training:
        return read_training(
            X,
            y,
            sample_weight=sample_weight,
            class_weight=self.class_weight,
            classes=classes,
            schema=schema,
            owner_name=type(self).__name__,
            n_jobs=self.n_jobs,
        )

    def _limits(self) -> tuple[int, float | None]:
        tol = None if self.tol is None else parameters.number("tol", self.tol, 0)
        return parameters.integer("max_iter", self.max_iter, 1), tol

    def _start(self, training: Training, coef: Any, intercept: Any) -> tuple[Floats, Floats] | None:
        """The model to start from, or None for zeros. A warm start is dropped if the classes or columns changed."""
        shape = training.problem.n_outputs, training.problem.X.shape[1]
        if parameters.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__():
            earlier = self._coefficients()
            names = self._schema_for(earlier[0]).columns
            same_classes = np.asarray(self.classes_).tolist() == training.classes.tolist()
            if earlier[0].shape == shape and same_classes and names == training.schema.columns:
                coef, intercept = earlier[0] if coef is None else coef, earlier[1] if intercept is None else intercept
        if coef is None and intercept is None:
            return None
        return read_start(coef, "coef_init", shape), read_start(intercept, "intercept_init", shape[:1])

    def _settings(self) -> Settings:
        return Settings(bool(self.fit_intercept), n_threads=self._count_threads())

    def _checked(self, training: Training, l1: float, l2: float, reached: Solution) -> Solution:
        """That result if it is near the optimum, or else the optimum. The penalties go with the summed loss."""
        return near_optimum(training.problem, l1, l2, self._settings(), reached, _SLACK * float(self.tol or 0))

    def _warn_if_separated(self, training: Training, fit: Solution) -> bool:
        return warn_if_separated(training.problem, Penalty(math.inf), self._settings(), fit, training.schema.names)

    def _why_not_finite(self, training: Training) -> ValueError:
        """Name the cause of a score or a weight that is not finite."""
        if self.learning_rate == "auto" or non_finite_error(training.problem.X, training.schema):
            return bad_values_error(training)
        return self._divergence("the coefficients overflowed")

    def _check_divergence(self, loss: float, n_classes: int) -> None:
        """A logistic gradient is bounded, so a step far too large seldom overflows: it shows as an enormous loss."""
        if loss > self._diverged_above * math.log(n_classes) and self.learning_rate != "auto":
            raise self._divergence(f"the mean log loss is {loss:.3g}, where guessing has {math.log(n_classes):.3g}")

    def _divergence(self, sign: str) -> ValueError:
        remedy = "raise alpha" if self.learning_rate == "optimal" else f"lower eta0 from {self.eta0!r}"
        return ValueError(
            f"Gradient descent diverged: {sign}. The step size is too large for this data. "
            f"Use learning_rate='auto', or {remedy}, or scale the columns."
        )

    def _warn_of_trouble(self, converged: bool, overshot: bool, failure: str | None) -> None:
        """Say if steps that may have been too large ended on a useless model, or if the fit stopped short."""
        if overshot and self.learning_rate != "auto" and self.loss_history_[-1] > 2 * math.log(len(self.classes_)):
            warn_not_converged(
                f"The fit stopped at a mean log loss of {self.loss_history_[-1]:.3g}, which is worse than guessing. "
                "The step size is too large for this data: use learning_rate='auto', or scale the columns."
            )
        elif self.tol is not None and not converged:
            warn_not_converged(
                f"Maximum number of iterations reached before convergence: max_iter={self.max_iter}. Raise it to "
                "improve the fit, or set tol=None to run exactly that many."
            )
        else:
            warn_of_failures([failure])


def read_start(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """Starting values of that shape, zeros for None. With one output, that axis may be left out."""
    if values is None:
        return np.zeros(shape)
    array = read_numbers(values, name).astype(np.float64)
    if array.shape != shape and (shape[0], *array.shape) != (1, *shape[1:]):
        raise ValueError(f"{name} does not match the data: it must have shape {shape}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    return array.reshape(shape)


def advance(bar: Bar, loss: float) -> None:
    bar.set_postfix(refresh=False, loss=loss)
    bar.update()
