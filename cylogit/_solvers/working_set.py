"""Lasso, elastic net and bounds on many features: solve on a few, check the rest, and add those that want in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Csr, Floats
from cylogit._solvers.objective import CONVERGED, NOT_FINITE, Fit, Goal, Minimiser, Terms, Trail

FIRST_FEATURES = 64
NEAR = 0.9  # features whose pull is within this share of entering are added with those that must
ROUGH_TOL = 1e-3  # while the set is known to be incomplete
LOOKAHEAD = 8  # points of a path that are provided for at once, and on dense data checked in one pass


class Pulls:
    """Measures the strength below which each feature would leave zero."""

    def __init__(self, terms: Terms, n_outputs: int) -> None:
        assert terms.lasso is not None
        self.n_outputs, self.up = n_outputs, 1 / (terms.lasso + 1e-100)
        self.down = self.up
        if terms.lower is not None and terms.upper is not None:
            self.up, self.down = self.up * (terms.upper > 0), self.up * (terms.lower < 0)

    def ignore(self, rows: NDArray[Any]) -> None:
        self.up[rows] = self.down[rows] = 0

    def __call__(self, gradients: Floats) -> Floats:
        """(points, width), from the points' gradients laid side by side."""
        return exact.strongest_pulls(gradients, self.up, self.down, self.n_outputs)


class WorkingSet:
    def __init__(self, whole: exact.RowLoss, terms: Terms, start: Floats | None) -> None:
        assert terms.lasso is not None
        self.whole, self.terms, self.loss = whole, terms, exact.ColumnLoss(whole)
        p = whole.width - whole.intercept
        self.rows = np.arange(p, whole.width)  # of theta that the set holds, with the intercept's last
        self.pulls = Pulls(terms, whole.n_outputs)
        needed = terms.lasso == 0
        if terms.lower is not None and terms.upper is not None:
            needed |= (terms.lower > 0) | (terms.upper < 0)
        if start is not None:
            needed |= start.any(axis=1)
        self.checked = False  # for NaN outside the set
        self.trail = Trail(None, keeps_signs=True)
        self.add(np.flatnonzero(needed[:p]) if needed[:p].any() or whole.intercept else np.zeros(1, np.intp))
        if start is not None:
            self.trail.start = start[self.rows]

    def add(self, features: NDArray[np.intp]) -> None:
        self.loss.extend(features)
        place = len(self.rows) - self.whole.intercept
        self.rows = np.concatenate([self.rows[:place], features, self.rows[place:]])
        self.pulls.ignore(self.rows)
        self.minimiser = Minimiser(exact.ColumnProximal, self.loss, self.terms.take(self.rows))
        zeros = np.zeros((len(features), self.whole.n_outputs))
        self.trail.reshape(lambda theta: np.concatenate([theta[:place], zeros, theta[place:]]))

    def grow(self, pull: Floats, strength: float) -> bool:
        """Add the features that pull hardest, up to three for each one in use. True if a needed one is left out."""
        wanted = np.flatnonzero(pull > NEAR * strength)
        room = max(FIRST_FEATURES, 3 * self.trail.n_in_use())
        incomplete = False
        if len(wanted) > room:
            order = np.argpartition(-pull[wanted], room)
            incomplete, wanted = pull[wanted[order[room]]] > strength, np.sort(wanted[order[:room]])
        if len(wanted):
            self.add(wanted)
        return incomplete

    def provide(self, known: list[tuple[float, Floats]], strength: float) -> None:
        """Add the features likely to enter by this strength, taking their pulls as linear in it."""
        (earlier, before), (later, last) = known
        if earlier > later > strength:
            pull = last + (last - before) * ((later - strength) / (earlier - later))
            pull[self.rows] = 0
            self.grow(pull, strength)

    def fit(self, strengths: Sequence[float], goal: Goal) -> tuple[list[Fit], Floats]:
        """Solve these points on the set, and measure the other features' pulls at each."""
        fits, residuals, trail = [], [], self.trail.copy()
        for strength in strengths:
            fits.append(self.minimiser.minimise(strength, trail.predict(strength), goal))
            residuals.append(self.loss.residuals.copy())
            trail.add(strength, fits[-1].theta)
        gradients = self.whole.correlate(np.hstack(residuals))
        if not self.checked and not np.isfinite(gradients).all():
            fits[0] = fits[0]._replace(status=NOT_FINITE)
        self.checked = True
        return fits, self.pulls(gradients)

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
    done, provided, spent, incomplete = 0, 0, 0, start is None
    while done < len(strengths):
        if len(known) == 2 and done >= provided:
            provided = done + LOOKAHEAD
            working.provide(known, min(strengths[done:provided]))
        ahead = strengths[done : min(done + batch, provided) if done < provided and not incomplete else done + 1]
        rough, steps_left = incomplete and goal.tol < ROUGH_TOL, max(goal.max_steps - spent, 0)
        fits, pulls = working.fit(ahead, Goal(ROUGH_TOL if rough else goal.tol, steps_left, goal.floor))
        for strength, fit, pull in zip(ahead, fits, pulls, strict=True):
            spent += max(fit.n_steps, 1)
            if fit.status == CONVERGED and (rough or pull.max() > strength):
                working.trail.restart(fit.theta)
                incomplete = working.grow(pull, strength)
                break
            yield working.widen(fit._replace(n_steps=min(spent, goal.max_steps)))
            working.trail.add(strength, fit.theta)
            known = [*known[-1:], (strength, pull)]
            done, spent = done + 1, 0
