"""What X looked like in training, so that later input can be checked and encoded in the same way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import is_missing

Level: TypeAlias = str | int | float | bool


def as_level(value: Any) -> Level:
    """A category as JSON can hold it. Intervals, dates and the like go by their text."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if type(value) in (str, int, bool) or (type(value) is float and np.isfinite(value)) else str(value)


def column_labels(frame: Any) -> tuple[str | int, ...]:
    """The labels of a pandas or Dask frame, as JSON can hold them."""
    return tuple(label if type(label) in (str, int) else str(label) for label in frame.columns.tolist())


def some_of(values: Iterable[Any], at_most: int = 8) -> str:
    """The first few values, for a message."""
    values = list(values)
    return ", ".join(map(repr, values[:at_most])) + (", ..." if len(values) > at_most else "")


@dataclass(frozen=True)
class Schema:
    """The columns of X. A categorical column is encoded, in its place, as one indicator for each level."""

    n_features_in: int
    columns: tuple[str | int, ...] | None = None  # a frame's column labels
    levels: Mapping[int, tuple[Level, ...]] = field(default_factory=dict, hash=False)  # by the column's position
    drop_first: bool = False  # whether each first level is the reference, with no indicator

    def __reduce__(self) -> tuple[Any, ...]:  # without the cached properties
        return Schema, (self.n_features_in, self.columns, self.levels, self.drop_first)

    @property
    def feature_names_in(self) -> NDArray[np.object_] | None:
        """The column labels, if they are all strings."""
        if self.columns is None or not all(isinstance(label, str) for label in self.columns):
            return None
        return np.array(self.columns, dtype=object)

    @cached_property
    def n_encoded(self) -> int:
        """The number of columns after encoding."""
        return self.n_features_in + sum(len(levels) - self.drop_first - 1 for levels in self.levels.values())

    @cached_property
    def starts(self) -> list[int]:
        """Where each column begins after encoding."""
        widths = (len(self.levels[j]) - self.drop_first if j in self.levels else 1 for j in range(self.n_features_in))
        return [0, *accumulate(widths)][:-1]

    @property
    def names(self) -> list[str]:
        """The names of the encoded columns, such as ``age``, ``city[Oslo]`` or, for an array, ``x0``."""
        names = []
        for j, label in enumerate(self.columns or range(self.n_features_in)):
            name = label if isinstance(label, str) else f"x{label}"
            names += [f"{name}[{level}]" for level in self.levels[j][self.drop_first :]] if j in self.levels else [name]
        return names

    @cached_property
    def places(self) -> dict[int, dict[Level, int]]:
        """For each categorical column, the encoded column of each level; -1 for a reference level."""
        return {
            j: {level: self.starts[j] + k if k >= 0 else -1 for k, level in enumerate(levels, start=-self.drop_first)}
            for j, levels in self.levels.items()
        }

    def place(self, column: int, value: Any) -> int | None:
        """The encoded column of a level, -1 for a reference level, or None if the column has no such level."""
        place_of = self.places[column]
        place = place_of.get(value)
        if place is None and not is_missing(value):
            return place_of.get(as_level(value))
        return place

    def label(self, column: int) -> str:
        """How a message refers to a column of the input."""
        return repr(self.columns[column] if self.columns else column)

    def level_error(self, column: int, value: Any, row: int = 0) -> ValueError:
        """The error for a value that is none of a column's levels."""
        if is_missing(value):
            return ValueError(f"X has a missing value (NaN or null) at row {row}, column {self.label(column)}.")
        return ValueError(
            f"Column {self.label(column)} has the level {as_level(value)!r} at row {row}, which was never seen in "
            f"training. Its levels are {some_of(self.levels[column])}."
        )

    def check_width(self, width: int, owner_name: str) -> None:
        """Refuse input with another number of columns."""
        if width != self.n_features_in:
            raise ValueError(
                f"X has {width} features, but {owner_name} is expecting {self.n_features_in} features as input."
            )

    def check_columns(self, columns: Sequence[Any]) -> None:
        """Refuse labels that differ from those in training, if there were any."""
        if self.columns is None or tuple(columns) == self.columns:
            return
        message = "The feature names should match those that were passed during fit.\n"
        unseen, missing = set(columns) - set(self.columns), set(self.columns) - set(columns)
        for heading, labels in (("unseen at fit time", unseen), ("seen at fit time, yet now missing", missing)):
            if labels:
                lines = sorted(map(str, labels))
                message += f"Feature names {heading}:\n" + "".join(f"- {line}\n" for line in lines[:8])
                message += "- ...\n" * (len(lines) > 8)
        if not unseen and not missing:
            moved = [(new, old) for new, old in zip(columns, self.columns, strict=False) if new != old]
            message += "Feature names must be in the same order as they were in fit.\n"
            message += "".join(f"- {new} stands where {old} stood\n" for new, old in moved[:8])
        raise ValueError(message)

    def to_json(self) -> dict[str, Any]:
        """The schema as plain values that `json.dumps` keeps exactly."""
        return {
            "n_features_in": self.n_features_in,
            "columns": None if self.columns is None else list(self.columns),
            "levels": {str(j): list(levels) for j, levels in self.levels.items()},
            "drop_first": self.drop_first,
        }

    @classmethod
    def from_json(cls, stored: Any) -> "Schema":
        """The inverse of `to_json`. Anything else is a ValueError."""
        match stored:
            case {
                "n_features_in": int(width),
                "columns": None | list() as columns,
                "levels": dict(levels),
                "drop_first": bool(drop_first),
            } if (
                width > 0
                and (not levels if columns is None else len(columns) == width and _distinct(columns, str | int))
                and all(j.isdecimal() and int(j) < width and _distinct(levels[j], Level) for j in levels)
            ):
                levels = {int(j): tuple(levels[j]) for j in levels}
                return cls(width, None if columns is None else tuple(columns), levels, drop_first)
        raise ValueError("The description of the model's columns is damaged.")


def _distinct(values: Any, kind: Any) -> bool:
    """Whether this is a list of one or more different values of that kind."""
    return isinstance(values, list) and all(isinstance(v, kind) for v in values) and 0 < len(set(values)) == len(values)


@lru_cache(maxsize=64)
def unnamed(width: int) -> Schema:
    """The schema of an array, shared between fits because making one takes a microsecond."""
    return Schema(width)
