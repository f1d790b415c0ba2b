"""Refits under restrictions: profile-likelihood intervals, the null model and nested models."""

from typing import Any

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Floats, Matrix, Problem
from cylogit._matrix.rowwise import log_probabilities, mean_weight, row_weights, sum_rows, times
from cylogit._matrix.sharded import Sharded, map_blocks, sum_blocks
from cylogit._solvers.directions import can_move
from cylogit._warnings import warn_not_converged
from cylogit.inference import sums
from cylogit.inference.estimate import Estimate, column_factors, information_factors, limits
from cylogit.inference.likelihood import Likelihood, Minimum, Objective, minimise

_MAX_TRIALS = 80


class Refitter:
    """Minimises a fit's own objective, Firth's penalty included, over subsets of its parameters."""

    def __init__(self, likelihood: Likelihood, fit: Estimate) -> None:
        self.likelihood, self.fit, self.theta = likelihood, fit, fit.point.theta.ravel()
        self.objective = likelihood.objective(fit.penalty is not None, fit.root)
        self.least = self.objective.evaluate(self.theta)[0]
        self.unit = mean_weight(likelihood.problem)

    def over(self, start: Floats, root: Floats) -> Minimum:
        """The minimum over start + span(root)."""
        return minimise(self.objective, start, root, self.unit, tol=1e-17)

    def root_at_zero(self) -> Floats:
        """Every direction in the model, with unit information where all coefficients are zero."""
        origin = np.zeros_like(self.theta)
        return information_factors(self.likelihood, origin, self.likelihood.hessian(origin), self.fit.active).root


def _quick_search(likelihood: Likelihood, fit: Estimate, start: Floats, root: Floats) -> exact.LevelSearch | None:
    firth = fit.penalty is not None
    return None if firth and fit.null is not None else likelihood.quick_search(firth, start, root)


def profile_intervals(likelihood: Likelihood, fit: Estimate, z: float) -> Floats:
    """For each coefficient, the values at which twice the fall in the profile log-likelihood is z^2: (k, 2)."""
    limit = limits(fit)
    functions = fit.point.uncentred(np.eye(len(limit)))
    ends = np.full((len(limit), 2), np.nan)
    theta, is_finite = fit.point.theta.ravel(), limit == 0
    if search := _quick_search(likelihood, fit, theta, fit.root):
        pulls = times(functions[is_finite], fit.root)
        reaches = np.column_stack([side * search.reaches(side * pulls, z * z / 2) for side in (-1, 1)])
        ends[is_finite] = (functions[is_finite] @ theta)[:, None] + reaches
    left = np.argwhere(np.isnan(ends) & fit.active[:, None])
    if not len(left):
        return ends
    refit = Refitter(likelihood, fit)
    wide_root = fit.root if fit.separation is None else refit.root_at_zero()
    for j, end in left:
        side = 2 * end - 1
        function = side * functions[j]
        if is_finite[j]:
            ends[j, end] = side * _upper_end(refit, function, fit.root, z, runaway=False)
        elif fit.separation is not None:
            endless = limit[j] == side * np.inf or can_move(likelihood.problem, fit.separation, function[fit.active])
            ends[j, end] = side * (np.inf if endless else _upper_end(refit, function, wide_root, z, runaway=True))
    return ends


def _upper_end(refit: Refitter, function: Floats, root: Floats, z: float, runaway: bool) -> float:
    """The greatest value of function . theta that a likelihood-ratio test at `z` does not reject.

    Newton's method inside a bracket. It works on the root of the statistic, which is close to linear, except far
    outside: a row that is a far outlier makes a wall there, along which the statistic itself is linear.
    """
    pull = function @ root
    error = float(np.linalg.norm(pull))
    move = root @ pull / error**2  # raises the function by 1 at the least cost
    mirror = pull + np.copysign(error, pull[0]) * np.eye(1, len(pull))[0]  # reflects the first axis on to the pull
    others = root[:, 1:] - np.outer(root @ mirror, mirror[1:] * (2 / (mirror @ mirror)))
    inside, outside, start = float(function @ refit.theta), np.inf, refit.theta
    estimate, value = inside, inside + z * error
    if runaway:  # the estimate stands for minus infinity, and has no curvature to go by
        value, start = max(0.0, value), np.zeros_like(start)
    for _ in range(_MAX_TRIALS):
        best = refit.over(start + move * (value - function @ start), others)
        distance = np.sqrt(max(2 * (best.value - refit.least), 0))
        slope = float(best.gradient @ move)
        reach = distance if distance < 1.5 * z else (distance + z) / 2
        step = (z - distance) * reach / slope if (best.converged or distance > 100 * z) and slope > 0 else np.inf
        if distance >= z or np.isnan(distance):
            outside = value
        else:  # even if the fit stopped short
            inside, start = value, start if runaway else best.theta
            if outside - inside < 1e-3 * min(step, inside - estimate):
                outside = np.inf  # the fit there stopped short, or found a lower peak of Firth's likelihood
        if abs(z - distance) < 1e-5 * z and np.isfinite(step):  # the step leaves an error of the square of that
            return value + step
        ceiling = min(outside, value + 2 * (value - estimate))
        value = value + step if inside < value + step < ceiling else (inside + ceiling) / 2
    warn_not_converged("The search for an end of a profile interval did not converge, so that end is NaN.")
    return np.nan


