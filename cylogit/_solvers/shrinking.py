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
from cylogit._solvers.objective import Fit, Terms, parameters_of
from cylogit._solvers.spec import Penalty, Settings, Solution

IN_PLAY, IN_REACH = 7, 200  # how far a class's margin may lie below the highest, to have a loss or to hold the fit back
DEEPER, CLEAR_OF_ROUNDING = 4, 1e-7  # the least factors, on margins and on coefficients, for the latter
POLISHING_STEPS = 30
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
        return find_codes(self.problem, self.n_threads) if self.is_wanted else None

    def stop_if_found(self) -> None:
        if self.codes:
            raise CodesFound

    def casts_doubt_on(self, fit: Fit, solution: Solution) -> bool:
        if not ((solution.suspect or fit.ill_scaled) and self.codes):
            return False
        if solution.suspect:
            return True
        # Each column may stand alone, with all classes in play, as is usual. Scaling then hides nothing.
        in_reach = _grams(self.problem, self.codes, solution)[0]
        n_parameters = in_reach.diagonal().astype(bool).sum() if len(solution.coef) == 1 else len(in_reach)
        n_shifts = 0 if len(solution.coef) == 1 else len(self.codes.columns)
        return bool(len(_row_space(in_reach)) < n_parameters - n_shifts)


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
        grams = _grams(shrunk, codes, model)
        yield _on_real_codes(solve_path, problem, codes, penalty._replace(C=C), settings, model, grams, doubted)
        doubted = None


def _on_real_codes(
    solve_path: PathSolver,
    problem: Problem,
    codes: Codes,
    penalty: Penalty,
    settings: Settings,
    model: Solution,
    grams: tuple[Floats, Floats],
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

    restored = measured(_restore(model, codes, terms.take(codes.columns), *grams))
    doubted = doubted and measured(doubted)
    best = min(filter(None, (restored, solve_plainly(restored, POLISHING_STEPS), doubted)), key=objective)
    cancelling = abs(restored.coef[:, codes.columns].T.ravel()[grams[1].diagonal() > 0]).max(initial=0) * codes.largest
    verdict = model
    if cancelling > MOST_CANCELLING and objective(best) > (1 + AGREEMENT) * objective(model):
        verdict = model._replace(failure=_too_large(codes), suspect=True)
        ordinary = restored._replace(coef=restored.coef * (codes.limits(problem.X.shape[1]) == np.inf))
        best = min(best, solve_plainly(ordinary, POLISHING_STEPS), key=objective)
    elif objective(restored) > (1 + AGREEMENT) * min(objective(model), objective(best)):
        verdict = doubted or solve_plainly(best, settings.max_iter)  # smaller codes made another problem
        best = min(best, verdict, key=objective)
    return verdict._replace(coef=best.coef, intercept=best.intercept, loss=best.loss)


def _too_large(codes: Codes) -> str:
    return (
        f"the columns at positions {codes.columns[:5].tolist()} hold values up to about {codes.largest:.0e}, too far "
        "beyond their others for float64. If those are codes for missing values, replace them"
    )


def _restore(model: Solution, codes: Codes, own: Terms, in_reach: Floats, in_play: Floats) -> Solution:
    """Coefficients that give the coded rows the same margins on the real codes. A class that only holds the fit back
    goes deeper, so that its loss vanishes and rounding cannot bring it back."""
    coef = model.coef.copy()
    theta = coef[:, codes.columns].T.copy()
    ease = ~own.rests(theta) / codes.ordinary[:, None]
    first = min(max(DEEPER * codes.shrinkage, CLEAR_OF_ROUNDING), 1)
    for gram, factor in ((in_reach, first), (in_play, codes.shrinkage / first)):
        basis = _row_space(gram)
        target, inverse = factor * (basis @ theta.ravel()), np.linalg.pinv(basis * ease.ravel(), 1e-12)
        for _refinement in range(2):
            theta += ease * (inverse @ (target - basis @ theta.ravel())).reshape(theta.shape)
    coef[:, codes.columns] = own.clip(theta).T
    return model._replace(coef=coef)


def _row_space(gram: Floats) -> Floats:
    """Rows that span the combinations of coefficients which a Gram matrix sees."""
    scales = np.sqrt(gram.diagonal())
    values, vectors = np.linalg.eigh(gram / (np.outer(scales, scales) + 1e-300))
    return vectors.T[values > 1e-11] * scales / (scales.max() + 1e-300)


def _grams(problem: Problem, codes: Codes, solution: Solution) -> tuple[Floats, Floats]:
    return sum_rows(_block_grams, problem, codes, solution)


def _block_grams(block: Problem, codes: Codes, solution: Solution) -> tuple[Floats, Floats]:
    """Of the far cells' part in the differences between the classes that are in reach, and those in play."""
    cells, n_outputs = codes.far_cells(block.X), block.n_outputs
    rows = np.flatnonzero(cells.any(axis=1))
    margins, cells = np.zeros((len(rows), block.n_classes)), cells[rows] / codes.largest
    if len(rows):
        loss = make_loss(Problem(take_rows(block.X, rows), np.zeros(len(rows))), True, 1, center=False)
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
