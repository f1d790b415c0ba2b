"""What scikit-learn asks of a classifier. Only the methods that scikit-learn's own code needs import it."""

import inspect
import reprlib
import sys
from collections.abc import Callable
from functools import cache
from html import escape
from typing import Any, Self

import numpy as np

from cylogit._warnings import NotFittedError, for_sklearn_too

_ROUTED_METHODS = ("fit", "partial_fit", "decision_function", "predict", "predict_proba", "predict_log_proba", "score")
_DATA_ARGUMENTS = ("self", "X", "y")

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


def not_fitted_error(model: object) -> NotFittedError:
    """The error to raise when `model` is used before `fit`."""
    message = f"This {type(model).__name__} instance is not fitted yet. Call fit before using it."
    return for_sklearn_too(NotFittedError, message)


def routing_is_on() -> bool:
    """Whether the program has enabled scikit-learn's metadata routing."""
    sklearn = sys.modules.get("sklearn")
    return sklearn is not None and sklearn.get_config()["enable_metadata_routing"]


@cache
def _defaults(function: Callable[..., object]) -> dict[str, Any]:
    """The named arguments of a method, other than the data, with their defaults."""
    return {
        name: argument.default
        for name, argument in inspect.signature(function).parameters.items()
        if name not in _DATA_ARGUMENTS and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }


def _one_line(value: object) -> str:
    with np.printoptions(threshold=8, edgeitems=3, precision=4):
        text = repr(value) if isinstance(value, np.ndarray) else _brief.repr(value)
    return text if isinstance(value, str) else " ".join(text.split())


def _request_setter(method: str) -> Callable[..., Any]:
    def set_request(self: "Estimator", **aliases: bool | str | None) -> "Estimator":
        from sklearn.utils.metadata_routing import UNCHANGED

        if not routing_is_on():
            raise RuntimeError("This method needs sklearn.set_config(enable_metadata_routing=True).")
        routing = self._get_metadata_request()
        request = getattr(routing, method)
        if unknown := sorted(aliases.keys() - request.requests.keys()):
            raise TypeError(f"Unexpected args: {unknown} in {method}. It takes {sorted(request.requests)}.")
        for name, alias in aliases.items():
            if alias != UNCHANGED:
                request.add_request(param=name, alias=alias)
        self._metadata_request = routing  # the name under which scikit-learn's clone copies it
        return self

    set_request.__name__ = f"set_{method}_request"
    set_request.__doc__ = f"Say which metadata scikit-learn should route to `{method}`: True, False, None or an alias."
    return set_request


class Estimator:
    """Parameters, display, tags and metadata routing. A subclass's `__init__` only stores its arguments."""

    _estimator_type = "classifier"  # read by scikit-learn before 1.6, and by libraries built on it
    _metadata_request: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for method in _ROUTED_METHODS:
            if hasattr(cls, method) and not hasattr(cls, f"set_{method}_request"):
                setattr(cls, f"set_{method}_request", _request_setter(method))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name.

        Parameters
        ----------
        deep : bool
            Has no effect, since no parameter is itself an estimator.
        """
        return {name: getattr(self, name) for name in _defaults(type(self).__init__)}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters by name, and return the model. Their values are checked by `fit`."""
        known = _defaults(type(self).__init__)
        for name in params:
            if name not in known:
                raise ValueError(
                    f"Invalid parameter {name!r} for estimator {self!r}. Valid parameters are: {sorted(known)}."
                )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = _defaults(type(self).__init__)
        shown = {name: _one_line(value) for name, value in sorted(self.get_params().items())}
        changed = (f"{name}={text}" for name, text in shown.items() if text != _one_line(defaults.get(name)))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str:
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_") and name[0] != "_"}
        rows = "".join(
            f"<tr><th>{escape(name)}</th><td><code>{escape(_one_line(value))}</code></td></tr>"
            for name, value in (self.get_params() | fitted).items()
        )
        state = "fitted" if hasattr(self, "coef_") else "not fitted"
        return f"<details><summary><code>{escape(repr(self))}</code>, {state}</summary><table>{rows}</table></details>"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True),
        )

    def _get_metadata_request(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)  # a copy
        routing = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED_METHODS:
            if inspect.isfunction(function := getattr(type(self), method, None)):
                for name in _defaults(function):
                    getattr(routing, method).add_request(param=name, alias=None)
        return routing

    def get_metadata_routing(self) -> Any:
        """Return the metadata that each method asks for, as scikit-learn's meta-estimators read it."""
        return self._get_metadata_request()
