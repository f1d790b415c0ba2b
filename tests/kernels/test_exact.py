"""The kernels of the exact fit against plain NumPy, in every build."""

from functools import cache

import numpy as np
import pytest
from reference.objective import Rows, design
from scipy import sparse

from cylogit import _kernels
from cylogit._matrix import Csr


@pytest.fixture
def exact(build):
    return _kernels.load("exact", build)


def csr(X, dtype=float, indices=np.int32, indptr=np.int32, unsorted=False, all_ones=False):
    matrix = sparse.csr_array(X)
    order = np.arange(matrix.nnz)
    if unsorted:
        order = np.lexsort([np.random.default_rng(0).random(matrix.nnz), matrix.tocoo().row])
    data, columns = matrix.data[order].astype(dtype), matrix.indices[order].astype(indices)
    return Csr(data, columns, matrix.indptr.astype(indptr), X.shape, all_ones)


LAYOUTS = {
    "C": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "rows backwards": lambda X: X[::-1].copy()[::-1],
    "fortran backwards": lambda X: np.asfortranarray(X[::-1])[::-1],
    "float32": lambda X: X.astype(np.float32),
    "fortran float32": lambda X: X.astype(np.float32, order="F"),
    "csr": csr,
    "csr float32": lambda X: csr(X, np.float32, indptr=np.int64),
    "csr int64": lambda X: csr(X, indices=np.int64, indptr=np.int64),
    "csr unsorted": lambda X: csr(X, indices=np.int64, unsorted=True),
    "csr ones": lambda X: csr(X, all_ones=True),
}
MAIN_LAYOUTS = ["C", "fortran", "csr"]
INTEGERS = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


class Case:
    """A random problem, with what each kernel should give for it. X is exact in float32."""

    def __init__(self, n, p, n_outputs=1, extras=False, intercept=True, ones=False, centered=False):
        rng = np.random.default_rng([n, p, n_outputs])
        self.X = np.round(64 * rng.normal(size=(n, p))) / 64 * (rng.random((n, p)) < 0.6)
        if ones:
            self.X = (self.X != 0) * 1.0
        self.n_outputs, self.intercept = n_outputs, intercept
        self.center = rng.normal(size=p) * (centered and intercept)
        self.weight = self.offset = self.chosen = None
        kept = self.X
        if extras:  # the rows left out hold NaN, which must stay unread
            self.chosen = np.flatnonzero((rng.random(n) < 0.7) | (np.arange(n) == 0))
            kept, self.X = self.X[self.chosen], np.full((n, p), 1.0 if ones else np.nan)
            self.X[self.chosen] = kept
            self.weight, self.offset = rng.lognormal(size=len(kept)), rng.normal(size=(len(kept), n_outputs))
        self.y = rng.integers(max(n_outputs, 2), size=len(kept)).astype(float)
        if extras and n_outputs == 1:
            self.y[::3] = rng.random(len(self.y[::3]))
        self.A = design(kept, self.center, intercept)
        self.rows = Rows(self.y, n_outputs, self.weight, self.offset)
        self.theta = rng.normal(size=(p + intercept, n_outputs)) / np.sqrt(p)
        self.margins = self.A @ self.theta

    def loss(self, exact, X, n_threads=2):
        arguments = self.y, self.n_outputs, self.weight, self.offset, self.chosen, self.intercept, self.center
        return exact.RowLoss(X, *arguments, n_threads)

    def passes(self, loss):
        value, gradient = loss.evaluate(self.theta)
        moments = loss.moments(False), loss.moments(True), loss.row_curvatures(), loss.diagonal()
        return value, gradient, *moments, loss.product(self.theta), loss.correlate(self.margins)

    def expected_passes(self):
        A, rows, margins = self.A, self.rows, self.margins
        curvatures, diagonal = rows.curvatures(margins), (rows.weight * A**2).sum(axis=0)[: len(self.center)]
        cautious = rows.cautious_curvatures(margins, 0.005)
        moments = A.T @ cautious, (A**2).T @ cautious, curvatures.sum(axis=1), diagonal
        return rows.loss(margins), A.T @ rows.residuals(margins), *moments, margins, A.T @ margins

    def products(self, loss):
        return loss.hessian(self.theta), loss.gram(np.arange(len(self.X)) % 3.0)

    def expected_products(self):
        row_weights = (np.arange(len(self.X)) if self.chosen is None else self.chosen) % 3.0
        return self.rows.hessian(self.A, self.margins), (self.A.T * row_weights) @ self.A

    def check(self, exact, X):
        loss = self.loss(exact, X)
        assert_close(self.passes(loss), self.expected_passes())
        assert_close(self.products(loss), self.expected_products())


