"""What inference needs from the rows. Each function of a block returns something that `sum_rows` can add.

Parameters hold a vector for each class but the first, class by class, and act on [1, X - center]. A `root` holds
directions among them, as columns; those of a fit's own root have unit information.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats, Matrix, Problem
from cylogit._matrix.rowwise import class_shares, dense, design, gram, log_probabilities, row_weights


class Point(NamedTuple):
    """A value of the parameters."""

    center: Floats
    intercept: bool
    theta: Floats  # (n_classes - 1, intercept + p)

    def at(self, block: Problem) -> tuple[Any, Floats]:
        """The block's design, and its probabilities of every class."""
        Z = design(block.X, self.center, self.intercept)
        return Z, np.exp(log_probabilities(Z @ self.theta.T, block.offset))

    def uncentred(self, vectors: Floats) -> Floats:
        """Parameters, or directions as columns, as they act on X itself."""
        raw = vectors.reshape(*self.theta.shape, -1).copy()
        if self.intercept:
            raw[:, 0] -= self.center @ raw[:, 1:]
        return raw.reshape(vectors.shape)


def along(Z: Any, root: Floats) -> Floats:
    """How each row's log odds move along each direction: (n, n_classes - 1, directions)."""
    parts = root.reshape(len(root) // Z.shape[1], Z.shape[1], root.shape[1])
    return (Z @ parts[0])[:, None] if len(parts) == 1 else np.stack([Z @ part for part in parts], axis=1)


def jacobian(probability: Floats) -> Floats:
    """The slope of each class's probability in each log odds: (n, n_classes, n_classes - 1)."""
    slopes = -probability[:, :, None] * probability[:, None, :]
    classes = np.arange(probability.shape[1])
    slopes[:, classes, classes] = probability * (probability @ (1 - np.eye(len(classes))))  # no 1 - p, which cancels
    return slopes[:, :, 1:]


def _information_rows(block: Problem, probability: Floats, moves: Floats) -> Floats:
    """For each row, U such that U'U is its information: one line for two classes, else one a class."""
    weight = row_weights(block)
    if block.n_classes == 2:
        return moves * np.sqrt(weight * probability[:, 0] * probability[:, 1])[:, None, None]
    deviations = np.pad(moves, ((0, 0), (1, 0), (0, 0))) - probability[:, None, 1:] @ moves
    return deviations * np.sqrt(weight[:, None] * probability)[:, :, None]


def _squares(U: Floats) -> Floats:
    lines = U.reshape(U.shape[0] * U.shape[1], U.shape[2])
    return lines.T @ lines


def column_sums(block: Problem, point: Point) -> tuple[Floats, Floats]:
    """The weighted Gram matrix of the design, and the sum of each column's sizes."""
    Z = design(block.X, point.center, point.intercept)
    with np.errstate(over="ignore", invalid="ignore"):
        return gram(Z, row_weights(block)), abs(Z).sum(axis=0)


def column_moments(block: Problem, point: Point, directions: Floats) -> tuple[Floats, Floats]:
    """The moments that `rank.factorise` asks for, of the weighted design."""
    Z, weight = design(block.X, point.center, point.intercept), row_weights(block)
    moves = Z @ directions
    return Z.T @ (moves * weight[:, None]), gram(moves, weight)


def cross_sums(block: Problem, other_X: Matrix, point: Point, other: Point) -> tuple[Floats, Floats]:
    """The weighted products of this design with another model's, and the sums of squares of the other's columns."""
    Z, second = design(block.X, point.center, point.intercept), design(other_X, other.center, other.intercept)
    weighted = second * row_weights(block)[:, None]
    return dense(Z.T @ weighted), (second * weighted).sum(axis=0)


def information_moments(block: Problem, point: Point, root: Floats) -> tuple[Floats, Floats]:
    """H root and root' H root for the information H, free of the rounding errors of forming H."""
    Z, probability = point.at(block)
    moves = along(Z, root)
    pulls = jacobian(probability)[:, 1:] @ moves * row_weights(block)[:, None, None]
    cross = np.concatenate([Z.T @ pulls[:, k] for k in range(block.n_classes - 1)])
    return cross, _squares(_information_rows(block, probability, moves))


def firth_pull(block: Problem, point: Point, root: Floats) -> Floats:
    """The gradient of log det(H) / 2, for root root' = inverse(H). With two classes it is Z' h (1/2 - p)."""
    Z, probability = point.at(block)
    U = _information_rows(block, probability, along(Z, root))
    leverage = np.einsum("nkr,nkr->nk", U, U)
    own = leverage * probability[:, :1] if block.n_classes == 2 else leverage[:, 1:]
    others = leverage if block.n_classes == 2 else leverage.sum(axis=1, keepdims=True)
    return (Z.T @ (own - probability[:, 1:] * others)).T.ravel() / 2


def _scores(block: Problem, point: Point, root: Floats, power: float) -> Floats:
    """Each row's score along `root`, times (I - its share of the information)^power."""
    Z, probability = point.at(block)
    residual = (class_shares(block)[:, 1:] - probability[:, 1:]) * row_weights(block)[:, None]
    moves = along(Z, root)
    scores = np.einsum("nk,nkr->nr", residual, moves)
    if not power:
        return scores
    U = _information_rows(block, probability, moves)
    if block.n_classes == 2:
        leverage = np.einsum("nkr,nkr->nk", U, U)
    else:
        leverage, axes = np.linalg.eigh(U @ U.transpose(0, 2, 1))
        U = axes.transpose(0, 2, 1) @ U
    if leverage.max() > 1 - 1e-9:
        raise ValueError(
            "HC2 and HC3 divide by 1 - leverage, and a row has leverage 1: it alone decides a coefficient. "
            "Merge its level with another, or use HC0 or HC1."
        )
    if block.n_classes == 2:
        return scores * (1 - leverage) ** power
    # The lines of U are now orthogonal, with squared lengths h, and along each the score grows by (1 - h)^power.
    leverage = np.maximum(leverage, 1e-100)
    growth = np.expm1(power * np.log1p(-leverage)) / leverage
    return scores + np.einsum("nk,nkr->nr", growth * np.einsum("nkr,nr->nk", U, scores), U)


def sandwich_meat(block: Problem, point: Point, root: Floats, power: float) -> Floats:
    """The sum of the outer products of the rows' scores. `power` is 0 for HC0, -1/2 for HC2 and -1 for HC3."""
    scores = _scores(block, point, root, power)
    return scores.T @ scores


def group_totals(groups: NDArray[Any], values: Floats) -> tuple[NDArray[Any], Floats]:
    """The distinct groups, and the sum of the rows of `values` in each."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    return ordered[starts], np.add.reduceat(values[order], starts)


def cluster_scores(block: Problem, groups: NDArray[Any], point: Point, root: Floats) -> list[Any]:
    """The clusters that the block meets, with its part of their scores."""
    return [group_totals(groups, _scores(block, point, root, 0))]


def outcome_sums(block: Problem) -> tuple[Floats, int, float]:
    """Each class's weight; the number of rows; and the log-likelihood of fitting every row exactly."""
    shares, weight = class_shares(block), row_weights(block)
    entropy = weight @ (shares * np.log(shares + (shares == 0))).sum(axis=1)
    return weight @ shares, len(weight), float(entropy)


def binomial_constant(block: Problem, trials: Floats) -> float:
    """The sum of log choose(trials, successes), each times the row's sample weight."""
    from scipy.special import gammaln

    successes = np.rint(block.y * trials)
    ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
    return float(row_weights(block) / trials @ ways)


def intercept_sums(block: Problem, intercepts: Floats) -> tuple[float, Floats, Floats]:
    """The loss of a model with the offset and these intercepts alone, with its gradient and Hessian."""
    shares, weight = class_shares(block), row_weights(block)
    logs = log_probabilities(np.tile(intercepts, (len(weight), 1)), block.offset)
    probability = np.exp(logs)
    hessian = np.tensordot(weight, jacobian(probability)[:, 1:], 1)
    return -float(weight @ (shares * logs).sum(axis=1)), weight @ (probability - shares)[:, 1:], hessian


def probability_sums(block: Problem, point: Point, held: NDArray[np.bool_], values: Floats) -> tuple[Floats, Floats]:
    """Each class's weighted probability and its gradient, when the `held` columns of the design are set to `values`."""
    Z, weight, values = design(block.X, point.center, point.intercept), row_weights(block), values * held
    probability = np.exp(log_probabilities(Z @ (point.theta * ~held).T + point.theta @ values, block.offset))
    slopes = jacobian(probability).reshape(len(weight), -1) * weight[:, None]
    gradient = (Z.T @ slopes).T * ~held + np.outer(slopes.sum(axis=0), values)
    return weight @ probability, gradient.reshape(block.n_classes, -1)


def slope_sums(block: Problem, point: Point) -> tuple[Floats, Floats]:
    """The weighted `jacobian` J, (K, K - 1), and its gradient, (K, K - 1, parameters)."""
    Z, p = point.at(block)
    J = jacobian(p) * row_weights(block)[:, None, None]
    # J[k, l] = p[k] ([k = l] - p[l]), whose slope in the log odds c is J[k, c] ([k = l] - p[l]) - p[k] J[l, c].
    gradients = []
    for k in range(block.n_classes):
        gap = (np.arange(1, block.n_classes) == k) - p[:, 1:]
        bends = gap[:, :, None] * J[:, k, None, :] - p[:, k, None, None] * J[:, 1:]
        gradients.append((Z.T @ bends.reshape(len(p), -1)).T.reshape(block.n_classes - 1, -1))
    return J.sum(axis=0), np.array(gradients)


def non_binary_counts(block: Problem) -> Floats:
    """How many values of each column are neither 0 nor 1."""
    X = design(block.X, np.zeros(block.X.shape[1]), False)
    return (X != 0).sum(axis=0) - (X == 1).sum(axis=0)
