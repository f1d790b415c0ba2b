"""Checks of constructor parameters. Each returns the value as a plain Python one, or raises ValueError."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

Option = TypeVar("Option")


def number(name: str, value: Any, low: float = -inf, high: float = inf, ends: str = "[)") -> float:
    """A real number between `low` and `high`. `ends` says which of them are allowed: "[]", "[)", "(]" or "()"."""
    is_real = type(value) is float or type(value) is int or isinstance(value, Real)
    if is_real and (low < value < high or (value == low and ends[0] == "[") or (value == high and ends[1] == "]")):
        return float(value)
    raise ValueError(f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}; got {value!r}.")


def integer(name: str, value: Any, low: int = 0) -> int:
    """A whole number of at least `low`."""
    if (type(value) is int or isinstance(value, Integral)) and int(value) >= low:
        return int(value)
    raise ValueError(f"{name} must be an integer of at least {low}; got {value!r}.")


def choice(name: str, value: Any, options: Collection[Option]) -> Option:
    """One of `options`, which are strings or None."""
    if (value is None or isinstance(value, str)) and value in options:
        return value  # type: ignore[return-value]
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def flag(name: str, value: Any) -> bool:
    """True or False."""
    if value is True or value is False or (isinstance(value, np.bool_ | Integral) and value in (0, 1)):
        return bool(value)
    raise ValueError(f"{name} must be True or False; got {value!r}.")
