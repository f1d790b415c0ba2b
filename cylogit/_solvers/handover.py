"""The end of an automatic descent: far outliers, uneven weights and nearly equal columns halt gradient steps well short
of the optimum, so the exact solver checks any result that is not shown to be near it."""

import math
from typing import Any

import numpy as np

from cylogit._matrix import Floats, Problem, make_loss
from cylogit._solvers.choose import solve
from cylogit._solvers.descent import penalty_of, soft_threshold
from cylogit._solvers.objective import parameters_of
from cylogit._solvers.spec import Penalty, Settings, Solution


def near_optimum(problem: Problem, l1: float, l2: float, settings: Settings, start: Solution, slack: float) -> Solution:
    """`start`, if the summed loss plus l1 * |w| + l2 / 2 * w^2 is within a relative `slack` of its least value there;
    or else the exact fit. Either way, `failure` and `suspect` are those of the exact fit, if it was needed."""
    with np.errstate(all="ignore"):
        value, gap = _value_and_gap(make_loss(problem, settings.fit_intercept, settings.n_threads), l1, l2, start)
    if gap <= slack * (value - gap):
        return start
    penalty = Penalty(1 / (l1 + l2), l1 / (l1 + l2)) if l1 + l2 else Penalty(math.inf)
    # A plateau is a worse start than zero. So is any point for a lasso, whose working set it fills needlessly.
    fit = solve(problem, penalty, settings, start if gap < value and not l1 else None)
    if value <= (1 + slack) * (fit.loss + penalty_of(fit.coef, l1, l2)):
        return start._replace(failure=fit.failure, suspect=fit.suspect)
    return fit


def _value_and_gap(loss: Any, l1: float, l2: float, point: Solution) -> tuple[float, float]:
    """The objective, and the duality gap of its residuals, which bounds the excess where there is a ridge."""
    value, gradient = loss.evaluate(parameters_of(loss, point.coef, point.intercept))
    weights: Floats = point.coef.T
    penalty = penalty_of(weights, l1, l2)
    if not l2:
        return value + penalty, math.inf
    pulls, on_intercepts = gradient[: len(weights)], gradient[len(weights) :]
    # While these slopes are small beside their curvatures, the best intercepts are less than 1 away.
    if (abs(on_intercepts) > 0.5 * loss.intercept_curvatures()).any():
        return value + penalty, math.inf
    gap = penalty + float(np.einsum("jk,jk", pulls, weights) + np.abs(on_intercepts).sum())
    if l1:
        soft_threshold(pulls, l1)
    return value + penalty, gap + penalty_of(pulls, 0, 1 / l2)
