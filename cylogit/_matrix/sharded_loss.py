"""The loss of sharded rows. Each block runs the kernels of rows in memory, on one thread, and returns sums."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.losses import make_row_loss, shifted
from cylogit._matrix.rowwise import take_rows
from cylogit._matrix.sharded import Sharded, Summary, compute_all, join_blocks, map_blocks, sum_blocks

# Work is in rough CPU cycles.
ROUND_WORK = 1e8  # the wait for a round
WORK_TO_SEND = 30  # a number
EAGER_PRICE = 3  # a Hessian that costs up to this many rounds comes with the gradient, until the steps are small
LARGEST_EAGER = 1000  # parameters


class ShardedLoss(exact.Loss):
    """With `features`, the loss of those columns alone. No task keeps state, so any worker can redo any of them."""

    def __init__(
        self,
        problem: Problem,
        intercept: bool,
        heartbeat: Callable[[], object] | None = None,
        features: NDArray[np.intp] | None = None,
    ) -> None:
        X: Any = problem.X
        summary: Summary = X.summary
        center = summary.center if intercept else np.zeros_like(summary.center)
        center = center if features is None else center[features]
        super().__init__(len(center), problem.n_outputs, intercept, heartbeat)
        self.problem, self.summary, self.center = problem, summary, center
        self.class_totals, self.mean_offset = summary.class_totals, summary.mean_offset
        self.has_offset = problem.offset is not None
        self.n_rows = int(summary.class_rows.sum())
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
        return ShardedLoss(self.problem, self.intercept, self.pulse.heartbeat, features)

    def _sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with np.errstate(invalid="ignore", over="ignore"):  # the solver reports what is not finite
            return sum_blocks(_on_block, self.problem, *self._view, function, *arguments, named_after=function)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """The loss and its gradient."""
        theta = theta.copy()
        is_first = self._theta is None
        value, gradient, swings, *hessian = self._sum(_evaluate, theta, self._theta, self.is_eager and self._is_far)
        self._theta, self._hessian, self._moments = theta, hessian[0] if hessian else None, None
        self.swing = max(swings)
        # Near the optimum, as after a start on a sample, the Hessian in hand will do for the next step too.
        self._is_far = not theta[: len(self.center)].any() if is_first else self.swing > 1
        return value, gradient

    def gradients(self, thetas: list[Floats]) -> Floats:
        """The gradients at several points, side by side."""
        return self._sum(_gradients, thetas)

    def hessian(self, theta: Floats) -> Floats:
        if self._hessian is not None and self._theta is not None and np.array_equal(theta, self._theta):
            return self._hessian
        return self._sum(_hessian, theta.copy())

    def moments(self, squared: bool) -> Floats:
        """As for rows in memory. One round brings both kinds."""
        if self._moments is None:
            self._moments = self._sum(_moments, self._theta)
        return self._moments[squared]

    def on_sample(self, n_rows: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """Gather about that many rows on one worker, weighted to stand for all, and run `function(them, *arguments)`.

        Rare classes keep more of their rows. The result is None if the sample is of no use.
        """
        counts = np.maximum(self.summary.class_rows, 1)
        rates = np.minimum(np.maximum(n_rows / self.n_rows, 0.5 * n_rows / (len(counts) * counts)), 1)
        samples = map_blocks(_draw, self.problem, rates)
        return compute_all(join_blocks(_on_sample, samples, len(samples.keys), function, *arguments))[0][0]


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


def column_moments(loss: exact.RowLoss | ShardedLoss) -> tuple[Floats, Floats]:
    """The weighted sums of each column of X - center, and of its squares."""
    if isinstance(loss, ShardedLoss):
        return loss._sum(column_moments)
    weight = np.ones(loss.n_rows) if loss.weight is None else loss.weight
    return loss.correlate(weight[:, None])[: len(loss.center), 0], loss.diagonal()


def _on_block(
    block: Problem, intercept: bool, center: Floats | None, features: Any, function: Callable[..., Any], *arguments: Any
) -> Any:
    X = block.X if features is None else _take_columns(block.X, features)
    if center is not None and isinstance(X, Csr):
        X, center = shifted(X, center), None
    loss = make_row_loss(block._replace(X=X), intercept, 1, center=False if center is None else center)
    return function(loss, *arguments) if loss.n_rows else None


def _evaluate(loss: exact.RowLoss, theta: Floats, before: Floats | None, with_hessian: bool) -> tuple[Any, ...]:
    if before is not None:
        loss.evaluate(before)  # leaves each row's curvature, from which the swing is measured
    sums = (*loss.evaluate(theta), [loss.swing])
    return (*sums, loss.hessian(None)) if with_hessian else sums


def _gradients(loss: exact.RowLoss, thetas: list[Floats]) -> Floats:
    return np.hstack([loss.evaluate(theta)[1] for theta in thetas])


def _hessian(loss: exact.RowLoss, theta: Floats) -> Floats:
    return loss.hessian(theta)


def _moments(loss: exact.RowLoss, theta: Floats) -> tuple[Floats, Floats]:
    loss.evaluate(theta)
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
    sample = make_row_loss(block, False, 1, center=False).thinned(rates)
    return Problem(take_rows(block.X, sample.chosen), sample.y, block.n_classes, sample.weight, sample.offset)


def _on_sample(samples: list[Problem], function: Callable[..., Any], *arguments: Any) -> Any:
    matrices, y, (n_classes, *_), weights, offsets = zip(*samples, strict=True)
    if len({isinstance(X, Csr) for X in matrices}) > 1:
        return None
    offset = None if offsets[0] is None else np.concatenate(offsets)
    sample = Problem(_stack(matrices), np.concatenate(y), n_classes, np.concatenate(weights), offset)
    return function(sample, *arguments) if make_row_loss(sample, False, 1, center=False).class_totals.all() else None


def _stack(matrices: Any) -> Matrix:
    if not isinstance(matrices[0], Csr):
        return np.concatenate(matrices)
    data, indices, pointers, shapes, all_ones = zip(*matrices, strict=True)
    indptr = np.concatenate([[0], *map(np.diff, pointers)]).cumsum()
    return Csr(np.concatenate(data), np.concatenate(indices), indptr, (len(indptr) - 1, shapes[0][1]), all(all_ones))


def describe_block(block: Problem) -> Summary | None:
    """A block's own summary, or None if no row counts. The center comes as its nonzero columns and their values."""
    loss = make_row_loss(block, True, 1)
    if not loss.n_rows:
        return None
    X, center = block.X, loss.center
    return Summary(
        (np.flatnonzero(center), center[center != 0]),  # type: ignore[arg-type]
        loss.class_totals,
        np.bincount(loss.y.astype(np.intp), minlength=block.n_classes).astype(float),
        loss.mean_offset,
        loss.pass_work,
        loss.hessian_work,
        (X.data.nbytes + X.indices.nbytes if isinstance(X, Csr) else X.nbytes) * loss.n_rows / X.shape[0],
    )


def join_summaries(summaries: list[Summary], n_columns: int) -> Summary:
    """The center is the median of the blocks' own, weighted by their rows."""
    centers, totals, class_rows, offsets, *sums = zip(*summaries, strict=True)
    columns = np.unique(np.concatenate([own_columns for own_columns, _ in centers]))
    typical = np.zeros((len(centers), len(columns)))
    for row, (own_columns, values) in zip(typical, centers, strict=True):
        row[columns.searchsorted(own_columns)] = values
    n_rows, center = np.sum(class_rows, axis=1), np.zeros(n_columns)
    center[columns] = _medians(typical, n_rows)
    offset = float(_medians(np.array(offsets)[:, None], n_rows)[0])
    return Summary(center, np.sum(totals, axis=0), np.sum(class_rows, axis=0), offset, *map(sum, sums))


def _medians(values: Floats, weights: Floats) -> Floats:
    order, columns = values.argsort(axis=0), np.arange(values.shape[1])
    middle = (2 * weights[order].cumsum(axis=0) >= weights.sum()).argmax(axis=0)
    return values[order[middle, columns], columns]
