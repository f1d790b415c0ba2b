"""A saved file, as a model again."""

from typing import Any

from cylogit.estimators.base import LinearClassifier
from cylogit.estimators.cv import LogisticRegressionCV
from cylogit.estimators.gd import GDClassifier
from cylogit.estimators.logistic import LogisticRegression
from cylogit.estimators.sgd import SGDClassifier

_ESTIMATORS: dict[str, type[LinearClassifier]] = {
    estimator.__name__: estimator
    for estimator in (LogisticRegression, LogisticRegressionCV, GDClassifier, SGDClassifier)
}


def load(path: Any) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str, path or binary file

    Returns
    -------
    estimator
        Of the class that was saved, with the same parameters and fitted attributes, to the bit.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not cylogit's, or from a newer format version.
    """
    from cylogit._storage import read_model

    return read_model(path, _build)


def _build(name: str, state: dict[str, Any]) -> LinearClassifier:
    estimator = _ESTIMATORS.get(name)
    if estimator is None:
        raise ValueError(f"there is no estimator called {name!r}")
    for attribute in state:
        if attribute.startswith("__") or callable(getattr(estimator, attribute, None)):
            raise ValueError(f"the attribute {attribute!r} would hide a method")
    model = estimator()  # a parameter that is newer than the file keeps its default
    getattr(model, "__setstate__", vars(model).update)(state)
    model._schema_for(model._coefficients()[0])
    return model
