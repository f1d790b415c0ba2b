"""Sandwich covariances, as R's sandwich package computes them for a glm."""

from typing import Any

import numpy as np

from cylogit._matrix import Floats, Problem
from cylogit._matrix.rowwise import gram, sum_rows, weight_and_count
from cylogit._solvers.rank import whiten
from cylogit.inference import sums
from cylogit.inference.estimate import Estimate

COV_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster")
_LEVERAGE_POWERS = {"HC2": -0.5, "HC3": -1.0}


def robust_root(problem: Problem, fit: Estimate, cov_type: str, groups: Any) -> tuple[Floats, int | None]:
    """R such that R R' is the sandwich covariance, and the number of clusters if there are any."""
    n_clusters, root = None, fit.root
    if cov_type in _LEVERAGE_POWERS:  # 1 - leverage magnifies any gap between the root's point and the estimate
        information = sum_rows(sums.information_moments, problem, fit.point, root)[1]
        root = root @ whiten(information)[0]
    if cov_type == "cluster":
        numbers, labels = groups
        clusters = sum_rows(sums.cluster_scores, problem, len(labels), fit.point, root, along=[numbers])
        n_clusters = len(clusters)
        if n_clusters < 2:
            raise ValueError("Clustered errors need at least 2 clusters of positive weight, but groups has only one.")
        meat = gram(clusters.scores, np.full(len(clusters.scores), n_clusters / (n_clusters - 1)))
    else:
        meat = sum_rows(sums.sandwich_meat, problem, fit.point, root, _LEVERAGE_POWERS.get(cov_type, 0.0))
    if cov_type == "HC1":
        n_rows, rank = weight_and_count(problem)[1], np.count_nonzero(fit.active)
        if n_rows <= rank:
            raise ValueError(f"HC1 needs more rows than coefficients; there are {n_rows} and {rank}.")
        meat *= n_rows / (n_rows - rank)
    # With W' meat W = I, meat W is a square root of the meat.
    return root @ (meat @ whiten(meat, 1e-13 * meat.diagonal())[0]), n_clusters
