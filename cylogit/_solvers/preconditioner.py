"""A cheap stand-in for the inverse Hessian, in the form that `exact.LowRankQuasiNewton` applies."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats
from cylogit._matrix.rowwise import times

RANK = 32
SKETCH_ROWS = 1500
MOST_GIANTS = 24  # columns whose variance is GIANT times that of all the others, such as timestamps beside words
GIANT = 1e4


class Correction(NamedTuple):
    """I + basis' diag(gains) basis, on these features."""

    features: NDArray[np.intp]
    basis: Floats
    gains: Floats


NO_CORRECTION = Correction(np.empty(0, np.intp), np.empty((0, 0)), np.empty(0))


class Sketch:
    """Centers and scales the columns under the current curvature, and undoes their strongest correlations."""

    def __init__(self, loss: Any) -> None:
        self.loss = loss
        self.leading: Correction | None = None

    def __call__(self, ridge: Floats) -> tuple[Any, ...]:
        loss, p = self.loss, len(self.loss.center)
        sums, squares = loss.moments(False), loss.moments(True)
        with np.errstate(all="ignore"):  # the kernel reports what is not finite
            means = sums / sums[-1] if loss.intercept else np.zeros_like(sums)
            means[p:] = 0
            variances = np.maximum(squares - means * sums, 1e-12 * squares) + ridge
            variances[variances == 0] = 1
            correction = NO_CORRECTION
            if isinstance(loss, exact.RowLoss) and np.isfinite(variances.sum()):
                correction = self.correct(means, variances[:p], ridge[:p])
            return means, 1 / np.sqrt(variances), *correction

    def correct(self, means: Floats, variances: Floats, ridge: Floats) -> Correction:
        """The correction, for variances that it may adjust in place."""
        loss, totals = self.loss, np.einsum("jk->j", variances)
        giants = _giants(totals)
        block = NO_CORRECTION
        if len(giants) > 1:
            block = _exact_block(loss, giants, totals[giants], ridge[giants].sum(axis=1))
            variances[giants] = np.outer(totals[giants], variances[giants[0]] / totals[giants[0]])
        if isinstance(loss.X, Csr) and len(totals) >= loss.n_rows and ridge.all():
            # Most directions have no curvature but the ridge's, and full scaling would spread them apart.
            kept = variances[giants]
            variances[:] = np.maximum(np.sqrt(variances * ridge), 1e-3 * variances)
            variances[giants] = kept
        elif loss.width * RANK**2 < 2 * loss.pass_work:
            totals[block.features] = np.inf
            leading = self.leading or _leading_directions(loss, means.mean(axis=1), totals)
            # A few factors that stand clear of the rest change little with the curvature, so they serve twice.
            self.leading = leading if not self.leading and len(leading.gains) < RANK / 2 else None
            embedded = np.zeros((len(block.gains), len(totals)))
            embedded[:, block.features] = block.basis
            return Correction(
                leading.features, np.vstack([leading.basis, embedded]), np.append(leading.gains, block.gains)
            )
        return block


def _giants(variances: Floats) -> NDArray[np.intp]:
    large = np.flatnonzero(variances > GIANT * variances.min())
    rest = np.sort(variances[large])[-MOST_GIANTS - 1] if len(large) > MOST_GIANTS else variances.min()
    return large[variances[large] > GIANT * rest]


def _exact_block(loss: exact.RowLoss, features: NDArray[np.intp], variances: Floats, ridge: Floats) -> Correction:
    """The inverse of these columns' correlation matrix. No ridge keeps it from being nearly singular."""
    identity, curvatures = np.eye(len(features)), loss.row_curvatures()
    pickers = np.zeros((loss.width, len(features)))
    pickers[features] = identity / np.sqrt(variances)
    columns = loss.product(pickers)
    if loss.intercept:
        columns -= np.einsum("i,ij->j", curvatures / curvatures.sum(), columns)
    columns *= np.sqrt(curvatures)[:, None]
    cholesky = exact.Cholesky(len(features))
    if cholesky.root(times(columns.T, columns) + np.diag(ridge / variances + 1e-13)) is None:
        return NO_CORRECTION
    basis = np.vstack([identity, cholesky.divide_by_root(identity).T])
    return Correction(features, np.ascontiguousarray(basis), np.repeat([-1.0, 1.0], len(features)))


def _leading_directions(loss: exact.RowLoss, means: Floats, variances: Floats) -> Correction:
    """The top eigenvectors of the columns' correlation matrix, by subspace iteration on rows drawn by curvature."""
    p = len(variances)
    curvatures = loss.row_curvatures()
    chances = np.minimum(curvatures * (SKETCH_ROWS / curvatures.sum()), 1)
    generator = np.random.default_rng(0)
    drawn = np.flatnonzero(generator.random(loss.n_rows) < chances)
    sample, weights = loss.subset(drawn, np.ones(len(drawn))), (curvatures[drawn] / chances[drawn])[:, None]
    scales = 1 / np.sqrt(variances)[:, None]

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
    values, rotation = exact.eigen(times(scores.T, scores))
    # Sampling noise alone spreads the eigenvalues that far (Marchenko and Pastur).
    bulk = max(1 - values.sum() / p, 0.05) * (1 + np.sqrt(p * (1 / len(drawn) - 1 / loss.n_rows)))
    strong = values > 2 * bulk
    return Correction(np.arange(p), times(rotation[strong], basis.T), bulk / values[strong] - 1)


def _orthonormal(vectors: Floats) -> Floats:
    values, rotation = exact.eigen(times(vectors.T, vectors))
    return times(vectors, rotation.T / np.sqrt(values))
