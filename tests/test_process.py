"""Fits as part of a process: threads, forks, interrupts, and memory."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import make_data
from scipy import sparse
from solver_cases import make_case

from cylogit import GDClassifier, LogisticRegression, LogisticRegressionCV, SGDClassifier, fit_many, logit
from cylogit._matrix import Csr, Problem, make_loss
from cylogit._solvers import Penalty, Settings, solve

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork, or files with holes")
plain_memory = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ, reason="needs /proc and the ordinary allocator"
)

TALL, WIDE, TEXT = make_case((12_000, 20, 1)), make_case("wide", n_classes=3), make_case("text")
JOBS = {
    "ridge": lambda: TALL.fit(n_jobs=2).predict_proba(TALL.X),
    "row span": lambda: WIDE.fit(n_jobs=2).predict_proba(WIDE.X),
    "lasso": lambda: WIDE.fit(l1_ratio=1, n_jobs=2).coef_,
    "text": lambda: TEXT.fit(n_jobs=2).coef_,
    "cv": lambda: LogisticRegressionCV([1], cv=3, n_jobs=2).fit(TALL.X, TALL.y).scores_,
    "gd": lambda: GDClassifier(n_jobs=2).fit(TALL.X, TALL.y).coef_,
    "sgd": lambda: SGDClassifier(max_iter=2, tol=None, random_state=0, n_jobs=2).fit(TALL.X, TALL.y).coef_,
    "logit": lambda: logit(TALL.X, TALL.y).coef,
    "many": lambda: fit_many(TALL.X, TALL.y, groups=np.arange(12_000) % 20, n_jobs=2).coef,
}


def run_job(name):
    return JOBS[name]()


def run_script(script):
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_fits_and_predictions_from_several_threads_at_once():
    expected, names = {name: run_job(name) for name in JOBS}, [*JOBS] * 5
    with ThreadPoolExecutor(6) as pool:
        for name, found in zip(names, pool.map(run_job, names), strict=True):
            assert_array_equal(found, expected[name], name)


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_after_and_during_its_parents_fits():
    expected = [run_job(name) for name in JOBS]
    with ThreadPoolExecutor(1) as background:
        busy = background.map(run_job, ["ridge"] * 20)
        with multiprocessing.get_context("fork").Pool(3) as children:
            found = children.map_async(run_job, JOBS).get(timeout=120)
    for ours, right in zip([*found, *busy], expected + expected[:1] * 20, strict=True):
        assert_array_equal(ours, right)


def assert_unchanged(model, earlier):
    X, _ = make_data()
    assert model.n_features_in_ == earlier.n_features_in_
    assert_array_equal(model.classes_, earlier.classes_)
    assert_array_equal(model.n_iter_, earlier.n_iter_)
    assert_array_equal(model.predict_proba(X), earlier.predict_proba(X))


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(warm_start=True), LogisticRegressionCV([1]), GDClassifier(warm_start=True), SGDClassifier()],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("shape", [(2, 400, 3), (3, 100, 5)])
def test_a_failed_fit_leaves_the_earlier_model_whole(model, shape):
    earlier = deepcopy(model.fit(*make_data()))
    X, y = make_data(*shape, seed=1)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y)
    assert_unchanged(model, earlier)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (LogisticRegression(C=100), (20_000, 100, 1)),
        (LogisticRegression(C=100), (2500, 1000, 1)),
        (LogisticRegression(C=100, l1_ratio=1), (2500, 1000, 1)),
        (LogisticRegression(C=1e4), (3000, 6000, 0.1)),
        (LogisticRegressionCV([100]), (2500, 1000, 1)),
        (GDClassifier(tol=None, max_iter=10**6), (20_000, 100, 1)),
    ],
    ids=["hessian", "l-bfgs", "working set", "dual", "cv", "gd"],
)
def test_an_interrupt_stops_a_fit_within_a_second_and_leaves_the_earlier_model_whole(model, shape):
    earlier, case = deepcopy(model.set_params(max_iter=100).fit(*make_data())), make_case(shape, n_classes=20)
    X, handler = case.matrix, signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    model.set_params(max_iter=10**6, n_jobs=1)
    started = time.thread_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            model.fit(X, case.y)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    assert time.thread_time() - started < 1
    assert_unchanged(model, earlier)


@plain_memory
def test_memory_is_flat_over_100_000_fits_and_predictions():
    script = """
