"""Which columns of a matrix A depend on earlier ones, from sums over its rows alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import algebra
from cylogit._matrix import Floats
from cylogit._matrix.rowwise import times

DOUBTFUL_PIVOT = 1e-8  # a column with less of its sum of squares unexplained is beyond what A'A resolves
_MOST_CANCELLED = 3e4
_LEAST_SQUARES = 1e-280  # below this, the inverse comes near to overflow
_ROUNDING = 1e-9  # a sum this small beside its terms is zero
_LEAF = 128  # larger matrices are split, so that matrix products do the work


class Factors(NamedTuple):
    root: Floats  # (k, rank), with (A root)' (A root) = I, and zero in the rows of the dependent columns
    null: Floats  # (k, k - rank), with A null = 0: each dependent column less its expression in the others
    dependent: NDArray[np.bool_]


def clean_product(left: Floats, right: Floats) -> Floats:
    """left @ right, with exact zeros where the terms cancel."""
    product = times(left, right)
    if np.count_nonzero(right, axis=0).max(initial=0) > 1:
        product *= abs(product) > times(abs(left), _ROUNDING * abs(right))
    return product


def whiten(gram: Floats, floor: Floats | None = None) -> tuple[Floats, NDArray[np.bool_]]:
    """Gram-Schmidt in order, skipping each column whose unexplained sum of squares is at most its `floor`, or 0.

    Returns R of shape (k, rank) with R' gram R = I, and which columns were kept.
    """
    k = len(gram)
    floor = np.zeros(k) if floor is None else floor
    if k <= _LEAF:
        root, rank = algebra.whiten(gram, floor)
        kept = root.diagonal() > 0
        return root if rank == k else root[:, kept], kept
    half = k // 2
    first, first_kept = whiten(gram[:half, :half], floor[:half])
    overlap = times(first.T, gram[:half, half:])
    second, second_kept = whiten(gram[half:, half:] - times(overlap.T, overlap), floor[half:])
    corner = -times(first, times(overlap, second))
    root = np.block([[first, corner], [np.zeros((k - half, first.shape[1])), second]])
    return root, np.concatenate([first_kept, second_kept])


def resolved_root(gram: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """`whiten`, skipping each column whose unexplained part is lost in the rounding errors of the Gram matrix."""
    squares = gram.diagonal()
    floor = DOUBTFUL_PIVOT * squares + _LEAST_SQUARES
    while True:
        root, kept = whiten(gram, floor)
        # The terms that cancel to leave each column's unit residual; as with end time - start time - duration.
        cancelled = np.sqrt(squares).dot(abs(root))
        if max(cancelled.tolist(), default=0) < _MOST_CANCELLED:
            return root, kept
        floor[np.flatnonzero(kept)[~(cancelled < _MOST_CANCELLED)]] = np.inf


def factorise(gram: Floats, moments: Callable[[Floats], tuple[Floats, Floats]], noise: Floats | None = None) -> Factors:
    """Split the columns of A, given gram = A'A, into independent ones and those that earlier ones explain.

    A'A squares the condition number, so columns that look dependent get a second look at the rows:
    ``moments(N)`` returns A'(AN) and (AN)'(AN). `noise` is the norm of each column's rounding errors; it is 1e-11 of
    the column by default, the tolerance of R's glm.
    """
    norms = np.sqrt(gram.diagonal())
    root, kept = resolved_root(gram)
    doubtful = np.flatnonzero(~kept)
    # Each doubtful column, less its regression on the kept columns.
    residuals = -root @ (root.T @ gram[:, doubtful])
    residuals[doubtful, np.arange(len(doubtful))] = 1
    if norms[doubtful].any():
        cross, squares = moments(residuals)
        missed = root.T @ cross
        residuals -= root @ missed
        squares = squares - missed.T @ missed
        rounding = (1e-11 * norms if noise is None else noise) @ abs(residuals)
        extra, revived = whiten(squares, np.maximum(rounding**2, 1e-13 * squares.diagonal()))
        root = np.hstack([root, residuals @ extra])
        residuals = (residuals - residuals @ extra @ (extra.T @ squares))[:, ~revived]
        kept[doubtful[revived]] = True
        terms = abs(residuals) * norms[:, None]
        residuals[kept[:, None] & (terms <= _ROUNDING * terms.max(axis=0))] = 0
    return _blame_last(root, residuals, np.flatnonzero(~kept))


def factorise_some(
    gram: Floats, moments: Callable[[Floats], tuple[Floats, Floats]], chosen: NDArray[np.bool_]
) -> Factors:
    """`factorise` the chosen columns alone. The others are zero, and not dependent, in the results."""

    def padded(values: NDArray[Any]) -> NDArray[Any]:
        full = np.zeros((len(chosen), *values.shape[1:]), values.dtype)
        full[chosen] = values
        return full

    def own_moments(directions: Floats) -> tuple[Floats, Floats]:
        cross, squares = moments(padded(directions))
        return cross[chosen], squares

    return Factors(*map(padded, factorise(gram[np.ix_(chosen, chosen)], own_moments)))


def _blame_last(root: Floats, null: Floats, pivots: NDArray[np.intp]) -> Factors:
    """Make the last column of each relation the dependent one, which it is not if an earlier one was doubtful."""
    for i in range(len(pivots)):
        last = np.flatnonzero(null[:, i])[-1]
        if last != pivots[i]:
            relation = null[:, i] / null[last, i]
            taken = np.outer(relation, null[last])
            null = np.where(abs(null - taken) > _ROUNDING * abs(taken), null - taken, 0)
            root, null[:, i], pivots[i] = root - np.outer(relation, root[last]), relation, last
    dependent = np.zeros(len(null), dtype=bool)
    dependent[pivots] = True
    return Factors(root, null[:, np.argsort(pivots)], dependent)


def factorise_rows(A: Floats) -> Factors:
    """`factorise` for a matrix that is at hand."""

    def moments(directions: Floats) -> tuple[Floats, Floats]:
        along = A @ directions
        return A.T @ along, along.T @ along

    return factorise(A.T @ A, moments)
