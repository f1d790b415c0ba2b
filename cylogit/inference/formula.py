"""R-style formulas, through formulaic."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence, Sized
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from cylogit._input import Schema
from cylogit._input.features import learn_features
from cylogit._input.schema import some_of
from cylogit._matrix import Floats, Matrix
from cylogit._matrix.rowwise import dense
from cylogit.inference.expressions import INTEGER, is_plainly_row_by_row, mark_integers, overlooked_names

_DENSE_ENTRIES = 2**24  # a larger design is built sparse if most of its columns are levels
_NOT_ROW_BY_ROW = (
    "A term of the formula depends on the other rows, as x - x.mean() does, so it would mean something else on changed "
    "rows. Use center(x) or scale(x), which keep their training values, or compute the column beforehand."
)


def offset(values: Any) -> Any:
    """Marks a term of a formula whose coefficient is fixed at 1."""
    return values


def _is_offset(term: Any) -> bool:
    return len(term.factors) == 1 and term.factors[0].expr.startswith("offset(")


def _code_of(factors: Any) -> list[Any]:
    return [factor for factor in factors if factor.eval_method.value == "python"]


def _is_plain(expression: str, name: str) -> bool:
    return expression == name or _unmarked(expression).startswith((f"C({name})", f"C({name},"))


def _unmarked(text: Any) -> str:
    return str(text).replace(INTEGER, "")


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


def _mentioned(names: list[str], text: str) -> list[str]:
    return [name for name in names if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]


def _copy_columns(data: Any, names: list[str], integers: Collection[str]) -> Any:
    """Columns of any frame as a pandas frame of plain numbers and of categories that all occur.

    All numbers but the `integers` become float64, so that their powers and products cannot wrap round.
    """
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
        if values.dtype.kind in "iufb" or pandas.api.types.infer_dtype(values) == "decimal":
            is_exact = (
                values.dtype.kind == "b" or (values.dtype.kind in "iu" and name in integers)
            ) and not values.hasnans
            exact_type = bool if values.dtype.kind == "b" else np.int64
            columns[name] = values.to_numpy(exact_type) if is_exact else values.to_numpy(float, na_value=np.nan)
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

    data: Any
    _twins: Sequence[str] = ()  # integer columns that some terms need exact, and others as floats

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
            factors = [factor for side in (parsed.lhs, parsed.rhs) for term in side for factor in term.factors]
            self._read_columns(data, available, factors)
            for name in (factor.expr for term in parsed.rhs for factor in term.factors):
                if name in self.data and self.data[name].dtype.kind in "mM":
                    raise ValueError(f"Column {name!r} holds dates or durations. Turn it into numbers first.")
            required = {self._column_of(variable) for variable in parsed.required_variables}
            _refuse_missing(self.data, required)
            context, frame = {**scope, "offset": offset}, self._with_twins(self.data)
            self.outcome, self.y = self._read_outcome(parsed.lhs, data, frame, context)
            width = sum(len(self.data[name].cat.categories) for name in self.data.select_dtypes("category"))
            output = "sparse" if width * len(self.data) > _DENSE_ENTRIES and width > 5 * len(parsed.rhs) else "numpy"
            matrix = parsed.rhs.get_model_matrix(frame, context=context, na_action="ignore", output=output)
        except formulaic.errors.FormulaicError as error:
            raise ValueError(f"Cannot apply the formula {text!r}: {_unmarked(error)}") from error
        self._spec = matrix.model_spec
        sources = self._spec.variables_by_source
        others = {
            name for term in parsed.rhs for code in _code_of(term.factors) for name in overlooked_names(code.expr)
        }
        used = {self._column_of(variable) for variable in sources.get("data", ())} | others.intersection(self.data)
        in_scope = {str(variable.root) for variable in sources.get("context", ())} | (others - used) & context.keys()
        self._context = {name: context[name] for name in in_scope}
        self.data = self.data[[name for name in self.data if name in used]]
        self._dtypes = dict(zip(self.data, self.data.dtypes, strict=True))
        if used - required:
            _refuse_missing(self.data, used)
        self._sort_terms()
        self.X, self.offset = self._split(matrix)

    def __getstate__(self) -> dict[str, Any]:
        """Modules that the formula uses, as in ``np.log(x)``, are pickled by name."""
        modules = {name: value.__name__ for name, value in self._context.items() if isinstance(value, ModuleType)}
        return vars(self) | {"_context": self._context | modules, "_modules": list(modules)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name in state.pop("_modules"):
            state["_context"][name] = import_module(state["_context"][name])
        vars(self).update(state)

    def _read_columns(self, data: Any, available: list[str], factors: list[Any]) -> None:
        """Copy the columns that the factors name, and point each use of a twin's exact values to them."""
        names = _mentioned(available, " ".join(factor.expr for factor in factors))
        code = _code_of(factors)
        marked = " ".join(mark_integers(f.expr, names) if f in code else f.expr for f in factors)
        self._integers = [name for name in names if _mentioned([INTEGER + name], marked)]
        self.data = _copy_columns(data, names, self._integers)
        self._twins = [name for name in _mentioned(self._integers, marked) if self.data[name].dtype.kind == "i"]
        for factor in code if self._twins else ():
            factor.expr = mark_integers(factor.expr, self._twins)

    def _with_twins(self, frame: Any) -> Any:
        """The frame that the factors read."""
        if not (twins := [name for name in self._twins if name in frame]):
            return frame
        floats = {name: frame[name].astype(float) for name in twins}
        return frame.assign(**floats, **{INTEGER + name: frame[name] for name in twins})

    def _column_of(self, variable: Any) -> str:
        """In ``a.b``, the dot may be part of a column's name or may take an attribute of the column ``a``."""
        return _unmarked(variable if _unmarked(variable) in self.data else variable.root)

    def _read_outcome(self, side: Any, data: Any, frame: Any, context: Mapping[str, Any]) -> tuple[str, Any]:
        name = _unmarked(" + ".join(factor.expr for term in side for factor in term.factors))
        if name in self.data:
            return name, data[name]
        values = np.asarray(side.get_model_matrix(frame, context=context, na_action="ignore", output="numpy"))
        if values.shape[1] != 1:
            raise ValueError(
                f"The outcome, {name!r}, must be one column of labels. For counts, name the successes and pass trials=."
            )
        return name, values[:, 0]

    def _sort_terms(self) -> None:
        """Tell the intercept and the offsets from the columns to fit."""
        self.intercept, self._columns, self._offsets = False, list[int](), list[int]()
        terms_of: dict[str, list[Any]] = {}
        self._factors_of: dict[str, list[Any]] = {}
        for term, places in self._spec.term_indices.items():
            if str(term) == "1":
                self.intercept = True
            elif _is_offset(term):
                self._offsets += places
            else:
                self._columns += places
            for factor in term.factors:
                for name in self._variables_of(factor):
                    terms_of.setdefault(name, []).append(term)
                    self._factors_of.setdefault(name, []).append(factor)
        fitted = [name for name, terms in terms_of.items() if not all(map(_is_offset, terms))]
        self.variables = [name for name in fitted if self._dtypes[name].kind not in "mM"]
        self.names = [_unmarked(self._spec.column_names[j]) for j in self._columns]
        # The variables that enter in one term alone, as themselves or through C(), and that term's places in X.
        self.own_columns = {
            name: np.searchsorted(self._columns, self._spec.term_indices[term])
            for name, (term, *others) in terms_of.items()
            if not others and len(term.factors) == 1 and _is_plain(term.factors[0].expr, name)
        }

    def _variables_of(self, factor: Any) -> list[str]:
        found = {self._column_of(variable) for variable in self._spec.factor_variables.get(factor, ())}
        found |= overlooked_names(factor.expr) if _code_of([factor]) else set()
        return sorted(filter(self.data.__contains__, found), key=self.data.columns.get_loc)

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
        frame = _copy_columns(data, list(self.data) or column_names(data)[:1], self._integers)
        _refuse_missing(frame, self.data)
        for name in self.data:
            if (self._dtypes[name] == "category") != (frame[name].dtype == "category") and len(frame):
                if frame[name].dtype == "category" and frame[name].cat.categories.dtype.kind not in "iufb":
                    raise ValueError(f"Column {name!r} held numbers in training, but now holds text.")
                frame[name] = frame[name].astype("category" if frame[name].dtype != "category" else float)
        if not self._is_row_by_row and not frame.equals(self.data):
            raise ValueError(_NOT_ROW_BY_ROW)
        return self._encode(frame)

    @cached_property
    def _is_row_by_row(self) -> bool:
        """Whether the rows that `_telling_rows` picks get the same values alone as they did among the others."""
        for row in self._telling_rows():
            twice = self.data.take([row, row]).reset_index(drop=True)  # one row is a special case to many functions
            try:
                with warnings.catch_warnings(action="ignore"):
                    X, fixed = self._evaluate(twice)
            except Exception:  # an array of the caller's fails in the open on other rows too
                return any(
                    isinstance(value, Sized) and len(value) == len(self.data) for value in self._context.values()
                )
            alone, among = dense(X)[-1], dense(self.X[[row]])[0]
            if fixed is not None and self.offset is not None:
                alone, among = np.append(alone, fixed[-1]), np.append(among, self.offset[row])
            if not np.allclose(alone, among, rtol=1e-6, atol=1e-12):
                return False
        return True

    def _telling_rows(self) -> set[int]:
        """For each term in doubt, the last row and those where it or a variable of it is least and greatest."""
        rows, shadowed = set(), self._context.keys() - {"offset"}
        for term, places in self._spec.term_indices.items():
            code = _code_of(term.factors)
            if not places or all(is_plainly_row_by_row(factor.expr, shadowed) for factor in code):
                continue
            encoded: Any = self.offset if _is_offset(term) else dense(self.X[:, [self._columns.index(places[-1])]])
            variables = [self.data[name] for factor in code for name in self._variables_of(factor)]
            for values in (encoded, *(values for values in variables if values.dtype != "category")):
                rows |= {int(values.argmin()), int(values.argmax()), len(values) - 1}
        return rows

    def _evaluate(self, frame: Any) -> tuple[Any, Floats | None]:
        return self._split(self._spec.get_model_matrix(self._with_twins(frame), context=self._context))

    def _encode(self, frame: Any) -> tuple[Matrix, Floats | None]:
        from formulaic.errors import DataMismatchWarning, FormulaicError

        try:
            with warnings.catch_warnings(action="error", category=DataMismatchWarning):
                X, fixed = self._evaluate(frame)
        except (DataMismatchWarning, FormulaicError) as error:
            for name in self.variables:
                levels = self.levels(name, discrete=False)
                if levels is not None and len(rows := np.flatnonzero(~frame[name].isin(levels))):
                    raise Schema(1, (name,), {0: tuple(levels)}).level_error(0, frame[name][rows[0]], rows[0]) from None
            raise ValueError(f"Cannot apply the formula to these rows: {_unmarked(error)}") from error
        return learn_features(X)[0], fixed

    def encode_with(self, name: str, values: Any) -> Matrix:
        """The training rows with one variable changed."""
        if not self._is_row_by_row:
            raise ValueError(_NOT_ROW_BY_ROW)
        dtype = float if isinstance(values, np.ndarray) else self._dtypes[name]
        return self._encode(self.data.assign(**{name: values}).astype({name: dtype}))[0]

    def levels(self, name: str, discrete: bool) -> list[Any] | None:
        """The values of a variable that the model treats as categories, or None for a number."""
        dtype = self._dtypes[name]
        if dtype.name == "category":
            return list(dtype.categories)
        states = (self._spec.encoder_state.get(factor.expr, (None, {}))[1] for factor in self._factors_of[name])
        encoded = [set(state["categories"]) for state in states if "categories" in state]
        if not (encoded or discrete or dtype.kind == "b"):
            return None
        distinct = np.unique(self.data[name]).tolist()
        is_categorical = dtype.kind == "b" or any(categories.issuperset(distinct) for categories in encoded)
        return distinct if is_categorical else [0, 1] if discrete and distinct == [0, 1] else None
