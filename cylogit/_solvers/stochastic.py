"""Stochastic gradient descent, one block of rows at a time. A fit and a stream both go through `Learner.learn`."""

import math
from threading import RLock
from typing import Any, NamedTuple, Self

import numpy as np

from cylogit._kernels import online, scan
from cylogit._matrix.forms import Csr, Floats, Problem
from cylogit._matrix.mapped import is_mapped
from cylogit._matrix.sharded import Sharded, compute_block
from cylogit._solvers.spec import NonFiniteError
from cylogit._solvers.stochastic_centers import CENTER_SAMPLE, Centers
from cylogit._solvers.stochastic_state import Bank, Rows, saved_array

MAPPED_BLOCK = 64 << 20  # bytes


class Rule(NamedTuple):
    """How rows change the weights. It may differ from one block to the next."""

    learning_rate: str = "auto"
    eta0: float = 0.01  # for "optimal", the alpha of its step
    power_t: float = 0.5
    l1: float = 0.0  # alpha * l1_ratio
    l2: float = 0.0
    batch_size: int = 1
    average_from: int = 0  # the first row of a plain average, counted from 1; 0 for none
    fit_intercept: bool = True
    shuffle: bool = False

    @property
    def is_adaptive(self) -> bool:
        return self.learning_rate == "auto"

    @property
    def is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def form(self) -> tuple[bool, bool]:
        """Whether the weights are adaptive, and averaged. A learner serves the rules of one form."""
        return self.is_adaptive, self.is_adaptive or self.average_from > 0


