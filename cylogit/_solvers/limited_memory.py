"""Preconditioned L-BFGS, for smooth problems whose Hessian is too large to store or dear to form."""

from collections.abc import Iterator, Sequence
from functools import partial

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers import full_hessian, preconditioner
from cylogit._solvers.objective import NOT_FINITE, Fit, Goal, Minimiser, Terms, Trail

LARGEST_HESSIAN = 4000  # parameters: the matrix, its sums and its factor then take about 400 MB
CERTAIN = 1e-7  # a row's p (1 - p)
DOUBT = 1e6  # L-BFGS can miss flat directions, so without a duality gap its estimate must be that much below tol


def solve(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    """Where the Hessian fits in memory, it takes over unless a duality gap closes before its price has been spent."""
    has_fallback = loss.size <= LARGEST_HESSIAN
    minimiser = Minimiser(exact.LowRankQuasiNewton, loss, terms, partial(preconditioner.build, loss), DOUBT)
    budget = goal.max_steps
    if has_fallback:
        price = full_hessian.work_of_refresh(loss) / loss.pass_work
        budget = min(budget, int(1.5 * price))
    if start is not None and loss.n_outputs > 1:  # its steps never shift all classes at once
        start = start - start.mean(axis=1, keepdims=True)
    trail = Trail(start, keeps_signs=False)
    for position, strength in enumerate(strengths):
        fit = minimiser.minimise(strength, trail.predict(strength), goal._replace(max_steps=budget))
        if (
            has_fallback
            and not minimiser.newton.certified
            and fit.status != NOT_FINITE
            and fit.n_steps < goal.max_steps
        ):
            yield from full_hessian.solve(loss, terms, strengths[position:], fit.theta, goal)
            return
        yield fit._replace(suspect=fit.suspect or (goal.floor > 0 and _has_certain_rows(loss)))
        trail.add(strength, fit.theta)


def _has_certain_rows(loss: exact.Loss) -> bool:
    """Long steps can carry separated rows so far that the loop no longer sees them move."""
    if not isinstance(loss, exact.RowLoss):
        return True
    return bool((loss.row_curvatures() < CERTAIN * (1 if loss.weight is None else loss.weight)).any())