def case_for(layout, *shape, **options):
    return Case(*shape, ones=layout == "csr ones", centered=not layout.startswith("csr"), **options)


def assert_close(found, expected, tol=1e-12):
    for position, (ours, right) in enumerate(zip(found, expected, strict=True)):
        assert np.shape(ours) == np.shape(right), position
        assert np.abs(ours - right).max() <= tol * max(np.abs(right).max(), 1), position


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(exact, layout):
    for n_outputs in (1, 3):
        for p, options in [(3, {}), (19, {}), (19, {"extras": True}), (9, {"intercept": False})]:
            case = case_for(layout, 131, p, n_outputs, **options)
            case.check(exact, LAYOUTS[layout](case.X))


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name.startswith("csr")])
def test_short_rows_among_empty_and_long_ones(exact, layout):
    case = case_for(layout, 1500, 120)
    lengths = np.resize([0, 1, 5, 15, 16, 17, 32, 33, 0, 2, 3, 7, 1, 0, 9, 4], 1500)
    lengths[600:700] = 120  # too many entries for one run
    case.X = np.where(np.cumsum(case.X != 0, axis=1) <= lengths[:, None], case.X, 0)
    case.A = design(case.X)
    case.margins = case.A @ case.theta
    case.check(exact, LAYOUTS[layout](case.X))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_the_ends_of_their_range(exact, dtype):
    low, high = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    X = np.random.default_rng(0).choice(np.array([low, high, 1], dtype), size=(70, 11))
    for n_outputs in (1, 3):
        case = Case(70, 11, n_outputs)
        case.A, case.theta = design(X), case.theta / high
        case.margins = case.A @ case.theta
        for order in "CF":
            case.check(exact, X.copy(order))


@pytest.mark.parametrize("layout", [*MAIN_LAYOUTS, "float32"])
def test_sizes_around_the_widths_of_vectors_and_batches(exact, layout):
    rows, columns = [1, 2, 3, 4, 5, 7, 8, 9, 15, 17, 31, 33, 63, 64, 65, 255, 257, 521, 1025], [1, 2, 3, 4, 7, 8]
    columns += [9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 63, 65, 127, 128, 129]
    for n, p in [(n, p) for n in rows for p in (2, 10)] + [(37, p) for p in columns]:
        for n_outputs in (1, 3):
            case = case_for(layout, n, p, n_outputs, extras=(n + p) % 3 == 0, intercept=(n + p) % 4 != 1)
            case.check(exact, LAYOUTS[layout](case.X))


@pytest.mark.parametrize("layout", MAIN_LAYOUTS)
def test_any_number_of_classes(exact, layout):
    for n_outputs in [3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 25, 30]:
        case = case_for(layout, 150, 6, n_outputs, extras=n_outputs % 2)
        case.check(exact, LAYOUTS[layout](case.X))


@cache
def large_case(is_sparse, shape, extras):
    case = Case(*shape, extras=extras, centered=not is_sparse)
    return case, case.expected_passes(), case.expected_products()


