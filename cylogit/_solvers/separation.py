"""The warning of a fit whose unpenalised columns separate the classes.

The exact test in `directions` holds square matrices, so fits with many free columns try cheaper ones first.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats, Problem, Sharded, column_moments, make_loss
from cylogit._matrix.rowwise import sum_rows
from cylogit._solvers import cone
from cylogit._solvers.directions import find_separation
from cylogit._solvers.spec import Penalty, Settings, Solution
from cylogit._warnings import SeparationWarning, warn

_FEW_PARAMETERS = 200  # up to here, the exact test is quick enough to run first
_MANY_PARAMETERS = 4000  # beyond this, square matrices cost too much
_PROGRAM_SECONDS = 20
_NAMES_SHOWN = 10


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
    space = cone.Space.of(problem, columns, center, settings.fit_intercept, solution)
    blamed, complete = (
        _evident_columns(problem, space, allowed) if space.size > _FEW_PARAMETERS else (columns[:0], False)
    )
    if not len(blamed) and space.size > _MANY_PARAMETERS:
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


def _evident_columns(problem: Problem, space: cone.Space, allowed: Floats) -> tuple[NDArray[np.intp], bool]:
    """Columns that plainly separate, found in a pass or two, and whether the separation is complete."""
    direction, slopes = space.fitted_direction, np.zeros_like(space.coef)
    is_allowed = (direction * space.spread(allowed) >= 0).all()
    slopes[:, space.columns] = space.coef[:, space.columns]
    if is_allowed and not sum_rows(cone.count_not_won, problem, slopes, space.bias):
        squares = column_moments(make_loss(problem, space.intercept, 1))[1]
        strength = abs(slopes).max(axis=0) * np.sqrt(squares)
        return np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)], True
    positive, negative = sum_rows(cone.sign_counts, problem, space)
    rows = (positive + negative).sum(axis=1)
    order = np.argsort(-rows, kind="stable")
    if is_allowed:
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
    signs = space.spread(allowed)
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
    return space.columns_of(order[abs(answer.x[order]) > 1e-7])


def _leave_open(space: cone.Space, reason: str) -> NDArray[np.intp]:
    warn(
        SeparationWarning(
            f"Some fitted probabilities are 0 or 1, and with {space.size:,} unpenalised "
            f"coefficients the test for separation {reason}, so some of them may have no finite estimate. "
            "A finite C rules that out."
        )
    )
    return space.columns[:0]
