"""Directions z with Az > 0, for a matrix A that is at hand."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats

_IN_THE_HULL = 1e-13  # a distance that is rounding error


def _column_scales(A: Floats) -> Floats:
    """The geometric mean of each column's nonzero sizes."""
    return np.exp(np.log(abs(A) + (A == 0)).sum(axis=0) / np.maximum(np.count_nonzero(A, axis=0), 1))


def unit_rows(A: Floats) -> Floats:
    return A / abs(A / _column_scales(A)).max(axis=1, keepdims=True)


def gain_on_most(A: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """A z with Az >= 0 that is positive on as many rows as can be, and the rows on which it cannot.

    Maximises sum(t) subject to Az >= t and 0 <= t <= 1. Since z can be scaled up, each t ends at 0 or 1.
    """
    from scipy import optimize, sparse

    n_rows, width = A.shape
    scales = _column_scales(A)
    program = {
        "c": np.repeat([0.0, -1.0], [width, n_rows]),
        "A_ub": sparse.hstack([sparse.csr_array(-A / scales), sparse.identity(n_rows)]),
        "b_ub": np.zeros(n_rows),
    }
    for method, reach in (("highs-ds", np.inf), ("highs-ipm", np.inf), ("highs-ds", 1e6)):  # on numerical trouble
        answer = optimize.linprog(**program, bounds=[(-reach, reach)] * width + [(0, 1)] * n_rows, method=method)
        if answer.success:
            return answer.x[:width] / scales, answer.x[width:] < 0.5
    raise ArithmeticError(f"The test for separation failed: {answer.message}")


def gain_on_all(A: Floats) -> Floats | None:
    """A z with Az > 0, if there is one.

    By Gordan's theorem, the point of the rows' convex hull that is nearest the origin is such a z, unless it is the
    origin. That is far quicker than a linear program, but resolves only half as many digits.
    """
    from scipy import optimize

    if not A.any(axis=1).all():
        return None
    scales = _column_scales(A)
    rows = unit_rows(A / scales)
    hull = np.vstack([rows.T, np.ones(len(A))])
    with suppress(RuntimeError, np.linalg.LinAlgError):  # it can fail to converge
        nearest = np.einsum("i,ij->j", optimize.nnls(hull, np.eye(1, len(hull), len(scales))[0])[0], rows)
        if abs(nearest).max() < _IN_THE_HULL:
            return None
        if np.einsum("ij,j->i", rows, nearest).min() > _IN_THE_HULL * abs(nearest).max():
            return nearest / scales
    point, stuck = gain_on_most(rows)
    return None if stuck.any() else point / scales
