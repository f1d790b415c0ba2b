"""Fits beside huge codes for missing values.

Where several columns hold a code on the same rows, or several classes do, the coefficients must all but cancel on those
rows. The directions that keep them cancelling have so little curvature beside the others that rounding hides them.
Beyond a million times its column's spread, a code's size hardly moves the optimum, save for what is left after the
cancelling. So the fit is made with smaller codes, and that remainder is scaled to give the same margins.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cylogit._matrix import Floats, Problem, make_loss
from cylogit._matrix.codes import Codes, find_codes, with_shrunk_codes
from cylogit._matrix.rowwise import class_shares, sum_rows, take_rows
from cylogit._solvers.far_rows import MOST_ROWS
from cylogit._solvers.objective import Fit, Terms, parameters_of
from cylogit._solvers.spec import Penalty, Settings, Solution

IN_PLAY, IN_REACH = 7, 200  # how far a class's margin may lie below the highest, to have a loss or to hold the fit back
DEEPER, CLEAR_OF_ROUNDING = 4, 1e-7  # the least factors, on margins and on coefficients, for the latter
MOST_MOVES, POLISHING_STEPS = 4, 30
MOST_PARAMETERS = 2000  # of the coded columns, whose square matrices are factored
AGREEMENT = 1e-5  # of the two objectives: shrinking alone can lower the minimum by about 1e-6
MOST_CANCELLING = 1e13  # a code times its coefficient: its rounding error then changes a probability

PathSolver: TypeAlias = Callable[..., Iterator[Solution]]


class CodesFound(Exception):
    """Stops the algorithm in progress."""


class Search:
    """Looks for codes, once, and only if a fit shows a sign of them."""

    def __init__(self, problem: Problem, n_threads: int, is_wanted: bool) -> None:
        self.problem, self.n_threads, self.is_wanted = problem, n_threads, is_wanted

    @cached_property
    def codes(self) -> Codes | None:
        """One column more than can be shrunk is enough to know that there are too many."""
        return find_codes(self.problem, self.n_threads, MOST_PARAMETERS + 1) if self.is_wanted else None

    def can_shrink(self) -> bool:
        return self.codes is not None and len(self.codes.columns) * self.problem.n_outputs <= MOST_PARAMETERS

    def stop_if_found(self) -> None:
        if self.can_shrink():
            raise CodesFound

    def vetted(self, fit: Fit, solution: Solution) -> Solution | None:
        """The solution to report, or None if it takes a fit on smaller codes to know."""
        if not ((solution.suspect or fit.ill_scaled) and self.codes):
            return solution
        if not self.can_shrink():
            is_in_doubt = fit.ill_scaled and self.codes.most_cells > MOST_ROWS  # fewer are tempered
            return _failed(solution, self.codes) if is_in_doubt else solution
        if solution.suspect:
            return None
        # As a rule the coded rows have a loss, and tell each coefficient apart. Rounding then hides nothing.
        rank = len(_row_space(sum_rows(_grams, self.problem, self.codes, solution, False)[1]))
        return solution if rank == len(self.codes.columns) * (self.problem.n_classes - 1) else None


def solve(
    solve_path: PathSolver,
    problem: Problem,
    codes: Codes,
    penalty: Penalty,
    Cs: Sequence[float] | Floats,
    settings: Settings,
    doubted: Solution | None,
) -> Iterator[Solution]:
    """`doubted` is a fit at the first C, if one was finished."""
    shrunk = with_shrunk_codes(problem, codes)
    for C, model in zip(Cs, solve_path(shrunk, penalty, Cs, settings), strict=True):
        yield _on_real_codes(solve_path, problem, codes, penalty._replace(C=C), settings, model, doubted)
        doubted = None


def _on_real_codes(
    solve_path: PathSolver,
    problem: Problem,
    codes: Codes,
    penalty: Penalty,
    settings: Settings,
    model: Solution,
    doubted: Solution | None,
) -> Solution:
    """The best point that the fit on smaller codes leads to. It is the optimum if the two objectives agree."""
    terms = Terms.of(penalty, problem.X.shape[1], False)

    def objective(fit: Solution) -> float:
        return float(np.nan_to_num(fit.loss + terms.penalty(fit.coef.T) / penalty.C, nan=np.inf, posinf=np.inf))

    def measured(fit: Solution) -> Solution:
        return fit._replace(loss=sum_rows(_loss, problem, fit))

    def solve_plainly(start: Solution, max_iter: int) -> Solution:
        limited = settings._replace(max_iter=min(max_iter, settings.max_iter))
        return measured(next(solve_path(problem, penalty, [penalty.C], limited, start, heeds_codes=False)))

    def better(fit: Solution, other: Solution | None) -> Solution:
        """Steps that gain next to nothing may only have spoilt a lasso's zeros."""
        return other if other and objective(other) < (1 - 0.1 * min(settings.tol, 1e-6)) * objective(fit) else fit

    in_reach, in_play = sum_rows(_grams, problem, codes, model, True)
    restored = measured(_restore(model, codes, terms.take(codes.columns), in_reach, in_play))
    doubted = doubted and measured(doubted)
    best = better(better(restored, solve_plainly(restored, POLISHING_STEPS)), doubted)
    cancelling = abs(restored.coef[:, codes.columns].T.ravel()[in_play.diagonal() > 0]).max(initial=0) * codes.largest
    verdict = model
    # Beside values as large as timestamps, even the smaller codes hide the differences between columns.
    is_hidden = codes.largest * codes.shrinkage > MOST_CANCELLING and codes.most_cells > len(codes.columns) > 1
    is_lost = cancelling > MOST_CANCELLING and objective(best) > (1 + AGREEMENT) * objective(model)
    if is_lost or (is_hidden and cancelling):
        verdict = _failed(model, codes)
        ordinary = restored._replace(coef=restored.coef * (codes.limits(problem.X.shape[1]) == np.inf))
        best = better(best, solve_plainly(ordinary, POLISHING_STEPS))
    elif objective(restored) > (1 + AGREEMENT) * min(objective(model), objective(best)):  # it was another problem
        verdict = best if best is doubted and not best.failure else solve_plainly(best, settings.max_iter)
        best = better(best, verdict)
    return verdict._replace(coef=best.coef, intercept=best.intercept, loss=best.loss)