import numpy as np, cylogit
X = np.random.default_rng(0).normal(size=(8, 2))
y = np.arange(8) % 2
for count in (5000, 100_000):
    for i in range(count):
        model = cylogit.LogisticRegression(l1_ratio=int(i % 8 == 0)).fit(X, y)
        model.predict_proba(X), model.predict_one(X[0])
    print(open("/proc/self/statm").read().split()[1])
"""
    before, after = map(int, run_script(script).split())
    assert after - before < 200  # pages: a leak of one float a fit would be 600


@pytest.mark.parametrize("name", JOBS)
def test_no_algorithm_keeps_memory(name):
    run_job(name)
    tracemalloc.start()
    try:
        for _ in range(3):
            run_job(name)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100_000  # without waiting for the cycle collector


@plain_memory
def test_running_out_of_memory_is_a_memory_error():
    """Under ever higher limits, each allocation of each fit fails in turn until the fit succeeds."""
    script = """
import resource, numpy as np, cylogit
from scipy import sparse
np.setbufsize(16)  # NumPy itself crashes if a ufunc's buffer is the allocation that fails
rng = np.random.default_rng(0)
tall, wide = rng.normal(size=(100_000, 4)), rng.normal(size=(100, 8000))
text = sparse.random(300, 100_000, 3e-4, "csr", random_state=rng)
exact, lasso = cylogit.LogisticRegression(n_jobs=2), cylogit.LogisticRegression(l1_ratio=1, n_jobs=2)
descents = cylogit.GDClassifier(max_iter=2, tol=None), cylogit.SGDClassifier(max_iter=1, tol=None)
_, most = resource.getrlimit(resource.RLIMIT_AS)
cases = [(exact, tall), (exact, wide), (exact, text), (lasso, text), *zip(descents, (tall, text))]
for model, X in [*cases, (cylogit.LogisticRegressionCV([1], cv=2, n_jobs=1), tall[:20_000])]:
    y = np.arange(X.shape[0]) % 3
    earlier, failures = model.fit(tall[:50], y[:50]).coef_.copy(), 0
    while True:
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 200_000 + 500_000 * failures, most))
        try:
            model.fit(X, y)
            break
        except MemoryError:
            failures += 1
            assert np.array_equal(model.coef_, earlier)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (most, most))
    print(failures)
"""
    assert sum(map(int, run_script(script).split())) >= 6


def test_no_room_for_a_fold_s_thread_is_a_memory_error(monkeypatch):
    """Simulated, since NumPy's own broadcasting can crash in a new thread that has no memory."""

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    with pytest.raises(MemoryError, match="n_jobs=1"):
        run_job("cv")


def test_more_than_two_billion_entries():
    """Row i of the view is values[i : i + p], so X takes no memory and its sums have closed forms."""
    n, p = 2**16 + 3, 2**15 + 1
    values = np.random.default_rng(0).integers(-3, 4, n + p - 1).astype(np.float32)
    X, y = np.lib.stride_tricks.sliding_window_view(values, p), np.arange(n) % 2.0
    theta = np.zeros((p, 1))
    theta[-1] = 0.5
    margins = 0.5 * X[:, -1].astype(float)
    value, gradient = make_loss(Problem(X, y), False, 2).evaluate(theta)
    assert value == pytest.approx(np.sum(np.logaddexp(0, margins) - y * margins))
    assert_allclose(gradient[[0, -1], 0], (1 / (1 + np.exp(-margins)) - y) @ X[:, [0, -1]])


@on_linux
def test_rows_beyond_two_billion_entries_are_fitted_and_scored(tmp_path):
    """The file is one large hole, but for the rows in use, which lie 2^23 entries apart."""
    X, y = make_data()
    spread = np.memmap(tmp_path / "rows", np.float32, "w+", shape=(400, 2**23))[:, :3]
    spread[:] = X
    compact = np.array(spread)
    for model in (LogisticRegression(), LogisticRegression(l1_ratio=1), GDClassifier(), SGDClassifier(random_state=0)):
        assert_allclose(model.fit(spread, y).predict_proba(spread), model.fit(compact, y).predict_proba(compact))
    values = np.memmap(tmp_path / "values", np.float32, "w+", shape=2**31 + 1200)
    columns = np.memmap(tmp_path / "columns", np.int32, "w+", shape=2**31 + 1200)
    values[2**31 :], columns[2**31 :] = compact.ravel(), np.arange(1200) % 3
    far = Csr(values, columns, 2**31 + 3 * np.arange(401), (400, 3))
    fit = solve(Problem(far, y * 1.0), Penalty(), Settings())
    assert_allclose(fit.coef, LogisticRegression().fit(sparse.csr_array(compact), y).coef_)
