"""Helpers for the tests of Dask input."""

from contextlib import contextmanager
from unittest import mock

import dask
import dask.array as da
import numpy as np
from scipy.special import log_softmax

from cylogit._matrix import sharded


def cut(values, lengths=(90, 0, 1, 209, 100), form=None):
    """A Dask array whose blocks have these numbers of rows, each passed through `form`."""
    array = da.from_array(values, chunks=(lengths, *values.shape[1:]))
    return array if form is None else array.map_blocks(form, meta=form(values[:0]))


def hide_lengths(array):
    return array[da.ones(len(array), dtype=bool, chunks=array.chunks[:1])]


@contextmanager
def counted_rounds():
    with mock.patch.object(sharded, "compute", wraps=sharded.compute) as compute:
        yield compute


def nothing_computed():
    def refuse(*args, **kwargs):
        raise AssertionError("This should have stayed lazy.")

    return dask.config.set(scheduler=refuse)


def objective(model, X, y):
    scores = X @ model.coef_.T + model.intercept_
    logs = log_softmax(np.hstack([0 * scores, scores]) if len(model.coef_) == 1 else scores, axis=1)
    penalty = model.l1_ratio * abs(model.coef_).sum() + (1 - model.l1_ratio) / 2 * (model.coef_**2).sum()
    return penalty / model.C - logs[np.arange(len(y)), y].sum()


def assert_same_optimum(model, exact, X, y):
    assert model.converged_
    assert abs(objective(model, X, y) / objective(exact, X, y) - 1) < 1e-6
