"""L-BFGS under a lasso or bounds: its duality gap is a true bound, and it hands over when it is slow."""

import numpy as np
import pytest
from solver_cases import make_case

from cylogit import logistic_path
from cylogit._solvers import crowded

SHAPE = (4400, 560, 1)
WALLS = {
    "lasso": {"C": 1.0, "l1_ratio": 1.0},
    "net": {"C": 0.3, "l1_ratio": 0.5},
    "signs": {"bounds": (0, np.inf)},
    "box": {"C": 0.5, "l1_ratio": 0.8, "bounds": (-0.05, 0.3)},
    "away from zero": {"C": 0.5, "l1_ratio": 0.3, "bounds": (0.01, 0.2)},
    "factors": {"C": 0.5, "l1_ratio": 1.0, "penalty_factor": np.geomspace(0.1, 10, SHAPE[1])},
    "no intercept": {"C": 1.0, "l1_ratio": 1.0, "fit_intercept": False},
}


@pytest.fixture
def certified(monkeypatch):
    """Whether the gap closed, for each run of L-BFGS."""
    outcomes = []

    class Recording(crowded.Minimiser):
        def minimise(self, *arguments):
            fit = super().minimise(*arguments)
            outcomes.append(self.newton.certified)
            return fit

    monkeypatch.setattr(crowded, "Minimiser", Recording)
    return outcomes


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("walls", WALLS)
def test_a_certified_fit_is_optimal(walls, n_classes, certified):
    case = make_case(SHAPE, "ridge", n_classes, **WALLS[walls])
    case.X += case.rng.normal(size=(SHAPE[0], 3)) @ case.rng.normal(0, 0.5, (3, SHAPE[1]))
    case.by_row["sample_weight"] = case.rng.uniform(0.5, 2, SHAPE[0])
    model = case.fit()
    assert certified == [True]
    case.assert_optimal(model.coef_, model.intercept_)


def test_its_zeros_are_those_of_the_optimum(certified):
    case = make_case(SHAPE, "lasso")
    zeros = case.fit().coef_ == 0
    assert certified == [True]
    assert zeros.sum() > 20
    assert np.count_nonzero(zeros != (case.fit(tol=1e-14).coef_ == 0)) == 0


def test_a_working_set_finishes_a_slow_fit(certified):
    case = make_case(SHAPE, "lasso", C=3.0)
    case.X = case.X.cumsum(axis=1)
    model = case.fit()
    assert certified == [False]
    case.assert_optimal(model.coef_, model.intercept_)


def test_a_path_goes_from_a_working_set_to_l_bfgs(certified):
    case = make_case(SHAPE, "lasso", 3)
    path = logistic_path(case.X, case.y, [0.005, 0.02, 0.5, 1.0])
    assert certified == [True, True]
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        case.assert_optimal(coef, intercept, C=C)
