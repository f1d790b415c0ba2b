"""The rounds that fits on Dask input take, and the bytes that they send: python -m bench.rounds"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import cylogit
from bench.calls.large import on_workers, two_workers
from bench.race.datasets import clicks, correlated
from bench.timing import markdown_table
from cylogit._matrix import sharded

N_BLOCKS = 8


def traffic(call: Callable[[], object]) -> list[str]:
    """The rounds, and the pickled kB of their tasks and of their results."""
    sizes, compute = [], sharded.compute

    def measured(graph: dict[Any, Any], keys: Any) -> Any:
        results = compute(graph, keys)
        tasks = [task for task in graph.values() if hasattr(task, "func")]
        sizes.append([sum(len(pickle.dumps(item)) for item in items) for items in (tasks, results)])
        return results

    with mock.patch.object(sharded, "compute", measured):
        call()
    return [str(len(sizes)), *(f"{size / 1e3:,.0f}" for size in np.sum(sizes, axis=0))]


def main() -> None:
    model = cylogit.LogisticRegression
    tall = {
        "ridge": lambda X, y: model().fit(X, y),
        "ridge, class weights": lambda X, y: model(class_weight="balanced").fit(X, y),
        "lasso": lambda X, y: model(C=1e-3, l1_ratio=1).fit(X, y),
        "lasso path, 20 points": lambda X, y: cylogit.logistic_path(X, y, 20),
        "logit": cylogit.logit,
        "SGD, one epoch": lambda X, y: cylogit.SGDClassifier(max_iter=1, tol=None).fit(X, y),
    }
    wide = {"ridge": lambda X, y: model(C=0.1).fit(X, y), "lasso": lambda X, y: model(C=0.02, l1_ratio=1).fit(X, y)}
    problems = [
        ("1,000,000 x 50", lambda: correlated(1_000_000, 50), tall),
        ("300,000 x 50, 5 classes", lambda: correlated(300_000, 50, classes=5), {"ridge": tall["ridge"]}),
        ("300,000 x 262,144, sparse", lambda: clicks(300_000, 20, 2**18), wide),
    ]
    rows = []
    with two_workers() as client:
        for name, make, fits in problems:
            X, y = on_workers(client, N_BLOCKS, *make())
            rows += [[name, label, *traffic(partial(fit, X, y))] for label, fit in fits.items()]
    print(markdown_table(["X", "fit", "rounds", "kB to workers", "kB back"], rows, 2))


if __name__ == "__main__":
    main()
