"""The directions along which the likelihood never falls, as sums over blocks of rows.

Each row, with each class that it does not belong to, gives one constraint a: along a direction d, its own class gains
a.d on the other. The data are separated when some d has every a.d >= 0 and one a.d > 0.
A direction holds a vector for each class but the first, class by class, and acts on the centred free columns.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import (
    class_shares,
    dense,
    design,
    gram,
    log_probabilities,
    mean_weight,
    row_weights,
    times,
    transposed_times,
)
from cylogit._matrix.scores import scores
from cylogit._solvers.rank import clean_product
from cylogit._solvers.spec import Solution

_LEAST_MULTIPLIER = 1e-8  # of the mean weight; smaller ones drown in the rounding of the sums
_LEAST_GAIN = 1e-9  # of the size of its terms
_CLEAR_MARGIN = 1e-3  # in log odds


class Space(NamedTuple):
    """The free columns, and the fit that points the way."""

    columns: NDArray[np.intp]
    center: Floats  # of every column
    intercept: bool
    n_classes: int
    coef: Floats  # (n_classes - 1, p): the fit's log odds against the first class
    bias: Floats
    mean_weight: float

    @classmethod
    def of(cls, problem: Problem, columns: Any, center: Floats, intercept: bool, fit: Solution) -> "Space":
        coef, bias = fit.coef, fit.intercept
        if problem.n_classes > 2:
            coef, bias = coef[1:] - coef[0], bias[1:] - bias[0]
        return cls(columns, center, intercept, problem.n_classes, coef, bias, mean_weight(problem))

    @property
    def width(self) -> int:
        """The length of one class's vector."""
        return len(self.columns) + self.intercept

    @property
    def size(self) -> int:
        """The length of a direction."""
        return self.width * (self.n_classes - 1)

    @property
    def fitted_direction(self) -> Floats:
        """The fit's own parameters, as a direction."""
        slopes = self.coef[:, self.columns]
        return (np.column_stack([self.bias + self.coef @ self.center, slopes]) if self.intercept else slopes).ravel()

    def spread(self, values: Any) -> Any:
        """One value a parameter from one a free column, with zero for the intercepts."""
        spread = np.zeros((self.n_classes - 1, self.width), values.dtype)
        spread[:, int(self.intercept) :] = values
        return spread.ravel()

    def columns_of(self, parameters: Any) -> NDArray[np.intp]:
        """The distinct columns of X that some parameters belong to, in the order met."""
        places = np.asarray(parameters, dtype=np.intp) % self.width - self.intercept
        return self.columns[list(dict.fromkeys(places[places >= 0]))]

    def between(self, directions: Floats, own: int, other: int) -> Any:
        """One class's part of `directions` less another's."""
        parts = directions.reshape(self.n_classes - 1, self.width, *directions.shape[1:])
        return (parts[own - 1] if own else 0.0) - (parts[other - 1] if other else 0.0)

    def places(self, own: int, other: int) -> list[tuple[slice, int]]:
        """Where a row stands in its constraint, and with which sign."""
        return [(slice((k - 1) * self.width, k * self.width), sign) for k, sign in ((own, 1), (other, -1)) if k]


class Constraints(NamedTuple):
    """The rows of one class, against one other class."""

    Z: Any
    own: int
    other: int
    multiplier: Floats  # weight times the other class's probability: the fit's gradient is -sum(multiplier * a)


def constraints(block: Problem, space: Space) -> Iterator[Constraints]:
    """All of a block's constraints. A row with both successes and failures gives one of each sign."""
    Z = design(block.X, space.center, space.intercept, space.columns)
    probability = np.exp(log_probabilities(scores(block.X, space.coef, space.bias, 1), block.offset))
    counts = class_shares(block) * (row_weights(block) / space.mean_weight)[:, None]
    for own in range(block.n_classes):
        rows = np.flatnonzero(counts[:, own])
        members = Z[rows]
        for other in range(block.n_classes if len(rows) else 0):
            if other != own:
                yield Constraints(members, own, other, counts[rows, own] * probability[rows, other])


def _settled(group: Constraints, space: Space, steps: Sequence[Floats]) -> Floats:
    """The multipliers, with 0 where one is tiny or where one of the Newton `steps` would take half of it away."""
    keep = group.multiplier > _LEAST_MULTIPLIER
    for step in steps:
        keep &= times(group.Z, space.between(step[:, None], group.own, group.other))[:, 0] < 0.5
    return group.multiplier * keep


def settled_count(block: Problem, space: Space, steps: Sequence[Floats]) -> int:
    """How many constraints are settled."""
    return sum(int(np.count_nonzero(_settled(group, space, steps))) for group in constraints(block, space))


def settled_sums(block: Problem, space: Space, steps: Sequence[Floats]) -> tuple[Floats, Floats, int]:
    """Over the settled constraints: sum(multiplier * a a'), sum(multiplier * a) and their number."""
    squares, pull, count = np.zeros((space.size, space.size)), np.zeros(space.size), 0
    for group in constraints(block, space):
        multiplier = _settled(group, space, steps)
        if multiplier.any():
            count += int(np.count_nonzero(multiplier))
            part, places = gram(group.Z, multiplier), space.places(group.own, group.other)
            for place, sign in places:
                pull[place] += sign * transposed_times(group.Z, multiplier[:, None])[:, 0]
                for second_place, second_sign in places:
                    squares[place, second_place] += sign * second_sign * part
    return squares, pull, count


