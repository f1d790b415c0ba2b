"""The exact fit: choose an algorithm from the problem's shape, and put its answers in the user's coordinates."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats, Problem, ShardedLoss, compressed, make_loss
from cylogit._matrix.weights import with_plain_weights
from cylogit._solvers import (
    crowded,
    dual,
    far_rows,
    full_hessian,
    limited_memory,
    row_span,
    sharded_working_set,
    shrinking,
    working_set,
)
from cylogit._solvers.objective import (
    NOT_FINITE,
    OUT_OF_STEPS,
    SAFETY,
    STALLED,
    UNDERFLOW,
    Algorithm,
    Fit,
    Goal,
    Terms,
    parameters_of,
)
from cylogit._solvers.spec import NonFiniteError, Penalty, Settings, Solution

# Work is in rough CPU cycles.
SMALL_WORK = 1.5e5  # a step this cheap costs microseconds, so converge fully
SMALL_PASS = 1.5e4  # so does one that reuses its Hessian
MEDIUM_WORK = 2e7  # up to this much a pass, unpenalised fits converge fully, to agree with R in every coefficient
FULL_TOL = 1e-17
FEW_ROWS = 800  # the products of that many rows cost about as much as L-BFGS
FAIR_PRICE = 30  # of a Hessian, in passes: above it, methods that need none are tried first
SAMPLE_ROWS = 1200  # for each parameter: from such a start, no margin moves far enough to need a third round
SAMPLE_BYTES = 32 << 20

FAILURES = {
    OUT_OF_STEPS: "it reached max_iter",
    STALLED: "rounding errors stopped its progress, as they can when values differ by many orders of magnitude",
}


def solve(problem: Problem, penalty: Penalty, settings: Settings, start: Solution | None = None) -> Solution:
    """Minimise the objective."""
    if math.inf == penalty.C:
        penalty = penalty._replace(l1_ratio=0.0)
    return next(solve_path(problem, penalty, (penalty.C,), settings, start))


def solve_path(
    problem: Problem,
    penalty: Penalty,
    Cs: Sequence[float] | Floats,
    settings: Settings,
    start: Solution | None = None,
    heeds_codes: bool = True,
) -> Iterator[Solution]:
    """Minimise the objective at each C in turn, each from the solutions before it.

    Without `heeds_codes` it never turns to `shrinking`, which calls it so.
    """
    problem, unit = with_plain_weights(problem)
    if unit != 1:  # only C times the weight counts
        Cs = [max(float(C) * unit, 1e-300) for C in Cs]
        for scaled in solve_path(problem, penalty, Cs, settings, start):
            yield scaled._replace(loss=scaled.loss * unit)
        return
    loss = make_loss(problem, settings.fit_intercept, settings.n_threads, settings.heartbeat)
    terms = Terms.of(penalty, loss.width, loss.intercept)
    if isinstance(loss, ShardedLoss):
        start = start or _start_on_a_sample(loss, penalty._replace(C=Cs[0]), settings)
        row_work = loss.summary.pass_work
    else:
        sparse_form = compressed(loss)
        if terms.lasso is None or _suits_hessian(sparse_form):  # a working set is quickest on dense columns
            loss = sparse_form
        row_work = loss.pass_work
    strengths = [1 / float(C) for C in Cs]
    all_penalised = min(strengths) > 0 and (penalty.factor is None or bool(penalty.factor.all()))
    tol = SAFETY * min(settings.tol, 1e-6)
    is_small = loss.hessian_work + exact.factor_work(loss.size) < SMALL_WORK or loss.pass_work < SMALL_PASS
    if is_small or (max(strengths) == 0 and row_work < MEDIUM_WORK):
        tol = 30 * FULL_TOL if all_penalised else FULL_TOL
    goal = Goal(tol, settings.max_iter, 0.0 if all_penalised else 1e-12 * loss.class_totals.min())
    theta = start and parameters_of(loss, start.coef, start.intercept)
    search, done, doubted = shrinking.Search(problem, settings.n_threads, heeds_codes), 0, None
    try:
        for fit in far_rows.solve(_minimise, loss, terms, strengths, theta, goal, search.stop_if_found):
            solution = _solution(fit, loss, terms)
            if (vetted := search.vetted(fit, solution)) is None:
                doubted = solution
                break
            yield vetted
            done += 1
    except shrinking.CodesFound:
        pass
    if done < len(Cs) and search.codes:
        yield from shrinking.solve(solve_path, problem, search.codes, penalty, Cs[done:], settings, doubted)


def _start_on_a_sample(loss: ShardedLoss, penalty: Penalty, settings: Settings) -> Solution | None:
    """One round, in which a worker fits a sample of all blocks, saves the several that Newton's first steps take."""
    n_rows = min(SAMPLE_ROWS * loss.size, loss.n_rows * min(1 / 4, SAMPLE_BYTES / (loss.summary.n_bytes + 1)))
    if n_rows < full_hessian.LEAST_ROWS_PER_PARAMETER * loss.size:
        return None
    return loss.on_sample(n_rows, _solve_sample, penalty, Settings(settings.fit_intercept, max_iter=100))


