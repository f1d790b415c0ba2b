"""The exact test for separation: whether the likelihood rises for ever along some unpenalised columns.

By Stiemke's theorem, either a separating direction exists or some positive multipliers make the constraints (see
`cone`) sum to zero. A fit's residuals are nearly such multipliers, so most rows are cleared without a linear program,
and every separating direction is orthogonal to them. What is left is a small cone, which a linear program explores
with only the constraints that it turns out to need.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats, Problem, Sharded, make_loss
from cylogit._matrix.rowwise import row_weights, sum_rows
from cylogit._solvers import cone
from cylogit._solvers.rank import DOUBTFUL_PIVOT, clean_product, factorise, factorise_rows, whiten
from cylogit._solvers.spec import Penalty, Settings, Solution
from cylogit._warnings import SeparationWarning, warn

_CLEARING_ROUNDS = 12
_FEW_PARAMETERS = 200  # up to here, linear programs are quick enough to look for the fewest columns to blame
_MANY_PARAMETERS = 4000  # beyond this, square matrices cost too much
_PROGRAM_SECONDS = 20
_SIGNS_SETTLED = 6
_NAMES_SHOWN = 10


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


def warn_if_separated(
    problem: Problem, penalty: Penalty, settings: Settings, solution: Solution, names: Sequence[Any]
) -> bool:
    """Give a SeparationWarning, and return True, if the fit has no finite optimum."""
    if not (solution.suspect or solution.failure):
        return False
    columns, allowed = _free_columns(problem, penalty)
    if not len(columns):  # an intercept alone cannot separate classes that all occur
        return False
    center = make_loss(problem, settings.fit_intercept, settings.n_threads).center
    space = make_space(problem, columns, center, settings.fit_intercept, solution)
    size = space.width * (problem.n_classes - 1)
    blamed, complete = _evident_columns(problem, space, allowed) if size > _FEW_PARAMETERS else (columns[:0], False)
    if not len(blamed) and size > _MANY_PARAMETERS:
        blamed = _solve_whole_program(problem, space, allowed)
    elif not len(blamed):
        # A bound that the fit presses against is, most likely, what holds its column back.
        limit = np.where(allowed > 0, *(_side(bound, columns, 0.0) for bound in (penalty.lower, penalty.upper)))
        found = find_separation(problem, space, allowed, (allowed != 0) & (solution.coef[0, columns] == limit))
        if found is not None:
            blamed, complete = found.blamed, found.complete
    if len(blamed):
        advice = "Penalise them with a finite C and a positive penalty_factor, or use cylogit.logit(..., firth=True)."
        warn(SeparationWarning(f"{describe([names[j] for j in blamed], complete)} {advice}"))
    return bool(len(blamed))


def listing(names: Iterable[object]) -> str:
    """The first few names, quoted, for a message."""
    quoted = [repr(str(name)) for name in names]
    more = len(quoted) - _NAMES_SHOWN
    return ", ".join(quoted[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def describe(names: Sequence[object], complete: bool) -> str:
    """A sentence that says which columns separate the classes."""
    rows, lost = ("every row", "there is") if complete else ("some rows", "their coefficients have")
    if len(names) == 1 and not complete:
        lost = "its coefficient has"
    subject = f"column {listing(names)} predicts" if len(names) == 1 else f"columns {listing(names)} predict"
    kind = "Complete" if complete else "Quasi-complete"
    return f"{kind} separation: {subject} the outcome of {rows} perfectly, so {lost} no finite estimate."


def _side(bound: Floats | None, columns: Any, default: float) -> Any:
    return default if bound is None else bound[columns]


def _free_columns(problem: Problem, penalty: Penalty) -> tuple[NDArray[np.intp], Floats]:
    """The columns whose coefficients can grow for ever, and which way: 1, -1, or 0 for both."""
    free = np.full(problem.X.shape[1], np.inf == penalty.C)
    if penalty.factor is not None:
        free |= penalty.factor == 0
    floor = np.isfinite(_side(penalty.lower, ..., -np.inf)) & free
    ceiling = np.isfinite(_side(penalty.upper, ..., np.inf)) & free
    columns = np.flatnonzero(free & ~(floor & ceiling))
    # A softmax sees only differences between classes, which a bound on one side does not limit.
    return columns, (floor[columns] * 1.0 - ceiling[columns]) * (problem.n_classes == 2)


def weight_totals(block: Problem) -> Floats:
    """The sum of a block's weights, and its number of rows."""
    return np.array([row_weights(block).sum(), len(block.y)])


