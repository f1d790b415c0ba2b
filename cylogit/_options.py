"""The options of an exact fit, checked and put in the solvers' terms."""

from math import inf
from typing import Any

import numpy as np

from cylogit._config import thread_count
from cylogit._input import Schema
from cylogit._input.arrays import read_numbers
from cylogit._input.parameters import flag, integer, number
from cylogit._input.schema import some_of
from cylogit._matrix import Floats
from cylogit._solvers import Penalty, Settings

LOOSEST_TOL = 1e-6
TIGHTEST_TOL = 1e-15  # an objective in float64 shows no smaller excess

# Solvers' steps differ in cost a thousandfold, and a fit that needs many takes cheap ones. So the first iterations
# are single steps, and each later one is a run of them: max_iter=100 allows about 10,000 steps.
SINGLE_STEPS = 20
STEPS_IN_A_RUN = 125
MOST_STEPS = 2**31 - 1


def iterations(steps: int) -> int:
    """A solver's steps, in the unit of `max_iter`."""
    return steps if steps <= SINGLE_STEPS else SINGLE_STEPS - (SINGLE_STEPS - steps) // STEPS_IN_A_RUN


def read_settings(fit_intercept: Any, tol: Any, max_iter: Any, n_jobs: Any) -> Settings:
    """Check how a fit is to run. A loose `tol` is tightened."""
    tol, steps = number("tol", tol, 0), integer("max_iter", max_iter)
    if steps > SINGLE_STEPS:
        steps = min(SINGLE_STEPS + (steps - SINGLE_STEPS) * STEPS_IN_A_RUN, MOST_STEPS)
    tol = LOOSEST_TOL if tol >= LOOSEST_TOL else max(tol, TIGHTEST_TOL)
    return Settings(flag("fit_intercept", fit_intercept), tol, steps, thread_count(n_jobs))


def read_penalty(C: float, l1_ratio: float, penalty_factor: Any, bounds: Any, schema: Schema) -> Penalty:
    """Add the factors and the bounds to a checked `C` and `l1_ratio`. Those that change nothing become None."""
    if penalty_factor is None and bounds is None:
        return Penalty(C, l1_ratio)
    if bounds is None:
        bounds = None, None
    if not isinstance(bounds, tuple | list | np.ndarray) or not np.iterable(bounds) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (lower, upper); got {bounds!r}.")
    factor = _per_feature(penalty_factor, "penalty_factor", 1.0, schema)
    lower = _per_feature(bounds[0], "The lower bound", -inf, schema)
    upper = _per_feature(bounds[1], "The upper bound", inf, schema)
    _refuse(~(factor >= 0), "penalty_factor must not be negative or NaN", schema)
    _refuse(~(lower <= upper), "In bounds=(lower, upper), lower must be at most upper and neither NaN", schema)
    _refuse((lower == inf) | (upper == -inf), "bounds must hold a finite number", schema)
    excluded = factor == inf
    _refuse(excluded & ((lower > 0) | (upper < 0)), "bounds must hold 0 where penalty_factor is infinite", schema)
    factor[excluded], lower[excluded], upper[excluded] = 1.0, 0.0, 0.0
    box = (lower, upper) if np.isfinite([lower, upper]).any() else (None, None)
    return Penalty(C, l1_ratio, factor if (factor != 1).any() else None, *box)


def leaves_some_free(penalty: Penalty) -> bool:
    """Whether some coefficient is not penalised. The optimum may then not be unique, and depend on the start."""
    return inf == penalty.C or (penalty.factor is not None and not penalty.factor.all())


def with_labels(values: Any) -> Any:
    """Factors or bounds, with a dict for each pandas Series that goes by column name."""
    if type(values) in (tuple, list) and len(values) == 2:
        return type(values)(map(with_labels, values))
    return dict(values) if hasattr(values, "keys") and any(isinstance(key, str) for key in dict(values)) else values


def _refuse(wrong: Any, rule: str, schema: Schema) -> None:
    if wrong.any():
        raise ValueError(f"{rule}, which fails for the feature {schema.names[wrong.argmax()]}.")


def _per_feature(values: Any, name: str, default: float, schema: Schema) -> Floats:
    """A new array with a value for each encoded column. A categorical column's value goes to all of its levels."""
    values = with_labels(values) if schema.columns else values
    if isinstance(values, dict):
        return _by_name(values, name, default, schema)
    if isinstance(values, list | tuple):
        values = [default if value is None else value for value in values]
    array = read_numbers(default if values is None else values, name).astype(float)
    if array.ndim == 0:
        return np.full(schema.n_encoded, array)
    if array.shape == (schema.n_encoded,):
        return array
    if array.shape == (schema.n_features_in,):
        return array.repeat(np.diff([*schema.starts, schema.n_encoded]))
    raise ValueError(
        f"{name} must be one number, or one for each of the {schema.n_features_in} features; got shape {array.shape}."
    )


def _by_name(values: dict[Any, Any], name: str, default: float, schema: Schema) -> Floats:
    columns = schema.columns or range(schema.n_features_in)
    names = schema.names
    if unknown := values.keys() - {*columns, *names}:
        raise ValueError(f"{name} names no feature with {some_of(unknown)}. The features are {some_of(columns)}.")
    by_column = _per_feature([values.get(column, default) for column in columns], name, default, schema)
    return _per_feature(list(map(values.get, names, by_column)), name, default, schema)
