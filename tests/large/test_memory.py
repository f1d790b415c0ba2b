"""A fit makes no copy of X, and reads a memory map in place."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from optimality import make_data

from cylogit import LogisticRegression, SGDClassifier
from cylogit._solvers import stochastic

linux_only = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ,
    reason="needs /proc, RLIMIT_DATA and the ordinary allocator",
)


def run(code):
    """What the code prints, in a new process that has the benchmark's helpers."""
    code = f"import json, os; os.environ['OPENBLAS_NUM_THREADS'] = '1'\nfrom bench.memory import *\n{code}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@linux_only
def test_extra_memory_is_a_few_vectors():
    shares = run("""
X = np.empty((300_000, 60))
y, models = fill(X), [cylogit.LogisticRegression(**options, n_jobs=2) for options in ({}, LASSO)]
print([peak_rise(lambda: model.fit(X, y)) / X.nbytes for model in models])
""")
    assert max(shares) < 0.15


@linux_only
def test_csr_is_not_copied():
    extra = run("""
from scipy import sparse
rng, n, k = np.random.default_rng(0), 200_000, 60
columns = rng.integers(0, 4, (n, k), np.int32) + 4 * np.arange(k, dtype=np.int32)
X = sparse.csr_array((rng.random(n * k), columns.ravel(), k * np.arange(n + 1, dtype=np.int32)))
y = X @ rng.normal(size=4 * k) + rng.logistic(size=n) > 0
print(peak_rise(lambda: cylogit.LogisticRegression(n_jobs=2).fit(X, y)) / (X.data.nbytes + X.indices.nbytes))
""")
    assert extra < 0.15


@linux_only
def test_a_file_four_times_the_data_limit(tmp_path):
    found, least = run(f"""
path = write_file(Path({str(tmp_path)!r}), (450_000, 100), "float64")
size = path.stat().st_size
print(json.dumps([fit_file(path, limit, {{}})[0] for limit in (size // 4, None)]))
path.unlink()
""")
    assert found == pytest.approx(least, rel=1e-12)


@linux_only
@pytest.mark.parametrize(
    ("dtype", "shape", "one_hot", "options"),
    [
        ("int8", (6000, 5000), False, {"C": 0.012, "l1_ratio": 1}),
        (">f4", (100_000, 120), False, {}),
        ("bool", (100_000, 300), True, {"C": 0.1, "l1_ratio": 1}),
    ],
    ids=["working set", "big-endian", "indicators"],
)
def test_no_type_of_file_is_loaded(tmp_path, dtype, shape, one_hot, options):
    """As float64, each would take 96 to 240 MB."""
    found, least = run(f"""
path = write_file(Path({str(tmp_path)!r}), {shape}, {dtype!r}, {one_hot})
print(json.dumps([fit_file(path, limit, {options})[0] for limit in (status("VmData") + (64 << 20), None)]))
path.unlink()
""")
    assert found == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_sgd_reads_a_large_file_block_by_block(tmp_path, monkeypatch, early_stopping):
    X, y = make_data(n=8000)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    mapped, orders, learn = np.load(tmp_path / "X.npy", "r"), [], stochastic.Learner._run

    def spy(learner, problem, rows, rule):
        assert np.shares_memory(problem.X, mapped)
        orders.append(rows)
        return learn(learner, problem, rows, rule)

    monkeypatch.setattr(stochastic, "MAPPED_BLOCK", X.nbytes // 8)
    monkeypatch.setattr(stochastic.Learner, "_run", spy)
    model = SGDClassifier(random_state=0, early_stopping=early_stopping).fit(mapped, y)
    steps = np.diff(orders[-1] // 1000)
    assert np.count_nonzero(steps) == 7
    assert (steps < 0).any()
    assert (np.diff(orders[-1][:500]) < 0).sum() > 200
    assert model.log_loss(X, y) < 1.005 * LogisticRegression().fit(X, y).log_loss(X, y)
