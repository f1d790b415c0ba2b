"""The exact fit: choose an algorithm from the problem's shape, and put its answers in the user's coordinates."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats, Problem, compressed, make_loss
from cylogit._solvers import dual, full_hessian, limited_memory, row_span, working_set
from cylogit._solvers.objective import NOT_FINITE, OUT_OF_STEPS, SAFETY, STALLED, UNDERFLOW, Fit, Goal, Terms
from cylogit._solvers.spec import NonFiniteError, Penalty, Settings, Solution

# Work is in rough CPU cycles.
SMALL_WORK = 1.5e5  # a step this cheap costs microseconds, so converge fully
MEDIUM_WORK = 2e7  # up to this much a pass, unpenalised fits converge fully, to agree with R in every coefficient
FULL_TOL = 1e-17
FEW_ROWS = 800  # the products of that many rows cost about as much as L-BFGS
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
    sparse_form = compressed(loss)
    if terms.lasso is None or _suits_hessian(sparse_form):  # a working set is quickest on dense columns
        loss = sparse_form
    strengths = [1 / float(C) for C in Cs]
    all_penalised = min(strengths) > 0 and (penalty.factor is None or bool(penalty.factor.all()))
    tol = SAFETY * min(settings.tol, 1e-6)
    if loss.hessian_work + exact.factor_work(loss.size) < SMALL_WORK or (
        max(strengths) == 0 and loss.pass_work < MEDIUM_WORK
    ):
        tol = FULL_TOL
    goal = Goal(tol, settings.max_iter, 0.0 if all_penalised else 1e-12 * loss.class_totals.min())
    for fit in _minimise(loss, terms, strengths, start and _parameters(start, loss), goal):
        yield _solution(fit, loss, terms)


def _minimise(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    """Run the algorithm that suits the problem's shape."""
    p, n = len(loss.center), loss.n_rows
    algorithm: Callable[..., Iterator[Fit]] = limited_memory.solve
    if _suits_hessian(loss):
        algorithm = full_hessian.solve
    elif terms.lasso is not None:
        algorithm = working_set.solve
    elif goal.floor == 0 and isinstance(loss.X, Csr):
        if p >= n and terms.ridge[:p].min() == terms.ridge.max():
            algorithm = dual.solve
    elif goal.floor == 0 and 2 * n <= p and loss.X.shape[0] <= FEW_ROWS:
        algorithm = partial(row_span.solve, _minimise)
    return algorithm(loss, terms, strengths, start, goal)


def _suits_hessian(loss: exact.Loss) -> bool:
    work = loss.work_of_hessian(exact.FIRST_DRAWS) + exact.factor_work(loss.size)
    return work < max(FAIR_PRICE * loss.pass_work, 1e6) and loss.size <= limited_memory.LARGEST_HESSIAN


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
    strongest = working_set.Pulls(terms, loss.n_outputs)(gradient)[0, terms.lasso > 0].max(initial=0)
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
    if loss.n_outputs > 1:
        intercept -= intercept.mean()
    return Solution(coef, intercept, fit.loss, max(fit.n_steps, 1), FAILURES.get(fit.status), fit.suspect)


def _not_finite() -> NonFiniteError:
    return NonFiniteError("X holds NaN, infinity, or values too large to square in float64 (above 1e150). Rescale it.")
