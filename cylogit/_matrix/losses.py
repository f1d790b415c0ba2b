"""The loss of a problem, as the sums over rows that solvers ask for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix.forms import Csr, Floats, Problem
from cylogit._matrix.mapped import is_mapped

SPARSE_ENOUGH = 0.25  # the share of nonzeros below which sparse kernels beat dense ones
LEAST_WORK_TO_COMPRESS = 2e5
SMALL_COPY = 32 << 20  # bytes; a larger sparse form must be under an eighth of X, and X must be in memory
CACHED_VALUES = 40_000


class Tempers(NamedTuple):
    """A few rows that count as logloss(temper * (margins + shift)) / temper."""

    rows: NDArray[np.intp]
    temper: Floats
    shift: Floats  # (rows, n_outputs)

    def within(self, first: int, count: int) -> "Tempers":
        """Those in a run of rows, numbered from its start."""
        own = (first <= self.rows) & (self.rows < first + count)
        return Tempers(self.rows[own] - first, self.temper[own], self.shift[own])


def make_row_loss(
    problem: Problem,
    fit_intercept: bool,
    n_threads: int,
    heartbeat: Callable[[], object] | None = None,
    center: Floats | bool = True,
) -> exact.RowLoss:
    """The loss as a function of theta, of shape (p + fit_intercept, n_outputs), which acts on [X - loss.center, 1].

    Rows of weight zero are left out unread.
    """
    X, y, n_classes, weight, offset = problem
    chosen = None
    if weight is not None and not weight.all():
        chosen = np.flatnonzero(weight)
        y, weight, offset = y[chosen], weight[chosen], None if offset is None else offset[chosen]
    n_outputs = 1 if n_classes == 2 else n_classes
    loss = exact.RowLoss(X, y, n_outputs, weight, offset, chosen, fit_intercept, center, n_threads, heartbeat)
    if isinstance(X, Csr) and center is True and fit_intercept and loss.n_rows:
        return _center_far_columns(loss, X)
    return loss


def with_tempers(loss: exact.RowLoss, tempers: Tempers) -> exact.RowLoss:
    temper, offset = np.ones(loss.n_rows), np.zeros((loss.n_rows, loss.n_outputs))
    if loss.offset is not None:
        offset[:] = loss.offset.reshape(offset.shape)
    temper[tempers.rows] = tempers.temper
    offset[tempers.rows] += tempers.shift
    return loss.tempered(temper, offset[:, 0] if loss.n_outputs == 1 else offset)


def is_mostly_centers(loss: exact.RowLoss) -> bool:
    """Whether X is sparse, or dense with most entries equal to their column's center."""
    return isinstance(loss.X, Csr) or exact.Compressor(loss).density() < SPARSE_ENOUGH


def compressed(loss: exact.RowLoss) -> exact.RowLoss:
    """The same loss on a small sparse form of dense X, if nearly all its entries equal their column's center."""
    if isinstance(loss.X, Csr) or loss.pass_work < LEAST_WORK_TO_COMPRESS or loss.width < 24:
        return loss
    compressor, n_entries = exact.Compressor(loss), loss.n_rows * len(loss.center)
    share = 0 if is_mapped(loss.X) else loss.X.nbytes / 8 - 16 * loss.n_rows  # less its row pointers and curvatures
    room = min(max(SMALL_COPY, share) / 12, 2 * SPARSE_ENOUGH * n_entries)
    density = compressor.density()
    arrays = compressor.arrays(int(room)) if density < min(SPARSE_ENOUGH, room / n_entries) else None
    return loss if arrays is None else loss.on_matrix(Csr(*arrays, (loss.n_rows, len(loss.center))), loss.center)


def in_cache(loss: exact.RowLoss) -> exact.Loss:
    """The same loss on a copy that stays in the cache, if the problem is that small and plain."""
    plain = loss.n_outputs == 1 and loss.offset is None and loss.temper is None and not isinstance(loss.X, Csr)
    return (
        exact.SmallLoss.of(loss) if plain and loss.width <= 32 and loss.n_rows * loss.width <= CACHED_VALUES else loss
    )


def _center_far_columns(loss: exact.RowLoss, X: Csr) -> exact.RowLoss:
    """A timestamp or a constant is all but parallel to the intercept. Centering it takes a copy of the matrix."""
    found = loss.far_columns()
    doubtful = [(column, value) for column, value, varies in found if not varies and abs(value) < exact.FAR]
    far = {column: value for column, value, _ in found}
    if doubtful:  # a common word looks constant in a few rows
        sums = loss.correlate(np.ones((loss.n_rows, 1)))[:, 0]
        for column, value in doubtful:
            if not abs(sums[column] - loss.n_rows * value) < 0.5 * abs(value):
                del far[column]
    if not far:
        return loss
    center = np.zeros(X.shape[1])
    center[list(far)] = list(far.values())
    return loss.on_matrix(shifted(X, center), center, same_rows=True)


def shifted(X: Csr, center: Floats) -> Csr:
    """X - center, for a center that is zero in all but a few columns."""
    if not center.any():
        return X
    from scipy import sparse

    everywhere = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(center[None])
    moved = sparse.csr_array((X.data, X.indices, X.indptr), shape=X.shape) - everywhere
    return Csr(moved.data, moved.indices, moved.indptr, X.shape)