def make_space(problem: Problem, columns: Any, center: Floats, intercept: bool, fit: Solution) -> cone.Space:
    """Describe a fit and its free columns."""
    coef, bias = fit.coef, fit.intercept
    if problem.n_classes > 2:
        coef, bias = coef[1:] - coef[0], bias[1:] - bias[0]
    weight, n_rows = sum_rows(weight_totals, problem)
    return cone.Space(columns, center, intercept, problem.n_classes, coef, bias, weight / n_rows)


def _fitted_direction(space: cone.Space) -> Floats:
    slopes = space.coef[:, space.columns]
    return (np.column_stack([space.bias + space.coef @ space.center, slopes]) if space.intercept else slopes).ravel()


def _with_intercept(values: Any, space: cone.Space) -> Any:
    """One value a parameter from one a free column, with zero for the intercepts."""
    return np.tile(np.pad(values, (int(space.intercept), 0)), space.n_classes - 1)


def _columns_of(parameters: Any, space: cone.Space) -> NDArray[np.intp]:
    """The distinct columns of X that some parameters belong to, in the order met."""
    places = np.asarray(parameters, dtype=np.intp) % space.width - space.intercept
    return space.columns[list(dict.fromkeys(places[places >= 0]))]


def find_separation(
    problem: Problem, space: cone.Space, allowed: Floats | None = None, pressed: NDArray[np.bool_] | None = None
) -> Separation | None:
    """Find every separating direction, or return None if the classes overlap.

    `allowed` is the sign that bounds leave to each free column, and `pressed` marks those at their bound in the fit.
    """
    signs = _with_intercept(np.zeros(len(space.columns)) if allowed is None else allowed, space)
    pinned = signs != 0 if pressed is None else _with_intercept(pressed, space)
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
    blamed = _columns_of(np.nonzero(found.basis[:, order].T)[1], space)
    if not still:
        blamed = _fewest_columns(problem, space, blamed, found.basis @ found.point, walls)
    return Separation(space, not still, found.basis, found.pivots, np.sign(lone_signs), blamed)


def with_signs_settled(problem: Problem, separation: Separation) -> Separation:
    """Spend a few more programs on the way that the blamed columns' coefficients have to go."""
    space, signs, pivots = separation.space, separation.signs.copy(), separation.pivots
    unsettled = np.flatnonzero(_with_intercept(np.isin(space.columns, separation.blamed), space)[pivots] & (signs == 0))
    for vector in unsettled if len(unsettled) <= _SIGNS_SETTLED else ():
        function = np.eye(1, len(separation.basis), pivots[vector])[0]
        likely = np.copysign(1, function @ _fitted_direction(space))
        signs[vector] = 0 if can_move(problem, separation, -likely * function) else likely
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
    size, steps = len(signs), list[Floats]()
    basis, pivots = np.eye(size), np.arange(size)
    for _ in range(_CLEARING_ROUNDS):
        squares, pull, count = sum_rows(cone.settled_sums, problem, space, steps)
        loose = np.flatnonzero(~pinned)

        def padded(vectors: Floats, loose: Any = loose) -> Floats:
            full = np.zeros((size, vectors.shape[1]))
            full[loose] = vectors
            return full

        def moments(directions: Floats, loose: Any = loose) -> tuple[Floats, Floats]:
            cross, own = sum_rows(cone.settled_moments, problem, space, steps, padded(directions, loose))
            return cross[loose], own

        factors = factorise(squares[np.ix_(loose, loose)], moments)
        root = padded(factors.root)
        steps.append(root @ (root.T @ pull))
        slack = pinned & (signs * (pull - squares @ steps[-1]) >= -1e-6 * np.sqrt(squares.diagonal()))
        pinned = pinned & ~slack
        if not slack.any() and (not count or sum_rows(cone.settled_count, problem, space, steps) == count):
            basis, pivots = padded(factors.null), loose[factors.dependent]
            break
    return _Cone(basis, pivots, _fitted_direction(space)[pivots])


def _widest_direction(
    problem: Problem, space: cone.Space, start: _Cone, walls: Floats, everywhere: bool = False
) -> _Cone | None:
    """Narrow a basis to the span of the separating directions, and find one that gains wherever any of them does.

    With `everywhere`, give up as soon as some constraint cannot gain.
    """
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
            working, reduced = working[moves], _unit_rows(reduced[moves])
            point, stuck = _gain_on_most(reduced) if moves.any() else (np.zeros(len(pivots)), moves[:0])
            if not stuck.any():
                break
            if everywhere:
                return None
            factors = factorise_rows(reduced[stuck])
            basis, pivots = clean_product(basis, factors.null), pivots[factors.dependent]
            working = working[~stuck]
    return None


