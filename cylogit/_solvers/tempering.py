"""Fits with a few far rows, by a method of multipliers.

A far row is all but a constraint: its loss turns from flat to steep over a tiny move of theta. With a temper t < 1 and
an anchor a, its margins z count as m = t z + (1 - t) a, and its loss as

    (logloss(m) - (1 - t) logloss(a)) / t.

That is as steep but 1 / t times smoother. By convexity it is at most logloss(z), and it agrees at z = a. So each
tempered fit bounds the minimum from below, and its m is the next anchor. Moving theta until z = m gives a bound from
above. The tempers rise until the two meet.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cylogit._kernels import exact
from cylogit._matrix import AnyLoss, Floats, ShardedLoss
from cylogit._matrix.losses import Tempers, with_tempers
from cylogit._solvers.objective import CONVERGED, OUT_OF_STEPS, STALLED, Algorithm, Fit, Goal, Terms

FIRST_LENGTH = 10  # of a tempered row, in median rows
GROWTH = 5  # of the tempers in a round
FIRST_TOL = 1e-3
MOST_PROJECTIONS = 10
IDLE = 1e-10  # a row's pull, as a share of the objective
LEAST_GAP = 1e-11
POLISHING_STEPS = 30
PROMISED_GAP = 3e-7


class Point(NamedTuple):
    objective: float
    loss: float
    theta: Floats


class FarRows:
    """Margins here have a column for every class, even of two, and are 0 in that of the row's own class."""

    def __init__(self, loss: AnyLoss, rows: NDArray[np.intp], own_loss: exact.RowLoss, lengths: Floats) -> None:
        self.whole, self.rows, self.loss = loss, rows, own_loss
        self.lengths, y, self.weight = lengths[:, None], self.loss.y, cast(Floats, self.loss.weight)
        self.outputs = slice(1 if loss.n_outputs == 1 else 0, None)
        self.shares = np.c_[1 - y, y] if loss.n_outputs == 1 else np.eye(loss.n_outputs)[y.astype(np.intp)]
        self.own = self.shares.argmax(axis=1)[:, None]
        self.offset = self.spread(np.zeros((len(y), 1)) if self.loss.offset is None else self.loss.offset)
        self.is_idle = np.zeros(self.shares.shape, bool)
        self.temper = FIRST_LENGTH / self.lengths
        self.anchor = self.relative(np.log(np.maximum(self.shares, 1 / self.lengths)))

    def relative(self, margins: Floats) -> Floats:
        return margins - np.take_along_axis(margins, self.own, axis=1)

    def spread(self, by_output: Floats) -> Floats:
        margins = np.zeros_like(self.shares)
        margins[:, self.outputs] = by_output.reshape(len(margins), -1)
        return self.relative(margins)

    def margins(self, theta: Floats) -> Floats:
        return self.spread(self.loss.product(theta)) + self.offset

    def losses(self, margins: Floats) -> Floats:
        return self.weight * (np.logaddexp.reduce(margins, axis=1) - (self.shares * margins).sum(axis=1))

    def tempered_loss(self) -> tuple[AnyLoss, float]:
        """The loss to minimise, and the constant by which it exceeds the tempered one."""
        whole, excess = self.whole, 1 / self.temper - 1
        pull = excess * self.anchor
        tempers = Tempers(self.rows, self.temper[:, 0], (pull - pull[:, :1])[:, self.outputs])
        loss = whole.with_tempers(tempers) if isinstance(whole, ShardedLoss) else with_tempers(whole, tempers)
        return loss, float(excess[:, 0] @ self.losses(self.anchor))

    def move_anchors(self, theta: Floats, objective: float) -> None:
        """An anchor goes no lower than where its row is idle, so that the row can soon come back."""
        moved = self.anchor + self.temper * (self.margins(theta) - self.anchor)
        idle = np.log(np.minimum(IDLE * objective / self.weight[:, None], 1e-3) / self.lengths)
        self.anchor, self.is_idle = np.maximum(moved, idle), moved < idle

    def project(self, theta: Floats, ease: Floats, terms: Terms) -> tuple[Floats, NDArray[np.bool_]]:
        """The nearest theta, where each entry moves with this ease, whose margins are at most the anchors. A margin is
        also drawn up to its anchor, unless that takes more force than the row exerts.

        With it come the strained rows, which took far more force than their anchors account for.
        """
        target = self.anchor - 1e-14 * self.lengths * (self.shares == 0) * (self.temper < 1)  # clear of rounding
        pulls = self.weight[:, None] * np.exp(target - np.logaddexp.reduce(target, axis=1, keepdims=True))
        pulls[self.shares > 0] = np.inf
        is_rival = np.arange(self.shares.shape[1]) != self.own
        held, forces, moved = is_rival & ~self.is_idle, np.zeros_like(target), theta
        for _ in range(MOST_PROJECTIONS):
            missing = target - self.margins(terms.clip(moved.copy()))
            wanted = (held & (forces < pulls)) | (is_rival & (missing < -0.1))
            if (wanted == held).all() and (abs(missing[held]) < 1e-4).all():
                break
            held, forces = wanted, forces * wanted
            moved = theta + self.move(forces, ease)
            within = terms.clip(moved.copy())
            forces += self.forces_for(target - self.margins(within), held, ease * (within == moved))
            moved = theta + self.move(forces, ease)
        usual = 3 * (np.minimum(pulls, 1) + self.weight[:, None] / self.lengths)
        strained = (abs(forces) > np.maximum(usual, 1e-3 * abs(forces).max())).any(axis=1)
        return terms.clip(moved), strained

    def forces_for(self, missing: Floats, held: NDArray[np.bool_], ease: Floats) -> Floats:
        """Those on the held margins that make up what they are missing."""
        forces, gram = np.zeros_like(missing), np.empty((held.sum(), held.sum()))
        for row, place in zip(gram, np.flatnonzero(held), strict=True):
            forces.flat[place] = 1
            row[:] = self.spread(self.loss.product(self.move(forces, ease)))[held]
            forces.flat[place] = 0
        scales = (gram.diagonal() > 1e-250) / np.sqrt(gram.diagonal() + 1e-300)
        forces[held] = scales * np.linalg.lstsq(gram * scales * scales[:, None], scales * missing[held], 1e-13)[0]
        return forces

    def move(self, forces: Floats, ease: Floats) -> Floats:
        """What these forces on the margins do to theta."""
        balanced = forces.copy()
        np.put_along_axis(balanced, self.own, -forces.sum(axis=1, keepdims=True), axis=1)
        return ease * self.loss.correlate(np.ascontiguousarray(balanced[:, self.outputs]))

    def raise_tempers(self, theta: Floats, strained: NDArray[np.bool_]) -> None:
        """A row that is strained or keeps a real loss at theta is no mere constraint, and needs a temper of 1."""
        has_loss = strained | (self.losses(self.margins(theta)) > 0.01 * self.weight)
        self.temper = np.minimum(self.temper * np.where(has_loss, 300, GROWTH)[:, None], 1)


