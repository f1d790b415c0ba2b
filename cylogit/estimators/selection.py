"""Choosing a penalty from held-out scores of shape (folds, l1 ratios, Cs)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix import Floats
from cylogit._warnings import warn

LEVEL_SHARE = 0.02  # a curve has levelled off once a decade of C adds under this share of its whole rise


class Choice(NamedTuple):
    """The fits whose mean is the model, or the start of its refit: each one's fold, and its place in the grid."""

    folds: NDArray[np.intp]
    ratios: NDArray[np.intp]
    Cs: NDArray[np.intp]


class Selection:
    """Where the mean score is best. Folds with no score, such as an ROC area of one class, do not count."""

    def __init__(self, scores: Floats, Cs: Floats) -> None:
        self.scores, self.Cs = scores, Cs
        self.usable = ~np.isnan(scores).all(axis=(1, 2))
        if not self.usable.any() or np.isnan(scores[self.usable].sum(axis=0)).all():
            raise ValueError("No value of C has a score: the scorer gave NaN, or the held-out rows have no weight.")
        self.ratio, self.best = _best_point(scores[self.usable].sum(axis=0))
        self.means = scores[self.usable, self.ratio].mean(axis=0)
        C = Cs[self.best]
        self.edge = None if np.inf == C or Cs.min() == Cs.max() else {Cs.min(): "lower", Cs.max(): "upper"}.get(C)

    def still_rising(self) -> bool:
        """Whether the best score is at an edge of the grid, and has not levelled off there."""
        if self.edge is None:
            return False
        decades = np.abs(np.log10(self.Cs) - np.log10(self.Cs[self.best]))
        inner = np.where(decades > 0, np.abs(np.minimum(decades, 100) - 1), np.inf).argmin()
        gains = self.means[self.best] - self.means
        return bool(gains[inner] > LEVEL_SHARE * np.nanmax(gains) * min(decades[inner], 2))

    def warn_of_doubts(self, grid_from_data: bool) -> None:
        """Say what may make the choice a poor one."""
        if not self.usable.all():
            unusable = np.flatnonzero(~self.usable).tolist()
            warn(UserWarning(f"The folds {unusable} have no score, and do not count in the choice of C."))
        where = f"The best C, {self.Cs[self.best]:.3g}, is at the {self.edge} edge of the grid"
        if self.edge == "lower" and grid_from_data:
            warn(UserWarning(f"{where}, where every penalised coefficient is close to zero."))
        elif self.still_rising():
            beyond = "smaller" if self.edge == "lower" else "larger"
            warn(UserWarning(f"{where}, and the score is still rising there. Pass Cs with {beyond} values."))

    def choose(self, rule: str, each_its_own: bool, preferred: NDArray[np.bool_]) -> Choice:
        """The point that `rule` names, or each fold's own best; in the `preferred` folds, if any has a score."""
        folds = np.flatnonzero(self.usable & preferred if (self.usable & preferred).any() else self.usable)
        if rule == "best" and each_its_own:
            return Choice(folds, *np.transpose([_best_point(self.scores[fold]) for fold in folds]))
        chosen = self.best if rule == "best" else self._within_one_standard_error()
        return Choice(folds, np.full(len(folds), self.ratio), np.full(len(folds), chosen))

    def _within_one_standard_error(self) -> int:
        at_best = self.scores[self.usable, self.ratio, self.best]
        if len(at_best) < 2:
            raise ValueError("rule='1se' needs at least two folds with scores.")
        good = self.means >= self.means[self.best] - at_best.std(ddof=1) / np.sqrt(len(at_best))
        return int(np.flatnonzero(good)[self.Cs[good].argmin()])


def _best_point(scores: Floats) -> tuple[int, int]:
    """The ratio and the C with the best score. Of equals, the first C wins, and then the first ratio."""
    i, ratio = divmod(int(np.nanargmax(scores.T)), len(scores))
    return ratio, i
