"""A working set on rows that stay with their workers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers import crowded, limited_memory, working_set
from cylogit._solvers.objective import Fit, Goal, Minimiser, Terms, Trail
from cylogit._solvers.working_set import FIRST_FEATURES, Pulls, WorkingSet

LARGEST_SHARDED_SET = 6000  # parameters: each block then returns a Hessian of 288 MB


class SetTooLarge(Exception):
    """Stops the working set."""


class ShardedWorkingSet(WorkingSet):
    """The workers pick the set's columns out of their blocks, and the client holds the set's Hessian."""

    whole: Any
    holds_columns = False

    def new_loss(self) -> None:
        return None

    def extended_minimiser(self, features: NDArray[np.intp]) -> Minimiser:
        loss = self.whole.on_features(self.rows[: len(self.rows) - self.whole.intercept])
        return Minimiser(exact.Proximal, loss, self.terms.take(self.rows))

    def residuals(self, fit: Fit) -> Floats:
        return self.widen(fit.theta)

    def gradients(self, residuals: list[Floats]) -> Floats:
        return self.whole.gradients(residuals)

    def grow(self, pull: Floats, strength: float) -> bool:
        """A large set that is all in use, with too many more wanting in, would only take dear steps to its limit."""
        most, n_in_use = LARGEST_SHARDED_SET // self.whole.n_outputs, self.trail.n_in_use()
        if n_in_use > max(most // 8, 0.9 * len(self.rows)) and n_in_use + np.count_nonzero(pull > strength) > most:
            raise SetTooLarge
        return super().grow(pull, strength)

    def room(self) -> int:
        """The Hessian grows as the square of the set, so features that are not in use leave before it grows large."""
        most = LARGEST_SHARDED_SET // self.whole.n_outputs
        if len(self.rows) + super().room() > most // 4:
            self.drop_unused()
        return max(1, min(super().room(), max(FIRST_FEATURES, len(self.rows)), most - len(self.rows)))

    def drop_unused(self) -> None:
        trail = self.trail
        thetas = [theta for theta in (trail.start, trail.resumed) if theta is not None]
        kept = self.needed[self.rows] | np.hstack(thetas).any(axis=1)
        if kept.any() and not kept.all():
            self.rows, self.pulls = self.rows[kept], Pulls(self.terms, self.whole.n_outputs)
            trail.reshape(lambda theta: theta[kept])
            self.add(self.rows[:0])

    def add(self, features: NDArray[np.intp]) -> None:
        if (len(self.rows) + len(features)) * self.whole.n_outputs > LARGEST_SHARDED_SET:
            raise SetTooLarge
        super().add(features)


def solve(loss: Any, terms: Terms, strengths: Sequence[float], start: Floats | None, goal: Goal) -> Iterator[Fit]:
    """L-BFGS takes over from a set that outgrows its Hessian."""
    done = 0
    try:
        for fit in working_set.solve(loss, terms, strengths, start, goal, ShardedWorkingSet):
            yield fit
            start, done = fit.theta, done + 1
    except SetTooLarge:
        minimiser, trail = crowded.new_minimiser(loss, terms), Trail(start, keeps_signs=True)
        for strength in strengths[done:]:
            fit = minimiser.minimise(strength, trail.predict(strength), goal)
            yield limited_memory.with_suspicion(fit, loss, goal)
            trail.add(strength, fit.theta)