def solve(
    algorithm: Algorithm,
    loss: AnyLoss,
    rows: NDArray[np.intp],
    lengths: Floats,
    terms: Terms,
    strengths: Sequence[float],
    start: Floats | None,
    goal: Goal,
) -> Iterator[Fit]:
    own_loss = loss.gathered(rows) if isinstance(loss, ShardedLoss) else loss.subset(rows, np.ones(len(rows)))
    for strength in strengths:
        fit = _close_gap(algorithm, FarRows(loss, rows, own_loss, lengths), terms, strength, start, goal)
        if goal.tol < LEAST_GAP and fit.status == CONVERGED:
            fit = _polish(algorithm, loss, terms, strength, fit, goal)
        start = fit.theta
        yield fit


def _polish(algorithm: Algorithm, loss: AnyLoss, terms: Terms, strength: float, fit: Fit, goal: Goal) -> Fit:
    """The last digits of the coefficients no longer show in the gap. From so near, plain steps can find them."""
    polished = next(
        algorithm(loss, terms, [strength], fit.theta, goal._replace(max_steps=min(POLISHING_STEPS, goal.max_steps)))
    )
    before, after = (loss.evaluate(each.theta)[0] + strength * terms.penalty(each.theta) for each in (fit, polished))
    return fit._replace(theta=polished.theta, loss=polished.loss) if after <= before * (1 + 1e-13) else fit


def _close_gap(
    algorithm: Algorithm, far: FarRows, terms: Terms, strength: float, start: Floats | None, goal: Goal
) -> Fit:
    def measured(theta: Floats) -> Point:
        value = far.whole.evaluate(theta)[0]
        return Point(value + strength * terms.penalty(theta), value, theta)

    def better(point: Point, other: Point) -> Point:
        return other if other.objective < point.objective else point

    null = terms.clip(far.whole.null_model()[0])
    best = better(Point(math.inf, math.inf, null), measured(null))
    if start is not None:
        best = better(best, measured(terms.clip(start.copy())))
    tol, spent = FIRST_TOL, 0
    while True:
        tempered, constant = far.tempered_loss()
        inner = Goal(tol * best.objective / (best.objective + constant), max(goal.max_steps - spent, 0), goal.floor)
        fit = next(algorithm(tempered, terms, [strength], start, inner))
        spent += max(fit.n_steps, 1)
        if fit.status not in (CONVERGED, STALLED, OUT_OF_STEPS):
            return fit
        lower = tempered.evaluate(fit.theta)[0] - constant + strength * terms.penalty(fit.theta)
        far.move_anchors(fit.theta, min(best.objective, abs(lower)))
        ease, rests = 1 / (tempered.moments(True) + strength * terms.ridge[:, None] + 1e-300), terms.rests(fit.theta)
        start, strained = far.project(fit.theta, ease * ~rests, terms)
        projected = measured(start)
        if rests.any() and projected.objective > (1 + max(tol, 1e-13)) * lower:
            # Parameters leave zero or a bound only if no others can do their work.
            theta, loose_strained = far.project(fit.theta, ease * np.where(rests, 1e-8, 1), terms)
            loose = measured(theta)
            if (1 + 0.1 * max(tol, 1e-12)) * loose.objective < projected.objective:
                start, strained, projected = theta, loose_strained, loose
        best = better(better(best, measured(fit.theta)), projected)
        found = fit._replace(theta=best.theta, loss=best.loss, n_steps=min(spent, goal.max_steps))
        if best.objective < goal.floor:
            return found._replace(status=CONVERGED, suspect=True)
        gap, is_tight = abs(1 - lower / best.objective), tol <= goal.tol
        if fit.status == OUT_OF_STEPS or (is_tight and fit.status == CONVERGED and gap <= max(goal.tol, LEAST_GAP)):
            return found
        if is_tight and far.temper.min() == 1:  # no round can do better
            return found if gap < PROMISED_GAP else found._replace(status=STALLED)
        far.raise_tempers(start, strained)
        tol = min(0.01 * tol, gap**2)
        tol = tol if tol > 100 * goal.tol else 0.3 * goal.tol
