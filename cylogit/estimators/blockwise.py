"""A model's own methods, called on one block of a Dask X."""

from typing import Any

import numpy as np

from cylogit._input.vectors import read_vector


def predict_block(model: Any, method: str, options: dict[str, Any], X: Any, offset: Any) -> Any:
    return getattr(model, method)(X, offset=offset, **options)


def score_block(
    model: Any, method: str, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any = None
) -> tuple[float, float]:
    """The block's mean, and its weight among the blocks."""
    shape, options = (X.shape[0],), {} if trials is None else {"trials": trials}
    weight = read_vector(1 if sample_weight is None else sample_weight, "sample_weight", shape)
    total = float(np.sum(weight if trials is None else weight * read_vector(trials, "trials", shape)))
    return getattr(model, method)(X, y, sample_weight, offset=offset, **options) if total else 0.0, total
