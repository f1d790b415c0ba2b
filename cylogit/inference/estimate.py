"""The maximum-likelihood or Firth estimate, with the columns that the data cannot determine set apart."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Csr, Floats, Problem
from cylogit._matrix.rowwise import mean_weight, sum_rows, weight_and_count
from cylogit._solvers import Penalty, Settings, Solution, solve
from cylogit._solvers.cone import Space
from cylogit._solvers.directions import Separation, find_separation, with_signs_settled
from cylogit._solvers.rank import Factors, clean_product, factorise, factorise_some, resolved_root
from cylogit.inference import sums
from cylogit.inference.likelihood import Likelihood, minimise

MOST_COEFFICIENTS = 20_000  # their covariance alone takes 3.2 GB
_MOST_ROOTS, _MOST_DRIFT = 20, 2.0  # the drift is in a row's log curvature
_LEAST_WEIGHT = 1e-100
_NO_PENALTY = Penalty(C=np.inf)
_WORKABLE_SIZES = (1e-140, 1e140)  # of a column, whose variance and its inverse must both be floats


class Estimate(NamedTuple):
    point: sums.Point  # finite: 0 for aliased columns, and far along any separating direction
    loss: float
    root: Floats  # root root' is the inverse information of whatever is determined
    converged: bool = True
    null: Floats | None = None  # the directions that are not determined, if there are any
    aliased: NDArray[np.bool_] | None = None  # of the design's columns
    separation: Separation | None = None
    penalty: float | None = None  # Firth's log det(H) / 2

    @property
    def active(self) -> NDArray[np.bool_]:
        """Which parameters are in the model."""
        shape = self.point.theta.shape
        return np.tile(np.ones(shape[1], dtype=bool) if self.aliased is None else ~self.aliased, shape[0])


def estimate(problem: Problem, settings: Settings, firth: bool) -> Estimate:
    """Fit without a penalty, or with Firth's."""
    solution = solve(problem, _NO_PENALTY, settings)
    likelihood = Likelihood(problem, settings)
    theta = _centred(solution, likelihood)
    is_doubtful = bool(solution.suspect or solution.failure)
    if firth and is_doubtful:  # the fit may be far along a separating direction
        theta = np.zeros_like(theta)
    hessian = likelihood.hessian(theta)
    root, _ = resolved_root(hessian)
    near_singular = root.shape != hessian.shape
    if firth and not near_singular and (fit := _quick_firth(likelihood, theta, root)):
        return fit
    if not (near_singular or firth or is_doubtful):
        loss, gradient = likelihood.evaluate(theta)
        slope = gradient.dot(root)
        if slope.dot(slope) <= 1e-15 * loss:  # the Newton step that is left changes the information by nothing
            return Estimate(likelihood.point(theta - root.dot(slope)), loss, root)
    return _careful_estimate(likelihood, solution, theta, hessian, near_singular, firth)


def _quick_firth(likelihood: Likelihood, theta: Floats, root: Floats) -> Estimate | None:
    """Firth's estimate by the compiled search, which gets a fresh root whenever the information has changed much."""
    for _ in range(_MOST_ROOTS):
        search = likelihood.quick_search(True, theta, root)
        place, is_minimum = search.descend(_MOST_DRIFT) if search else (None, False)
        if place is None:
            break
        theta = theta + root.dot(place)
        root, kept = resolved_root(likelihood.hessian(theta))
        if not kept.all():
            break
        if is_minimum:
            penalty = -np.log(root.diagonal()).sum()
            return Estimate(likelihood.point(theta), likelihood.evaluate(theta)[0], root, penalty=penalty)
    return None


def _centred(solution: Solution, likelihood: Likelihood) -> Floats:
    theta = solution.coef
    if likelihood.intercept:
        theta = np.concatenate(((solution.intercept + theta.dot(likelihood.center))[:, None], theta), axis=1)
    return theta[0] if len(theta) == 1 else (theta[1:] - theta[0]).ravel()


