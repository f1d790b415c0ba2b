"""The problems of the race, by name.

>>> problem = get("tall")
>>> model = cylogit.LogisticRegression(C=problem.C).fit(problem.X, problem.y)
>>> problem.objective(model.coef_, model.intercept_)
"""

import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench.race import datasets
from bench.race.datasets import (
    Data,
    clicks,
    correlated,
    dense,
    every_tenth_row,
    fortran,
    odd_against_even,
    pixels,
    sorted_by_class,
    standardised,
    tfidf,
)
from bench.race.problem import Problem


@dataclass
class Recipe:
    """How to make one problem."""

    source: str | Callable[[], Data]  # a real set's name, or a generator
    favourite: str  # the peer that a search tries first; it should be fast and accurate
    steps: Sequence[Callable[..., Data]] = ()
    C: float = 1.0
    l1_ratio: float = 0.0
    shares: Sequence[float] = ()  # in place of C: shares of the penalty that zeroes every weight
    fit_intercept: bool = True
    dtype: str = "float64"
    weighted: bool = False

    def build(self, data: Path | None) -> Problem:
        """Make the problem, reading a real set from the folder `data`."""
        if callable(self.source):
            X, y = self.source()
        elif data is None:
            raise ValueError(f"the folder that holds {self.source}.npz must be given")
        else:
            X, y = datasets.read(data / f"{self.source}.npz")
        for step in self.steps:
            X, y = step(X, y)
        Cs = np.array([self.C])
        if self.shares:
            one_hot = np.eye(y.max() + 1)[y]
            steepest = abs(X.T @ (one_hot - one_hot.mean(axis=0))).max()
            Cs = self.l1_ratio / (steepest * np.array(self.shares))
        weights = np.random.default_rng(1).lognormal(size=len(y)) if self.weighted else None
        X = X.astype(self.dtype, copy=False)
        return Problem(X, y, Cs, self.l1_ratio, self.fit_intercept, weights)


CHOLESKY, NEWTON_CG, INTEL = "sklearn newton-cholesky", "sklearn newton-cg", "sklearnex lbfgs"
LIBLINEAR = "liblinear primal"
PATH = np.geomspace(0.99, 0.01, 100).tolist()
STANDARD = [standardised]
NEWS = [tfidf, odd_against_even]
MEDIUM = partial(correlated, 200_000, 100)
WIDE = partial(correlated, 2000, 10_000, true_features=50)
lasso = partial(Recipe, l1_ratio=1.0)

CORE = {
    "small": Recipe(partial(correlated, 500, 10), LIBLINEAR),
    "mammography": Recipe("mammography", "glum"),
    "credit-raw": Recipe("credit_default", CHOLESKY),
    "adult-raw": Recipe("adult", CHOLESKY),
    "adult-standard": Recipe("adult", CHOLESKY, STANDARD),
    "kdd-standard": Recipe("kddcup99", CHOLESKY, [standardised, every_tenth_row]),
    "tall": Recipe(partial(correlated, 1_000_000, 50), INTEL),
    "tall-f32": Recipe(partial(correlated, 500_000, 200), INTEL, dtype="float32"),
    "square": Recipe(partial(correlated, 20_000, 1000), INTEL),
    "leukemia-l2": Recipe("leukemia", "cyanure", STANDARD),
    "a9a": Recipe("a9a", "glum"),
    "news-l2": Recipe("news20", LIBLINEAR, NEWS, C=10),
    "news-l2-origin": Recipe("news20", "liblinear dual", NEWS, C=10, fit_intercept=False),
    "clicks": Recipe(partial(clicks, 300_000, 20, 2**18), "glmnet", C=0.1),
    "letter-multi": Recipe("letter", INTEL, STANDARD),
    "covertype-multi": Recipe("covertype", CHOLESKY, STANDARD),
    "mnist-multi": Recipe("mnist5k", NEWTON_CG, [pixels]),
    "news-multi": Recipe("news20", NEWTON_CG, [tfidf]),
    "adult-l1": lasso("adult", "adelie", STANDARD, shares=[0.002]),
    "leukemia-l1": lasso("leukemia", "skglm", STANDARD, shares=[0.02]),
    "news-l1": lasso("news20", "liblinear l1", NEWS, shares=[0.01]),
    "wide-enet": Recipe(WIDE, "skglm", l1_ratio=0.5, shares=[0.05]),
    "mnist-multi-l1": lasso("mnist5k", "cyanure", [pixels], shares=[0.1]),
    "adult-path": lasso("adult", "adelie", STANDARD, shares=PATH),
    "leukemia-path": lasso("leukemia", "glmnet", STANDARD, shares=PATH),
    "news-path": lasso("news20", "glmnet", NEWS, shares=PATH),
}

