"""The exact fit: choose an algorithm from the problem's shape, and put its answers in the user's coordinates."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Floats, Problem, make_loss
from cylogit._solvers import full_hessian, limited_memory, working_set
from cylogit._solvers.objective import NOT_FINITE, OUT_OF_STEPS, STALLED, UNDERFLOW, Fit, Goal, Terms
from cylogit._solvers.spec import NonFiniteError, Penalty, Settings, Solution

# Work is in rough CPU cycles.
SMALL_WORK = 5e4  # a step this cheap costs microseconds, so converge fully
MEDIUM_WORK = 2e7  # up to this much a pass, unpenalised fits converge fully, to agree with R in every coefficient
FULL_TOL = 1e-17
SAFETY = 0.3  # of the promised tolerance, since the excess is an estimate
FAIR_PRICE = 30  # of a Hessian, in passes: above it, methods that need none are tried first

FAILURES = {
    OUT_OF_STEPS: "it ran out of steps",
    STALLED: "rounding errors stopped its progress, as they can when values differ by many orders of magnitude",
}


def solve(problem: Problem, penalty: Penalty, settings: Settings, start: Solution | None = None) -> Solution:
    """Minimise the objective."""
    if math.inf == penalty.C:
        penalty = penalty._replace(l1_ratio=0.0)
    return next(solve_path(problem, penalty, (penalty.C,), settings, start))


def solve_path(
    problem: Problem, penalty: Penalty, Cs: Sequence[float] | Floats, settings: Settings, start: Solution | None = None
) -> Iterator[Solution]:
    """Minimise the objective at each C in turn, each from the solutions before it."""
    loss = make_loss(problem, settings.fit_intercept, settings.n_threads, settings.heartbeat)
    terms = Terms.of(penalty, loss.width, loss.intercept)
    strengths = [1 / float(C) for C in Cs]
    all_penalised = min(strengths) > 0 and (penalty.factor is None or bool(penalty.factor.all()))
    hessian_work = loss.work_of_hessian(exact.FIRST_DRAWS) + exact.factor_work(loss.size)
    tol = SAFETY * min(settings.tol, 1e-6)
    if hessian_work < SMALL_WORK or (max(strengths) == 0 and loss.pass_work < MEDIUM_WORK):
        tol = FULL_TOL
    goal = Goal(tol, settings.max_iter, 0.0 if all_penalised else 1e-12 * loss.class_totals.min())

    algorithm: Callable[..., Iterator[Fit]] = full_hessian.solve
    if hessian_work > max(FAIR_PRICE * loss.pass_work, 1e6) or loss.size > limited_memory.LARGEST_HESSIAN:
        algorithm = limited_memory.solve if terms.lasso is None else working_set.solve
    for fit in algorithm(loss, terms, strengths, start and _parameters(start, loss), goal):
        yield _solution(fit, loss, terms)


def null_C(problem: Problem, penalty: Penalty, settings: Settings) -> float:
    """The largest C at which a pure lasso leaves every penalised coefficient at zero; infinite if none ever moves."""
    loss = make_loss(problem, settings.fit_intercept, settings.n_threads, settings.heartbeat)
    terms = Terms.of(penalty._replace(l1_ratio=1.0), loss.width, loss.intercept)
    assert terms.lasso is not None
    theta, _ = loss.null_model()
    if problem.offset is not None or penalty.factor is not None or terms.clip(theta.copy())[: len(loss.center)].any():
        null = solve(problem, penalty._replace(C=1e-200, l1_ratio=1.0), settings._replace(tol=1e-14))
        theta = _parameters(null, loss)
    gradient = loss.evaluate(theta)[1]
    if not np.isfinite(gradient).all():
        raise _not_finite()
    strongest = working_set.pulls(gradient, terms, loss.n_outputs)[terms.lasso > 0].max(initial=0)
    return 1 / float(strongest) if strongest > 0 else math.inf


def _parameters(solution: Solution, loss: exact.Loss) -> Floats:
    theta = np.empty((loss.width, loss.n_outputs))
    theta[: len(loss.center)] = solution.coef.T
    if loss.intercept:
        theta[-1] = solution.intercept + np.einsum("kj,j->k", solution.coef, loss.center)
    return theta


def _solution(fit: Fit, loss: exact.Loss, terms: Terms) -> Solution:
    if fit.status == NOT_FINITE:
        raise _not_finite()
    if fit.status == UNDERFLOW:
        raise ValueError("A column of X holds only values too small to square in float64 (below 1e-140). Rescale it.")
    theta = fit.theta
    if loss.n_outputs > 1:
        # A shift of all classes changes no probability. Without a lasso or a bound, the symmetric solution is best.
        free = np.ones(loss.width, bool) if terms.lasso is None else terms.lasso == 0
        if terms.lower is not None and terms.upper is not None:
            free &= np.isinf(terms.lower) & np.isinf(terms.upper)
        theta = theta - (np.einsum("jk->j", theta) * (free / loss.n_outputs))[:, None]
    coef, intercept = loss.coefficients(theta)
    return Solution(coef, intercept, fit.loss, max(fit.n_steps, 1), FAILURES.get(fit.status), fit.suspect)


def _not_finite() -> NonFiniteError:
    return NonFiniteError("X holds NaN, infinity, or values too large to square in float64 (above 1e150). Rescale it.")
