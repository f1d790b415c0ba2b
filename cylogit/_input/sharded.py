"""A fit's arguments when X is Dask's: the checks of data in memory, run on each block by the worker that holds it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import is_dask
from cylogit._input.blocks import along, check_numeric, count_rows, map_checked, open_all, open_blocks, plain_block
from cylogit._input.features import check_weightless_rows, learn_features
from cylogit._input.groups import read_groups
from cylogit._input.labels import check_class_count, read_labels
from cylogit._input.schema import Schema
from cylogit._input.training import (
    Training,
    check_not_empty,
    class_totals,
    read_outcomes,
    read_training,
    require_two,
    weigh_rows,
    weight_product,
    without_classes,
)
from cylogit._input.vectors import class_factors, read_offset, read_vector
from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.sharded import Each, Sharded, Summary, compute_all, keep, map_blocks
from cylogit._matrix.summaries import describe_block, join_summaries

VECTORS = ("y", "sample_weight", "offset", "trials")


class _Block(NamedTuple):
    n_rows: int
    schema: Schema
    is_ready: bool  # for the kernels, as it is
    is_single: bool  # float32


class _Coding(NamedTuple):
    """How labels become class indices and weights."""

    classes: NDArray[Any]
    factors: Floats | None = None  # the class weights
    kept: NDArray[np.bool_] | None = None  # the classes that have weight, unless all do


def read_any_training(X: Any, y: Any, **options: Any) -> Training:
    """`read_training`, for the fits that also take a Dask X. That costs two rounds, or three with weights."""
    if type(X) is np.ndarray or not is_dask(X):
        return read_training(X, y, **options)
    check_numeric(X)
    class_weight = options.get("class_weight")
    given: dict[str, Any] = {name: options.get(name) for name in VECTORS} | {"y": y}
    opened = open_all(open_blocks(X, "X"), given)
    given |= zip(opened, keep(*opened.values()), strict=True)
    has_labels = given["trials"] is None
    surveys = {"X": _survey_features} | ({"y": _survey_labels} if has_labels else {})
    surveyed = compute_all(*(map_checked(surveys.get(name, count_rows), given[name]) for name in opened))
    found = dict(zip(opened, surveyed, strict=True))
    for name, results in found.items():
        given[name] = replace(given[name], lengths=[r[0] for r in results] if name in surveys else results)
    X, schema = _checked_features(given.pop("X"), found["X"])

    classes = np.arange(2)
    if has_labels:
        if "y" in found:
            classes = _union([labels for n_rows, labels in found["y"] if n_rows])
        else:
            classes = read_labels(given["y"], len(X))[1]
        require_two(classes, "y has")
        check_class_count(len(classes), len(X))
    columns = [along(given.pop(name), X, name) for name in VECTORS]
    is_weighted = class_weight is not None or columns[1] is not None or not has_labels
    coding = _weigh_classes(X, columns, classes, class_weight) if is_weighted else _Coding(classes)
    classes = classes if coding.kept is None else classes[coding.kept]

    X, coded = keep(X, map_checked(_code_block, X, *columns, coding))
    y, weight, offset = (replace(coded, item=item) for item in range(3))
    fields: Any = (X, y, len(classes), weight if is_weighted else None, None if columns[2] is None else offset)
    problem = Problem(*fields)
    (summaries,) = compute_all(map_blocks(_check_and_describe, problem, schema, Each(X.starts)))
    X = replace(X, summary=join_summaries(summaries, schema.n_encoded))
    return Training(problem._replace(X=X), classes, schema)


def _read_features(block: Any) -> Matrix:
    return learn_features(plain_block(block), n_jobs=1)[0]


def _survey_features(block: Any) -> _Block:
    X, schema = learn_features(plain_block(block), n_jobs=1)
    if schema.levels:
        raise TypeError(f"A fit on Dask input needs numeric columns, but {schema.label(min(schema.levels))} is not.")
    return _Block(X.shape[0], schema, X is block, (X.data if isinstance(X, Csr) else X).dtype == np.float32)


def _survey_labels(block: Any) -> tuple[int, NDArray[Any] | None]:
    return (n_rows := block.shape[0]), read_labels(block, n_rows)[1] if n_rows else None


def _union(labels: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The sorted classes of all blocks."""
    if len({part.dtype.kind in "OUT" for part in labels}) > 1:  # NumPy would turn the numbers into strings
        labels = [part.astype(object) for part in labels]
    joined = np.concatenate(labels) if labels else np.empty(0)
    return read_labels(joined, len(joined))[1]


