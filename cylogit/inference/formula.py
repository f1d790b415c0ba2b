"""R-style formulas, through formulaic."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from cylogit._input import Schema
from cylogit._input.features import learn_features
from cylogit._input.schema import some_of
from cylogit._matrix import Floats, Matrix

_DENSE_ENTRIES = 2**24  # a larger design is built sparse if most of its columns are levels


def offset(values: Any) -> Any:
    """Marks a term of a formula whose coefficient is fixed at 1."""
    return values


def column_names(data: Any) -> list[Any]:
    """The labels of a data frame's columns, or the keys of a dict of columns."""
    return list(data) if isinstance(data, Mapping) else list(_narwhals(data).columns)


def _narwhals(data: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(data, eager_only=True)
    except TypeError:
        raise TypeError(f"data must be a data frame or a dict of columns; got {type(data).__name__}.") from None


def column(data: Any, name: str, names: list[Any] | None = None) -> Any:
    """One column of a data frame or a dict, whose `names` may be known."""
    if name not in (names := names or column_names(data)):
        raise ValueError(f"The data have no column {name!r}. Their columns are {some_of(names)}.")
    return data[name]


def _copy_columns(data: Any, names: list[str]) -> Any:
    """Columns of any frame as a pandas frame of plain numbers and of categories that all occur."""
    import narwhals
    import pandas

    columns, available = {}, column_names(data)
    for name in names:
        values = column(data, name, available)
        if not isinstance(data, Mapping | pandas.DataFrame):
            series = narwhals.from_native(values, series_only=True)
            values = series.to_numpy()
            if series.dtype == narwhals.Enum:
                values = pandas.Categorical(values, series.dtype.categories)
        if not isinstance(values, pandas.Series) or values.dtype == object:
            values = pandas.Series(values).infer_objects()
        if values.dtype.kind in "iufb":
            # Wide types, so that arithmetic in a formula neither wraps round nor loses digits.
            is_float = values.dtype.kind == "f" or values.hasnans
            columns[name] = values.to_numpy(float if is_float else bool if values.dtype.kind == "b" else np.int64)
        elif values.dtype.kind in "mM":
            columns[name] = values.array
        else:
            columns[name] = pandas.Categorical(values).remove_unused_categories()
    if len({len(values) for values in columns.values()}) > 1:
        raise ValueError(f"The columns {some_of(names)} must all have the same length.")
    return pandas.DataFrame(columns, copy=True)


def _refuse_missing(frame: Any, names: Any) -> None:
    rows, places = np.nonzero(frame.isna().to_numpy(bool) & np.array([name in names for name in frame], dtype=bool))
    if len(rows):
        raise ValueError(
            f"The data have a missing value (NaN or null) at row {rows[0]}, column {frame.columns[places[0]]!r}. "
            "Drop or fill such rows first."
        )


class Formula:
    """A formula applied to its own copy of the training data, ready to encode new rows in the same way."""

    def __init__(self, text: str, data: Any, scope: Mapping[str, Any]) -> None:
        try:
            import formulaic
        except ImportError as error:
            raise ImportError("Formulas need cylogit's formula extra: pip install formulaic") from error
        available = [name for name in column_names(data) if isinstance(name, str)]
        try:
            parsed: Any = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": available})
            if not all(isinstance(getattr(parsed, side, None), formulaic.SimpleFormula) for side in ("lhs", "rhs")):
                raise ValueError(f"A formula has the form 'outcome ~ terms'; got {text!r}.")
            required = parsed.required_variables
            self.data = _copy_columns(data, [name for name in available if name in required or name in text])
            _refuse_missing(self.data, required)
            for factor in (factor for term in parsed.rhs for factor in term.factors):
                if factor.expr in self.data and self.data[factor.expr].dtype.kind in "mM":
                    raise ValueError(f"Column {factor.expr!r} holds dates or durations. Turn it into numbers first.")
            context = {**scope, "offset": offset}
            self.outcome, self.y = self._read_outcome(parsed.lhs, data, context)
            width = sum(len(self.data[name].cat.categories) for name in self.data.select_dtypes("category"))
            output = "sparse" if width * len(self.data) > _DENSE_ENTRIES and width > 5 * len(parsed.rhs) else "numpy"
            matrix = parsed.rhs.get_model_matrix(self.data, context=context, na_action="ignore", output=output)
        except formulaic.errors.FormulaicError as error:
            raise ValueError(f"Cannot apply the formula {text!r}: {error}") from error
        self._spec = matrix.model_spec
        sources = self._spec.variables_by_source
        self._context = {name: context[name] for name in {str(used.root) for used in sources.get("context", ())}}
        used = {str(variable.root) for variable in sources.get("data", ())} | set(sources.get("data", ()))
        self.data = self.data[[name for name in self.data if name in used]]
        if used - required:
            _refuse_missing(self.data, used)
        self._sort_terms()
        self.X, self.offset = self._split(matrix)

    def _read_outcome(self, side: Any, data: Any, context: Mapping[str, Any]) -> tuple[str, Any]:
        name = " + ".join(factor.expr for term in side for factor in term.factors)
        if name in self.data:
            return name, column(data, name)
        values = np.asarray(side.get_model_matrix(self.data, context=context, na_action="ignore", output="numpy"))
        if values.shape[1] != 1:
            raise ValueError(
                f"The outcome, {name!r}, must be one column of labels. For counts, name the successes and pass trials=."
            )
        return name, values[:, 0]

    def _sort_terms(self) -> None:
        """Tell the intercept and the offsets from the columns to fit."""
        self.intercept, self._columns, self._offsets = False, list[int](), list[int]()
        variables: dict[str, None] = {}
        for term, places in self._spec.term_indices.items():
            if str(term) == "1":
                self.intercept = True
            elif len(term.factors) == 1 and term.factors[0].expr.startswith("offset("):
                self._offsets += places
            else:
                self._columns += places
                for factor in term.factors:
                    variables |= dict.fromkeys(self._variables_of(factor))
        self.variables = [name for name in variables if self.data[name].dtype.kind not in "mM"]
        self.names = [str(self._spec.column_names[j]) for j in self._columns]
        self.has_offset = bool(self._offsets)

    def _variables_of(self, factor: Any) -> list[str]:
        found = self._spec.factor_variables.get(factor, ())
        return [name for name in self.data if any(name in (variable, variable.root) for variable in found)]

    @property
    def schema(self) -> Schema:
        """The encoded columns. A model with no terms gets a column of zeros, since X cannot be empty."""
        return Schema(len(self.names) or 1, tuple(self.names) or None)

    def _split(self, matrix: Any) -> tuple[Any, Floats | None]:
        values = matrix.__wrapped__
        fixed = np.asarray(values[:, self._offsets].sum(axis=1), dtype=float).ravel() if self._offsets else None
        return values[:, self._columns] if self._columns else np.zeros((values.shape[0], 1)), fixed

    def encode(self, data: Any) -> tuple[Matrix, Floats | None]:
        """New rows as the model's columns, and the offset that the formula gives them."""
        frame = _copy_columns(data, list(self.data) or column_names(data)[:1])
        _refuse_missing(frame, self.data)
        for name in self.data:
            if (self.data[name].dtype == "category") != (frame[name].dtype == "category") and len(frame):
                if frame[name].dtype == "category" and frame[name].cat.categories.dtype.kind not in "iufb":
                    raise ValueError(f"Column {name!r} held numbers in training, but now holds text.")
                frame[name] = frame[name].astype("category" if frame[name].dtype != "category" else float)
        return self._encode(frame)

    def _encode(self, frame: Any) -> tuple[Matrix, Floats | None]:
        from formulaic.errors import DataMismatchWarning, FormulaicError

        try:
            with warnings.catch_warnings(action="error", category=DataMismatchWarning):
                X, fixed = self._split(self._spec.get_model_matrix(frame, context=self._context))
        except (DataMismatchWarning, FormulaicError) as error:
            for name in self.variables:
                levels = self.levels(name, discrete=False)
                if levels is not None and len(rows := np.flatnonzero(~frame[name].isin(levels))):
                    raise Schema(1, (name,), {0: tuple(levels)}).level_error(0, frame[name][rows[0]], rows[0]) from None
            raise ValueError(f"Cannot apply the formula to these rows: {error}") from error
        return learn_features(X)[0], fixed

    def encode_with(self, name: str, values: Any) -> Matrix:
        """The training rows with one variable changed."""
        dtype = float if isinstance(values, np.ndarray) else self.data[name].dtype
        return self._encode(self.data.assign(**{name: values}).astype({name: dtype}))[0]

    def levels(self, name: str, discrete: bool) -> list[Any] | None:
        """The values of a variable that the model treats as categories, or None for a number."""
        values = self.data[name]
        if values.dtype == "category":
            return list(values.cat.categories)
        distinct = np.unique(values).tolist()
        states = (
            self._spec.encoder_state.get(factor.expr, (None, {}))[1]
            for factor in self._spec.factors
            if name in self._variables_of(factor)
        )
        is_categorical = values.dtype == bool or any(set(distinct) <= set(s.get("categories", ())) for s in states)
        return distinct if is_categorical or (discrete and distinct == [0, 1]) else None
