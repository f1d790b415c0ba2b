"""The epochs of a stochastic fit, and when they stop."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cylogit._kernels import online
from cylogit._matrix.forms import Csr, Floats, Problem
from cylogit._matrix.mapped import is_mapped
from cylogit._matrix.rowwise import take_rows
from cylogit._matrix.scores import scores
from cylogit._solvers.descent import penalty_of
from cylogit._solvers.spec import NonFiniteError
from cylogit._solvers.stochastic import Learner, Rule
from cylogit._solvers.stochastic_state import Rows

_LEAST_ADAPTIVE_STEP = 1e-6
_LARGEST_COPY = 2**30  # bytes


class Block(NamedTuple):
    """What an epoch passes over."""

    problem: Problem
    rows: Rows  # those to learn from; of a sharded problem, its blocks


class Stopping(NamedTuple):
    max_iter: int
    tol: float | None
    n_iter_no_change: int


class History(NamedTuple):
    losses: list[float]
    validation_scores: list[float]
    converged: bool


def run_epochs(
    learner: Learner,
    block: Block,
    rule: Rule,
    stopping: Stopping,
    validate: Callable[[Floats, Floats], float] | None = None,
    report: Callable[[float], object] = float,
) -> History:
    """Learn from the block again and again, until the objective stops falling.

    With `validate`, which scores coefficients and intercepts on held-out rows, until that score stops rising.
    `report` gets each epoch's mean loss.
    """
    losses: list[float] = []
    validation_scores: list[float] = []
    best, n_stalls = math.inf, 0
    while len(losses) < stopping.max_iter:
        loss, weight = learner.learn(*block, rule)
        losses.append(loss / weight)
        report(losses[-1])
        if validate is not None:
            validation_scores.append(validate(*learner.coefficients()))
        if stopping.tol is None:
            continue
        cost = losses[-1] + _penalty(learner, rule) if validate is None else -validation_scores[-1]
        n_stalls = n_stalls + 1 if cost > best - stopping.tol else 0
        best = min(best, cost)
        if n_stalls >= stopping.n_iter_no_change:
            if rule.learning_rate != "adaptive" or rule.eta0 <= _LEAST_ADAPTIVE_STEP:
                return History(losses, validation_scores, True)
            rule, n_stalls = rule._replace(eta0=rule.eta0 / 5), 0
    return History(losses, validation_scores, False)


def _penalty(learner: Learner, rule: Rule) -> float:
    if not rule.is_penalised:
        return 0.0
    with np.errstate(all="ignore"):
        return penalty_of(learner.coef.read(averaged=False), rule.l1, rule.l2)


def by_rows(problem: Problem) -> Problem:
    """The problem with each row's values side by side, where a copy is affordable: shuffled rows load far faster."""
    X = problem.X
    if isinstance(X, Csr) or X.strides[1] == X.itemsize or X.nbytes > _LARGEST_COPY or is_mapped(X):
        return problem
    return problem._replace(X=np.ascontiguousarray(X))


def hold_out(problem: Problem, fraction: float, seed: int) -> tuple[Block, Problem]:
    """Split off that share of each class's weighted rows, at random, but never its last row."""
    rows = np.arange(len(problem.y)) if problem.weight is None else np.flatnonzero(problem.weight)
    online.shuffle(rows, seed, 2**64 - 1)
    classes = problem.y[rows].astype(np.uint16)
    rows, counts = rows[classes.argsort(kind="stable")], np.bincount(classes)
    is_held = np.zeros(len(problem.y), bool)
    for start, count in zip(counts.cumsum() - counts, counts, strict=True):
        is_held[rows[start : start + max(0, min(count - 1, math.ceil(fraction * count)))]] = True
    held = np.flatnonzero(is_held)
    if not len(held):
        raise ValueError("early_stopping has no rows to hold out: it needs a class with at least 2 rows.")
    if is_mapped(problem.X):  # even a share of a file may not fit in memory
        X, y, weight = problem.X, problem.y, is_held * (1.0 if problem.weight is None else problem.weight)
    else:
        X, y, weight = (take_rows(values, held) for values in (problem.X, problem.y, problem.weight))
    return Block(problem, np.flatnonzero(~is_held)), Problem(X, y, problem.n_classes, weight)


def accuracy(problem: Problem, n_threads: int, coef: Floats, intercept: Floats) -> float:
    """The weighted share of rows whose likeliest class is their own."""
    margins = scores(problem.X, coef, intercept, n_threads)
    if not np.isfinite(margins).all():
        raise NonFiniteError
    predicted = margins[:, 0] >= 0 if problem.n_classes == 2 else margins.argmax(axis=1)
    return float(np.average(predicted == problem.y, weights=problem.weight))
