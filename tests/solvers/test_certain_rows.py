"""Offsets or bounds that make nearly every row certain leave the intercept little curvature to be judged by."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from solver_cases import make_case


def assert_no_intercept_can_gain(case):
    model, objective = case.fit(), case.objective()
    for unit in np.eye(len(model.intercept_)):
        best = minimize_scalar(lambda move, unit=unit: objective.value(model.coef_, model.intercept_ + move * unit))
        assert objective.value(model.coef_, model.intercept_) < best.fun * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spread", [1e2, 1e5, 1e7])
@pytest.mark.parametrize("options", [{"C": 1e-3}, {"bounds": (-0.1, 0.1)}], ids=["ridge", "bounds"])
def test_huge_offsets(options, spread, seed):
    case = make_case((1500, 560, 1), seed=seed, **options)
    case.y = (case.rng.random(1500) < 0.1) * 1
    case.by_row["offset"] = case.rng.normal(0, spread, 1500)
    assert_no_intercept_can_gain(case)


@pytest.mark.parametrize("spread", [1e4, 1e7])
@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_huge_offsets_on_text(n_classes, spread):
    case = make_case("text", n_classes=n_classes)
    case.by_row["offset"] = case.rng.normal(0, spread, 400 if n_classes == 2 else (400, n_classes))
    assert_no_intercept_can_gain(case)


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_away_from_zero_on_a_huge_column(seed):
    case = make_case((1500, 560, 1), seed=seed, bounds=(0.01, 0.2))
    case.y = (case.rng.random(1500) < 0.2) * 1
    case.X[:, 0] *= 1e7
    assert_no_intercept_can_gain(case)
