"""Average marginal effects and predictions, with the gradients that give their errors by the delta method."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cylogit._input import Schema
from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import design, row_weights, sum_rows
from cylogit._solvers.rank import clean_product
from cylogit._solvers.separation import weight_totals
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
    slopes, bends = sum_rows(sums.slope_sums, problem, point)
    n_vectors, width = point.theta.shape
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
        if j in changes:
            yield from changes[j]
            continue
        coefficients = point.theta[:, first + j]
        gradient = (coefficients @ bends).reshape(-1, n_vectors, width)
        gradient[:, :, first + j] += slopes
        yield Effect(name, slopes @ coefficients, gradient.reshape(len(slopes), -1))


def variable_effects(problem: Problem, point: sums.Point, formula: Formula, discrete: bool) -> Iterator[Effect]:
    """One effect for each variable of a formula, through every term that it enters."""
    nothing = np.zeros(point.theta.shape[1], dtype=bool)

    def totals(name: str, values: Any, weight: Floats | None = problem.weight) -> Floats:
        X = formula.encode_with(name, values)
        total, gradient = sum_rows(sums.probability_sums, problem._replace(X=X, weight=weight), point, nothing, nothing)
        return np.column_stack([total, gradient])

    def slope(name: str, values: Floats, reach: float) -> Floats:
        """A central difference that stays within the data's range, and on its side of zero."""
        step = np.full(len(values), reach * values.std())
        if values.min() > 0:
            step = np.minimum(step, 10 * reach * values)
        low, high = np.maximum(values - step, values.min()), np.minimum(values + step, values.max())
        weight = row_weights(problem) / np.where(high > low, high - low, np.inf)
        return totals(name, high, weight) - totals(name, low, weight)

    for name in formula.variables:
        levels = formula.levels(name, discrete)
        if levels is not None:
            base = totals(name, levels[0])
            for level in levels[1:]:
                change = totals(name, level) - base
                yield Effect(f"{name}[{level} vs {levels[0]}]", change[:, 0], change[:, 1:])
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
    weight, shape = sum_rows(weight_totals, problem)[0], (len(effects), problem.n_classes)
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


def predictions(block: Problem, fit: Estimate, root: Floats | None) -> list[Floats]:
    """Each row's probabilities, (1, n, n_outputs); with the covariance's `root`, also the errors of their logits."""
    Z, probability = fit.point.at(block)
    probability = probability[:, block.n_classes == 2 :]
    if root is None:
        return [probability[None]]
    moves = Z.along(root)
    if block.n_classes > 2:
        # A class's logit moves with its own log odds, less the mean of the others', weighted by their probabilities.
        others = np.maximum(probability, 1e-300)[:, None, :] * (1 - np.eye(block.n_classes))
        moves = (np.eye(block.n_classes) - others / others.sum(axis=2, keepdims=True))[:, :, 1:] @ moves
    errors = np.sqrt(np.einsum("nkr,nkr->nk", moves, moves))
    if fit.null is not None:
        rows = design(block.X, fit.point.center, fit.point.intercept)
        for part in np.split(fit.null, block.n_classes - 1):
            errors[clean_product(rows, part).any(axis=1)] = np.nan
    return [np.array([probability, errors])]