def settled_moments(block: Problem, space: Space, steps: Sequence[Floats], basis: Floats) -> tuple[Floats, Floats]:
    """The moments that `rank.factorise` asks for, of the settled constraints."""
    cross, squares = np.zeros_like(basis), np.zeros((basis.shape[1],) * 2)
    for group in constraints(block, space):
        multiplier = _settled(group, space, steps)
        rows = np.flatnonzero(multiplier)
        Z, multiplier = group.Z[rows], multiplier[rows]
        along = times(Z, space.between(basis, group.own, group.other))
        squares += gram(along, multiplier)
        for place, sign in space.places(group.own, group.other):
            cross[place] += sign * transposed_times(Z, along * multiplier[:, None])
    return cross, squares


def _moving(block: Problem, space: Space, basis: Floats) -> Iterator[tuple[Constraints, Any, Floats]]:
    """Each group, which of its constraints some vector of `basis` moves, and those in the basis's coordinates."""
    for group in constraints(block, space):
        reduced = clean_product(group.Z, space.between(basis, group.own, group.other))
        moves = reduced.any(axis=1)
        yield group, moves, reduced if moves.all() else reduced[moves]


def worst_constraints(block: Problem, space: Space, basis: Floats, point: Floats, count: int) -> list[Any]:
    """Up to `count` distinct constraints that `basis` moves but on which ``basis @ point`` gains nothing.

    Each comes as (its gain, from -1 to 0; a key that its repeats share; the constraint).
    """
    found: list[Any] = []
    probe = np.random.default_rng(0).random(len(point))
    for group, moves, reduced in _moving(block, space, basis):
        gain = _relative_gains(reduced, point)
        failing = np.flatnonzero(gain <= _LEAST_GAIN)
        if not len(failing):
            continue
        keys, first = np.unique((reduced[failing] * probe).sum(axis=1), return_index=True)
        # A shuffle spreads the choice among constraints that fail equally.
        order = np.random.default_rng(0).permutation(len(keys))
        order = order[np.argsort(gain[failing[first[order]]], kind="stable")[:count]]
        chosen = failing[first[order]]
        rows = _written_out(group, space, np.flatnonzero(moves)[chosen])
        found = sorted([*found, *zip(gain[chosen], keys[order], rows, strict=True)], key=lambda item: item[0])[:count]
    return [(gain, key, row.copy()) for gain, key, row in found]


def nearest_constraints(block: Problem, space: Space, direction: Floats, count: int) -> list[tuple[Floats, Floats]]:
    """The gains, from -1 to 1, of the `count` constraints of each group that gain least; and those constraints."""
    found = []
    for group in constraints(block, space):
        gain = _relative_gains(group.Z, space.between(direction, group.own, group.other))
        chosen = np.argsort(gain)[:count]
        found.append((gain[chosen], _written_out(group, space, chosen)))
    return found


def _relative_gains(rows: Any, vector: Floats) -> Floats:
    """rows @ vector, each as a share of the size of its terms."""
    terms = times(abs(rows), abs(vector)[:, None])
    return (times(rows, vector[:, None]) / np.maximum(terms, np.finfo(float).tiny))[:, 0]


def _written_out(group: Constraints, space: Space, chosen: NDArray[np.intp]) -> Floats:
    rows = np.zeros((len(chosen), space.size))
    for place, sign in space.places(group.own, group.other):
        rows[:, place] = sign * dense(group.Z[chosen])
    return rows


def moved_sums(block: Problem, space: Space, basis: Floats) -> tuple[Floats, Floats, int, int]:
    """About the constraints that `basis` moves, as rows b of unit size in its coordinates.

    Returns sum(b b'); the sum of the signs of those that one vector alone moves; their number; and that of the rest.
    """
    rank = basis.shape[1]
    squares, lone_signs, moved, still = np.zeros((rank, rank)), np.zeros(rank), 0, 0
    for _, moves, reduced in _moving(block, space, basis):
        sizes = np.einsum("nr,nr->n", reduced, reduced)
        squares += gram(reduced, 1 / np.maximum(sizes, 1e-300))
        lone_signs += np.sign(reduced[np.count_nonzero(reduced, axis=1) == 1]).sum(axis=0)
        moved, still = moved + len(reduced), still + len(moves) - len(reduced)
    return squares, lone_signs, moved, still


def count_not_won(block: Problem, coef: Floats, bias: Floats) -> int:
    """How many of a block's outcomes these log odds, without the offset, do not favour beyond rounding."""
    margins = np.pad(scores(block.X, coef, bias, 1), ((0, 0), (1, 0)))
    rivals = (margins > margins.max(axis=1, keepdims=True) - _CLEAR_MARGIN).sum(axis=1)
    shares = np.take_along_axis(class_shares(block), margins.argmax(axis=1)[:, None], axis=1)[:, 0]
    return int(np.count_nonzero((rivals > 1) | (shares < 1)))


def sign_counts(block: Problem, space: Space) -> Floats:
    """Each class's share of the positive and of the negative values of each free column: (2, columns, classes)."""
    Z, shares = design(block.X, np.zeros_like(space.center), False, space.columns), class_shares(block)
    return np.array([(Z > 0).T @ shares, (Z < 0).T @ shares])


def constraint_matrices(block: Problem, space: Space) -> list[Any]:
    """The block's constraints, as SciPy sparse arrays."""
    from scipy import sparse

    signs = np.eye(space.n_classes)[:, 1:]
    return [
        sparse.kron(signs[[group.own]] - signs[[group.other]], sparse.csr_array(group.Z), format="csr")
        for group in constraints(block, space)
    ]
