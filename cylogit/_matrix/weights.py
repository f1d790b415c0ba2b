"""Weights of any size, brought into the range that the kernels can square."""

from typing import Any

import numpy as np

from cylogit._matrix.forms import Problem
from cylogit._matrix.rowwise import mean_weight
from cylogit._matrix.sharded import Sharded, map_blocks
from cylogit._matrix.summaries import summarised


def with_plain_weights(problem: Problem) -> tuple[Problem, float]:
    """The weights are divided by a unit, which is 1 unless squared gradients would underflow or overflow."""
    X: Any = problem.X
    if problem.weight is None:
        return problem, 1.0
    unit = float(min(mean_weight(problem), 1e305) if isinstance(X, Sharded) else problem.weight.max())
    if 1e-50 < unit < 1e50:
        return problem, 1.0
    if not isinstance(X, Sharded):
        return problem._replace(weight=problem.weight / unit), unit
    return summarised(problem._replace(weight=map_blocks(np.divide, problem.weight, unit))), unit  # type: ignore[arg-type]
