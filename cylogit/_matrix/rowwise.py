"""Sums over the rows that NumPy computes one block at a time, so that X is never copied whole."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.losses import make_row_loss
from cylogit._matrix.sharded import Sharded, add_parts, cut_like, sum_blocks

Total = TypeVar("Total")

_BLOCK_ENTRIES = 2**17  # a megabyte, which stays in cache between NumPy calls
_THREADED, _WORTH_BLAS = 5e3, 1e9  # multiplications: BLAS wakes its threads above one, and pays above the other
_SPARSE_SHARE = 0.1  # fuller blocks are quicker as dense arrays


def sum_rows(function: Callable[..., Total], problem: Problem, *args: Any, along: Sequence[Matrix] = ()) -> Total:
    """Add up ``function(block, *rows of each of along, *args)`` over blocks of the rows that have positive weight.

    The function returns a number, an array, a list (lists are joined) or a tuple of those, which it does not keep.
    """
    if isinstance(problem.X, Sharded):
        cuts = [cut_like(values, problem.X) for values in along]
        return sum_blocks(_sum_shard, problem, function, args, *cuts, named_after=function)
    n_rows, width = problem.X.shape[0], problem.X.shape[1] * (problem.n_classes - 1) + 1
    step = max(_BLOCK_ENTRIES // width, min(2 * width, 8192))  # enough rows to be worth a width^2 result
    if 0 < n_rows <= step and problem.weight is None:
        return function(problem, *along, *args)
    total: Any = None
    for start in range(0, n_rows, step):
        rows: Any = slice(start, start + step)
        if problem.weight is not None and not problem.weight[rows].all():
            rows = start + np.flatnonzero(problem.weight[rows])
            if not len(rows):
                continue
        X, y, weight, offset, *extras = (
            take_rows(values, rows) for values in (problem.X, problem.y, problem.weight, problem.offset, *along)
        )
        part = function(Problem(X, y, problem.n_classes, weight, offset), *extras, *args)
        total = part if total is None else add_parts(total, part)
    return total


def _sum_shard(shard: Problem, function: Callable[..., Total], args: tuple[Any, ...], *along: Matrix) -> Total:
    return sum_rows(function, shard, *args, along=along)


def take_rows(values: Matrix | None, rows: Any) -> Any:
    """Some rows of a matrix or a vector, by slice or by index. None stays None."""
    if not isinstance(values, Csr):
        return None if values is None else values[rows]
    starts = values.indptr[:-1][rows].astype(np.int64)
    counts = values.indptr[1:][rows] - starts
    indptr = np.concatenate([[0], np.cumsum(counts)])
    entries = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
    return Csr(values.data[entries], values.indices[entries], indptr, (len(counts), values.shape[1]), values.all_ones)


def design(X: Matrix, center: Floats, intercept: bool, columns: Any = slice(None)) -> Any:
    """A block's ``[1, X - center]`` in float64, as a new array, or as a SciPy CSR array if it is mostly zeros."""
    center = center[columns]
    if isinstance(X, Csr):
        from scipy import sparse

        stored = sparse.csr_array((X.data.astype(float), X.indices.copy(), X.indptr.copy()), X.shape)[:, columns]
        if stored.nnz + X.shape[0] * np.count_nonzero(center) < _SPARSE_SHARE * X.shape[0] * len(center):
            ones = sparse.csr_array(np.ones((X.shape[0], 1)))
            shifted = stored - ones @ sparse.csr_array(center[None])
            return sparse.csr_array(sparse.hstack([ones, shifted], format="csr")) if intercept else shifted
        values = stored.toarray()
    else:
        values = X[:, columns]
    Z = np.ones((X.shape[0], len(center) + intercept))
    np.subtract(values, center, out=Z[:, int(intercept) :])
    return Z


def dense(Z: Any) -> Floats:
    """A `design`, or a product of two, as an array."""
    return Z if isinstance(Z, np.ndarray) else Z.toarray()


def _in_kernels(Z: Floats) -> Any:
    """The kernels leave the BLAS threads asleep, which on a busy machine take milliseconds to meet for each block."""
    return make_row_loss(Problem(Z, np.zeros(len(Z))), False, 1, center=False)


def times(Z: Any, vectors: Floats) -> Floats:
    """Z @ vectors, for a `design` and a matrix."""
    if isinstance(Z, np.ndarray) and _THREADED < len(Z) * vectors.size < _WORTH_BLAS:
        return _in_kernels(Z).product(np.ascontiguousarray(vectors, float))
    return Z @ vectors


def transposed_times(Z: Any, values: Floats) -> Floats:
    """Z' @ values, for a `design` and a matrix."""
    if isinstance(Z, np.ndarray) and Z.size and values.size:
        return _in_kernels(Z).correlate(np.ascontiguousarray(values, float))
    return Z.T @ values


def gram(Z: Any, weight: Floats) -> Floats:
    """Z' diag(weight) Z of a `design`, for weights of zero or more."""
    if isinstance(Z, np.ndarray) and Z.size:
        return _in_kernels(Z).gram(weight)
    return dense(Z.T @ (Z * weight[:, None]))


def row_weights(block: Problem) -> Floats:
    """Each row's weight, 1 if none was given."""
    return np.ones(len(block.y)) if block.weight is None else block.weight


def weight_and_count(problem: Problem) -> tuple[float, int]:
    """The sum of the weights, and the number of rows whose weight is positive."""
    X: Any = problem.X
    if isinstance(X, Sharded) and X.summary:
        return float(X.summary.class_totals.sum()), int(X.summary.class_rows.sum())
    if problem.weight is None:
        return len(problem.y), len(problem.y)
    return float(problem.weight.sum()), int(np.count_nonzero(problem.weight))


def total_weight(problem: Problem) -> float:
    """The sum of the rows' weights."""
    return weight_and_count(problem)[0]


def mean_weight(problem: Problem) -> float:
    """The size of one row's part in the loss."""
    weight, n_rows = weight_and_count(problem)
    return weight / n_rows


def class_shares(block: Problem) -> Floats:
    """The observed share of each class in each row: (n, n_classes)."""
    if block.n_classes == 2:
        return np.column_stack([1 - block.y, block.y])
    return (block.y[:, None] == np.arange(block.n_classes)).astype(float)


def log_probabilities(margins: Floats, offset: Floats | None) -> Floats:
    """The log probability of each class, (n, n_classes), from the others' log odds against the first."""
    scores = np.zeros((margins.shape[1] + 1, len(margins)))  # class by class, which NumPy reduces far faster
    scores[1:] = margins.T
    if offset is not None:
        scores[1 if offset.ndim == 1 else 0 :] += offset.T
    scores -= scores.max(axis=0)
    return (scores - np.log(np.exp(scores).sum(axis=0))).T
