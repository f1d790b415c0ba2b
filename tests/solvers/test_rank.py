import numpy as np
import pytest
from numpy.testing import assert_allclose

from cylogit import _kernels
from cylogit._solvers import rank


@pytest.mark.parametrize("width", [3, 17, 300])
def test_factorise_names_the_later_column_of_each_relation(width):
    rng = np.random.default_rng(width)
    A = rng.normal(size=(2 * width, width))
    A = np.column_stack([A[:, :2], A[:, 0] - A[:, 1], A[:, 2:], 0 * A[:, 0], A[:, -1] + A[:, 0]])
    A *= 10.0 ** rng.integers(-9, 9, width + 3)
    root, null, dependent = rank.factorise_rows(A)
    assert np.flatnonzero(dependent).tolist() == [2, width + 1, width + 2]
    assert np.count_nonzero(null, axis=0).tolist() == [3, 1, 3]
    assert not rank.clean_product(A, null).any()
    assert_allclose((A @ root).T @ (A @ root), np.eye(width), atol=1e-10)


@pytest.mark.parametrize("size", [1, 7, 20])
def test_kernels_against_numpy(build, size):
    algebra, rng = _kernels.load("algebra", build), np.random.default_rng(size)
    A = rng.normal(size=(50, size))
    root, kept = algebra.whiten(A.T @ A, np.zeros(size))
    assert kept == size
    assert_allclose(root, np.linalg.inv(np.linalg.cholesky(A.T @ A)).T, atol=1e-12)

    theta, root, center = rng.normal(size=(2, size)), rng.normal(size=(2 * size, 3)), rng.normal(size=size - 1)
    shift = np.eye(size)
    shift[0, 1:] = -center
    coef, errors = algebra.estimates_and_errors(theta, root, center, True)
    assert_allclose(coef, (theta @ shift.T).ravel())
    assert_allclose(errors, np.linalg.norm(np.kron(np.eye(2), shift) @ root, axis=1))

    groups, scales = rng.integers(0, 90, 50, dtype=np.intp), rng.normal(size=50)
    met, totals = algebra.group_totals(groups, A, scales, 90)
    assert sorted(met) == sorted(set(groups))
    assert_allclose(totals, (groups == met[:, None]) * scales @ A)
    with pytest.raises(ValueError, match="out of range"):
        algebra.group_totals(groups, A, scales, 9)
