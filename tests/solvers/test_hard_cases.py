"""Raw data of every awkward kind is fitted to 1e-6 with default settings and no warning, by every algorithm."""

import numpy as np
import pytest
from solver_cases import make_case


def mixed_scales(case):
    case.X *= 10 ** case.rng.uniform(-5, 5, case.X.shape[1])


def timestamp(case):
    case.X[:, 1] = np.round(1.6e9 + 8e4 * case.X[:, 1])


def start_and_end(case):
    case.X[:, 0] = np.round(1.6e9 + 1e6 * case.X[:, 0])
    case.X[:, 1] = case.X[:, 0] + np.round(3000 + 600 * case.X[:, 1])


def missing_timestamp(case):
    case.X[:, 1] = 1.6e9 + 3600 * case.X[:, 1]
    case.X[6, 1] = 0


def outlier_rows(case):
    case.X[case.rng.choice(len(case.y), 4)] *= 1e5


def far_outlier_rows(case):
    case.X[case.rng.choice(len(case.y), 4)] *= 1e9


def codes_for_missing(case):
    case.X[case.rng.choice(len(case.y), 5), range(5)] = 999_999_999


def near_copies(case):
    case.X[:, 3:6] = case.X[:, :3] + 1e-6 * case.X[:, 3:6]
    case.options["C"] = 300.0


def copies_and_constants(case):
    case.X[:, 2:6] = np.c_[case.X[:, 0], -case.X[:, 1], np.zeros(len(case.y)), np.full(len(case.y), 1999)]


def heavy_tails(case):
    case.X[:, :6] = np.exp(3 * case.X[:, :6])


def rare_indicator(case):
    case.X[:, 5] = 0
    case.X[np.flatnonzero(case.y == 0)[:2], 5] = 1000


def rare_class(case):
    case.y[np.flatnonzero(case.y == 1)[2:]] = 0


def sorted_rows(case):
    order = np.lexsort([case.X[:, 0], case.y])
    case.X, case.y = case.X[order], case.y[order]


def separable(case):
    case.y = case.X[:, : case.y.max() + 1].argmax(axis=1)
    case.options["C"] = 1e4


def tiny_C(case):
    case.options["C"] = 1e-9


def uneven_weights(case):
    case.by_row["sample_weight"] = case.rng.lognormal(0, 3, len(case.y))


def misleading_offset(case):
    n, n_classes = len(case.y), case.y.max() + 1
    case.by_row["offset"] = case.rng.normal(40, 15, n if n_classes == 2 else (n, n_classes))


def far_from_zero_without_intercept(case):
    case.X[:, :6] += 200
    case.options["fit_intercept"] = False


KINDS = [
    mixed_scales,
    timestamp,
    start_and_end,
    missing_timestamp,
    outlier_rows,
    far_outlier_rows,
    codes_for_missing,
    near_copies,
    copies_and_constants,
    heavy_tails,
    rare_indicator,
    rare_class,
    sorted_rows,
    separable,
    tiny_C,
    uneven_weights,
    misleading_offset,
    far_from_zero_without_intercept,
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "penalty", "n_classes"),
    [
        ("small", "ridge", 2),
        ("small", "ridge", 4),
        ("small", "net", 2),
        ("small", "net", 4),
        ("small", "box", 3),
        ("tall", "ridge", 2),
        ("long", "ridge", 3),
        ("long", "net", 2),
        ("long sparse", "ridge", 2),
        ((500, 400, 1), "ridge", 2),
        ("wide", "ridge", 2),
        ("wide", "net", 2),
        ("text", "ridge", 2),
    ],
    ids=str,
)
def test_hard_case(shape, penalty, n_classes, kind):
    case = make_case(shape, penalty, n_classes)
    kind(case)
    case.check()


@pytest.mark.parametrize("kind", [timestamp, start_and_end, outlier_rows, codes_for_missing, near_copies])
def test_hard_case_on_a_sparse_working_set(kind):
    case = make_case("text", "net")
    kind(case)
    case.check()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("row", [0, 1, 2])
@pytest.mark.parametrize("form", ["cell", "sparse timestamp"])
def test_an_outlier_that_the_first_sample_of_rows_draws(form, row, n_classes):
    case = make_case((40_000, 9, 1), n_classes=n_classes)
    if form == "cell":
        case.X[row, 0] = 1e7
    else:
        case.X[:, 0], case.is_sparse = (1.6e9 + 3600 * case.X[:, 0]) * (np.arange(40_000) != row), True
    case.check()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("shape", "penalty", "n_classes"), [((2000, 40, 1), "ridge", 2), ("small", "ridge", 5)], ids=str
)
def test_far_rows_under_an_old_hessian(shape, penalty, n_classes, seed):
    case = make_case(shape, penalty, n_classes, seed)
    far_outlier_rows(case)
    case.check()


@pytest.mark.parametrize("shape", ["small", "wide", "long sparse"])
@pytest.mark.parametrize("n_classes", [3, 5])
def test_the_lasso_leaves_each_features_middle_class_at_zero(shape, n_classes):
    """A shift of all classes changes no probability, so only the penalty can settle it."""
    case = make_case(shape, "lasso", n_classes)
    timestamp(case)
    np.testing.assert_allclose(np.median(case.fit().coef_[:, 2:], axis=0), 0, atol=1e-5)


@pytest.mark.parametrize("kind", [heavy_tails, misleading_offset, outlier_rows])
@pytest.mark.parametrize(("penalty", "n_classes"), [("lasso", 3), ("box", 2)])
def test_more_free_parameters_than_rows(kind, penalty, n_classes):
    case = make_case((50, 300, 1), penalty, n_classes)
    kind(case)
    case.check()


@pytest.mark.parametrize(("shape", "bounds"), [("small", None), ("square", None), ("square", (0, None))])
def test_a_free_column_too_small_to_square_is_refused(shape, bounds):
    case = make_case(shape, "none", bounds=bounds)
    case.X[:, 0] = 1e-200 * (case.y + case.X[:, 0])
    with pytest.raises(ValueError, match="too small"):
        case.fit()