def _failed(solution: Solution, codes: Codes) -> Solution:
    failure = (
        f"the columns at positions {codes.columns[:5].tolist()} hold values up to about {codes.largest:.0e}, too far "
        "beyond their others for float64. If those are codes for missing values, replace them"
    )
    return solution._replace(failure=failure, suspect=True)


def _restore(model: Solution, codes: Codes, own: Terms, in_reach: Floats, in_play: Floats) -> Solution:
    """Coefficients that give the coded rows the same margins on the real codes. A class that only holds the fit back
    goes deeper, so that its loss vanishes and rounding cannot bring it back."""
    coef = model.coef.copy()
    theta = coef[:, codes.columns].T.copy()
    first = min(max(DEEPER * codes.shrinkage, CLEAR_OF_ROUNDING), 1)
    for gram, factor in ((in_reach, first), (in_play, codes.shrinkage / first)):
        basis = _row_space(gram)
        target = factor * (basis @ theta.ravel())
        for _move in range(MOST_MOVES):  # each makes up for what rounding or a bound took from the last
            ease = ~own.rests(theta) / codes.ordinary[:, None]
            move = np.linalg.lstsq(basis * ease.ravel(), target - basis @ theta.ravel(), 1e-12)[0]
            theta = own.clip(theta + ease * move.reshape(theta.shape))
    coef[:, codes.columns] = theta.T
    return model._replace(coef=coef)


def _row_space(gram: Floats) -> Floats:
    """Rows that span the combinations of coefficients which a Gram matrix sees."""
    scales = np.sqrt(gram.diagonal())
    values, vectors = np.linalg.eigh(gram / (np.outer(scales, scales) + 1e-300))
    return vectors.T[values > 1e-11] * scales / (scales.max() + 1e-300)


def _grams(block: Problem, codes: Codes, solution: Solution, is_on_smaller_codes: bool) -> tuple[Floats, Floats]:
    """Of the far cells' part in the differences between the classes that are in reach, and those in play."""
    cells, n_outputs = codes.far_cells(block.X), block.n_outputs
    rows = np.flatnonzero(cells.any(axis=1))
    margins, cells = np.zeros((len(rows), block.n_classes)), cells[rows] / codes.largest
    if len(rows):
        X = take_rows(block.X, rows)
        loss = make_loss(
            Problem(codes.shrunk(X) if is_on_smaller_codes else X, np.zeros(len(rows))), True, 1, center=False
        )
        margins[:, -n_outputs:] = loss.product(np.ascontiguousarray(np.vstack([solution.coef.T, solution.intercept])))
    if block.offset is not None:
        margins[:, -n_outputs:] += block.offset[rows].reshape(len(rows), n_outputs)
    depths = (margins.max(axis=1, keepdims=True) - margins) * (class_shares(block)[rows] == 0)
    return _gram(cells, depths < IN_REACH, n_outputs), _gram(cells, depths < IN_PLAY, n_outputs)


def _gram(cells: Floats, is_counted: Floats, n_outputs: int) -> Floats:
    """The sum over the rows of (cells cells') x (the projection on differences between the counted classes)."""
    shares, counted = 1 / np.maximum(is_counted.sum(axis=1), 1), is_counted[:, -n_outputs:]
    gram = np.empty((cells.shape[1], n_outputs) * 2)
    for j, k in np.ndindex(n_outputs, n_outputs):
        gram[:, j, :, k] = cells.T @ (cells * (counted[:, j] * ((j == k) - counted[:, k] * shares))[:, None])
    return gram.reshape(cells.shape[1] * n_outputs, -1)


def _loss(block: Problem, fit: Solution) -> float:
    """Without centering, since a column's center may be a code."""
    loss = make_loss(block, True, 1, center=False)
    return loss.evaluate(parameters_of(loss, fit.coef, fit.intercept))[0]
