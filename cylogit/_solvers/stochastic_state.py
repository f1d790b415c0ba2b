"""The arrays that stochastic gradient descent works on. `_kernels/online_weights.pxi` says how they make weights."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import online
from cylogit._matrix.forms import Csr, Floats, Matrix
from cylogit._matrix.rowwise import take_rows

Rows = NDArray[np.intp]

CENTER_SAMPLE = 64  # rows whose medians become the centres
LEAST_RIDGE = 1e-200  # keeps an unseen, unpenalised feature's weight from being 0 / 0
_WIDEST_VECTOR = 8


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _aligned_zeros(shape: tuple[int, int], order: Any) -> Floats:
    """Zeros that start on a cache line."""
    memory = np.zeros(shape[0] * shape[1] + _WIDEST_VECTOR)
    skipped = -memory.__array_interface__["data"][0] // 8 % _WIDEST_VECTOR
    return memory[skipped : skipped + shape[0] * shape[1]].reshape(shape, order=order)


def saved_array(values: Any, shape: tuple[int, ...]) -> Floats:
    """A copy of an array from a saved model, checked before any kernel reads it."""
    array = np.array(values, np.float64, order="C")
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"the learning state needs finite values of shape {shape}")
    return array


class Bank:
    """The weights of some features, one for each output.

    A row of `cells` holds a feature's z, then z_lag if averaged, then sigma and sigma_lag if adaptive. Spare rows and
    columns fill whole vectors. `clock` is ridge, threshold, mass, ridge_sum, threshold_sum.
    """

    def __init__(self, n_features: int, n_outputs: int, adaptive: bool, averaged: bool, by_field: bool = False) -> None:
        self.n_features, self.n_outputs, self.adaptive, self.averaged = n_features, n_outputs, adaptive, averaged
        vector = 1 if n_outputs == 1 else online.VECTOR
        self.n_lanes = _round_up(n_outputs, vector)
        n_fields = _round_up(self.n_lanes * (1 + averaged) + 2 * adaptive, vector)
        self.cells = _aligned_zeros((_round_up(n_features + 1, _WIDEST_VECTOR), n_fields), "F" if by_field else "C")
        self.clock = np.array([LEAST_RIDGE if adaptive else 1.0, 0, 0, 0, 0])

    def arrange(self, by_field: bool) -> None:
        """Put each field's values side by side, as dense rows need; or else each feature's."""
        if not (self.cells.flags.f_contiguous if by_field else self.cells.flags.c_contiguous):
            cells = _aligned_zeros(self.cells.shape, "F" if by_field else "C")
            cells[:] = self.cells
            self.cells = cells

    def _fields(self) -> list[Floats]:
        """Views of z, z_lag, sigma and sigma_lag, as far as they exist."""
        cells, lanes = self.cells[: self.n_features], self.n_lanes
        per_weight = [cells[:, start : start + self.n_outputs] for start in (0, lanes)[: 1 + self.averaged]]
        return per_weight + [cells[:, 2 * lanes + k, None] for k in range(2 * self.adaptive)]

    def read(self, features: Rows | None = None, averaged: bool = True) -> Floats:
        """The weights, one row a feature; their averages, if there are any and `averaged` allows."""
        return online.read(self, features, averaged)

    def assign(self, weights: Floats, averages: Floats) -> None:
        """The inverse of `read`. The step sizes stay as they are."""
        ridge, threshold, mass, ridge_sum, threshold_sum = self.clock
        z, *others = self._fields()
        sigma, sigma_lag = others[1:] if self.adaptive else (0.0, 0.0)
        z[:] = weights * (sigma + ridge) + np.sign(weights) * threshold
        if self.averaged:
            total = np.maximum(mass * sigma - sigma_lag, 0) + ridge_sum
            others[0][:] = mass * z - (averages * total + np.sign(averages) * threshold_sum)

    def forget_average(self) -> None:
        self.clock[2:] = 0
        for lag in self._fields()[1::2]:
            lag[:] = 0

    def has_underflowed(self) -> bool:
        """Whether some feature has learnt from values too small to square."""
        z, _, sigma, _ = self._fields()
        return bool(((sigma < 1e20 * LEAST_RIDGE) & (z != 0)).any())

    def to_plain(self) -> dict[str, Any]:
        return {"clock": self.clock.copy(), "fields": [field.copy() for field in self._fields()]}

    def restore(self, plain: dict[str, Any]) -> None:
        self.clock = saved_array(plain["clock"], self.clock.shape)
        for field, values in zip(self._fields(), plain["fields"], strict=True):
            field[:] = saved_array(values, field.shape)


class Centers(NamedTuple):
    """What is subtracted from each column, so that one far from zero does not act as a second intercept.

    The centres are first the nonzeros of the first row, then those columns' medians over the first rows. A column that
    is mostly zero therefore stays sparse, and the centres depend only on the order of the rows, not on their batches.
    """

    values: Floats
    columns: Rows  # where the values are not 0
    places: NDArray[np.int32]  # 1 + each column's place in `columns`, or 0
    sample: Floats | None  # of those columns in the rows so far; None once the centres are final

    @classmethod
    def at(cls, n_features: int, columns: Any, values: Any, sample: Floats | None = None) -> Self:
        columns = np.asarray(columns, np.intp)
        centers = cls(np.zeros(n_features), columns, np.zeros(n_features, np.int32), sample)
        centers.values[columns], centers.places[columns] = values, np.arange(1, len(columns) + 1)
        return centers

    @classmethod
    def of_row(cls, X: Matrix, row: int) -> Self:
        if isinstance(X, Csr):
            stored = slice(X.indptr[row], X.indptr[row + 1])
            order = X.indices[stored].argsort()
            columns, values = X.indices[stored][order], X.data[stored][order]
        else:
            columns, values = np.arange(X.shape[1]), X[row]
        (kept,) = values.nonzero()
        return cls.at(X.shape[1], columns[kept], values[kept], np.empty((0, len(kept))))

    def sampled(self, X: Matrix, rows: Rows) -> Self:
        """The same centres, with these rows added to the sample."""
        block = take_rows(X, rows)
        if isinstance(block, Csr):
            values = np.zeros((len(rows), 1 + len(self.columns)))
            values[np.arange(len(rows)).repeat(np.diff(block.indptr)), self.places[block.indices]] = block.data
            values = values[:, 1:]
        else:
            values = block[:, self.columns]
        return self._replace(sample=np.concatenate([self.sample, values]))

    def medians(self) -> Self:
        """The final centres."""
        assert self.sample is not None
        medians = np.sort(self.sample, axis=0)[len(self.sample) // 2]
        (kept,) = medians.nonzero()
        return self.at(len(self.values), self.columns[kept], medians[kept])

    def to_plain(self) -> dict[str, Any]:
        return {"columns": self.columns, "values": self.values[self.columns], "sample": self.sample}

    @classmethod
    def from_plain(cls, n_features: int, plain: dict[str, Any]) -> Self:
        columns, sample = np.array(plain["columns"], np.intp), plain["sample"]
        if columns.ndim != 1 or (np.diff(columns, prepend=-1, append=n_features) <= 0).any():
            raise ValueError("the centred columns are not in order and in range")
        if sample is not None:
            sample = saved_array(sample, (min(len(sample), CENTER_SAMPLE - 1), len(columns)))
        return cls.at(n_features, columns, saved_array(plain["values"], columns.shape), sample)
