"""What the client knows of sharded rows before the first round of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from cylogit._matrix.forms import Csr, Floats, Problem
from cylogit._matrix.losses import make_row_loss
from cylogit._matrix.sharded import Summary, compute_all, map_blocks


def summarised(problem: Problem) -> Problem:
    """A sharded problem whose blocks have changed, with a new summary."""
    X: Any = problem.X
    (summaries,) = compute_all(map_blocks(describe_block, problem))
    return problem._replace(X=replace(X, summary=join_summaries(summaries, X.shape[1])))


def describe_block(block: Problem) -> Summary | None:
    """A block's own summary, or None if no row counts. The center comes as its nonzero columns and their values."""
    loss = make_row_loss(block, True, 1)
    if not loss.n_rows:
        return None
    X, center = block.X, loss.center
    return Summary(
        (np.flatnonzero(center), center[center != 0]),  # type: ignore[arg-type]
        loss.class_totals,
        np.bincount(loss.y.astype(np.intp), minlength=block.n_classes).astype(float),
        loss.mean_offset,
        [loss.n_rows],
        loss.pass_work,
        loss.hessian_work,
        (X.data.nbytes + X.indices.nbytes if isinstance(X, Csr) else X.nbytes) * loss.n_rows / X.shape[0],
    )


def join_summaries(summaries: list[Summary | None], n_columns: int) -> Summary:
    """The center is the median of the blocks' own, weighted by their rows."""
    centers, totals, class_rows, offsets, _, *sums = zip(*filter(None, summaries), strict=True)
    block_rows = [summary.block_rows[0] if summary else 0 for summary in summaries]
    columns = np.unique(np.concatenate([own_columns for own_columns, _ in centers]))
    typical = np.zeros((len(centers), len(columns)))
    for row, (own_columns, values) in zip(typical, centers, strict=True):
        row[columns.searchsorted(own_columns)] = values
    n_rows, center = np.sum(class_rows, axis=1), np.zeros(n_columns)
    center[columns] = weighted_medians(typical, n_rows)
    offset = float(weighted_medians(np.array(offsets)[:, None], n_rows)[0])
    with np.errstate(over="ignore"):  # see `with_plain_weights`
        return Summary(center, np.sum(totals, axis=0), np.sum(class_rows, axis=0), offset, block_rows, *map(sum, sums))


def weighted_medians(values: Floats, weights: Floats) -> Floats:
    order, columns = values.argsort(axis=0), np.arange(values.shape[1])
    middle = (2 * weights[order].cumsum(axis=0) >= weights.sum()).argmax(axis=0)
    return values[order[middle, columns], columns]
