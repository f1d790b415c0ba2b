"""The longest rows of X, with each column in units of its own spread."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix.forms import Floats
from cylogit._matrix.sharded import Each
from cylogit._matrix.sharded_loss import AnyLoss, ShardedLoss
from cylogit._matrix.summaries import weighted_medians

N_GROUPS = 16  # of rows, for the columns' units


def longest_rows(loss: AnyLoss, faint: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """That many rows, in rising order, and how many times longer than the median row each is. It takes two passes.

    Squares below `faint` are lost beside the penalty, so no unit is smaller.
    """
    if isinstance(loss, ShardedLoss):
        firsts = Each(loss.firsts)
        units = _units(loss.add_up(_all_groups, firsts, loss.n_rows).values(), faint)
        parts = loss.add_up(_longest, firsts, units, count)
    else:
        loss = loss.subset(np.arange(loss.n_rows), np.ones(loss.n_rows))  # the original may be in the middle of a pass
        loss.pulse.heartbeat = None
        parts = _longest(loss, 0, _units((squares for _, squares in _groups(loss, 0, loss.n_rows)), faint), count)
    rows, squares, medians, sizes = map(np.hstack, zip(*parts, strict=True))
    kept = _largest(squares, count)
    with np.errstate(all="ignore"):
        return rows[kept], np.sqrt(squares[kept] / weighted_medians(medians[:, None], sizes))


def _groups(part: exact.RowLoss, first: int, n_rows: int) -> Iterator[tuple[int, Floats]]:
    """For each group with rows in this part of the whole, its number and the columns' sums of squares there."""
    edges = (np.arange(N_GROUPS + 1) * n_rows // N_GROUPS - first).clip(0, part.n_rows)
    for group, (start, end) in enumerate(pairwise(edges)):
        if start < end:
            ones = np.ones((end - start, 1))
            yield group, part.subset(np.arange(start, end), ones[:, 0]).correlate(ones, True)


def _all_groups(part: exact.RowLoss, first: int, n_rows: int) -> dict[int, Floats]:
    return dict(_groups(part, first, n_rows))


def _units(groups: Iterable[Floats], faint: Floats) -> Floats:
    """A column's unit comes from the group of rows in which it is smallest but present, which holds no outlier."""
    units = np.zeros_like(faint)
    with np.errstate(all="ignore"):
        for squares in groups:
            np.maximum(units, 1 / (squares + faint), out=units, where=squares > 1e-300)
    return units


def _longest(
    part: exact.RowLoss, first: int, units: Floats, count: int
) -> list[tuple[NDArray[np.intp], Floats, float, int]]:
    squares = part.product(units, True)[:, 0]
    rows = _largest(squares, count)
    return [(first + rows, squares[rows], float(np.median(squares)), part.n_rows)]


def _largest(values: Floats, count: int) -> NDArray[np.intp]:
    """NaN counts as the largest value."""
    return np.sort(values.argpartition(max(len(values) - count, 0))[-count:])
