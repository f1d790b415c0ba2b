"""Full-batch proximal gradient descent: the textbook steps, and accelerated ones that choose their own size."""

import math
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers.spec import NonFiniteError

_WINDOW = 10  # iterations over which progress is measured
_ROUNDING = 1e-14  # of the objective
_LEAST_CURVATURE = 1e-250
_NOTHING_LEFT = 1e-12  # a smaller objective means that the classes are separated


class Point(NamedTuple):
    theta: Floats  # (width, n_outputs), as the loss takes it
    loss: float  # the weighted mean
    gradient: Floats  # of the weighted sum


class Objective:
    """The mean loss, plus l1 * |w| + l2 / 2 * w^2 for each weight other than the intercept."""

    def __init__(self, loss: exact.RowLoss, l1: float, l2: float) -> None:
        self.loss, self.l1, self.l2 = loss, l1, l2
        self.total_weight, self.n_features = float(loss.class_totals.sum()), len(loss.center)

    def at(self, theta: Floats) -> Point:
        value, gradient = self.loss.evaluate(theta)
        return Point(theta, value / self.total_weight, gradient)

    def value(self, point: Point) -> float:
        return point.loss + penalty_of(point.theta[: self.n_features], self.l1, self.l2)


def penalty_of(weights: Floats, l1: float, l2: float) -> float:
    """l1 * |w| + l2 / 2 * w^2, summed over a matrix."""
    return (l2 and l2 / 2 * _inner(weights, weights)) + (l1 and l1 * float(np.abs(weights).sum()))


def _inner(a: Floats, b: Floats) -> float:
    return float(np.einsum("ij,ij", a, b))  # not BLAS, whose idle threads would spin on our cores


def soft_threshold(weights: Floats, threshold: Floats | float) -> None:
    weights -= np.maximum(np.minimum(weights, threshold), -threshold)


def constant_steps(objective: Objective, point: Point, eta: float) -> Iterator[Point]:
    """theta -= eta * gradient, with the ridge in the gradient; then the lasso's proximal step."""
    while True:
        theta = point.gradient * (-eta / objective.total_weight)
        theta += point.theta
        if objective.l2:
            theta[: objective.n_features] -= (eta * objective.l2) * point.theta[: objective.n_features]
        if objective.l1:
            soft_threshold(theta[: objective.n_features], eta * objective.l1)
        point = objective.at(theta)
        yield point


class _Metric:
    """The Hessian's diagonal for columns centred on their means, both weighted by curvature at the last evaluation.

    Steps in this metric do not depend on any column's unit or origin.
    """

    def __init__(self, objective: Objective, floor: Floats | float) -> None:
        loss, p = objective.loss, objective.n_features
        self.objective, self.means = objective, np.zeros((p, loss.n_outputs))
        self.diagonal = loss.moments(True) / objective.total_weight
        if loss.intercept:
            totals = np.maximum(self.diagonal[p], _LEAST_CURVATURE)
            self.means = loss.moments(False)[:p] / objective.total_weight / totals
            self.diagonal[:p] = np.maximum(self.diagonal[:p] - totals * self.means**2, 1e-9 * self.diagonal[:p])
        if not np.isfinite(self.diagonal).all():
            raise NonFiniteError
        self.diagonal = np.maximum(self.diagonal, floor)

    def step(self, start: Point, size: float) -> tuple[Floats, float]:
        """Minimise the penalty plus a quadratic model of the loss. Return that point, and the model's loss there."""
        objective, p = self.objective, self.objective.n_features
        gradient, curvature = start.gradient / objective.total_weight, self.diagonal / size
        if objective.loss.intercept:
            gradient[:p] -= self.means * gradient[p]
        weights = curvature[:p] * start.theta[:p] - gradient[:p]
        if objective.l1:
            soft_threshold(weights, objective.l1)
        weights /= curvature[:p] + objective.l2
        change = np.concatenate([weights - start.theta[:p], -gradient[p:] / curvature[p:]])
        theta = np.concatenate([weights, start.theta[p:] + change[p:]])
        theta[p:] -= np.einsum("ij,ij->j", self.means, change[:p])
        return theta, start.loss + _inner(change, gradient + 0.5 * curvature * change)


def automatic_steps(objective: Objective, point: Point) -> Iterator[Point]:
    """Nesterov's method with a backtracking step. The objective never rises: the momentum restarts instead.

    Raises FloatingPointError for an unpenalised column whose squares underflow.
    """
    objective.at(np.zeros_like(point.theta))  # where the curvature is greatest
    metric = _Metric(objective, _LEAST_CURVATURE)
    if not (objective.l1 or objective.l2) and point.gradient[metric.diagonal == _LEAST_CURVATURE].any():
        raise FloatingPointError
    ahead, value, size, n_since_restart = point, objective.value(point), 1.0, 0
    for iteration in count(1):
        while True:
            theta, promised = metric.step(ahead, size)
            trial = objective.at(theta)
            if trial.loss <= promised + _ROUNDING * value or size < 1e-30:
                break
            size /= 2
        size = min(1.25 * size, 1e12)
        if iteration & (iteration - 1) == 0 and iteration > 2:
            metric = _Metric(objective, metric.diagonal / 3)  # rows that are flat here may be steep a step away
        previous, trial_value = point, objective.value(trial)
        if trial_value <= value:
            point, value, n_since_restart = trial, trial_value, n_since_restart + 1
        else:
            n_since_restart = 0
        yield point
        momentum = (n_since_restart - 1) / (n_since_restart + 2)
        ahead = objective.at(point.theta + momentum * (point.theta - previous.theta)) if momentum > 0 else point


def descend(
    objective: Objective, steps: Iterator[Point], max_iter: int, tol: float | None, report: Callable[[float], object]
) -> tuple[Floats, list[float], bool]:
    """Step until the objective stays within a relative `tol`. Return theta, each step's loss, and whether it did."""
    losses: list[float] = []
    values: list[float] = []
    converged = False
    for point in islice(steps, max_iter):
        if not math.isfinite(point.loss):
            raise NonFiniteError
        losses.append(point.loss)
        report(point.loss)
        if tol is not None:
            values = [*values[-_WINDOW:], objective.value(point)]
            is_flat = len(values) > _WINDOW and max(values) - min(values) <= tol * min(values)
            if converged := is_flat or values[-1] < _NOTHING_LEFT:
                break
    if not np.isfinite(point.theta).all():
        raise NonFiniteError
    return point.theta, losses, converged
