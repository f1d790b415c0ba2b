"""Under complete separation, the directions that win every row form an open wedge. These are questions about it.

Each is answered on the constraints nearest its edges, and more are fetched only if a direction fails on them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import sum_rows
from cylogit._solvers import cone
from cylogit._solvers.programs import gain_on_all

_MOST_ROUNDS = 50
_MOST_PARAMETERS = 32  # a longer list of columns tells the reader little more than the whole
_CLEAR_GAIN = 1e-12  # of the size of its terms


class Wedge:
    def __init__(self, problem: Problem, space: cone.Space, direction: Floats) -> None:
        self.problem, self.space, self.count = problem, space, 100 + 4 * space.size
        _, self.known = self._nearest(direction)
        self.knows_all = len(self.known) < self.count

    def _nearest(self, direction: Floats) -> tuple[Floats, Floats]:
        parts = sum_rows(cone.nearest_constraints, self.problem, self.space, direction, self.count)
        gains, rows = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(gains, kind="stable")[: self.count]
        return gains[order], rows[order]

    def reaches(self, walls: Floats, moving: Any = slice(None)) -> bool | None:
        """Whether it holds a direction that moves only these parameters and gains on each wall that they touch.

        None if rounding errors leave that open.
        """
        walls = walls[walls[:, moving].any(axis=1)]
        direction = np.zeros(self.space.size)
        for _ in range(_MOST_ROUNDS):
            point = gain_on_all(np.vstack([walls, self.known])[:, moving])
            if point is None or self.knows_all:
                return point is not None
            direction[moving] = point
            gains, rows = self._nearest(direction)
            if gains[0] > _CLEAR_GAIN:
                return True
            self.known = np.vstack([self.known, rows])
        return None

    def fewest_columns(self, ranked: NDArray[np.intp], walls: Floats) -> NDArray[np.intp]:
        """Nearly any column can join in. Find the first few that are enough, by bisection."""
        most = min(len(ranked) - 1, _MOST_PARAMETERS // (self.space.n_classes - 1))
        too_few, enough = 0, most + 1
        likeliest = iter((1, most))
        while enough - too_few > 1:
            count = next(likeliest, (too_few + enough) // 2)
            is_left_out = np.ones(len(self.space.center), bool)
            is_left_out[ranked[:count]] = False
            if self.reaches(walls, ~self.space.spread(is_left_out[self.space.columns])):
                enough = count
            else:
                too_few = count
        return ranked[:enough] if enough <= most else ranked