ADDED = {
    "adult-C1e-3": Recipe("adult", CHOLESKY, STANDARD, C=1e-3),
    "adult-C1e4": Recipe("adult", CHOLESKY, STANDARD, C=1e4),
    "news-C1e-3": Recipe("news20", LIBLINEAR, NEWS, C=1e-3),
    "news-C1e4": Recipe("news20", LIBLINEAR, NEWS, C=1e4),
    "medium-fortran": Recipe(MEDIUM, INTEL, [fortran]),
    "medium-sorted": Recipe(MEDIUM, INTEL, [sorted_by_class]),
    "medium-weights": Recipe(MEDIUM, "sklearn lbfgs", weighted=True),
    "credit-fortran": Recipe("credit_default", CHOLESKY, [fortran]),
    "credit-f32": Recipe("credit_default", CHOLESKY, STANDARD, dtype="float32"),
    "news-f32": Recipe("news20", LIBLINEAR, NEWS, C=10, dtype="float32"),
    "adult-int32": Recipe("adult", CHOLESKY, dtype="int32"),
    "a9a-bool": Recipe("a9a", "glum", [dense], dtype="bool"),
    "a9a-weights": Recipe("a9a", "glum", weighted=True),
    "w8a": Recipe("w8a", LIBLINEAR),
    "w8a-l1": lasso("w8a", "liblinear l1", shares=[0.01]),
    "news-counts": Recipe("news20", LIBLINEAR, [odd_against_even]),
    "two-columns": Recipe(partial(correlated, 1_000_000, 2), CHOLESKY),
    "near-square": Recipe(partial(correlated, 1200, 1000), NEWTON_CG),
    "near-square-wide": Recipe(partial(correlated, 1000, 1200), NEWTON_CG),
    "mnist-binary": Recipe("mnist5k", CHOLESKY, [pixels, odd_against_even]),
    "classes-3": Recipe(partial(correlated, 100_000, 50, classes=3), INTEL),
    "classes-100": Recipe(partial(correlated, 20_000, 50, classes=100), INTEL),
    "wide-enet-path": Recipe(partial(correlated, 500, 5000, true_features=50), "glmnet", l1_ratio=0.5, shares=PATH),
    "news-enet": Recipe("news20", "glmnet", NEWS, l1_ratio=0.5),
    "news-l1-C20": lasso("news20", "liblinear l1", NEWS, C=20),
    "mnist-binary-l1": lasso("mnist5k", "liblinear l1", [pixels, odd_against_even]),
    "square-l1": lasso(partial(correlated, 5000, 1000), "liblinear l1"),
    "classes-10-l1": lasso(partial(correlated, 20_000, 200, classes=10), "cyanure"),
    "kdd-all-standard": Recipe("kddcup99", "glum", STANDARD),
    "kdd-all-raw": Recipe("kddcup99", "glum"),
}

GROUPS = {"core": CORE, "added": ADDED}
RECIPES = CORE | ADDED


def cached_folder(name: str, data: str | Path | None = None) -> Path:
    """Return the temporary folder that holds a problem, making it on first use."""
    recipes = Path(__file__).read_bytes() + Path(datasets.__file__).read_bytes()
    folder = Path(tempfile.gettempdir(), "cylogit-race", f"{name}-{zlib.crc32(recipes):08x}")
    if not folder.exists():
        problem = RECIPES[name].build(Path(data) if data else None)
        folder.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        problem.save(draft)
        draft.rename(folder)
    return folder


def get(name: str, data: str | Path | None = None) -> Problem:
    """Return a problem by name; a real set is read from the folder `data`."""
    return Problem.load(cached_folder(name, data))
