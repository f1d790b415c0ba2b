"""Probabilities of new rows, and their intervals."""

from typing import Any

import numpy as np

from cylogit._input import non_finite_error, read_features
from cylogit._kernels import serve
from cylogit._matrix import Floats, Matrix, Problem
from cylogit._matrix.rowwise import design, sum_rows
from cylogit._matrix.scores import scores
from cylogit._solvers.rank import clean_product
from cylogit.inference.columns import column
from cylogit.inference.estimate import Estimate
from cylogit.inference.rows import Rows, add_offsets


class Predictor:
    """What predicting needs of a result. It leaves out the training rows, so that Dask can send it to each block."""

    def __init__(self, rows: Rows, fit: Estimate, n_threads: int) -> None:
        self.schema, self.formula, self.n_classes = rows.schema, rows.formula, len(rows.classes)
        self.offset_column, self.offset_given = rows.offset_column, rows.offset_given
        self.point, self.null, self.n_threads = fit.point, fit.null, n_threads
        theta = fit.point.uncentred(fit.point.theta)
        self.coef, self.intercept = self._split(theta if len(theta) == 1 else np.pad(theta, ((1, 0), (0, 0))))

    def _split(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Rows that act on [1, X], as their slopes and their intercepts."""
        return vectors[:, self.point.intercept :].copy(), vectors[:, 0] * self.point.intercept

    def check_offset(self, offset: Any) -> None:
        """An offset is never assumed to be zero."""
        if offset is None and self.offset_given:
            raise ValueError("This model was fitted with an offset, so it needs offset= to predict. Pass 0 for none.")

    def read(self, new: Any, offset: Any) -> tuple[Matrix, Floats | None]:
        """New rows as the model's columns, and their whole offset."""
        if self.formula is None:
            X, own_offset = read_features(new, self.schema, "this logit fit"), None
        else:
            X, own_offset = self.formula.encode(new)
        offset = self.offset_column if offset is None else offset
        self.check_offset(offset)
        offset = column(new, offset) if isinstance(offset, str) else offset
        return X, add_offsets(offset, own_offset, X.shape[0], self.n_classes)

    def _output(self, X: Matrix, offset: Floats | None, output: int) -> Floats:
        values, is_finite = serve.predict(X, self.coef, self.intercept, offset, output, 0.5, lambda: self.n_threads)
        if not is_finite and (error := non_finite_error(X, self.schema)):
            raise error
        return values

    def probabilities(self, X: Matrix, offset: Floats | None) -> Floats:
        """The event's, or with more than two classes each one's."""
        values = self._output(X, offset, serve.PROBABILITIES)
        return values[:, 1].copy() if self.n_classes == 2 else values

    def __call__(self, new: Any, offset: Any) -> Floats:
        return self.probabilities(*self.read(new, offset))

    def intervals(self, X: Matrix, offset: Floats | None, root: Floats, z: float) -> dict[str, Floats]:
        """The probabilities with their errors and the ends of their intervals, for the covariance root root'."""
        logits = self._output(X, offset, serve.SCORES if self.n_classes == 2 else serve.LOG_PROBABILITIES)
        if self.n_classes > 2:  # of each class against all the others
            logits -= np.log(np.maximum(np.exp(logits), 1e-300) @ (1 - np.eye(self.n_classes)))
        root = root if root.size else np.zeros((len(root), 1))  # under complete separation
        directions = self.point.uncentred(root).reshape(*self.point.theta.shape, -1).transpose(0, 2, 1)
        slopes, intercepts = self._split(directions.reshape(-1, directions.shape[2]))
        rows = Problem(X, logits[:, 0], self.n_classes)
        parts = sum_rows(self._block_intervals, rows, slopes, intercepts, z, along=[logits]) or [np.empty((4, 0))]
        return dict(zip(("probability", "se", "low", "high"), np.concatenate(parts, axis=1), strict=True))

    def _block_intervals(self, block: Problem, logits: Floats, slopes: Floats, intercepts: Floats, z: float) -> Any:
        errors = self._logit_errors(block, logits, slopes, intercepts)
        with np.errstate(over="ignore"):
            figures = 1 / (1 + np.exp([-logits, logits, z * errors - logits, -z * errors - logits]))
        figures[1] *= figures[0] * errors  # from 1 - p to the error of p
        return [figures]

    def _logit_errors(self, block: Problem, logits: Floats, slopes: Floats, intercepts: Floats) -> Floats:
        moves = scores(block.X, slopes, intercepts, self.n_threads).reshape(len(block.y), self.n_classes - 1, -1)
        if self.n_classes > 2:
            # A class's logit moves with its own log odds, less the mean of the others', weighted by their probability.
            others = np.exp(-np.logaddexp(0, -logits.clip(min=-690)))[:, None, :] * (1 - np.eye(self.n_classes))
            moves = (np.eye(self.n_classes) - others / others.sum(axis=2, keepdims=True))[:, :, 1:] @ moves
        errors = np.sqrt(np.einsum("nkr,nkr->nk", moves, moves))
        if self.null is not None:
            Z = design(block.X, self.point.center, self.point.intercept)
            for part in np.split(self.null, self.n_classes - 1):
                errors[clean_product(Z, part).any(axis=1)] = np.nan
        return errors