def _solve_sample(sample: Problem, penalty: Penalty, settings: Settings) -> Solution | None:
    try:
        solution = solve(sample, penalty, settings)
    except ValueError:  # the fit of all rows says what is wrong, if anything is
        return None
    return None if solution.suspect or solution.failure else solution


def _minimise(loss: Any, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal) -> Iterator[Fit]:
    """Run the algorithm that suits the problem's shape."""
    p, n = len(loss.center), loss.n_rows
    algorithm: Algorithm = limited_memory.solve
    is_sharded_lasso = isinstance(loss, ShardedLoss) and terms.lasso is not None
    if _suits_hessian(loss) and not (is_sharded_lasso and p > n):
        algorithm = full_hessian.solve
    elif is_sharded_lasso:
        algorithm = sharded_working_set.solve
    elif terms.lasso is not None:
        algorithm = crowded.solve if goal.floor == 0 and p <= n and loss.temper is None else working_set.solve
    elif isinstance(loss, ShardedLoss):  # the methods below need the rows at hand
        pass
    elif goal.floor == 0 and isinstance(loss.X, Csr):
        if p >= n and terms.ridge[:p].min() == terms.ridge.max() and loss.temper is None:
            algorithm = dual.solve
    elif goal.floor == 0 and 2 * n <= p and loss.X.shape[0] <= FEW_ROWS:
        algorithm = partial(row_span.solve, _minimise)
    return algorithm(loss, terms, strengths, start, goal)


def _suits_hessian(loss: exact.Loss) -> bool:
    work = full_hessian.work_of_refresh(loss)
    return work < max(FAIR_PRICE * loss.pass_work, 1e6) and loss.size <= limited_memory.LARGEST_HESSIAN


def null_C(problem: Problem, penalty: Penalty, settings: Settings) -> float:
    """The largest C at which a pure lasso holds all penalised coefficients as near zero as they may be; or infinity."""
    loss = make_loss(problem, settings.fit_intercept, settings.n_threads, settings.heartbeat)
    terms = Terms.of(penalty._replace(l1_ratio=1.0), loss.width, loss.intercept)
    assert terms.lasso is not None
    theta, _ = loss.null_model()
    nearest = terms.clip(np.zeros((loss.width, 1)))[: len(loss.center), 0]
    if problem.offset is not None or penalty.factor is not None or nearest.any():
        held = _held_at(nearest, penalty._replace(C=1e-200, l1_ratio=1.0))
        null = solve(problem, held, settings._replace(tol=1e-14))
        theta = parameters_of(loss, null.coef, null.intercept)
    gradient = loss.evaluate(theta)[1]
    if not np.isfinite(gradient).all():
        raise _not_finite()
    strongest = working_set.Pulls(terms, loss.n_outputs)(gradient)[0, terms.lasso > 0].max(initial=0)
    return 1 / float(strongest) if strongest > 0 else math.inf


def _held_at(nearest: Floats, penalty: Penalty) -> Penalty:
    """Fix the penalised coefficients that a bound keeps off zero, since a huge penalty on them would drown the loss."""
    if not nearest.any():
        return penalty
    factor = np.ones(len(nearest)) if penalty.factor is None else penalty.factor
    is_held = (nearest != 0) & (factor > 0)
    lower = np.where(is_held, nearest, -np.inf if penalty.lower is None else penalty.lower)
    upper = np.where(is_held, nearest, np.inf if penalty.upper is None else penalty.upper)
    return penalty._replace(factor=factor * ~is_held, lower=lower, upper=upper)


def _solution(fit: Fit, loss: exact.Loss, terms: Terms) -> Solution:
    if fit.status == NOT_FINITE:
        raise _not_finite()
    if fit.status == UNDERFLOW:
        raise ValueError(
            "A column of X holds only values too small to square in float64 (below 1e-140), or the weights are that "
            "small. Rescale them."
        )
    theta = fit.theta
    if loss.n_outputs > 1:
        # A shift of all classes changes no probability. Without a lasso, the best is as symmetric as the bounds allow.
        shift = np.einsum("jk->j", theta) / loss.n_outputs
        if terms.lower is not None and terms.upper is not None:
            shift = shift.clip(theta.max(axis=1) - terms.upper, theta.min(axis=1) - terms.lower)
        theta = terms.clip(theta - (shift if terms.lasso is None else shift * (terms.lasso == 0))[:, None])
    coef, intercept = loss.coefficients(theta)
    if loss.n_outputs > 1:
        intercept -= intercept.mean()
    failure = FAILURES.get(fit.status)
    return Solution(coef, intercept, fit.loss, max(fit.n_steps, 1), failure, fit.suspect or failure is not None)


def _not_finite() -> NonFiniteError:
    return NonFiniteError("X holds NaN, infinity, or values too large to square in float64 (above 1e150). Rescale it.")
