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

    def cautious_curvatures(self, margins, caution):
        """As if no misjudged row were sure of itself: of two classes, its curvature is at least `caution`; of more, the
        probability of its own class is."""
        p, rest = self.chances(margins)
        if self.n_outputs == 1:
            misjudged = (p[:, 1:] > 0.5) != (self.shares[:, 1:] > 0.5)
            return self.weight * np.maximum((p * rest)[:, 1:], caution * misjudged)
        own = (p * self.shares).sum(axis=1, keepdims=True)
        raised = np.where(self.shares == 1, caution, p * (1 - caution) / (1 - np.minimum(own, caution)))
        return np.where(own < caution, self.weight * raised * (1 - raised), self.curvatures(margins))

    def hessian(self, A, margins):
        K = self.n_outputs
        size = A.shape[1] * K
        spread = (A[:, :, None] * self.chances(margins)[0][:, None, -K:]).reshape(len(A), size)
        blocks = -(spread.T @ (self.weight * spread)).reshape(A.shape[1], K, A.shape[1], K)
        for k, curvature in enumerate(self.curvatures(margins).T):
            blocks[:, k, :, k] = (A.T * curvature) @ A
        return blocks.reshape(size, size)

    def residual_change(self, margins, change):
        """The first-order change in the residuals."""
        if self.n_outputs == 1:
            return self.curvatures(margins) * change
        p = self.chances(margins)[0]
        return self.weight * p * np.einsum("im,ikm->ik", p, change[:, :, None] - change[:, None, :])

    def entropy(self, residuals):
        """The loss's part of the dual objective, at the probabilities that would leave these residuals."""
        moves = residuals / self.weight
        p = self.shares + (np.c_[-moves, moves] if self.n_outputs == 1 else moves)
        assert (p > -1e-25 - 1e-14 * self.shares).all(), "The fit is too far from the optimum to give a bound."
        return np.sum(residuals * self.offset) - np.sum(self.weight * xlogy(p.clip(0), p.clip(0)))


class Objective:
    """Loss + penalty / C, in the estimators' terms. Bounds need some ridge."""

    def __init__(
        self,
        X,
        y,
        sample_weight=None,
        offset=None,
        C=1.0,
        l1_ratio=0.0,
        penalty_factor=1.0,
        bounds=(-np.inf, np.inf),
        fit_intercept=True,
    ):
        X = X.toarray() if hasattr(X, "toarray") else np.asarray(X, float)
        self.center, self.intercept = np.median(X[:: 1 + len(X) // 50], axis=0) * fit_intercept, fit_intercept
        self.A = design(X, self.center, fit_intercept)
        self.rows = Rows(y, 1 if y.max() < 2 else y.max() + 1, sample_weight, offset)
        strength = self.column(penalty_factor / C, 0)
        self.ridge, self.lasso = (1 - l1_ratio) * strength, l1_ratio * strength
        self.lower, self.upper = self.column(bounds[0], -np.inf), self.column(bounds[1], np.inf)

    def column(self, for_features, for_intercept):
        return np.r_[np.broadcast_to(for_features, self.center.shape), [for_intercept] * self.intercept][:, None]

    def parameters(self, coef, intercept):
        return np.c_[coef, intercept + coef @ self.center].T if self.intercept else coef.T

    def penalty(self, theta):
        return np.sum(self.lasso * np.abs(theta) + self.ridge / 2 * theta**2)

    def value(self, coef, intercept):
        theta = self.parameters(coef, intercept)
        assert ((self.lower <= theta) & (theta <= self.upper)).all()
        return self.rows.loss(self.A @ theta) + self.penalty(theta)

    def lower_bound(self, coef, intercept):
        """The dual objective, which is below the minimum whatever fit it is made from, and close for a good one."""
        theta = self.parameters(coef, intercept)
        residuals, free = self.balanced_residuals(theta), (self.ridge + self.lasso == 0)[:, 0]
        pull, lasso_only = -self.A.T @ residuals, (self.ridge == 0)[:, 0] & ~free
        assert (np.abs(pull[free]) <= 1e-9 * np.abs(self.A[:, free].T) @ np.abs(residuals)).all()
        shrink = 1 / (np.abs(pull[lasso_only]) / self.lasso[lasso_only]).max(initial=1)
        beyond = np.sign(pull) * np.maximum(np.abs(shrink * pull) - self.lasso, 0)
        best = np.clip(beyond / np.where(self.ridge > 0, self.ridge, np.inf), self.lower, self.upper)
        best[free] = theta[free]
        return self.rows.entropy(shrink * residuals) - np.sum(shrink * pull * best) + self.penalty(best)

    def balanced_residuals(self, theta):
        """Residuals moved by a linearised Newton step, so that they cancel the penalty's slopes to rounding."""
        margins = self.A @ theta
        moving = ((theta != 0) | (self.lasso == 0)) & (self.lower < theta) & (theta < self.upper)
        if moving.sum() > 600:  # too dear, so keep to the free parameters and the largest columns
            sizes = np.where(self.ridge + self.lasso == 0, np.inf, np.abs(self.A).max(axis=0)[:, None])
            moving &= sizes >= np.sort(sizes, axis=0)[-20]
        used = moving.any(axis=1)
        A, moving, residuals = self.A[:, used], moving[used], self.rows.residuals(margins)
        slopes = (self.ridge * theta + self.lasso * np.sign(theta))[used]
        hessian = self.rows.hessian(A, margins)[np.ix_(moving.ravel(), moving.ravel())]
        hessian += np.diag(np.broadcast_to(self.ridge[used], moving.shape)[moving])
        scales, step = 1 / np.sqrt(hessian.diagonal() + 1e-200), np.zeros(moving.shape)
        inverse = np.linalg.inv(hessian * scales * scales[:, None] + 1e-13 * np.eye(len(scales)))
        for _ in range(4):
            step[moving] = -scales * (inverse @ (scales * (A.T @ residuals + slopes)[moving]))
            residuals = residuals + self.rows.residual_change(margins, A @ step)
            slopes = slopes + self.ridge[used] * step
        return residuals
