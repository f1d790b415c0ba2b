"""Notice when a few rows, far larger than the rest, are what makes a fit slow or makes it fail."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import Floats
from cylogit._solvers import tempering
from cylogit._solvers.objective import OUT_OF_STEPS, STALLED, Algorithm, Fit, Goal, Terms

LEAST_LENGTH = 1e3  # times the median row's length, with each column in units of its own spread
STALLING = 1e4  # descent can stall behind a row so far, unawares
VERY_FAR, MOST_WAITS = 1e6, 50
MOST_ROWS = 200  # more than these are a heavy tail, which has no few rows to blame
MOST_MARGINS = 1000  # of those rows, since tempering solves a dense system in them
PATIENCE = 40  # passes at one strength, so that looking costs a small share
MANY_STEPS = 30
N_GROUPS = 16  # of rows, for the columns' units


class FarRowsFound(Exception):
    """Stops the algorithm in progress."""


class Watch:
    """A heartbeat that looks for far rows, once, if a fit is taking long."""

    def __init__(self, loss: exact.RowLoss, terms: Terms, strength: float) -> None:
        self.loss, self.terms, self.strength = loss, terms, strength
        self.heartbeat, self.work = loss.pulse.heartbeat, 0.0

    def __call__(self) -> None:
        if self.heartbeat is not None:
            self.heartbeat()
        self.work += max(exact.BEAT, min(self.loss.pass_work, 10 * exact.BEAT))  # a long pass beats less often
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
        lengths = relative_lengths(self.loss, faint[:, None])
        far = np.flatnonzero(lengths > LEAST_LENGTH)
        far = (
            far
            if len(far) <= min(MOST_ROWS, MOST_MARGINS / self.loss.n_outputs) and np.isfinite(lengths).all()
            else far[:0]
        )
        return far, lengths[far]


def solve(
    algorithm: Algorithm,
    loss: exact.RowLoss,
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


def relative_lengths(loss: exact.RowLoss, faint: Floats) -> Floats:
    """A column's unit comes from the group of rows in which it is smallest but present, which holds no outlier.

    Squares below `faint` are lost beside the penalty, so no unit is smaller.
    """
    loss = loss.subset(np.arange(loss.n_rows), np.ones(loss.n_rows))  # the original may be in the middle of a pass
    loss.pulse.heartbeat = None
    units = np.zeros((loss.width, 1))
    with np.errstate(all="ignore"):
        for group in np.array_split(np.arange(loss.n_rows), min(N_GROUPS, loss.n_rows)):
            ones = np.ones((len(group), 1))
            squares = loss.subset(group, ones[:, 0]).correlate(ones, True)
            np.maximum(units, 1 / (squares + faint), out=units, where=squares > 1e-300)
        lengths = loss.product(units, True)[:, 0]
        return np.sqrt(lengths / np.median(lengths))
