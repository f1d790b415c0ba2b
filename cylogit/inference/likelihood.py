"""The likelihood in the coordinates of `sums`, and a minimiser for restricted and penalised versions of it."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Floats, Problem, in_cache, make_loss
from cylogit._matrix.rowwise import sum_rows, times
from cylogit._solvers.rank import whiten
from cylogit._solvers.spec import Settings
from cylogit.inference import sums

_MAX_STEPS = 1000


class Objective(NamedTuple):
    evaluate: Callable[[Floats], tuple[float, Floats]]  # parameters -> value, gradient
    curvature: Callable[[Floats, Floats], Floats]  # parameters, directions -> the Hessian along them
    rough: float = 0.0  # `curvature` leaves out a term that matters for changes in value smaller than this


@lru_cache(maxsize=64)
def _kernel_places(width: int, n_outputs: int, intercept: bool) -> NDArray[np.intp]:
    """Where each parameter stands in the kernels' order: feature by feature, the intercept last."""
    places = np.arange(-intercept, width - intercept) % width
    return places if n_outputs == 1 else (places * n_outputs + np.arange(1, n_outputs)[:, None]).ravel()


class Likelihood:
    """The kernels' loss, with the first class as the reference and each intercept first."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.intercept = problem, settings.fit_intercept
        self._loss = make_loss(problem, self.intercept, settings.n_threads)
        self.center: Floats = self._loss.center
        self._kernel_shape = (len(self.center) + self.intercept, problem.n_outputs)
        self._places, self._n_threads = _kernel_places(*self._kernel_shape, self.intercept), settings.n_threads

    def point(self, theta: Floats) -> sums.Point:
        """Flat parameters, as the functions of a block take them."""
        return sums.Point(self.center, self.intercept, theta.reshape(self.problem.n_classes - 1, -1), self._n_threads)

    def _for_kernels(self, theta: Floats) -> Floats:
        full = np.zeros(self._kernel_shape)
        full.put(self._places, theta)
        return full

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """The negative log-likelihood and its gradient."""
        value, gradient = self._loss.evaluate(self._for_kernels(theta))
        return value, gradient.take(self._places)

    def hessian(self, theta: Floats) -> Floats:
        """The information matrix."""
        return self._loss.hessian(self._for_kernels(theta)).take(self._places, 0).take(self._places, 1)

    def information(self, theta: Floats, root: Floats) -> Floats:
        """root' H root, from the rows themselves if its terms would cancel."""
        hessian = self.hessian(theta)
        information = times(root.T, times(hessian, root))
        if ((np.sqrt(hessian.diagonal()) @ abs(root)) ** 2 <= 1e7 * information.diagonal()).all():
            return information
        return sum_rows(sums.information_moments, self.problem, self.point(theta), root)[1]

    def unit_root(self, theta: Floats, root: Floats) -> tuple[Floats, float]:
        """The same span in directions of unit information, and log det(root' H root) / 2.

        A direction whose information has vanished is left out, and the second result is then minus infinity.
        """
        change, kept = whiten(self.information(theta, root))
        return times(root, change), -np.log(change.diagonal()).sum() if kept.all() else -np.inf

    def quick_search(self, firth: bool, theta: Floats, root: Floats) -> exact.LevelSearch | None:
        """The compiled search over theta + span(root), if there is a kernel for the objective.

        Firth's kernel is for designs with no aliased column.
        """
        loss, is_dense = self._loss, isinstance(self.problem.X, np.ndarray)
        if firth and not (is_dense and self.problem.n_classes == 2):
            return None
        axes = np.zeros((root.shape[1], loss.size))
        axes[:, self._places] = root.T
        loss = exact.FirthLoss(loss) if firth else in_cache(loss) if is_dense else loss
        return exact.LevelSearch(loss, self._for_kernels(theta), axes)

    def objective(self, firth: bool, root: Floats) -> Objective:
        """The loss, less log det(root' H root) / 2 for Firth. Another root of the same span only adds a constant."""

        def penalised(theta: Floats) -> tuple[float, Floats]:
            value, gradient = self.evaluate(theta)
            unit_root, log_size = self.unit_root(theta, root)
            return value - log_size, gradient - sum_rows(sums.firth_pull, self.problem, self.point(theta), unit_root)

        return Objective(penalised, self.information, 1.0) if firth else Objective(self.evaluate, self.information)


class Minimum(NamedTuple):
    theta: Floats
    value: float
    gradient: Floats
    converged: bool


def minimise(objective: Objective, theta: Floats, root: Floats, unit: float, tol: float = 1e-22) -> Minimum:
    """Minimise over theta + span(root), where the Hessian along `root` starts near the identity.

    BFGS steps, which need gradients alone, do the work while the quadratic model holds. When it fails, the curvature
    is computed afresh, and then the step is damped. Stops when the model promises less than tol * max(|value|, unit).
    """
    value, gradient = objective.evaluate(theta)
    identity = np.eye(root.shape[1])
    model, damping, fresh, least = identity, 0.0, False, np.inf
    for _ in range(_MAX_STEPS):
        slope, size = root.T @ gradient, max(abs(value), unit)
        inverse_root, _ = whiten(model + (damping + 1e-14 * model.diagonal().max(initial=0) + 1e-30) * identity)
        step = -inverse_root.dot(slope.dot(inverse_root))
        promised = -float(slope @ step + step @ model @ step / 2)
        # Near the end, rounding hides the fall in value, and then the fall in the gradient.
        if 0 <= promised <= tol * size or least <= promised < 1e-15 * size:
            break
        trial = theta + root @ step
        new_value, new_gradient = objective.evaluate(trial)
        change = root.T @ new_gradient - slope
        hidden = promised < 1e-8 * size and new_value < value + 1e-8 * size
        gained = -float((slope + change / 2) @ step) if hidden else value - new_value
        if gained > 1e-4 * promised > 0:
            theta, value, gradient, least, damping = trial, new_value, new_gradient, promised, damping / 8
            fresh = not hidden and gained > objective.rough and abs(gained / promised - 1) > 0.2
            model = objective.curvature(theta, root) if fresh else _secant_update(model, step, change)
        elif hidden and promised < 1e-15 * size:
            break
        elif fresh or objective.rough:
            damping = max(8 * damping, float(np.linalg.norm(slope) / np.linalg.norm(step)) / 2)
        else:
            model, fresh = objective.curvature(theta, root), True
    else:
        damping = np.inf
    converged = damping <= 1
    if not (converged or objective.rough):  # columns that cancel make for more rounding than allowed for above
        inverse_root, kept = whiten(objective.curvature(theta, root))
        slope = (root.T @ gradient).dot(inverse_root)
        converged = bool(kept.all() and slope @ slope < 1e-9 * size)
    return Minimum(theta, value, gradient, bool(converged and np.isfinite(value)))


def _secant_update(model: Floats, step: Floats, change: Floats) -> Floats:
    """BFGS, with Powell's damping, which keeps the model positive definite where the function bends the wrong way."""
    pushed = model @ step
    expected, found = step @ pushed, step @ change
    if not expected > 0:
        return model
    if found < 0.2 * expected:
        change = pushed + (change - pushed) * (0.8 * expected / (expected - found))
    return model + change[:, None] * (change / (step @ change)) - pushed[:, None] * (pushed / expected)
