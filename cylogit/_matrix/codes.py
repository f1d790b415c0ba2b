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
from cylogit._matrix.sharded_loss import add_up, make_loss
from cylogit._matrix.summaries import summarised

LEAST_CODE = 1e6
LEAST_LESSER_CODE, LEAST_ORDINARY_SHARE = 900, 0.01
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
    most_cells: int  # in one column

    def limits(self, n_columns: int) -> Floats:
        """`ordinary` for all columns."""
        limits = np.full(n_columns, np.inf)
        limits[self.columns] = self.ordinary
        return limits

    def shrunk(self, X: Matrix) -> Matrix:
        """A copy of X, or of a block, whose codes are multiplied by their shrinkage."""
        return _shrunk(X, self.limits(X.shape[1]), self.shrinkage)

    def far_cells(self, X: Matrix) -> Floats:
        """The coded columns of a block, with their other cells zero."""
        values = _columns(X, self.columns)
        return values * (abs(values) > self.ordinary)


def find_codes(problem: Problem, n_threads: int, most_columns: int) -> Codes | None:
    """The largest harmful codes, and others of about their size. Most data takes one pass to clear."""
    loss = make_loss(problem, False, n_threads)
    is_large, is_uneven = add_up(loss, _screen)
    if not is_uneven.any():
        return None
    columns = np.flatnonzero(is_large if is_large.sum() <= most_columns else is_uneven)[:most_columns]
    counts = sum_rows(_count_magnitudes, problem, columns)
    ordinary, tops = np.array([_ordinary_and_top(each) for each in counts]).T
    is_harmful = tops - ordinary > HARMFUL_GAP
    if not is_harmful.any():
        return None
    n_cells = (counts * (np.arange(len(BINS)) > ordinary[:, None])).sum(axis=1)
    # A column of nothing but zeros and the code has no gap. It shows by having the code as often as another column.
    is_bare = (counts.astype(bool).sum(axis=1) == 1) & np.isin(counts.sum(axis=1), n_cells[is_harmful])
    ordinary[is_bare] = ordinary[is_harmful].min()
    kept = (tops > ordinary) & (abs(tops - tops[is_harmful].max()) <= SAME_SIZE)
    shrinkage = 4.0 ** (SHRUNK_GAP - (tops - ordinary)[kept].max())
    return Codes(columns[kept], BINS[ordinary[kept]], BINS[tops[kept].max()], shrinkage, n_cells[kept].max())


def _ordinary_and_top(counts: NDArray[np.intp]) -> tuple[int, int]:
    """The bins of a column's largest ordinary value and of its largest value. Codes lie above the lowest gap that has
    more than a few strays below it."""
    used = np.flatnonzero(counts) if counts.any() else np.zeros(1, np.intp)
    below_gaps = used[:-1][(np.diff(used) > LEAST_GAP) & (BINS[used[1:]] > LEAST_LESSER_CODE)]
    if not len(below_gaps) or BINS[used[-1]] < LEAST_CODE:
        return used[-1], used[-1]
    is_past_strays = counts.cumsum()[below_gaps] >= LEAST_ORDINARY_SHARE * counts.sum()
    return below_gaps[is_past_strays.argmax() if is_past_strays.any() else -1], used[-1]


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
    """The same rows with smaller codes."""
    X: Any = problem.X
    if not isinstance(X, Sharded):
        return problem._replace(X=codes.shrunk(X))
    blocks: Any = replace(map_blocks(Codes.shrunk, codes, X), n_columns=X.n_columns)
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
