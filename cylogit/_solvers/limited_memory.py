"""Preconditioned L-BFGS, for smooth problems whose Hessian is too large to store or dear to form."""

from collections.abc import Iterator, Sequence

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import AnyLoss, Floats, ShardedLoss
from cylogit._solvers import full_hessian, preconditioner, working_set
from cylogit._solvers.objective import CONVERGED, NOT_FINITE, Algorithm, Fit, Goal, Minimiser, Terms, Trail

LARGEST_HESSIAN = 4000  # parameters: the matrix, its sums and its factor then take about 400 MB
MOST_STEPS = 1500  # beyond these, the columns' scales or a faint ridge have defeated the preconditioner
CERTAIN = 1e-7  # a row's p (1 - p)
DOUBT = 1e6  # L-BFGS can miss flat directions, so without a duality gap its estimate must be that much below tol


def solve(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    """A sturdier method takes over unless a duality gap closes in time: a stored Hessian once its price has been spent,
    or where none fits in memory, the Newton steps of a working set."""
    minimiser = Minimiser(exact.LowRankQuasiNewton, loss, terms, preconditioner.Sketch(loss), DOUBT)
    fallback: Algorithm | None = None
    budget = goal.max_steps
    if loss.size <= LARGEST_HESSIAN:
        fallback, budget = (
            full_hessian.solve,
            min(budget, int(1.5 * full_hessian.work_of_refresh(loss) / loss.pass_work)),
        )
    elif goal.floor == 0 and isinstance(loss, exact.RowLoss):
        fallback, budget = _solve_on_columns, min(budget, MOST_STEPS)
    if start is not None and loss.n_outputs > 1:  # its steps never shift all classes at once
        start = start - start.mean(axis=1, keepdims=True)
    trail = Trail(start, keeps_signs=False)
    for position, strength in enumerate(strengths):
        fit = minimiser.minimise(strength, trail.predict(strength), goal._replace(max_steps=budget))
        if (
            fallback
            and not minimiser.newton.certified
            and fit.status != NOT_FINITE
            and fit.n_steps < goal.max_steps
            and (fallback is full_hessian.solve or fit.status != CONVERGED)
        ):
            for later in fallback(loss, terms, strengths[position:], fit.theta, goal):
                yield with_suspicion(later, loss, goal)
            return
        yield with_suspicion(fit, loss, goal)
        trail.add(strength, fit.theta)


def _solve_on_columns(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    return working_set.solve(loss, terms._replace(lasso=np.zeros(loss.width)), strengths, start, goal)


def with_suspicion(fit: Fit, loss: AnyLoss, goal: Goal) -> Fit:
    """Long steps can carry separated rows so far that the loop no longer sees them move."""
    if fit.suspect or goal.floor == 0:
        return fit
    n_certain = loss.add_up_at_last_point(_count_certain) if isinstance(loss, ShardedLoss) else _count_certain(loss)
    return fit._replace(suspect=n_certain > 0)


def _count_certain(loss: exact.RowLoss) -> int:
    return int(np.count_nonzero(loss.row_curvatures() < CERTAIN * (1 if loss.weight is None else loss.weight)))