@pytest.mark.parametrize("layout", MAIN_LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "extras"),
    [((30_011, 13, 1), False), ((9001, 21, 4), True), ((601, 611, 1), True), ((301, 131, 9), False)],
)
def test_work_in_many_parts_is_right_and_threads_change_no_bit(exact, layout, shape, extras):
    case, passes, products = large_case(layout == "csr", shape, extras)
    X = LAYOUTS[layout](case.X)
    alone, shared = ([*case.passes(loss), *case.products(loss)] for loss in (case.loss(exact, X, n) for n in (1, 3)))
    assert_close(alone, [*passes, *products])
    assert_close(shared, alone, tol=0)


@pytest.mark.parametrize("layout", MAIN_LAYOUTS)
def test_products_with_any_number_of_vectors(exact, layout):
    case = case_for(layout, 203, 3001, extras=True)
    loss, rng = case.loss(exact, LAYOUTS[layout](case.X)), np.random.default_rng(0)
    for count in (1, 2, 8, 13, 32):
        right, left = rng.normal(size=(3002, count)), rng.normal(size=(len(case.A), count))
        assert_close([loss.product(right), loss.correlate(left)], [case.A @ right, case.A.T @ left])


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_extreme_margins_keep_their_digits(exact, n_outputs):
    for size in [0, 1e-300, 1e-9, 0.3, 17, 36.5, 44, 200, 700, 746, 1100, 1e8, 1e150]:
        for margin, label in [(size, 0), (size, 1), (-size, 0), (-size, 1)]:
            y, theta = np.array([float(label)]), np.array([[margin, 0, margin / 2][:n_outputs]], float)
            loss = exact.RowLoss(np.ones((1, 1)), y, n_outputs, None, None, None, False, False, 1)
            value, gradient = loss.evaluate(theta)
            rows = Rows(y, n_outputs)
            assert value == pytest.approx(rows.loss(theta), rel=1e-13, abs=1e-99)
            np.testing.assert_allclose(gradient, rows.residuals(theta), rtol=1e-13, atol=1e-99)
            # A row on the wrong side keeps a floor of curvature.
            np.testing.assert_allclose(loss.hessian(theta), rows.hessian(np.ones((1, 1)), theta), atol=2e-12)


@pytest.mark.parametrize("layout", MAIN_LAYOUTS)
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf])
def test_a_wild_value_shows_even_under_a_zero_coefficient(exact, layout, wild):
    for n_outputs in (1, 3):
        for place in [(0, 0), (66, 10)]:
            case = Case(67, 11, n_outputs)
            case.X[place] = wild
            gradient = case.loss(exact, LAYOUTS[layout](case.X)).evaluate(0 * case.theta)[1]
            assert not np.isfinite(gradient).all()


def test_the_center_is_a_typical_value_and_coefficients_undo_it(exact):
    rng = np.random.default_rng(0)
    X = np.c_[1.7e9 + rng.normal(size=90), np.full(90, 0.1), np.arange(90) == 45, rng.normal(size=90)]
    X[45, 3] = 1e12
    loss = exact.RowLoss(X, np.arange(90) % 3.0, 3, None, None, None, True, True, 1)
    np.testing.assert_allclose(loss.center, [1.7e9, 0.1, 0, 0], rtol=0, atol=2)
    assert loss.center[1:3].tolist() == [0.1, 0]
    theta = rng.normal(size=(5, 3))
    coef, intercept = loss.coefficients(theta)
    np.testing.assert_allclose(X @ coef.T + intercept, loss.product(theta), atol=1e-5)


@pytest.mark.parametrize("n_outputs", [1, 4])
def test_the_null_model_is_the_best_without_features(exact, n_outputs):
    case = Case(100, 3, n_outputs)
    loss = case.loss(exact, case.X)
    theta, value = loss.null_model()
    found, gradient = loss.evaluate(theta)
    assert_close([found, gradient[-1], theta[:-1]], [value, np.zeros(n_outputs), np.zeros((3, n_outputs))])


