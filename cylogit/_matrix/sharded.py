"""Rows that Dask holds in blocks, and rounds of one task for each block. Dask is imported on first use."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import getitem
from os import urandom
from typing import Any, NamedTuple

import numpy as np

from cylogit._matrix.forms import Floats, Problem

FAN_IN = 8  # results that one task adds up
MOST_RETURNED = 16  # results of a round that the client adds up
HOLD_SECONDS = 0.3  # for which a cluster keeps the results of a round


class Summary(NamedTuple):
    """What a loss must know before its first round, about the rows of positive weight."""

    center: Floats
    class_totals: Floats
    class_rows: Floats
    mean_offset: float
    block_rows: list[int]
    pass_work: float
    hessian_work: float
    n_bytes: float


@dataclass(frozen=True, eq=False, repr=False)
class Sharded:
    """A matrix or a vector, as the keys of its blocks of rows in a Dask graph.

    A sharded Problem has one for X and for each of its vectors, all cut at the same rows.
    """

    graph: dict[Any, Any]
    keys: Sequence[Any]
    lengths: Sequence[int] = ()  # empty until they are known
    n_columns: int | None = None
    dtype: Any = np.float64
    item: int | None = None  # each key holds a tuple, and this is the block's place in it
    summary: Summary | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),) if self.n_columns is None else (len(self), self.n_columns)

    @property
    def starts(self) -> list[int]:
        """The first row of each block."""
        return [0, *accumulate(self.lengths)][:-1]

    def __len__(self) -> int:
        return sum(self.lengths)

    def block(self, index: int) -> Any:
        """What stands for a block among a task's arguments."""
        from dask.task_spec import Task, TaskRef

        reference = TaskRef(self.keys[index])
        return reference if self.item is None else Task(None, getitem, reference, self.item)

    def take(self, indices: Sequence[int]) -> "Sharded":
        """Some of the blocks."""
        return replace(self, keys=[self.keys[i] for i in indices], lengths=[self.lengths[i] for i in indices])


class Each(NamedTuple):
    """An argument that has one value for each block."""

    values: Sequence[Any]


def _scheduler() -> Any:
    from dask import base, threaded

    return base.get_scheduler() or threaded.get


def _client_of(get: Any) -> Any:
    """The client of a cluster's scheduler, or None for a local one."""
    owner = getattr(get, "__self__", None)
    return owner if hasattr(owner, "gather") else None


def compute(graph: dict[Any, Any], keys: Sequence[Any]) -> list[Any]:
    """One round: run a graph on the active scheduler, and wait for these results."""
    get = _scheduler()
    if (client := _client_of(get)) is None:
        return list(get(graph, list(keys)))
    from distributed import Future

    # A client pauses for 10 ms after each message, so releasing the results at once would hold up the next round.
    held: list[Any] = [Future(key, client) for key in keys]
    try:
        return list(get(graph, list(keys)))
    finally:
        client.loop.add_callback(client.loop.call_later, HOLD_SECONDS, held.clear)


def compute_all(*parts: Sharded) -> list[list[Any]]:
    """The blocks of each part, in one round."""
    results = iter(compute(_union(parts), [key for part in parts for key in part.keys]))
    return [[next(results) for _ in part.keys] for part in parts]


def keep(*parts: Sharded) -> list[Sharded]:
    """Have a cluster hold on to these blocks, without waiting for them.

    Its workers spill to disk, and rebuild what they lose. A local scheduler cannot, so it makes them anew each round.
    """
    get = _scheduler()
    if _client_of(get) is None:
        return list(parts)
    keys = [key for part in parts for key in part.keys]
    futures = dict(zip(keys, get(_union(parts), keys, sync=False), strict=True))
    return [replace(part, graph={key: futures[key] for key in part.keys}) for part in parts]


def _union(parts: Iterable[Sharded]) -> dict[Any, Any]:
    graph: dict[Any, Any] = {}
    for part in {id(part.graph): part for part in parts}.values():
        graph.update(part.graph)
    return graph


def _new_keys(function: Any, count: int) -> list[Any]:
    """Keys for tasks that run this function, which Dask's dashboard shows under its name."""
    name = f"cylogit-{function.__name__.strip('_').replace('_', '-')}-{urandom(16).hex()}"
    return [(name, index) for index in range(count)]


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*_aligned(arguments))


def _aligned(value: Any) -> Any:
    """An array that has crossed the network may start at any byte of its message, and the kernels need it aligned."""
    if isinstance(value, np.ndarray):
        return value if value.flags.aligned else value.copy("K")
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_aligned, value))
    return value


