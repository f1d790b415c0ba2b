from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference.prediction import log_probabilities, scores
from scipy import sparse

from cylogit import _kernels
from cylogit._matrix import Csr
from cylogit._matrix.scores import scores as kernel_scores


def csr(X, dtype=np.float64, index=np.int32):
    S = sparse.csr_matrix(X)
    return Csr(S.data.astype(dtype), S.indices.astype(index), S.indptr.astype(index), S.shape, bool(all(S.data == 1)))


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "F float32": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "F strided": lambda X: np.asfortranarray(np.repeat(X, 2, 0))[::2],
    "rows reversed": lambda X: X[::-1].copy()[::-1],
    "columns reversed": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "csr": csr,
    "csr float32 int64": lambda X: csr(X, np.float32, np.int64),
}
SHAPES = [(0, 3), (1, 1), (1, 37), (7, 5), (8, 8), (13, 3), (67, 33), (2101, 2), (530, 70), (9, 2500)]


def draw(n, p, n_outputs):
    rng = np.random.default_rng(n + p)
    X = (rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.6)).astype(np.float32).astype(float)
    return X, rng.normal(size=(n_outputs, p)) / np.sqrt(p), rng.normal(size=n_outputs)


def predict(serve, X, coef, intercept, output, offset=None, threshold=0.5, n_threads=2):
    result, finite = serve.predict(X, coef, intercept, offset, output, threshold, lambda: n_threads)
    assert finite
    return result


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_outputs", [1, 3, 8, 27])
def test_scores_in_every_layout(build, layout, n_outputs):
    serve = _kernels.load("serve", build)
    for n, p in SHAPES:
        X, coef, intercept = draw(n, p, n_outputs)
        offset = np.arange(n * n_outputs).reshape(n, n_outputs) / 100
        for view in (coef, np.stack([coef, coef + 1], axis=2)[..., 0], np.asfortranarray(coef[:, ::-1])[:, ::-1]):
            found = predict(serve, LAYOUTS[layout](X), view, np.repeat(intercept, 2)[::2], serve.SCORES, offset)
            assert_allclose(found, scores(X, coef, intercept, offset), atol=1e-12)


@pytest.mark.parametrize("dtype", "?bBhHiIqQ")
def test_scores_of_integers_and_indicators(build, dtype):
    serve = _kernels.load("serve", build)
    X, coef, intercept = draw(43, 19, 3)
    X = np.abs(3 * X).astype(dtype)
    for form in (X, np.asfortranarray(X), csr(X)):
        assert_allclose(predict(serve, form, coef, intercept, serve.SCORES), scores(X, coef, intercept), atol=1e-13)


@pytest.mark.parametrize("n_outputs", [1, 3, 11])
@pytest.mark.parametrize("scale", [1, 44, 1100, 1e300])
def test_links_keep_their_digits(build, n_outputs, scale):
    serve = _kernels.load("serve", build)
    z = scale * np.random.default_rng(0).uniform(-1, 1, (1001, n_outputs))
    arguments = serve, z, np.eye(n_outputs), np.zeros(n_outputs)
    expected = log_probabilities(z)
    assert_allclose(predict(*arguments, serve.LOG_PROBABILITIES), expected, rtol=1e-12, atol=1e-305)
    assert_allclose(predict(*arguments, serve.PROBABILITIES), np.exp(expected), rtol=1e-12, atol=1e-305)
    assert_array_equal(predict(*arguments, serve.CLASS_INDICES), expected.argmax(1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_wild_value_spoils_its_own_row_alone_even_under_a_zero_coefficient(build, layout, n_outputs, value):
    serve = _kernels.load("serve", build)
    X, coef, intercept = draw(77, 35, n_outputs)
    X[70, 34], coef[:, 34] = value, 0
    found, finite = serve.predict(LAYOUTS[layout](X), coef, intercept, None, serve.SCORES, 0.5, lambda: 1)
    assert not finite
    assert_array_equal(np.flatnonzero(~np.isfinite(found).all(1)), [70])


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
@pytest.mark.parametrize("n_outputs", [1, 4])
def test_threads_change_no_bit(layout, n_outputs):
    X, coef, intercept = draw(20_001, 21, n_outputs)
    X = LAYOUTS[layout](X)
    assert_array_equal(kernel_scores(X, coef, intercept, 1), kernel_scores(X, coef, intercept, 3))


def test_coefficients_are_packed_in_several_parts(build):
    serve = _kernels.load("serve", build)
    X, coef, intercept = draw(8, 40_000, 3)
    assert_allclose(predict(serve, X, coef, intercept, serve.SCORES), scores(X, coef, intercept), atol=1e-12)


@pytest.mark.parametrize("n_outputs", [1, 5])
def test_one_row_is_answered_without_the_general_path(build, n_outputs):
    serve = _kernels.load("serve", build)
    X, coef, intercept = draw(1, 19, n_outputs)
    schema = SimpleNamespace(n_encoded=19, levels={}, columns=None)
    model = SimpleNamespace(
        coef_=coef, intercept_=intercept, classes_=np.arange(max(2, n_outputs)), _schema=schema, _uses_offset=False
    )
    (expected,) = np.exp(log_probabilities(scores(X, coef, intercept)))
    (x,) = X
    for row in (x, x.astype("f4"), x.astype(">f8"), x.repeat(2)[::2], list(x), tuple(x.tolist()), dict(enumerate(x))):
        assert_allclose(serve.predict_row(model, row, None), expected[1] if n_outputs == 1 else expected, rtol=1e-13)


def test_shapes_that_do_not_match_are_refused_before_any_read(build):
    serve = _kernels.load("serve", build)
    X, coef, intercept = draw(9, 4, 3)
    for wrong in ((coef[:, :3], intercept), (coef, intercept[:2]), (coef.astype("f4"), intercept)):
        with pytest.raises(ValueError, match="coefficients"):
            predict(serve, X, *wrong, serve.SCORES)
    with pytest.raises(ValueError, match="offset"):
        predict(serve, X, coef, intercept, serve.SCORES, np.zeros(9))
