"""Notice when a few rows, far larger than the rest, are what makes a fit slow or makes it fail."""

import math
from collections.abc import Callable, Iterator, Sequence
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
LONG_WAIT = 5


class FarRowsFound(Exception):
    """Stops the algorithm in progress."""


class Watch:
    """A heartbeat that looks for far rows, once, if a fit is taking long. After a long wait it calls `if_slow`."""

    def __init__(self, loss: AnyLoss, terms: Terms, strength: float, if_slow: Callable[[], None]) -> None:
        self.loss, self.terms, self.strength, self.if_slow = loss, terms, strength, if_slow
        self.is_looking = True
        self.heartbeat, self.work = loss.pulse.heartbeat, 0.0
        # The work between two beats: a round, or in memory a share of a long pass.
        self.beat = max(exact.BEAT, min(loss.pass_work, math.inf if isinstance(loss, ShardedLoss) else 10 * exact.BEAT))

    def __call__(self) -> None:
        if self.heartbeat is not None:
            self.heartbeat()
        self.work += self.beat
        waited = self.work / (PATIENCE * self.loss.pass_work)
        # Rows that are only fairly far, such as long documents, are seldom the cause, so they get longer.
        if self.is_looking and waited > 1 and waited > min(VERY_FAR / self.found[1].max(initial=1), MOST_WAITS):
            self.stop_for(0)
        if waited > LONG_WAIT:
            self.if_slow()

    def stop_for(self, length: float) -> None:
        if self.found[1].max(initial=0) > length:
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
    if_slow: Callable[[], None],
) -> Iterator[Fit]:
    """Run the algorithm, and go on with far rows tempered if it needs that. That has a fresh allowance of steps."""
    watch, done = Watch(loss, terms, min(strengths), if_slow), 0
    many_steps = math.inf if terms.lasso is None else MANY_STEPS
    loss.pulse.heartbeat = watch
    try:
        for fit in algorithm(loss, terms, strengths, start, goal):
            start = fit.theta
            if (fit.suspect and fit.loss >= goal.floor) or fit.status in (STALLED, OUT_OF_STEPS):
                watch.stop_for(0)
            elif fit.n_steps > many_steps:
                watch.stop_for(STALLING)
            yield fit
            done, watch.work = done + 1, 0.0
    except FarRowsFound:
        watch.is_looking, watch.work = False, 0.0
        for fit in tempering.solve(algorithm, loss, *watch.found, terms, strengths[done:], start, goal):
            yield fit
            watch.work = 0.0
    finally:
        loss.pulse.heartbeat = watch.heartbeat
