"""The values of C along a path: the user's own, or a grid that spans the data's range of useful penalties."""

from collections.abc import Sequence
from functools import cache
from math import ceil, inf, log, log10, sqrt
from numbers import Integral
from typing import Any

import numpy as np

from cylogit._input.arrays import read_numbers
from cylogit._input.parameters import integer
from cylogit._matrix import Floats, Problem, column_moments, make_loss
from cylogit._solvers import NonFiniteError, Penalty, Settings, null_C

LEAST_SPAN = 100  # the last C over the first
LEAST_REACH = 10  # C h at the last C, for a faint column that matters: ridge keeps over 90% of its coefficient


def read_Cs(Cs: Any) -> Floats | int | None:
    """The given values, as a new array; or how many to make, where None leaves that open too."""
    if Cs is None:
        return None
    if isinstance(Cs, Integral):
        return integer("Cs", Cs, 1)
    values = read_numbers(Cs, "Cs").astype(float)
    if values.ndim != 1 or not values.size or not (values > 0).all():
        raise ValueError(f"Cs must be a count, or a list of positive numbers; got {Cs!r}.")
    return values


def make_grid(
    count: int | None, problem: Problem, penalty: Penalty, l1_ratios: Sequence[float], settings: Settings
) -> Floats:
    """Ascending geometric steps, from where each penalty leaves almost nothing to where it takes almost nothing.

    With h the loss's curvature along a column, ridge keeps the share C h / (1 + C h) of its coefficient, and the lasso
    admits even a column of noise, whose gradient is about sqrt(h), at C = 1 / sqrt(h).
    """
    loss = make_loss(problem, settings.fit_intercept, settings.n_threads)
    curvature, total = _null_curvature(loss), loss.class_totals.sum()
    n_rows = max(total, loss.n_rows)  # as if heavy rows were repeated
    factor = np.ones(len(curvature)) if penalty.factor is None else penalty.factor
    shrunk = (curvature > 0) & (factor > 0)
    if shrunk.any():
        curvature, factor = curvature[shrunk], factor[shrunk]
    else:  # C changes nothing
        curvature = factor = np.ones(1)

    @cache
    def gains() -> Floats:
        """The deviance that each column would remove alone, by a score test; 0 where noise could do as much."""
        gradient = np.abs(loss.evaluate(loss.null_model()[0])[1][: len(shrunk)][shrunk])
        squares = (gradient.max(axis=1) / np.sqrt(curvature) * sqrt(n_rows / total)) ** 2
        return np.where(squares > 2 * log(gradient.size) + 16, squares, 0)

    # With more columns than rows the classes separate, and a weak penalty only buys slow fits of noise.
    reach, share = (1e4, 0.05) if n_rows > len(curvature) else (1e2, 0.5)

    def last_C(sizes: Floats, power: float) -> float:
        """Reach all but the faintest share of the columns, which are mostly rare levels, unless those matter.

        Reaching them sets every other coefficient free, which costs about 1 in held-out deviance for each.
        """
        usual, own = reach**power / _lower_quantile(sizes, share), LEAST_REACH**power / sizes
        cost = len(sizes) * problem.n_outputs
        matter = cost < n_rows and own.max() > usual and gains()[own > usual].sum() > cost
        return float(own[gains() > 0].max()) if matter else usual

    ridge_first, ridge_last = 0.01 / np.hypot.reduce(curvature / factor), last_C(curvature / factor, 1)
    lasso_last = sqrt(n_rows / total) * last_C(np.sqrt(curvature) / factor, 0.5)
    lasso_first = null_C(problem, penalty._replace(l1_ratio=1.0), settings) if any(l1_ratios) else inf
    first = min(
        ratio * lasso_first * (1 - 1e-12) if ratio and lasso_first < inf else ridge_first for ratio in l1_ratios
    )
    last = max(LEAST_SPAN * first, *(ratio * lasso_last + (1 - ratio) * ridge_last for ratio in l1_ratios))
    if not 0 < first < last < inf:
        raise ValueError("The columns of X are too large or too small to make a grid of C from. Rescale them.")
    if count is None:
        count = min(max(16, ceil(2 * (log10(last) - log10(first)))), 100)
    return np.geomspace(first, last, count)


def _lower_quantile(values: Floats, share: float) -> float:
    rank = int(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def _null_curvature(loss: Any) -> Floats:
    """Each column's weighted sum of squares, about its mean if there is an intercept, times the mean p (1 - p)."""
    total = loss.class_totals.sum()
    sums, squares = column_moments(loss)
    if not np.isfinite(squares).all():
        raise NonFiniteError
    if loss.intercept:
        spread = squares - sums * (sums / total)
        squares = np.where(spread > 1e-12 * squares + (1e-14 * loss.center) ** 2 * total, spread, 0)  # else rounding
    shares = loss.class_totals / total
    return squares * (shares * (1 - shares)).mean()