def map_blocks(function: Callable[..., Any], *arguments: Any, named_after: Any = None) -> Sharded:
    """Plan `function(*arguments)` for each block. A Sharded or its Problem gives its block, an Each its value."""
    from dask.task_spec import Task

    def of_block(argument: Any, index: int) -> Any:
        if isinstance(argument, Problem) and isinstance(argument.X, Sharded):
            return Task(None, Problem, *(of_block(field, index) for field in argument))
        if isinstance(argument, Sharded):
            return argument.block(index)
        return argument.values[index] if isinstance(argument, Each) else argument

    fields = [field for argument in arguments for field in (argument if isinstance(argument, Problem) else [argument])]
    parts = [field for field in fields if isinstance(field, Sharded)]
    graph, keys = _union(parts), _new_keys(named_after or function, len(parts[0].keys))
    for index, key in enumerate(keys):
        graph[key] = Task(key, _run, function, *(of_block(argument, index) for argument in arguments))
    return Sharded(graph, keys, parts[0].lengths)


def join_blocks(function: Callable[..., Any], blocks: Sharded, group_size: int, *arguments: Any) -> Sharded:
    """Plan `function(list of blocks, *arguments)` for each run of that many blocks."""
    from dask.task_spec import List, Task

    count = len(blocks.keys)
    groups = [range(first, min(first + group_size, count)) for first in range(0, count, group_size)]
    graph, keys = dict(blocks.graph), _new_keys(function, len(groups))
    for key, group in zip(keys, groups, strict=True):
        graph[key] = Task(key, _run, function, List(*map(blocks.block, group)), *arguments)
    return Sharded(graph, keys)


def sum_blocks(function: Callable[..., Any], *arguments: Any, named_after: Any = None) -> Any:
    """One round: add up the results of `map_blocks`, in an order that depends only on their number."""
    parts = map_blocks(function, *arguments, named_after=named_after)
    while len(parts.keys) > MOST_RETURNED:
        parts = join_blocks(_add_up, parts, FAN_IN)
    return _add_up(compute(parts.graph, parts.keys))


def _add_up(parts: list[Any]) -> Any:
    """None adds nothing. No part is changed, since Dask may use it again after a failure."""
    total = None
    for part in parts:
        if part is not None:
            total = deepcopy(part) if total is None else add_parts(total, part)
    return total


def add_parts(total: Any, part: Any) -> Any:
    """Add two results of a block function, reusing the first."""
    if isinstance(total, tuple):
        return tuple(map(add_parts, total, part))
    if isinstance(total, dict):
        return total | {key: total.get(key, 0) + value for key, value in part.items()}
    total += part
    return total


def cut_like(values: Any, model: Sharded) -> Sharded | Each:
    """The same rows, an array in memory or a Sharded vector, in blocks of the model's lengths."""
    from dask.task_spec import List, Task

    spans = [(start, start + length) for start, length in zip(model.starts, model.lengths, strict=True)]
    if not isinstance(values, Sharded):
        return Each([values[start:end] for start, end in spans])
    if list(values.lengths) == list(model.lengths):
        return values
    graph, keys, starts = dict(values.graph), _new_keys(_cut, len(spans)), np.array(values.starts)
    for key, (start, end) in zip(keys, spans, strict=True):
        first = int(starts.searchsorted(start, "right")) - 1
        sources = [i for i in range(first, int(starts.searchsorted(end))) if values.lengths[i]] or [first]
        graph[key] = Task(key, _cut, List(*map(values.block, sources)), int(start - starts[first]), end - start)
    return Sharded(graph, keys, model.lengths, values.n_columns)


def _cut(blocks: list[Any], start: int, length: int) -> Any:
    pieces = []
    for block in blocks:
        pieces.append(np.asanyarray(getattr(block, "iloc", block)[start : start + length]))
        start, length = 0, length - len(pieces[-1])
    return concatenated(pieces)


def concatenated(pieces: list[Any]) -> Any:
    """Arrays end to end, with their masks if they hide anything."""
    return (np.ma.concatenate if any(map(np.ma.is_masked, pieces)) else np.concatenate)(pieces)


def as_array(blocks: Sharded, width: int | None, dtype: Any) -> Any:
    """Planned blocks as a lazy Dask array with that many columns, or as a vector."""
    from dask.array import Array
    from dask.task_spec import Alias

    graph, tail = dict(blocks.graph), () if width is None else (width,)
    keys = [key + (0,) * len(tail) for key in _new_keys(as_array, len(blocks.keys))]
    graph.update((key, Alias(key, source)) for key, source in zip(keys, blocks.keys, strict=True))
    chunks = (tuple(blocks.lengths) or (np.nan,) * len(keys), *((size,) for size in tail))
    return Array(graph, keys[0][0], chunks, meta=np.empty((0, *tail), dtype))


def compute_block(index: int, function: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
    """One round, for one block of a problem."""
    from dask.optimization import cull

    fields: Any = (field.take([index]) if isinstance(field, Sharded) else field for field in problem)
    planned = map_blocks(function, Problem(*fields), *arguments)
    return compute(cull(planned.graph, list(planned.keys))[0], planned.keys)[0]
