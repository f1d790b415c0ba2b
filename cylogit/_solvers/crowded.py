"""A lasso or bounds that leave most coefficients free: a working set then saves little, and L-BFGS is quicker."""

from collections.abc import Iterator, Sequence

from cylogit._kernels import exact
from cylogit._matrix import Floats, compressed, is_mostly_centers
from cylogit._solvers import limited_memory, preconditioner, working_set
from cylogit._solvers.objective import Fit, Goal, Minimiser, Terms, Trail

# The least average fall in the log of the decrement, each step. Without a ridge, the duality gap is of first order in
# the gradient, so it takes twice as many digits to close.
LEAST_RATE, LEAST_RATE_OF_A_LASSO = 0.2, 0.7


def solve(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    """A working set finds out whether the fit is crowded. Under bounds alone, it would start with every feature."""
    assert terms.lasso is not None
    if not terms.lasso.any():
        return _descend(loss, terms, strengths, start, goal)
    has_rare_columns = _least_rate(terms) > LEAST_RATE and is_mostly_centers(loss)  # they make L-BFGS too slow
    return working_set.solve(loss, terms, strengths, start, goal, if_crowded=None if has_rare_columns else _descend)


def new_minimiser(loss: exact.Loss, terms: Terms) -> Minimiser:
    return Minimiser(exact.ProximalQuasiNewton, loss, terms, preconditioner.Sketch(loss), limited_memory.DOUBT)


def _least_rate(terms: Terms) -> float:
    assert terms.lasso is not None
    return LEAST_RATE if (10 * terms.ridge >= terms.lasso).all() else LEAST_RATE_OF_A_LASSO


def _descend(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    """A working set takes over for good unless a duality gap closes in time."""
    minimiser = new_minimiser(compressed(loss), terms)
    minimiser.newton.least_rate = _least_rate(terms)
    trail = Trail(start, keeps_signs=True)
    for position, strength in enumerate(strengths):
        fit = minimiser.minimise(strength, trail.predict(strength), goal)
        if not minimiser.newton.certified:
            yield from working_set.solve(loss, terms, strengths[position:], fit.theta, goal)
            return
        yield fit
        trail.add(strength, fit.theta)
