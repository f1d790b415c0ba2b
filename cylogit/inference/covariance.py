"""Sandwich covariances, as R's sandwich package computes them for a glm."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input.arrays import is_missing, masked_entries
from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import sum_rows
from cylogit._solvers.separation import weight_totals
from cylogit.inference import sums
from cylogit.inference.estimate import Estimate

COV_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster")
_LEVERAGE_POWERS = {"HC2": -0.5, "HC3": -1.0}


def read_groups(groups: Any, n_rows: int) -> NDArray[Any]:
    """Each row's cluster, as something that sorts quickly."""
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must hold one label for each of the {n_rows} rows; got shape {labels.shape}.")
    labels = labels.ravel()
    if labels.dtype.kind in "OT":
        numbers: dict[Any, int] = {}
        labels = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()])
        missing = np.array([is_missing(label) for label in numbers])[labels]
    else:
        missing = labels != labels
    if (mask := masked_entries(groups)) is not None:
        missing |= mask.ravel()
    if missing.any():
        raise ValueError(f"groups has a missing value at row {missing.argmax()}.")
    return labels


def robust_root(problem: Problem, fit: Estimate, cov_type: str, groups: Any) -> tuple[Floats, int | None]:
    """R such that R R' is the sandwich covariance, and the number of clusters if there are any."""
    n_clusters = None
    if cov_type == "cluster":
        parts = sum_rows(sums.cluster_scores, problem, fit.point, fit.root, along=[groups])
        _, scores = sums.group_totals(*map(np.concatenate, zip(*parts, strict=True)))
        n_clusters = len(scores)
        if n_clusters < 2:
            raise ValueError("Clustered errors need at least 2 clusters of positive weight, but groups has only one.")
        meat = scores.T @ scores * (n_clusters / (n_clusters - 1))
    else:
        meat = sum_rows(sums.sandwich_meat, problem, fit.point, fit.root, _LEVERAGE_POWERS.get(cov_type, 0.0))
    if cov_type == "HC1":
        n_rows, rank = sum_rows(weight_totals, problem)[1], np.count_nonzero(fit.active)
        if n_rows <= rank:
            raise ValueError(f"HC1 needs more rows than coefficients; there are {n_rows:.0f} and {rank}.")
        meat *= n_rows / (n_rows - rank)
    variances, axes = np.linalg.eigh(meat)
    return fit.root @ (axes * np.sqrt(np.maximum(variances, 0))), n_clusters
