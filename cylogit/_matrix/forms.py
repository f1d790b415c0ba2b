"""Checked data, as the kernels read it."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


class Csr(NamedTuple):
    """Contiguous CSR arrays whose indices are in range and not repeated within a row. They need not be sorted."""

    data: NDArray[Any]  # float32 or float64
    indices: NDArray[Any]  # int32 or int64
    indptr: NDArray[Any]  # int32 or int64
    shape: tuple[int, int]  # fewer than 2^31 columns
    all_ones: bool = False


# An array is 2-D and aligned, with any strides, of a native float32, float64, integer or boolean type.
Matrix: TypeAlias = NDArray[Any] | Csr


class Problem(NamedTuple):
    """Rows to fit. The vectors are contiguous and finite; X may still hold NaN, which the first pass finds."""

    X: Matrix
    y: Floats  # two classes: each row's share of events, in [0, 1]; more: its class index
    n_classes: int = 2
    weight: Floats | None = None  # sample weight times class weight times trials
    offset: Floats | None = None  # (n,), or (n, n_classes) for more than two classes

    @property
    def n_outputs(self) -> int:
        """The number of coefficient vectors."""
        return 1 if self.n_classes == 2 else self.n_classes
