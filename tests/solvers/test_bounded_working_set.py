import numpy as np
import pytest
from scipy import sparse

import cylogit


@pytest.mark.parametrize("seed", range(4))
def test_bounds_on_wide_data_end_close_to_the_tightest_fit(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(1500, 6))
    words = sparse.csr_array(rng.random((1500, 3000)) * (rng.random((1500, 3000)) < 0.01))
    y = rng.logistic(size=1500) < numbers.sum(axis=1) / 2 + words @ rng.normal(size=3000)
    numbers[rng.integers(1500, size=6), np.arange(6)] = 999_999_999
    X = sparse.hstack([numbers, words], format="csr")

    def objective(**options):
        model = cylogit.LogisticRegression(bounds=(0, None), **options).fit(X, y)
        return len(y) * model.log_loss(X, y) + (model.coef_**2).sum() / 2

    assert objective() == pytest.approx(objective(tol=1e-14), rel=1e-7)
