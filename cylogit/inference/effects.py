"""Average marginal effects, with the gradients that give their errors by the delta method."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cylogit._input import Schema
from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import dense, design, row_weights, sum_rows, take_rows, total_weight
from cylogit.inference import sums
from cylogit.inference.estimate import Estimate
from cylogit.inference.formula import Formula


class Effect(NamedTuple):
    """A change in the weighted sum of each class's probability."""

    name: str
    total: Floats  # (n_classes,)
    gradient: Floats  # (n_classes, parameters)


def column_effects(problem: Problem, point: sums.Point, schema: Schema, discrete: bool) -> Iterator[Effect]:
    """One effect for each encoded column: a slope, or for a level the change from the reference level."""
    slope_sums, width = sum_rows(sums.slope_sums, problem, point), point.theta.shape[1]
    first, names = int(point.intercept), schema.names
    zero = np.pad(-point.center, (first, 0))  # where the design stands when X is 0
    # Each family of indicators, and the one that is 1 at its first level, if that has one.
    families: list[tuple[range, int | None]] = []
    for j, levels in schema.levels.items():
        start = schema.starts[j]
        families.append((range(start, start + len(levels) - schema.drop_first), None if schema.drop_first else start))
    if discrete:
        taken = {column for family, _ in families for column in family}
        binary = np.flatnonzero(sum_rows(sums.non_binary_counts, problem) == 0).tolist()
        families += [(range(j, j + 1), None) for j in binary if j not in taken]

    def at_level(family: range, column: int | None) -> tuple[Floats, Floats]:
        columns = np.arange(width) - first
        return sum_rows(sums.probability_sums, problem, point, np.isin(columns, family), zero + (columns == column))

    changes = {}
    for family, reference in families:
        base, base_gradient = at_level(family, reference)
        for j in family:
            total, gradient = at_level(family, j)
            changes[j] = [] if j == reference else [Effect(names[j], total - base, gradient - base_gradient)]
    for j, name in enumerate(names):
        yield from changes[j] if j in changes else [_slope_effect(name, j, point, *slope_sums)]


def _slope_effect(name: str, column: int, point: sums.Point, slopes: Floats, bends: Floats) -> Effect:
    """The effect of one column of X that moves alone, from `sums.slope_sums`."""
    coefficients = point.theta[:, point.intercept + column]
    gradient = (coefficients @ bends).reshape(-1, *point.theta.shape)
    gradient[:, :, point.intercept + column] += slopes
    return Effect(name, slopes @ coefficients, gradient.reshape(len(slopes), -1))


def variable_effects(problem: Problem, point: sums.Point, formula: Formula, discrete: bool) -> Iterator[Effect]:
    """One effect for each variable of a formula, through every term that it enters."""
    nothing = np.zeros(point.theta.shape[1], dtype=bool)
    slope_sums = sum_rows(sums.slope_sums, problem, point)

    def totals(name: str, values: Any, weight: Floats | None = problem.weight) -> Floats:
        X = formula.encode_with(name, values)
        total, gradient = sum_rows(sums.probability_sums, problem._replace(X=X, weight=weight), point, nothing, nothing)
        return np.column_stack([total, gradient])

    def at_levels(name: str, levels: list[Any]) -> list[Floats]:
        """A variable with columns of its own needs no encoding: any row at a level has their values."""
        if name not in formula.own_columns:
            return [totals(name, level) for level in levels]
        column, held = formula.data[name].array, nothing.copy()
        held[formula.own_columns[name] + point.intercept] = True
        rows = np.array([np.flatnonzero(column == level)[0] for level in levels])
        examples = dense(design(take_rows(problem.X, rows), point.center, point.intercept))
        return [np.column_stack(sum_rows(sums.probability_sums, problem, point, held, row)) for row in examples]

    def slope(name: str, values: Floats, reach: float) -> Floats:
        """A central difference that stays within the data's range, and on its side of zero."""
        distances = abs(values - np.median(values))
        spread = np.median(distances[distances > 0])
        # Between the scale on which the terms bend and the one on which they round, which differ for a timestamp.
        step = reach * np.sqrt(np.maximum(distances, spread)) * np.sqrt(np.maximum(abs(values), spread))
        if values.min() > 0:
            step = np.minimum(step, 10 * reach * values)
        low, high = np.maximum(values - step, values.min()), np.minimum(values + step, values.max())
        weight = row_weights(problem) / np.where(high > low, high - low, np.inf)
        return totals(name, high, weight) - totals(name, low, weight)

    for name in formula.variables:
        levels = formula.levels(name, discrete)
        if levels is not None:
            base, *others = at_levels(name, levels)
            for level, total in zip(levels[1:], others, strict=True):
                change = total - base
                yield Effect(f"{name}[{level} vs {levels[0]}]", change[:, 0], change[:, 1:])
            continue
        if name in formula.own_columns and name in formula.names:
            yield _slope_effect(name, formula.own_columns[name][0], point, *slope_sums)
            continue
        values = formula.data[name].to_numpy(dtype=float)
        change = np.full((problem.n_classes, 1 + point.theta.size), np.nan)
        if np.ptp(values):
            fine, coarse = slope(name, values, 5e-7), slope(name, values, 2e-6)
            # A variable that is cut into steps has no slope: the differences are zero, or depend on their width.
            if abs(fine - coarse).max() < 1e-3 * abs(fine).max():
                change = fine
        yield Effect(name, change[:, 0], change[:, 1:])


def averaged(effects: list[Effect], problem: Problem, fit: Estimate, root: Floats) -> tuple[Floats, Floats]:
    """The mean effects and their standard errors, (n_classes, effects); NaN where the data do not determine them."""
    weight, shape = total_weight(problem), (len(effects), problem.n_classes)
    means = np.reshape([effect.total for effect in effects], shape) / weight
    gradients = np.reshape([effect.gradient for effect in effects], (*shape, len(root))) / weight
    errors = np.linalg.norm(gradients @ root, axis=-1)
    if fit.null is not None:
        # Along a separating direction only rows of probability 0 or 1 move, so the other effects have settled.
        sizes = np.sqrt(sum_rows(sums.column_sums, problem, fit.point)[0].diagonal() / weight)
        sizes = np.tile(np.where(sizes > 0, sizes, 1), problem.n_classes - 1)
        drift = abs(gradients @ fit.null) / (sizes @ abs(fit.null))
        settled = (drift < 1e-6 * (abs(gradients) / sizes).max(axis=-1, keepdims=True)).all(axis=(1, 2))
        means[~settled], errors[~settled] = np.nan, np.nan
    return means.T, errors.T
