"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from typing import NamedTuple

from cylogit._matrix import Floats


class Penalty(NamedTuple):
    """The objective is C * loss + sum_j factor_j * (l1_ratio * |w_j| + (1 - l1_ratio) / 2 * w_j^2), within bounds."""

    C: float = 1.0  # inf for no penalty
    l1_ratio: float = 0.0
    factor: Floats | None = None  # one value a feature, as are the bounds
    lower: Floats | None = None
    upper: Floats | None = None


class Settings(NamedTuple):
    fit_intercept: bool = True
    tol: float = 1e-6  # the relative excess over the least objective
    max_iter: int = 10_000
    n_threads: int = 1
    # Called every few hundredths of a second of a long fit, on the thread that started it. It may raise, to stop.
    heartbeat: Callable[[], object] | None = None


class Solution(NamedTuple):
    coef: Floats  # (n_outputs, p)
    intercept: Floats  # (n_outputs,)
    loss: float = 0.0  # the weighted sum of log losses
    n_iter: int = 0
    failure: str | None = None  # why the fit is not at the optimum, as a clause for a warning
    # Some margins were still running away when the objective had settled, as they do under separation.
    suspect: bool = False


class NonFiniteError(ValueError):
    """The first pass met NaN or infinity in X, or values whose products overflow."""
