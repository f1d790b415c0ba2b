"""What automatic steps subtract from each column, so that one far from zero does not act as a second intercept."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix.forms import Csr, Floats, Matrix
from cylogit._matrix.rowwise import take_rows
from cylogit._solvers.stochastic_state import Rows, saved_array

CENTER_SAMPLE = 64  # rows whose medians become the centres
CANDIDATE_ROWS = 4  # a column that is zero in all of so many first rows is not centred
NEAR_ZERO = 10  # times the distance from their median that three quarters of a column's values lie within


class Centers:
    """The centres are the first row, and later the columns' medians over the first rows. A column that is mostly zero
    therefore stays sparse, and the centres depend only on the order of the rows, not on their batches.

    A learner replaces its centres and never changes them, so a checkpoint need not copy them.
    """

    def __init__(self, n_features: int, columns: Any = (), values: Any = (), sample: Floats | None = None) -> None:
        self.n_features = n_features
        self.columns = np.asarray(columns, np.intp)  # in order
        self.values = np.array(values, np.float64)  # one for each of those
        self.sample = sample  # of those columns in the rows so far; None once the centres are final

    @cached_property
    def row(self) -> Floats:
        """Every column's centre, as dense rows need."""
        row = np.zeros(self.n_features)
        row[self.columns] = self.values
        return row

    @cached_property
    def places(self) -> NDArray[np.int32]:
        """1 + each column's place in `columns`, or 0, as sparse rows need."""
        places = np.zeros(self.n_features, np.int32)
        places[self.columns] = np.arange(1, len(self.columns) + 1)
        return places

    def sampled(self, X: Matrix, rows: Rows) -> Self:
        """The centres after these rows are added to the sample."""
        assert self.sample is not None
        block, n_earlier = take_rows(X, rows), len(self.sample)
        if n_earlier < CANDIDATE_ROWS:
            columns = np.sort(np.concatenate([self.columns, _columns_in_use(block, CANDIDATE_ROWS - n_earlier)]))
            centers = type(self)(self.n_features, columns[np.diff(columns, prepend=-1) > 0])
        else:
            centers = copy.copy(self)  # with what it has cached
        sample = np.zeros((n_earlier + len(rows), 1 + len(centers.columns)))  # the first column takes all others
        sample[:n_earlier, 1 + centers.columns.searchsorted(self.columns)] = self.sample
        if isinstance(block, Csr):
            in_rows = np.arange(n_earlier, len(sample)).repeat(np.diff(block.indptr))
            sample[in_rows, centers.places[block.indices]] = block.data
        else:
            sample[n_earlier:, 1:] = block[:, centers.columns]
        centers.values, centers.sample = sample[0, 1:], sample[:, 1:]
        return centers

    def final(self) -> Self:
        """The medians. There are none if sparse rows have only a few, all near zero: those would cost a search of every
        row and gain nothing, since the other columns together lean on the intercept more."""
        assert self.sample is not None
        medians = np.sort(self.sample, axis=0)[len(self.sample) // 2]
        (kept,) = medians.nonzero()
        if CANDIDATE_ROWS * len(kept) < len(medians):
            spreads = np.sort(np.abs(self.sample[:, kept] - medians[kept]), axis=0)[len(self.sample) * 3 // 4]
            if (np.abs(medians[kept]) < NEAR_ZERO * spreads).all():
                kept = kept[:0]
        return type(self)(self.n_features, self.columns[kept], medians[kept])

    def to_plain(self) -> dict[str, Any]:
        return {"columns": self.columns, "values": self.values, "sample": self.sample}

    @classmethod
    def from_plain(cls, n_features: int, plain: dict[str, Any]) -> Self:
        columns, sample = np.array(plain["columns"], np.intp), plain["sample"]
        if columns.ndim != 1 or (np.diff(columns, prepend=-1, append=n_features) <= 0).any():
            raise ValueError("the centred columns are not in order and in range")
        if sample is not None:
            sample = saved_array(sample, (min(len(sample), CENTER_SAMPLE - 1), len(columns)))
        return cls(n_features, columns, saved_array(plain["values"], columns.shape), sample)


def _columns_in_use(block: Matrix, n_rows: int) -> NDArray[Any]:
    """Where the first rows are not zero; some may come more than once."""
    if not isinstance(block, Csr):
        return np.flatnonzero(block[:n_rows].any(axis=0))
    end = block.indptr[min(n_rows, block.shape[0])]
    return block.indices[:end][block.data[:end] != 0]
