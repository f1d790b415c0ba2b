"""The loss of sharded rows. Each block runs the kernels of rows in memory, on one thread, and returns sums."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.losses import Tempers, make_row_loss, shifted, with_tempers
from cylogit._matrix.rowwise import take_rows
from cylogit._matrix.sharded import Each, Sharded, Summary, compute_all, join_blocks, map_blocks, sum_blocks

# Work is in rough CPU cycles.
ROUND_WORK = 1e8  # the wait for a round
WORK_TO_SEND = 30  # a number
EAGER_PRICE = 3  # a Hessian that costs up to this many rounds comes with the gradient, until the steps are small
LARGEST_EAGER = 1000  # parameters


class ShardedLoss(exact.Loss):
    """With `features`, the loss of those columns alone. No task keeps state, so any worker can redo any of them.

    As in memory, only the rows of positive weight are numbered.
    """

    def __init__(
        self,
        problem: Problem,
        intercept: bool,
        heartbeat: Callable[[], object] | None = None,
        features: NDArray[np.intp] | None = None,
        tempers: Tempers | None = None,
    ) -> None:
        X: Any = problem.X
        summary: Summary = X.summary
        center = summary.center if intercept else np.zeros_like(summary.center)
        center = center if features is None else center[features]
        super().__init__(len(center), problem.n_outputs, intercept, heartbeat)
        self.problem, self.summary, self.center, self.tempers = problem, summary, center, tempers
        self.class_totals, self.mean_offset = summary.class_totals, summary.mean_offset
        self.n_rows = int(summary.class_rows.sum())
        self.firsts = [0, *accumulate(summary.block_rows[:-1])]  # the number of each block's first row
        self._view = (intercept, center if center.any() else None, features)
        self._theta: Floats | None = None  # of the last evaluation, which the next two belong to
        self._is_far = True
        self._hessian: Floats | None = None
        self._moments: tuple[Floats, Floats] | None = None
        sending = WORK_TO_SEND * len(X.keys) * self.size
        self.pass_work = ROUND_WORK + 2 * summary.pass_work + 3 * sending
        work = min(summary.hessian_work, 0.1 * self.n_rows * self.size**2) + sending * self.size
        self.is_eager = self.size <= LARGEST_EAGER and work < EAGER_PRICE * self.pass_work
        self.hessian_work = self.pass_work + (self.pass_work if self.is_eager else work)

    def on_features(self, features: NDArray[np.intp]) -> "ShardedLoss":
        return ShardedLoss(self.problem, self.intercept, self.pulse.heartbeat, features, self.tempers)

    def with_tempers(self, tempers: Tempers) -> "ShardedLoss":
        return ShardedLoss(self.problem, self.intercept, self.pulse.heartbeat, None, tempers)

    def add_up(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """One round: the sum over the blocks of `function(a block's loss, *arguments)`."""
        tempers = None
        if self.tempers is not None:
            tempers = Each(
                [self.tempers.within(*span) for span in zip(self.firsts, self.summary.block_rows, strict=True)]
            )
        with np.errstate(invalid="ignore", over="ignore"):  # the solver reports what is not finite
            return sum_blocks(_on_block, self.problem, self._view, tempers, function, *arguments, named_after=function)

    def gathered(self, rows: NDArray[np.intp]) -> exact.RowLoss:
        """The loss of a few rows, given in rising order, which one round brings here."""
        return _loss_of(_joined(sum_blocks(_pick, self.problem, Each(self.firsts), rows)), *self._view)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """The loss and its gradient."""
        theta = theta.copy()
        is_first = self._theta is None
        value, gradient, self.curvatures, swings, *hessian = self.add_up(
            _evaluate, theta, self._theta, self.is_eager and self._is_far
        )
        self._theta, self._hessian, self._moments = theta, hessian[0] if hessian else None, None
        self.swing = max(swings)
        # Near the optimum, as after a start on a sample, the Hessian in hand will do for the next step too.
        self._is_far = not theta[: len(self.center)].any() if is_first else self.swing > 1
        return value, gradient

    def gradients(self, thetas: list[Floats]) -> Floats:
        """The gradients at several points, side by side."""
        return self.add_up(_gradients, thetas)

    def add_up_at_last_point(self, function: Callable[..., Any]) -> Any:
        """`add_up`, for a function of the rows' curvatures at the last evaluation."""
        return self.add_up(_at_point, self._theta, function)

    def hessian(self, theta: Floats) -> Floats:
        if self._hessian is not None and self._theta is not None and np.array_equal(theta, self._theta):
            return self._hessian
        return self.add_up(_hessian, theta.copy())

    def moments(self, squared: bool) -> Floats:
        """As for rows in memory. One round brings both kinds."""
        if self._moments is None:
            self._moments = self.add_up_at_last_point(_moments)
        return self._moments[squared]

    def on_sample(self, n_rows: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """Gather about that many rows on one worker, weighted to stand for all, and run `function(them, *arguments)`.

        Rare classes keep more of their rows. The result is None if the sample is of no use.
        """
        counts = np.maximum(self.summary.class_rows, 1)
        rates = np.minimum(np.maximum(n_rows / self.n_rows, 0.5 * n_rows / (len(counts) * counts)), 1)
        samples = map_blocks(_draw, self.problem, rates)
        return compute_all(join_blocks(_on_sample, samples, len(samples.keys), function, *arguments))[0][0]


AnyLoss: TypeAlias = exact.RowLoss | ShardedLoss


def make_loss(
    problem: Problem,
    fit_intercept: bool,
    n_threads: int,
    heartbeat: Callable[[], object] | None = None,
    center: Floats | bool = True,
) -> Any:
    """The loss of `make_row_loss`, wherever the rows are."""
    if isinstance(problem.X, Sharded):
        return ShardedLoss(problem, fit_intercept, heartbeat)
    return make_row_loss(problem, fit_intercept, n_threads, heartbeat, center)


def add_up(loss: AnyLoss, function: Callable[[exact.RowLoss], Any]) -> Any:
    """A sum over the rows, wherever they are."""
    return loss.add_up(function) if isinstance(loss, ShardedLoss) else function(loss)


def column_moments(loss: AnyLoss) -> tuple[Floats, Floats]:
    """The weighted sums of each column of X - center, and of its squares."""
    return add_up(loss, _column_moments)


def _column_moments(loss: exact.RowLoss) -> tuple[Floats, Floats]:
    weight = np.ones(loss.n_rows) if loss.weight is None else loss.weight
    return loss.correlate(weight[:, None])[: len(loss.center), 0], loss.diagonal()


def _loss_of(block: Problem, intercept: bool, center: Floats | None, features: Any) -> exact.RowLoss:
    X = block.X if features is None else _take_columns(block.X, features)
    if center is not None and isinstance(X, Csr):
        X, center = shifted(X, center), None
    return make_row_loss(block._replace(X=X), intercept, 1, center=False if center is None else center)


def _on_block(
    block: Problem, view: tuple[Any, ...], tempers: Tempers | None, function: Callable[..., Any], *arguments: Any
) -> Any:
    loss = _loss_of(block, *view)
    if tempers is not None and len(tempers.rows):
        loss = with_tempers(loss, tempers)
    return function(loss, *arguments) if loss.n_rows else None


def _evaluate(loss: exact.RowLoss, theta: Floats, before: Floats | None, with_hessian: bool) -> tuple[Any, ...]:
    if before is not None:
        loss.evaluate(before)  # leaves each row's curvature, from which the swing is measured
    sums = (*loss.evaluate(theta), loss.intercept_curvatures(), [loss.swing])
    return (*sums, loss.hessian(None)) if with_hessian else sums


def _gradients(loss: exact.RowLoss, thetas: list[Floats]) -> Floats:
    return np.hstack([loss.evaluate(theta)[1] for theta in thetas])


def _hessian(loss: exact.RowLoss, theta: Floats) -> Floats:
    return loss.hessian(theta)


def _at_point(loss: exact.RowLoss, theta: Floats, function: Callable[..., Any]) -> Any:
    loss.evaluate(theta)
    return function(loss)


def _moments(loss: exact.RowLoss) -> tuple[Floats, Floats]:
    return loss.moments(False), loss.moments(True)


def _take_columns(X: Matrix, features: NDArray[np.intp]) -> Matrix:
    if not isinstance(X, Csr):
        return X.take(features, axis=1)
    places = np.full(X.shape[1], -1, np.int32)
    places[features] = np.arange(len(features))
    indices = places.take(X.indices)
    kept = np.flatnonzero(indices >= 0)
    return Csr(X.data[kept], indices[kept], kept.searchsorted(X.indptr), (X.shape[0], len(features)), X.all_ones)


def _draw(block: Problem, rates: Floats) -> Problem:
    return _problem_of(_loss_of(block, False, None, None).thinned(rates), block)


def _pick(block: Problem, first: int, rows: NDArray[np.intp]) -> list[Problem]:
    loss = _loss_of(block, False, None, None)
    own = rows[(first <= rows) & (rows < first + loss.n_rows)] - first
    return [_problem_of(loss.subset(own, np.ones(len(own))), block)] if len(own) else []


def _problem_of(subset: exact.RowLoss, block: Problem) -> Problem:
    return Problem(take_rows(block.X, subset.chosen), subset.y, block.n_classes, subset.weight, subset.offset)


def _on_sample(samples: list[Problem], function: Callable[..., Any], *arguments: Any) -> Any:
    sample = _joined(samples)
    return function(sample, *arguments) if _loss_of(sample, False, None, None).class_totals.all() else None


def _joined(parts: list[Problem]) -> Problem:
    matrices, y, (n_classes, *_), weights, offsets = zip(*parts, strict=True)
    offset = None if offsets[0] is None else np.concatenate(offsets)
    return Problem(_stack(matrices), np.concatenate(y), n_classes, np.concatenate(weights), offset)


def _as_csr(X: Matrix) -> Csr:
    if isinstance(X, Csr):
        return X
    rows, columns = X.nonzero()
    return Csr(X[rows, columns].astype(float), columns, rows.searchsorted(np.arange(len(X) + 1)), X.shape)


def _stack(matrices: Any) -> Matrix:
    if not any(isinstance(X, Csr) for X in matrices):
        return np.concatenate(matrices)
    data, indices, pointers, shapes, all_ones = zip(*map(_as_csr, matrices), strict=True)
    indptr = np.concatenate([[0], *map(np.diff, pointers)]).cumsum()
    return Csr(np.concatenate(data), np.concatenate(indices), indptr, (len(indptr) - 1, shapes[0][1]), all(all_ones))