def column_factors(problem: Problem, point: sums.Point) -> Factors:
    """Which columns of the design are combinations of earlier ones."""
    squares, sizes = sum_rows(sums.column_sums, problem, point)
    weight, n_rows = weight_and_count(problem)
    if weight < _LEAST_WEIGHT:
        raise ValueError(f"The weights add up to {weight:.0e}, which is too small to work with. Rescale them.")
    extreme = np.flatnonzero((sizes > 0) & ~((sizes > _WORKABLE_SIZES[0]) & (sizes < _WORKABLE_SIZES[1] * n_rows)))
    if len(extreme):
        raise ValueError(
            f"Column {extreme[0] - point.intercept} of X varies by about {sizes[extreme[0]] / n_rows:.0e}, so the "
            "variance of its coefficient does not fit in a float. Rescale the column."
        )
    # The rounding errors of X go with the size of its values, not with their spread.
    norms = np.sqrt(squares.diagonal())
    raw_norms = norms + np.pad(abs(point.center), (int(point.intercept), 0)) * np.sqrt(weight)
    single = (problem.X.data if isinstance(problem.X, Csr) else problem.X).dtype == np.float32
    noise = 1e-11 * norms + (1e-7 if single else 1e-15) * raw_norms
    return factorise(squares, partial(sum_rows, sums.column_moments, problem, point), noise)


def information_factors(likelihood: Likelihood, theta: Floats, hessian: Floats, active: NDArray[np.bool_]) -> Factors:
    """Factorise the information of the active parameters. The others are zero in the results."""
    moments = partial(sum_rows, sums.information_moments, likelihood.problem, likelihood.point(theta))
    return factorise_some(hessian, moments, active)


def _careful_estimate(
    likelihood: Likelihood, solution: Solution, theta: Floats, hessian: Floats, near_singular: bool, firth: bool
) -> Estimate:
    """Drop aliased columns, test for separation, and finish the fit in coordinates of unit information."""
    problem, point = likelihood.problem, likelihood.point(theta)
    n_vectors, width = point.theta.shape
    aliased = np.zeros(width, dtype=bool)
    null: Any = np.zeros((theta.size, 0))
    if near_singular:
        _, relations, aliased = column_factors(problem, point)
        if aliased.all():
            raise ValueError("Every column of X is zero and there is no intercept, so there is nothing to estimate.")
        theta = (point.theta - point.theta[:, aliased] @ relations.T).ravel()
        null = np.kron(np.eye(n_vectors), relations)
    in_model = np.tile(~aliased, n_vectors)
    active, separation = in_model.copy(), None
    if firth and near_singular:
        theta = np.zeros_like(theta)
        hessian = likelihood.hessian(theta)
    elif not firth:
        columns = np.flatnonzero(~aliased[point.intercept :])
        separation = find_separation(problem, Space.of(problem, columns, point.center, point.intercept, solution))
        separation = separation and with_signs_settled(problem, separation)
    if separation is not None:  # holding one parameter of each separating direction far out leaves a regular fit
        active[np.flatnonzero(in_model)[separation.pivots]] = False
        null = np.hstack([null, np.eye(theta.size)[:, in_model] @ separation.basis])
    root, vanished, _ = information_factors(likelihood, theta, hessian, active)
    best = minimise(likelihood.objective(firth, root), theta, root, mean_weight(problem))
    unit_root, log_size = likelihood.unit_root(best.theta, root)
    null = np.hstack([null, vanished])
    return Estimate(
        likelihood.point(best.theta),
        likelihood.evaluate(best.theta)[0] if firth else best.value,
        unit_root,
        best.converged and not vanished.size and unit_root.shape == root.shape,
        null if null.size else None,
        aliased if aliased.any() else None,
        separation,
        log_size - np.linalg.slogdet(root[root.any(axis=1)])[1] if firth else None,
    )


def limits(fit: Estimate) -> Floats:
    """For each coefficient, 0 if it has a finite estimate; else the infinity that it tends to, or NaN."""
    values = np.where(fit.active, 0.0, np.nan)
    if fit.separation is not None:
        moves = clean_product(fit.point.uncentred(np.eye(len(values)))[:, fit.active], fit.separation.basis)
        votes, voters = np.sign(moves) @ fit.separation.signs, np.count_nonzero(moves, axis=1)
        runaway = fit.active & (voters > 0)
        values[runaway] = np.where(abs(votes) == voters, np.copysign(np.inf, votes), np.nan)[runaway]
    values[(values == 0) & ~fit.root.any(axis=1)] = np.nan
    return values
