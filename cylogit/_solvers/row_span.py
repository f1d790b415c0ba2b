"""Ridge on few dense rows and many columns: the optimum lies in the span of the rows, so solve there."""

from collections.abc import Iterator, Sequence

import numpy as np

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers import limited_memory
from cylogit._solvers.objective import CONVERGED, Algorithm, Fit, Goal, Terms


def solve(
    inner: Algorithm,
    loss: exact.RowLoss,
    terms: Terms,
    strengths: Sequence[float],
    start: Floats | None,
    goal: Goal,
) -> Iterator[Fit]:
    """With X diag(1 / ridge) X' = L L', a plain ridge fit on the n columns of L, by `inner`, has the same margins."""
    p, n, done = len(loss.center), loss.n_rows, 0
    ridge = terms.ridge[:p, None]
    cholesky = exact.Cholesky(n)
    root = cholesky.root(_row_products(loss, ridge[:, 0]))
    if root is not None:
        small = loss.on_matrix(root, np.zeros(n))
        unit = Terms(np.append(np.ones(n), [0.0] * loss.intercept), None, None, None)
        for fit in inner(small, unit, strengths, None, goal._replace(tol=min(goal.tol, 1e-13))):
            sums = loss.correlate(cholesky.divide_by_root(fit.theta[:n]))
            coef = (sums[:p] + loss.center[:, None] * sums[-1]) / ridge
            start = np.concatenate([coef, fit.theta[n:] + np.einsum("j,jk->k", loss.center, coef)])
            # Products of rows lose columns that are far smaller than others, so check the answer on X itself.
            value, gradient = loss.evaluate(start)
            pull = strengths[done] * ridge * coef
            gap = 0.5 * np.sum((gradient[:p] + pull) ** 2 / ridge) / strengths[done]
            if fit.status != CONVERGED or not gap <= max(goal.certain_tol, 1e-12) * (value + 0.5 * np.sum(pull * coef)):
                break
            yield fit._replace(theta=start, loss=value)
            done += 1
    if done < len(strengths):
        yield from limited_memory.solve(loss, terms, strengths[done:], start, goal)


def _row_products(loss: exact.RowLoss, ridge: Floats) -> Floats:
    assert isinstance(loss.X, np.ndarray)
    by_column = exact.RowLoss(loss.X.T, np.zeros(len(ridge)), 1, None, None, None, False, False, loss.n_threads)
    by_column.pulse.heartbeat = loss.pulse.heartbeat
    products = by_column.gram(1 / ridge)
    return products if loss.chosen is None else products[np.ix_(loss.chosen, loss.chosen)]
