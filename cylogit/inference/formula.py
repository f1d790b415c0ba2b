"""R-style formulas, through formulaic."""

import builtins
import re
import warnings
from collections.abc import Mapping, Sequence, Sized
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from cylogit._input import Schema
from cylogit._input.features import learn_features
from cylogit._matrix import Floats, Matrix
from cylogit._matrix.rowwise import dense
from cylogit.inference.columns import as_in_training, column, column_labels, copy_columns, refuse_missing
from cylogit.inference.expressions import (
    FUNCTION,
    INTEGER,
    is_offset,
    is_plainly_row_by_row,
    mark_functions,
    mark_integers,
    overlooked_names,
    plain_variable,
    unmarked,
)

_DENSE_ENTRIES = 2**24  # a larger design is built sparse if most of its columns are levels
_NOT_ROW_BY_ROW = (
    "A term of the formula depends on the other rows, as x - x.mean() does, so it would mean something else on changed "
    "rows. Use center(x) or scale(x), which keep their training values, or compute the column beforehand."
)


def offset(values: Any) -> Any:
    """Marks a term of a formula whose coefficient is fixed at 1."""
    return values


def _is_offset(term: Any) -> bool:
    return len(term.factors) == 1 and is_offset(term.factors[0].expr)


def _code_of(factors: Any) -> list[Any]:
    return [factor for factor in factors if factor.eval_method.value == "python"]


def _mentioned(names: list[str], text: str) -> list[str]:
    return [name for name in names if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]