class Learner:
    """Everything that learning goes on from. The weights act on X minus the centres."""

    def __init__(self, n_features: int, n_outputs: int, form: tuple[bool, bool], seed: int) -> None:
        self.form, self.seed = form, seed
        self.coef = Bank(n_features, n_outputs, *form)
        self.intercept = Bank(1, n_outputs, *form, by_field=n_outputs == 1)
        self.centers = Centers(n_features, sample=np.empty((0, 0)) if form[0] else None)
        self.progress = np.zeros(3)  # rows seen, updates made, and the rows' summed 1 - P(true class)
        self.lock = RLock()  # for callers that learn and predict on several threads

    @property
    def n_rows_seen(self) -> int:
        return int(self.progress[0])

    def coefficients(self, averaged: bool = True) -> tuple[Floats, Floats]:
        """The model for X itself: (n_outputs, n_features) and (n_outputs,)."""
        return self.coef.read(None, averaged).T, self.intercepts(averaged)

    def intercepts(self, averaged: bool = True) -> Floats:
        return self.intercept.read(None, averaged)[0] - self._score_of_centers(averaged)

    def _score_of_centers(self, averaged: bool) -> Floats:
        return np.einsum("j,jk->k", self.centers.values, self.coef.read(self.centers.columns, averaged))

    def assign(self, coef: Floats, intercept: Floats) -> None:
        """Go on from this model, as if it were both the latest and the average."""
        with np.errstate(all="ignore"):
            self.coef.assign(coef.T, coef.T)
            self._assign_intercepts(intercept, intercept)

    def _assign_intercepts(self, latest: Floats, average: Floats) -> None:
        self.intercept.assign(latest + self._score_of_centers(False), average + self._score_of_centers(True))

    def start_from(self, coef: Floats, intercept: Floats, problem: Problem, rows: Rows, rule: Rule) -> None:
        """Give a new learner its first model. Adaptive steps first learn their sizes from a pass over the rows, since
        they would otherwise take each feature's first values for a change of scale, and shrink its weight."""
        if self.coef.adaptive and coef.any():
            progress = self.progress[:2].copy()
            self.learn(problem, rows, rule)
            self.coef.forget_average()
            self.intercept.forget_average()
            self.progress[:2] = progress
        self.assign(coef, intercept)

    def shuffled(self, rows: Rows) -> Rows:
        """An order that depends only on the seed and on how many rows have been seen."""
        rows = rows.copy()
        online.shuffle(rows, self.seed, self.n_rows_seen)
        return rows

    def learn(self, problem: Problem, rows: Rows, rule: Rule) -> tuple[float, float]:
        """One pass over these rows. Return the sums of their weighted losses, each before its update, and weights.

        For a sharded problem, `rows` lists blocks.
        After an exception the learner is of no use until it is rolled back.
        """
        if rule.shuffle and len(rows) > 1:
            rows = self._in_blocks(self.shuffled(rows), problem.X)
        if isinstance(problem.X, Sharded):
            return self._visit(problem, rows, rule)
        self.coef.arrange(by_field=not isinstance(problem.X, Csr))
        n_early = 0
        if self.centers.sample is not None and rule.fit_intercept:
            n_early = self._sample_centers(problem, rows, rule.batch_size)
        loss, weight = self._run(problem, rows[:n_early], rule) if n_early else (0.0, 0.0)
        if n_early:
            self._recenter(self.centers.final())
        if n_early < len(rows):
            later_loss, later_weight = self._run(problem, rows[n_early:], rule)
            loss, weight = loss + later_loss, weight + later_weight
        return loss, weight

    def _in_blocks(self, rows: Rows, X: Any) -> Rows:
        """Keep the rows of each block of a large file together, so that an epoch reads each page once."""
        if not isinstance(X, np.ndarray) or X.nbytes <= MAPPED_BLOCK or not is_mapped(X):
            return rows
        n_blocks = min(-(-X.nbytes // MAPPED_BLOCK), 2**16)
        turns = self.shuffled(np.arange(n_blocks)).astype(np.uint16)
        return rows[turns[rows // -(-len(X) // n_blocks)].argsort(kind="stable")]

    def _visit(self, problem: Problem, blocks: Rows, rule: Rule) -> tuple[float, float]:
        """The state goes to each block of a sharded problem in turn, and the rows stay where they are."""
        plain, sums = self.to_plain(), np.zeros(2)
        for index in blocks.tolist():
            plain, block_sums = compute_block(index, _learn_block, problem, plain, rule)
            sums += block_sums
        vars(self).update(vars(self.from_plain(plain)), lock=self.lock)
        return float(sums[0]), float(sums[1])

    def _run(self, problem: Problem, rows: Rows, rule: Rule) -> tuple[float, float]:
        loss, weight = online.learn(self, rule, problem, rows)
        if math.isnan(loss):
            raise NonFiniteError
        return loss, weight

    def _sample_centers(self, problem: Problem, rows: Rows, batch_size: int) -> int:
        """Add rows to the centres' sample. Return after how many rows the centres become final, or 0 if not yet."""
        assert self.centers.sample is not None
        wanted = CENTER_SAMPLE - len(self.centers.sample)
        weighted = np.arange(min(wanted, len(rows))) if problem.weight is None else problem.weight[rows].nonzero()[0]
        weighted = weighted[:wanted]
        if not len(weighted):
            return 0
        centers = self.centers.sampled(problem.X, rows[weighted])
        if wanted == CENTER_SAMPLE:
            self._recenter(centers)
        self.centers = centers
        return 0 if len(weighted) < wanted else (int(weighted[-1]) // batch_size + 1) * batch_size

    def _recenter(self, centers: Centers) -> None:
        """Change the centres, and no prediction."""
        with np.errstate(all="ignore"):
            intercepts = self.intercepts(False), self.intercepts(True)
            self.centers = centers
            self._assign_intercepts(*intercepts)

    def check_finite(self, features: Any = None) -> None:
        """Raise NonFiniteError if the last update overflowed, which no later score was there to show."""
        cells = self.coef.cells if features is None else self.coef.cells[features]
        if math.isnan(scan.least_sign(cells) + scan.least_sign(self.intercept.cells)):
            raise NonFiniteError

    def to_plain(self) -> dict[str, Any]:
        """The state as arrays and values that are the same in every build."""
        return {
            "form": self.form,
            "seed": self.seed,
            "progress": self.progress.copy(),
            "coef": self.coef.to_plain(),
            "intercept": self.intercept.to_plain(),
            "centers": self.centers.to_plain(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        n_features, n_outputs = np.shape(plain["coef"]["fields"][0])
        adaptive, averaged = map(bool, plain["form"])
        learner = cls(n_features, n_outputs, (adaptive, averaged or adaptive), int(plain["seed"]) % 2**64)
        learner.progress = np.abs(saved_array(plain["progress"], learner.progress.shape))
        learner.coef.restore(plain["coef"])
        learner.intercept.restore(plain["intercept"])
        learner.centers = Centers.from_plain(n_features, plain["centers"])
        return learner


def _learn_block(block: Problem, plain: dict[str, Any], rule: Rule) -> tuple[dict[str, Any], tuple[float, float]]:
    learner = Learner.from_plain(plain)
    sums = learner.learn(block, np.arange(len(block.y)), rule)
    learner.check_finite()
    return learner.to_plain(), sums


class Checkpoint:
    """What one pass over a problem can change in a learner. For a few sparse rows, that is only their features."""

    def __init__(self, learner: Learner, problem: Problem, rule: Rule) -> None:
        X, coef = problem.X, learner.coef
        self.features = None
        if isinstance(X, Csr) and len(X.indices) < coef.n_features and not online.may_fold(learner, rule, X.shape[0]):
            self.features = np.concatenate((X.indices, learner.centers.columns))
        self._learner, self._centers = learner, learner.centers
        self._cells = coef.cells.copy("K") if self.features is None else coef.cells[self.features]
        self._small = learner.intercept.cells, coef.clock, learner.intercept.clock, learner.progress
        self._saved = [array.copy() for array in self._small]

    def roll_back(self) -> None:
        cells = self._learner.coef.cells
        cells[slice(None) if self.features is None else self.features] = self._cells
        cells[self._learner.coef.n_features :] = 0  # the spare features take part in every vector
        self._learner.centers = self._centers
        for array, saved in zip(self._small, self._saved, strict=True):
            array[:] = saved
