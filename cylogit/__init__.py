"""Fast, exact logistic regression."""

from cylogit._config import show_config
from cylogit._warnings import ConvergenceWarning, SeparationWarning
from cylogit.estimators.cv import LogisticRegressionCV
from cylogit.estimators.gd import GDClassifier
from cylogit.estimators.loading import load
from cylogit.estimators.logistic import LogisticRegression
from cylogit.estimators.sgd import SGDClassifier
from cylogit.inference import LogitResult, logit
from cylogit.many import ManyFits, fit_many
from cylogit.path import LogisticPath, logistic_path

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "GDClassifier",
    "LogisticPath",
    "LogisticRegression",
    "LogisticRegressionCV",
    "LogitResult",
    "ManyFits",
    "SGDClassifier",
    "SeparationWarning",
    "fit_many",
    "load",
    "logistic_path",
    "logit",
    "show_config",
]