def test_a_thinned_loss_stands_for_the_whole(exact):
    case = Case(40_000, 3, 3, extras=True)
    loss = case.loss(exact, case.X)
    sample = loss.thinned(np.array([1, 0.25, 0.125]))
    assert sample.n_rows == pytest.approx(loss.n_rows * 1.375 / 3, rel=0.1)
    np.testing.assert_allclose(sample.class_totals, loss.class_totals, rtol=0.15)
    assert sample.evaluate(case.theta)[0] == pytest.approx(case.rows.loss(case.margins), rel=0.1)


@pytest.mark.parametrize("layout", ["C", "fortran", "backwards", "float32"])
@pytest.mark.parametrize("n", [5, 20_003])
def test_the_sparse_form_holds_the_entries_off_center(exact, layout, n):
    case = Case(n, 27, extras=True)
    case.center = np.arange(27) % 4 / 2
    compressor = exact.Compressor(case.loss(exact, LAYOUTS[layout](case.X + case.center)))
    kept = case.A[:, :-1]
    np.testing.assert_array_equal(sparse.csr_array(compressor.arrays(kept.size), kept.shape).toarray(), kept)
    assert compressor.density() == pytest.approx(0.6, abs=0.15)
    assert compressor.arrays(kept.size // 10) is None


def one_step(exact, model, theta):
    """Where Newton's first step leads, and the loss there."""
    newton, theta = exact.Newton(model), theta.copy()
    assert newton.minimise(theta, 0.0, 1, 1e300) == exact.Status.OUT_OF_STEPS
    return theta, newton.loss_value


def expected_step(rows, A, theta, ridge):
    gradient = (A.T @ rows.residuals(A @ theta)).ravel() + ridge * theta.ravel()
    theta = theta - np.linalg.solve(rows.hessian(A, A @ theta) + np.diag(ridge), gradient).reshape(theta.shape)
    return theta, rows.loss(A @ theta)


@pytest.mark.parametrize("layout", ["C", "fortran", "backwards", "float32"])
def test_the_small_loss_takes_newtons_step(exact, layout):
    for n, p in [(2, 1), (7, 3), (8, 4), (9, 2), (63, 7), (65, 8), (200, 31), (1001, 5)]:
        case = Case(n, p, extras=n % 2, intercept=p != 4)
        case.offset, case.rows.offset, case.center = None, 0, True
        small = exact.SmallLoss.of(case.loss(exact, LAYOUTS[layout](case.X)))
        A, ridge = design(case.A[:, :p], small.center, case.intercept), np.full(small.size, 3.0)
        found = one_step(exact, exact.QuasiNewton(small, ridge), case.theta / 4)
        assert_close(found, expected_step(case.rows, A, case.theta / 4, ridge), tol=1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(61, 20, 1), (133, 20, 3), (20_001, 20, 1)])
def test_a_working_set_is_the_loss_of_its_columns(exact, layout, shape):
    case = case_for(layout, *shape, extras=True)
    loss = exact.ColumnLoss(case.loss(exact, LAYOUTS[layout](case.X)))
    loss.extend(np.array([3, 19, 7]))
    loss.extend(np.array([0, 4, 11, 12]))
    A, theta = case.A[:, [3, 19, 7, 0, 4, 11, 12, 20]], case.theta[:8].copy()
    ridge, lasso = np.full(loss.size, 0.5), np.repeat([2.0] * 7 + [0], case.n_outputs)
    newton = exact.Newton(exact.ColumnProximal(loss, ridge, lasso, None, None))
    newton.minimise(theta, 0.0, 0)
    assert_close([newton.loss_value, loss.residuals], [case.rows.loss(A @ theta), case.rows.residuals(A @ theta)])
    assert newton.minimise(theta, 1e-16, 100) == exact.Status.CONVERGED
    slopes = A.T @ case.rows.residuals(A @ theta) + 0.5 * theta
    np.testing.assert_allclose((slopes + lasso.reshape(8, -1) * np.sign(theta))[theta != 0], 0, atol=1e-5)
    assert np.abs(slopes).max() < 2 + 1e-5


