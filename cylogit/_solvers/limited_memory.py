"""Preconditioned L-BFGS, for smooth problems whose Hessian is too large to store or dear to form."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats
from cylogit._solvers import full_hessian
from cylogit._solvers.objective import NOT_FINITE, Fit, Goal, Minimiser, Terms, Trail

LARGEST_HESSIAN = 4000  # parameters: the matrix, its sums and its factor then take about 400 MB
DOUBT = 1e6  # L-BFGS can miss flat directions, so without a duality gap its estimate must be that much below tol
RANK = 32
SKETCH_ROWS = 1500


def solve(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    """Where the Hessian fits in memory, it takes over unless a duality gap closes before its price has been spent."""
    has_fallback = loss.size <= LARGEST_HESSIAN
    minimiser = Minimiser(exact.LowRankQuasiNewton, loss, terms, partial(_preconditioner, loss), DOUBT)
    budget = goal.max_steps
    if has_fallback:
        price = (loss.work_of_hessian(exact.FIRST_DRAWS) + exact.factor_work(loss.size)) / loss.pass_work
        budget = min(budget, int(1.5 * price))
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
        yield fit
        trail.add(strength, fit.theta)


def _preconditioner(loss: exact.RowLoss, ridge: Floats) -> tuple[Any, ...]:
    """Center and scale the columns under the current curvature, and flatten their strongest correlations."""
    p, in_memory = len(loss.center), isinstance(loss, exact.RowLoss)
    is_wide_and_sparse = isinstance(loss, exact.RowLoss) and isinstance(loss.X, Csr) and p >= loss.n_rows
    sums, squares = loss.moments(False), loss.moments(True)
    with np.errstate(all="ignore"):  # the kernel reports what is not finite
        means = sums / sums[-1] if loss.intercept else np.zeros_like(sums)
        means[p:] = 0
        variances = np.maximum(squares - means * sums, 1e-12 * squares) + ridge
        if is_wide_and_sparse and ridge[:p].all():
            # Most directions then have no curvature but the ridge's, and full scaling would spread them apart.
            variances[:p] = np.sqrt(variances[:p] * ridge[:p])
        scales = 1 / np.sqrt(np.where(variances == 0, 1, variances))
    features = np.arange(p)
    if (
        not in_memory
        or is_wide_and_sparse
        or loss.width * RANK**2 > 2 * loss.pass_work
        or not np.isfinite(variances).all()
    ):
        return means, scales, features[:0], np.empty((0, 0)), np.empty(0)
    return means, scales, features, *_leading_directions(loss, means.mean(axis=1), variances.sum(axis=1))


def _leading_directions(loss: exact.RowLoss, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The top eigenvectors of the columns' correlation matrix, by subspace iteration on rows drawn by curvature."""
    p = loss.width - loss.intercept
    curvatures = loss.row_curvatures()
    chances = np.minimum(curvatures * (SKETCH_ROWS / curvatures.sum()), 1)
    generator = np.random.default_rng(0)
    drawn = np.flatnonzero(generator.random(loss.n_rows) < chances)
    sample, weights = loss.subset(drawn, np.ones(len(drawn))), (curvatures[drawn] / chances[drawn])[:, None]
    scales = 1 / np.sqrt(np.where(variances[:p] == 0, 1, variances[:p]))[:, None]

    def spread(scores: Floats) -> Floats:
        sums = sample.correlate(scores * weights)
        return scales * (sums[:p] - np.outer(means[:p], sums[-1]))

    def project(basis: Floats) -> Floats:
        vectors = np.zeros((loss.width, basis.shape[1]))
        vectors[:p] = basis * scales
        return sample.product(vectors) - np.einsum("j,jr->r", means[:p], vectors[:p])

    basis = spread(generator.standard_normal((len(drawn), RANK)) / np.sqrt(weights))
    basis = spread(project(_orthonormal(basis)))
    basis = _orthonormal(basis)
    scores = project(basis) * np.sqrt(weights)
    values, rotation = exact.eigen(exact.multiply(scores.T, scores))
    # Sampling noise alone spreads the eigenvalues that far (Marchenko and Pastur).
    bulk = max(1 - values.sum() / p, 0.05) * (1 + np.sqrt(p * (1 / len(drawn) - 1 / loss.n_rows)))
    strong = values > 2 * bulk
    return exact.multiply(rotation[strong], basis.T), bulk / values[strong] - 1


def _orthonormal(vectors: Floats) -> Floats:
    values, rotation = exact.eigen(exact.multiply(vectors.T, vectors))
    return exact.multiply(vectors, rotation.T / np.sqrt(values))
