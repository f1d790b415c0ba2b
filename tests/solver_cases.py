"""Problems whose shapes reach each exact algorithm, ways to make them hard, and the proof that a fit is optimal."""

from dataclasses import dataclass, field

import numpy as np
from reference.objective import Objective
from scipy import sparse

from cylogit import LogisticRegression

# Rows, columns and the share of entries that are not zero. The first six columns are always full.
SHAPES = {
    "small": (300, 8, 1),
    "tall": (20_000, 9, 1),
    "long": (4000, 60, 1),
    "square": (700, 600, 1),
    "wide": (80, 700, 1),
    "long sparse": (4000, 150, 0.04),
    "text": (400, 2500, 0.01),
}
PENALTIES = {
    "ridge": {},
    "lasso": {"C": 0.3, "l1_ratio": 1.0},
    "net": {"C": 0.3, "l1_ratio": 0.5},
    "box": {"C": 0.1, "l1_ratio": 0.2, "bounds": (-0.1, 0.4)},
    "none": {"C": np.inf},
}


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    is_sparse: bool
    rng: np.random.Generator
    options: dict
    by_row: dict = field(default_factory=dict)

    @property
    def matrix(self):
        return sparse.csr_array(self.X) if self.is_sparse else self.X

    def fit(self, **more):
        return LogisticRegression(**self.options | more).fit(self.matrix, self.y, **self.by_row)

    def objective(self, **more):
        return Objective(self.X, self.y, **self.by_row, **self.options | more)

    def assert_optimal(self, coef, intercept, **more):
        """The objective is within 1e-6 of a lower bound, which duality makes from a tighter fit."""
        tight, objective = self.fit(tol=1e-14, **more), self.objective(**more)
        bound = objective.lower_bound(tight.coef_, tight.intercept_)
        assert -1e-9 < objective.value(coef, intercept) / bound - 1 < 1e-6

    def check(self):
        model = self.fit()
        assert model.converged_
        self.assert_optimal(model.coef_, model.intercept_)


def make_case(shape, penalty="ridge", n_classes=2, seed=0, **options):
    n, p, density = SHAPES.get(shape, shape)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 6:] *= rng.random((n, p - 6)) < density
    y = (X[:, :12] @ rng.normal(0, 0.5, (min(p, 12), n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(axis=1)
    return Case(X, y, density < 1, rng, PENALTIES[penalty] | options)
