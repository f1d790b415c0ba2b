"""The stochastic kernel of every build, step for step against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import stochastic as reference
from scipy import sparse

from cylogit import _kernels
from cylogit._input import read_training
from cylogit._solvers import stochastic, stochastic_state
from cylogit._solvers.stochastic import Learner, Rule

RULES = {
    "textbook": Rule("constant", 0.05),
    "ridge": Rule("optimal", 0.1, l2=0.1),
    "lasso": Rule("invscaling", 0.3, 0.25, l1=0.02),
    "averaged net": Rule("invscaling", 0.3, l1=0.01, l2=0.05, average_from=20),
    "folded often": Rule("constant", 0.5, l1=0.01, l2=1.2, average_from=1),
    "wiped each step": Rule("constant", 0.5, l2=3.0, average_from=1),
    "batches": Rule("constant", 0.2, l1=0.01, l2=0.05, batch_size=7, average_from=1, fit_intercept=False),
    "auto": Rule(),
    "auto net": Rule(l1=0.005, l2=0.01, average_from=30),
    "auto batches": Rule(l2=0.01, batch_size=7, fit_intercept=False),
}


@pytest.fixture
def kernel(build, monkeypatch):
    module = _kernels.load("online", build)
    monkeypatch.setattr(stochastic, "online", module)
    monkeypatch.setattr(stochastic_state, "online", module)
    return module


def learnt(X, y, weight, n_classes, rule, centered=False):
    problem = read_training(X, y, sample_weight=weight, classes=np.arange(n_classes)).problem
    learner = Learner(X.shape[1], problem.n_outputs, rule.form, seed=0)
    if not centered:
        learner.centers.sample = None
    loss, _ = learner.learn(problem, np.arange(len(y)), rule)
    return *learner.coefficients(), loss


def assert_same(found, expected, tolerance=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
@pytest.mark.parametrize(("n_features", "n_classes"), [(1, 2), (8, 2), (21, 2), (131, 2), (5, 3), (17, 9)])
def test_a_pass_takes_the_reference_steps(kernel, rule, n_features, n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(75, n_features)) * (rng.random((75, n_features)) < 0.5)
    y, weight = rng.integers(n_classes, size=75), rng.integers(4, size=75) / 2
    run = reference.adaptive if rule.learning_rate == "auto" else reference.scheduled
    expected = run(X, y, weight, 1 if n_classes == 2 else n_classes, rule)
    for form in (np.asarray, sparse.csr_array):
        assert_same(learnt(form(X), y, weight, n_classes, rule), expected)


@pytest.mark.parametrize("rule", [rule for rule in RULES.values() if rule.is_adaptive], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_outliers_take_the_reference_steps(kernel, rule, n_classes):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(400, 11)), rng.integers(n_classes, size=400), np.ones(400)
    X[0, 3], weight[[250, 300, 301]] = 1e4, 1e4
    X[[100, 101, 150, 200]] *= 1e3
    expected = reference.adaptive(X, y, weight, 1 if n_classes == 2 else n_classes, rule)
    for form in (np.asarray, sparse.csr_array):
        assert_same(learnt(form(X), y, weight, n_classes, rule), expected, 1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_extreme_margins_give_exact_losses(kernel, n_classes):
    rng = np.random.default_rng(0)
    X, y, rule = 300 * rng.normal(size=(40, 3)), rng.integers(n_classes, size=40), Rule("constant", 1.0)
    expected = reference.scheduled(X, y, np.ones(40), 1 if n_classes == 2 else 3, rule)
    assert expected[2] > 1e5
    assert_same(learnt(X, y, None, n_classes, rule), expected)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("width", [11, 133])
@pytest.mark.parametrize("rule", [Rule(l2=1e-3), Rule("constant", 0.001)])
def test_every_storage_gives_the_same_pass(kernel, rule, width, n_classes):
    rng = np.random.default_rng(0)
    X = rng.random((150, width)) < np.linspace(0.1, 1, width)
    y = rng.integers(n_classes, size=150)
    wide = sparse.csr_array(X * np.float32(3))
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    counts = [X * np.int8(3), X * np.float32(3), np.asfortranarray(X * 3.0), (X * 3.0).repeat(2, axis=1)[:, ::2], wide]
    for values, forms in ((X * 3.0, counts), (X * 1.0, [X, sparse.csr_array(X)])):
        expected = learnt(values, y, None, n_classes, rule, centered=True)
        for form in forms:
            assert_same(learnt(form, y, None, n_classes, rule, centered=True), expected)


def test_shuffles_are_uniform_and_the_same_in_every_build(kernel):
    counts = np.zeros((4, 4))
    for stream in range(4000):
        rows, again = np.arange(4), np.arange(4)
        kernel.shuffle(rows, 7, stream)
        _kernels.online.shuffle(again, 7, stream)
        assert rows.tolist() == again.tolist()
        counts[np.arange(4), rows] += 1
    assert_allclose(counts, 1000, atol=100)
