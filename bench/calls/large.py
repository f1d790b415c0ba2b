"""The tall ridge problem on a cluster of two worker processes, beside dask-glm's best solver at the same accuracy."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from pathlib import Path
from time import perf_counter
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import cylogit
from bench.race.datasets import correlated
from bench.timing import Comparison, best_time

MOST_STEPS = {"lbfgs": 40, "newton": 8, "admm": 3, "proximal_grad": 40, "gradient_descent": 40}


@contextmanager
def two_workers() -> Iterator[Client]:
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def on_workers(client: Client, n_blocks: int, *arrays: Any) -> list[Any]:
    """Dask arrays whose blocks of the same rows lie on the same worker, in memory of its own allocation."""
    workers, placed = sorted(client.nthreads()), []
    for array in arrays:
        step = -(-array.shape[0] // n_blocks)
        blocks = [array[start : start + step] for start in range(0, array.shape[0], step)]
        futures = [client.scatter(b, workers=[workers[i % 2]], hash=False) for i, b in enumerate(blocks)]
        parts = [da.from_delayed(f, b.shape, meta=b[:0]) for f, b in zip(futures, blocks, strict=True)]
        placed.append(da.concatenate(parts).map_blocks(methodcaller("copy"), meta=array[:0]).persist())
    wait(placed)
    return placed


def ridge_objective(X: Any, y: Any, theta: Any) -> float:
    """At C = 1, for coefficients followed by the intercept."""
    margins = X @ theta[:-1] + theta[-1]
    return float((np.logaddexp(0, margins) - y * margins).sum() + theta[:-1] @ theta[:-1] / 2)


def fit(X: Any, y: Any, tol: float = 1e-6) -> Any:
    model = cylogit.LogisticRegression(tol=tol).fit(X, y)
    return np.append(model.coef_, model.intercept_)


def _best_of_dask_glm(X: Any, y: Any, is_right: Callable[[Any], bool]) -> tuple[str, float]:
    """Each solver stops at the first step that is right, with no rescaling, and with its column of ones made already.

    Its penalty would cover the intercept, and some of its solvers have none: here that is far below the tolerance.
    """
    from dask_glm import algorithms

    name, least = "none is accurate enough", float("inf")
    for solver, most in MOST_STEPS.items():
        options = {"regularizer": "l2", "lamduh": 1.0, "normalize": False, "tol": 0, "abstol": 0, "reltol": 0}
        run, wrong, right = partial(getattr(algorithms, solver), X, y, **options), -1, None
        steps = 0 if solver == "newton" else 1
        while wrong < steps <= most and steps != right:  # double the steps, then bisect
            start = perf_counter()
            theta = run(max_iter=steps)
            seconds = perf_counter() - start
            if is_right(theta):
                right = steps
            elif seconds > least:
                break
            else:
                wrong = steps
            steps = min(2 * steps + 1, most) if right is None else (wrong + right + 1) // 2
        if right == steps and (seconds := best_time(partial(run, max_iter=right), at_least=2)) < least:
            name, least = f"dask-glm {solver}, max_iter={right}", seconds
    return name, least


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    X, y = correlated(1_000_000, 50)
    least = ridge_objective(X, y, fit(X, y, 1e-12))

    def is_right(theta: Any) -> bool:
        return ridge_objective(X, y, theta) <= least * (1 + 1e-6)

    with two_workers() as client, warnings.catch_warnings(action="ignore"):
        for n_blocks in (2, 8):
            lazy_X, with_ones, lazy_y = on_workers(client, n_blocks, X, np.column_stack([X, np.ones(len(X))]), y)
            ours = partial(fit, lazy_X, lazy_y)
            if not is_right(ours()):
                raise AssertionError("The default fit is not at the optimum.")
            peer = _best_of_dask_glm(with_ones, lazy_y, is_right)
            yield Comparison(f"1,000,000 x 50 in {n_blocks} blocks", *peer, best_time(ours, at_least=5))
