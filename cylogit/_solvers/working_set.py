"""Lasso, elastic net and bounds on many features: solve on a few, check the rest, and add those that want in."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Floats, compressed
from cylogit._matrix.mapped import is_mapped, zeros_on_disk
from cylogit._solvers import full_hessian
from cylogit._solvers.objective import CONVERGED, NOT_FINITE, Algorithm, Fit, Goal, Minimiser, Terms, Trail

FIRST_FEATURES = 64
LARGEST_COPY_OF_A_FILE = 32 << 20  # bytes; further columns of a memory map go to a temporary file
LARGEST_WHOLE = 1500  # parameters: once the set holds half of them, on many more rows, a stored Hessian is quicker
NEAR = 0.85  # features whose pull is within this share of entering are added with those that must
EAGER = 2  # a feature whose pull is this many times what it takes to enter will most likely stay
ROUGH_TOL = 2e-3  # while the set is known to be incomplete
LOOKAHEAD = 8  # points of a path that are provided for at once, and checked in one pass
WIDEST_BATCH = 1 << 18  # features: the gradients of a batch then take 16 MB


class Pulls:
    """Measures the strength below which each feature would leave zero."""

    def __init__(self, terms: Terms, n_outputs: int) -> None:
        assert terms.lasso is not None
        self.n_outputs, self.up = n_outputs, 1 / (terms.lasso + 1e-100)
        self.down = self.up
        if terms.lower is not None and terms.upper is not None:
            nearest = np.clip(0, terms.lower, terms.upper)
            self.up, self.down = self.up * (terms.upper > nearest), self.up * (terms.lower < nearest)

    def ignore(self, rows: NDArray[Any]) -> None:
        self.up[rows] = self.down[rows] = 0

    def __call__(self, gradients: Floats) -> Floats:
        """(points, width), from the points' gradients laid side by side."""
        return exact.strongest_pulls(gradients, self.up, self.down, self.n_outputs)