def test_strongest_pulls(exact):
    rng = np.random.default_rng(0)
    gradients, up, down = rng.normal(size=(11, 4, 3)), rng.random(11), rng.random(11)
    expected = np.maximum(-gradients.T * up, gradients.T * down).max(axis=0)
    np.testing.assert_array_equal(exact.strongest_pulls(gradients.reshape(11, 12), up, down, 3), expected)


@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 33, 100])
def test_cholesky(exact, size):
    rng = np.random.default_rng(size)
    factor, values, scales = rng.normal(size=(size, 2 * size)), rng.normal(size=(size, 3)), np.logspace(-40, 40, size)
    cholesky = exact.Cholesky(size)
    root = cholesky.root(factor @ factor.T * scales * scales[:, None]) / scales[:, None]
    solution = cholesky.divide_by_root(values) * scales[:, None]
    assert_close([root, root.T @ solution], [np.linalg.cholesky(factor @ factor.T), values])


def test_cholesky_of_singular_and_wild_matrices(exact):
    factor = np.random.default_rng(0).normal(size=(40, 7))
    factor[5] = 0
    matrix = factor @ factor.T
    root = exact.Cholesky(40).root(matrix)
    assert_close([root @ root.T], [matrix], tol=1e-10)
    matrix[3, 9] = matrix[9, 3] = np.nan
    assert exact.Cholesky(40).root(matrix) is None


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (5, 5), (32, 32), (32, 9)])
def test_eigen(exact, size, rank):
    factor = np.random.default_rng(0).normal(size=(size, rank)) + 3 * np.eye(size, rank)
    matrix = factor @ factor.T
    values, vectors = exact.eigen(matrix)
    found = np.sort(values), vectors @ vectors.T, (vectors.T * values) @ vectors
    assert_close(found, [np.linalg.eigvalsh(matrix)[-rank:], np.eye(rank), matrix], tol=1e-6)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name.startswith("csr")])
@pytest.mark.parametrize("n_outputs", [1, 3, 9])
@pytest.mark.parametrize(("extras", "intercept"), [(False, False), (True, True)])
def test_dual_ascent_reaches_the_optimum_and_its_gap_bounds_the_excess(exact, layout, n_outputs, extras, intercept):
    case = case_for(layout, 41, 70, n_outputs, extras=extras, intercept=intercept)
    loss, ridge = case.loss(exact, LAYOUTS[layout](case.X)), 20.0
    ascent, objectives, gaps = exact.DualAscent(loss, ridge), [], []
    for n_epochs in (4, 4, 400):
        for _ in range(n_epochs):
            ascent.epoch()
        theta = ascent.theta.copy()
        value, gap = ascent.certify(loss.product(theta))
        assert_close([value, ascent.penalty()], [case.rows.loss(case.A @ theta), ridge / 2 * np.sum(theta[:70] ** 2)])
        objectives.append(value + ascent.penalty())
        gaps.append(gap)
    gradient = case.A.T @ case.rows.residuals(case.A @ theta)
    gradient[:70] += ridge * theta[:70]
    assert np.abs(gradient).max() < 1e-6
    assert abs(gaps[-1]) < 1e-10
    assert (np.array(objectives) - objectives[-1] <= np.array(gaps) + 1e-10).all()


def test_shapes_that_do_not_match_are_refused_before_any_read(exact):
    case = Case(10, 3)
    loss = case.loss(exact, case.X)
    for kernel in (loss.evaluate, loss.hessian, loss.product, loss.correlate, loss.coefficients):
        with pytest.raises(ValueError, match="Expected"):
            kernel(np.zeros((3, 1)))
    with pytest.raises(ValueError, match="Expected"):
        loss.gram(np.ones(9))
    with pytest.raises(ValueError, match="Expected"):
        case.loss(exact, case.X[:9])
