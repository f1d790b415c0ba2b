"""Notice when a few rows, far larger than the rest, are what makes a fit slow or makes it fail."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import AnyLoss, Floats, ShardedLoss
from cylogit._matrix.row_lengths import longest_rows
from cylogit._solvers import tempering
from cylogit._solvers.objective import OUT_OF_STEPS, STALLED, Algorithm, Fit, Goal, Terms

LEAST_LENGTH = 1e3  # times the median row's length, with each column in units of its own spread
STALLING = 1e4  # descent can stall behind a row so far, unawares
VERY_FAR, MOST_WAITS = 1e6, 50
MOST_ROWS = 200  # more than these are a heavy tail, which has no few rows to blame
MOST_MARGINS = 1000  # of those rows, since tempering solves a dense system in them
PATIENCE = 40  # passes at one strength, so that looking costs a small share
MANY_STEPS = 30


class FarRowsFound(Exception):
    """Stops the algorithm in progress."""


class Watch:
    """A heartbeat that looks for far rows, once, if a fit is taking long."""

    def __init__(self, loss: AnyLoss, terms: Terms, strength: float) -> None:
        self.loss, self.terms, self.strength = loss, terms, strength
        self.heartbeat, self.work = loss.pulse.heartbeat, 0.0
        # The work between two beats: a round, or in memory a share of a long pass.
        self.beat = max(exact.BEAT, min(loss.pass_work, math.inf if isinstance(loss, ShardedLoss) else 10 * exact.BEAT))

    def __call__(self) -> None:
        if self.heartbeat is not None:
            self.heartbeat()
        self.work += self.beat
        waited = self.work / (PATIENCE * self.loss.pass_work)
        # Rows that are only fairly far, such as long documents, are seldom the cause, so they get longer.
        if waited > 1 and len(self.found[0]) and waited > min(VERY_FAR / self.found[1].max(), MOST_WAITS):
            raise FarRowsFound

    @cached_property
    def found(self) -> tuple[NDArray[np.intp], Floats]:
        """The far rows, and how many times longer than the median row each is."""
        strength = self.strength * self.loss.n_rows / self.loss.class_totals.sum()  # against a row of average weight
        faint = strength * self.terms.ridge + (
            0 if self.terms.lasso is None else (min(strength, 1e100) * self.terms.lasso) ** 2
        )
        most = min(MOST_ROWS, MOST_MARGINS // self.loss.n_outputs)
        rows, lengths = longest_rows(self.loss, faint[:, None], most + 1)
        is_far = lengths > LEAST_LENGTH
        is_far &= is_far.sum() <= most and np.isfinite(lengths).all()
        return rows[is_far], lengths[is_far]


def solve(
    algorithm: Algorithm,
    loss: AnyLoss,
    terms: Terms,
    strengths: Sequence[float],
    start: Floats | None,
    goal: Goal,
) -> Iterator[Fit]:
    """Run the algorithm, and go on with far rows tempered if it needs that. That has a fresh allowance of steps."""
    watch, done = Watch(loss, terms, min(strengths)), 0
    many_steps = math.inf if terms.lasso is None else MANY_STEPS
    loss.pulse.heartbeat = watch
    try:
        for fit in algorithm(loss, terms, strengths, start, goal):
            is_troubled = (fit.suspect and fit.loss >= goal.floor) or fit.status in (STALLED, OUT_OF_STEPS)
            if (is_troubled or fit.n_steps > many_steps) and watch.found[1].max(initial=0) > (
                0 if is_troubled else STALLING
            ):
                start = fit.theta
                break
            yield fit
            start, done, watch.work = fit.theta, done + 1, 0.0
    except FarRowsFound:
        pass
    finally:
        loss.pulse.heartbeat = watch.heartbeat
    if done < len(strengths):
        yield from tempering.solve(algorithm, loss, *watch.found, terms, strengths[done:], start, goal)
