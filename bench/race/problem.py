"""One problem's data and settings, its objective, and its form on disk."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import logsumexp

BLOCK_ROWS = 20_000  # the objective casts X to float64 this many rows at a time
CSR_PARTS = ("data", "indices", "indptr")


@dataclass
class Problem:
    """Minimise C * sum(weights * logloss) + the elastic-net penalty, for each C in `Cs`."""

    X: Any  # an array or a SciPy matrix
    y: NDArray[np.int64]  # 0..K-1
    Cs: NDArray[np.float64]  # one value, or a path in rising order
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    weights: NDArray[np.float64] | None = None

    @property
    def C(self) -> float:
        """The one C of a problem that is not a path."""
        return float(self.Cs.item())

    @property
    def is_path(self) -> bool:
        """Whether there are several values of C."""
        return len(self.Cs) > 1

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return int(self.y.max()) + 1

    @property
    def lambdas(self) -> NDArray[np.float64]:
        """The penalties that give the same minimisers beside a mean loss."""
        return 1 / (self.Cs * (len(self.y) if self.weights is None else self.weights.sum()))

    @cached_property
    def density(self) -> float:
        """The share of X that is not zero."""
        nonzeros = self.X.nnz if sparse.issparse(self.X) else np.count_nonzero(self.X)
        return float(nonzeros / (self.X.shape[0] * self.X.shape[1]))

    @property
    def checksum(self) -> float:
        """A number that tells whether stored results were made from this same problem."""
        at_fixed_point = self.objective(
            np.cos(np.arange(len(self.Cs) * self._outputs * self.X.shape[1])),
            np.zeros(len(self.Cs) * self._outputs),
        )
        return float(at_fixed_point.sum())

    @property
    def _outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    def objective(self, coef: ArrayLike, intercept: ArrayLike) -> NDArray[np.float64]:
        """Return the float64 objective at each C, from a model's or a path's coefficients."""
        points, outputs = len(self.Cs), self._outputs
        W = np.asarray(coef, dtype=np.float64).reshape(points * outputs, self.X.shape[1])
        b = np.asarray(intercept, dtype=np.float64).ravel() if self.fit_intercept else 0.0
        X = self.X.tocsr() if sparse.issparse(self.X) else self.X
        loss = np.zeros(points)
        for start in range(0, len(self.y), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            y = self.y[rows]
            z = (X[rows].astype(np.float64, copy=False) @ W.T + b).reshape(len(y), points, outputs)
            if outputs == 1:
                losses = np.logaddexp(0, (1 - 2 * y)[:, None] * z[:, :, 0])
            else:
                losses = logsumexp(z, axis=2) - z[np.arange(len(y)), :, y]
            loss += losses.sum(axis=0) if self.weights is None else self.weights[rows] @ losses
        W = W.reshape(points, -1)
        penalty = self.l1_ratio * abs(W).sum(axis=1) + (1 - self.l1_ratio) / 2 * (W * W).sum(axis=1)
        return np.asarray(self.Cs * loss + penalty)

    def save(self, folder: Path) -> None:
        """Write the problem into `folder` as .npy files, which any NumPy version reads."""
        arrays = {"y": self.y, "Cs": self.Cs, "weights": self.weights}
        if sparse.issparse(self.X):
            arrays |= {part: getattr(self.X, part) for part in CSR_PARTS}
        else:
            arrays["X"] = self.X
        for name, array in arrays.items():
            if array is not None:
                np.save(folder / name, array)
        settings = {
            "shape": self.X.shape,
            "l1_ratio": self.l1_ratio,
            "fit_intercept": self.fit_intercept,
        }
        (folder / "settings.json").write_text(json.dumps(settings))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote, into ordinary memory."""
        fields = json.loads((folder / "settings.json").read_text())
        fields |= {file.stem: np.load(file) for file in folder.glob("*.npy")}
        shape = fields.pop("shape")
        if "X" not in fields:
            fields["X"] = sparse.csr_matrix(tuple(map(fields.pop, CSR_PARTS)), shape=shape)
        return cls(**fields)
