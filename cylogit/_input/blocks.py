"""Dask arrays and frames as blocks of rows. No value is computed on the client."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from cylogit._input.arrays import is_dask
from cylogit._input.schema import some_of
from cylogit._input.sparse import is_sparse
from cylogit._matrix.sharded import Each, Sharded, cut_like, join_blocks, map_blocks
from cylogit._warnings import warn

_SHARE_THE_SHUFFLE = (
    "Take both from one Dask frame as they are, without .values, to_dask_array(), compute() or persist() on either, "
    "or persist that frame first."
)


def open_blocks(values: Any, name: str) -> Sharded:
    """Whole rows, with their lengths if Dask knows them.

    The graph is not optimised. That would give X and y separate copies of the steps that they share, and two runs of a
    shuffle need not order their rows alike.
    """
    if not hasattr(values, "to_delayed") or not hasattr(values, "ndim"):
        raise TypeError(f"{name} must be a Dask array or DataFrame, not a lazy {type(values).__name__}.")
    if name == "X":
        if values.ndim != 2:  # a Series has no shape until it is computed
            raise ValueError(f"Expected a 2D array for X, got a {values.ndim}D one.")
    elif values.ndim not in (1, 2):
        raise ValueError(f"{name} must have one entry for each row of X; got shape {values.shape}.")
    delayed = values.to_delayed(optimize_graph=False)
    if isinstance(delayed, list):
        return Sharded(dict(delayed[0].dask), [part.key for part in delayed])
    blocks = Sharded(dict(delayed.flat[0].dask), [part.key for part in delayed.flat])
    if delayed.size > len(delayed):
        blocks = join_blocks(_side_by_side, blocks, delayed.shape[1])
    return blocks if np.isnan(values.shape[0]) else replace(blocks, lengths=values.chunks[0])


def _side_by_side(blocks: list[Any]) -> Any:
    blocks = list(map(plain_block, blocks))
    if not any(map(is_sparse, blocks)):
        return (np.ma.hstack if any(map(np.ma.is_masked, blocks)) else np.hstack)(blocks)
    from scipy import sparse

    return sparse.hstack(blocks, format="csr")


def plain_block(block: Any) -> Any:
    """SciPy's form of a block from the `sparse` package."""
    return block.to_scipy_sparse() if hasattr(type(block), "to_scipy_sparse") else block


def check_numeric(X: Any) -> None:
    """Refuse a Dask DataFrame with columns that a fit would have to encode."""
    if hasattr(X, "dtypes") and (others := [label for label, dtype in X.dtypes.items() if dtype.kind not in "biuf"]):
        raise TypeError(
            f"A fit on a Dask DataFrame needs numeric columns, and these are not: {some_of(others)}. "
            "Encode them first, as with dask.dataframe.get_dummies(X.categorize()), or drop them."
        )


def count_rows(block: Any) -> int:
    return block.shape[0]


def naming_block(index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a check on a block, and say which block the rows in its message belong to."""
    try:
        return function(*arguments)
    except ValueError as error:
        if not index or " row " not in str(error):
            raise
        raise ValueError(f"{error} Rows are counted from the start of block {index}.") from None


def map_checked(function: Callable[..., Any], first: Sharded, *arguments: Any) -> Sharded:
    """`map_blocks`, for a function that may refuse a row."""
    return map_blocks(naming_block, Each(range(len(first.keys))), function, first, *arguments, named_after=function)


def along(values: Any, X: Sharded, name: str) -> Any:
    """A value for each row, or one for all, as an argument of `map_blocks`. All lengths must be known."""
    if not isinstance(values, Sharded):
        if values is None or np.ndim(values) == 0:
            return copy(values)
        is_listed = isinstance(values, list | tuple)
        array = np.array(values, subok=True)  # a copy, since lazy results outlive the call
        # NumPy would turn a NaN among strings into "nan".
        values = np.array(values, object) if is_listed and array.dtype.kind in "US" else array
    if len(values) != len(X):
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {len(X)} rows, and {name} has {len(values)}."
        )
    return cut_like(values, X)


def open_all(X: Sharded, vectors: dict[str, Any]) -> dict[str, Sharded]:
    """X and those of its vectors that are Dask's, by name. Rows that a shuffle may not pair with X's get a warning."""
    opened, of_X = {"X": X}, _shuffles(X)
    for name, values in vectors.items():
        if is_dask(values):
            opened[name] = open_blocks(values, name)
        own = _shuffles(opened[name]) if name in opened else set()
        if (own or of_X) and own.isdisjoint(of_X) and (name in opened or np.ndim(values)):
            message = (
                f"X and {name} may not pair up: one of them comes from a shuffle, merge, sort or set_index that the "
                "other does not share, and Dask may order its rows differently each time."
            )
            warn(UserWarning(f"{message} {_SHARE_THE_SHUFFLE}"))
            if name in opened and len(opened[name].keys) == len(X.keys):
                opened[name] = map_blocks(_in_same_order, opened[name], X, name)
    return opened


def _shuffles(blocks: Sharded) -> set[str]:
    """The shuffles in a graph that leave rows in the order of their arrival: the kind that a local scheduler uses."""
    return {key[0] for key in blocks.graph if type(key) is tuple and str(key[0]).startswith("diskshuffle")}


def _in_same_order(block: Any, X: Any, name: str) -> Any:
    """The block, unless its index shows it to hold X's rows in another order."""
    own, of_X = getattr(block, "index", None), getattr(X, "index", None)
    if own is not None and of_X is not None and len(own) == len(of_X) and not own.equals(of_X) and own.isin(of_X).all():
        raise ValueError(f"X and {name} hold the same index labels in different orders. {_SHARE_THE_SHUFFLE}")
    return block
