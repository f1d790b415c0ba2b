"""A model whose coefficients live in a learner, and are written out only when they are asked for."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input import read_features
from cylogit._input.arrays import is_dask
from cylogit._matrix.forms import Csr, Floats
from cylogit._solvers.stochastic import Learner
from cylogit.estimators.base import LinearClassifier
from cylogit.estimators.iterative import IterativeClassifier
from cylogit.estimators.single_row import read_row

_WIDE = 4096  # weights; writing out more costs more than reading one row's from the learner


class StreamingClassifier(IterativeClassifier):
    """Keeps a step of learning, and a prediction between two steps, from costing the width of the model.

    `coef_` and `intercept_` are ordinary attributes once read or assigned. A step of learning adopts any change that
    was made to them, and removes them.
    """

    _learner: Learner | None = None
    _published: tuple[Floats, Floats] | None = None  # copies of what the learner wrote out, to tell an edit by
    _preview: LinearClassifier | None = None  # up to date only in the features last predicted from
    _preview_cost = 0  # in weights, since the last step

    @cached_property
    def coef_(self) -> Floats:  # type: ignore[override]
        """The coefficients, written out when first read after a step."""
        return self._publish("coef_")

    @cached_property
    def intercept_(self) -> Floats:  # type: ignore[override]
        """The intercepts, written out when first read after a step."""
        return self._publish("intercept_")

    def _publish(self, name: str) -> Floats:
        if self._learner is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        with self._learner.lock:
            written = self._written_out(*self._learner.coefficients())
            self._published = written["_published"]
            vars(self).setdefault("coef_", written["coef_"])
            vars(self).setdefault("intercept_", written["intercept_"])
            return vars(self)[name]

    @staticmethod
    def _written_out(coef: Floats, intercept: Floats) -> dict[str, Any]:
        return {"coef_": coef, "intercept_": intercept, "_published": (coef.copy("K"), intercept.copy())}

    def _withdraw(self) -> None:
        """Forget the written-out coefficients, since the learner has moved on."""
        vars(self).pop("coef_", None)
        vars(self).pop("intercept_", None)
        self._published, self._preview_cost = None, 0

    def _is_edited(self) -> bool:
        if "coef_" not in vars(self) and "intercept_" not in vars(self):
            return False
        present = self._coefficients()
        return self._published is None or not all(map(np.array_equal, present, self._published))

    def __sklearn_is_fitted__(self) -> bool:
        return self._learner is not None or "coef_" in vars(self)

    def _scorer(self, X: Any, one_row: bool) -> LinearClassifier:
        """This model, or for a few sparse rows a stand-in that agrees with it on their features."""
        learner, schema, name = self._learner, self._schema, type(self).__name__
        if learner is None or schema is None or "intercept_" in vars(self):
            return self
        n_features, n_outputs = learner.coef.n_features, learner.coef.n_outputs
        if n_features * n_outputs < _WIDE or type(X) is np.ndarray or schema.columns is not None or is_dask(X):
            return self
        rows = read_row(X, schema, name) if one_row else read_features(X, schema, name, self.n_jobs)
        if not isinstance(rows, Csr):
            return self
        self._preview_cost += _WIDE + 4 * n_outputs * len(rows.indices)
        if self._preview_cost > 2 * n_features * n_outputs:  # by now it is cheaper to write them all out
            return self
        with learner.lock:
            preview = self._preview
            if preview is None:
                preview = self._preview = LinearClassifier()
                preview._set_fitted(np.zeros((n_features, n_outputs)).T, np.zeros(n_outputs), self.classes_, schema)
            features = rows.indices.astype(np.intp)
            preview.coef_.T[features], preview.intercept_ = learner.coef.read(features), learner.intercepts()
        return preview

    def _predict(self, X: Any, offset: Any, output: int, threshold: float = 0.5, one_row: bool = False) -> NDArray[Any]:
        model = self if "coef_" in self.__dict__ else self._scorer(X, one_row)
        return LinearClassifier._predict(model, X, offset, output, threshold, one_row)

    def predict_one(self, row: Any, offset: Any = None) -> float | Floats:
        return LinearClassifier.predict_one(self if "coef_" in self.__dict__ else self._scorer(row, True), row, offset)

    predict_one.__doc__ = LinearClassifier.predict_one.__doc__

    def __getstate__(self) -> dict[str, Any]:
        if self._learner is None:
            return dict(vars(self))
        with self._learner.lock:
            self._coefficients()
            state = {name: value for name, value in vars(self).items() if not name.startswith(("_pub", "_preview"))}
            return state | {"_learner": self._learner.to_plain(), "_edited": self._is_edited()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        plain, edited = state.pop("_learner", None), state.pop("_edited", True)
        vars(self).update(state, _learner=None if plain is None else Learner.from_plain(plain))
        self._published = self._preview = None
        if self._learner is not None:
            coef, intercept = self._coefficients()
            if not edited and coef.shape != (self._learner.coef.n_outputs, self._learner.coef.n_features):
                raise ValueError("the learning state does not match coef_")
            self._published = None if edited else (coef.copy("K"), intercept.copy())
