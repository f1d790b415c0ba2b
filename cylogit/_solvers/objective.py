"""What the exact solvers share: the penalty parameter by parameter, safe starts, and the record of one fit."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers.spec import Penalty

CONVERGED, OUT_OF_STEPS, STALLED, NOT_FINITE, UNDERFLOW, BAD_START = map(int, exact.Status)
SAFETY = exact.SAFETY


class Fit(NamedTuple):
    theta: Floats  # (width, n_outputs), acting on [X - center, 1]
    loss: float
    n_steps: int
    status: int
    suspect: bool = False
    ill_scaled: bool = False  # rounding may have hidden some direction from the solver


class Goal(NamedTuple):
    tol: float
    max_steps: int
    floor: float  # an objective below this means complete separation

    @property
    def certain_tol(self) -> float:
        """The tolerance for a true bound on the excess, which needs no margin of safety."""
        return max(exact.CERTAIN_SHARE * self.tol, 1e-14)


class Terms(NamedTuple):
    """The penalty at a strength of 1 / C = 1, with a row for each feature and for the intercept."""

    ridge: Floats
    lasso: Floats | None  # None for a smooth problem: no lasso and no bounds
    lower: Floats | None
    upper: Floats | None

    @classmethod
    def of(cls, penalty: Penalty, width: int, intercept: bool) -> "Terms":
        _, l1_ratio, factor, lower, upper = penalty
        ridge = _padded(1 - l1_ratio if factor is None else (1 - l1_ratio) * factor, 0, width, intercept)
        if lower is None and upper is None:
            if l1_ratio == 0:
                return cls(ridge, None, None, None)
        else:
            lower = _padded(-np.inf if lower is None else lower, -np.inf, width, intercept)
            upper = _padded(np.inf if upper is None else upper, np.inf, width, intercept)
        return cls(ridge, _padded(l1_ratio if factor is None else l1_ratio * factor, 0, width, intercept), lower, upper)

    def take(self, rows: NDArray[np.intp]) -> "Terms":
        return Terms(*(None if term is None else term[rows] for term in self))  # type: ignore[arg-type]

    def spread(self, n_outputs: int) -> "Terms":
        """With one value for each parameter."""
        if n_outputs == 1:
            return self
        return Terms(*(None if term is None else np.repeat(term, n_outputs) for term in self))  # type: ignore[arg-type]

    def penalty(self, theta: Floats) -> float:
        squares = 0.5 * np.einsum("j,jk,jk->", self.ridge, theta, theta)
        return float(squares if self.lasso is None else squares + np.einsum("j,jk->", self.lasso, np.abs(theta)))

    def rests(self, theta: Floats) -> NDArray[np.bool_]:
        """Which parameters are held at zero or on a bound."""
        rests = np.zeros(theta.shape, bool) if self.lasso is None else (theta == 0) & (self.lasso > 0)[:, None]
        if self.lower is not None and self.upper is not None:
            rests |= (theta == self.lower[:, None]) | (theta == self.upper[:, None])
        return rests

    def clip(self, theta: Floats) -> Floats:
        if self.lower is not None and self.upper is not None:
            np.clip(theta, self.lower.reshape(len(theta), -1), self.upper.reshape(len(theta), -1), out=theta)
        return theta


# Yields the minimum at each strength in turn, from (loss, terms, strengths, start, goal).
Algorithm: TypeAlias = Callable[[Any, Terms, Sequence[float], Floats | None, Goal], Iterator[Fit]]


def parameters_of(loss: exact.Loss, coef: Floats, intercept: Floats) -> Floats:
    """The inverse of `loss.coefficients`."""
    theta = np.empty((loss.width, loss.n_outputs))
    theta[: len(loss.center)] = coef.T
    theta[len(loss.center) :] = intercept + np.einsum("kj,j->k", coef, loss.center)
    return theta


def _padded(values: float | Floats, for_intercept: float, width: int, intercept: bool) -> Floats:
    padded = np.empty(width)
    padded[: width - intercept] = values
    if intercept:
        padded[-1] = for_intercept
    return padded


class Minimiser:
    """A Newton loop with its model, whose penalty can be rescaled between solves."""

    def __init__(self, model_type: type, loss: exact.Loss, terms: Terms, *model_arguments: object) -> None:
        self.terms = terms = terms.spread(loss.n_outputs)
        self.ridge = np.empty(loss.size)
        if terms.lasso is not None:
            self.lasso = np.empty(loss.size)
            model_arguments += (self.lasso, terms.lower, terms.upper)
        self.newton = exact.Newton(model_type(loss, self.ridge, *model_arguments))

    def minimise(self, strength: float, start: Floats | None, goal: Goal) -> Fit:
        """Solve from `start`, which is overwritten, unless the model with no features is a better place to begin."""
        newton, terms = self.newton, self.terms
        np.multiply(terms.ridge, strength, out=self.ridge)
        if terms.lasso is not None:
            np.multiply(terms.lasso, strength, out=self.lasso)
        theta, null_loss = newton.model.loss.null_model()
        status = BAD_START
        if start is not None:
            status = newton.minimise(terms.clip(start), goal.tol, goal.max_steps, 2 * null_loss, goal.floor)
        if start is None or status == BAD_START:
            start = terms.clip(theta)
            status = newton.minimise(start, goal.tol, goal.max_steps, math.inf, goal.floor)
        return Fit(start, newton.loss_value, newton.n_steps, status, newton.suspect, newton.ill_scaled)


class Trail:
    """The last solutions of a path, from which the next is predicted."""

    def __init__(self, start: Floats | None, keeps_signs: bool) -> None:
        self.start, self.keeps_signs = start, keeps_signs
        self.points: list[tuple[float, Floats]] = []
        self.resumed: Floats | None = None

    def add(self, strength: float, theta: Floats) -> None:
        self.start, self.resumed = theta, None
        self.points = [*self.points[-1:], (math.log(strength), theta)] if strength > 0 else []

    def restart(self, theta: Floats) -> None:
        """Go on from here, at the same strength."""
        self.resumed = theta

    def n_in_use(self) -> int:
        latest = self.start if self.resumed is None else self.resumed
        return 0 if latest is None else int(np.count_nonzero(latest.any(axis=1)))

    def copy(self) -> "Trail":
        return copy.copy(self)

    def reshape(self, change: Callable[[Floats], Floats]) -> None:
        self.start = None if self.start is None else change(self.start)
        self.resumed = None if self.resumed is None else change(self.resumed)
        self.points = [(position, change(theta)) for position, theta in self.points]

    def predict(self, strength: float) -> Floats | None:
        """Extend the line through the last two solutions, in log(strength)."""
        if self.resumed is not None:
            return self.resumed.copy()
        if self.start is None:
            return None
        if len(self.points) == 2 and strength > 0:
            (earlier, before), (later, last) = self.points
            ratio = (math.log(strength) - later) / (later - earlier) if later != earlier else 0
            if 0 < ratio < 1.5 and abs(later - earlier) < 1.2:
                theta = last + ratio * (last - before)
                if self.keeps_signs:
                    theta[theta * last <= 0] = 0
                return theta
        return self.start.copy()
