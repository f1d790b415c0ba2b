"""Fast, exact logistic regression."""

from cylogit._config import show_config
from cylogit._warnings import ConvergenceWarning, SeparationWarning
from cylogit.estimators.loading import load
from cylogit.estimators.sgd import SGDClassifier

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "SGDClassifier",
    "SeparationWarning",
    "load",
    "show_config",
]