def _column_scales(A: Floats) -> Floats:
    """The geometric mean of each column's nonzero sizes."""
    return np.exp(np.log(abs(A) + (A == 0)).sum(axis=0) / np.maximum(np.count_nonzero(A, axis=0), 1))


def _unit_rows(A: Floats) -> Floats:
    return A / abs(A / _column_scales(A)).max(axis=1, keepdims=True)


def _gain_on_most(A: Floats) -> tuple[Floats, NDArray[np.bool_]]:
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


def _fewest_columns(
    problem: Problem, space: cone.Space, ranked: NDArray[np.intp], direction: Floats, walls: Floats
) -> NDArray[np.intp]:
    """Under complete separation nearly any column can join in. Find a few of the strongest that are enough."""
    counts = [count for count in (1, 2, 3, 4, 6, 8, 12, 16, 24) if count < min(len(ranked), 33 / (space.n_classes - 1))]
    if not counts:
        return ranked
    # A few constraints refute most candidates without another pass over the rows.
    spread = sum_rows(cone.worst_constraints, problem, space, direction[:, None], np.zeros(1), 150)
    sample = np.array([row for _, _, row in spread[:: 1 + len(spread) // 300]])
    for count in counts:
        pivots = np.flatnonzero(~_with_intercept(~np.isin(space.columns, ranked[:count]), space))
        if not sample[:, pivots].any(axis=1).all() or _gain_on_most(_unit_rows(sample[:, pivots]))[1].any():
            continue
        basis = (np.arange(len(direction))[:, None] == pivots) * 1.0
        found = _widest_direction(problem, space, _Cone(basis, pivots, direction[pivots]), walls, everywhere=True)
        if found is not None and not sum_rows(cone.moved_sums, problem, space, found.basis)[3]:
            return ranked[:count]
    return ranked


def _evident_columns(problem: Problem, space: cone.Space, allowed: Floats) -> tuple[NDArray[np.intp], bool]:
    """Columns that plainly separate, found in a pass or two, and whether the separation is complete."""
    direction = _fitted_direction(space)
    positive, negative = sum_rows(cone.sign_counts, problem, space)
    rows = (positive + negative).sum(axis=1)
    order = np.argsort(-rows, kind="stable")
    if (direction * _with_intercept(allowed, space) >= 0).all():
        along = (space, direction[:, None])
        if not sum_rows(cone.worst_constraints, problem, *along, np.ones(1), 1):
            _, _, moved, still = sum_rows(cone.moved_sums, problem, *along)
            if moved:
                return space.columns[order[rows[order] > 0]], not still

    def favours_a_class(up: Floats, down: Floats) -> Any:
        """Where a column is positive in one class alone, and negative in the others alone."""
        return (np.count_nonzero(up, axis=1)[:, None] == (up > 0)) & (down == 0)

    rises, falls = favours_a_class(positive, negative), favours_a_class(negative, positive)
    if space.n_classes == 2:
        alone = (rises[:, 1] & (allowed >= 0)) | (falls[:, 1] & (allowed <= 0))
    else:
        alone = (rises | falls).any(axis=1)
    return space.columns[order[(alone & (rows > 0))[order]]], False


def _solve_whole_program(problem: Problem, space: cone.Space, allowed: Floats) -> NDArray[np.intp]:
    """The columns of one separating direction: maximise sum(Ad) subject to 0 <= Ad <= 1, as one sparse program."""
    from scipy import optimize, sparse

    if isinstance(problem.X, Sharded):  # the program would bring every row to the client
        return _leave_open(space, "cannot run on Dask input")
    A = sparse.csr_array(sparse.vstack(sum_rows(cone.constraint_matrices, problem, space)))
    largest = abs(A).max(axis=0).toarray().ravel()
    A = A * (1 / np.where(largest > 0, largest, 1))
    signs = _with_intercept(allowed, space)
    answer = optimize.milp(
        -A.sum(axis=0),
        constraints=optimize.LinearConstraint(A, 0, 1),
        bounds=optimize.Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)),
        options={"time_limit": _PROGRAM_SECONDS},
    )
    if not answer.success:
        return _leave_open(space, "did not finish")
    if answer.fun > -0.5:  # under separation some constraint reaches 1
        return space.columns[:0]
    order = np.argsort(-abs(answer.x))
    return _columns_of(order[abs(answer.x[order]) > 1e-7], space)


def _leave_open(space: cone.Space, reason: str) -> NDArray[np.intp]:
    warn(
        SeparationWarning(
            f"Some fitted probabilities are 0 or 1, and with {space.width * (space.n_classes - 1):,} unpenalised "
            f"coefficients the test for separation {reason}, so some of them may have no finite estimate. "
            "A finite C rules that out."
        )
    )
    return space.columns[:0]
