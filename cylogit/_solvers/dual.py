"""Dual coordinate ascent, for ridge on sparse data with more columns than rows, such as text."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers import limited_memory
from cylogit._solvers.objective import CONVERGED, Fit, Goal, Terms

PATIENCE = 400  # epochs to go, above which L-BFGS is likely to be quicker
LEAST_LEVERAGE = 0.05  # under so strong a penalty, L-BFGS needs few passes, and they run on all threads
WINDOW = 10  # epochs over which progress is judged


def solve(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    for position, strength in enumerate(strengths):
        fit = _ascend(loss, strength * terms.ridge[0], goal)
        if fit is None:
            yield from limited_memory.solve(loss, terms, strengths[position:], start, goal)
            return
        start = fit.theta
        yield fit


def _ascend(loss: exact.RowLoss, ridge: float, goal: Goal) -> Fit | None:
    """The optimum, certified by the duality gap, or None if progress is too slow."""
    ascent = exact.DualAscent(loss, ridge)
    if ascent.leverage < LEAST_LEVERAGE:
        return None
    estimates: list[float] = []
    objective, optimism = loss.null_model()[1], 1.0  # until a check has measured them
    for epoch in range(1, goal.max_steps + 1):
        estimates.append(ascent.epoch())
        if not math.isfinite(estimates[-1]) or (epoch > 2 and estimates[-1] == 0):  # as if every row were certain
            return None
        if epoch < 3:  # the first epoch's estimate means nothing
            continue
        rate = min(estimates[-1] / (estimates[-2] + 1e-300), 1)
        if optimism * estimates[-1] * rate <= goal.certain_tol * objective:
            theta = np.ascontiguousarray(ascent.theta)
            value, gap = ascent.certify(loss.product(theta))
            objective = value + ascent.penalty()
            if gap <= goal.certain_tol * objective:
                return Fit(theta, value, epoch, CONVERGED)
            optimism = gap / (estimates[-1] * rate + 1e-300)
        if epoch > WINDOW + 1:
            progress = (math.log(estimates[-1 - WINDOW] + 1e-300) - math.log(estimates[-1])) / WINDOW
            if progress * PATIENCE < math.log(optimism * estimates[-1] / (goal.certain_tol * objective) + 1):
                return None
    return None
