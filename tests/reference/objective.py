"""The objective of the exact fit, its derivatives and its dual, in plain NumPy.

Parameters `theta` have a row for each column of the design A and a column for each output.
"""

import numpy as np
from scipy.special import softmax, xlogy


def design(X, center=0.0, intercept=True):
    A = np.asarray(X, float) - center
    return np.c_[A, np.ones(len(A))] if intercept else A


class Rows:
    """Labels, weights and offsets. Two classes are a softmax whose first score is 0."""

    def __init__(self, y, n_outputs, weight=None, offset=None):
        self.n_outputs = n_outputs
        self.shares = np.c_[1 - y, y] if n_outputs == 1 else np.eye(n_outputs)[y.astype(int)]
        self.weight = np.ones((len(y), 1)) if weight is None else np.reshape(weight, (-1, 1))
        self.offset = 0 if offset is None else np.reshape(offset, (-1, n_outputs))

    def scores(self, margins):
        margins = margins + self.offset
        return np.c_[np.zeros(len(margins)), margins] if self.n_outputs == 1 else margins

    def loss(self, margins):
        scores = self.scores(margins)
        scores = scores - scores.max(axis=1, keepdims=True)
        rest = np.exp(np.sort(scores, axis=1)[:, :-1]).sum(axis=1, keepdims=True)
        return np.sum(self.weight * self.shares * (np.log1p(rest) - scores))

    def chances(self, margins):
        """p, and 1 - p without cancellation."""
        p = softmax(self.scores(margins), axis=1)
        return p, p @ (1 - np.eye(p.shape[1]))

    def residuals(self, margins):
        p, rest = self.chances(margins)
        return (self.weight * (p * (1 - self.shares) - rest * self.shares))[:, -self.n_outputs :]

    def curvatures(self, margins):
        p, rest = self.chances(margins)
        return (self.weight * p * rest)[:, -self.n_outputs :]

    def hessian(self, A, margins):
        K = self.n_outputs
        spread = (A[:, :, None] * self.chances(margins)[0][:, None, -K:]).reshape(len(A), -1)
        blocks = -(spread.T @ (self.weight * spread)).reshape(A.shape[1], K, A.shape[1], K)
        for k, curvature in enumerate(self.curvatures(margins).T):
            blocks[:, k, :, k] = (A.T * curvature) @ A
        return blocks.reshape(spread.shape[1], -1)

    def entropy(self, residuals):
        """The loss's part of the dual objective, at the probabilities that would leave these residuals."""
        moves = residuals / self.weight
        moves = np.c_[-moves, moves] if self.n_outputs == 1 else moves
        p = np.clip(self.shares + moves, 0, 1)
        return np.sum(residuals * self.offset) - np.sum(self.weight * xlogy(p, p))


def penalty(coef, l1_ratio=0.0, factor=1.0):
    return np.sum(factor * (l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * coef**2))


def penalty_conjugate(pull, l1_ratio=0.0, factor=1.0, lower=-np.inf, upper=np.inf):
    """The most that sum(pull * coef) - penalty(coef) reaches within the bounds, for l1_ratio < 1."""
    shrunk = np.sign(pull) * np.maximum(np.abs(pull) - factor * l1_ratio, 0)
    best = np.clip(shrunk / (factor * (1 - l1_ratio)), lower, upper)
    return np.sum(pull * best) - penalty(best, l1_ratio, factor)
