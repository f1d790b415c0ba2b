"""Predictions and scores of a Dask X: the call for rows in memory, made on each block."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cylogit._input.blocks import along, count_rows, map_checked, open_all, open_blocks, plain_block
from cylogit._input.schema import Schema, column_labels
from cylogit._matrix.sharded import Sharded, as_array, compute_all, concatenated, map_blocks


def check_lazy_columns(X: Any, schema: Schema, owner_name: str) -> None:
    """Refuse at once what is known without computing anything."""
    if hasattr(X, "columns"):
        schema.check_columns(column_labels(X))
        schema.check_width(len(X.columns), owner_name)
    elif getattr(X, "ndim", 0) == 2 and not np.isnan(X.shape[1]):
        schema.check_width(X.shape[1], owner_name)


def predict_blocks(function: Callable[..., Any], X: Any, offset: Any, width: int | None, dtype: Any) -> Any:
    """`function(block, its offset)` as a lazy array with that many columns, or as a vector."""
    blocks, (offset,) = _side_by_side(X, {"offset": offset}, trust_partitions=True)
    return as_array(map_checked(_predict, blocks, function, offset), width, dtype)


def mean_of_blocks(function: Callable[..., tuple[float, float]], X: Any, **vectors: Any) -> float:
    """The weighted mean of the means, with their weights, that `function(block, *its vectors)` gives."""
    blocks, columns = _side_by_side(X, vectors, trust_partitions=False)
    means, weights = np.array(compute_all(map_checked(_score, blocks, function, *columns))[0]).T
    if not weights.any():
        raise ValueError("There are no rows to score.")
    return float(np.average(means, weights=weights / weights.max()))


def collect_predictions(function: Callable[..., Any], X: Any, offset: Any, vectors: dict[str, Any]) -> tuple[Any, Any]:
    """`predict_blocks` and the vectors, in memory. They share a round, as a shuffle's order of rows lasts no longer."""
    blocks, (offset, *columns) = _side_by_side(X, {"offset": offset} | vectors, trust_partitions=False)
    lazy = {name: column for name, column in zip(vectors, columns, strict=True) if isinstance(column, Sharded)}
    predictions, *joined = map(_joined, compute_all(map_checked(_predict, blocks, function, offset), *lazy.values()))
    return predictions, vectors | dict(zip(lazy, joined, strict=True))


def _joined(blocks: list[Any]) -> Any:
    return concatenated([np.asanyarray(block) for block in blocks if len(block)] or [np.asarray(blocks[0])])


def _predict(block: Any, function: Callable[..., Any], offset: Any) -> Any:
    return function(plain_block(block), offset)


def _score(block: Any, function: Callable[..., tuple[float, float]], *vectors: Any) -> tuple[float, float]:
    return function(plain_block(block), *vectors) if block.shape[0] else (0.0, 0.0)


def _side_by_side(X: Any, vectors: dict[str, Any], trust_partitions: bool) -> tuple[Sharded, list[Any]]:
    """X's blocks, and the vectors cut to match. Unknown lengths cost a round, unless the blocks just pair up."""
    opened = open_all(open_blocks(X, "X"), vectors)
    given = vectors | opened
    unknown = [name for name, blocks in opened.items() if not blocks.lengths]
    if unknown and trust_partitions:
        n_blocks = len(opened["X"].keys)
        if all(len(v.keys) == n_blocks if isinstance(v, Sharded) else np.ndim(v) == 0 for v in given.values()):
            return given.pop("X"), list(given.values())
    if unknown:
        lengths = compute_all(*(map_blocks(count_rows, opened[name]) for name in unknown))
        given |= {name: replace(opened[name], lengths=found) for name, found in zip(unknown, lengths, strict=True)}
    blocks = given.pop("X")
    return blocks, [along(values, blocks, name) for name, values in given.items()]
