"""The warnings that a fit can give, and the error of a model that has not been fitted."""

import sys
import warnings
from functools import cache
from typing import Any, TypeVar

Notice = TypeVar("Notice", bound=Exception)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached the optimum."""


class SeparationWarning(UserWarning):
    """Some unpenalised columns separate the classes, so their coefficients have no finite estimate."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


@cache
def _joint_class(ours: type, theirs: type) -> type:
    def reduce(self: Exception) -> tuple[Any, ...]:
        return for_sklearn_too, (ours, *self.args)  # pickle cannot find this class by its name

    return type(ours.__name__, (ours, theirs), {"__module__": "cylogit", "__reduce__": reduce})


def for_sklearn_too(category: type[Notice], message: str) -> Notice:
    """An instance of `category`, and of scikit-learn's class of that name if the program has loaded it."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), category.__name__, None)
    ours: Any = category
    return (ours if theirs is None else _joint_class(ours, theirs))(message)


def warn(notice: Warning) -> None:
    """Give a warning that points at the nearest caller outside cylogit."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "cylogit":
        frame, level = frame.f_back, level + 1
    warnings.warn(notice, stacklevel=level)


def warn_not_converged(message: str) -> None:
    """Give a ConvergenceWarning that scikit-learn's filters match too."""
    warn(for_sklearn_too(ConvergenceWarning, message))
