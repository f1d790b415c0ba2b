"""The arrays that stochastic gradient descent works on. `_kernels/online_weights.pxi` says how they make weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import online
from cylogit._matrix.forms import Floats

Rows = NDArray[np.intp]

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

    A row of `cells` holds a feature's z, then z_lag if averaged, then sigma and sigma_lag if adaptive; but with one
    output, sigma comes beside z. Spare rows and columns fill whole vectors.
    `clock` is ridge, threshold, mass, ridge_sum, threshold_sum.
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
        if self.adaptive and lanes == 1:
            return [cells[:, k, None] for k in (0, 2, 1, 3)]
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
