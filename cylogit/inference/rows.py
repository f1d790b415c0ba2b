"""The rows that a result keeps for later questions."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input import Schema, read_offset
from cylogit._matrix import Csr, Floats, Problem, Sharded
from cylogit._solvers import Settings
from cylogit.inference.estimate import Estimate
from cylogit.inference.formula import Formula
from cylogit.inference.likelihood import Likelihood

_COPIED_BYTES = 2**22  # a larger X is kept by reference, and checked before each later use


class Rows(NamedTuple):
    problem: Problem
    settings: Settings
    classes: NDArray[Any]
    schema: Schema
    trials: Floats | None
    formula: Formula | None
    offset_column: str | None  # set when the offset was given as the name of a column
    offset_given: bool  # whether an offset came from outside the formula
    witness: tuple[float, Floats] | None  # the loss and gradient at the estimate, if X is the caller's memory

    def checked(self, fit: Estimate) -> Problem:
        """The problem, once X is known to be within reach, and to be what was fitted."""
        if isinstance(self.problem.y, Sharded) and _is_out_of_reach(self.problem.y):
            raise RuntimeError(
                "This call needs the training rows, which stayed on the Dask cluster of the fit. Make it while that "
                "client is open and active, or fit again."
            )
        if self.witness is None:
            return self.problem
        loss, gradient = Likelihood(self.problem, self.settings).evaluate(fit.point.theta.ravel())
        drift = np.linalg.norm((gradient - self.witness[1]) @ fit.root)
        if abs(loss - self.witness[0]) <= 1e-11 * loss and drift <= 1e-9 * loss**0.5:
            return self.problem
        raise RuntimeError(
            "X has been edited since the fit, and this result keeps it without a copy because it is large. "
            "Fit again, or pass X.copy() to logit."
        )

    def checked_likelihood(self, fit: Estimate) -> Likelihood:
        """The likelihood of the `checked` problem."""
        return Likelihood(self.checked(fit), self.settings)


def _is_out_of_reach(blocks: Sharded) -> bool:
    """Whether a cluster was given these blocks to keep, and the active scheduler is not its client."""
    from dask.base import get_scheduler

    held, distributed = blocks.graph[blocks.keys[0]], sys.modules.get("distributed")
    if distributed is None or not isinstance(held, distributed.Future):
        return False
    return held.key not in getattr(getattr(get_scheduler(), "__self__", None), "futures", ())


def add_offsets(given: Any, own: Floats | None, n_rows: int, n_classes: int) -> Floats | None:
    """The sum of the offset argument and a formula's offset terms."""
    first, second = read_offset(given, n_rows, n_classes), read_offset(own, n_rows, n_classes)
    return second if first is None else first if second is None else first + second


def detach(problem: Problem, settings: Settings, fit: Estimate, owned: bool) -> tuple[Problem, Any]:
    """A problem that the caller's later edits cannot reach, or else a witness that will show them."""
    X, y, n_classes, weight, offset = problem
    if isinstance(X, Sharded):
        return problem, None
    witness = None
    if not owned and (X.data if isinstance(X, Csr) else X).nbytes > _COPIED_BYTES:
        witness = Likelihood(problem, settings).evaluate(fit.point.theta.ravel())
    elif not owned:
        X = Csr(X.data.copy(), X.indices.copy(), X.indptr.copy(), *X[3:]) if isinstance(X, Csr) else X.copy("K")
    weight, offset = (None if vector is None else vector.copy() for vector in (weight, offset))
    return Problem(X, y, n_classes, weight, offset), witness