def null_loss(problem: Problem, intercept: bool, class_weights: Floats) -> float:
    """The least loss of a model with the offset and, if the fit has one, an intercept."""
    start = np.log(class_weights[1:] / class_weights[0]) * intercept
    if problem.offset is None:
        return -float(class_weights @ log_probabilities(start[None], None)[0])
    if not intercept:
        return sum_rows(sums.intercept_sums, problem, start)[0]

    def evaluate(intercepts: Floats) -> tuple[float, Floats]:
        return sum_rows(sums.intercept_sums, problem, intercepts)[:2]

    def curvature(intercepts: Floats, root: Floats) -> Floats:
        return root.T @ sum_rows(sums.intercept_sums, problem, intercepts)[2] @ root

    root = np.diag(class_weights[1:] ** -0.5)
    return minimise(Objective(evaluate, curvature), start, root, class_weights.min(), 1e-17).value


def nested_columns(larger: Likelihood, fit: Estimate, smaller: Likelihood, small_fit: Estimate) -> Floats:
    """The smaller model's columns as combinations of the larger's. Refuses models that cannot be compared."""
    big, small, firth = larger.problem, smaller.problem, fit.penalty is not None
    if firth != (small_fit.penalty is not None):
        raise ValueError("A likelihood-ratio test needs both models fitted with firth=True, or neither.")
    if not isinstance(big.X, Sharded) and not isinstance(small.X, Sharded):
        n_unlike, n_gaps = _differences(big, small)
        gap: Any = _offset_gap(big, small) if n_gaps else None
    elif isinstance(big.X, Sharded) and isinstance(small.X, Sharded) and big.X.lengths == small.X.lengths:
        n_unlike, n_gaps = sum_blocks(_differences, big, small)
        gap = map_blocks(_offset_gap, big, small)
    else:
        raise ValueError("A likelihood-ratio test on Dask input needs both models fitted to the same blocks of rows.")
    if n_unlike:
        raise ValueError("A likelihood-ratio test needs both models fitted to the same rows, outcomes and weights.")
    root = column_factors(big, fit.point).root

    def expressed(X: Matrix, point: sums.Point, kept: Any) -> Floats:
        cross, squares = sum_rows(sums.cross_sums, big, fit.point, point, along=[X])
        explained = root.T @ cross[:, kept]
        if ((explained**2).sum(axis=0) < (1 - 1e-6) * squares[kept]).any():
            raise ValueError("The models are not nested: this one's columns cannot express the smaller one.")
        return root @ explained

    # The smaller model may fix a coefficient through its offset.
    if n_gaps:
        if firth:
            raise ValueError("A likelihood-ratio test of Firth fits needs the same offset in both.")
        width = big.n_classes - 1
        expressed(gap, sums.Point(np.zeros(width), False, np.empty((0, width))), slice(None))
    return expressed(small.X, small_fit.point, small_fit.active[: small_fit.point.theta.shape[1]])


def _differences(big: Problem, small: Problem) -> tuple[int, int]:
    """Whether the outcomes or the weights differ, and if not whether the offsets do."""
    if not (np.array_equal(big.y, small.y) and np.array_equal(row_weights(big), row_weights(small))):
        return 1, 0
    return 0, int((big.offset is not None or small.offset is not None) and _offset_gap(big, small).any())


def _offset_gap(big: Problem, small: Problem) -> Floats:
    gap = np.subtract(0.0 if big.offset is None else big.offset, 0.0 if small.offset is None else small.offset)
    return gap[:, None] if gap.ndim == 1 else gap[:, 1:] - gap[:, :1]


def penalised_statistic(likelihood: Likelihood, fit: Estimate, columns: Floats, start: Floats) -> float:
    """Twice the fall in a Firth fit's penalised log-likelihood when it may use only these combinations of columns."""
    directions: Any = columns if len(fit.point.theta) == 1 else np.kron(np.eye(len(fit.point.theta)), columns)
    theta = directions @ start
    root = likelihood.unit_root(theta, directions)[0]
    if (search := _quick_search(likelihood, fit, theta, root)) and search.descend()[1]:
        return 2 * (search.value - fit.loss + (fit.penalty or 0))
    refit = Refitter(likelihood, fit)
    best = refit.over(theta, root)
    if not best.converged:
        warn_not_converged("The restricted Firth fit did not converge, so the test's statistic is too large.")
    return 2 * (best.value - refit.least)