class Formula:
    """A formula applied to its own copy of the training data, ready to encode new rows in the same way."""

    data: Any
    _twins: Sequence[str] = ()  # integer columns that some terms need exact, and others as floats
    _texts: Sequence[str] = ()  # text columns, held as categories, that some code reads as text

    def __init__(self, text: str, data: Any, scope: Mapping[str, Any]) -> None:
        try:
            import formulaic
        except ImportError as error:
            raise ImportError("Formulas need cylogit's formula extra: pip install formulaic") from error
        from cylogit.inference.factors import Predictors

        available = list(column_labels(data))
        try:
            parsed: Any = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": available})
            if not all(isinstance(getattr(parsed, side, None), formulaic.SimpleFormula) for side in ("lhs", "rhs")):
                raise ValueError(f"A formula has the form 'outcome ~ terms'; got {text!r}.")
            factors = [factor for side in (parsed.lhs, parsed.rhs) for term in side for factor in term.factors]
            self._read_columns(data, available, factors)
            context, frame = self._read_scope(scope, factors), self._as_read(self.data)
            for name in (factor.expr for term in parsed.rhs for factor in term.factors):
                if name in self.data and self.data[name].dtype.kind in "mM":
                    raise ValueError(f"Column {name!r} holds dates or durations. Turn it into numbers first.")
            required = {self._column_of(variable) for variable in parsed.required_variables}
            refuse_missing(self.data, required)
            self.outcome, self.y = self._read_outcome(parsed.lhs, data, frame, context)
            width = sum(self.data[name].nunique() for name in self.data.select_dtypes("category"))
            output = "sparse" if width * len(self.data) > _DENSE_ENTRIES and width > 5 * len(parsed.rhs) else "numpy"
            matrix: Any = Predictors(frame, context).get_model_matrix(parsed.rhs, na_action="ignore", output=output)
        except formulaic.errors.FormulaicError as error:
            raise ValueError(f"Cannot apply the formula {text!r}: {unmarked(error)}") from error
        self._spec = matrix.model_spec
        sources = self._spec.variables_by_source
        others = {
            name for term in parsed.rhs for code in _code_of(term.factors) for name in overlooked_names(code.expr)
        }
        used = {self._column_of(variable) for variable in sources.get("data", ())} | others.intersection(self.data)
        in_scope = {str(variable.root) for variable in sources.get("context", ())} | (others - used)
        self._context = {name: context[name] for name in in_scope & context.keys()}
        self.data = self.data[[name for name in self.data if name in used]]
        self._dtypes = dict(zip(self.data, self.data.dtypes, strict=True))
        if used - required:
            refuse_missing(self.data, used)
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
        self.data, texts = copy_columns(data, names, self._integers)
        self._texts = _mentioned(texts, " ".join(f.expr for f in code if plain_variable(f.expr) == f.expr))
        self._twins = [name for name in _mentioned(self._integers, marked) if self.data[name].dtype.kind == "i"]
        for factor in code if self._twins else ():
            factor.expr = mark_integers(factor.expr, self._twins)

    def _read_scope(self, scope: Mapping[str, Any], factors: list[Any]) -> dict[str, Any]:
        """The caller's variables that the factors name. A called name is a function, whatever else has that name."""
        from cylogit.inference.factors import FUNCTIONS

        names = {name for factor in factors for name in re.findall(r"\w+", factor.expr)}
        context, hidden = {name: scope[name] for name in names if name in scope}, {}
        for name in names & {*self.data, *context}:
            own = context[name] if callable(context.get(name)) else FUNCTIONS.get(name, getattr(builtins, name, None))
            function = offset if name == "offset" else own
            if callable(function) and (name in self.data or function is not context[name]):
                hidden[name] = function
        for factor in _code_of(factors) if hidden else ():
            factor.expr = mark_functions(factor.expr, hidden)
        return {"offset": offset} | context | {FUNCTION + name: function for name, function in hidden.items()}

    def _as_read(self, frame: Any) -> Any:
        """The frame that the factors read."""
        changed: dict[str, Any] = {}
        for name in filter(frame.__contains__, self._twins):
            changed |= {name: frame[name].astype(float), INTEGER + name: frame[name]}
        for name in filter(frame.__contains__, self._texts):
            changed[name] = frame[name].cat.categories.array.take(frame[name].array.codes, allow_fill=True)
        return frame.assign(**changed) if changed else frame

    def _column_of(self, variable: Any) -> str:
        """In ``a.b``, the dot may be part of a column's name or may take an attribute of the column ``a``."""
        return unmarked(variable if unmarked(variable) in self.data else variable.root)

    def _read_outcome(self, side: Any, data: Any, frame: Any, context: Mapping[str, Any]) -> tuple[str, Any]:
        from cylogit.inference.factors import Factors

        name = unmarked(" + ".join(factor.expr for term in side for factor in term.factors))
        if name in self.data:
            return name, column(data, name)
        values = np.asarray(Factors(frame, context).get_model_matrix(side, na_action="ignore", output="numpy"))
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
        self.names = [unmarked(self._spec.column_names[j]) for j in self._columns]
        # The variables that enter in one term alone, as themselves or through C(), and that term's places in X.
        self.own_columns = {
            name: np.searchsorted(self._columns, self._spec.term_indices[term])
            for name, (term, *others) in terms_of.items()
            if not others and len(term.factors) == 1 and plain_variable(term.factors[0].expr) == name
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
        frame = copy_columns(data, list(self.data) or list(column_labels(data))[:1], self._integers)[0]
        refuse_missing(frame, self.data)
        for name, dtype in self._dtypes.items():
            given = frame[name].dtype
            if given != dtype or (dtype == "category" and not given.categories.equals(dtype.categories)):
                frame[name] = as_in_training(frame[name], dtype)
        if not self._is_row_by_row and not frame.reset_index(drop=True).equals(self.data.reset_index(drop=True)):
            raise ValueError(_NOT_ROW_BY_ROW)
        return self._encode(frame)

    @cached_property
    def _is_row_by_row(self) -> bool:
        """Whether the rows that `_telling_rows` picks get the same values alone as they did among the others."""
        from cylogit.inference.factors import OtherRowsError

        for row in self._telling_rows():
            twice = self.data.take([row, row]).reset_index(drop=True)  # one row is a special case to many functions
            try:
                with warnings.catch_warnings(action="ignore"):
                    X, fixed = self._evaluate(twice)
            except Exception as error:  # an array of the caller's fails in the open on other rows too
                return isinstance(error, OtherRowsError) or any(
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
        from cylogit.inference.factors import Predictors

        factors = Predictors(self._as_read(frame), self._context, self._spec, frame.index.equals(self.data.index))
        return self._split(factors.get_model_matrix(self._spec))

    def _encode(self, frame: Any) -> tuple[Matrix, Floats | None]:
        from formulaic.errors import FormulaicError

        try:
            X, fixed = self._evaluate(frame)
        except FormulaicError as error:
            raise ValueError(f"Cannot apply the formula to these rows: {unmarked(error)}") from error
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
            return list(self.data[name].array.remove_unused_categories().categories)
        states = (self._spec.encoder_state.get(factor.expr, (None, {}))[1] for factor in self._factors_of[name])
        encoded = [set(state["categories"]) for state in states if "categories" in state]
        if not (encoded or discrete or dtype.kind == "b"):
            return None
        distinct = np.unique(self.data[name]).tolist()
        is_categorical = dtype.kind == "b" or any(
            categories.issuperset(distinct) or categories.issuperset(map(str, distinct)) for categories in encoded
        )
        return distinct if is_categorical else [0, 1] if discrete and distinct == [0, 1] else None
