"""Cells that lie far beyond the rest of their columns, as codes for missing values do."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.mapped import PIECE, is_mapped, on_disk
from cylogit._matrix.rowwise import dense, design, sum_rows, take_rows
from cylogit._matrix.sharded import Sharded, map_blocks
from cylogit._matrix.sharded_loss import ShardedLoss, make_loss, summarised

LEAST_CODE = 1e6
MOST_PARAMETERS = 1000  # of the coded columns
N_SAMPLED = 64  # rows
BINS: Floats = np.ldexp(1.0, np.arange(-60, 512, 2))  # the upper edges of magnitudes
# These count bins: the gap below a code; the same for the code that calls for shrinking; what is left of that; and
# how much smaller other codes may be, to shrink with it.
LEAST_GAP, HARMFUL_GAP, SHRUNK_GAP, SAME_SIZE = 3, 9, 8, 6


class Codes(NamedTuple):
    columns: NDArray[np.intp]
    ordinary: Floats  # the magnitude above which a cell of each column holds a code
    largest: float
    shrinkage: float

    def limits(self, n_columns: int) -> Floats:
        """`ordinary` for all columns."""
        limits = np.full(n_columns, np.inf)
        limits[self.columns] = self.ordinary
        return limits

    def far_cells(self, X: Matrix) -> Floats:
        """The coded columns of a block, with their other cells zero."""
        values = _columns(X, self.columns)
        return values * (abs(values) > self.ordinary)


def find_codes(problem: Problem, n_threads: int) -> Codes | None:
    """The largest harmful codes, and others of about their size. Most data takes one pass to clear."""
    loss = make_loss(problem, False, n_threads)
    is_large, is_uneven = loss.add_up(_screen) if isinstance(loss, ShardedLoss) else _screen(loss)
    columns = np.flatnonzero(is_large if is_large.sum() * loss.n_outputs <= MOST_PARAMETERS else is_uneven)
    if not is_uneven.any() or len(columns) * loss.n_outputs > MOST_PARAMETERS:
        return None
    found = []
    for column, counts in zip(columns, sum_rows(_count_magnitudes, problem, columns), strict=True):
        used = np.flatnonzero(counts)
        gaps = np.diff(used) * (BINS[used[1:]] > LEAST_CODE)
        if gaps.max(initial=0) > LEAST_GAP:
            found.append((column, used[gaps.argmax()], used[-1], gaps.max()))
    harmful = [top for _, _, top, gap in found if gap > HARMFUL_GAP]
    if not harmful:
        return None
    columns, ordinary, tops, _ = np.array([each for each in found if abs(each[2] - max(harmful)) <= SAME_SIZE]).T
    return Codes(columns, BINS[ordinary], BINS[tops.max()], 4.0 ** (SHRUNK_GAP - (tops - ordinary).max()))


def _screen(loss: exact.RowLoss) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The columns with large values, and those of them where a sample of rows falls short of the whole, as it does of
    rare codes, or holds very different values, or only one."""
    squares = loss.diagonal() / loss.class_totals.sum()
    is_large = squares * loss.n_rows > LEAST_CODE**2
    is_uneven = is_large.copy()
    if is_large.any():
        rows = np.arange(0, loss.n_rows, 1 + loss.n_rows // N_SAMPLED)
        sample = abs(_columns(take_rows(loss.X, rows if loss.chosen is None else loss.chosen[rows]), is_large))
        top, least = sample.max(axis=0), sample.min(axis=0, where=sample > 0, initial=np.inf)
        is_uneven[is_large] = (top < np.sqrt(squares[is_large]) / 3) | (least * 4.0**HARMFUL_GAP < top) | (least == top)
    return is_large, is_uneven


def _columns(X: Matrix, columns: NDArray[Any]) -> Floats:
    return dense(design(X, np.zeros(X.shape[1]), False, columns))


def _count_magnitudes(block: Problem, columns: NDArray[np.intp]) -> NDArray[np.intp]:
    values = abs(_columns(block.X, columns))
    places = BINS[:-1].searchsorted(values) + len(BINS) * np.arange(len(columns))
    return np.bincount(places[values > 0], minlength=len(columns) * len(BINS)).reshape(len(columns), -1)


def with_shrunk_codes(problem: Problem, codes: Codes) -> Problem:
    """The same rows on a copy of X whose codes are multiplied by their shrinkage."""
    X: Any = problem.X
    limits = codes.limits(X.shape[1])
    if not isinstance(X, Sharded):
        return problem._replace(X=_shrunk(X, limits, codes.shrinkage))
    blocks: Any = replace(map_blocks(_shrunk, X, limits, codes.shrinkage), n_columns=X.n_columns)
    return summarised(problem._replace(X=blocks))


def _shrunk(X: Matrix, limits: Floats, shrinkage: float) -> Matrix:
    if isinstance(X, Csr):
        return X._replace(data=_shrunk(X.data, limits[X.indices], shrinkage))  # type: ignore[arg-type]
    if is_mapped(X) and X.ndim == 2:
        step = 1 + PIECE // X.shape[1]
        pieces = (_shrunk(X[first : first + step].copy(), limits, shrinkage) for first in range(0, len(X), step))
        return on_disk(pieces, float, X.shape)  # type: ignore[arg-type]
    values = X.astype(float)
    return np.multiply(values, shrinkage, out=values, where=(values > limits) | (values < -limits))
