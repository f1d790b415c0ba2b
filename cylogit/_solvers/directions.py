"""The exact test for separation: whether the likelihood rises for ever along some unpenalised columns.

By Stiemke's theorem, either a separating direction exists or some positive multipliers make the constraints (see
`cone`) sum to zero. A fit's residuals are nearly such multipliers, so most rows are cleared without a linear program,
and every separating direction is orthogonal to them. What is left is a small cone, which a linear program explores
with only the constraints that it turns out to need.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import sum_rows
from cylogit._solvers import cone
from cylogit._solvers.programs import gain_on_most, unit_rows
from cylogit._solvers.rank import DOUBTFUL_PIVOT, clean_product, factorise_rows, factorise_some, whiten
from cylogit._solvers.wedge import Wedge

_CLEARING_ROUNDS = 12
_SIGNS_SETTLED = 6


class Separation(NamedTuple):
    """The directions in which the estimate is not determined, in the coordinates of `cone`."""

    space: cone.Space
    complete: bool  # every row is predicted perfectly
    basis: Floats  # spans them
    pivots: NDArray[np.intp]  # basis[pivots] is the identity
    signs: Floats  # the way that each vector of the basis has to go, or 0 if that is open
    blamed: NDArray[np.intp]  # the columns of X to name, strongest first


class _Cone(NamedTuple):
    basis: Floats
    pivots: NDArray[np.intp]
    point: Floats  # basis @ point is the best direction so far


def find_separation(
    problem: Problem, space: cone.Space, allowed: Floats | None = None, pressed: NDArray[np.bool_] | None = None
) -> Separation | None:
    """Find every separating direction, or return None if the classes overlap.

    `allowed` is the sign that bounds leave to each free column, and `pressed` marks those at their bound in the fit.
    """
    signs = space.spread(np.zeros(len(space.columns)) if allowed is None else allowed)
    pinned = signs != 0 if pressed is None else space.spread(pressed)
    walls = np.diag(signs)[signs != 0]
    found = _widest_direction(problem, space, _uncleared(problem, space, signs, pinned), walls)
    if found is None:
        return None
    squares, lone_signs, moved, still = sum_rows(cone.moved_sums, problem, space, found.basis)
    if not moved:
        return None
    # Aliased columns add vectors that separate nothing more: keep the simplest.
    strength = abs(found.point) * np.sqrt(squares.diagonal())
    order = np.lexsort((-strength, np.count_nonzero(found.basis, axis=0)))
    order = order[whiten(squares[np.ix_(order, order)], DOUBTFUL_PIVOT**1.5 * squares.diagonal()[order])[1]]
    order = order[np.argsort(-strength[order], kind="stable")]
    blamed = space.columns_of(np.nonzero(found.basis[:, order].T)[1])
    if not still and len(blamed) > 1:
        blamed = Wedge(problem, space, found.basis @ found.point).fewest_columns(blamed, walls)
    return Separation(space, not still, found.basis, found.pivots, np.sign(lone_signs), blamed)


def with_signs_settled(problem: Problem, separation: Separation) -> Separation:
    """Spend a few more programs on the way that the blamed columns' coefficients have to go."""
    space, signs, pivots = separation.space, separation.signs.copy(), separation.pivots
    unsettled = np.flatnonzero(space.spread(np.isin(space.columns, separation.blamed))[pivots] & (signs == 0))
    if not 0 < len(unsettled) <= _SIGNS_SETTLED:
        return separation
    fitted = space.fitted_direction
    wedge = Wedge(problem, space, fitted) if separation.complete else None
    for vector in unsettled:
        likely = np.copysign(1, fitted[pivots[vector]])
        against = -likely * np.eye(1, len(fitted), pivots[vector])
        is_open = wedge.reaches(against) is not False if wedge else can_move(problem, separation, against[0])
        signs[vector] = 0 if is_open else likely
    return separation._replace(signs=signs)


def can_move(problem: Problem, separation: Separation, function: Floats) -> bool:
    """Whether some separating direction raises a linear function of the parameters."""
    start = _Cone(separation.basis, separation.pivots, np.zeros(len(separation.pivots)))
    found = _widest_direction(problem, separation.space, start, function[None])
    return found is not None and bool(clean_product(function[None], found.basis).any())


def _uncleared(problem: Problem, space: cone.Space, signs: Floats, pinned: NDArray[np.bool_]) -> _Cone:
    """The directions that are orthogonal to all the constraints that the fit's multipliers clear.

    With the Newton step s of those constraints, multiplier * (1 - a.s) makes them sum to zero exactly. Constraints for
    which that is not well above zero are set aside, and the rest tried again.
    """
    steps: list[Floats] = []
    basis, pivots = np.eye(len(signs)), np.arange(len(signs))
    for _ in range(_CLEARING_ROUNDS):
        squares, pull, count = sum_rows(cone.settled_sums, problem, space, steps)
        moments = partial(sum_rows, cone.settled_moments, problem, space, steps)
        root, null, dependent = factorise_some(squares, moments, ~pinned)
        steps.append(root @ (root.T @ pull))
        slack = pinned & (signs * (pull - squares @ steps[-1]) >= -1e-6 * np.sqrt(squares.diagonal()))
        pinned = pinned & ~slack
        if not slack.any() and (not count or sum_rows(cone.settled_count, problem, space, steps) == count):
            basis, pivots = null, np.flatnonzero(dependent)
            break
    return _Cone(basis, pivots, space.fitted_direction[pivots])


def _widest_direction(problem: Problem, space: cone.Space, start: _Cone, walls: Floats) -> _Cone | None:
    """Narrow a basis to the span of the separating directions, and find one that gains wherever any of them does."""
    basis, pivots, point = start
    working, seen = walls, set[bytes]()
    while len(pivots):
        count = 30 + 4 * len(pivots)
        worst = sorted(sum_rows(cone.worst_constraints, problem, space, basis, point, count), key=lambda item: item[0])
        distinct = {key: row for _, key, row in worst if row.tobytes() not in seen}
        fresh = list(distinct.values())[:count]
        reduced_walls = walls @ basis
        if not fresh and (seen or (reduced_walls @ point > 0)[reduced_walls.any(axis=1)].all()):
            return _Cone(basis, pivots, point)
        seen.update([b"", *(row.tobytes() for row in fresh)])
        working = np.vstack([working, *fresh])
        while len(pivots):
            reduced = clean_product(working, basis)
            moves = np.count_nonzero(reduced, axis=1) > 0
            working, reduced = working[moves], unit_rows(reduced[moves])
            point, stuck = gain_on_most(reduced) if moves.any() else (np.zeros(len(pivots)), moves[:0])
            if not stuck.any():
                break
            factors = factorise_rows(reduced[stuck])
            basis, pivots = clean_product(basis, factors.null), pivots[factors.dependent]
            working = working[~stuck]
    return None