def _checked_features(X: Sharded, blocks: list[_Block]) -> tuple[Any, Schema]:
    """The blocks that have rows, in a form that the kernels read."""
    filled = [index for index, block in enumerate(blocks) if block.n_rows]
    schema = blocks[filled[0] if filled else 0].schema
    check_not_empty((len(X), schema.n_features_in))
    for index in filled:
        if blocks[index].schema != schema:
            raise ValueError(f"Block {index} of X does not have the same columns as block {filled[0]}.")
    X = X.take(filled)
    if not all(blocks[index].is_ready for index in filled):
        X = map_blocks(_read_features, X)
    dtype = np.dtype(np.float32 if any(blocks[index].is_single for index in filled) else np.float64)
    return replace(X, n_columns=schema.n_features_in, dtype=dtype), schema


def _weigh_classes(X: Sharded, columns: list[Any], classes: NDArray[Any], class_weight: Any) -> _Coding:
    y, weight, _, trials = columns
    (parts,) = compute_all(map_checked(_class_totals, X, y, weight, trials, classes))
    with np.errstate(over="ignore"):  # the fit rescales such weights
        totals: Any = sum(parts)
    if weight is not None and trials is None and not totals.any():
        raise ValueError("sample_weight is zero on every row: at least one weight must be positive.")
    factors = None
    if class_weight is not None:
        factors = class_factors(class_weight, classes, totals)
        totals = weight_product(totals, factors)
    subject = "after sample_weight and class_weight there is" if trials is None else "the weighted counts have"
    require_two(classes[totals > 0], subject)
    return _Coding(classes, factors, None if totals.all() else totals > 0)


def _class_totals(X: Matrix, y: Any, weight: Any, trials: Any, classes: NDArray[Any]) -> Floats:
    n_rows = X.shape[0]
    weight = None if weight is None else read_vector(weight, "sample_weight", (n_rows,))
    return class_totals(read_outcomes(y, trials, n_rows, classes), weight, len(classes))


def _code_block(
    X: Matrix, y: Any, weight: Any, offset: Any, trials: Any, coding: _Coding
) -> tuple[Floats, Floats | None, Floats | None, Floats | None]:
    """A block's y, weight and offset, as a Problem holds them, and its trials."""
    n_rows, (classes, factors, kept) = X.shape[0], coding
    weight = None if weight is None else read_vector(weight, "sample_weight", (n_rows,))
    y, weight = weigh_rows(read_outcomes(y, trials, n_rows, classes), weight, factors)
    trials = None if trials is None else read_vector(trials, "trials", (n_rows,))
    if kept is not None:
        y, offset = without_classes(y, offset, kept)
    return y, weight, read_offset(offset, n_rows, len(classes) if kept is None else int(kept.sum())), trials


def _check_and_describe(block: Problem, schema: Schema, first_row: int) -> Summary | None:
    if block.weight is not None and not block.weight.all():
        check_weightless_rows(block.X, block.weight, schema, first_row)
    return describe_block(block)


def sharded_trials(problem: Problem) -> Sharded:
    """The trials of a problem that was read with them."""
    y: Any = problem.y
    return replace(y, item=3)


def read_sharded_groups(groups: Any, X: Sharded) -> tuple[Any, NDArray[Any]]:
    """`read_groups` beside a sharded X. Only the distinct labels of Dask input come to the client."""
    opened = open_all(X, {"groups": groups})
    if "groups" not in opened:
        return read_groups(groups, len(X))
    (blocks,) = keep(opened["groups"])
    (found,) = compute_all(map_checked(_survey_groups, blocks))
    joined = np.concatenate([labels for _, labels in found if len(labels)] or [np.empty(0)])
    blocks = along(replace(blocks, lengths=[n_rows for n_rows, _ in found]), X, "groups")
    labels = read_groups(joined, len(joined))[1]
    return map_blocks(_number_groups, blocks, labels), labels


def _survey_groups(block: Any) -> tuple[int, NDArray[Any]]:
    return len(block), read_groups(block, len(block))[1] if len(block) else np.empty(0)


def _number_groups(block: Any, labels: NDArray[Any]) -> NDArray[np.intp]:
    numbers, own = read_groups(block, len(block))
    return labels.searchsorted(own).take(numbers)
