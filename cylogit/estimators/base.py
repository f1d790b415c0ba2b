"""What every fitted model does."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cylogit._config import thread_count
from cylogit._input import Schema, non_finite_error, parameters, read_features, read_offset
from cylogit._input.arrays import is_dask, read_numbers
from cylogit._input.labels import unknown_labels_error
from cylogit._input.lazy import check_lazy_columns, mean_of_blocks, predict_blocks
from cylogit._input.schema import unnamed
from cylogit._input.sparse import is_sparse, product_in_place, read_sparse
from cylogit._input.truth import read_truth
from cylogit._kernels import serve
from cylogit._matrix.forms import Floats, Matrix
from cylogit._options import with_labels
from cylogit.estimators.blockwise import predict_block, score_block
from cylogit.estimators.export import sklearn_model
from cylogit.estimators.protocol import Estimator, not_fitted_error
from cylogit.estimators.single_row import by_name, read_row

_predict_row = serve.predict_row
_NEEDS_OFFSET = "This model was fitted with an offset, so it needs offset= here too. For none, pass 0."


class LinearClassifier(Estimator):
    """Prediction, scoring, saving and export. Every call reads `coef_`, `intercept_` and `classes_` afresh."""

    coef_: Floats
    intercept_: Floats
    classes_: NDArray[Any]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    n_jobs: int | None = None
    _schema: Schema | None = None  # stays None when the attributes above are assigned by hand
    _uses_offset = False

    def _set_fitted(
        self,
        coef: Floats,
        intercept: Floats,
        classes: NDArray[Any],
        schema: Schema,
        *,
        uses_offset: bool = False,
        **other_fitted_attributes: Any,
    ) -> None:
        """Store a fit's results. A fit calls this once, last, so that a failure leaves the earlier model whole."""
        names = None if schema.columns is None else schema.feature_names_in
        for name, value in other_fitted_attributes.items():
            setattr(self, name, value)
        self.coef_, self.intercept_, self.classes_ = coef, intercept, classes
        self._schema, self._uses_offset, self.n_features_in_ = schema, uses_offset, schema.n_features_in
        if names is not None:
            self.feature_names_in_ = names
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _coefficients(self) -> tuple[Floats, Floats]:
        """`coef_` and `intercept_` as float64 arrays whose shapes suit `classes_`, whatever has been assigned."""
        try:
            coef, intercept, classes = self.coef_, self.intercept_, self.classes_
        except AttributeError:
            raise not_fitted_error(self) from None
        if serve.is_ready(coef, intercept, classes):
            return coef, intercept
        return _conform(coef, intercept, classes)

    def _schema_for(self, coef: Floats) -> Schema:
        """The columns that the coefficients apply to: those in training, unless the attributes now describe others."""
        schema, width = self._schema, coef.shape[1]
        if schema is not None and schema.n_encoded == width:
            return schema
        names = getattr(self, "feature_names_in_", None)
        expected = getattr(self, "n_features_in_", width) if names is None else len(names)
        if schema is not None and schema.levels:
            expected = schema.n_encoded
        if width != expected:
            raise ValueError(f"coef_ has {width} columns, but the model has {expected} features.")
        return unnamed(width) if names is None else Schema(width, tuple(np.asarray(names).tolist()))

    @property
    def coef_names_(self) -> list[str]:
        """The name of each column of `coef_`, such as ``age``, ``city[Oslo]`` or, for an array, ``x0``."""
        return self._schema_for(self._coefficients()[0]).names

    def _count_threads(self) -> int:
        return thread_count(self.n_jobs)

    def _predict(self, X: Any, offset: Any, output: int, threshold: float = 0.5, one_row: bool = False) -> NDArray[Any]:
        coef, intercept = self._coefficients()
        schema, name, product = self._schema_for(coef), type(self).__name__, None
        if one_row:
            matrix = read_row(X, schema, name)
        elif type(X) is np.ndarray or schema.levels or (product := product_in_place(X, coef, self.n_jobs)) is None:
            matrix = read_features(X, schema, name, self.n_jobs)
        else:
            matrix = product[:, :0]
        if offset is not None:
            offset = read_offset(offset, matrix.shape[0], max(2, len(coef)))
        elif self._uses_offset:
            raise ValueError(_NEEDS_OFFSET)
        used = coef
        if product is not None:  # no column is left to multiply
            used, offset = coef[:, :0], product if offset is None else product + offset.reshape(product.shape)
        result, finite = serve.predict(matrix, used, intercept, offset, output, threshold, self._count_threads)
        if not finite:
            raise _why_not_finite(matrix if product is None else read_sparse(X), coef, intercept, schema)
        return result

    def _for_workers(self, X: Any, offset: Any) -> "LinearClassifier":
        """A copy that later fits leave alone, and that takes one thread: Dask runs the blocks side by side."""
        coef, intercept = self._coefficients()
        model, schema = LinearClassifier(), self._schema_for(coef)
        check_lazy_columns(X, schema, type(self).__name__)
        if offset is None and self._uses_offset:
            raise ValueError(_NEEDS_OFFSET)
        model._set_fitted(coef.copy(), intercept.copy(), np.array(self.classes_), schema, n_jobs=1)
        return model

    def _predict_lazily(self, method: str, X: Any, offset: Any, **options: Any) -> Any:
        model = self._for_workers(X, offset)
        n_classes, is_label = len(model.classes_), method == "predict"
        width = None if is_label or (method == "decision_function" and n_classes == 2) else n_classes
        dtype = model.classes_.dtype if is_label else float
        return predict_blocks(partial(predict_block, model, method, options), X, offset, width, dtype)

    def _score_blocks(self, method: str, X: Any, **vectors: Any) -> float:
        return mean_of_blocks(partial(score_block, self._for_workers(X, vectors["offset"]), method), X, **vectors)

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the scores, ``X @ coef_.T + intercept_ + offset``.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_features)
            With the columns that the model was fitted on. A Dask array or DataFrame gives a lazy Dask array.
        offset : float or array of shape (n_rows,) or (n_rows, n_classes), optional
            Added to the scores. A model that was fitted with an offset requires one.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            For two classes, the log odds of ``classes_[1]``.
        """
        if is_dask(X):
            return self._predict_lazily("decision_function", X, offset)
        scores = self._predict(X, offset, serve.SCORES)
        return scores.ravel() if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the probability of each class.

        Parameters
        ----------
        X, offset
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The columns follow `classes_`.
        """
        if is_dask(X):
            return self._predict_lazily("predict_proba", X, offset)
        return self._predict(X, offset, serve.PROBABILITIES)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the log probability of each class, finite and accurate even where the probability rounds to 0 or 1.

        Parameters
        ----------
        X, offset
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        if is_dask(X):
            return self._predict_lazily("predict_log_proba", X, offset)
        return self._predict(X, offset, serve.LOG_PROBABILITIES)

    def predict(self, X: Any, threshold: float = 0.5, *, offset: Any = None) -> NDArray[Any]:
        """Return each row's class.

        Parameters
        ----------
        X, offset
            As for `decision_function`.
        threshold : float
            With two classes, a row gets ``classes_[1]`` where that class's probability is at least this. With more,
            it gets the likeliest class, and no other threshold may be given.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        if threshold.__class__ is not float or threshold != 0.5:
            threshold = parameters.number("threshold", threshold, 0, 1, "[]")
            if threshold != 0.5 and (n_classes := len(self._coefficients()[0])) > 2:
                raise ValueError(f"threshold applies to two classes, but this model has {n_classes}.")
        if is_dask(X):
            return self._predict_lazily("predict", X, offset, threshold=threshold)
        indices = self._predict(X, offset, serve.CLASS_INDICES, threshold)
        return np.asarray(self.classes_).take(indices)

    def predict_one(self, row: Any, offset: Any = None) -> float | Floats:
        """Return one row's probability, at the least cost for a call.

        Parameters
        ----------
        row : 1-D array, list or dict
            A dict's keys are the column names, all of them, if the model was fitted on a data frame. Otherwise they
            are column positions, and absent columns are 0. Categories go in as they stood in the frame.
        offset : float or array of shape (n_classes,), optional
            Required by a model that was fitted with an offset.

        Returns
        -------
        float or ndarray of shape (n_classes,)
            For two classes, the probability of ``classes_[1]``.
        """
        try:
            probability = _predict_row(self, row, offset)
        except (OverflowError, TypeError):  # an enormous integer, or a list as a category, which the general path names
            probability = None
        if probability is not None:
            return probability
        if self._schema is not None and self._schema.columns and (named := by_name(row)) is not None:
            return self.predict_one(named, offset)
        offset = np.reshape(offset, (1, -1)) if np.ndim(offset) else offset
        (each,) = self._predict(row, offset, serve.PROBABILITIES, one_row=True)
        return float(each[1]) if len(each) == 2 else each

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None) -> float:
        """Return the accuracy: the weighted share of rows that `predict` gets right.

        Parameters
        ----------
        X, offset
            As for `decision_function`.
        y : array of shape (n_rows,)
            The true labels; with `trials`, each row's count of ``classes_[1]``. A class that the model never saw
            counts as a miss.
        sample_weight : array of shape (n_rows,), optional
        trials : int or array of shape (n_rows,), optional
            The mean is then over trials.
        """
        if is_dask(X):
            return self._score_blocks("score", X, y=y, sample_weight=sample_weight, offset=offset, trials=trials)
        predicted = self._predict(X, offset, serve.CLASS_INDICES)
        y, weight, _ = read_truth(y, len(predicted), np.asarray(self.classes_), sample_weight, trials)
        return _mean(predicted == y if trials is None else np.where(predicted, y, 1 - y), weight)

    def log_loss(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None) -> float:
        """Return the weighted mean of minus the log probability of each row's label. No probability is clipped.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As for `score`, but a class that the model never saw is an error.
        """
        if is_dask(X):
            return self._score_blocks("log_loss", X, y=y, sample_weight=sample_weight, offset=offset, trials=trials)
        log_p = self._predict(X, offset, serve.LOG_PROBABILITIES)
        classes = np.asarray(self.classes_)
        y, weight, unseen = read_truth(y, len(log_p), classes, sample_weight, trials)
        if unseen:
            raise unknown_labels_error(unseen, classes.tolist())
        if trials is not None:
            return -_mean((1 - y) * log_p[:, 0] + y * log_p[:, 1], weight)
        return -_mean(log_p.take(y.astype(np.intp) + np.arange(0, log_p.size, len(classes))), weight)

    def sparsify(self) -> Self:
        """Turn `coef_` into a SciPy CSR matrix, as scikit-learn does, and return the model.

        Prediction is faster without this, and `save` is as compact.
        """
        from scipy.sparse import csr_matrix

        self.coef_ = csr_matrix(self._coefficients()[0])
        return self

    def densify(self) -> Self:
        """Turn `coef_` back into an array, and return the model."""
        self.coef_ = self._coefficients()[0]
        return self

    def save(self, path: Any) -> None:
        """Write the model to a file that `cylogit.load` restores to the bit, and that holds no code.

        Parameters
        ----------
        path : str, path or binary file
            An existing file is replaced in one step, so a reader sees the old model or the new one.

        Warns
        -----
        UserWarning
            If a parameter is code, such as a callable scorer or a splitter. The model is saved without it.
        """
        from cylogit._storage import write_model

        schema = self._schema_for(self._coefficients()[0])
        if not type(self).__module__.startswith("cylogit."):
            raise TypeError(f"A model file cannot hold the code of the subclass {type(self).__name__}. Pickle it.")
        state: Any = self.__getstate__()
        state = {name: state[name] for name in state if name != "_metadata_request"}
        if schema.columns:
            state |= {name: with_labels(state[name]) for name in ("penalty_factor", "bounds") if name in state}
        write_model(path, type(self).__name__, state)

    def to_sklearn(self) -> Any:
        """Return a scikit-learn ``LogisticRegression`` that predicts as this model does, for skl2onnx and the like.

        It has copies of the fitted attributes, and default parameters.

        Raises
        ------
        ValueError
            If the model has an offset or encoded categories, which scikit-learn's cannot carry.
        """
        coef, intercept = self._coefficients()
        schema = self._schema_for(coef)
        if self._uses_offset:
            raise ValueError("scikit-learn's LogisticRegression has no offset, and this model was fitted with one.")
        if schema.levels:
            raise ValueError(
                "scikit-learn's LogisticRegression does not encode categories, as this model does for "
                f"{', '.join(map(schema.label, schema.levels))}. Encode them before the fit, with OneHotEncoder."
            )
        return sklearn_model(coef, intercept, np.asarray(self.classes_), schema, getattr(self, "n_iter_", 0))


def _conform(coef: Any, intercept: Any, classes: Any) -> tuple[Floats, Floats]:
    """Coefficients that were assigned by hand: lists, other types, a sparse matrix, a vector, a lone intercept."""
    if np.ndim(classes) != 1 or len(classes) < 2:
        raise ValueError(f"classes_ must list at least 2 classes; got shape {np.shape(classes)}.")
    n_outputs = 1 if len(classes) == 2 else len(classes)
    coef = np.atleast_2d(read_numbers(coef.toarray() if is_sparse(coef) else coef, "coef_").astype(float, copy=False))
    intercept = read_numbers(intercept, "intercept_").astype(float, copy=False)
    if coef.ndim != 2 or len(coef) != n_outputs:
        raise ValueError(
            f"With {len(classes)} classes, coef_ must have shape ({n_outputs}, n_features); got {coef.shape}."
        )
    if intercept.shape not in ((), (1,), (n_outputs,)):
        raise ValueError(
            f"With {len(classes)} classes, intercept_ must have shape ({n_outputs},); got {intercept.shape}."
        )
    return coef, np.full(n_outputs, intercept)


def _why_not_finite(X: Matrix, coef: Floats, intercept: Floats, schema: Schema) -> ValueError:
    for name, values in (("coef_", coef), ("intercept_", intercept)):
        if not np.isfinite(values).all():
            return ValueError(f"{name} holds NaN or infinity.")
    return non_finite_error(X, schema) or ValueError("The values in X are too large: their scores overflow.")


def _mean(values: NDArray[Any], weight: Floats | None) -> float:
    return float(values.mean() if weight is None else np.average(values, weights=weight / weight.max()))
