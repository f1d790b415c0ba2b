"""The columns that a formula names, from any frame, as a pandas frame of a few plain types."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from cylogit._input import Schema
from cylogit._input.arrays import is_missing
from cylogit._input.schema import some_of
from cylogit._input.series import number_series


def column_labels(data: Any) -> dict[str, list[Any]]:
    """The labels that each name stands for. As without a formula, the column labelled 0 is named ``x0``."""
    import narwhals

    try:
        labels = data if isinstance(data, Mapping) else narwhals.from_native(data, eager_only=True).columns
    except TypeError:
        raise TypeError(f"data must be a data frame or a dict of columns; got {type(data).__name__}.") from None
    named: dict[str, list[Any]] = {}
    for label in labels:
        named.setdefault(label if isinstance(label, str) else f"x{label}", []).append(label)
    return named


def column(data: Any, name: str, labels: dict[str, list[Any]] | None = None) -> Any:
    """One column of a data frame or a dict, whose `labels` may be known."""
    if name not in (labels := labels or column_labels(data)):
        raise ValueError(f"The data have no column {name!r}. Their columns are {some_of(labels)}.")
    if len(labels[name]) > 1:
        raise ValueError(f"The columns {some_of(labels[name])} both have the name {name!r}. Rename one.")
    return data[labels[name][0]]


def copy_columns(data: Any, names: list[str], integers: Collection[str]) -> tuple[Any, list[str]]:
    """A frame of plain numbers and categories, with the data's index; and which of those categories were plain text.

    All numbers but the `integers` become float64, so that their powers and products cannot wrap round.
    """
    import narwhals
    import pandas

    columns, texts, index, labels = {}, [], None, column_labels(data)
    for name in names:
        values = column(data, name, labels)
        if index is None and isinstance(values, pandas.Series):
            index = values.index
        if isinstance(getattr(values, "dtype", None), pandas.CategoricalDtype):
            columns[name] = pandas.Categorical(values)
            continue
        if numbered := number_series(values):
            numbers, distinct, ranks = numbered
            order = None if ranks is None else dict.fromkeys(distinct[k] for k in ranks.argsort())
            levels = order and [level for level in order if not is_missing(level)]
            columns[name] = pandas.Categorical(distinct, levels).take(numbers)
            texts += [name] * (ranks is None)
            continue
        if not isinstance(data, Mapping | pandas.DataFrame):
            values = narwhals.from_native(values, series_only=True).to_numpy()
        if not isinstance(values, pandas.Series) or values.dtype == object:
            values = pandas.Series(values).infer_objects()
        if values.dtype.kind in "iufb" or pandas.api.types.infer_dtype(values) == "decimal":
            is_exact = (
                values.dtype.kind == "b" or (values.dtype.kind in "iu" and name in integers)
            ) and not values.hasnans
            exact_type = bool if values.dtype.kind == "b" else np.int64
            columns[name] = values.to_numpy(exact_type) if is_exact else values.to_numpy(float, na_value=np.nan)
        elif values.dtype.kind in "mM":
            columns[name] = values.array
        else:
            columns[name] = pandas.Categorical(values)
            texts.append(name)
    if len({len(values) for values in columns.values()}) > 1:
        raise ValueError(f"The columns {some_of(names)} must all have the same length.")
    return pandas.DataFrame(columns, index, copy=True), texts


def refuse_missing(frame: Any, names: Any) -> None:
    """Name the first missing value in these columns."""
    rows, places = np.nonzero(frame.isna().to_numpy(bool) & np.array([name in names for name in frame], dtype=bool))
    if len(rows):
        raise ValueError(
            f"The data have a missing value (NaN or null) at row {rows[0]}, column {frame.columns[places[0]]!r}. "
            "Drop or fill such rows first."
        )


def with_levels(values: Any, levels: Sequence[Any], ordered: bool = False) -> Any:
    """A Categorical of these levels, missing where a value equals none. Unlike pandas, it takes 1 to equal True."""
    import pandas

    values, code_of = pandas.Categorical(values), {level: code for code, level in enumerate(levels)}
    codes = np.array([*(code_of.get(value, -1) for value in values.categories.tolist()), -1])
    codes = codes.astype(np.min_scalar_type(-len(levels) - 1)).take(values.codes)
    return pandas.Categorical.from_codes(codes, levels, ordered, validate=False)


def refuse_unseen(name: str, values: Any, unseen: Any, levels: Sequence[Any]) -> None:
    """Name the first of the values that `unseen` marks."""
    if unseen.any():
        row = int(unseen.argmax())
        raise Schema(1, (name,), {0: tuple(levels)}).level_error(0, values[row], row)


def as_in_training(values: Any, dtype: Any) -> Any:
    """A copied column of new rows in the type that it had, if that can hold it, so that terms mean what they did."""
    if dtype == "category":
        values, name, levels = values.astype("category").array, values.name, dtype.categories.tolist()
        known = with_levels(values, levels, dtype.ordered)
        if dtype.ordered:  # a new level has no place in the order
            refuse_unseen(name, values, known.isna(), levels)
        return with_levels(values, [*levels, *values[known.isna()].unique()]) if known.isna().any() else known
    if values.dtype == "category":
        if len(values) and values.cat.categories.dtype.kind not in "iufb":
            raise ValueError(f"Column {values.name!r} held numbers in training, but now holds text.")
        values = values.astype(float)
    if values.dtype.kind in "ifb" and dtype.kind in "ifb":
        with np.errstate(invalid="ignore"):
            cast = values.to_numpy().astype(dtype)
        return cast if (cast == values.to_numpy()).all() else values.to_numpy(float)
    return values.array
