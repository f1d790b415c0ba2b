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
        ("text", "ridge", 2),
    ],
    ids=str,
)
def test_hard_case(shape, penalty, n_classes, kind):
    case = make_case(shape, penalty, n_classes)
    kind(case)
    case.check()
