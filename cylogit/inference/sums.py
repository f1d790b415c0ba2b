"""What inference needs from the rows. Each function of a block returns something that `sum_rows` can add.

Parameters hold a vector for each class but the first, class by class, and act on [1, X - center]. A `root` holds
directions among them, as columns; those of a fit's own root have unit information.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import algebra
from cylogit._matrix import Csr, Floats, Matrix, Problem, make_loss
from cylogit._matrix.rowwise import class_shares, dense, design, gram, log_probabilities, row_weights


class Design:
    """Products with a block's [1, X - center], which the kernels read in place."""

    def __init__(self, block: Problem, point: "Point") -> None:
        self._first, self.width = int(point.intercept), point.theta.shape[1]
        X: Any = block.X
        center: Any = point.center
        if isinstance(X, Csr):  # the kernels take sparse rows as already centred
            if point.center.any():
                X = design(X, point.center, False)
                X = X if isinstance(X, np.ndarray) else Csr(X.data, X.indices, X.indptr, X.shape)
            center = False
        self._loss = make_loss(Problem(X, block.y), point.intercept, point.n_threads, center=center)

    def times(self, vectors: Floats) -> Floats:
        """Z @ vectors."""
        if not vectors.size:
            return np.zeros((self._loss.n_rows, 0))
        moved = np.concatenate((vectors[self._first :], vectors[: self._first]))  # the kernels' intercept is last
        return self._loss.product(np.ascontiguousarray(moved))

    def sums(self, values: Floats) -> Floats:
        """values' @ Z."""
        if not values.size:
            return np.zeros((0, self.width))
        return np.roll(self._loss.correlate(np.ascontiguousarray(values)).T, self._first, axis=1)

    def along(self, root: Floats) -> Floats:
        """How each row's log odds move along each direction: (n, n_classes - 1, directions)."""
        if len(root) == self.width:
            return self.times(root)[:, None]
        return np.stack([self.times(part) for part in np.split(root, len(root) // self.width)], axis=1)


class Point(NamedTuple):
    """A value of the parameters."""

    center: Floats
    intercept: bool
    theta: Floats  # (n_classes - 1, intercept + p)
    n_threads: int = 1

    def at(self, block: Problem) -> tuple[Design, Floats]:
        """The block's design, and its probabilities of every class."""
        Z = Design(block, self)
        return Z, np.exp(log_probabilities(Z.times(self.theta.T), block.offset))

    def uncentred(self, vectors: Floats) -> Floats:
        """Parameters, or directions as columns, as they act on X itself."""
        raw = vectors.reshape(*self.theta.shape, vectors.size // self.theta.size).copy()
        if self.intercept:
            raw[:, 0] -= self.center @ raw[:, 1:]
        return raw.reshape(vectors.shape)


def jacobian(probability: Floats) -> Floats:
    """The slope of each class's probability in each log odds: (n, n_classes, n_classes - 1)."""
    slopes = -probability[:, :, None] * probability[:, None, :]
    classes = np.arange(probability.shape[1])
    slopes[:, classes, classes] = probability * (probability @ (1 - np.eye(len(classes))))  # no 1 - p, which cancels
    return slopes[:, :, 1:]


def _information_rows(block: Problem, probability: Floats, moves: Floats) -> tuple[Floats, Floats]:
    """For each row, U and s such that U' diag(s) U is its information: one line for two classes, else one a class."""
    weighted = row_weights(block)[:, None] * probability[:, block.n_classes == 2 :]
    if block.n_classes == 2:
        return moves, weighted * probability[:, :1]
    return np.pad(moves, ((0, 0), (1, 0), (0, 0))) - probability[:, None, 1:] @ moves, weighted


def _leverages(U: Floats, scales: Floats) -> Floats:
    return np.einsum("nkr,nkr->nk", U, U) * scales


def column_sums(block: Problem, point: Point) -> tuple[Floats, Floats]:
    """The weighted Gram matrix of the design, and the sum of each column's sizes."""
    Z = design(block.X, point.center, point.intercept)
    with np.errstate(over="ignore", invalid="ignore"):
        return gram(Z, row_weights(block)), abs(Z).sum(axis=0)


def column_moments(block: Problem, point: Point, directions: Floats) -> tuple[Floats, Floats]:
    """The moments that `rank.factorise` asks for, of the weighted design."""
    Z, weight = Design(block, point), row_weights(block)
    moves = Z.times(directions)
    return Z.sums(moves * weight[:, None]).T, gram(moves, weight)


def cross_sums(block: Problem, other_X: Matrix, point: Point, other: Point) -> tuple[Floats, Floats]:
    """The weighted products of this design with another model's, and the sums of squares of the other's columns."""
    Z, second = design(block.X, point.center, point.intercept), design(other_X, other.center, other.intercept)
    weighted = second * row_weights(block)[:, None]
    return dense(Z.T @ weighted), (second * weighted).sum(axis=0)


def information_moments(block: Problem, point: Point, root: Floats) -> tuple[Floats, Floats]:
    """H root and root' H root for the information H, free of the rounding errors of forming H."""
    Z, probability = point.at(block)
    moves = Z.along(root)
    pulls = jacobian(probability)[:, 1:] @ moves * row_weights(block)[:, None, None]
    cross = np.concatenate([Z.sums(pulls[:, k]).T for k in range(block.n_classes - 1)])
    U, scales = _information_rows(block, probability, moves)
    return cross, gram(U.reshape(scales.size, root.shape[1]), scales.ravel())


def firth_pull(block: Problem, point: Point, root: Floats) -> Floats:
    """The gradient of log det(H) / 2, for root root' = inverse(H). With two classes it is Z' h (1/2 - p)."""
    Z, probability = point.at(block)
    leverage = _leverages(*_information_rows(block, probability, Z.along(root)))
    own = leverage * probability[:, :1] if block.n_classes == 2 else leverage[:, 1:]
    others = leverage if block.n_classes == 2 else leverage.sum(axis=1, keepdims=True)
    return Z.sums(own - probability[:, 1:] * others).ravel() / 2


def _scores(block: Problem, point: Point, root: Floats, power: float) -> tuple[Floats, Floats]:
    """Each row's score along `root`, times (I - its share of the information)^power, as a vector and its multiple."""
    Z, probability = point.at(block)
    moves = Z.along(root)
    if block.n_classes == 2:
        residual = block.y * probability[:, 0] - (1 - block.y) * probability[:, 1]  # no 1 - p, which cancels
        if power:
            residual *= _shortfall(_leverages(*_information_rows(block, probability, moves)))[:, 0] ** power
        return moves[:, 0], residual if block.weight is None else residual * block.weight
    scores = np.einsum("nk,nkr->nr", (class_shares(block) - probability)[:, 1:], moves)
    if power:
        U, scales = _information_rows(block, probability, moves)
        U *= np.sqrt(scales)[:, :, None]
        leverage, axes = np.linalg.eigh(U @ U.transpose(0, 2, 1))
        # These lines are orthogonal, with squared lengths h, and along each the score grows by (1 - h)^power.
        U, leverage = axes.transpose(0, 2, 1) @ U, np.maximum(leverage, 1e-12)
        growth = (_shortfall(leverage) ** power - 1) / leverage
        scores += np.einsum("nk,nkr->nr", growth * np.einsum("nkr,nr->nk", U, scores), U)
    return scores, row_weights(block)


def _shortfall(leverage: Floats) -> Floats:
    if leverage.max() > 1 - 1e-9:
        raise ValueError(
            "HC2 and HC3 divide by 1 - leverage, and a row has leverage 1: it alone decides a coefficient. "
            "Merge its level with another, or use HC0 or HC1."
        )
    return 1 - leverage


def sandwich_meat(block: Problem, point: Point, root: Floats, power: float) -> Floats:
    """The sum of the outer products of the rows' scores. `power` is 0 for HC0, -1/2 for HC2 and -1 for HC3."""
    vectors, multiples = _scores(block, point, root, power)
    return gram(vectors, multiples * multiples)


@dataclass
class ClusterScores:
    """The scores of some clusters. A block holds only those that it meets; a sum makes room for all."""

    n_groups: int
    groups: NDArray[np.intp]
    scores: Floats
    met: NDArray[np.bool_] | None = None  # in a sum, which of all the groups have rows

    def __iadd__(self, other: "ClusterScores") -> "ClusterScores":
        if self.met is None:
            met, scores = np.zeros(self.n_groups, dtype=bool), np.zeros((self.n_groups, self.scores.shape[1]))
            met[self.groups], scores[self.groups] = True, self.scores
            self.met, self.scores, self.groups = met, scores, np.arange(self.n_groups)
        self.met[other.groups] |= True if other.met is None else other.met
        self.scores[other.groups] += other.scores
        return self

    def __len__(self) -> int:
        return len(self.groups) if self.met is None else int(self.met.sum())


def cluster_scores(block: Problem, groups: NDArray[Any], n_groups: int, point: Point, root: Floats) -> ClusterScores:
    """The block's part of each cluster's score."""
    vectors, multiples = _scores(block, point, root, 0)
    return ClusterScores(n_groups, *algebra.group_totals(groups, np.ascontiguousarray(vectors), multiples, n_groups))


def outcome_sums(block: Problem) -> tuple[Floats, float]:
    """Each class's weight, and the log-likelihood of fitting every row exactly."""
    shares, weight = class_shares(block), row_weights(block)
    entropy = weight @ (shares * np.log(shares + (shares == 0))).sum(axis=1)
    return weight @ shares, float(entropy)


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
    Z, weight, values = Design(block, point), row_weights(block), values * held
    probability = np.exp(log_probabilities(Z.times((point.theta * ~held).T) + point.theta @ values, block.offset))
    slopes = jacobian(probability).reshape(len(weight), -1) * weight[:, None]
    gradient = Z.sums(slopes) * ~held + np.outer(slopes.sum(axis=0), values)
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
        gradients.append(Z.sums(bends.reshape(len(p), -1)).reshape(block.n_classes - 1, -1))
    return J.sum(axis=0), np.array(gradients)


def non_binary_counts(block: Problem) -> Floats:
    """How many values of each column are neither 0 nor 1."""
    X = design(block.X, np.zeros(block.X.shape[1]), False)
    return (X != 0).sum(axis=0) - (X == 1).sum(axis=0)
