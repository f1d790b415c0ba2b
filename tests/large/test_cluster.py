"""A real cluster: two worker processes on this machine."""

import gc
import os
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal
from optimality import make_data
from scipy import sparse
from sharding import assert_same_optimum, counted_rounds, cut

import cylogit
from cylogit import LogisticRegression
from cylogit._matrix import sharded

X, y = make_data(n=60_000, p=10)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_few_rounds_and_only_sums_come_back(client):
    from distributed.protocol.pickle import dumps

    sizes, compute = [], sharded.compute
    with counted_rounds() as rounds:
        rounds.side_effect = lambda *graph: (results := compute(*graph), sizes.append(len(dumps(results))))[0]
        model = LogisticRegression().fit(cut(X, 15_000), cut(y, 15_000))
    assert rounds.call_count <= 6
    assert max(sizes) < 4 * 2000 < X.nbytes / 500
    assert_same_optimum(model, LogisticRegression(tol=1e-12).fit(X, y), X, y)


def test_sparse_softmax_lasso_with_labels_cut_elsewhere(client):
    data, labels = make_data(3, n=3000, p=8)
    model = LogisticRegression(C=0.01, l1_ratio=1).fit(cut(data, 149, sparse.csr_array), cut(labels, 777))
    assert_same_optimum(model, LogisticRegression(C=0.01, l1_ratio=1).fit(data, labels), data, labels)


def test_parquet_to_predictions(client, tmp_path):
    frame = pd.DataFrame(X[:5000, :3], columns=["a", "b", "c"]).assign(label=np.array(["no", "yes"])[y[:5000]])
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path)
    lazy, features = dd.read_parquet(tmp_path), ["a", "b", "c"]
    model = LogisticRegression().fit(lazy[features], lazy.label)
    assert_allclose(model.coef_, LogisticRegression().fit(frame[features], frame.label).coef_, atol=1e-3)
    assert_array_equal(model.predict(lazy[features]).compute(), model.predict(frame[features]))
    result = cylogit.logit(lazy[features], lazy.label, cov_type="HC1")
    assert_allclose(result.se, cylogit.logit(frame[features], frame.label, cov_type="HC1").se, rtol=1e-7)
    stream = cylogit.SGDClassifier(shuffle=False, max_iter=2, tol=None)
    expected = stream.fit(frame[features], frame.label).coef_
    assert_allclose(stream.fit(lazy[features], lazy.label).coef_, expected, rtol=1e-9)


def test_a_fit_makes_each_block_once_and_leaves_nothing_behind(client, tmp_path):
    def note(block, block_id):
        (tmp_path / f"{block_id[0]}-{os.urandom(4).hex()}").touch()
        return block

    gc.collect()  # the mocks of earlier tests hold their graphs
    LogisticRegression().fit(cut(X, 15_000).map_blocks(note, meta=X[:0]), cut(y, 15_000))
    assert sorted(file.name[0] for file in tmp_path.iterdir()) == list("0123")
    deadline = time.monotonic() + 10
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(client.has_what().values())


def test_workers_start_no_threads_of_their_own(client):
    def count_threads():
        import psutil

        return psutil.Process().num_threads()

    lazy = da.random.default_rng(0).normal(size=(400_000, 10), chunks=(200_000, 10)).persist()
    labels = (lazy[:, 0] + da.random.default_rng(1).logistic(size=400_000, chunks=200_000) > 0).persist()
    wait([lazy, labels])
    client.run(os.environ.update, OMP_NUM_THREADS="8")
    before = client.run(count_threads)
    LogisticRegression(n_jobs=8).fit(lazy, labels).predict_proba(lazy).sum().compute()
    assert all(count <= before[worker] for worker, count in client.run(count_threads).items())


def test_a_worker_dies_in_the_middle_of_a_fit(client):
    lazy, compute, pids = (cut(X, 10_000), cut(y, 10_000)), sharded.compute, client.run(os.getpid)
    expected = LogisticRegression().fit(*lazy).coef_

    def kill_before_the_first_gradient_is_used(graph, keys):
        results = compute(graph, keys)
        if "evaluate" in keys[0][0] and pids:
            held = client.has_what()
            os.kill(pids[max(held, key=lambda worker: len(held[worker]))], 9)
            pids.clear()
        return results

    with counted_rounds() as rounds:
        rounds.side_effect = kill_before_the_first_gradient_is_used
        model = LogisticRegression().fit(*lazy)
    assert not pids
    assert "evaluate" in rounds.call_args.args[1][0][0]
    assert_array_equal(model.coef_, expected)
    assert_same_optimum(model, LogisticRegression(tol=1e-12).fit(X, y), X, y)
