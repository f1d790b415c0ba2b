"""A working set reaches the optimum even along directions that iterations are slow to find."""

import numpy as np
import pytest
from solver_cases import make_case


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("shape", [(150, 1500, 1), (800, 2000, 0.01)])
@pytest.mark.parametrize("options", [{"bounds": (0, np.inf)}, {"bounds": (-0.3, 0.3), "l1_ratio": 0.2}])
def test_start_and_end_timestamps_within_bounds(options, shape, n_classes, seed):
    case = make_case(shape, "ridge", n_classes, seed, **options)
    start = np.round(1.7e9 + 1e7 * case.X[:, 2])
    case.X[:, 1], case.X[:, 2] = start + np.round(3000 + 600 * case.X[:, 1]), start
    default, tight = (case.objective().value(fit.coef_, fit.intercept_) for fit in (case.fit(), case.fit(tol=1e-14)))
    assert default == pytest.approx(tight, rel=1e-6)


def test_many_faint_slopes_count_together():
    case = make_case("wide", "ridge", 3, 7587, bounds=(0, np.inf), C=1e4)
    factors = case.rng.normal(size=(80, 4)) @ case.rng.normal(size=(4, 700))
    case.X += factors * case.rng.choice([0.5, 3])
    case.y = case.X[:, :3].argmax(axis=1)
    case.check()
