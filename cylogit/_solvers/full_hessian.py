"""Newton's method with a stored Hessian, for any penalty on up to a few thousand parameters."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Floats, in_cache
from cylogit._solvers.objective import CONVERGED, Fit, Goal, Minimiser, Terms, Trail

THINNING = 16
LEAST_ROWS_PER_PARAMETER = 25  # in a thinned problem, for its optimum to be a useful start
MOST_LEVERAGE = 0.3
EASY_STEPS = 4
SHRINKAGE = 0.8
LEAST_WORK_TO_THIN = 4e5


def solve(
    loss: exact.Loss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    if isinstance(loss, exact.RowLoss):
        loss = in_cache(loss)
    minimiser = Minimiser(exact.QuasiNewton if terms.lasso is None else exact.Proximal, loss, terms)
    if start is None and isinstance(loss, exact.RowLoss):
        start = _start_on_fewer_rows(loss, minimiser, strengths[0], goal)
    trail = Trail(start, keeps_signs=terms.lasso is not None)
    for strength in strengths:
        fit = minimiser.minimise(strength, trail.predict(strength), goal)
        yield fit
        trail.add(strength, fit.theta)


def work_of_refresh(loss: exact.Loss) -> float:
    """Of forming and factoring one Hessian."""
    return loss.work_of_hessian(exact.FIRST_DRAWS) + exact.factor_work(loss.size)


def _start_on_fewer_rows(loss: exact.RowLoss, minimiser: Minimiser, strength: float, goal: Goal) -> Floats | None:
    """Solve on a sample of the rows, and leave its Hessian in the model. Rare classes keep more of their rows."""
    n_kept = loss.n_rows / THINNING
    if n_kept < LEAST_ROWS_PER_PARAMETER * loss.size or loss.pass_work < LEAST_WORK_TO_THIN:
        return None
    shares = loss.class_totals / loss.class_totals.sum()
    rates = np.clip(0.5 / (THINNING * len(shares) * shares), 1 / THINNING, 1)
    sample = loss.thinned(rates)
    if not sample.class_totals.all() or sample.n_rows > loss.n_rows / 4:
        return None
    start = _start_on_fewer_rows(sample, minimiser, strength, goal)
    newton = minimiser.newton
    newton.model.move_to(sample, start is not None)
    # The sample's optimum is itself about size / (2 rows) away from the whole's: no use going far below that.
    fit = minimiser.minimise(
        strength, start, Goal(0.03 * loss.size / sample.n_rows, min(12, goal.max_steps), goal.floor)
    )
    leverage = sample.largest_leverage() if fit.status == CONVERGED and not fit.suspect else math.inf
    # A sample overfits its rare columns. An easy problem does best without its Hessian, and from short of its optimum.
    if leverage == math.inf or (leverage > MOST_LEVERAGE and start is None and fit.n_steps <= EASY_STEPS):
        newton.model.move_to(loss, False)
        return None if leverage == math.inf else SHRINKAGE * fit.theta
    newton.renew(fit.theta, math.inf if sample.hessian_work < 2 * loss.pass_work else exact.FIRST_DRAWS)
    # A row that holds up a direction alone counts THINNING times over here, so it would seem to barely move.
    is_even = leverage < MOST_LEVERAGE * newton.model.least_pivot
    newton.model.move_to(loss, True, 0 if is_even else math.log(THINNING))
    return fit.theta
