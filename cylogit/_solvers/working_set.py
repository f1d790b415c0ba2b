"""Lasso, elastic net and bounds on many features: solve on a few, check the rest, and add those that want in."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats
from cylogit._solvers.objective import CONVERGED, NOT_FINITE, Fit, Goal, Minimiser, Terms, Trail

FIRST_FEATURES = 64
NEAR = 0.9  # features whose pull is within this share of entering are added with those that must
ROUGH_TOL = 1e-3  # while the set is known to be incomplete
LOOKAHEAD = 8  # points of a path that are provided for at once, and on dense data checked in one pass


def pulls(gradients: Floats, terms: Terms, n_outputs: int) -> Floats:
    """The strength below which each feature would leave zero, from gradients laid side by side: (width, points)."""
    assert terms.lasso is not None
    if terms.lower is None or terms.upper is None:
        force = np.abs(gradients)
    else:
        force = np.maximum(gradients * (terms.lower < 0)[:, None], -gradients * (terms.upper > 0)[:, None])
    if n_outputs > 1:
        force = force.reshape(len(force), -1, n_outputs).max(axis=2)
    with np.errstate(over="ignore"):
        force /= terms.lasso[:, None] + 1e-300
    return force


class WorkingSet:
    def __init__(self, whole: exact.RowLoss, terms: Terms, start: Floats | None) -> None:
        assert terms.lasso is not None
        self.whole, self.terms, self.loss = whole, terms, exact.ColumnLoss(whole)
        p = whole.width - whole.intercept
        self.rows = np.arange(p, whole.width)  # of theta that the set holds, with the intercept's last
        self.outside = np.arange(whole.width) < p
        needed = terms.lasso == 0
        if terms.lower is not None and terms.upper is not None:
            needed |= (terms.lower > 0) | (terms.upper < 0)
        if start is not None:
            needed |= start.any(axis=1)
        self.trail = Trail(None, keeps_signs=True)
        self.add(np.flatnonzero(needed[:p]) if needed[:p].any() or whole.intercept else np.zeros(1, np.intp))
        if start is not None:
            self.trail.start = start[self.rows]

    def add(self, features: NDArray[np.intp]) -> None:
        self.loss.extend(features)
        place = len(self.rows) - self.whole.intercept
        self.rows = np.concatenate([self.rows[:place], features, self.rows[place:]])
        self.outside[features] = False
        self.minimiser = Minimiser(exact.ColumnProximal, self.loss, self.terms.take(self.rows))
        zeros = np.zeros((len(features), self.whole.n_outputs))
        self.trail.reshape(lambda theta: np.concatenate([theta[:place], zeros, theta[place:]]))

    def grow(self, pull: Floats, strength: float) -> bool:
        """Add the features that pull hardest, up to three for each one in use. True if some that must enter are left out."""
        wanted = np.flatnonzero((pull > NEAR * strength) & self.outside)
        room = max(FIRST_FEATURES, 3 * self.trail.n_in_use())
        incomplete = False
        if len(wanted) > room:
            order = np.argpartition(-pull[wanted], room)
            incomplete, wanted = pull[wanted[order[room]]] > strength, np.sort(wanted[order[:room]])
        if len(wanted):
            self.add(wanted)
        return incomplete

    def fit(self, strengths: Sequence[float], goal: Goal) -> tuple[list[Fit], Floats]:
        """Solve these points on the set, and measure every feature's pull at each."""
        fits, residuals, trail = [], [], self.trail.copy()
        for strength in strengths:
            fits.append(self.minimiser.minimise(strength, trail.predict(strength), goal))
            residuals.append(self.loss.residuals.copy())
            trail.add(strength, fits[-1].theta)
        return fits, pulls(self.whole.correlate(np.hstack(residuals)), self.terms, self.whole.n_outputs)

    def widen(self, fit: Fit) -> Fit:
        theta = np.zeros((self.whole.width, self.whole.n_outputs))
        theta[self.rows] = fit.theta
        return fit._replace(theta=theta)


def solve(
    loss: exact.RowLoss, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal
) -> Iterator[Fit]:
    working = WorkingSet(loss, terms, start)
    batch = 1 if isinstance(loss.X, Csr) else max(1, LOOKAHEAD // loss.n_outputs)
    known: list[tuple[float, Floats]] = []  # the pulls at the last two finished points
    done, spent, incomplete = 0, 0, start is None
    while done < len(strengths):
        ahead = strengths[done : done + (batch if len(known) == 2 and not incomplete else 1)]
        if len(known) == 2 and not spent and (_foresee(known, ahead[-1])[working.outside] > ahead[-1]).any():
            horizon = min(strengths[done : done + LOOKAHEAD])
            working.grow(np.maximum(_foresee(known, horizon), known[1][1] * horizon / known[1][0]), horizon)
        rough, steps_left = incomplete and goal.tol < ROUGH_TOL, max(goal.max_steps - spent, 0)
        fits, pull = working.fit(ahead, Goal(ROUGH_TOL if rough else goal.tol, steps_left, goal.floor))
        if not np.isfinite(pull[terms.lasso > 0].sum() if done == spent == 0 else 0):  # type: ignore[operator]
            yield working.widen(fits[0]._replace(status=NOT_FINITE))
        strongest = pull[working.outside].max(axis=0, initial=0)
        for point, (strength, fit) in enumerate(zip(ahead, fits, strict=True)):
            spent += max(fit.n_steps, 1)
            if fit.status == CONVERGED and (rough or strongest[point] > strength):
                working.trail.restart(fit.theta)
                incomplete = working.grow(pull[:, point], strength)
                break
            yield working.widen(fit._replace(n_steps=min(spent, goal.max_steps)))
            working.trail.add(strength, fit.theta)
            known = [*known[-1:], (strength, pull[:, point])] if strength > 0 else []
            done, spent = done + 1, 0


def _foresee(known: list[tuple[float, Floats]], strength: float) -> Floats:
    """The pulls at a later point, taken as linear in the strength."""
    (earlier, before), (later, last) = known
    with np.errstate(invalid="ignore", over="ignore"):
        return last + (last - before) * ((strength - later) / (later - earlier) if later != earlier else 0)