class WorkingSet:
    holds_columns = True

    def __init__(self, whole: exact.RowLoss, terms: Terms, start: Floats | None) -> None:
        assert terms.lasso is not None
        self.whole, self.terms = whole, terms
        self.loss = self.new_loss()
        p = whole.width - whole.intercept
        self.rows = np.arange(p, whole.width)  # of theta that the set holds, with the intercept's last
        self.pulls = Pulls(terms, whole.n_outputs)
        needed = terms.lasso == 0
        if terms.lower is not None and terms.upper is not None:
            needed |= (terms.lower > 0) | (terms.upper < 0)
        self.needed = needed
        if start is not None:
            needed = needed | start.any(axis=1)
        self.checked = False  # for NaN outside the set
        self.trail = Trail(None, keeps_signs=True)
        self.add(np.flatnonzero(needed[:p]) if needed[:p].any() or whole.intercept else np.zeros(1, np.intp))
        if start is not None:
            self.trail.start = start[self.rows]

    def new_loss(self) -> Any:
        return exact.ColumnLoss(self.whole)

    def extended_minimiser(self, features: NDArray[np.intp]) -> Minimiser:
        """For the set as it is once these features have joined its rows."""
        is_large = len(self.rows) * self.whole.n_rows * 8 > LARGEST_COPY_OF_A_FILE and is_mapped(self.whole.X)
        self.loss.extend(features, zeros_on_disk if is_large else None)
        return Minimiser(exact.ColumnProximal, self.loss, self.terms.take(self.rows))

    def residuals(self, fit: Fit) -> Floats:
        """What `gradients` needs to know of the point just solved."""
        return cast(exact.ColumnProximal, self.minimiser.newton.model).expected_residuals()

    def gradients(self, residuals: list[Floats]) -> Floats:
        return self.whole.correlate(np.hstack(residuals))

    def add(self, features: NDArray[np.intp]) -> None:
        place = len(self.rows) - self.whole.intercept
        self.rows = np.concatenate([self.rows[:place], features, self.rows[place:]])
        self.pulls.ignore(self.rows)
        self.minimiser = self.extended_minimiser(features)
        zeros = np.zeros((len(features), self.whole.n_outputs))
        self.trail.reshape(lambda theta: np.concatenate([theta[:place], zeros, theta[place:]]))

    def room(self) -> int:
        width, n_rows = self.whole.width, self.whole.n_rows
        growth = 16 if width <= n_rows else 4  # with fewer rows, most features that pull now will not be needed
        return max(FIRST_FEATURES, min(width, 8 * n_rows) // 256, growth * self.trail.n_in_use())

    def is_crowded(self, pull: Floats, strength: float) -> bool:
        """Whether most features will be in use. Until some are, all that share a strong factor pull hard, but
        with several classes it costs more to find that out than to be wrong."""
        n_in_use, n_eager = self.trail.n_in_use(), np.count_nonzero(pull > EAGER * strength)
        return (n_in_use > 1 or self.whole.n_outputs > 1) and bool(2 * (n_in_use + n_eager) > self.whole.width)

    def grow(self, pull: Floats, strength: float) -> bool:
        """Add the features that pull hardest, as there is room. True if the set may well need more."""
        wanted = np.flatnonzero(pull > NEAR * strength)
        room = self.room()
        incomplete = np.count_nonzero(pull[wanted] > strength) > len(self.rows) / 8
        if len(wanted) > room:
            order = np.argpartition(-pull[wanted], room)
            wanted = np.sort(wanted[order[:room]])
        if len(wanted):
            self.add(wanted)
        return bool(incomplete)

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
            residuals.append(self.residuals(fits[-1]))
            trail.add(strength, fits[-1].theta)
        gradients = self.gradients(residuals)
        if not self.checked and not np.isfinite(gradients).all():
            fits[0] = fits[0]._replace(status=NOT_FINITE)
        self.checked = True
        return fits, self.pulls(gradients)

    def widen(self, theta: Floats) -> Floats:
        whole = np.zeros((self.whole.width, self.whole.n_outputs))
        whole[self.rows] = theta
        return whole


def solve(
    loss: Any,
    terms: Terms,
    strengths: Sequence[float],
    start: Floats | None,
    goal: Goal,
    kind: type[WorkingSet] = WorkingSet,
    if_crowded: Algorithm | None = None,
) -> Iterator[Fit]:
    working = kind(loss, terms, start)
    batch = max(1, LOOKAHEAD // loss.n_outputs) if kind.holds_columns and loss.width <= WIDEST_BATCH else 1
    known: list[tuple[float, Floats]] = []  # the pulls at the last two finished points
    done, provided, spent, incomplete = 0, 0, 0, start is None
    while done < len(strengths):
        if len(known) == 2 and done >= provided:
            provided = done + LOOKAHEAD
            working.provide(known, min(strengths[done:provided]))
        if (
            kind.holds_columns
            and 2 * len(working.rows) > loss.width
            and loss.size <= min(LARGEST_WHOLE, loss.n_rows / 8)
        ):
            latest = working.trail.predict(strengths[done])
            start = None if latest is None else working.widen(latest)
            yield from full_hessian.solve(compressed(loss), terms, strengths[done:], start, goal)
            return
        ahead = strengths[done : min(done + batch, provided) if done < provided and not incomplete else done + 1]
        rough, steps_left = incomplete and goal.tol < ROUGH_TOL, max(goal.max_steps - spent, 0)
        fits, pulls = working.fit(ahead, Goal(ROUGH_TOL if rough else goal.tol, steps_left, goal.floor))
        for strength, fit, pull in zip(ahead, fits, pulls, strict=True):
            spent += max(fit.n_steps, 1)
            if fit.status == CONVERGED and (rough or pull.max() > strength):
                working.trail.restart(fit.theta)
                if if_crowded and working.is_crowded(pull, strength):
                    yield from if_crowded(loss, terms, strengths[done:], working.widen(fit.theta), goal)
                    return
                incomplete = working.grow(pull, strength)
                break
            yield fit._replace(theta=working.widen(fit.theta), n_steps=min(spent, goal.max_steps))
            working.trail.add(strength, fit.theta)
            known = [*known[-1:], (strength, pull)]
            done, spent = done + 1, 0
