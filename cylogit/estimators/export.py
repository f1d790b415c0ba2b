"""A fitted model as scikit-learn's own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input import Schema
from cylogit._matrix.forms import Floats


def sklearn_model(coef: Floats, intercept: Floats, classes: NDArray[Any], schema: Schema, n_iter: Any) -> Any:
    """A scikit-learn LogisticRegression that holds copies of these attributes."""
    try:
        from sklearn.linear_model import LogisticRegression
    except ImportError as error:
        raise ImportError("to_sklearn needs scikit-learn: pip install scikit-learn") from error
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = coef.copy(), intercept.copy(), classes.copy()
    model.n_iter_ = np.array([np.max(n_iter)], np.int32)
    model.n_features_in_ = schema.n_features_in
    if (names := schema.feature_names_in) is not None:
        model.feature_names_in_ = names
    return model
